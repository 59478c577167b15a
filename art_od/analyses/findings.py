"""The outcome of a patch test, a flagging test or a certificate: figures, tables and one page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypedDict, TypeVar

from art_od.core.artefacts import FilePath
from art_od.core.command import COMMAND
from art_od.report import sources
from art_od.report.charts import Picture
from art_od.report.page import Listing, Page, Part, folded, write_report
from art_od.report.photographs import LEGEND, BeforeAndAfter
from art_od.report.sentences import Conclusion
from art_od.report.table import Table
from art_od.results.notices import Notice, few_images
from art_od.results.provenance import Environment, data_digest, envelope, now
from art_od.results.store import check_not_an_evaluation
from art_od.run.run import Run
from art_od.run.selection import Selection

Row = TypeVar("Row")

_REMARKS_IN_CONCLUSION = 2


class Provenance(TypedDict):
    """The keys with which each row says where it came from."""

    victim_digest: str
    data_digest: str
    created: str
    device: str


def provenance(model_digest: str, selection: Selection, device: str) -> Provenance:
    return Provenance(victim_digest=model_digest, data_digest=_digest(selection), created=now(), device=device)


@dataclass(frozen=True, kw_only=True)
class Findings(Generic[Row]):
    title: str
    rows: list[Row]
    """As in `results.json`. Rates, AP and AUC are shares from 0 to 1, as APRICOT gives them."""
    kind: str
    """`patch-test`, `flagging` or `certificate`."""
    environment: Environment
    remarks: list[str]
    notes: list[str]
    """Cautions about how far the figures carry, as in the rows of an evaluation."""
    tables: list[Table] = field(repr=False)
    pictures: list[Picture] = field(repr=False)
    page: Page = field(repr=False, compare=False)

    @property
    def further_remarks(self) -> list[str]:
        """Those remarks and notes that the page's conclusion has no room for."""
        return [*self.remarks, *self.notes][_REMARKS_IN_CONCLUSION:]

    def write(self, folder: FilePath) -> None:
        """Write `results.json` and `report.html`."""
        content = {"title": self.title, "rows": self.rows, "remarks": self.remarks, "notes": self.notes}
        write_report(check_not_an_evaluation(folder), envelope(self.kind, self.environment, content), self.page)


def findings_of(
    run: Run,
    *,
    title: str,
    rows: list[Row],
    notices: Sequence[Notice],
    conclusion: Conclusion,
    tables: list[Table],
    pictures: list[Picture],
    photographs: Sequence[BeforeAndAfter] = (),
    models: Mapping[str, str],
    data: Sequence[Selection],
    terms: Mapping[str, object] | None = None,
    further_sources: Sequence[Part] = (),
) -> Findings[Row]:
    """`models` has their digests by name, and `terms` the settings that the page lists.

    The first table is the main one, and the first chart among the pictures stands beside the conclusion.
    """
    remarks = [f"{notice}." for notice in notices]
    notes = [f"{notice}." for selection in data for notice in few_images(len(selection.images))]
    chart = next((each for each in pictures if each.pdf), None)
    gallery: list[Part] = [LEGEND, *photographs] if photographs else []
    page = Page(
        title=title,
        subject=sources.subject(models, (each.dataset.name for each in data), [now()]),
        conclusion=Conclusion(doubts=[*remarks, *notes][:_REMARKS_IN_CONCLUSION]) + conclusion,
        chart=chart,
        results=[*tables[:1], *folded(*tables[1:])],
        pictures=[*gallery, *(each for each in pictures if each is not chart)],
        remarks=[*remarks, *notes],
        sources=[*further_sources, *_sources(models, data, terms or {}, run.environment)],
    )
    return Findings(
        title=title,
        rows=rows,
        kind=run.kind.value,
        environment=run.environment,
        remarks=remarks,
        notes=notes,
        tables=tables,
        pictures=pictures,
        page=page,
    )


def written(findings: Findings[Row], run: Run) -> Findings[Row]:
    """`findings`, after writing them into the run's folder, unless that is a temporary one."""
    if run.options.out is not None:
        findings.write(run.folder)
    return findings


def _sources(
    models: Mapping[str, str], data: Sequence[Selection], terms: Mapping[str, object], environment: Environment
) -> list[Part]:
    call = {
        "Command": COMMAND.get() or sources.FROM_PYTHON,
        "Date": sources.when([now()]),
        **terms,
        "Device": environment["device"],
    }
    return [
        sources.DIGESTS,
        *(Listing(f"Model: {name}", {"Digest": digest}) for name, digest in models.items()),
        *map(_about, data),
        Listing("Run", call),
        sources.software(environment),
    ]


def _about(selection: Selection) -> Listing:
    dataset = selection.dataset
    return sources.about_images(
        dataset.name,
        _digest(selection),
        len(selection.images),
        whole_size=dataset.whole_size,
        annotations=dataset.annotation_path,
    )


def _digest(selection: Selection) -> str:
    return data_digest(image.key for image in selection.images)
