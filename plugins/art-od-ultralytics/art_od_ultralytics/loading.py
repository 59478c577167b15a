"""`ultralytics:FILE`: a detector from a checkpoint or an architecture file."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from art_od import UsageError
from art_od_ultralytics.checkpoint import is_plain_layer, needs_trust, read_checkpoint
from art_od_ultralytics.detector import YoloDetector
from art_od_ultralytics.library import DEFAULT_CFG_DICT, tasks
from art_od_ultralytics.network import Network

_PLAIN_ACTIVATION = re.compile(r"(torch\.)?nn\.[A-Z]\w+\([\d., ]*\)")


def load(target: str, *, imgsz: int | None = None, nms: bool = True, trust_pickle: bool = False) -> YoloDetector:
    """Ultralytics YOLOv8 and later, from a .pt checkpoint or, untrained, from a .yaml file."""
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
        settings = {**DEFAULT_CFG_DICT, **training}
        network = Network(vars(model), settings, nms=nms).float().eval().requires_grad_(False)
    except UsageError as error:
        raise UsageError(f"{target}: {error}") from error
    names = model.names if isinstance(model.names, dict) else dict(enumerate(model.names))
    class_names = [str(names[label]) for label in range(len(names))]
    return YoloDetector(network, class_names=class_names, size=imgsz or settings["imgsz"], name=path.stem)


def _trained(path: Path, trust_pickle: bool) -> tuple[Any, dict[str, Any]]:
    if not path.is_file():
        raise UsageError("no such file; this plugin downloads nothing")
    checkpoint = read_checkpoint(path, trust_pickle=trust_pickle)
    model = checkpoint.get("ema") or checkpoint.get("model") if isinstance(checkpoint, dict) else None
    if not {"_modules", "names", "yaml", "save"} <= getattr(model, "__dict__", {}).keys():
        raise UsageError("this is not a checkpoint saved by Ultralytics")
    return model, checkpoint.get("train_args") or {}


def _untrained(path: Path, trusted: bool) -> Any:
    try:
        config = tasks.yaml_model_load(path)
        if not trusted:
            _refuse_code(config)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            return tasks.DetectionModel(config, verbose=False)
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
