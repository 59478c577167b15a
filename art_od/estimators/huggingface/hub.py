"""Reading a hub repository or a saved folder in silence, and saying in one line why it could not be read."""

import json
import logging
import os
import pickle
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import validate_repo_id

from art_od.core.errors import UsageError, one_line

_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_CAUSES: list[tuple[type[BaseException], str]] = [
    (errors.GatedRepoError, "this repository is gated; accept its terms on the hub and run: hf auth login"),
    (errors.RepositoryNotFoundError, "no such folder or hub repository; for a private one run: hf auth login"),
    (errors.RevisionNotFoundError, "the repository has no such revision"),
    (pickle.UnpicklingError, "loading these weights could run code; if you trust them, add trust_pickle=true"),
]


def is_repository(source: str) -> bool:
    """Whether `source` can only mean a repository on the hub."""
    try:
        validate_repo_id(source)
    except errors.HFValidationError:
        return False
    return not Path(source).exists()


def fetch(source: str, name: str, revision: str | None) -> Path:
    return Path(hf_hub_download(source, name, revision=revision)) if is_repository(source) else Path(source, name)


def read_config(source: str, revision: str | None) -> dict[str, Any]:
    if not (path := fetch(source, "config.json", revision)).is_file():
        raise UsageError("this is not a folder with a config.json" if Path(source).exists() else "no such folder")
    return json.loads(path.read_text("utf-8"))


def cached(source: str, names: tuple[str, ...], revision: str | None) -> str | None:
    """The path in the hub's cache of the first of these files that is there."""
    paths = (try_to_load_from_cache(source, name, revision=revision) for name in names)
    return next((path for path in paths if isinstance(path, str)), None)


def is_known_to_lack(source: str, names: tuple[str, ...], revision: str | None) -> bool:
    """Whether the folder has none of these files, or the hub has answered that the repository has none."""
    if not is_repository(source):
        return not any(Path(source, name).exists() for name in names)
    answers = (try_to_load_from_cache(source, name, revision=revision) for name in names)
    return not any(answer is None or isinstance(answer, str) for answer in answers)


@contextmanager
def reading(source: str, scheme: str = "hf") -> Iterator[None]:
    """Nothing is printed inside, and any failure becomes a `UsageError` that names `source`."""
    try:
        with _quiet():
            yield
    except Exception as error:
        raise UsageError(f"{scheme}:{source}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """transformers wraps the hub's errors in pages of advice, so the cause is looked for beneath them."""
    chain = [error]
    while (earlier := chain[-1].__cause__) is not None:
        chain.append(earlier)
    for kind, cause in _CAUSES:
        if any(isinstance(each, kind) for each in chain):
            return cause
    for each in chain:
        if isinstance(each, errors.HfHubHTTPError):
            return f"the hub did not serve this model's files (HTTP {each.response.status_code})"
    if any(isinstance(each, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled) for each in chain):
        return "this model is not in the cache, and the hub cannot be reached (no network, or HF_HUB_OFFLINE is set)"
    return one_line(error)


@contextmanager
def _quiet() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if _NO_CONVERSION not in os.environ:
            # Without it, a thread would ask the hub to convert a repository that has no safetensors.
            os.environ[_NO_CONVERSION] = "1"
            stack.callback(os.environ.pop, _NO_CONVERSION, None)
        if transformers.utils.logging.is_progress_bar_enabled():
            stack.callback(transformers.utils.logging.enable_progress_bar)
            transformers.utils.logging.disable_progress_bar()
        yield
