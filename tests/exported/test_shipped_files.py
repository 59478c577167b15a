"""Trained ONNX files, against a pipeline of onnxruntime, OpenCV and pycocotools that is not ours."""

import copy
import json
import pickle
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torchvision.ops import box_convert, box_iou

import art_od
from art_od.core.classes import match_classes
from art_od.defences import adversarial_fine_tuning
from art_od.estimators.exported.onnx import simplifying
from art_od.estimators.exported.onnx.network import OnnxNetwork
from art_od.estimators.exported.preparation import Preparation
from art_od.metrics.precision import average_precision
from art_od.registry.trained import save_tuned
from art_od.testing import check_detector
from tests.exported.converting import converted

LAYOUTS = {
    "fastestdet": "fastestdet",
    "nanodet-m": "nanodet",
    "yolox-nano": "yolox",
    "picodet-xs-nms": "picodet",
    "yunet-n": "yunet",
    "ultraface-rfb": "ultraface",
}
CLEAN_AP50 = {"fastestdet": 30.6, "nanodet-m": 41.9, "yolox-nano": 47.3, "picodet-xs-nms": 38.6}


@torch.no_grad()
def predictions(detector, samples):
    return [detector.query(sample.image[None] / 255).predictions()[0] for sample in samples]


class RoundedSides(Preparation):
    """YOLOX itself cuts the fraction off."""

    def _inner_size(self, height, width):
        return tuple(round(side * self.size[0] / max(height, width)) for side in (height, width))


def as_expected(detector):
    """The expected detections come from a pipeline that differs from some families' validation."""
    layout = copy.copy(detector.layout)
    layout.clips = True
    if detector.layout_name in ("fastestdet", "nanodet"):
        return detector.with_changes(layout=layout, preparation=replace(detector.preparation, interpolation="area"))
    if detector.layout_name == "yolox":
        layout.every_label = True
        preparation = RoundedSides(**vars(detector.preparation))
        return detector.with_changes(layout=layout, nms_threshold=0.45, preparation=preparation)
    return detector


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_layout_is_recognised_and_the_detections_are_those_expected(name, shipped, coco, onnx_files):
    detector = as_expected(shipped(name))
    found = dict(zip((record.id for record in coco.records), predictions(detector, coco), strict=True))
    if name == "yunet-n":  # The expected scores are the product, of which OpenCV reports the root.
        found = {image: replace(each, scores=each.scores**2) for image, each in found.items()}
    assert detector.layout_name == LAYOUTS[name] and detector.twin_difference < 1e-4
    expected, matched = json.loads((onnx_files / "expected" / f"{name}.json").read_text()), 0
    for each in expected:
        own, box = found[each["image_id"]], box_convert(torch.tensor([each["bbox"]]), "xywh", "xyxy")
        height, width = coco.records[list(found).index(each["image_id"])].size
        box = box.clamp(min=0).minimum(torch.tensor([width, height] * 2))
        matched += bool(((box_iou(box, own.boxes)[0] > 0.85) & ((own.scores - each["score"]).abs() < 0.05)).any())
    assert matched > 0.95 * len(expected) > 20
    floor = 0.4 if name in CLEAN_AP50 else 0.5
    assert sum(len(each.above(floor)) for each in found.values()) == pytest.approx(len(expected), rel=0.06)
    if name in CLEAN_AP50:
        table, truths = match_classes(detector.class_names, coco.class_names), [r.truth for r in coco.records]
        ap50 = average_precision(truths, [each.relabelled(table) for each in found.values()]).scores["ap50"]
        assert ap50 == pytest.approx(CLEAN_AP50[name], abs=0.7)


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.slow
def test_conformance(name, shipped):
    check_detector(shipped(name))


def test_stages_end_each_resolution_of_the_backbone(shipped):
    """These are the widths of ShuffleNetV2 1.0x and of CSPDarknet at a quarter, as their papers give them."""
    image = torch.rand(1, 3, 50, 50)
    for name, widths, side in [("nanodet-m", [24, 116, 232, 464], 320), ("yolox-nano", [None, 64, 128, 256], 416)]:
        (stages,) = shipped(name).query(image).features()
        assert [stage.shape[1] for stage in stages] == [side // stride for stride in (4, 8, 16, 32)]
        assert all(width in (None, len(stage)) for width, stage in zip(widths, stages, strict=True))


def test_the_inputs_of_an_nms_in_the_graph_are_the_candidates(shipped, photo):
    (candidates,) = shipped("picodet-xs-nms").query(torch.from_numpy(photo).requires_grad_()).candidates()
    assert candidates.logits.shape == (2125, 80) and candidates.boxes.requires_grad


class Rearranged(torch.nn.Module):
    """A trained network whose outputs have the form of another export of its family."""

    def __init__(self, network, rearrange):
        super().__init__()
        self.network, self.rearrange = network, rearrange

    def forward(self, pixels):
        return self.rearrange(self.network, pixels)


def decoded_yolox(network, pixels):
    (rows,) = network(pixels).outputs
    cells = torch.tensor([(x, y, s) for s in (8, 16, 32) for y in range(416 // s) for x in range(416 // s)])
    return torch.cat(
        [(rows[..., :2] + cells[:, :2]) * cells[:, 2:], rows[..., 2:4].exp() * cells[:, 2:], rows[..., 4:]], 2
    )


def joined_nanodet(network, pixels):
    outputs = network(pixels).outputs
    return torch.cat([torch.cat(outputs[:3]), torch.cat(outputs[3:])], 1)[None]


def picodet_levels(network, pixels):
    """The scores and bins that its graph goes on to decode."""
    nodes = network.twin.nodes
    names = [node.outputs[0] for node in nodes if node.kind == "Sqrt"]
    values = network.twin(network._inputs.feed(pixels), [*names, *(n.inputs[0] for n in nodes if n.kind == "Softmax")])
    bins = [values[node.inputs[0]].reshape(1, -1, 32) for node in nodes if node.kind == "Softmax"]
    return [*(values[name].flatten(2).mT for name in names), *bins]


@pytest.mark.parametrize(
    ("name", "rearrange"),
    [
        ("yolox-nano", decoded_yolox),
        ("nanodet-m", joined_nanodet),
        ("picodet-xs-nms", lambda network, pixels: network(pixels).before_nms),
        ("picodet-xs-nms", picodet_levels),
    ],
)
def test_other_exports_of_a_family_are_recognised_too(name, rearrange, shipped, photo):
    original = shipped(name)
    module, options = Rearranged(original.model, rearrange), {"size": original.preparation.size}
    if rearrange is decoded_yolox:  # YOLOv6 gives the same, from another input.
        with pytest.raises(art_od.UsageError, match="fit the layouts yolov5, yolov8 and yolox"):
            art_od.as_detector(module, **options)
        options["layout"] = "yolox"
    other = art_od.as_detector(module, **options)
    assert other.layout_name == original.layout_name
    np.testing.assert_allclose(other.predict(photo)[0]["boxes"][:2], original.predict(photo)[0]["boxes"][:2], atol=0.01)


def test_a_batch_is_run_image_by_image_though_the_file_would_take_it(shipped, photo):
    alone, together = (shipped("yolox-nano").predict(x)[0] for x in (photo, np.concatenate([photo, photo[..., ::-1]])))
    np.testing.assert_array_equal(alone["boxes"], together["boxes"])


def test_a_dynamic_file_takes_another_size_and_a_fixed_one_refuses(onnx_files, shipped, photo):
    smaller = art_od.load_detector(f"onnx:{onnx_files}/yunet-n.onnx,size=320x256", device="cpu")
    faces = [torch.from_numpy(each.predict(photo)[0]["boxes"][:1]) for each in (smaller, shipped("yunet-n"))]
    assert smaller.preparation.size == (256, 320) and box_iou(*faces) > 0.8
    with pytest.raises(art_od.UsageError, match="fixed at 416x416"):
        art_od.load_detector(f"onnx:{onnx_files}/yolox-nano.onnx,size=640")


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*black-box")
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("picodet-xs-nms", None),
        pytest.param("yolox-nano-qdq", None, marks=pytest.mark.long),
        ("fastestdet", "float16"),
        ("fastestdet", "dynamic"),
        pytest.param("fastestdet", "operators", marks=pytest.mark.long),
    ],
)
def test_auto_breaks_the_file_as_onnxruntime_scores_it(name, form, onnx_files, shipped, coco, tmp_path):
    path = onnx_files / f"{name}.onnx"
    if form:
        examples = [shipped(name).preparation.apply(coco[index].image[None] / 255).pixels for index in range(20, 28)]
        path = converted(path, form, tmp_path, examples)
    (row,) = art_od.evaluate(f"onnx:{path}", "auto", coco, limit=4, device="cpu").rows
    assert row["clean"]["ap50"] > 10 and row["ap50_drop"] > 90 and not row["warnings"]
    assert any("int8" in note for note in row["notes"]) == (form in ("dynamic", "operators") or "qdq" in name)


def test_only_the_first_rounding_of_learnt_values_is_aimed_at(shipped):
    nodes = shipped("yolox-nano-qdq").model.twin.nodes
    kinds = [node.kind for node in nodes]
    (aimed,) = [place for place, node in enumerate(nodes) if node.attributes.get("is_first")]
    assert aimed == kinds.index("QuantizeLinear", kinds.index("Conv"))


@pytest.mark.long
def test_aiming_at_the_first_rounding_strengthens_a_faint_attack(onnx_files, shipped, coco, tmp_path, monkeypatch):
    examples = [
        shipped("fastestdet").preparation.apply(coco[index].image[None] / 255).pixels for index in range(20, 36)
    ]
    path = converted(onnx_files / "fastestdet.onnx", "pairs", tmp_path, examples)

    def drop():
        return art_od.evaluate(f"onnx:{path}", "auto", coco, limit=16, rms=0.15).rows[0]["pooled_ap50_drop"]

    aimed = drop()
    monkeypatch.setattr(simplifying, "_with_first_rounding", lambda nodes: nodes)
    assert aimed > drop() + 3


@pytest.mark.slow
def test_the_generic_loss_serves_tog_and_stock_art_and_is_named(shipped, coco):
    attacks = ["tog-untargeted", "art-pgd", "noise"]
    rows = {row["attack"]: row for row in art_od.evaluate(shipped("fastestdet"), attacks, coco, limit=6).rows}
    for name in attacks[:2]:
        assert rows[name]["ap50_drop"] > max(70, rows["noise"]["ap50_drop"] + 40)
        assert rows[name]["loss"] == "generic" and any("generic loss" in note for note in rows[name]["notes"])
    assert rows["noise"]["loss"] is None


@pytest.mark.long
def test_a_twin_serves_as_a_surrogate(shipped, coco):
    attacks, surrogate = ["auto-transfer,backbones=false", "noise"], shipped("fastestdet")
    transfer, noise = art_od.evaluate(shipped("picodet-xs-nms"), attacks, coco, surrogates=surrogate, limit=3).requested
    assert transfer["knowledge"] == "black-box" and transfer["ap50_drop"] > noise["ap50_drop"] + 20


@pytest.mark.slow
def test_hardened_weights_reach_onnxruntime_and_survive_saving(onnx_files, shipped, coco, photo, tmp_path):
    original = shipped("fastestdet")
    before = original.predict(photo)[0]["scores"][:5]
    tuned = adversarial_fine_tuning(original, coco.select(range(4)), steps=3, batch=1, learning_rate=1e-2, keep=0)
    after = tuned.predict(photo)[0]["scores"][:5]
    (twin,) = tuned.query(torch.from_numpy(photo)).candidates()
    assert abs(after - before).max() > 0.005 and after[0] == pytest.approx(float(twin.scores.max()), abs=1e-4)
    np.testing.assert_array_equal(original.predict(photo)[0]["scores"][:5], before)
    save_tuned(tuned, tmp_path / "hard.safetensors", base=f"onnx:{onnx_files}/fastestdet.onnx")
    loaded = pickle.loads(pickle.dumps(art_od.load_detector(f"tuned:{tmp_path}/hard.safetensors", device="cpu")))
    np.testing.assert_array_equal(loaded.predict(photo)[0]["scores"][:5], after)
    with pytest.raises(art_od.UsageError, match="int8 cannot be trained"):
        adversarial_fine_tuning(shipped("yolox-nano-qdq"), coco, steps=1, keep=0)


def with_unknown_operator(path, folder):
    """onnxruntime runs Shrink, which with these settings changes nothing, and the twin does not know it."""
    model = onnx.load(path)
    last, name = model.graph.node[-1], model.graph.output[0].name
    last.output[0] = "inner"
    model.graph.node.append(onnx.helper.make_node("Shrink", ["inner"], [name], lambd=0.0))
    onnx.save(model, folder / "odd.onnx")
    return f"onnx:{folder}/odd.onnx"


def test_an_unknown_operator_is_named_and_the_file_still_predicts(onnx_files, shipped, coco, photo, tmp_path):
    with pytest.warns(UserWarning, match="black-box attacks only.*Shrink"):
        detector = art_od.load_detector(with_unknown_operator(onnx_files / "fastestdet.onnx", tmp_path), device="cpu")
    np.testing.assert_allclose(detector.predict(photo)[0]["boxes"], shipped("fastestdet").predict(photo)[0]["boxes"])
    with pytest.raises(art_od.UsageError, match=r"offers only: predictions, since .*Shrink"):
        art_od.evaluate(detector, "auto", coco, limit=1)
    (row,) = art_od.evaluate(detector, "prfa", coco, limit=1).rows
    assert row["status"] == "ok" and any("Shrink" in note for note in row["notes"])


def test_a_twin_that_differs_is_given_up(onnx_files, monkeypatch):
    from art_od.estimators.exported.onnx.operators import OPERATORS

    monkeypatch.setitem(OPERATORS, "Sigmoid", torch.nn.functional.hardsigmoid)
    with pytest.warns(UserWarning, match="its twin in torch (differs|fails)"):
        assert art_od.load_detector(f"onnx:{onnx_files}/fastestdet.onnx").capabilities == {"predictions"}


def test_external_data_is_read_beside_the_file_and_nowhere_else(onnx_files, shipped, photo, tmp_path):
    (folder := tmp_path / "model").mkdir()
    path = folder / "split.onnx"
    onnx.save(onnx.load(onnx_files / "fastestdet.onnx"), path, save_as_external_data=True, location="weights.bin")
    found = art_od.load_detector(f"onnx:{path}", device="cpu").predict(photo)[0]
    np.testing.assert_array_equal(found["scores"], shipped("fastestdet").predict(photo)[0]["scores"])
    (folder / "weights.bin").rename(tmp_path / "weights.bin")
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    for location in ("weights.bin", "../weights.bin", str(tmp_path / "weights.bin"), "link.bin"):
        model = onnx.load(path, load_external_data=False)
        for entry in (entry for each in model.graph.initializer for entry in each.external_data):
            entry.value = location if entry.key == "location" else entry.value
        (folder / "moved.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(art_od.UsageError, match=r"external data.*lie in the file's folder"):
            OnnxNetwork(folder / "moved.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("layout=yolov8", "do not fit the layout yolov8: .*it fits yolox"),
        ("layout=yolov5", "do not fit the layout yolov5"),
        ("layout=nanodet", "do not fit the layout nanodet"),
        ("layout=yolo-x", "did you mean 'yolox'"),
        ("classes=cat,dog", "has 80 classes, but 2 are named"),
        ("mean=0.485,0.456,0.406,std=0.229,0.224,0.225", "scale of 0 to 255"),
        ("mean=1,2", "one number, or three"),
        ("order=grb", "rgb or bgr"),
        ("fit=none", "cannot take fit=none"),
        ("nms=7", "nms takes an IoU"),
        ("colour=bgr", "unknown option"),
    ],
)
def test_a_wrong_option_gets_one_line(onnx_files, options, message):
    with pytest.raises(art_od.UsageError, match=message):
        art_od.load_detector(f"onnx:{onnx_files}/yolox-nano.onnx,{options}")


def test_a_file_that_is_cut_short_gets_one_line(onnx_files, cli, tmp_path):
    content = (onnx_files / "fastestdet.onnx").read_bytes()
    for length in (0, 10, len(content) // 2, len(content) - 3):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        status, _, error = cli("check", "--victim", "onnx:cut.onnx")
        assert status == 2 and error.count("\n") == 1 and "cut.onnx: this is not a whole ONNX file" in error
