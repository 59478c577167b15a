import json
import os
import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

from art_od.cli import main
from art_od.core.plugins import manager
from art_od.metrics.precision import average_precision
from art_od.testing.common import photographs
from art_od.testing.toy import ToyDetector
from tests import shapes
from tests.run.processes import needs_namespace


@pytest.fixture
def toy():
    return ToyDetector()


@pytest.fixture
def toy_spec():
    return "python:art_od.testing.toy:ToyDetector"


@pytest.fixture
def toy_data(tmp_path):
    """Four small pictures in COCO's layout, annotated with what the toy detector finds in them."""
    root, toy = tmp_path / "toy-data", ToyDetector()
    (root / "annotations").mkdir(parents=True)
    (root / "val").mkdir()
    images, annotations = [], []
    for number, image in enumerate([*photographs(60, 80), *photographs(90, 70)[..., ::-1]], 1):
        Image.fromarray(np.uint8(image.transpose(1, 2, 0) * 255 + 0.5)).save(root / "val" / f"picture{number}.png")
        images.append({"id": 10 * number, "file_name": f"picture{number}.png"})
        (found,) = toy.predict(image[None])
        for (x1, y1, x2, y2), label, score in zip(*(values.tolist() for values in found.values()), strict=True):
            if score > toy.confidence:
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": 10 * number, "category_id": 100 - 7 * label, **box}
                )
    categories = [{"id": 100 - 7 * label, "name": name} for label, name in enumerate(toy.class_names)][::-1]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (root / "annotations" / "instances_val.json").write_text(json.dumps(content))
    return root


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs `art-od` in this process, in a scratch folder, and returns its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["art-od", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Installs a one-module distribution the way pip would: a file, and metadata with an entry point."""
    site, modules = tmp_path / "site", []
    site.mkdir()

    def install(name, source):
        module = name.replace("-", "_")
        metadata = site / f"{module}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[art_od]\nplugin = {module}\n")
        (site / f"{module}.py").write_text(source)
        modules.append(module)
        monkeypatch.syspath_prepend(site)
        manager._offers.cache_clear()

    yield install
    for module in modules:
        sys.modules.pop(module, None)
    manager._offers.cache_clear()


@pytest.fixture(scope="session")
def scenes(coco, yolo):
    """Four photographs with several objects that Yolo-Fastest-xl finds, each as `(x, y)`."""
    chosen = []
    for sample in coco:
        x = (sample.image[None] / 255).contiguous().numpy()
        (found,) = yolo.predict(x)
        if (found["scores"] > 0.5).sum() >= 2:
            chosen.append((x, [{key: value[found["scores"] > yolo.confidence] for key, value in found.items()}]))
        if len(chosen) == 4:
            break
    return chosen


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Sixteen pictures of shapes that `rcnn` was not trained on."""
    return shapes.dataset(tmp_path_factory.mktemp("drawn"), range(16))


@pytest.fixture(scope="session")
def drawn_training(tmp_path_factory):
    return shapes.dataset(tmp_path_factory.mktemp("drawn-training"), range(100, 140))


@pytest.fixture(scope="session")
def rcnn(drawn):
    """A trained two-stage detector of shapes."""
    detector = shapes.trained()
    found = [detector.query(sample.image[None] / 255).predictions()[0] for sample in drawn]
    assert average_precision([record.truth for record in drawn.records], found).scores["ap50"] > 90
    return detector


@pytest.fixture(scope="session")
def onnx_files(shared):
    return shared / "models" / "onnx"


@pytest.fixture
def isolated():
    """Makes a shell script a command that sees only loopback, since Ray probes outside addresses."""
    if find_spec("ray") is None:
        pytest.skip("needs the ray extra")
    prefix = needs_namespace("--net")
    if not (ip := shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")):
        pytest.skip("needs iproute2")
    return lambda script: [*prefix, "sh", "-c", f"{ip} link set lo up && {script}"]
