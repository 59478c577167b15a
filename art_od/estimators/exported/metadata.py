"""Reading what exporters write about a network as text."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from art_od.core.errors import UsageError


def read_metadata(texts: Mapping[str, Any]) -> dict[str, Any]:
    """Values that are JSON or Python literals become those. Nothing in them is run."""
    metadata = {key: _value(text) if isinstance(text, str) else text for key, text in texts.items()}
    if metadata.get("task") in ("classify", "obb"):
        raise UsageError(f"its task is {metadata['task']}, and only detectors of upright boxes can be evaluated")
    return metadata


def _value(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text
