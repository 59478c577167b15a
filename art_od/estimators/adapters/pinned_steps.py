"""Giving an ART preprocessor the layout and range that it was used to, whatever it declares."""

from typing import Any

import numpy as np
from art.defences.preprocessor.preprocessor import Preprocessor, PreprocessorPyTorch
from torch import Tensor

from art_od.core.identity import digest
from art_od.estimators.conventions import Convention
from art_od.estimators.preprocessing import declared


def pinned(step: Preprocessor, convention: Convention) -> Preprocessor:
    """`step`, declaring `convention`. The step itself may read its own declaration, so that stays as it is."""
    if not isinstance(step, PreprocessorPyTorch):
        return _PinnedNumpyStep(step, convention)
    has_estimate = type(step).estimate_forward is not PreprocessorPyTorch.estimate_forward
    return (_PinnedEstimatingStep if has_estimate else _PinnedTorchStep)(step, convention)


class _Pinned(Preprocessor):
    def __init__(self, step: Preprocessor, convention: Convention) -> None:
        super().__init__(is_fitted=True, apply_fit=step.apply_fit, apply_predict=step.apply_predict)
        self.step = step
        self.channels_first, self.clip_values = convention.channels_first, (convention.low, convention.high)
        # The chain refuses steps that move objects, and must still recognise them.
        self.label_type = (
            "object_detection" if "EoTImageRotation" in type(step).__name__ else getattr(step, "label_type", None)
        )

    @property
    def fingerprint(self) -> str:
        return digest(declared(self.step), self.channels_first, self.clip_values)


class _PinnedNumpyStep(_Pinned):
    def __call__(self, x: np.ndarray, y: Any = None) -> tuple[np.ndarray, Any]:
        return self.step(x, y)

    def estimate_gradient(self, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
        return self.step.estimate_gradient(x, grad)


class _PinnedTorchStep(_Pinned, PreprocessorPyTorch):
    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        return self.step.forward(x, y)


class _PinnedEstimatingStep(_PinnedTorchStep):
    def estimate_forward(self, x: Tensor, y: Any = None) -> Tensor:
        return self.step.estimate_forward(x, y)
