"""Reading an ONNX file, and running it as a deployment would."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError

from art_od.core.errors import UsageError, one_line

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads this when it is imported.

import onnxruntime

_CUDA = "CUDAExecutionProvider"


def read_model(path: Path) -> tuple[onnx.ModelProto, bool]:
    """With its external data, which must lie in the file's folder; and whether the file holds all of it."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise UsageError("this is not a whole ONNX file; it may be cut short, or of another format") from None
    if not model.graph.node or not model.graph.output or not model.opset_import:
        raise UsageError("this is not a whole ONNX file: it has no graph")
    tensors = [*model.graph.initializer, *(each.t for node in model.graph.node for each in node.attribute)]
    has_external_data = any(map(onnx.external_data_helper.uses_external_data, tensors))
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except Exception as error:
        raise UsageError(
            f"cannot read its external data, which must be whole and lie in the file's folder: {one_line(error)}"
        ) from error
    return model, not has_external_data


class Runtime:
    """onnxruntime with its usual kernels. It never changes, so copies of a network share it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        try:
            self.content: bytes = model.SerializeToString()
        except Exception:
            raise UsageError("it is larger than 2 GB with its external data, which is the limit") from None
        self._sessions: dict[int | None, onnxruntime.InferenceSession] = {}

    def __deepcopy__(self, memo: Any) -> "Runtime":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"content": self.content, "_sessions": {}}

    def run(self, inputs: dict[str, np.ndarray], device: torch.device) -> list[np.ndarray]:
        """On `device` if that is a GPU and onnxruntime has its CUDA provider, and otherwise on the CPU."""
        has_cuda = device.type == "cuda" and _CUDA in onnxruntime.get_available_providers()
        gpu = (device.index or 0) if has_cuda else None
        if gpu not in self._sessions:
            self._sessions[gpu] = self._session(gpu)
        return self._sessions[gpu].run(None, inputs)

    def _session(self, gpu: int | None) -> onnxruntime.InferenceSession:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Torch needs the cores in between.
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu is not None:
            providers.insert(0, (_CUDA, {"device_id": gpu, "use_tf32": 0}))  # Scoring is in true float32.
        try:
            return onnxruntime.InferenceSession(self.content, options, providers=providers)
        except Exception as error:
            raise UsageError(f"onnxruntime cannot load it: {one_line(error)}") from error
