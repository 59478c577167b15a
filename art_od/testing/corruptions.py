"""What the evaluator relies on in a corruption."""

import numpy as np
from skimage.registration import phase_cross_correlation

from art_od.attacks.corruption import Corrupt, corrupted, corruption_named
from art_od.testing.common import case, expect, photographs
from art_od.threats.corruption import DISTANCE, SEVERITIES

_SIZES = ((96, 128), (75, 41))
_SEEDS = (0, 1, 2)
_LARGEST_SHIFT = 0.1  # Of a side. Blur from motion moves the middle of every edge a little.


def check_corruption(corruption: str | Corrupt) -> None:
    """Check a function, or an installed corruption by its name."""
    function = corruption_named(corruption) if isinstance(corruption, str) else corruption
    images = [
        np.ascontiguousarray((each * 255).round().astype(np.uint8).transpose(1, 2, 0))
        for size in _SIZES
        for each in photographs(*size)
    ]
    harm = []
    for severity in SEVERITIES:
        with case(f"severity {severity}", "Take an 8-bit image of any size and a severity, and return such an image."):
            results = [corrupted(function, image, severity, seed) for image in images for seed in _SEEDS]
            again = corrupted(function, images[0], severity, _SEEDS[0])
        expect(
            np.array_equal(results[0], again),
            "one seed gave two results; take a parameter `seed`, or draw from NumPy's or torch's global generator",
        )
        originals = [image for image in images for _ in _SEEDS]
        changes = [np.abs(after.astype(int) - before).mean() for before, after in zip(originals, results, strict=True)]
        expect(max(changes) > 0, f"severity {severity} changes nothing, so any detector would look robust to it")
        harm.append(np.mean(changes))
    expect(harm[-1] > harm[0], "severity 5 must change an image more than severity 1 does")
    if corruption != DISTANCE:
        _check_stays_in_place(function, images[0])


def _check_stays_in_place(function: Corrupt, image: np.ndarray) -> None:
    """It notices a flip or a shift, at the mildest severity."""
    before = image.mean(2)
    after = corrupted(function, image, SEVERITIES[0], 0).mean(2)
    advice = "it moves the objects, and their boxes would stay behind; change only the colours of the pixels"
    shift = phase_cross_correlation(before, after)[0]
    expect((np.abs(shift) <= _LARGEST_SHIFT * np.array(before.shape)).all(), advice)
    likeness = [abs(np.corrcoef(each.ravel(), after.ravel())[0, 1]) for each in (before, before[::-1], before[:, ::-1])]
    expect(np.argmax(likeness) == 0, advice)
