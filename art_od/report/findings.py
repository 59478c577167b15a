"""The outcome of a patch test, a flagging test, a certificate or a comparison: figures, tables and one HTML page."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from art_od.core.artefacts import FilePath
from art_od.core.errors import UsageError
from art_od.core.files import write_atomically, write_json
from art_od.evaluation.results.provenance import envelope
from art_od.report import sources
from art_od.report.charts import Picture
from art_od.report.page import Conclusion, Page, Part, Section, folded
from art_od.report.shots import LEGEND, Shot
from art_od.report.table import Table


@dataclass(frozen=True, kw_only=True)
class Telling:
    """What only the page has."""

    subject: str = ""
    conclusion: Conclusion = field(default_factory=Conclusion)
    shots: list[Shot] = field(default_factory=list)
    sources: list[Part] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Findings:
    title: str
    rows: list[dict[str, Any]]
    """As in `results.json`. Rates, AP and AUC are shares from 0 to 1, as APRICOT gives them."""
    kind: str = "findings"
    """`patch-test`, `flagging` or `certificate`."""
    environment: dict[str, Any] | None = None
    remarks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Cautions about how far the figures carry, as in the rows of an evaluation."""
    tables: list[Table] = field(default_factory=list, repr=False)
    pictures: list[Picture] = field(default_factory=list, repr=False)
    _telling: Telling = field(default_factory=Telling, repr=False, compare=False)

    def write(self, folder: FilePath) -> None:
        """`results.json` and `report.html`."""
        folder = check_folder(folder)
        content = {"title": self.title, "rows": self.rows, "remarks": self.remarks, "notes": self.notes}
        write_json(folder / "results.json", envelope(self.kind, self.environment, content))
        write_atomically(folder / "report.html", page_of(self).html())


def conclusion_and_rest(findings: Findings) -> tuple[Conclusion, list[str]]:
    """The first remarks are part of the conclusion, and the others are left over."""
    remarks = [*findings.remarks, *findings.notes]
    return Conclusion(doubts=remarks[:2]) + findings._telling.conclusion, remarks[2:]


def page_of(findings: Findings) -> Page:
    telling, (conclusion, _) = findings._telling, conclusion_and_rest(findings)
    chart = next((each for each in findings.pictures if each.pdf), None)
    pictures: list[Part] = [
        *[LEGEND] * bool(telling.shots),
        *telling.shots,
        *(each for each in findings.pictures if each is not chart),
    ]
    sections = [
        Section("Results", [*findings.tables[:1], *(fold for table in findings.tables[1:] for fold in folded(table))]),
        Section("Pictures", pictures),
        Section("Remarks", [*findings.remarks, *findings.notes]),
        Section("What was measured", telling.sources or [sources.software(findings.environment)]),
    ]
    return Page(title=findings.title, subject=telling.subject, conclusion=conclusion, chart=chart, sections=sections)


def check_folder(folder: FilePath) -> Path:
    if Path(folder).is_file() or Path(folder, "run.sqlite").exists():
        raise UsageError(f"{folder}: this is a file or an evaluation's run folder; choose another")
    return Path(folder)


def photo_picture(caption: str, picture: Any) -> Picture:
    """From a Pillow image, made small."""
    picture, buffer = picture.copy(), io.BytesIO()
    picture.thumbnail((400, 400))
    kind = "png" if picture.mode == "RGBA" else "jpeg"
    picture.save(buffer, kind)
    return Picture(caption, f"image/{kind}", buffer.getvalue())
