"""COCO-C's corruptions, which the `imagecorruptions` library makes."""

from collections.abc import Callable

import numpy as np

from art_od.core.errors import UsageError, import_extra

_SMALLEST_SIDE = 32


def _of_the_library(name: str, summary: str, *, takes_seed: bool = False) -> Callable[..., np.ndarray]:
    """Most draw from NumPy's global generator. One that `takes_seed` has a generator of its own."""

    def corrupt(image: np.ndarray, severity: int, seed: int = 0) -> np.ndarray:
        if min(image.shape[:2]) < _SMALLEST_SIDE:
            raise UsageError(f"corruptions need images of at least {_SMALLEST_SIDE}x{_SMALLEST_SIDE} pixels")
        own = {"seed": seed} if takes_seed else {}
        return import_extra("imagecorruptions", extra="corruptions").corrupt(image, severity, name, **own)

    corrupt.__doc__ = f"{summary}, from COCO-C."
    return corrupt


gaussian_noise = _of_the_library("gaussian_noise", "Noise of equal strength everywhere")
shot_noise = _of_the_library("shot_noise", "Noise that grows with the light")
impulse_noise = _of_the_library("impulse_noise", "Single values at their lowest or highest", takes_seed=True)
defocus_blur = _of_the_library("defocus_blur", "A lens that is out of focus")
glass_blur = _of_the_library("glass_blur", "A view through frosted glass", takes_seed=True)
motion_blur = _of_the_library("motion_blur", "A camera that moves sideways")
zoom_blur = _of_the_library("zoom_blur", "A camera that moves forwards")
snow = _of_the_library("snow", "Falling snow")
frost = _of_the_library("frost", "Ice on the lens")
fog = _of_the_library("fog", "Patches of fog")
brightness = _of_the_library("brightness", "A picture that is too bright")
contrast = _of_the_library("contrast", "Low contrast")
elastic_transform = _of_the_library("elastic_transform", "Small local distortions")
pixelate = _of_the_library("pixelate", "A low resolution")
jpeg_compression = _of_the_library("jpeg_compression", "Strong JPEG compression")
