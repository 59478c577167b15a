"""Where the tracebacks of failed rows go."""

import sys
from dataclasses import dataclass
from pathlib import Path

from art_od.core.errors import WorkFailed, printable
from art_od.evaluation.results.provenance import now


@dataclass(frozen=True)
class FaultLog:
    folder: Path
    on_screen: bool = False

    def write(self, subject: str, failure: WorkFailed) -> None:
        entry = printable(f"{now()} {subject}: {failure}\n{failure.trace}\n")
        with (self.folder / "run.log").open("a", encoding="utf-8") as log:
            log.write(entry)
        if self.on_screen:
            print(entry, file=sys.stderr)
