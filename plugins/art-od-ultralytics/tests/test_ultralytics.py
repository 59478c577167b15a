"""The plugin against Ultralytics' own validation, loss and exports, on seeded models built from its YAML files."""

import copy
import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.data import astronaut
from torch import nn
from torchvision.ops import box_convert

import art_od
from art_od import Detections, UsageError
from art_od.testing import check_detector
from art_od.testing.common import untouched
from art_od_ultralytics.library import loss, modules, tasks
from art_od_ultralytics.loading import load

SIZE = 96
NAMES = ("cat", "dog", "bird")
TARGET = {"boxes": np.array([[5, 8, 43, 47], [50, 10, 88, 40]], np.float32), "labels": np.array([0, 2])}
NOTHING = {"boxes": np.zeros((0, 4), np.float32), "labels": np.zeros(0, np.int64)}
HEADS = [("yolov8n", True), ("yolo26n", True), ("yolo26n", False)]


def picture(height, width):
    """HWC, RGB, 8 bits."""
    return np.ascontiguousarray(astronaut()[: 2 * height : 2, 100 : 100 + 2 * width : 2])


def batch(*pictures):
    return np.stack(pictures).transpose(0, 3, 1, 2).astype(np.float32) / 255


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A file saved by Ultralytics, calibrated so that the outputs depend on the image."""
    from ultralytics import RTDETR, YOLO

    @functools.cache
    def make(name):
        torch.manual_seed(0)
        yolo = (RTDETR if "rtdetr" in name else YOLO)(f"{name}.yaml")
        model = yolo.model = type(yolo.model)(f"{name}.yaml", nc=len(NAMES), verbose=False)
        model.names = dict(enumerate(NAMES))
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
                nn.init.constant_(module.weight, 0.3)
        for key, parameter in model.model[-1].named_parameters():
            if "cv3" in key and key.split(".")[2:] in (["2", "weight"], ["2", "bias"]):
                nn.init.normal_(parameter, *((0, 0.5) if key.endswith("weight") else (-1.5, 0)))
            elif key.startswith("cv4") and "world" in name:
                nn.init.constant_(parameter, -2 if key.endswith("bias") else -1 if "worldv2" in name else 2.5)
            elif "score_head" in key or "bbox_head" in key:
                nn.init.normal_(parameter, 0, 0.05)
        with torch.no_grad():
            model.train()(torch.from_numpy(batch(picture(192, 192), picture(192, 192)[::-1])))
        model.eval()
        yolo.ckpt = {
            "train_args": {"task": yolo.task, "imgsz": SIZE, "box": 5.0},
            "train_metrics": {"fitness": np.float64(0.5)},
        }
        path = tmp_path_factory.mktemp("yolo") / f"{name}.pt"
        yolo.save(path)
        return path

    return make


def own_predictions(path, image, **options):
    """Those of `predict`, with the NMS of `val`, which keeps every label of a box."""
    from ultralytics import YOLO
    from ultralytics.utils import nms

    with mock.patch.object(nms, "non_max_suppression", functools.partial(nms.non_max_suppression, multi_label=True)):
        boxes = YOLO(path).predict(image[..., ::-1], device="cpu", verbose=False, **options)[0].boxes
    return {"boxes": boxes.xyxy.numpy(), "labels": boxes.cls.numpy(), "scores": boxes.conf.numpy()}


def assert_equal(found, expected):
    assert len(found["labels"]) == len(expected["labels"]) > 3
    ours, theirs = (
        np.column_stack([each["boxes"] / 100, each["labels"], each["scores"]]) for each in (found, expected)
    )
    distances = np.abs(ours[:, None] - theirs).max(2)
    assert max(distances.min(0).max(), distances.min(1).max()) < 1e-4


@pytest.mark.parametrize(
    ("name", "nms"),
    [*HEADS, ("yolov9t", True), ("yolov10n", False), ("yolo11n-seg", True), ("yolo12n", True), ("yolo26n-pose", False)],
)
@pytest.mark.slow
def test_detections_are_ultralytics(name, nms, checkpoint):
    image = picture(51, SIZE)  # Padded unevenly, and not resized.
    expected = own_predictions(checkpoint(name), image, **({} if nms else {"nms": False}))
    assert_equal(load(checkpoint(name), nms=nms).predict(batch(image))[0], expected)


def test_a_resized_image_with_other_thresholds(checkpoint):
    # OpenCV rounds the resized image to 8 bits. Halving blocks of equal pixels leaves nothing to round.
    image = picture(128, 70).repeat(2, 0).repeat(2, 1)
    detector = load(checkpoint("yolov8n"), imgsz=120)
    detector.score_threshold, detector.nms_threshold, detector.max_detections = 0.01, 0.4, 12
    expected = own_predictions(checkpoint("yolov8n"), image, imgsz=120, conf=0.01, iou=0.4, max_det=12)
    assert_equal(detector.predict(batch(image))[0], expected)


@pytest.mark.parametrize("size", [(75, 131), (200, 97), (33, 40)])
def test_the_letterbox_is_ultralytics_up_to_rounding(size, checkpoint):
    from ultralytics.data.augment import LetterBox
    from ultralytics.utils.ops import scale_boxes

    detector, image = load(checkpoint("yolov8n")), picture(*size)
    ours = detector.pass_type(detector, torch.from_numpy(batch(image)))
    np.testing.assert_allclose(ours.pixels, batch(LetterBox(SIZE, auto=True)(image=image)), atol=1 / 255)
    box = torch.tensor([[20.0, 21, 40, 45]])
    torch.testing.assert_close(ours.letterbox.out_of(box), scale_boxes(ours.pixels.shape[2:], box.clone(), size))


@pytest.mark.parametrize(("name", "nms"), HEADS)
@pytest.mark.parametrize("target", [TARGET, NOTHING], ids=["objects", "empty"])
def test_loss_and_gradient_are_ultralytics(name, nms, target, checkpoint):
    model, _ = tasks.load_checkpoint(checkpoint(name))
    model.args = type("Gains", (), model.args)
    x = batch(picture(52, SIZE))
    images = torch.from_numpy(x).requires_grad_()
    _, outputs = model(nn.functional.pad(images, (0, 0, 6, 6), value=114 / 255))
    corners = (torch.from_numpy(target["boxes"]) + torch.tensor([0, 6, 0, 6])) / torch.tensor([SIZE, 64, SIZE, 64])
    labels = {
        "batch_idx": torch.zeros(len(corners)),
        "cls": torch.from_numpy(target["labels"]),
        "bboxes": torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1),
    }
    criterion, branch = model.init_criterion(), "one2many" if nms else "one2one"
    if isinstance(criterion, loss.E2ELoss):
        criterion, outputs = getattr(criterion, branch), outputs[branch]
    parts, _ = criterion(outputs, labels)
    gradient = torch.autograd.grad(parts.sum(), images)[0].numpy()

    detector = load(checkpoint(name), nms=nms)
    assert [float(part) for part in detector.compute_losses(x, [target]).values()] == pytest.approx(
        parts.tolist(), 1e-4
    )
    beside_another = detector.loss_gradient(np.concatenate([x[..., ::-1], x]), [TARGET, target])[1:]
    np.testing.assert_allclose(beside_another, gradient, atol=2e-3 * np.abs(gradient).max())


@pytest.mark.parametrize(("name", "nms"), HEADS)
def test_a_gradient_after_predicting_matches_finite_differences(name, nms, checkpoint):
    detector, x = load(checkpoint(name), nms=nms), batch(picture(40, 70))
    with torch.inference_mode():
        detector.predict(x)
    # With objects, the loss holds targets that move with the predictions, and that training treats as constants.
    gradient = detector.loss_gradient(x, [NOTHING])
    step = 0.003 * gradient / np.linalg.norm(gradient)
    rise = detector.compute_loss(x + step, [NOTHING]) - detector.compute_loss(x - step, [NOTHING])
    assert rise / 2 == pytest.approx(np.sum(step * gradient), rel=0.03)


@pytest.mark.parametrize(("name", "nms"), [HEADS[0], HEADS[2]])
@pytest.mark.parametrize(("precision", "least"), [("float32", 0.999), ("auto", 0.8)])
def test_the_tuned_path_keeps_the_gradient(name, nms, precision, least, checkpoint):
    detector, x = load(checkpoint(name), nms=nms), batch(picture(64, SIZE))
    exact, tuned = (each.loss_gradient(x, [NOTHING]) for each in (detector, detector.accelerated(precision)))
    assert np.sum(exact * tuned) / np.linalg.norm(exact) / np.linalg.norm(tuned) > least


@pytest.mark.parametrize("name", ["yolov8n", "yolov9t", "yolov10n"])
def test_features_are_the_backbones_stages(name, checkpoint):
    (stages,) = load(checkpoint(name)).query(torch.from_numpy(batch(picture(64, SIZE)))).features()
    assert [stage.shape[1:] for stage in stages] == [(16, 24), (8, 12), (4, 6), (2, 3)]


def test_a_spec_gives_the_checkpoints_names_and_size(checkpoint):
    detector = art_od.load_detector(f"ultralytics:{checkpoint('yolo26n')},nms=false", device="cpu")
    assert (detector.class_names, detector.size, detector.model.end_to_end) == (NAMES, (SIZE, SIZE), True)
    assert detector.fingerprint == load(checkpoint("yolo26n"), nms=False, trust_pickle=True).fingerprint
    assert detector.fingerprint != load(checkpoint("yolo26n")).fingerprint


def test_a_yaml_file_gives_the_same_untrained_model_every_time():
    first, second = load("yolo11n.yaml", imgsz=64), load("yolo11n.yaml", imgsz=64)
    assert first.fingerprint == second.fingerprint and first.class_names[:2] == ("0", "1")


def test_a_fused_checkpoint_with_only_its_end_to_end_head(checkpoint, tmp_path):
    model, saved = tasks.load_checkpoint(checkpoint("yolo26n"))
    model.end2end = True
    torch.save({"ema": model.fuse(verbose=False), "train_args": saved["train_args"]}, tmp_path / "fused.pt")
    x = batch(picture(64, SIZE))
    assert_equal(load(tmp_path / "fused.pt").predict(x)[0], load(checkpoint("yolo26n"), nms=False).predict(x)[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-worldv2", "yolov8n-rtdetr"])
def test_detections_are_those_of_yolo_val(name, checkpoint, tmp_path, monkeypatch):
    from ultralytics import RTDETR, YOLO
    from ultralytics.data import utils
    from ultralytics.models.yolo.detect import DetectionValidator

    monkeypatch.setattr(utils, "check_font", lambda *_: None)  # It would download one.
    detector, image = load(checkpoint(name)), picture(SIZE, SIZE)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    Image.fromarray(image).save(tmp_path / "images" / "1.png")
    (tmp_path / "labels" / "1.txt").write_text("0 0.5 0.5 0.5 0.5")
    (tmp_path / "data.yaml").write_text(json.dumps({"train": "images", "val": "images", "names": NAMES}))
    model = (RTDETR if "rtdetr" in name else YOLO)(checkpoint(name))
    # YOLO-World's own validator would fetch CLIP to embed the same names again.
    validator = DetectionValidator if "world" in name else None
    settings = {"conf": 0.005, "max_det": 100, "rect": False, "workers": 0, "plots": False, "device": "cpu"}
    model.val(validator, data=tmp_path / "data.yaml", save_json=True, project=tmp_path, name="val", **settings)
    theirs = json.loads((tmp_path / "val" / "predictions.json").read_text())
    detector.score_threshold, detector.max_detections = 0.005, 100
    (found,) = detector.predict(batch(image))
    np.testing.assert_allclose(found["scores"], sorted((each["score"] for each in theirs), reverse=True), atol=1e-4)
    assert len(np.unique(found["boxes"], axis=0)) < len(found["boxes"]), "some box should have two labels"


@pytest.mark.parametrize("name", ["yolov8n-world", "yolov8n-worldv2", "yolov8n-rtdetr"])
def test_world_and_rt_detr_have_ultralytics_loss_and_gradient(name, checkpoint):
    model, _ = tasks.load_checkpoint(checkpoint(name))
    model.args, model.nc = type("Gains", (), model.args), len(NAMES)
    x, boxes = batch(picture(SIZE, SIZE)), box_convert(torch.from_numpy(TARGET["boxes"]), "xyxy", "cxcywh") / SIZE
    images, labels = torch.from_numpy(x).requires_grad_(), torch.from_numpy(TARGET["labels"])
    # Twice over, since for a batch of one torch's batch norm gives RT-DETR a wrong gradient.
    twice = {"img": images.repeat(2, 1, 1, 1), "batch_idx": torch.tensor([0.0, 0, 1, 1])}
    total, _ = model.loss({**twice, "cls": labels.repeat(2), "bboxes": boxes.repeat(2, 1)}, model(twice["img"]))
    total = total if "rtdetr" in name else total / 2  # YOLO's loss grows with the batch.
    detector, gradient = load(checkpoint(name)), torch.autograd.grad(total.sum(), images)[0].numpy()
    assert detector.compute_loss(x, [TARGET]) == pytest.approx(total.sum().item(), rel=1e-3)
    np.testing.assert_allclose(detector.loss_gradient(x, [TARGET]), gradient, atol=2e-3 * np.abs(gradient).max())


@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-rtdetr"])
def test_a_live_model_is_adapted_and_left_alone(name, checkpoint):
    from ultralytics import YOLO

    yolo, x = YOLO(checkpoint(name)), batch(picture(64, SIZE))
    yolo.predict(picture(64, SIZE), device="cpu", verbose=False)
    expected = load(checkpoint(name))
    for live in (yolo, yolo.model):
        with untouched(yolo.model):
            detector = art_od.as_detector(live)
            assert np.abs(detector.loss_gradient(x, [TARGET])).max() > 0
        assert detector.class_names == NAMES
        assert_equal(detector.predict(x)[0], expected.predict(x)[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore", "error:.*black-box", "error:.*acceleration")
@pytest.mark.parametrize(
    ("name", "options", "layout"),
    [
        ("yolov8n", {"format": "onnx"}, "yolov8"),
        ("yolov8n", {"format": "torchscript"}, "yolov8"),
        ("yolov8n", {"format": "onnx", "nms": True}, "yolo-end2end"),
        ("yolo26n", {"format": "onnx", "nms": False}, "yolo-end2end"),
        ("yolov8n-rtdetr", {"format": "onnx"}, "rt-detr"),
        pytest.param("yolov8n", {"format": "onnx", "dynamic": True}, "yolov8", marks=pytest.mark.long),
        pytest.param("yolo11n-seg", {"format": "onnx", "batch": 2}, "yolov8", marks=pytest.mark.long),
        pytest.param("yolov8n-pose", {"format": "onnx"}, "yolov8", marks=pytest.mark.long),
    ],
)
def test_an_export_needs_no_option(name, options, layout, checkpoint):
    pytest.importorskip("onnxruntime")
    from ultralytics import RTDETR, YOLO

    plain = {"simplify": False} if options["format"] == "onnx" else {}
    path = (RTDETR if "rtdetr" in name else YOLO)(checkpoint(name)).export(device="cpu", **options, **plain)
    detector = art_od.load_detector(f"{options['format']}:{path}", device="cpu")
    assert (detector.layout_name, detector.class_names, detector.preparation.size) == (layout, NAMES, (SIZE, SIZE))
    x, native = batch(picture(SIZE, SIZE)), load(checkpoint(name), nms=name != "yolo26n")
    found, expected = (Detections.from_dict(each.predict(x)[0]) for each in (detector, native))
    if options.get("nms"):  # It keeps each box's best label only.
        found, expected = found[:1], expected[:1]
    np.testing.assert_allclose(found.scores[:20], expected.scores[:20], atol=1e-4)
    np.testing.assert_allclose(found.boxes[0], expected.boxes[0].clamp(0, SIZE), atol=0.05)
    images = torch.from_numpy(x).requires_grad_()
    both = (each.query(images).candidates()[0].logits for each in (detector.accelerated(), native))
    # Seeded scores can round to exactly 1, where a file that ends in a sigmoid has no gradient left.
    ours, theirs = (torch.autograd.grad(logits[logits < 8].max(), images)[0] for logits in both)
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


def test_checkpoints_of_old_mask_heads_and_of_distillation_load_without_trust(checkpoint, tmp_path):
    from ultralytics.nn.distill_model import DistillationModel

    saved, x = torch.load(checkpoint("yolo11n-seg"), weights_only=False), batch(picture(64, SIZE))
    student = saved["model"]
    student.model[-1].detect = modules.Detect.forward
    pair = DistillationModel.__new__(DistillationModel)
    nn.Module.__init__(pair)
    pair.student_model, pair.teacher_model, pair._teacher_feats, pair._student_feats = student, None, {}, {}
    for content in (saved, {**saved, "model": None, "ema": pair}):
        torch.save(content, tmp_path / "last.pt")
        assert_equal(load(tmp_path / "last.pt").predict(x)[0], load(checkpoint("yolo11n-seg")).predict(x)[0])


@pytest.mark.parametrize("trusted", [False, True])
def test_modelopt_and_yolov5_checkpoints_are_refused_by_name(trusted, checkpoint, tmp_path):
    saved = torch.load(checkpoint("yolov8n"), weights_only=False)
    torch.save({**saved, "modelopt": {"modelopt": {"modelopt_version": "0.44"}}}, tmp_path / "qat.pt")
    foreign = type("DetectionModel", (nn.Module,), {"__module__": "models.yolo"})
    package = SimpleNamespace(DetectionModel=foreign)
    with mock.patch.dict(sys.modules, {"models": package, "models.yolo": package}):
        torch.save({"model": foreign()}, tmp_path / "yolov5.pt")
    for name, message in [("qat.pt", "modelopt"), ("yolov5.pt", "yolov5 repository.*onnx:FILE")]:
        with pytest.raises(UsageError, match=message):
            load(tmp_path / name, trust_pickle=trusted)


def test_a_broken_image_is_still_named_once_ultralytics_has_patched_pillow(tmp_path):
    (tmp_path / "broken.png").write_text("not a picture")
    with pytest.raises(UsageError, match=r"broken\.png: cannot read this image: UnidentifiedImageError"):
        art_od.load_dataset(tmp_path)[0]


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_checkpoint_runs_code_only_when_trusted(checkpoint, tmp_path):
    saved = torch.load(checkpoint("yolov8n"), weights_only=False)
    torch.save({**saved, "extra": Toucher(tmp_path / "ran")}, tmp_path / "odd.pt")
    allowed = copy.copy(torch.serialization.get_safe_globals())
    with pytest.raises(UsageError, match=r"odd\.pt: it asks for \w+\.mkdir.*trust_pickle=true"):
        load(tmp_path / "odd.pt")
    load(checkpoint("yolov8n"))
    assert not (tmp_path / "ran").exists() and set(torch.serialization.get_safe_globals()) == set(allowed)
    load(tmp_path / "odd.pt", trust_pickle=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    ["activation: print('ran')\nbackbone: []\nhead: []", "backbone: [[-1, 1, torch_safe_load, [a.pt]]]\nhead: []"],
)
def test_a_yaml_file_runs_no_code(text, tmp_path, capsys):
    (tmp_path / "odd.yaml").write_text(text)
    with pytest.raises(UsageError, match="trust_pickle=true"):
        load(tmp_path / "odd.yaml")
    assert "ran" not in capsys.readouterr().out


def test_mistakes_are_named(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("broken.pt").write_text("not a checkpoint")
    torch.save({"weight": torch.zeros(1)}, "weights.pt")
    for target, options, message in [
        ("yolo11n.pt", {}, "yolo11n.pt: no such file"),
        ("absent.yaml", {}, "absent.yaml: .*does not exist"),
        ("model.onnx", {}, "expected a .pt or .yaml"),
        ("broken.pt", {}, "cannot read this checkpoint"),
        ("weights.pt", {}, "not a checkpoint saved by Ultralytics"),
        ("yolov8n-obb.yaml", {}, "its head is OBB"),
        (checkpoint("yolov8n"), {"nms": False}, "needs a model with an end-to-end head"),
        (checkpoint("yolov8n"), {"imgsz": 0}, "imgsz must be at least 32"),
    ]:
        with pytest.raises(UsageError, match=message):
            load(target, **options)


@pytest.mark.slow
def test_ultralytics_starts_offline_and_leaves_the_thread_count_alone():
    check = (
        # Looking a host up would fail here, before it reached the network.
        "import os, socket; del socket.getaddrinfo; import art_od_ultralytics.library; from ultralytics import utils; "
        "assert not (utils.ONLINE or utils.AUTOINSTALL or 'OMP_NUM_THREADS' in os.environ)"
    )
    unset = ("YOLO_OFFLINE", "YOLO_AUTOINSTALL", "OMP_NUM_THREADS")
    subprocess.run(
        [sys.executable, "-c", check], env={k: v for k, v in os.environ.items() if k not in unset}, check=True
    )


@pytest.mark.parametrize(("name", "nms"), [HEADS[0], HEADS[2], ("yolov8n-worldv2", True), ("yolov8n-rtdetr", True)])
def test_conformance(name, nms, checkpoint):
    check_detector(load(checkpoint(name), nms=nms))
