import math
from dataclasses import replace

import cv2
import numpy as np
import pypdfium2
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import art_od
from art_od.apricot import Patch, train_patch, write_flying_patches, write_pdf
from art_od.core.draws import Draws
from art_od.datasets.formats.apricot import patch_boxes
from art_od.patches import losses, training
from art_od.patches.pasting import Pose, Variation, box_around, paste

SMALL = {"size": 16, "batch": 1}


@pytest.fixture
def patch(photo):
    return Patch(pixels=torch.from_numpy(photo[0, :, :96, 64:160]).clone(), shape="circle", target="cat", model="mine")


def test_pasting_agrees_with_opencv(patch):
    pose = Pose(centre=(100, 90), side=96, angle=30, tilt=(0.2, -0.1))
    image, covered = paste(torch.zeros(3, 200, 220), patch.pixels, "square", pose)
    square = np.float32([[0, 0], [96, 0], [96, 96], [0, 96]])
    matrix = cv2.getPerspectiveTransform(square - 0.5, pose.corners().numpy() - 0.5)
    expected = cv2.warpPerspective(
        patch.pixels.permute(1, 2, 0).numpy(), matrix, (220, 200), borderMode=cv2.BORDER_REPLICATE
    )
    np.testing.assert_allclose(image.permute(1, 2, 0)[covered], expected[covered], atol=0.03)
    assert covered.sum() == pytest.approx(cv2.contourArea(pose.corners().numpy()), rel=0.01)
    np.testing.assert_allclose(box_around(covered), [*pose.corners().amin(0), *pose.corners().amax(0)], atol=2)
    assert not image[:, ~covered].any()


def test_the_gradient_of_pasting_agrees_with_finite_differences(patch):
    pose, weights = (
        Pose(centre=(30, 30), side=40, angle=70, blur=1, contrast=0.8, brightness=0.05),
        torch.rand(3, 60, 60),
    )
    pixels, nudge = patch.pixels.requires_grad_(), torch.rand(3, 96, 96) / 50

    def value(pixels):
        return (paste(torch.zeros(3, 60, 60), pixels, "circle", pose)[0] * weights).sum()

    slope = (torch.autograd.grad(value(pixels), pixels)[0] * nudge).sum()
    assert slope.item() == pytest.approx((value(pixels + nudge) - value(pixels - nudge)).item() / 2, rel=0.01)


def test_blur_is_in_pixels_of_the_image_however_coarse_the_patch():
    edge = (torch.arange(16) >= 8).float().expand(3, 16, 16)
    pose = Pose(centre=(80, 80), side=160)
    sharp, blurred = (paste(torch.zeros(3, 160, 160), edge, "square", replace(pose, blur=blur))[0] for blur in (0, 2))
    assert (sharp - blurred).abs().max() < 0.05


def test_random_poses_cover_the_stated_area_inside_the_image(patch):
    draws = Draws.seeded(0)
    poses = [Variation().anywhere((120, 160), "circle", (0.05, 0.25), draws) for _ in range(200)]
    shares = [
        paste(torch.zeros(3, 120, 160), patch.pixels, "circle", pose)[1].float().mean() * 4 / math.pi for pose in poses
    ]
    assert 0.048 < min(shares) < 0.06 and 0.24 < max(shares) < 0.255
    assert np.ptp([pose.angle for pose in poses]) > 340


def test_the_penalties_follow_their_formulas():
    ramp = torch.linspace(0, 0.3, 4)[None] + torch.linspace(0, 0.6, 4)[:, None]
    assert losses.total_variation(ramp.expand(3, 4, 4)) == pytest.approx(math.hypot(0.1, 0.2))
    assert losses.non_printability(torch.ones(3, 4, 4)) == pytest.approx(0.15 * 3**0.5 / 3)


def test_the_png_holds_the_patch_and_its_metadata(patch, tmp_path):
    replace(patch, target="猫 <b>", training={"steps": 3}).save(file := tmp_path / "a.png")
    loaded = Patch.load(file)
    assert torch.equal(loaded.pixels, patch.pixels)
    assert (loaded.shape, loaded.target, loaded.model, loaded.training) == ("circle", "猫 <b>", "mine", {"steps": 3})
    Image.fromarray(np.asarray(Image.open(file))).save(edited := tmp_path / "edited.png")
    with pytest.raises(art_od.UsageError, match="lost its metadata"):
        Patch.load(edited)
    assert torch.equal(Patch.load(edited, shape="circle").pixels, patch.pixels)
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(art_od.UsageError, match="cannot read this image"):
        Patch.load(file)


@pytest.mark.parametrize("options, inches, margin", [([], 10, 1), (["--inches", 4, "--margin", 0.5], 4, 0.5)])
def test_the_pdf_has_the_true_size(cli, tmp_path, options, inches, margin):
    Patch(pixels=torch.zeros(3, 200, 200), shape="circle").save(tmp_path / "black.png")
    assert cli("patch", "print", "black.png", *options)[0] == 0
    page = pypdfium2.PdfDocument(tmp_path / "black.pdf")[0]
    assert page.get_size() == (72 * (inches + 2 * margin),) * 2
    ink = np.asarray(page.render().to_pil().convert("L")) < 128
    np.testing.assert_allclose(
        cv2.boundingRect(ink.astype(np.uint8)), 72 * np.array([margin, margin, inches, inches]), atol=2
    )
    assert ink.sum() == pytest.approx(math.pi * (36 * inches) ** 2, rel=0.02)


def test_the_pdf_keeps_every_pixel(patch, tmp_path):
    write_pdf(replace(patch, shape="square"), tmp_path / "a.pdf")
    page = np.asarray(pypdfium2.PdfDocument(tmp_path / "a.pdf")[0].render(scale=5 * 96 / 720).to_pil().convert("RGB"))
    assert np.array_equal(page[50:528:5, 50:528:5], np.asarray(patch.picture())[..., :3])


def test_interrupted_training_resumes_to_the_same_patch(toy, toy_data, tmp_path, monkeypatch):
    options = {"steps": 30, "perspective": 0.2, "lighting": 0.3, "blur": 1, **SMALL}
    whole, gradient, calls = train_patch(toy, toy_data, "cat", **options), training._gradient, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 28:
            raise KeyboardInterrupt
        return gradient(*arguments)

    monkeypatch.setattr(training, "_gradient", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_patch(toy, toy_data, "cat", out=tmp_path / "cat.png", **options)
    train_patch(toy, toy_data, "cat", out=tmp_path / "cat.png", **options)
    assert len(calls) == 28 + 5 and torch.equal(Patch.load(tmp_path / "cat.png").pixels, whole.pixels)
    with pytest.raises(art_od.UsageError, match="other or longer training"):
        train_patch(toy, toy_data, "cup", out=tmp_path / "cat.png", **options)


@pytest.mark.parametrize("penalty", ["total_variation", "non_printability", "intensity"])
def test_each_penalty_lowers_its_measure(toy, toy_data, penalty):
    plain, penalised = (train_patch(toy, toy_data, "cat", steps=20, **SMALL, **{penalty: weight}) for weight in (0, 50))
    assert getattr(losses, penalty)(penalised.pixels) < 0.6 * getattr(losses, penalty)(plain.pixels)


def test_flying_patches_are_coco_data_whose_boxes_hold_the_patches(toy_data, tmp_path):
    clean = art_od.load_dataset(toy_data)
    black, white = (Patch(pixels=torch.full((3, 8, 8), float(v)), training={"intensity": v}) for v in (0, 1))
    brightest = {}
    for source in ("high-confidence", "mixed"):
        data = write_flying_patches(clean, tmp_path / source, [black, white], source=source, copies=3)
        centres = [((box[0, :2] + box[0, 2:]) / 2).long() for box in patch_boxes(data)]
        brightest[source] = max(each.image[:, y, x].float().mean() for each, (x, y) in zip(data, centres, strict=True))
    assert brightest["high-confidence"] < 128 < brightest["mixed"]
    index = COCO(tmp_path / "mixed" / "annotations" / "instances_default.json")
    assert len(index.getAnnIds(catIds=index.getCatIds(["adversarial patch"]))) == len(index.imgs) == 12
    assert len(index.anns) == 12 + 3 * sum(len(record.truth) for record in clean.records)
    with pytest.raises(art_od.UsageError, match="not empty"):
        write_flying_patches(clean, tmp_path / "mixed", source="gaussian")
    with pytest.raises(art_od.UsageError, match="mixed needs"):
        write_flying_patches(clean, tmp_path / "other", [black], source="mixed")
