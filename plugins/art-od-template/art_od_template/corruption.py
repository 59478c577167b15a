"""A corruption: a function of an 8-bit image, (height, width, 3), and a severity from 1 to 5."""

import numpy as np


def flicker(image: np.ndarray, severity: int, seed: int = 0) -> np.ndarray:
    """Dark bands, as a rolling shutter sees under a flickering lamp."""
    phase = np.random.default_rng(seed).uniform(0, 2 * np.pi)
    wave = np.sin(np.linspace(0, 12 * np.pi, len(image)) + phase)
    light = 1 - 0.09 * severity * (1 + wave)
    return (image * light[:, None, None]).round().astype(np.uint8)
