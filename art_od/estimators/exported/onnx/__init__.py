"""ONNX files: onnxruntime gives the predictions, and a twin of the graph in torch gives the gradients."""

from pathlib import Path

from art_od.core.errors import import_extra
from art_od.estimators.detector import Detector
from art_od.estimators.exported.assembling import assemble
from art_od.estimators.exported.options import Options, file_loader


@file_loader
def load(path: Path, options: Options) -> Detector:
    """An ONNX file, also in float16 or int8, read through a layout and attacked with gradients."""
    network = import_extra(f"{__name__}.network", extra="onnx").OnnxNetwork(path)
    return assemble(network, options, name=path.stem)
