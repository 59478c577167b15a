"""From what any reader has found to a data set."""

from collections.abc import Iterable, Sequence

from art_od.datasets.base import Dataset, Record, box_notes
from art_od.datasets.boxes import BoxValidator
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.labels import Classes, to_detections
from art_od.datasets.reading.orientation import settle_orientation
from art_od.datasets.spellings import merged
from art_od.datasets.tags import with_flags_filled


def records_of(annotations: Sequence[ImageAnnotation], classes: Classes, validator: BoxValidator) -> list[Record]:
    labelled = [classes.labelled(annotation.boxes) for annotation in annotations]
    all_tags = with_flags_filled([annotation.tags for annotation in annotations])
    return [
        Record(
            id=annotation.id,
            path=annotation.path,
            truth=truth,
            size=annotation.size,
            fault=annotation.fault or ((fault := validator.fault(annotation.boxes)) and f"{annotation.where}: {fault}"),
            source=annotation.source,
            moment=annotation.moment,
            tracks=tuple(box.track for box, _ in own) if annotation.moment else (),
            tags=tags or None,
        )
        for annotation, own, truth, tags in zip(annotations, labelled, to_detections(labelled), all_tags, strict=True)
    ]


def assemble(
    records: Sequence[Record],
    classes: Classes,
    validator: BoxValidator,
    *,
    name: str,
    source: object,
    notes: Iterable[str] = (),
) -> Dataset:
    """`source` is the file or folder of annotations, for messages."""
    dataset = Dataset(records, name=name, class_names=classes.names, class_ids=classes.ids)
    dataset._validator, dataset.annotation_path = validator, str(source)
    dataset.notes += [*notes, *classes.notes, *box_notes(dataset, source)]
    dataset._validator = None
    return merged(dataset)


def assemble_named(
    annotations: Sequence[ImageAnnotation],
    validator: BoxValidator,
    *,
    name: str,
    source: object,
    notes: Iterable[str] = (),
    declared: Iterable[str] = (),
) -> Dataset:
    """For boxes that name their class in words. The classes are those `declared`, and then any others that occur."""
    occurring = sorted({box.name for annotation in annotations for box in annotation.boxes if box.name is not None})
    classes = Classes.named([*declared, *occurring])
    notes = [*notes, *settle_orientation(annotations)]
    return assemble(
        records_of(annotations, classes, validator), classes, validator, name=name, source=source, notes=notes
    )
