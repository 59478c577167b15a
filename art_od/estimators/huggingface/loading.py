"""Building a detector from a hub repository, a saved folder or a model in memory."""

import json
import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_url

from art_od.core.errors import UsageError, abridged
from art_od.estimators.checkpoints import read_checkpoint, read_class_names, weights_in
from art_od.estimators.copying import copied
from art_od.estimators.detector import Detector
from art_od.estimators.huggingface import detr, grounding_dino, hub, owl
from art_od.estimators.huggingface.base import TransformersDetector
from art_od.estimators.huggingface.prompting import OpenVocabularyDetector

_FAMILIES: dict[str, tuple[str, type[TransformersDetector]]] = {
    "conditional_detr": ("ConditionalDetrForObjectDetection", detr.ConditionalDetrDetector),
    "d_fine": ("DFineForObjectDetection", detr.RtDetrDetector),
    "deformable_detr": ("DeformableDetrForObjectDetection", detr.DeformableDetrDetector),
    "detr": ("DetrForObjectDetection", detr.DetrDetector),
    "grounding-dino": ("GroundingDinoForObjectDetection", grounding_dino.GroundingDinoDetector),
    "lw_detr": ("LwDetrForObjectDetection", detr.LwDetrDetector),
    "owlv2": ("Owlv2ForObjectDetection", owl.Owlv2Detector),
    "owlvit": ("OwlViTForObjectDetection", owl.OwlVitDetector),
    "rf_detr": ("RfDetrForObjectDetection", detr.RfDetrDetector),
    "rt_detr": ("RTDetrForObjectDetection", detr.RtDetrDetector),
    "rt_detr_v2": ("RTDetrV2ForObjectDetection", detr.RtDetrDetector),
    "table-transformer": ("TableTransformerForObjectDetection", detr.TableTransformerDetector),
    "yolos": ("YolosForObjectDetection", detr.YolosDetector),
}
# Any one file of a group will do.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_PROCESSOR = ("preprocessor_config.json", "processor_config.json")
_VOCABULARY = ("tokenizer.json", "vocab.json", "vocab.txt")
_NO_PROCESSOR = (
    "the model came without its image processor, so its family's default size ({size}) and normalisation "
    "were taken; save the processor in its folder with save_pretrained"
)


def load(
    target: str, *, classes: str | list[str] | None = None, revision: str | None = None, trust_pickle: bool = False
) -> Detector:
    """A transformers detector, by hub repository or saved folder.

    `classes` is the prompt of an open-vocabulary model, and renames the labels of any other.
    """
    source = _source(target)
    with hub.reading(source):
        class_names = None if classes is None else read_class_names(classes)
        model_class, _ = _family(hub.read_config(source, revision).get("model_type"))
        model = _model(getattr(transformers, model_class), source, revision, trust_pickle)
        return _detector(model.eval().requires_grad_(False), class_names, None, source, revision)


def downloads(target: str, *, revision: str | None = None, **options: Any) -> list[str]:
    """The addresses of the main files that `load` needs and the cache lacks. It does not ask the network."""
    source = _source(target)
    if not hub.is_repository(source):
        return []
    groups: list[tuple[str, ...]] = [("config.json",), _WEIGHTS, _PROCESSOR]
    if config := hub.cached(source, groups[0], revision):
        with hub.reading(source):
            _, family = _family(json.loads(Path(config).read_text("utf-8")).get("model_type"))
        groups += [_VOCABULARY] if issubclass(family, OpenVocabularyDetector) else []
    return [
        hf_hub_url(source, names[0], revision=revision)
        for names in groups
        if not hub.cached(source, names, revision) and not hub.is_known_to_lack(source, names, revision)
    ]


load.downloads = downloads  # type: ignore[attr-defined]


def from_module(model: Any, *, class_names: Sequence[str] | None = None, processor: Any = None) -> Detector:
    """A detector that shares a model in memory, or copies it if it is not float32.

    `processor` is an image processor, or a processor with a tokenizer too. What it lacks is read from where the model
    was loaded.
    """
    if model.dtype != torch.float32:
        model = copied(model).float()
    with hub.reading(model.name_or_path or type(model).__name__):
        return _detector(model, class_names, processor, model.name_or_path, getattr(model.config, "_commit_hash", None))


def _source(target: str) -> str:
    return os.path.expanduser(target)  # noqa: PTH111 (pathlib would turn "./name" into a repository's name)


def _family(model_type: Any) -> tuple[str, type[TransformersDetector]]:
    if model_type not in _FAMILIES:
        raise UsageError(f"the model type {model_type!r} is not supported; use {', '.join(_FAMILIES)}")
    return _FAMILIES[model_type]


def _model(model_class: Any, source: str, revision: str | None, trust_pickle: bool) -> Any:
    options = {"dtype": torch.float32, "ignore_mismatched_sizes": True, "output_loading_info": True}
    try:
        model, report = model_class.from_pretrained(source, revision=revision, **options)
    except pickle.UnpicklingError:
        if not trust_pickle:
            raise
        # transformers takes weights_only=False, but does not apply it to the weights.
        checkpoint = read_checkpoint(hub.fetch(source, "pytorch_model.bin", revision), trust_pickle=True)
        weights = {name: value for name, value in weights_in(checkpoint).items() if torch.is_tensor(value)}
        config = model_class.config_class.from_pretrained(source, revision=revision)
        model, report = model_class.from_pretrained(None, config=config, state_dict=weights, **options)
    unset = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if names := sorted(name for name in unset if not name.endswith("num_batches_tracked")):
        raise UsageError(f"the checkpoint has no fitting weights for {abridged(names, 2)}, which would be random")
    return model


def _detector(
    model: Any, class_names: Sequence[str] | None, processor: Any, source: str, revision: str | None
) -> Detector:
    config = model.config
    model_class, family = _family(config.model_type)
    if not isinstance(model, getattr(transformers, model_class)):
        raise UsageError(f"a {type(model).__name__} is not a detector; use {model_class}")
    images = getattr(processor, "image_processor", processor) or _image_processor(family, source, revision)
    doubts: tuple[str, ...] = ()
    if images is None:
        images = getattr(transformers, family.processor_class)(**family.default_processor_settings(config))
        size = ", ".join(f"{name} {side}" for name, side in dict(images.size).items() if side)
        doubts = (_NO_PROCESSOR.format(size=size),)
    if issubclass(family, OpenVocabularyDetector):
        tokenizer = processor.tokenizer if hasattr(processor, "tokenizer") else _tokenizer(source, revision)
        return family(model, images, tokenizer, class_names=class_names).with_changes(loading_doubts=doubts)
    if class_names is None:
        class_names = [config.id2label.get(label, "N/A") for label in range(config.num_labels)]
    if len(class_names) != config.num_labels:
        raise UsageError(f"the model has {config.num_labels} classes, but {len(class_names)} names were given")
    return family(model, images, class_names=class_names).with_changes(loading_doubts=doubts)


def _image_processor(family: type[TransformersDetector], source: str, revision: str | None) -> Any:
    """The one that was saved with the model, if any was."""
    if source:
        try:
            return getattr(transformers, family.processor_class).from_pretrained(source, revision=revision)
        except OSError:
            # Settings that exist but cannot be read are an error: the defaults could differ from them.
            if not hub.is_known_to_lack(source, _PROCESSOR, revision):
                raise
    return None


def _tokenizer(source: str, revision: str | None) -> Any:
    if source:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)
        # Without a vocabulary file, transformers makes a tokenizer to which every word is unknown.
        if len(tokenizer) > len(tokenizer.all_special_tokens):
            return tokenizer
    raise UsageError("this open-vocabulary model comes without its tokenizer; save its processor in the same folder")
