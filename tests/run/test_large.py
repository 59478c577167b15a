"""Large photographs, which attacks see through an excerpt."""

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.data import astronaut
from skimage.metrics import structural_similarity

import art_od
from art_od import Protocol
from art_od.datasets.base import Sample
from art_od.datasets.images import read_picture, to_tensor
from art_od.estimators import excerpts
from art_od.estimators.excerpts import Excerpt
from art_od.estimators.frames import frame_of
from art_od.metrics import distortion
from art_od.run.trials import Named
from art_od.run.workers import attacker
from art_od.run.workers.profiles import Setup
from art_od.run.workers.worker import Worker


def enlarged(size):
    return to_tensor(Image.fromarray(astronaut()).resize(size, Image.Resampling.BICUBIC)).contiguous()


@pytest.fixture
def small_limit(monkeypatch):
    for module in (excerpts, attacker):
        monkeypatch.setattr(module, "LARGE", 10_000)


@pytest.mark.parametrize(
    ("spec", "is_exact"),
    [
        ("darknet:{}/yolo-fastest/yolo-fastest-1.1.cfg,size=96,letterbox=true", True),
        ("onnx:{}/onnx/yolox-nano.onnx", True),
        ("onnx:{}/onnx/fastestdet.onnx", True),
        ("python:art_od.testing.toy:ToyDetector", False),
    ],
)
def test_the_network_gets_what_the_whole_photograph_would_give(shared, spec, is_exact):
    detector, photograph = art_od.load_detector(spec.format(shared / "models")), enlarged((2500, 1701))
    photograph = photograph if is_exact else photograph.clamp(10, 245)
    excerpt, frame = Excerpt.of(detector, photograph), frame_of(detector, (1701, 2500))
    change = torch.randint(-10, 11, excerpt.image.shape, generator=torch.Generator().manual_seed(0))
    changed = (excerpt.image + change).clamp(0, 255).byte()
    whole = excerpt.whole(changed)
    assert (excerpt.is_exact, (whole.short() - photograph).abs().max()) == (is_exact, 10)
    assert excerpt.image.numel() < photograph.numel() / 4
    expected = frame.apply(whole[None] / 255)
    # An attack does not see how a resizing in 8 bits rounds its change, but the excerpt that is scored has that too.
    rounding = 1.5 / 255 if frame.interpolation else 0
    torch.testing.assert_close(excerpt.frame.apply(changed[None] / 255), expected, atol=1e-4 + rounding, rtol=0)
    scored = Excerpt.of(detector, whole)
    torch.testing.assert_close(scored.frame.apply(scored.image[None] / 255), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("protocol", [Protocol(epsilon=3), Protocol(rms=0.7), Protocol(l2=3)])
@pytest.mark.parametrize("attack", ["auto", "tog-mislabeling"])
def test_saved_images_keep_their_size_and_use_their_bound(tmp_path, toy, small_limit, protocol, attack):
    Image.fromarray(astronaut()[:501]).save(path := tmp_path / "a.png")
    (row,) = art_od.evaluate(toy, attack, path, protocol=protocol, save_images=True, out=tmp_path / "run").rows
    change = read_picture(tmp_path / "run" / row["images_dir"] / "a.png").double() - read_picture(path)
    used = change.abs().max() / 3 if row["epsilon"] else change.square().mean().sqrt() / row["rms"]
    assert 0.9 < used <= 1 and row["l1"] == change.abs().sum()
    assert (change[:, 0::4, 0::4] == change[:, 0::4, 1::4]).float().mean() > 0.95  # It was attacked in cells.


def test_a_large_photograph_is_scored_as_the_detector_predicts(small_yolo):
    photograph = enlarged((2500, 1701))
    (found,) = small_yolo.predict(photograph[None] / 255)
    expected = art_od.Detections.from_dict(found).above(0.02)
    (scored,) = Worker(Setup(class_names=())).score(Named.of(small_yolo), [Sample(0, photograph, None)])
    torch.testing.assert_close(scored.above(0.02).boxes, expected.boxes, atol=0.1, rtol=0)
    assert len(expected) and scored.above(0.02).scores == pytest.approx(expected.scores, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "protocol", [Protocol(queries=2, epsilon=2), pytest.param(Protocol(rms=1 / 32), marks=pytest.mark.long)]
)
def test_the_attack_is_as_strong_as_on_the_whole_photograph(coco, small_yolo_spec, monkeypatch, protocol):
    items = []
    for _, image, truth in coco.select(range(6)):
        large = torch.nn.functional.interpolate(image[None], scale_factor=3, mode="bicubic", antialias=True)[0]
        items.append((large, {"boxes": 3 * truth.without_crowds().boxes, "labels": truth.without_crowds().labels}))
    data, drops = art_od.load_dataset(items, class_names=coco.class_names), []
    for limit in (2**30, 10_000):
        for module in (excerpts, attacker):
            monkeypatch.setattr(module, "LARGE", limit)
        (row,) = art_od.evaluate(f"{small_yolo_spec},size=224", "auto", data, protocol=protocol).rows
        drops.append(row["pooled_ap50_drop"])  # What a faint attack aims at.
    assert drops[1] > drops[0] - 10 and drops[1] > 30


def test_distortion_in_strips_is_scikit_images(monkeypatch):
    original = enlarged((700, 1500)).numpy()
    changed = np.clip(original + np.random.default_rng(0).integers(-9, 10, original.shape), 0, 255).astype(np.uint8)
    whole = distortion.distortion(original[:, :, :600], changed[:, :, :600])
    monkeypatch.setattr(distortion, "_STRIP_PIXELS", 70_000)
    assert distortion.distortion(original[:, :, :600], changed[:, :, :600]) == pytest.approx(whole)
    expected = structural_similarity(original, changed, channel_axis=0)
    assert distortion.distortion(original, changed)["ssim"] == pytest.approx(expected, abs=1e-6)
    monkeypatch.setattr(distortion, "_MOST_EXACT_PIXELS", 70_000)
    assert distortion.distortion(original, changed)["ssim"] == pytest.approx(expected, abs=0.003)
