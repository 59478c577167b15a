"""Where a new model lost objects, as a sentence, a table and photographs."""

from art_od.analyses.comparison.losses import ClassLoss, Losses, pictures_among
from art_od.analyses.slices.photographs import scene_of
from art_od.metrics.pooled import SIZES
from art_od.report.cells import Cell
from art_od.report.page import Heading, Part
from art_od.report.photographs import OBJECTS_LEGEND, BeforeAndAfter, against_objects
from art_od.report.sentences import counted
from art_od.report.table import Table

_MOST_CLASSES = 8
_PICTURED_CLASSES = 3
_PICTURES_A_CLASS = 2


def where_sentences(losses: Losses) -> list[str]:
    for label, own in list(_net_losses(losses).items())[:1]:
        size, count = own.lost_by_size.most_common(1)[0]
        return [
            f"Most objects are lost in the class {_name(losses, label)}: {_condition(losses)}, the new model misses "
            f"{own.lost} of the {own.found_before} that the old one finds ({count} of them {size}), "
            f"and finds {counted(own.gained, 'other')}."
        ]
    return []


def losses_table(losses: Losses) -> Table:
    lines: list[list[Cell]] = [
        [
            _name(losses, label),
            own.objects,
            own.found_before,
            own.lost,
            own.gained,
            *(own.lost_by_size[size] for size in SIZES),
        ]
        for label, own in list(losses.classes.items())[:_MOST_CLASSES]
    ]
    header = ["Class", "Objects", "Found by the old", "Lost", "Gained", *(f"Lost, {size}" for size in SIZES)]
    confidence = " and ".join(dict.fromkeys(f"{each:g}" for each in losses.thresholds))
    note = f"Numbers of objects, {_condition(losses)}, at a confidence of {confidence}. The largest net loss is first."
    return Table("The classes that lost most objects", header, lines, note=note)


def old_and_new(losses: Losses) -> list[Part]:
    """Ask while the stores are open."""
    parts: list[Part] = []
    for label, own in list(_net_losses(losses).items())[:_PICTURED_CLASSES]:
        worst_first = [image for image, _ in own.lost_by_image.most_common()]
        pictures = pictures_among(losses.pair, worst_first, _PICTURES_A_CLASS)
        if pictures:
            parts.append(Heading(f"{_name(losses, label)}: {own.lost} lost"))
            parts += [_photograph(losses, label, image, jpeg) for image, jpeg in pictures.items()]
    if not parts:
        return []
    introduction = f"The old and the new model on the same photograph, {_condition(losses)}. {OBJECTS_LEGEND}"
    if not losses.is_clean:
        introduction += " The photograph itself is shown clean."
    return [introduction, *parts]


def _photograph(losses: Losses, label: int, image: str, jpeg: bytes) -> BeforeAndAfter:
    pair = losses.pair
    facts = pair.old.store.image(image)
    scenes = []
    for name, row, threshold in zip(("Old", "New"), (pair.old, pair.new), losses.thresholds, strict=True):
        (objects,), (found,) = pair.side(row, clean=losses.is_clean, only=[image])
        scenes.append(scene_of(name, jpeg, objects, found.above(threshold), [label]))
    return against_objects(facts.file, facts.size, scenes, pair.old.scored_names)


def _net_losses(losses: Losses) -> dict[int, ClassLoss]:
    return {label: own for label, own in losses.classes.items() if own.lost > own.gained}


def _name(losses: Losses, label: int) -> str:
    return losses.pair.old.scored_names[label]


def _condition(losses: Losses) -> str:
    row = losses.pair.new
    if losses.is_clean:
        return "in the clean images"
    return f"under {row.threat.label}" if row.limits.corruption else f"under {row.attack} ({row.threat.label})"
