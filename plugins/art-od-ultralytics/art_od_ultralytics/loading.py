"""`ultralytics:FILE`: a detector from a checkpoint or an architecture file."""

import copy
import hashlib
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from art_od import UsageError
from art_od_ultralytics.checkpoint import is_plain_layer, needs_trust, quantised_by_modelopt, read_checkpoint
from art_od_ultralytics.detector import YoloDetector
from art_od_ultralytics.library import DEFAULT_CFG_DICT, Model, modules, tasks
from art_od_ultralytics.network import Network
from art_od_ultralytics.rt_detr import QueryDetector, QueryNetwork

_PLAIN_ACTIVATION = re.compile(r"(torch\.)?nn\.[A-Z]\w+\([\d., ]*\)")


def load(target: str, *, imgsz: int | None = None, nms: bool = True, trust_pickle: bool = False) -> YoloDetector:
    """Ultralytics YOLOv8 and later, YOLO-World or RT-DETR, from a .pt checkpoint or, untrained, from a .yaml file."""
    if imgsz is not None and imgsz < 32:
        raise UsageError(f"imgsz must be at least 32 pixels, not {imgsz}")
    path = Path(target).expanduser()
    try:
        if path.suffix == ".pt":
            model, training = _trained(path, trust_pickle)
        elif path.suffix in (".yaml", ".yml"):
            model, training = _untrained(path, trust_pickle), {}
        else:
            raise UsageError("expected a .pt or .yaml file")
        detector = _detector(model, training, imgsz=imgsz, nms=nms, name=path.stem)
        if path.suffix != ".pt":
            return detector
        return detector.with_changes(file_sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    except UsageError as error:
        raise UsageError(f"{target}: {error}") from error


def adapt(obj: Any) -> YoloDetector | None:
    """A copy of the network in a `YOLO`, `YOLOWorld` or `RTDETR` object, or of that network itself."""
    model = obj.model if isinstance(obj, Model) else obj
    if isinstance(model, str | Path):
        raise UsageError(f"this {type(obj).__name__} only runs {model}; load that file with onnx: or torchscript:")
    if not isinstance(model, tasks.BaseModel):
        return None
    if any(type(layer).__name__ == "TensorQuantizer" for layer in model.modules()):
        raise quantised_by_modelopt()
    training = getattr(model, "args", {})
    training = training if isinstance(training, dict) else vars(training)
    name = Path(obj.model_name).stem if isinstance(obj, Model) else type(model).__name__
    with torch.inference_mode(False):  # A model that has predicted was fused in inference mode.
        return _detector(copy.deepcopy(model), training, imgsz=None, nms=True, name=name)


def _detector(model: Any, training: dict[str, Any], *, imgsz: int | None, nms: bool, name: str) -> YoloDetector:
    settings, parts = {**DEFAULT_CFG_DICT, **training}, vars(model)
    has_queries = isinstance(parts["_modules"]["model"][-1], modules.RTDETRDecoder)
    network = QueryNetwork(parts) if has_queries else Network(parts, settings, nms=nms)
    names = model.names if isinstance(model.names, dict) else dict(enumerate(model.names))
    detector = (QueryDetector if has_queries else YoloDetector)(
        network.float().eval().requires_grad_(False),
        class_names=[str(names[label]) for label in range(len(names))],
        size=imgsz or settings["imgsz"],
        name=name,
    )
    if not imgsz and "imgsz" not in training:
        detector.loading_notes = (f"it does not record its input's size, so imgsz={settings['imgsz']} was assumed",)
    return detector


def _trained(path: Path, trust_pickle: bool) -> tuple[Any, dict[str, Any]]:
    if not path.is_file():
        raise UsageError("no such file; this plugin downloads nothing")
    checkpoint = read_checkpoint(path, trust_pickle=trust_pickle)
    model = checkpoint.get("ema") or checkpoint.get("model") if isinstance(checkpoint, dict) else None
    model = getattr(model, "_modules", {}).get("student_model", model)  # Distillation keeps its teacher beside it.
    if not {"_modules", "names", "yaml", "save"} <= getattr(model, "__dict__", {}).keys():
        raise UsageError("this is not a checkpoint saved by Ultralytics")
    if checkpoint.get("modelopt"):
        raise quantised_by_modelopt()
    return model, checkpoint.get("train_args") or {}


def _untrained(path: Path, trusted: bool) -> Any:
    try:
        config = tasks.yaml_model_load(path)
        if not trusted:
            _refuse_code(config)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            kinds = {"RTDETRDecoder": tasks.RTDETRDetectionModel, "WorldDetect": tasks.WorldModel}
            return kinds.get(config["head"][-1][2], tasks.DetectionModel)(config, verbose=False)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot build this model: {type(error).__name__}: {' '.join(str(error).split())}") from error


def _refuse_code(config: dict[str, Any]) -> None:
    """Ultralytics evaluates the activation's text, and calls whatever a layer's name refers to."""
    if (activation := config.get("activation")) and not _PLAIN_ACTIVATION.fullmatch(activation):
        raise needs_trust(f"the activation {activation!r}")
    for _, _, name, _ in (*config["backbone"], *config["head"]):
        if not is_plain_layer(getattr(nn, name[3:], None) if name.startswith("nn.") else getattr(tasks, name, None)):
            raise needs_trust(f"the layer {name!r}")
