"""The gradients and cheapest changes of ART's transforms, against the transforms themselves."""

import pytest
import torch
from art.defences.preprocessor import JpegCompression
from torch.nn.functional import cosine_similarity

from art_od.defences import transforms
from art_od.estimators.conventions import Convention
from art_od.estimators.preprocessing import preprocess
from art_od.estimators.transforms.known import transform_of
from art_od.testing.common import photographs

INNER = Convention(True, 0, 1)


@pytest.fixture
def image():
    return torch.from_numpy(photographs(75, 102)[:1])


def noise(like):
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(0))


def gradient_through(step, image, weights):
    image = image.clone().requires_grad_()
    return torch.autograd.grad((preprocess(image, [step], INNER) * weights).sum(), image)[0]


@pytest.mark.parametrize("window", [2, 3, 5])
def test_the_medians_gradient_is_that_of_finite_differences(window):
    step = transforms.spatial_smoothing(window_size=window)
    values = torch.randperm(3 * 9 * 11, generator=torch.Generator().manual_seed(0))
    image = (values.view(1, 3, 9, 11) + 1) / 300
    weights = noise(image)
    direction = noise(image).flip(3).sign()
    ahead, behind = (preprocess(image + sign * 1e-3 * direction, [step], INNER) for sign in (1, -1))
    expected = float(((ahead - behind) * weights).sum()) / 2e-3
    assert float((gradient_through(step, image, weights) * direction).sum()) == pytest.approx(expected, rel=1e-3)


def test_ties_share_the_medians_gradient():
    flat = torch.full((1, 3, 5, 5), 0.5)
    centre = torch.zeros_like(flat)
    centre[..., 2, 2] = 1
    gradient = gradient_through(transforms.spatial_smoothing(), flat, centre)
    torch.testing.assert_close(gradient[..., 1:4, 1:4], torch.full((1, 3, 3, 3), 1 / 9))


@pytest.mark.parametrize("quality", [30, 75])
def test_jpegs_stand_in_makes_the_errors_that_pillow_makes(image, quality):
    step = transforms.jpeg(quality=quality)
    real = preprocess(image, [step], INNER)
    ours = transform_of(step).stand_in(image, real).clamp(0, 1)
    assert cosine_similarity((ours - image).flatten(), (real - image).flatten(), 0) > 0.95


@pytest.mark.parametrize("make", [transforms.jpeg, transforms.feature_squeezing, transforms.spatial_smoothing])
def test_a_gradient_changes_no_value(image, make):
    with_gradient = preprocess(image.clone().requires_grad_(), [make()], INNER)
    assert torch.equal(with_gradient, preprocess(image, [make()], INNER))


@pytest.mark.parametrize("make", [transforms.jpeg, transforms.feature_squeezing])
def test_a_change_that_uses_the_rounding_goes_further_than_one_that_ignores_it(image, make):
    step = make()
    wanted = torch.nn.functional.avg_pool2d(noise(image), 3, 1, 1)
    count = image.numel() // 64
    knowing = transform_of(step).cheapest((image[0] * 255).round(), wanted[0], count)[None]
    ignoring = wanted.sign() * (wanted.abs() >= wanted.abs().flatten().topk(count).values[-1])

    def reach(change):
        moved = preprocess((image + change / 255).clamp(0, 1), [step], INNER) - preprocess(image, [step], INNER)
        return float((moved * wanted).sum())

    assert knowing.square().sum() <= count and torch.equal(knowing, knowing.round())
    assert reach(knowing) > 2 * abs(reach(ignoring))


def test_a_subclass_may_compute_anything_so_nothing_is_assumed_of_it():
    class Own(JpegCompression):
        pass

    assert transform_of(Own(clip_values=(0, 1))) is None
