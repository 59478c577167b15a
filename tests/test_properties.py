"""Properties that hold for any input. The readers' are in datasets/test_every_format.py."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.metrics import structural_similarity

from art_od import UsageError
from art_od.attacks import Batch
from art_od.attacks.bases.constraints import L0, L2, LInf
from art_od.core.boxes import from_centre_form, rescale, to_centre_form
from art_od.estimators.conventions import Convention
from art_od.metrics.distortion import distortion
from art_od.registry.specs import Spec
from art_od.run.workers.referee import in_levels
from art_od.threats.linf import LInfThreat

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))
shares = st.floats(0, 1)
pictures = arrays("uint8", (3, 9, 12))


@seeded
@given(sizes, sizes, st.lists(shares, min_size=4, max_size=4))
def test_boxes_convert_there_and_back(size, other, values):
    (x1, x2), (y1, y2), (height, width) = sorted(values[:2]), sorted(values[2:]), size
    box = torch.tensor([[x1 * width, y1 * height, x2 * width, y2 * height]], dtype=torch.float64)
    centred = box.new_tensor([[(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]])
    torch.testing.assert_close(to_centre_form(box, size), centred)
    torch.testing.assert_close(from_centre_form(centred, size), box)
    torch.testing.assert_close(to_centre_form(rescale(box, size, other), other), centred)


@seeded
@given(
    st.none() | st.from_regex(r"[a-z]{2,8}", fullmatch=True),
    st.from_regex(r"(C:\\)?[\w/.][\w/. ,é-]{0,20}\w", fullmatch=True),
    st.dictionaries(st.from_regex(r"[m-z][a-z_]{0,8}", fullmatch=True), st.from_regex(r"[\w/.:=-]*", fullmatch=True)),
)
def test_a_spec_is_read_as_it_was_written(scheme, target, options):
    text = (f"{scheme}:" if scheme else "") + target + "".join(f",{key}={value}" for key, value in options.items())
    assert Spec.parse(text) == Spec(scheme, target, options, text)


@seeded
@given(st.text(",=: a\\-\n\x00é1"))
def test_any_text_is_a_spec_or_a_clear_error(text):
    try:
        assert Spec.parse(text).target
    except UsageError as error:
        assert "names nothing" in str(error) or "given twice" in str(error)


@seeded
@given(
    pictures,
    arrays("float32", (3, 9, 12), elements=st.floats(-2, 2, width=32)),
    st.integers(1, 255),
    st.sampled_from([Convention(), Convention(False, 0, 255), Convention(True, -1, 1)]),
    st.sampled_from([(LInf,), (L2, 0.7), (L0, 5)]),
)
def test_the_bound_holds_after_rounding(picture, push, levels, convention, kind):
    original = torch.from_numpy(picture)[None]
    clean = convention.to_inner(convention.from_inner(original / 255))
    constraint = kind[0](Batch(images=clean, references=[], generators=[]), levels / 255, *kind[1:])
    returned = convention.from_inner(constraint.project(clean + torch.from_numpy(push))).numpy()
    rounded = LInfThreat(levels).rounded(original, in_levels(returned, returned.shape, convention))
    moved = (rounded.int() - original).abs()
    assert moved.max() <= levels
    if kind[0] is LInf:  # Nor does rounding give any of the budget away.
        room = torch.where(torch.from_numpy(push) > 0, 255 - original, original).clamp(max=levels)
        assert (moved == room)[:, abs(push) >= 1].all()


@seeded
@given(pictures, pictures)
def test_ssim_is_scikit_images(first, second):
    expected = structural_similarity(first, second, channel_axis=0, data_range=255)
    assert abs(distortion(first, second)["ssim"] - expected) < 1e-5
