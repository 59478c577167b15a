"""The few largest of many values."""

import numpy as np
import torch
from torch import Tensor

_FEW = 16  # One in so many.


def places_of_largest(rows: Tensor, count: int) -> Tensor:
    """(N, count): where the largest values of each of the (N, M) `rows` are, the largest first. None may be NaN."""
    if not rows.is_cpu or len(rows) != 1 or rows.dtype != torch.float32 or not 0 < count < rows.shape[1] / _FEW:
        return rows.topk(count).indices
    # NumPy finds the limit with vector instructions, several times as fast as torch's heap.
    values = rows[0].detach().numpy()
    places = torch.from_numpy(np.flatnonzero(values >= np.partition(values, -count)[-count]))
    return places[rows[0, places].topk(count).indices][None]
