import json
from typing import Literal

import pytest

import art_od
from art_od.core.classes import match_classes
from art_od.core.errors import import_extra
from art_od.registry.specs import Spec

OFFERS_EVERYTHING = """
import art_od

def defence(*, bits: int = 2):
    from art.defences.preprocessor import FeatureSqueezing
    return FeatureSqueezing((0, 1), bits)

def dataset(path):
    return art_od.Dataset([art_od.Record(id=1, path=path.parent / path.read_text())], name="listed")

dataset.recognises = lambda path: path.suffix == ".list"

@art_od.hookimpl
def art_od_attacks():
    return {"hiss": "art_od.attacks:Noise", "heavy": "not_installed:attack"}

@art_od.hookimpl
def art_od_detectors():
    from art_od.testing.toy import ToyDetector
    return {"toy": lambda target: ToyDetector(int(target))}

@art_od.hookimpl
def art_od_defences():
    return {"coarse": defence}

@art_od.hookimpl
def art_od_datasets():
    return {"listed": dataset}
"""


def test_a_plugin_can_offer_every_kind(cli, install_plugin, toy_data):
    install_plugin("all-kinds", OFFERS_EVERYTHING)
    (toy_data / "images.list").write_text("val/picture1.png")
    arguments = (
        "--victim",
        "toy:0",
        "--attack",
        "hiss",
        "--defence",
        "coarse,bits=5",
        "--data",
        toy_data / "images.list",
    )
    assert cli("evaluate", *arguments)[::2] == (0, "")
    listed = {entry["name"]: entry for entry in json.loads(cli("list", "attacks", "--json")[1])}
    assert (listed["hiss"]["distribution"], listed["hiss"]["available"]) == ("all-kinds", True)
    assert (listed["heavy"]["available"], "not_installed" in listed["heavy"]["error"]) == (False, True)
    assert (listed["tog-mislabeling"]["distribution"], listed["tog-mislabeling"]["needs"]) == (
        "art-od",
        ["loss", "candidates"],
    )
    assert "surrogate loss" in cli("list", "attacks")[1]


@pytest.mark.parametrize(
    "source",
    [
        "raise RuntimeError('boom')",
        "import art_od\n@art_od.hookimpl\ndef art_od_attacks(): return 1 / 0",
        "import art_od\n@art_od.hookimpl\ndef art_od_attacks(): return ['not', 'a', 'mapping']",
    ],
)
def test_a_broken_plugin_disables_only_itself(cli, install_plugin, source):
    install_plugin("all-kinds", OFFERS_EVERYTHING)
    install_plugin("faulty", source)
    with pytest.warns(UserWarning, match="faulty is disabled"):
        status, output, _ = cli("list", "defences")
    assert (status, "coarse" in output, "jpeg" in output) == (0, True, True)


def test_a_misspelt_hook_is_named_and_the_others_work(cli, install_plugin):
    install_plugin("faulty", OFFERS_EVERYTHING.replace("art_od_attacks", "art_od_atacks"))
    with pytest.warns(UserWarning, match="unknown hook art_od_atacks; did you mean art_od_attacks"):
        status, output, _ = cli("list", "defences")
    assert (status, "coarse" in output) == (0, True)


def test_a_name_offered_twice_fails_on_use(cli, install_plugin, toy_spec, toy_data):
    install_plugin("first", OFFERS_EVERYTHING)
    install_plugin("second", OFFERS_EVERYTHING)
    command = ("evaluate", "--victim", toy_spec, "--data", toy_data, "--attack")
    status, _, errors = cli(*command, "hiss")
    assert (status, "first" in errors, "second" in errors) == (2, True, True)
    assert cli(*command, "noise")[0] == 0


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(art_od.UsageError, match=r"pip install '\.\[thing\]'"):
        import_extra("not_installed", extra="thing")


def test_a_missing_system_library_gives_the_package(tmp_path, monkeypatch):
    (tmp_path / "needs_gl.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(art_od.UsageError, match="apt install libgl1"):
        import_extra("needs_gl", extra="corruptions")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("noise", (None, "noise", {}, "noise")),
        ("hf:a/b, classes=cat,dog,label=x=y", ("hf", "a/b", {"classes": "cat,dog"}, "x=y")),
        (r"darknet:C:\a, b\n.cfg,max-iter=3,label=n", ("darknet", r"C:\a, b\n.cfg", {"max_iter": "3"}, "n")),
        (r"C:\data", (None, r"C:\data", {}, r"C:\data")),
        ("python:module:factory", ("python", "module:factory", {}, "python:module:factory")),
    ],
)
def test_the_spec_grammar(text, parts):
    assert tuple(vars(Spec.parse(text)).values()) == parts


def test_options_are_read_by_their_annotations():
    def factory(*, eps: float | None = None, name: str = "", on: bool = True, mode: Literal["a"] = "a", free=None): ...

    options = Spec.parse("x,eps=10/255,name=007,on=False,mode=a,free=3").options_for(factory)
    assert options == {"eps": 10 / 255, "name": "007", "on": False, "mode": "a", "free": 3}


def test_classes_match_by_spelling_and_then_by_synonym():
    source = ["N/A", "motorbike", "Dining_Table", "pedestrian", "person", "yeti"]
    assert match_classes(source, ["N/A", "person", "dining table", "Pedestrian", "motorcycle"]).tolist() == [
        -1,
        4,
        2,
        3,
        1,
        -1,
    ]
