"""What both suites need: pictures, and ways to fail with advice."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from skimage.data import astronaut, coffee
from torch import Tensor, nn

from art_od.core.errors import one_line
from art_od.core.identity import digest
from art_od.estimators.resizing import resize


def photographs(height: int, width: int) -> np.ndarray:
    """Two different 8-bit photographs, as (2, 3, height, width) float32 in [0, 1]."""
    originals = (torch.from_numpy(load()).permute(2, 0, 1)[None].float() for load in (astronaut, coffee))
    resized = torch.cat([resize(each, (height, width), antialias=True) for each in originals])
    return (resized.round() / 255).contiguous().numpy()


def expect(holds: object, advice: str) -> None:
    if not holds:
        raise AssertionError(advice)


@contextmanager
def case(situation: str, advice: str) -> Iterator[None]:
    """Turn a crash into a failure that names the situation."""
    try:
        yield
    except AssertionError:
        raise
    except Exception as error:
        raise AssertionError(f"{situation} failed with: {one_line(error)}. {advice}") from error


def close(first: Tensor | np.ndarray, second: Tensor | np.ndarray, tolerance: float = 0.01) -> bool:
    """Equal up to a share of their length, which leaves room for another order of float operations."""
    a, b = (torch.as_tensor(each).detach().cpu().double() for each in (first, second))
    return a.shape == b.shape and bool((a - b).norm() <= tolerance * a.norm() + 1e-12)


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    def state() -> dict[str, str]:
        return {
            "weights or buffers": digest(model.state_dict()),
            "train/eval flags": digest([module.training for module in model.modules()]),
            "requires_grad flags": digest([parameter.requires_grad for parameter in model.parameters()]),
            "parameters' .grad": digest([parameter.grad for parameter in model.parameters()]),
        }

    before = state()
    yield
    for part, value in state().items():
        expect(
            value == before[part],
            f"the model's {part} changed; never call train() or backward(), and write nothing into the model",
        )
