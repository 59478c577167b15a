"""Every public class is documented in one form, which stays true."""

import inspect
import json
import re
import textwrap
from pathlib import Path

import pytest
import torch

import art_od
from art_od import apricot, attacks, defences
from art_od.testing.common import photographs
from art_od.testing.toy import TwoStageToyDetector

PUBLIC = {name: getattr(module, name) for module in (art_od, attacks, apricot, defences) for name in module.__all__}
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value)]


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.slow
def test_the_docstring_has_each_argument_and_an_example_that_runs(name, toy_data, rcnn, tmp_path, monkeypatch):
    kind, (text, example) = PUBLIC[name], inspect.cleandoc(PUBLIC[name].__doc__).split("\nExample:\n")
    if name in defences.__all__ or (issubclass(kind, attacks.Attack) and name not in ("Attack", "GradientAttack")):
        assert "\nSource: " in text and "\nThreat: " in text
    for parameter in () if name == "UsageError" else inspect.signature(kind).parameters.values():
        default = repr(parameter.default).replace("'", '"')
        written = "" if parameter.default is parameter.empty or default == "<factory>" else f"={default}"
        assert re.search(rf" {parameter.name}{re.escape(written)}[:,]", text.partition("\nArgs:")[2]), parameter

    if name == "Corruption":
        pytest.importorskip("imagecorruptions", reason="needs the corruptions extra")
    monkeypatch.chdir(tmp_path)
    file = toy_data / "annotations" / "instances_val.json"
    content = json.loads(file.read_text())
    for annotation in content["annotations"][::2]:  # Some attacks learn only from people.
        annotation["category_id"] = 100
    file.write_text(json.dumps(content))
    x = photographs(48, 64)[:1]
    given = {"victim": TwoStageToyDetector(), "surrogate": TwoStageToyDetector(1), "rcnn": rcnn}
    given |= {"x": x, "images": torch.from_numpy(x), "data": art_od.load_dataset(toy_data)}
    names = {**PUBLIC, **given, "torch": torch, "Path": Path, "__name__": "__main__"}
    exec(textwrap.dedent(example), names)
    assert names.get("x_adv", x).shape == x.shape
