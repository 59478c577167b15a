"""From what any reader has found to a data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from art_od.core.batching import Size
from art_od.datasets.base import Dataset, FullRecord, Moment, Record, judged
from art_od.datasets.boxes import Box, Judge
from art_od.datasets.images import Source
from art_od.datasets.reading.labels import Classes, to_detections
from art_od.datasets.spellings import merged


@dataclass(kw_only=True, slots=True)
class Sheet:
    """All that is written about one image. Most fields are `Record`'s."""

    id: int | str
    path: Path
    where: object = ""
    """The place of its annotations, for messages."""
    boxes: list[Box] = field(default_factory=list)
    size: Size | None = None
    fault: str | None = None
    source: Source | None = None
    moment: Moment | None = None


def records_of(sheets: Sequence[Sheet], classes: Classes, judge: Judge) -> list[Record]:
    labelled = [classes.labelled(sheet.boxes) for sheet in sheets]
    return [
        FullRecord(
            id=sheet.id,
            path=sheet.path,
            truth=truth,
            size=sheet.size,
            fault=sheet.fault or ((fault := judge.fault(sheet.boxes)) and f"{sheet.where}: {fault}"),
            _source=sheet.source,
            _moment=sheet.moment,
            _tracks=tuple(box.track for box, _ in own) if sheet.moment else (),
        )
        for sheet, own, truth in zip(sheets, labelled, to_detections(labelled), strict=True)
    ]


def assemble(
    records: Sequence[Record], classes: Classes, judge: Judge, *, name: str, source: object, notes: Iterable[str] = ()
) -> Dataset:
    """`source` is the file or folder of annotations, for messages."""
    dataset = Dataset(records, name=name, class_names=classes.names, class_ids=classes.ids)
    dataset._judge, dataset._annotations = judge, str(source)
    dataset.notes += [*notes, *classes.notes, *judged(dataset, source)]
    dataset._judge = None
    return merged(dataset)


def assemble_sheets(
    sheets: Sequence[Sheet],
    judge: Judge,
    *,
    name: str,
    source: object,
    notes: Iterable[str] = (),
    declared: Iterable[str] = (),
) -> Dataset:
    """For boxes that name their class in words. The classes are those `declared`, and then any others that occur."""
    occurring = sorted({box.name for sheet in sheets for box in sheet.boxes if box.name is not None})
    classes = Classes.named([*declared, *occurring])
    return assemble(records_of(sheets, classes, judge), classes, judge, name=name, source=source, notes=notes)
