"""How often does a requirement pass whose true figure is just beyond its limit, and is a shuffled tag named as weak?

python -m benchmarks.requirements FOLDER [--samples 1000]

FOLDER is what `make_populations.py` wrote. The figure of all its images is taken as the true one.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from art_od.analyses.slices.measure import Confident, tag_slices
from art_od.analyses.slices.search import search
from art_od.analyses.verification.figures import decide
from art_od.analyses.verification.requirements import Requirement
from art_od.metrics.pooled import Matches, match_images
from benchmarks.populations import Population, print_table, read_population

_CONFIDENCE = 0.4
_IMAGES = (30, 100)
_SHUFFLES = 100


class Case(NamedTuple):
    kind: str
    requirement: Requirement
    clean: Matches
    changed: Matches

    def passes(self, images: np.ndarray) -> bool:
        clean, changed = self.clean.of_images(images), self.changed.of_images(images)
        has_objects = np.flatnonzero(clean.objects_per_image())
        if self.requirement.measure == "recall":  # As `verify`, which leaves the others out.
            clean, changed = clean.of_images(has_objects), changed.of_images(has_objects)
        return bool(len(has_objects)) and decide(self.requirement, clean, changed, None, _CONFIDENCE).passes


def cases(population: Population) -> Iterator[Case]:
    truths = population.truths
    labels, counts = np.unique(np.concatenate([each.labels for each in truths]), return_counts=True)
    first, _, third = labels[np.argsort(-counts)[:3]].tolist()
    slices = {"all": ([], ()), "commonest class": ([first], ()), "its large objects": ([first], ("large",))}
    slices |= {"third class": ([third], ()), "small objects": ([], ("small",))}
    corrupted = next(iter(population.corrupted.values()))
    for name, (classes, sizes) in slices.items():
        sides = [match_images(truths, found, 100, sizes) for found in (population.clean, corrupted)]
        clean, changed = (each.of_classes(classes) if classes else each for each in sides)
        asked = [(measure, "at_least", clean) for measure in ("recall", "precision", "pooled_ap50")]
        asked += [("false_alarms", "at_most", clean), ("recall", "keeps", changed), ("pooled_ap50", "keeps", changed)]
        for measure, limit, judged in asked:
            if measure != "pooled_ap50":  # Only for speed.
                clean_part, judged = clean.above(_CONFIDENCE), judged.above(_CONFIDENCE)
            else:
                clean_part = clean
            own = Requirement.model_validate({"name": name, "measure": measure, limit: 1})
            true = decide(own, clean_part, judged, None, _CONFIDENCE).estimate
            if true:
                beyond = true.value + (-1e-6 if limit == "at_most" else 1e-6)
                yield Case(f"{measure}, {limit}; {name}", own.model_copy(update={limit: beyond}), clean_part, judged)


def named_by_chance(population: Population, random: np.random.Generator) -> int:
    """In how many searches one of four random tags, with 2 to 20 values, is named."""
    confident = Confident(population.truths, population.clean, _CONFIDENCE, 100)
    names = [str(label) for label in range(1 + max(confident.matches.labels()))]
    named = 0
    for _ in range(_SHUFFLES):
        tags = [{f"of {count}": str(random.integers(count)) for count in (2, 4, 10, 20)} for _ in population.truths]
        named += any(each.slice.kind == "tag" for each in search(confident, names, tag_slices(tags), None).weak)
    return named


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    passed: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for population in map(read_population, sorted(arguments.folder.glob("*.npz"))):
        print(f"{population.name}: a random tag is named in {named_by_chance(population, random)} of {_SHUFFLES}")
        for case in cases(population):
            for count in _IMAGES:
                samples = random.integers(len(population.truths), size=(arguments.samples, count))
                passed[case.kind][count].append(100 * float(np.mean([case.passes(each) for each in samples])))
    cells = {
        kind: [" ".join(f"{each:.1f}" for each in own[count]) for count in _IMAGES] for kind, own in passed.items()
    }
    print_table(["Wrong passes %, for each detector", *(f"{count} images" for count in _IMAGES)], cells)


if __name__ == "__main__":
    main()
