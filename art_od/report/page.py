"""The one design of every page: conclusions, a chart, contents, the detail, and what was measured."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from art_od.core.files import slug
from art_od.report.cells import shown
from art_od.report.charts import Picture
from art_od.report.shots import Shot
from art_od.report.table import Table
from art_od.report.terms import Glossary

_ADVICE = "What to do next"


@dataclass(frozen=True)
class Conclusion:
    """Plain sentences, made from the figures. In the `advice`, backticks enclose a command."""

    found: Sequence[str] = ()
    sure: Sequence[str] = ()
    doubts: Sequence[str] = ()
    advice: Sequence[str] = ()

    def __add__(self, other: "Conclusion") -> "Conclusion":
        return Conclusion(*([*own, *more] for own, more in zip(vars(self).values(), vars(other).values(), strict=True)))

    def paragraphs(self) -> dict[str, str]:
        headings = ("What was found", "How sure it is", "What to doubt", _ADVICE)
        texts = (shown(" ".join(dict.fromkeys(own))) for own in vars(self).values())
        return {heading: text for heading, text in zip(headings, texts, strict=True) if text}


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


Part = str | Table | Picture | Shot | Listing | Fold


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    subject: str
    """One line that says what was measured, on what, and when."""
    conclusion: Conclusion
    chart: Picture | None
    sections: Sequence[Section]

    def html(self) -> str:
        script = (files("art_od.report") / "templates" / "viewer.js").read_text("utf-8")
        return (
            _environment()
            .get_template("page.html.j2")
            .render(
                page=self,
                advice=_ADVICE,
                sections=[each for each in self.sections if each.parts],
                glossary=Glossary(),
                photographs=_Photographs(),
                script=script,
                script_digest=_base64(hashlib.sha256(script.encode()).digest()),
            )
        )


def folded(table: Table | None) -> list[Part]:
    return [Fold(table.title, [table])] if table and table.rows else []


class _Photographs(dict[tuple[bytes, int, int], int]):
    """Numbers them, so that the page holds each once however often it is shown."""

    def __missing__(self, key: tuple[bytes, int, int]) -> int:
        return self.setdefault(key, len(self))


def _base64(data: bytes | str) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


@functools.cache
def _environment() -> Environment:
    loader = PackageLoader("art_od.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(shown=shown, base64=_base64, slug=slug, kind=lambda part: type(part).__name__)
    return environment
