"""How far an 8-bit image lies from its original."""

import math

import numpy as np

_SSIM_WINDOW = 7
_STEADY_MEANS, _STEADY_SPREADS = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def distortion(original: np.ndarray, changed: np.ndarray) -> dict[str, float | None]:
    """Norms in 8-bit levels, PSNR in dB and SSIM, for two (3, H, W) uint8 images.

    `l0` counts pixels, not values. PSNR is `None` for equal images, and SSIM for those smaller than its window.
    """
    difference = np.maximum(original, changed) - np.minimum(original, changed)
    squares = int(np.square(difference, dtype=np.uint16).sum(dtype=np.int64))
    pixels = int(difference.any(0).sum())
    fits = min(original.shape[1:]) >= _SSIM_WINDOW
    return {
        "l0": pixels,
        "l1": int(difference.sum(dtype=np.int64)),
        "l2": math.sqrt(squares),
        "linf": int(difference.max()),
        "changed_share": 100 * pixels / difference[0].size,
        "psnr": 10 * math.log10(255**2 * difference.size / squares) if squares else None,
        "ssim": _ssim(original, changed) if fits else None,
    }


def _ssim(original: np.ndarray, changed: np.ndarray) -> float:
    """scikit-image's default SSIM. Its own filters would take a tenth of a small detector's whole evaluation."""
    count, total = _SSIM_WINDOW**2, 0.0
    for first, second in zip(original.astype(np.int32), changed.astype(np.int32), strict=True):
        # In whole numbers, which are exact and all below 2**31.
        x, y = _window_sums(first), _window_sums(second)
        cross, own = 2 * x * y, x * x + y * y
        covariance = 2 * count * _window_sums(first * second) - cross
        variances = count * _window_sums(first * first + second * second) - own
        means = _likeness(cross, own, _STEADY_MEANS * count**2)
        total += (means * _likeness(covariance, variances, _STEADY_SPREADS * count * (count - 1))).mean(dtype=float)
    return float(total / len(original))


def _likeness(shared: np.ndarray, whole: np.ndarray, steady: float) -> np.ndarray:
    return (shared.astype(np.float32) + steady) / (whole.astype(np.float32) + steady)


def _window_sums(plane: np.ndarray) -> np.ndarray:
    """The sum of each 7x7 window that fits, built along each axis from three pairs and one more."""
    for _ in range(2):
        pairs = plane[:-1] + plane[1:]
        plane = (pairs[:-5] + pairs[2:-3] + pairs[4:-1] + plane[6:]).T
    return plane
