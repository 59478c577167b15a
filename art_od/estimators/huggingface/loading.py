"""Building a detector from a hub repository, a saved folder or a model in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import transformers

from art_od.core.errors import UsageError, one_line
from art_od.estimators.detector import Detector
from art_od.estimators.huggingface.detr import DetrDetector


def load(target: str, *, revision: str | None = None, trust_pickle: bool = False) -> Detector:
    """A transformers detector, by hub repository or saved folder."""
    source = {"revision": revision, "trust_remote_code": False}
    try:
        with _quiet():
            processor = transformers.AutoImageProcessor.from_pretrained(target, **source)
            model = transformers.AutoModelForObjectDetection.from_pretrained(
                target, weights_only=not trust_pickle, **source
            )
    except Exception as error:
        raise UsageError(f"hf:{target}: cannot download or read this model: {one_line(error)}") from error
    return from_module(model.float().eval().requires_grad_(False), processor=processor)


def from_module(model: Any, *, class_names: Sequence[str] | None = None, processor: Any = None) -> Detector:
    labels = model.config.id2label
    names = class_names or [labels.get(label, "N/A") for label in range(model.config.num_labels)]
    return DetrDetector(model, processor or transformers.DetrImageProcessor(), class_names=names)


@contextmanager
def _quiet() -> Iterator[None]:
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
