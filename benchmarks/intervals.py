"""How often does each kind of 95 % interval hold the true figure?

python -m benchmarks.intervals FOLDER [--images 16 50 100] [--samples 1000]

FOLDER holds what `make_populations.py` stored. Images are drawn from it with replacement, so the true figure is that
of all its images. A sample that gives no interval is not counted.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from art_od.core.detections import Detections
from art_od.metrics.estimate import Estimate, Figure, difference, drop, estimate, kept, mean, rate
from art_od.metrics.ladder import Curve
from art_od.metrics.outcomes import count_fates
from art_od.metrics.pooled import Matches, false_alarms, match_images, pooled_ap50, precision, recall
from benchmarks.populations import Population, print_table, read_pairs, slightly_changed

CONFIDENCE = 0.4
WEAK_RUNG = -1
STRONG_RUNG = 1
FRAMES_A_CLIP = 4
RATES = {"recall": recall, "precision": precision, "false alarms": false_alarms}

Estimates = Iterator[tuple[str, Estimate | None]]
Measure = Callable[[np.ndarray], Estimates]
"""Gives named estimates of the chosen images."""


@dataclass(frozen=True)
class Model:
    """The matches of a population."""

    clean: Matches
    attacked: dict[int, Matches]
    corrupted: list[Matches]

    @classmethod
    def of(cls, population: Population, change: Callable[[list[Detections]], list[Detections]] = list) -> "Model":
        def matched(found: list[Detections]) -> Matches:
            return match_images(population.truths, change(found))

        attacked = {rung: matched(found) for rung, found in population.attacked.items()}
        return cls(matched(population.clean), attacked, [matched(each) for each in population.corrupted.values()])

    def curve(self, images: np.ndarray) -> Curve:
        attacked = {rung: each.of_images(images) for rung, each in self.attacked.items()}
        return Curve.measured(self.clean.of_images(images), attacked)

    def corrupted_ap50(self, images: np.ndarray) -> list[Figure]:
        return [pooled_ap50(each.of_images(images)) for each in self.corrupted]


def of_whole_set(model: Model, other: Model, copy: Model) -> Measure:
    """Pooled AP50, and all that is made of it."""

    def measure(images: np.ndarray) -> Estimates:
        curve = model.curve(images)
        clean = curve.clean
        yield "Pooled AP50", estimate(clean)
        for name, rung in (("weak", WEAK_RUNG), ("strong", STRONG_RUNG)):
            attacked = pooled_ap50(model.attacked[rung].of_images(images))
            yield f"Pooled AP50 under a {name} attack", estimate(attacked)
            yield f"Drop under a {name} attack", estimate(drop(attacked, clean))
        corrupted = model.corrupted_ap50(images)
        yield "Drop under a mild corruption", estimate(drop(corrupted[0], clean))
        yield "Mean under corruptions (mPC)", estimate(mean(corrupted))
        share_kept = kept(mean(corrupted), clean)
        yield "Share kept under corruptions (rPC)", estimate(share_kept)
        yield "Breaking point", curve.breaking_point()
        for name, second in (("another detector", other), ("a changed copy", copy)):
            theirs = second.curve(images)
            yield f"Difference in pooled AP50 from {name}", estimate(difference(clean, theirs.clean))
            their_share = kept(mean(second.corrupted_ap50(images)), theirs.clean)
            yield f"Difference in rPC from {name}", estimate(difference(share_kept, their_share))
            yield f"Ratio of the breaking point to that of {name}", curve.ratio_to(theirs)

    return measure


def at_confidence(model: Model, other: Model, copy: Model) -> Measure:
    """Recall, precision and false alarms."""
    confident = [each.above(CONFIDENCE) for each in (model.clean, other.clean, copy.clean, model.attacked[WEAK_RUNG])]

    def measure(images: np.ndarray) -> Estimates:
        own, others, copied, attacked = (each.of_images(images) for each in confident)
        for name, of in RATES.items():
            yield name.capitalize(), estimate(of(own))
            yield f"Difference in {name} from another detector", estimate(difference(of(own), of(others)))
            yield f"Difference in {name} from a changed copy", estimate(difference(of(own), of(copied)))
        yield "Share of recall kept under a weak attack", estimate(kept(recall(attacked), recall(own)))

    return measure


def of_one_class(model: Model, other: Model, rank: int, name: str) -> Measure:
    """Figures of the class that has this `rank`, from 0, by its number of objects."""
    label = int(np.argsort(-np.bincount(model.clean.object_label), kind="stable")[rank])
    matches = [each.of_classes([label]) for each in (model.clean, other.clean, model.attacked[WEAK_RUNG])]

    def measure(images: np.ndarray) -> Estimates:
        clean, others, attacked = (pooled_ap50(each.of_images(images)) for each in matches)
        yield f"{name}: AP50", estimate(clean)
        yield f"{name}: drop under a weak attack", estimate(drop(attacked, clean))
        yield f"{name}: difference from another detector", estimate(difference(clean, others))

    return measure


def of_fates(population: Population) -> Measure:
    """Rates of objects that vanish. The attacks at three rungs stand for three placements of a patch in one image."""
    rungs = (WEAK_RUNG - 1, WEAK_RUNG, WEAK_RUNG + 1)
    vanished = np.zeros((len(population.truths), len(rungs)))
    found = np.zeros_like(vanished)
    for image, placement in np.ndindex(vanished.shape):
        clean = population.clean[image].above(CONFIDENCE)
        attacked = population.attacked[rungs[placement]][image].above(CONFIDENCE)
        fates = count_fates(clean, attacked, population.truths[image])
        vanished[image, placement] = fates["vanished"]
        found[image, placement] = sum(fates.values()) - fates["invented"]

    def measure(images: np.ndarray) -> Estimates:
        lost = vanished[images]
        before = found[images]
        yield "Objects that vanish", estimate(rate(lost[:, 1], before[:, 1]))
        yield "Images fooled", estimate(rate(lost[:, 1] > 0, before[:, 1] > 0))
        units = np.repeat(np.arange(len(images)), len(rungs))
        yield "Objects that vanish, with three placements an image", estimate(rate(lost.ravel(), before.ravel(), units))
        yield "Placements that fool, three an image", estimate(rate(lost.ravel() > 0, before.ravel() > 0, units))

    return measure


def of_clips(population: Population) -> Measure:
    """Each image becomes a clip of one to seven frames, which are that image, clean or corrupted at random."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 2 * FRAMES_A_CLIP, len(population.truths))
    clip_of_frame = np.repeat(np.arange(len(lengths)), lengths)
    frames_of_clip = np.split(np.arange(lengths.sum()), lengths.cumsum()[:-1])

    def filmed(*versions: list[Detections]) -> Matches:
        found = [versions[random.integers(len(versions))][clip] for clip in clip_of_frame]
        return match_images([population.truths[clip] for clip in clip_of_frame], found)

    clean = filmed(population.clean, *population.corrupted.values())
    attacked = filmed(population.attacked[WEAK_RUNG], population.attacked[WEAK_RUNG + 1])

    def measure(clips: np.ndarray) -> Estimates:
        frames = np.concatenate([frames_of_clip[each] for each in clips])
        units = np.repeat(np.arange(len(clips)), lengths[clips])
        matches = clean.of_images(frames)
        before = pooled_ap50(matches, units)
        after = pooled_ap50(attacked.of_images(frames), units)
        yield "Clips: pooled AP50", estimate(before)
        yield "Clips: drop", estimate(drop(after, before))
        yield "Clips: paired difference", estimate(difference(after, before))
        yield "Clips: recall", estimate(recall(matches.above(CONFIDENCE), units))

    return measure


def measures(population: Population, other: Population) -> list[tuple[Measure, int]]:
    """Every kind of interval. With each measure comes the mean number of images in one of the units that it draws."""
    models = Model.of(population), Model.of(other), Model.of(population, slightly_changed)
    return [
        (of_whole_set(*models), 1),
        (at_confidence(*models), 1),
        (of_one_class(*models[:2], 0, "Most common class"), 1),
        (of_one_class(*models[:2], 2, "Third most common class"), 1),
        (of_fates(population), 1),
        (of_clips(population), FRAMES_A_CLIP),
    ]


def coverage(measure: Measure, population_size: int, size: int, samples: int) -> dict[str, float]:
    """For each estimate, the percentage of its intervals that hold the true figure."""
    truths = {name: each.value for name, each in measure(np.arange(population_size)) if each}
    random = np.random.default_rng(size)
    held: Mapping[str, list[bool]] = {name: [] for name in truths}
    for _ in range(samples):
        for name, found in measure(random.integers(population_size, size=size)):
            if found and found.interval:
                held[name].append(found.interval[0] <= truths[name] <= found.interval[1])
    return {name: 100 * float(np.mean(own)) for name, own in held.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[16, 50, 100])
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    cells: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    pairs = read_pairs(arguments.folder)
    for population, other in pairs:
        for measure, images_a_unit in measures(population, other):
            for images in arguments.images:
                found = coverage(measure, len(population.truths), images // images_a_unit, arguments.samples)
                for name, percent in found.items():
                    cells[name][images].append(f"{percent:.1f}")
    print(f"Each cell: {', '.join(population.name for population, _ in pairs)}\n")
    header = ["Interval", *(f"{images} images" for images in arguments.images)]
    print_table(header, {name: [", ".join(each) for each in own.values()] for name, own in cells.items()})


if __name__ == "__main__":
    main()
