"""How often does the gate pass a worse model, or fail one that is no worse, and which margins can it decide?

python -m benchmarks.verdicts FOLDER [--samples 1000]

FOLDER holds what `make_populations.py` stored, and images are drawn from it with replacement. No two networks differ by
exactly the loss that is asked for, so the gate's limits are moved by what the true difference is off.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import bisect

from art_od.core.detections import Detections
from art_od.metrics.estimate import Estimate, Figure, difference, estimate
from art_od.metrics.pooled import Matches, false_alarms, match_images, pooled_ap50, precision, recall
from art_od.metrics.verdict import Change, Limit, gate, judge
from benchmarks import populations
from benchmarks.intervals import CONFIDENCE, Model
from benchmarks.populations import Population, print_table, read_pairs, slightly_changed

MARGIN = 2
Cells = Iterator[tuple[str, str, float]]
"""A row, a column and a percentage."""


def draws(population_size: int, images: int, samples: int) -> np.ndarray:
    return np.random.default_rng(images).integers(population_size, size=(samples, images))


def percent(events: Sequence[bool]) -> float:
    return 100 * float(np.mean(events))


def change_of(old: Matches, new: Matches, measure: Callable[[Matches], Figure] = pooled_ap50) -> Estimate | None:
    return estimate(difference(measure(new), measure(old)), identical=new.has_same_predictions(old))


def class_changes(old: Matches, new: Matches) -> dict[int, Estimate | None]:
    return {label: change_of(old.of_classes([label]), new.of_classes([label])) for label in old.labels()}


def true_change(old: Matches, new: Matches) -> float:
    return pooled_ap50(new).value - pooled_ap50(old).value


def worse_models(population: Population, loss: float) -> Iterator[tuple[str, Matches]]:
    """Changed copies, each damaged in its own way until it has lost about `loss` points of pooled AP50."""
    truths = population.truths
    old = match_images(truths, population.clean)
    copy = slightly_changed(population.clean)
    nothing = [each.above(1) for each in copy]
    damages: dict[str, Callable[[float], list[Detections]]] = {
        "blind to some objects": lambda amount: populations.without_objects(copy, truths, amount),
        "blind in some images": lambda amount: populations.mixed(copy, nothing, amount),
        "loose boxes": lambda amount: populations.with_loose_boxes(copy, amount / 2),
        "noisy scores": lambda amount: populations.with_noisy_scores(copy, 4 * amount),
    }

    def excess(amount: float, name: str) -> float:
        return true_change(old, match_images(truths, damages[name](amount))) + loss

    for name, damage in damages.items():
        yield name, match_images(truths, damage(bisect(excess, 0, 1, (name,), xtol=0.01)))


def passes(old: Matches, new: Matches, loss: float, margins: Sequence[float], images: int, samples: int) -> list[float]:
    """How often a true `loss` passes each margin. Pooled AP50 is the only figure, since more could only stop a pass."""
    no_loss = true_change(old, new) + loss
    outcomes = defaultdict(list)
    for each in draws(old.images, images, samples):
        before = old.of_images(each)
        change = change_of(before, new.of_images(each))
        at_stake = pooled_ap50(before).value
        for margin in margins:
            limit = Limit(at_least=no_loss - margin)
            outcomes[margin].append(gate([Change(change, limit, unchanged=no_loss, at_stake=at_stake)]).verdict.passes)
    return [percent(own) for own in outcomes.values()]


def fails(old: Matches, new: Matches, loss: float, images: int, samples: int) -> float:
    """How often a true `loss` fails. The classes take their half of the chance, but get no credit for a failure."""
    no_loss = true_change(old, new) + loss
    limit = Limit(at_least=no_loss - MARGIN)
    outcomes = []
    for each in draws(old.images, images, samples):
        change = Change(change_of(old.of_images(each), new.of_images(each)), limit, unchanged=no_loss)
        outcomes.append(gate([change], [Change(None, limit)]).verdict.outcome)
    return percent([each == "fail" for each in outcomes])


def false_failures(old: Model, new: Model, images: int, samples: int) -> float:
    """How often the gate fails with a margin of 0, when no figure and no class has truly changed.

    The two models change places in each drawn image by the toss of a coin, which makes them exactly as good. The gate
    compares pooled AP50 in every version of the images, three rates, and each class.
    """
    versions = [[each.clean, *each.attacked.values(), *each.corrupted] for each in (old, new)]
    coin = np.random.default_rng(0)
    no_loss = Limit(at_least=0)
    failures = []
    for drawn in draws(old.clean.images, images, samples):
        is_swapped = coin.random(images) < 0.5
        pairs = []
        for pair in zip(*versions, strict=True):
            first, second = (each.of_images(drawn) for each in pair)
            pairs.append((first.substituted(is_swapped, second), second.substituted(is_swapped, first)))
        whole = [change_of(*pair) for pair in pairs]
        before, after = (each.above(CONFIDENCE) for each in pairs[0])
        whole += [change_of(before, after, recall), change_of(before, after, precision)]
        whole.append(change_of(after, before, false_alarms))
        classes = class_changes(*pairs[0]).values()
        decided = gate([Change(each, no_loss) for each in whole], [Change(each, no_loss) for each in classes])
        failures.append(decided.verdict.outcome == "fail")
    return percent(failures)


def lost_class_fails(population: Population, images: int, samples: int) -> float:
    """How often the most common class fails the gate by itself, when a changed copy no longer reports it."""
    old = match_images(population.truths, population.clean)
    lost = int(np.bincount(old.object_label).argmax())
    new = match_images(population.truths, [each[each.labels != lost] for each in slightly_changed(population.clean)])
    events = []
    for each in draws(old.images, images, samples):
        changes = class_changes(old.of_images(each), new.of_images(each))
        verdicts = gate([], [Change(found, Limit(at_least=-MARGIN)) for found in changes.values()]).classes
        events.append(lost in changes and verdicts[list(changes).index(lost)].outcome == "fail")
    return percent(events)


def errors(population: Population, other: Population, samples: int) -> Cells:
    old = Model.of(population)
    others = {"another network": Model.of(other), "a changed copy": Model.of(population, slightly_changed)}
    another = [("another network", others["another network"].clean)]
    for name, worse in [*worse_models(population, 3), *another]:
        for images in (16, 50, 100):
            (passed,) = passes(old.clean, worse, 3, [MARGIN], images, samples)
            yield f"Passes a loss of 3: {name}", f"{images} images", passed
    for name, worse in [*worse_models(population, 10), *another]:
        yield f"Fails a loss of 10: {name}", "50 images", fails(old.clean, worse, 10, 50, samples)
    for name, new in others.items():
        for images in (16, 50, 100):
            yield f"Fails without a loss: {name}", f"{images} images", false_failures(old, new, images, samples // 3)
    yield "Fails for the loss of the most common class", "30 images", lost_class_fails(population, 30, samples // 3)
    blind = match_images(population.truths, [each.above(1) for each in population.clean])
    (passed,) = passes(old.clean, blind, -true_change(old.clean, blind), [MARGIN], 5, samples)
    yield "Passes a model that finds nothing", "5 images", passed


def margins(population: Population, other: Population, samples: int) -> Cells:
    """How often an equally good model passes."""
    old = Model.of(population)
    everything = np.arange(old.clean.images)
    points = (2, 5, 10)
    for name, new in (("Another network", Model.of(other)), ("A changed copy", Model.of(population, slightly_changed))):
        true_ratio = new.curve(everything).ratio_to(old.curve(everything))
        assert true_ratio
        for images in (50, 100, 300):
            for margin, passed in zip(points, passes(old.clean, new.clean, 0, points, images, samples), strict=True):
                yield f"{name}, {margin} points of pooled AP50", f"{images} images", passed
            ratios = [
                new.curve(each).ratio_to(old.curve(each)) for each in draws(len(everything), images, samples // 5)
            ]
            for margin in (10, 20, 25, 30):
                limit = Limit(at_least=true_ratio.value * (1 - margin / 100))
                passed = percent([judge(each, limit).outcome == "pass" for each in ratios])
                yield f"{name}, {margin} % of the breaking point", f"{images} images", passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=500)
    arguments = parser.parse_args()
    pairs = read_pairs(arguments.folder)
    print(f"Each cell: {', '.join(population.name for population, _ in pairs)}\n")
    for table in (errors, margins):
        cells = defaultdict(list)
        for pair in pairs:
            for row, column, value in table(*pair, arguments.samples):
                cells[row, column].append(f"{value:.1f}")
        rows = {f"{row} | {column}": [", ".join(own)] for (row, column), own in cells.items()}
        print_table(["Case", "Sample", "% of the samples"], rows)


if __name__ == "__main__":
    main()
