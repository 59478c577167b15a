"""`torchvision:NAME` gives the model that a checkpoint was trained as, and reaches no network."""

import argparse
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.models import detection, get_model, get_model_weights, mobilenet_v3_large, resnet50
from torchvision.models._api import WeightsEnum
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.ops import FrozenBatchNorm2d

from art_od import UsageError, evaluate, load_detector
from art_od.estimators.torchvision import load
from art_od.registry.loading import detector_downloads
from tests.estimators.torchvision_models import NAMES, assert_same, objects, pictures

SSDLITE = "ssdlite320_mobilenet_v3_large"
SMALL = {"min_size": 64, "max_size": 96}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    def refuse(*args, **kwargs):
        raise URLError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)


@pytest.fixture(scope="module")
def ssdlite_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("ssdlite") / "pets.pt"
    torch.save(get_model(SSDLITE, weights_backbone=None, num_classes=4).state_dict(), path)
    return path


def trained(model):
    """`model` with norms whose epsilon matters, and which keep activations in range, as training would leave them."""
    x = torch.from_numpy(pictures())

    def calibrate(norm, inputs):
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)))
        norm.running_var.copy_(inputs[0].var((0, 2, 3)) + inputs[0].var() + 1e-4)

    norms = [module for module in model.eval().modules() if isinstance(module, nn.BatchNorm2d | FrozenBatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    for name, module in model.named_modules():
        if name.endswith("classification_head.cls_logits"):
            nn.init.zeros_(module.bias)
    with torch.no_grad():
        model(list(x))
    for hook in hooks:
        hook.remove()
    return model


def assert_is(detector, model):
    x = pictures(1)
    with torch.no_grad():
        assert_same(detector.predict(x), model(list(torch.from_numpy(x))))


def start_from(monkeypatch, state):
    """Let torchvision's builders take `state` for whichever pretrained weights they ask for."""
    monkeypatch.setattr(WeightsEnum, "get_state_dict", lambda *args, **kwargs: state)


@pytest.mark.slow
@pytest.mark.parametrize(
    "builder",
    [
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        "fasterrcnn_resnet50_fpn_v2",
        "fcos_resnet50_fpn",
        "maskrcnn_resnet50_fpn",
        "retinanet_resnet50_fpn_v2",
        "ssd300_vgg16",
        SSDLITE,
    ],
)
def test_a_model_trained_from_scratch(builder, tmp_path):
    torch.manual_seed(0)
    sizes = {} if builder.startswith("ssd") else SMALL
    model = get_model(builder, weights_backbone=None, num_classes=4, **sizes)
    if hasattr(model, "rpn"):
        model.rpn._post_nms_top_n["testing"] = 10
    model = model.eval() if builder == "ssd300_vgg16" else trained(model)
    torch.save({"model": model.state_dict(), "epoch": 3}, tmp_path / "last.pt")
    detector = load(builder, weights=tmp_path / "last.pt", classes=NAMES, **sizes)
    (tmp_path / "last.pt").unlink()
    if hasattr(model, "rpn"):
        detector.model.rpn._post_nms_top_n["testing"] = 10
    assert_is(detector, model)


@pytest.mark.slow
def test_a_model_fine_tuned_from_the_official_weights(monkeypatch, tmp_path):
    builder = "fasterrcnn_resnet50_fpn"
    with monkeypatch.context() as patch:
        start_from(patch, get_model(builder, weights_backbone=None).state_dict())
        model = get_model(builder, weights="DEFAULT", **SMALL)
    model.roi_heads.box_predictor = FastRCNNPredictor(1024, 4)
    save_file(trained(model).state_dict(), tmp_path / "pets.safetensors")
    detector = load(builder, weights=tmp_path / "pets.safetensors", classes="cat,dog,bird", **SMALL)
    assert detector.class_names == tuple(NAMES)
    assert_is(detector, model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("builder", "backbone", "options"),
    [
        ("retinanet_resnet50_fpn", resnet50, {"norm_eps": 1e-5}),
        ("fasterrcnn_mobilenet_v3_large_fpn", mobilenet_v3_large, {}),
        (SSDLITE, mobilenet_v3_large, {}),
    ],
)
def test_a_model_fine_tuned_from_an_imagenet_backbone(builder, backbone, options, monkeypatch, tmp_path):
    sizes = {} if builder == SSDLITE else SMALL
    with monkeypatch.context() as patch:
        start_from(patch, backbone().state_dict())
        model = trained(get_model(builder, num_classes=4, **sizes))
    lightning = {"state_dict": {f"detector.{key}": value for key, value in model.state_dict().items()}}
    torch.save(lightning, tmp_path / "last.ckpt")
    detector = load(builder, weights=tmp_path / "last.ckpt", classes=NAMES, **sizes, **options)
    assert_is(detector, model)
    if builder == SSDLITE:
        x, y = pictures(1), objects()[:1]
        loss = detector.compute_loss(x, y)
        assert detector.accelerated("float32").compute_loss(x, y) == pytest.approx(loss, rel=1e-3)


def test_official_weights_come_from_torchs_cache_with_their_class_names():
    model = trained(get_model(SSDLITE, weights_backbone=None))
    cached = Path(torch.hub.get_dir(), "checkpoints", Path(get_model_weights(SSDLITE).DEFAULT.url).name)
    cached.parent.mkdir(parents=True)
    torch.save(model.state_dict(), cached)
    detector = load(SSDLITE)
    assert (len(detector.class_names), detector.class_names[1], detector.class_names[18]) == (91, "person", "dog")
    assert_is(detector, model)


def test_official_weights_that_cannot_be_downloaded():
    with pytest.raises(UsageError, match=r"cannot download.*no network.*save https://\S+ in .*weights=FILE$") as error:
        load("fasterrcnn_resnet50_fpn")
    assert "\n" not in str(error.value)


def test_through_a_spec(ssdlite_file):
    spec = f"torchvision:{SSDLITE},weights={ssdlite_file},classes=cat,dog,bird"
    assert load_detector(spec, device="cpu").class_names == tuple(NAMES)
    assert detector_downloads(spec) == []
    assert detector_downloads(f"torchvision:{SSDLITE}") == [get_model_weights(SSDLITE).DEFAULT.url]


def test_class_names_from_a_file(ssdlite_file, tmp_path):
    (tmp_path / "pets.txt").write_text("cat\ndog\nbird\n")
    assert load(SSDLITE, weights=ssdlite_file, classes=str(tmp_path / "pets.txt")).class_names == tuple(NAMES)


def test_a_pickled_model_needs_trust(tmp_path):
    torch.save(detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4), tmp_path / "whole.pt")
    with pytest.raises(UsageError, match="trust_pickle=true"):
        load(SSDLITE, weights=tmp_path / "whole.pt", classes=NAMES)
    assert load(SSDLITE, weights=tmp_path / "whole.pt", classes=NAMES, trust_pickle=True).class_names == tuple(NAMES)


@pytest.mark.parametrize(
    ("builder", "options", "message"),
    [
        ("fasterrcnn_resnet50", {}, "did you mean 'fasterrcnn_resnet50_fpn'"),
        (SSDLITE, {}, r"pets\.pt: .* 4 labels; add classes="),
        (SSDLITE, {"classes": "cat,dog"}, "has 4 labels, but 2 classes are named"),
        (SSDLITE, {"min_size": 200}, "min_size: .* fixed input size"),
        ("fcos_resnet50_fpn", {"max_size": 0}, "max_size must be at least 32"),
        ("fasterrcnn_mobilenet_v3_large_fpn", {}, r"pets\.pt: not a checkpoint of fasterrcnn_mobilenet.*: it lacks"),
        (SSDLITE, {"weights": "absent.pt"}, r"absent\.pt: no such checkpoint"),
    ],
)
def test_mistakes_are_named(builder, options, message, ssdlite_file):
    with pytest.raises(UsageError, match=message):
        load(builder, **{"weights": ssdlite_file, **options})


def test_a_whole_pickled_model_keeps_its_settings(tmp_path):
    own = {"image_mean": [0.1, 0.2, 0.3], "box_nms_thresh": 0.2, "box_score_thresh": 0.01, **SMALL}
    anchors = AnchorGenerator(((8, 20),) * 3, ((1.0,),) * 3)
    builder = "fasterrcnn_mobilenet_v3_large_320_fpn"
    backbone = get_model(builder, weights_backbone=None).backbone
    model = trained(detection.FasterRCNN(backbone, 4, rpn_anchor_generator=anchors, **own))
    for content in (model, {"model": nn.DataParallel(model), "epoch": 3}):
        torch.save(content, tmp_path / "whole.pt")
        assert_is(load(builder, weights=tmp_path / "whole.pt", classes=NAMES, trust_pickle=True), model)


def test_a_reference_checkpoint_loads_without_trust(ssdlite_file, tmp_path):
    beside = {"args": argparse.Namespace(lr=0.1, output_dir=Path("out")), "best": np.float64(0.4)}
    torch.save({"model": torch.load(ssdlite_file), **beside}, tmp_path / "model_9.pth")
    first, second = (load(SSDLITE, weights=path, classes=NAMES) for path in (ssdlite_file, tmp_path / "model_9.pth"))
    assert first.fingerprint == second.fingerprint


@pytest.mark.slow
def test_a_guessed_epsilon_is_a_warning_in_the_row(tmp_path, toy_data):
    state = get_model("retinanet_resnet50_fpn", weights_backbone=None, num_classes=4).state_dict()
    torch.save({key: value for key, value in state.items() if "num_batches" not in key}, tmp_path / "frozen.pt")
    spec = f"torchvision:retinanet_resnet50_fpn,weights={tmp_path}/frozen.pt,classes=a,b,c,d,min_size=64"
    rows = evaluate([spec, f"{spec},norm_eps=0"], "noise", f"folder:{toy_data}", limit=1).requested
    assert ["norm_eps" in " ".join(row["warnings"]) for row in rows] == [True, False]
