"""`before_and_after`."""

from pathlib import Path

from typing_extensions import Unpack

from art_od.analyses.breaking_point.call import breaking_point
from art_od.analyses.folder.result import Result
from art_od.registry.trained import load_tuned
from art_od.run.inputs import Data, RunKeywords


def before_and_after(path: Path, victim_spec: str, data: Data, **keywords: Unpack[RunKeywords]) -> Result:
    """The breaking points of a checkpoint and of the detector that it came from, which is trusted as it just ran."""
    hardened = load_tuned(str(path), trust=True).with_changes(name=f"tuned:{path}")
    return breaking_point([victim_spec, hardened], data, **keywords)
