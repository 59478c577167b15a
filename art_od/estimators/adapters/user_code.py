"""The `python:module:factory` back end: a detector built by the user's own code."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.estimators.adapters.wrap import as_detector
from art_od.estimators.checkpoints import read_class_names
from art_od.estimators.detector import Detector
from art_od.estimators.exported.options import NAMES


def load(target: str, *, classes: str | Path | Sequence[str] | None = None, **options: Any) -> Detector:
    """What your own `module:factory` returns: a model, an ART estimator or a predict function."""
    module_name, _, factory_name = target.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), factory_name)) or module_name.endswith(".py"):
        raise UsageError(
            f"python:{target}: expected python:MODULE:FACTORY, such as python:my_model:build for my_model.py"
        )
    class_names = None if classes is None else read_class_names(classes)
    try:
        with _current_directory_first():
            factory = _factory(module_name, factory_name)
            reading = _reading_options(factory, options)
            own = {key: value for key, value in options.items() if key not in reading}
            _check_options(factory, own)
            return as_detector(factory(**own), class_names=class_names, **reading)
    except UsageError as error:
        raise UsageError(f"python:{target}: {error}") from error


def _factory(module_name: str, name: str) -> Callable[..., Any]:
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise UsageError(f"cannot import {module_name!r} from {Path.cwd()}: {one_line(error)}") from error
    factory = getattr(module, name, None)
    if factory is None:
        raise unknown_name("factory", name, (key for key, value in vars(module).items() if callable(value)))
    if not (inspect.isroutine(factory) or inspect.isclass(factory) or isinstance(factory, partial)):
        raise UsageError(f"{name} is a {type(factory).__name__}; name a function that returns the detector")
    return factory


def _reading_options(factory: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Those that say how to read a raw module, unless the factory takes them itself."""
    parameters = inspect.signature(factory).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {} if takes_any else {key: options[key] for key in NAMES if key in options and key not in parameters}


def _check_options(factory: Callable[..., Any], options: dict[str, Any]) -> None:
    signature = inspect.signature(factory)
    parameters = signature.parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in options:
            if key not in parameters:
                raise unknown_name("option", key, [*parameters, "classes"])
    try:
        signature.bind(**options)
    except TypeError as error:
        raise UsageError(f"{error}; the factory gets only the spec's options, and must return the detector") from error


@contextmanager
def _current_directory_first() -> Iterator[None]:
    """Afterwards it stays last on the path: the user's late imports work, and its files shadow no library."""
    directory = str(Path.cwd())
    sys.path.insert(0, directory)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(directory)
        if directory not in sys.path:
            sys.path.append(directory)
