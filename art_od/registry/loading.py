"""Turning specs into detectors, data sets, defences and attack factories."""

import functools
import glob
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import torch
from art.defences.preprocessor.preprocessor import Preprocessor
from numpy.typing import ArrayLike

from art_od.attacks.bases.taxonomy import info_of
from art_od.core.devices import pick_device
from art_od.core.errors import UsageError, one_line
from art_od.core.files import is_lfs_pointer, lfs_advice
from art_od.core.maite import is_maite
from art_od.core.plugins.manager import entries, find
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import Form, Rotated
from art_od.datasets.formats import huggingface, maite, pytorch
from art_od.datasets.formats.huggingface_objects import Names
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.files import walk
from art_od.datasets.reading.kinds import DATA_SUFFIXES, refuse_annotations
from art_od.estimators.adapters.wrap import as_detector
from art_od.estimators.detector import Detector
from art_od.registry.specs import Spec

_ORDER = ("apricot", "coco", "kitti", "voc", "yolo", "mot", "cvat", "labelme", "labelstudio", "hf", "video", "folder")
"""In which a folder that holds several formats is offered to them."""


@runtime_checkable
class Indexable(Protocol):
    """Numbered items, as a list or a Hugging Face data set has."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


DataLike = str | os.PathLike[str] | torch.utils.data.Dataset | Indexable
"""What `load_dataset` takes."""


def load_detector(
    spec: str,
    *,
    device: str | torch.device = "auto",
    clip_values: tuple[float, float] | None = None,
    channels_first: bool | None = None,
    input_shape: tuple[int, ...] | None = None,
    preprocessing: tuple[ArrayLike, ArrayLike] | Preprocessor | None = None,
    preprocessing_defences: Preprocessor | list[Preprocessor] | None = None,
    **options: object,
) -> Detector:
    """The detector that `spec` names, such as `hf:facebook/detr-resnet-50`.

    The arguments after `device` are ART's settings. Further `options` belong to the scheme, such as `weights`.
    """
    art_settings = _given(
        clip_values=clip_values,
        channels_first=channels_first,
        input_shape=input_shape,
        preprocessing=preprocessing,
        preprocessing_defences=preprocessing_defences,
    )
    art_settings |= {key: options.pop(key) for key in Detector.estimator_params if key in options}
    parsed, factory, written = detector_factory(spec)
    chosen = pick_device(device)
    options = {**written, **options}
    with _naming_lfs_pointers([parsed.target, *options.values()]):
        loaded = factory(parsed.target, **options)
    detector = as_detector(loaded).to(chosen).with_changes(name=parsed.label)
    detector.set_params(**art_settings)
    return detector


@contextmanager
def _naming_lfs_pointers(values: list[object]) -> Iterator[None]:
    """Refuse a pointer among a spec's `values`. If loading fails, look for one among the files that go with them."""
    paths = [Path(os.path.expanduser(each)) for each in values if isinstance(each, str | Path)]  # noqa: PTH111 - it never raises.
    for path in filter(is_lfs_pointer, paths):
        raise UsageError(lfs_advice(path))
    try:
        yield
    except Exception as error:
        for path in filter(os.path.exists, paths):
            companions = path.iterdir() if path.is_dir() else path.parent.glob(f"{glob.escape(path.stem)}*")
            for pointer in filter(is_lfs_pointer, companions):
                raise UsageError(f"{one_line(error)}. {lfs_advice(pointer)}") from error
        raise


def detector_downloads(spec: str) -> list[str]:
    """What loading `spec` may fetch. This checks its scheme and options, and loads no model."""
    parsed, factory, options = detector_factory(spec)
    return factory.downloads(parsed.target, **options) if hasattr(factory, "downloads") else []


def detector_factory(spec: str) -> tuple[Spec, Any, dict[str, Any]]:
    parsed = Spec.parse(spec)
    if parsed.scheme is None:
        schemes = ", ".join(f"{entry.name}:" for entry in entries("detectors"))
        raise UsageError(f"the detector {parsed.label!r} needs a scheme in front, one of {schemes}")
    factory = find("detectors", parsed.scheme).load()
    return parsed, factory, parsed.options_for(factory)


def load_dataset(
    source: DataLike,
    *,
    split: str | None = None,
    images: str | None = None,
    every: int | None = None,
    boxes: Form | None = None,
    rotated: Rotated | None = None,
    origin: Literal[0, 1] | None = None,
    class_names: Names = None,
    **options: object,
) -> Dataset:
    """The data set at a path, whose format is recognised, or named as in `coco:PATH`.

    Options such as `split` follow the path, as in `PATH,split=test`, or are keyword arguments. A torch `Dataset` in
    torchvision's convention needs `class_names`. A Hugging Face data set with an `objects` column is taken too,
    and so is MAITE's `Dataset`.
    Each format takes only some of the named options. Further `options` are those of a plugin's format.
    """
    options |= _given(
        split=split, images=images, every=every, boxes=boxes, rotated=rotated, origin=origin, class_names=class_names
    )
    factory: Any = huggingface.load if huggingface.is_object(source) else pytorch.load
    if is_maite(source):
        factory = maite.load
    target: Any = source
    if isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        spec = Spec(None, text, {}, text) if text and Path(text).exists() else Spec.parse(text)
        target = Path(spec.target).expanduser()
        if not target.exists():
            raise UsageError(f"{target}: no such file or folder")
        factory = find("datasets", spec.scheme or _format_of(target)).load()
        options = {**spec.options_for(factory), **options}
    try:
        inspect.signature(factory).bind(target, **options)
    except TypeError as error:
        raise UsageError(f"load_dataset: the reader of this data: {error}") from error
    return factory(target, **options)


def _given(**arguments: object) -> dict[str, object]:
    return {name: value for name, value in arguments.items() if value is not None}


def _format_of(path: Path) -> str:
    # A plugin's format is more specific than ours, and may be a dialect of one of them.
    for entry in sorted(entries("datasets"), key=lambda e: _ORDER.index(e.name) if e.distribution == "art-od" else -1):
        try:
            recognises = getattr(entry.load(), "recognises", None)
        except UsageError:  # A format that cannot be loaded disables only itself; `art-od list` says why.
            continue
        if recognises and recognises(path):
            return _unless_annotated(path, entry.name) if entry.name == "video" else entry.name
    if not path.is_dir() and path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: no reader knows this file; give the folder of a data set, an image or a video")
    return _unless_annotated(path, "folder")


def _unless_annotated(path: Path, scheme: str) -> str:
    """Data is read without annotations only if it holds nothing like them, or if the user names the scheme."""
    refuse_annotations(path, walk(path, DATA_SUFFIXES), scheme)
    return scheme


def load_defence(spec: str) -> Preprocessor:
    parsed = Spec.parse(spec)
    factory = find("defences", _name_in(parsed)).load()
    options = parsed.options_for(factory)
    try:
        return factory(**options)
    except ValueError as error:
        raise UsageError(f"{spec}: {one_line(error)}") from error


def attack_factory(spec: str) -> Callable[..., Any]:
    """A function `(estimator, *, context)` that builds the attack with the spec's options."""
    parsed = Spec.parse(spec)
    factory = find("attacks", _name_in(parsed)).load()
    bound: Any = functools.partial(factory, **parsed.options_for(factory))
    bound.info = info_of(factory)
    return bound


def _name_in(spec: Spec) -> str:
    return spec.target if spec.scheme is None else f"{spec.scheme}:{spec.target}"
