"""ONNX's operators in torch. Importing a module of them fills the table."""

from art_od.estimators.exported.onnx.operators import arithmetic, learnt, rounding, sampling, selecting, shaping
from art_od.estimators.exported.onnx.operators.table import OPERATORS, call, with_settings

__all__ = ["OPERATORS", "arithmetic", "call", "learnt", "rounding", "sampling", "selecting", "shaping", "with_settings"]
