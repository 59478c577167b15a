"""Fine-tuned detectors as files, and the defence that is built from a trained file."""

import re
from pathlib import Path
from typing import Any, Literal

from art_od.core.artefacts import Artefact, FilePath
from art_od.core.errors import UsageError, one_line
from art_od.defences.flagging.windows import WindowAutoencoder
from art_od.defences.hardening.routing import routed, router_of
from art_od.defences.removal import PatchRemoval
from art_od.estimators.detector import Detector
from art_od.registry.loading import load_detector
from art_od.registry.specs import Spec

TUNED = "tuned"
_RUN_NO_CODE = ("darknet", "hf", "onnx", "torchvision", "ultralytics")
_FILE_OPTIONS = ("weights", "names", "classes")


def save_tuned(detector: Detector, path: FilePath, *, base: str) -> None:
    """Write a fine-tuned detector's weights and class names. `base` is the spec of the one that it came from."""
    spec = Spec.parse(base)
    if spec.scheme == TUNED:
        base = spec.options.get("base") or Artefact.load(spec.target, TUNED).settings["base"]
        spec = Spec.parse(base)
    options = "".join(f",{k}={_absolute(v) if k in _FILE_OPTIONS else v}" for k, v in spec.options.items())
    settings: dict[str, Any] = {
        "base": f"{spec.scheme}:{_absolute(spec.target)}{options}",
        "class_names": detector.class_names,
    }
    settings["images"] = sorted(detector.trained_on)
    if router_of(detector.model):
        settings |= {"routed": True, "router_sees_detail": True}
    Artefact("detector", TUNED, detector.model.state_dict(), settings).save(path)


def load_tuned(
    target: str, *, base: str | None = None, trust: bool = False, router: Literal["attacked", "frozen"] = "attacked"
) -> Detector:
    """A checkpoint of `art-od defend harden` or `art-od defend train-detector`.

    It names the detector that it came from; `base` replaces that name's `scheme:target`. One whose loading could run
    code needs `trust`. With `router=frozen`, gradients go around the router of a `robustdet` checkpoint.
    """
    stored = Artefact.load(target, TUNED)
    written = stored.settings["base"]
    spec = Spec.parse(written)
    if not trust and ((base is None and spec.scheme not in _RUN_NO_CODE) or "trust_pickle" in spec.options):
        raise UsageError(
            f"{target}: it came from {written}, and loading that could run code; add trust=true to allow it"
        )
    if stored.settings.get("routed") and not stored.settings.get("router_sees_detail"):
        raise UsageError(f"{target}: its router was trained on another input than today's; harden the detector again")
    try:
        detector = load_detector(written if base is None else re.sub("^[^,]*", lambda _: base, written), device="cpu")
        if stored.settings.get("routed"):
            detector = routed(detector, pretrained=False, frozen=router == "frozen")
        with detector.changing_weights():
            detector.model.load_state_dict(stored.tensors)
    except (UsageError, RuntimeError) as error:
        raise UsageError(
            f"{target}: its base does not load or fit ({one_line(error)}); name it with base=SPEC"
        ) from error
    seen = frozenset(stored.settings.get("images", ()))
    # However its input is prepared, it was trained so.
    return detector.with_changes(
        class_names=tuple(stored.settings["class_names"]), trained_on=seen, guessed=frozenset(), file_suffixes=()
    )


def remove_patches(*, finder: str | None = None, confidence: float = 0.3, trust: bool = False) -> PatchRemoval:
    """Paints over what a patch detector or a window autoencoder flags; finder= names its file."""
    if finder is None:
        raise UsageError("add finder=FILE, from `art-od defend train-detector` or `train-autoencoder`")
    if Artefact.load(finder, TUNED, WindowAutoencoder.kind).name == TUNED:
        return PatchRemoval(load_tuned(finder, trust=trust), confidence=confidence)
    return PatchRemoval(WindowAutoencoder(device="cpu").load(finder))


def _absolute(text: str) -> str:
    """A path that still holds from another folder. Other text stays as it is."""
    path = Path(text).expanduser()
    return str(path.absolute()) if len(text) < 255 and path.exists() else text
