"""What cameras meet. Each function takes and gives an 8-bit RGB image, (H, W, 3), and each table has five severities.

Light is added and taken away in linear space. Lengths are shares of the image's longer side, so that a photograph
looks the same at any resolution.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_STOPS_LOST = (4, 5, 6, 7, 8)
_STOPS_OF_GAIN = (3, 3.5, 4, 4.5, 5)
_ELECTRONS_AT_WHITE = 4000  # A small sensor's pixel.
_READ_NOISE = 2  # Electrons.

_MILLIMETRES_AN_HOUR = (10, 25, 50, 100, 200)
_RAIN_DEPTH = 0.05  # Kilometres of rain between the camera and the scene.
_STREAKS_FOR_A_MILLIMETRE = 12
_RAIN_LIGHT = 0.5  # Of white, as that of an overcast sky.

_GLARE_DEGREES = (3, 5, 8, 12, 17)
"""How far from the light the veil that it casts is as bright as white."""
_FIELD_OF_VIEW = 60  # Degrees along the longer side.
_GLARE_COLOUR = (1, 0.95, 0.85)

_SOILED_SHARES = (0.05, 0.1, 0.2, 0.35, 0.5)
_MUD = (0.09, 0.06, 0.035)

DISTANCES = (1.5, 2, 3, 4, 6)
"""As multiples of the distance from which the photograph was taken."""

_SRGB = np.arange(256, dtype=np.float32) / 255
_LINEAR = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92).astype(np.float32)


def low_light(image: np.ndarray, severity: int, seed: int = 0) -> np.ndarray:
    """Four to eight stops less light, with shot and read noise, and a gain that makes up for part of it."""
    random = np.random.default_rng(seed)
    electrons = random.poisson(_LINEAR[image] * _ELECTRONS_AT_WHITE / 2 ** _STOPS_LOST[severity - 1]).astype(np.float32)
    electrons += _READ_NOISE * random.standard_normal(image.shape, np.float32)
    return _encoded(electrons * (2 ** _STOPS_OF_GAIN[severity - 1] / _ELECTRONS_AT_WHITE))


def rain(image: np.ndarray, severity: int, seed: int = 0) -> np.ndarray:
    """Rain of 10 to 200 mm an hour: streaks near the camera, and a veil from the drops further away."""
    rate = _MILLIMETRES_AN_HOUR[severity - 1]
    extinction = 0.312 * rate**0.67  # For each kilometre; the usual power law of rain.
    seen = math.exp(-extinction * _RAIN_DEPTH)
    streaks = _streaks(image.shape[:2], _STREAKS_FOR_A_MILLIMETRE * rate, np.random.default_rng(seed))
    passing = seen * (1 - streaks[..., None])
    return _encoded(_LINEAR[image] * passing + _RAIN_LIGHT * (1 - passing))


def glare(image: np.ndarray, severity: int, seed: int = 0) -> np.ndarray:
    """A bright light in the upper half, whose veil falls with the square of the angle, as Stiles and Holladay found."""
    random = np.random.default_rng(seed)
    height, width = image.shape[:2]
    rows = np.arange(height, dtype=np.float32)[:, None] - random.uniform(0, 0.5) * height
    columns = np.arange(width, dtype=np.float32) - random.uniform(0.1, 0.9) * width
    degrees = np.hypot(rows, columns) * (_FIELD_OF_VIEW / max(height, width))
    veil = (_GLARE_DEGREES[severity - 1] / np.maximum(degrees, 1)) ** 2
    return _encoded(_LINEAR[image] + veil[..., None] * np.array(_GLARE_COLOUR, np.float32))


def soiling(image: np.ndarray, severity: int, seed: int = 0) -> np.ndarray:
    """Mud on 5 to 50 % of the lens. It is out of focus, and blurs what it does not hide."""
    random = np.random.default_rng(seed)
    size = image.shape[:2]
    depth = _smooth_noise(size, 9, random) + 0.45 * _smooth_noise(size, 28, random)
    depth -= np.quantile(depth, 1 - _SOILED_SHARES[severity - 1])
    smeared = np.clip(0.5 + 2.5 * depth, 0, 1)[..., None]
    hidden = 0.92 * np.clip(0.25 + 1.3 * depth, 0, 1)[..., None]
    blurred = np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(0.012 * max(size))))
    scene = _LINEAR[image] * (1 - smeared) + _LINEAR[blurred] * smeared
    return _encoded(scene * (1 - hidden) + np.array(_MUD, np.float32) * hidden)


def distance(image: np.ndarray, severity: int) -> np.ndarray:
    """The scene from 1.5 to 6 times as far, on a ground of its mean colour. Its boxes shrink with it."""
    place = distant_place(image.shape[:2], severity)
    scene = Image.fromarray(image)
    result = scene.resize((1, 1), Image.Resampling.BOX).resize(scene.size)
    result.paste(scene.resize((place.width, place.height), Image.Resampling.LANCZOS), (place.left, place.top))
    return np.asarray(result)


class Place(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def distant_place(size: Sequence[int], severity: int) -> Place:
    """Where `distance` puts the scene, in an image of this height and width."""
    height, width = (max(1, round(side / DISTANCES[severity - 1])) for side in size)
    return Place((size[1] - width) // 2, (size[0] - height) // 2, width, height)


def _streaks(size: Sequence[int], count: int, random: np.random.Generator) -> np.ndarray:
    """(H, W): the share of the exposure for which a drop covers each pixel. `count` is for a square image."""
    side = 1280  # They are drawn at one size, so that their width need not be a whole pixel.
    height, width = (max(1, round(side * each / max(size))) for each in size)
    layer = Image.new("L", (width, height))
    pen = ImageDraw.Draw(layer)
    wind = random.uniform(-0.35, 0.35)  # Radians from upright.
    for nearness in np.sort(random.random(round(count * height * width / side**2)) ** 2):
        x, y = random.uniform(0, width), random.uniform(-0.05 * side, height)
        length = side * (0.025 + 0.07 * nearness)
        angle = wind + random.normal(0, 0.03)
        end = (x + length * math.sin(angle), y + length * math.cos(angle))
        pen.line([(x, y), end], fill=int(random.uniform(45, 130)), width=round(1.5 + 2.5 * nearness))
    soft = layer.filter(ImageFilter.GaussianBlur(0.8)).resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.asarray(soft, np.float32) / 255


def _smooth_noise(size: Sequence[int], cells: int, random: np.random.Generator) -> np.ndarray:
    """(H, W), with so many independent values along the longer side."""
    coarse = random.standard_normal([max(2, round(cells * side / max(size))) for side in size], np.float32)
    return np.array(Image.fromarray(coarse).resize((size[1], size[0]), Image.Resampling.BICUBIC))


def _encoded(linear: np.ndarray) -> np.ndarray:
    """In 8-bit sRGB."""
    linear = np.clip(linear, 0, 1)
    encoded = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return np.round(255 * encoded).astype(np.uint8)
