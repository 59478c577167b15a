"""Every back end, attack and defence on a second device: the CPU's results, and no wait that need not be."""

from functools import partial

import pytest
import torch

import art_od
from art_od import Detections, Protocol
from art_od.attacks import TOG, AttackContext, Auto
from art_od.attacks.auto import transfer as auto_transfer
from art_od.attacks.auto import universal as auto_universal
from art_od.core.batching import on_canvas
from art_od.defences.flagging.windows import WindowAutoencoder
from art_od.defences.removal import PatchRemoval
from art_od.estimators.huggingface import from_module
from art_od.run.inputs import as_dataset
from art_od.testing.common import close, photographs
from art_od.testing.toy import ToyDetector, TwoStageToyDetector
from tests.estimators import huggingface_models, torchvision_models
from tests.test_conformance import BUILT_IN

pytestmark = pytest.mark.slow

SIZES = [(60, 90), (120, 180), (90, 135)]
TARGET = {"boxes": [[12, 8, 80, 56], [30, 20, 50, 40]], "labels": [1, 2]}


def pictures():
    return [torch.from_numpy(photographs(*size)[index % 2]) for index, size in enumerate(SIZES)]


def from_transformers(family, request):
    model, processor = huggingface_models.tiny(family)
    return from_module(model, class_names=huggingface_models.CLASSES, processor=processor)


def from_torchvision(family, request):
    return art_od.as_detector(torchvision_models.tiny(family), class_names=torchvision_models.NAMES)


def from_mmdet(family, request):
    pytest.importorskip("mmdet.version", reason="needs the mmdet extra")
    from art_od.estimators.mmdet import load

    return load(request.getfixturevalue("small_config")(family), weights="seeded")


def from_ultralytics(family, request):
    pytest.importorskip("art_od_ultralytics", reason="needs the Ultralytics plugin")
    from ultralytics import YOLO

    YOLO(f"{family}.yaml").save(path := request.getfixturevalue("tmp_path") / "model.pt")
    return art_od.load_detector(f"ultralytics:{path},imgsz=64", device="cpu")


def from_onnx(name, request):
    return art_od.load_detector(f"onnx:{request.getfixturevalue('shared')}/models/onnx/{name}.onnx", device="cpu")


def from_darknet(_, request):
    return request.getfixturevalue("small_yolo")


def case(build, family, waits=0, loss_waits=0, long=False):
    marks = [pytest.mark.long] * long
    return pytest.param(partial(build, family), waits, loss_waits, id=f"{build.__name__[5:]}-{family}", marks=marks)


# The most waits for each image and query, for candidates and for the loss. Those that are left lie in the frameworks'
# own code (masks, box coders, NMS and the matching of their training losses), counted on the pinned versions.
BACK_ENDS = [
    case(from_darknet, "yolo"),
    case(from_onnx, "yolox-nano", long=True),
    case(from_onnx, "picodet-xs-nms", 3, 3),
    case(from_transformers, "detr", 2, 38),
    case(from_transformers, "yolos", 0, 14),
    case(from_transformers, "rt_detr", 0, 63),
    case(from_transformers, "owlvit", 0, 1),
    case(from_transformers, "owlv2", 0, 1),
    case(from_transformers, "grounding_dino", 7, 63),
    case(from_torchvision, "retinanet", 2, 11),
    case(from_torchvision, "fcos", 0, 23),
    case(from_torchvision, "ssd", 2, 9),
    case(from_torchvision, "faster_rcnn", 10, 27),
    case(from_ultralytics, "yolov8n", 0, 17),
    case(from_mmdet, "retinanet-r50", 6, 32),
    case(from_mmdet, "detr-r50", 1, 35, long=True),
    case(from_mmdet, "faster-rcnn-r50", 18, 74, long=True),
]


@pytest.mark.parametrize(("build", "waits", "loss_waits"), BACK_ENDS)
@pytest.mark.slow
def test_each_back_end(build, waits, loss_waits, request, counting):
    on_cpu = build(request)
    on_device, x, y = on_cpu.to("sim"), pictures(), [TARGET] * len(SIZES)
    with torch.no_grad():
        for image, found in zip(x, on_device.query(*on_canvas(x)).candidates(), strict=True):
            (expected,) = on_cpu.query(image[None]).candidates()
            assert close(expected.objectness.topk(5).values, found.objectness.topk(5).values)
        assert len(on_device.query(*on_canvas(x)).predictions()) == len(x)

    def waits_for_one_more_query(attack):
        totals = []
        for queries in (1, 1, 2):  # The first run fills the caches.
            # To see whether it may stop early, auto has to wait.
            context = AttackContext(eps=4 / 255, queries=queries, scored_as_seen=False)
            with counting() as counts:
                attack(on_device, context=context, seed=0).generate(x, y)
            totals.append(counts.waits)
        return totals[2] - totals[1]

    for_candidates, for_the_loss = waits_for_one_more_query(Auto), waits_for_one_more_query(TOG)
    assert for_candidates.total() <= waits * len(x), for_candidates
    assert for_the_loss.total() <= loss_waits * len(x), for_the_loss


@pytest.fixture
def data():
    truth = vars(Detections.from_dict({**TARGET, "labels": [0, 1]}))
    items = [(image.roll(shift, 2), truth) for shift in (0, 9) for image in pictures()]
    dataset = art_od.load_dataset(items, class_names=ToyDetector().class_names)
    return dataset.select(range(3)), dataset.select(range(3, 6))


def rows_on_both(attack, data, **options):
    settings = {"surrogates": TwoStageToyDetector(1), "train_data": data[1], "protocol": Protocol(queries=3), **options}
    rows = [
        art_od.evaluate(TwoStageToyDetector(), attack, data[0], device=each, **settings).rows[0]
        for each in ("cpu", "sim")
    ]
    assert [(row["error"], row["device"]) for row in rows] == [(None, "cpu"), (None, "sim:0")]
    return rows


@pytest.mark.parametrize("attack", [*BUILT_IN, "tog-untargeted,norm=2", "tog-vanishing,norm=0"])
def test_each_attack(attack, data, monkeypatch):
    monkeypatch.setattr(auto_transfer, "_STEPS", 8)
    for name in ("_TRIAL_STEPS", "_STEPS", "_JUDGED_ON"):
        monkeypatch.setattr(auto_universal, name, 2)
    on_cpu, on_device = rows_on_both(attack, data)
    assert on_device["queries_mean"] == on_cpu["queries_mean"]
    assert on_device["l1"] == pytest.approx(on_cpu["l1"], rel=0.05)


@pytest.mark.parametrize(
    "attack", ["auto", "afog", "tog-untargeted", "tog-vanishing", "tog-fabrication", "tog-mislabeling"]
)
def test_the_attacks_that_fill_batches_never_wait_in_their_loop(attack, data, counting, monkeypatch):
    monkeypatch.setattr(Auto, "stops_early", False)  # To see whether it may, it has to wait.
    totals = []
    for queries in (2, 2, 6):
        with counting() as counts:
            art_od.evaluate(ToyDetector(), attack, data[0], device="sim", protocol=Protocol(queries=queries))
        totals.append(counts.waits.total())
    assert totals[2] == totals[1]


@pytest.mark.parametrize(
    "defence",
    [
        *("jpeg", "feature-squeezing", "spatial-smoothing", "context-alarm", "objectness-alarm"),
        *("median-smoothing,samples=8", "object-seeker,num_lines=2"),
    ],
)
def test_each_defence(defence, data):
    on_cpu, on_device = rows_on_both("tog-vanishing", data, defences=defence)
    assert on_device["alarms"] == on_cpu["alarms"]
    assert on_device["l1"] == pytest.approx(on_cpu["l1"], rel=0.05)


@pytest.mark.parametrize(
    "defence", ["jedi", "information-distribution", "colour-residual", "feature-energy", "sac,steps=1"]
)
def test_each_defence_against_patches(defence, data):
    on_cpu, on_device = rows_on_both("auto-patch", data, defences=defence)
    assert on_device["l1"] == pytest.approx(on_cpu["l1"], rel=0.05)


@pytest.mark.parametrize("method", ["both", "free", "context", "robustdet"])
def test_each_hardening(method, data):
    settings = {"method": method, "steps": 1, "batch": 2, "distil": True, "keep": 0}
    tuned = art_od.defences.adversarial_fine_tuning(ToyDetector().to("sim"), data[1], **settings)
    assert {each.device.type for each in tuned.model.parameters()} == {"sim"}


def test_hardening_checks_its_accuracy():
    tuned = art_od.defences.adversarial_fine_tuning(ToyDetector().to("sim"), as_dataset(None), steps=1, keep=50)
    assert tuned.device.type == "sim"


@pytest.mark.parametrize("kind", ["autoencoder", "detector"])
def test_patch_removal_runs_where_the_detector_does(kind, data, counting):
    if kind == "detector":
        finder = ToyDetector().with_changes(class_names=("adversarial patch", *ToyDetector().class_names[1:])).to("sim")
    else:
        finder = WindowAutoencoder(width=2, latent=2, device="sim").fit(data[1], steps=1)
    removal, image = PatchRemoval(finder), pictures()[0][None]
    removal.forward(image)
    with counting() as counts:
        on_cpu = removal.forward(image)[0]
    assert not counts.kernels
    assert close(on_cpu, removal.forward(image.to("sim"))[0])


@pytest.mark.parametrize(
    ("build", "attack"),
    [
        pytest.param(from_darknet, "tog-vanishing", marks=pytest.mark.long),
        (from_darknet, "auto"),
        pytest.param(from_onnx, "auto", marks=pytest.mark.long),
    ],
)
@pytest.mark.slow
def test_a_batch_of_32_photographs_keeps_a_device_busy(build, attack, request, coco, counting):
    """Whatever a further batch costs, its clean predictions and its scoring included."""
    victim, totals = build("fastestdet", request).to("sim"), []
    for count in (1, 1, 33):
        with counting() as counts:
            (row,) = art_od.evaluate(victim, attack, coco, limit=count, device="sim", batch_size=32).rows
        totals.append(torch.tensor([counts.kernels, counts.waits.total(), count * row["queries_mean"]]))
    kernels, waits, queries = (totals[2] - totals[1]).tolist()
    print(f"{kernels / queries:.0f} kernels and {waits / queries:.2f} waits for each image and query")
    assert row["ap50_drop"] > 90
    # auto also ranks the scores, differentiates the network's tail twice, and runs NMS to see whether the cap is full.
    most_kernels, most_waits = (115, 1.15) if attack == "auto" else (100, 1)
    if build is from_onnx:  # Each image is resized alone, in OpenCV's whole numbers.
        most_kernels = 180
    assert kernels / queries <= most_kernels and waits / queries <= most_waits
