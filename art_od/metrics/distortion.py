"""How far an 8-bit image lies from its original."""

import math

import numpy as np
from skimage.metrics import structural_similarity

_SSIM_WINDOW = 7


def distortion(original: np.ndarray, changed: np.ndarray) -> dict[str, float | None]:
    """Norms in 8-bit levels, PSNR in dB and SSIM, for two (3, H, W) uint8 images.

    `l0` counts pixels, not values. PSNR is `None` for equal images, and SSIM for those smaller than its window.
    """
    difference = np.abs(changed.astype(np.int32) - original)
    squares = int(np.square(difference).sum(dtype=np.int64))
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
    first, second = original.astype(np.float32), changed.astype(np.float32)
    return float(structural_similarity(first, second, win_size=_SSIM_WINDOW, channel_axis=0, data_range=255))
