"""Raw modules, TorchScript and torch.export files, and layouts from plugins."""

import copy
import io
import os
import zipfile

import cv2
import numpy as np
import onnx
import pytest
import torch
from torch import nn

import art_od
from art_od import Candidates, UsageError
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.defences import adversarial_fine_tuning
from art_od.estimators.exported.preparation import Preparation
from art_od.testing import check_detector
from art_od.testing.common import photographs, untouched
from tests.exported.converting import exported

NAMES = ["cat", "dog"]
OPTIONS = "size=64,classes=cat,dog"
TARGETS = [{"boxes": [[10, 8, 38, 33]], "labels": [1]}] * 2
X = photographs(50, 70)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Small(nn.Module):
    """In YOLOv8's layout."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 6, 1))
        self.register_buffer("scale", torch.tensor([64.0, 64, 30, 30, 1, 1])[:, None])

    def forward(self, x):
        return (4 * self.body(x)).flatten(2).sigmoid() * self.scale


def small_detector():
    return art_od.as_detector(Small(), layout="yolov8", size=64, class_names=NAMES)


def saved(kind, folder):
    model, example, path = Small().eval(), torch.rand(2, 3, 64, 64), folder / "model.bin"
    if kind == "export":
        torch.export.save(torch.export.export(model, (example,)), path := folder / "model.pt2")
        return f"export:{path}"
    if kind == "onnx":
        return exported(model, example, path)
    script = torch.jit.trace(model, example) if kind == "traced" else torch.jit.script(model)
    (torch.jit.freeze(script) if kind == "frozen" else script).save(path)
    return f"torchscript:{path}"


@pytest.mark.parametrize("kind", ["traced", "scripted", "frozen", "export", "onnx"])
def test_each_file_equals_its_module_and_is_attacked(kind, tmp_path, toy_data, request):
    if kind not in ("export", "onnx"):
        request.getfixturevalue("jit")
    detector, module = art_od.load_detector(f"{saved(kind, tmp_path)},{OPTIONS}", device="cpu"), small_detector()
    check_detector(detector)
    np.testing.assert_allclose(detector.predict(X)[1]["boxes"], module.predict(X)[1]["boxes"], atol=1e-3)
    np.testing.assert_allclose(detector.loss_gradient(X, TARGETS), module.loss_gradient(X, TARGETS), atol=1e-5)
    rows = art_od.evaluate(detector, ["auto", "tog-untargeted"], f"folder:{toy_data}", limit=1).rows
    assert [(row["status"], row["linf_max"]) for row in rows] == [("ok", 10)] * 2
    assert any("only the layout yolov8" in note for note in rows[0]["notes"])


@pytest.mark.parametrize("kind", ["export", "onnx"])
def test_a_file_gets_the_soft_backward_pass(kind, tmp_path):
    def gradient(detector, strength):
        image = torch.from_numpy(X[:1]).requires_grad_()
        with SoftBackward(strength):
            (candidates,) = detector.query(image).candidates()
        return torch.autograd.grad(candidates.logits.sum(), image)[0]

    detector = art_od.load_detector(f"{saved(kind, tmp_path)},{OPTIONS}", device="cpu")
    soft, exact = (gradient(small_detector(), strength) for strength in (1, 0))
    assert (gradient(detector, 1) - soft).norm() < 0.01 * (exact - soft).norm()


@pytest.mark.parametrize("scripted", [False, True])
def test_a_norm_before_tokens_has_its_true_gradient(scripted, request):
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.body = nn.Sequential(nn.Conv2d(3, 6, 8, 8), nn.BatchNorm2d(6))

        def forward(self, x):
            tokens = self.body(x).flatten(2).permute(0, 2, 1)
            tokens = torch.cat([tokens, tokens[:, :9].detach()], 1) * 2
            return tokens[:, :64, 4:], tokens[:, :64, :4].sigmoid()

    model = request.getfixturevalue("jit").script(Tokens().eval()) if scripted else Tokens()
    detector = art_od.as_detector(model, layout="rt-detr", size=64, class_names=NAMES)
    for _ in range(4):  # TorchScript compiles its graph anew after the first runs.
        image = torch.from_numpy(X[:1] + 0.001).requires_grad_()  # Between the levels, where resizing does not round.
        direction = torch.randn(X[:1].shape) / 20
        here, there = (detector.query(each).candidates()[0].logits.sum(0)[0] for each in (image, image + direction))
        slope = (torch.autograd.grad(here, image)[0] * direction).sum()
        assert slope.item() == pytest.approx((there - here).item(), abs=1e-3)


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile, lambda model: model.half(), nn.Module.train])
def test_wrapped_and_half_precision_modules_work_and_stay_as_they_were(wrap):
    model = wrap(Small())
    with untouched(model):
        found = art_od.as_detector(model, size=64, class_names=NAMES).predict(X)[0]
    np.testing.assert_allclose(found["scores"][:3], small_detector().predict(X)[0]["scores"][:3], atol=2e-3)


def test_a_half_precision_model_inside_a_detector_is_named(toy, photo):
    toy.model.half()
    with pytest.raises(UsageError, match=r"half precision.*\.float\(\)"):
        toy.predict(photo)


def test_torchscript_from_a_factory_and_inside_a_detector(jit, tmp_path, monkeypatch, toy_data):
    saved("scripted", tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jit_factory.py").write_text("import torch\ndef build():\n    return torch.jit.load('model.bin')\n")

    class OwnPass(art_od.Pass):
        def candidates(self):
            outputs = self.model(nn.functional.interpolate(self.images, (64, 64))).mT
            return [Candidates.from_scores(torch.cat([o[:, :2], o[:, :2] + o[:, 2:4]], 1), o[:, 4:]) for o in outputs]

    own = type("Own", (art_od.Detector,), {"pass_type": OwnPass})(torch.jit.load("model.bin"), class_names=NAMES)
    victims = [f"python:jit_factory:build,layout=yolov8,{OPTIONS}", own]
    rows = art_od.evaluate(victims, "tog-untargeted", f"folder:{toy_data}", limit=1).rows
    assert [(row["error"], row["linf_max"], row["loss"]) for row in rows] == [(None, 10, "generic")] * 2


@pytest.mark.long
def test_the_generic_loss_trains_a_detector(drawn, drawn_training):
    class Grid(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            layers = [(nn.Conv2d(a, b, 3, step, 1), nn.SiLU()) for a, b, step in WIDTHS]
            self.body = nn.Sequential(*(each for pair in layers for each in pair), nn.Conv2d(32, 4 + len(names), 1))
            self.body[-1].bias.data[4:] = -3

        def forward(self, x):
            raw = self.body(4 * x - 2).flatten(2)
            cells = torch.cartesian_prod(torch.arange(8), torch.arange(8)).flip(1).T
            return torch.cat([(cells + 0.5 + raw[:, :2]) * 8, 20 * raw[:, 2:4].exp(), raw[:, 4:].sigmoid()], 1)

    WIDTHS, names = [(3, 16, 2), (16, 32, 2), (32, 32, 2), (32, 32, 1)], list(drawn.class_names)
    detector = art_od.as_detector(Grid(), layout="yolov8", size=64, class_names=names)
    settings = {"steps": 500, "batch": 2, "learning_rate": 5e-3, "eps": 1 / 255, "method": "class-wise"}
    trained = adversarial_fine_tuning(detector, drawn_training, **settings)
    before, after = (art_od.check(each, drawn).ap50 for each in (detector, trained))
    assert before < 10 and after > 40


@pytest.mark.parametrize(
    ("interpolation", "flag"), [("linear", cv2.INTER_LINEAR), ("cubic", cv2.INTER_CUBIC), ("area", cv2.INTER_AREA)]
)
@pytest.mark.parametrize("size", [(31, 45), (90, 131)])
def test_resizing_is_opencvs(interpolation, flag, size):
    plain = {"fit": "stretch", "pad": 0, "order": "bgr", "mean": (0,) * 3, "std": (1,) * 3}
    ours = Preparation(size=size, interpolation=interpolation, **plain).apply(torch.from_numpy(X[:1])).pixels
    picture = np.uint8(X[0].transpose(1, 2, 0) * 255 + 0.5)
    expected = cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), size[::-1], interpolation=flag)
    np.testing.assert_allclose(ours[0].permute(1, 2, 0), expected, atol=1)


def test_a_file_that_takes_8_bits_with_channels_last(tmp_path):
    class Camera(Small):
        def forward(self, x):
            return super().forward(x.permute(0, 3, 1, 2).float() / 255)

    spec = exported(Camera().eval(), torch.zeros(1, 64, 64, 3, dtype=torch.uint8), tmp_path / "camera.onnx")
    detector, module, x = art_od.load_detector(spec, classes=NAMES, device="cpu"), small_detector(), photographs(64, 64)
    np.testing.assert_allclose(detector.predict(x)[0]["scores"], module.predict(x)[0]["scores"], atol=1e-5)
    np.testing.assert_allclose(detector.loss_gradient(x, TARGETS), module.loss_gradient(x, TARGETS), atol=1e-4)


def test_names_come_from_the_metadata_and_run_nothing(tmp_path):
    spec, path = saved("onnx", tmp_path), tmp_path / "model.bin"
    for text, expected in [("{0: 'cat', 1: 'dog'}", NAMES), ('["cat", "dog"]', NAMES), ("exit()", ["0", "1"])]:
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"names": text})
        onnx.save(model, path)
        assert list(art_od.load_detector(spec).class_names) == expected


def test_a_plugin_adds_a_layout_and_adapts_its_objects(install_plugin, cli):
    install_plugin(
        "shop",
        """
import art_od
from art_od.testing.toy import ToyDetector

class Pairs(art_od.Layout):
    "Boxes, then scores."
    size = 64

    def decode(self, outputs, size):
        (rows,) = outputs
        return art_od.Candidates.from_scores(rows[:, :4].sort().values, rows[:, 4:])

class Model:
    pass

@art_od.hookimpl
def art_od_layouts():
    return {"pairs": Pairs}

@art_od.hookimpl
def art_od_adapters():
    return {"shop": lambda obj: ToyDetector()}
""",
    )
    import shop

    class Unbatched(Small):
        def forward(self, x):
            return super().forward(x)[0].T

    assert art_od.as_detector(Unbatched(), size=64).layout_name == "pairs"
    assert type(art_od.as_detector(shop.Model())).__name__ == "ToyDetector"
    assert "Boxes, then scores" in cli("list", "layouts")[1]


def test_what_is_no_detector_or_another_kind_of_file_is_named(jit, tmp_path):
    classifier = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 10))
    script, program = saved("traced", tmp_path), saved("export", tmp_path)
    (tmp_path / "cut.pt").write_bytes((tmp_path / "model.bin").read_bytes()[:-40])
    torch.save(Small().state_dict(), tmp_path / "weights.pt")
    for spec, message in [
        (exported(classifier, torch.rand(1, 3, 32, 32), tmp_path / "a.onnx"), r"\(1, 10\).*may not be a detector"),
        (exported(nn.Linear(5, 2), torch.rand(1, 5), tmp_path / "b.onnx"), "takes no image"),
        (script.replace("torchscript:", "onnx:"), "not a whole ONNX file"),
        (script.replace("torchscript:", "export:"), "for the scheme torchscript:"),
        (program.replace("export:", "torchscript:"), "for the scheme export:"),
        (f"torchscript:{tmp_path}/cut.pt", "cut short"),
        (f"torchscript:{tmp_path}/weights.pt", "a checkpoint of torch.save"),
        (f"export:{tmp_path}/absent.pt2", "no such file"),
    ]:
        with pytest.raises(UsageError, match=message) as raised:
            art_od.load_detector(spec)
        assert "\n" not in str(raised.value)
    (tmp_path / "empty.txt").touch()
    with pytest.raises(UsageError, match="names no classes"):
        art_od.load_detector(f"{script},classes={tmp_path}/empty.txt")
    with pytest.raises(UsageError, match=r"does not run on an image of 640x640.*size=.*as_detector\(module, layout="):
        art_od.as_detector(nn.Sequential(nn.Flatten(), nn.Linear(12, 2)))


def test_a_torch_without_torchscript_is_named(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/constants.pkl", b"")
    monkeypatch.delattr(torch.jit, "load", raising=False)
    with pytest.raises(UsageError, match="has dropped TorchScript"):
        art_od.load_detector(f"torchscript:{tmp_path}/model.pt")


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_program_is_unpickled_only_when_trusted(tmp_path, caplog):
    caplog.set_level("ERROR", "torch._export.serde.serialize")  # Its own warning cannot be formatted.
    saved("export", tmp_path)
    torch.save(((Toucher(tmp_path / "ran"),), {}), pickled := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "model.pt2") as source, zipfile.ZipFile(tmp_path / "odd.pt2", "w") as odd:
        for name in source.namelist():
            odd.writestr(copy.copy(source.getinfo(name)), pickled.getvalue() if "inputs" in name else source.read(name))
    with pytest.raises(UsageError, match="trust_pickle=true"):
        art_od.load_detector(f"export:{tmp_path}/odd.pt2")
    assert not (tmp_path / "ran").exists()
    art_od.load_detector(f"export:{tmp_path}/odd.pt2,trust_pickle=true")
    assert (tmp_path / "ran").exists()
