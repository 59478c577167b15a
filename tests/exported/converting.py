"""Files made with onnxruntime's own converters, and torch's exporters."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16


def converted(path: Path, form: str, folder: Path, examples: Iterable[torch.Tensor] = ()) -> Path:
    """`form` is `float16`, `dynamic`, or a static quantisation that is calibrated on `examples`.

    That is `operators`, or `pairs` of quantising and dequantising nodes around convolutions, with a scale a channel.
    """
    result, model = folder / f"{path.stem}-{form}.onnx", onnx.load(path)
    unsigned = {"weight_type": quantization.QuantType.QUInt8}
    if form == "float16":
        onnx.save(convert_float_to_float16(model), result)
    elif form == "dynamic":
        quantization.quantize_dynamic(path, result, **unsigned)
    else:
        feeds = iter([{model.graph.input[0].name: pixels.contiguous().numpy()} for pixels in examples])
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
        options = {"quant_format": quantization.QuantFormat.QOperator}
        if form == "pairs":
            onnx.save(onnx.version_converter.convert_version(model, 13), path := folder / "opset-13.onnx")
            options = {"per_channel": True, "op_types_to_quantize": ["Conv"]}
        quantization.quantize_static(
            path, result, reader, activation_type=quantization.QuantType.QUInt8, **unsigned, **options
        )
    return result


def exported(module: torch.nn.Module, example: Any, path: Path, **options: Any) -> str:
    """By the exporter that traces, which most files in use came from."""
    torch.onnx.export(module, example, path, **{"dynamo": False, "opset_version": 17, **options})
    return f"onnx:{path}"
