"""How far an 8-bit image lies from its original."""

import math

import numpy as np

_SSIM_WINDOW = 7
_STRIP_PIXELS = 2**17  # A strip's sums then stay in the CPU's cache.
_MOST_EXACT_PIXELS, _SAMPLED_STRIPS, _SAMPLED_ROWS = 2**24, 40, 16
_STEADY_MEANS, _STEADY_SPREADS = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def distortion(original: np.ndarray, changed: np.ndarray) -> dict[str, float | None]:
    """Norms in 8-bit levels, PSNR in dB and SSIM, for two (3, H, W) uint8 images.

    `l0` counts pixels, not values. PSNR is `None` for equal images, and SSIM for those smaller than its window.
    """
    _, height, width = original.shape
    rows, pixels, levels, squares, largest = max(_SSIM_WINDOW, _STRIP_PIXELS // width), 0, 0, 0, 0
    for top in range(0, height, rows):  # In strips, so that a large photograph needs no further copies.
        first, second = original[:, top : top + rows], changed[:, top : top + rows]
        difference = np.maximum(first, second) - np.minimum(first, second)
        pixels, largest = pixels + int(np.count_nonzero(difference.any(0))), max(largest, int(difference.max()))
        levels += int(difference.sum(dtype=np.int64))
        squares += int(np.square(difference, dtype=np.uint16).sum(dtype=np.int64))
    return {
        "l0": pixels,
        "l1": levels,
        "l2": math.sqrt(squares),
        "linf": largest,
        "changed_share": 100 * pixels / (height * width),
        "psnr": 10 * math.log10(255**2 * original.size / squares) if squares else None,
        "ssim": _ssim_in_strips(original, changed, rows) if min(height, width) >= _SSIM_WINDOW else None,
    }


def _ssim_in_strips(original: np.ndarray, changed: np.ndarray, rows: int) -> float:
    """Of a very large photograph, only strips that are spread over it are measured."""
    windows = original.shape[1] - _SSIM_WINDOW + 1
    tops = np.arange(0, windows, rows)
    if original[0].size > _MOST_EXACT_PIXELS and windows > _SAMPLED_STRIPS * _SAMPLED_ROWS:
        # The offsets keep the strips out of step with a change that repeats.
        places = np.arange(_SAMPLED_STRIPS) + np.random.default_rng(0).random(_SAMPLED_STRIPS)
        tops, rows = (places * windows / _SAMPLED_STRIPS).astype(int), _SAMPLED_ROWS
    strips = [slice(top, top + rows + _SSIM_WINDOW - 1) for top in tops]
    scores = [_ssim(original[:, strip], changed[:, strip]) for strip in strips]
    return scores[0] if len(scores) == 1 else float(np.average(scores, weights=np.minimum(rows, windows - tops)))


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
