"""The one design of every page: conclusions, a chart, contents, the detail, and what was measured."""

import base64
import functools
import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from art_od.core.files import slug, write_atomically, write_json
from art_od.report.cells import shown
from art_od.report.charts import Picture
from art_od.report.photographs import BeforeAndAfter
from art_od.report.sentences import ADVICE, Conclusion
from art_od.report.table import Table
from art_od.report.terms import Glossary

_LONGEST_STEM = 60  # Letters, of up to four bytes each.


@dataclass(frozen=True)
class Listing:
    """Facts by their names."""

    title: str
    facts: dict[str, object]


@dataclass(frozen=True)
class Fold:
    """Parts that the reader opens."""

    title: str
    parts: Sequence["Part"]
    is_open: bool = False


@dataclass(frozen=True)
class Heading:
    title: str


Part = str | Heading | Table | Picture | BeforeAndAfter | Listing | Fold


class _Section(NamedTuple):
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True, kw_only=True)
class Page:
    """Every report is one of these. A section without parts is left out."""

    title: str
    subject: str
    """One line that says what was measured, on what, and when."""
    conclusion: Conclusion
    verdict: str | None = None
    """`pass`, `fail` or `inconclusive`, which then stands above all else."""
    chart: Picture | None = None
    results: Sequence[Part] = ()
    weak_slices: Sequence[Part] = ()
    curves: Sequence[Part] = ()
    pictures: Sequence[Part] = ()
    breakdown: Sequence[Part] = ()
    untested: Sequence[Part] = ()
    remarks: Sequence[Part] = ()
    sources: Sequence[Part] = ()

    def html(self) -> str:
        sections = [
            _Section("Results", self.results),
            _Section("Where it fails", self.weak_slices),
            _Section("Curves", self.curves),
            _Section("Pictures", self.pictures),
            _Section("Sizes and classes", self.breakdown),
            _Section("What was not tested", self.untested),
            _Section("Remarks", self.remarks),
            _Section("What was measured", self.sources),
        ]
        script = (files("art_od.report") / "templates" / "viewer.js").read_text("utf-8")
        template = _environment().get_template("page.html.j2")
        return template.render(
            page=self,
            advice=ADVICE,
            sections=[each for each in sections if each.parts],
            glossary=Glossary(),
            photographs=_Photographs(),
            file_name=_FileNames().new,
            script=script,
            script_digest=_base64(hashlib.sha256(script.encode()).digest()),
        )


def folded(*tables: Table | None) -> list[Part]:
    """Each table that has rows, in a fold of its own."""
    return [Fold(table.title, [table]) for table in tables if table and table.rows]


def first_open(parts: Sequence[Part], count: int, noun: str) -> list[Part]:
    """The first `count` parts, and the others in a fold."""
    if len(parts) <= count:
        return list(parts)
    return [*parts[:count], Fold(f"More {noun} ({len(parts) - count})", parts[count:])]


def write_report(folder: Path, content: Mapping[str, Any], page: Page) -> None:
    """`results.json` and `report.html`."""
    write_json(folder / "results.json", content)
    write_atomically(folder / "report.html", page.html())


class _Photographs(dict[tuple[bytes, int, int], int]):
    """Numbers them, so that the page holds each once however often it is shown."""

    def __missing__(self, key: tuple[bytes, int, int]) -> int:
        return self.setdefault(key, len(self))


class _FileNames:
    """Of a page's downloads, each of which gets its own."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def new(self, title: str) -> str:
        stem = re.sub(r"\W+", "-", title).strip("-")[:_LONGEST_STEM] or "unnamed"
        self._uses[stem.casefold()] += 1
        uses = self._uses[stem.casefold()]
        return stem if uses == 1 else f"{stem}.{uses}"


def _base64(data: bytes | str) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


@functools.cache
def _environment() -> Environment:
    loader = PackageLoader("art_od.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(shown=shown, base64=_base64, slug=slug, kind=lambda part: type(part).__name__)
    return environment
