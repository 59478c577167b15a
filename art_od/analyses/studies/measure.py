"""Running a study's trials, and finding its rows again."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.studies.study_file import Published, Study
from art_od.core.addresses import public_spec
from art_od.results.protocol import Protocol
from art_od.results.store import RunStore
from art_od.run.planner import Unsuited
from art_od.run.run import Run

_STUDY = "study"
"""The kind of the store's documents that hold a `StoredStudy`, by its title."""


@dataclass(frozen=True, kw_only=True)
class StoredStudy:
    """What the tables need of a study."""

    title: str
    design: str
    detectors: dict[str, str]
    transfer: dict[str, list[str]]
    published: list[dict[str, str | int | float | None]]
    rows: list[str]
    unsuited: list[Unsuited] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class StudyRows:
    study: StoredStudy
    rows: list[ScoredRow]

    def published(self, row: ScoredRow, attack: str) -> Published | None:
        """The figure from elsewhere for the row's victim and budget under `attack`, which may be `clean`."""
        if row.protocol.threat.label != Protocol().threat.label or row.limits.corruption:
            return None
        usual_queries = row.limits.queries if attack == "clean" else 10
        for entry in map(Published.model_validate, self.study.published):
            if (entry.victim, entry.attack, entry.queries or usual_queries) == (row.victim, attack, row.limits.queries):
                return entry
        return None


def measure_study(run: Run, study: Study) -> None:
    """The study goes into the store before the work, so that a run that is stopped has its tables too."""
    work = run.plan(study.trials())
    stored = StoredStudy(
        title=study.title,
        design=study.design,
        detectors={name: public_spec(spec) for name, spec in study.detectors.items()},
        transfer={str(kind): names for kind, names in study.transfer.items()},
        published=[entry.model_dump() for entry in study.published],
        rows=work.row_ids,
        unsuited=work.unsuited,
    )
    with run.store.transaction():
        run.store.put_document(_STUDY, study.title, stored)
    run.measure(work)


def stored_studies(store: RunStore, rows: Mapping[str, ScoredRow]) -> list[StudyRows]:
    """`rows` are the store's, by their ids."""
    studies = store.documents(_STUDY, StoredStudy).values()
    return [StudyRows(study, [rows[each] for each in study.rows]) for study in studies]
