"""Do the audit's two shortcuts keep its figures right? The rows of the run folders stand for whole populations.

python -m benchmarks.audit_design RUN_FOLDER... [--samples 500]

For each attack, and each family of corruptions at mixed severities, it gives the coverage of the interval on as many
images as the audit's rule asks for. For all five severities, it sets the share kept at mixed ones beside the full one.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from art_od.analyses.audit.samples import FIRST_SAMPLE, WIDEST, WIDEST_KEPT, images_needed
from art_od.analyses.corruptions.measure import CorruptionMeans, corruption_means
from art_od.analyses.evaluation.measure import ScoredRow, scored_rows
from art_od.core.grouping import grouped
from art_od.metrics.estimate import Estimate, Figure, drop, estimate, kept, mean
from art_od.metrics.pooled import pooled_ap50
from art_od.results.detections import RowDetections
from art_od.results.row import read_rows
from art_od.results.store import open_store
from art_od.threats.corruption import mixed_severity

_MOST_IMAGES = 500


def by_the_rule(measure: Callable[[np.ndarray], Figure], drawn: np.ndarray, widest: float) -> Estimate:
    """What `measure` gives on as many of the `drawn` images as an audit would take."""
    count = FIRST_SAMPLE
    while True:
        found = estimate(measure(drawn[:count]))
        assert found
        needed = min(len(drawn), images_needed(count, [found.interval], widest))
        if needed == count:
            return found
        count = needed


def coverage_by_the_rule(
    rows: Sequence[ScoredRow], share: Callable[[Figure, Figure], Figure], widest: float, samples: int
) -> str:
    """Of the `share`, such as the drop, that the mean of `rows` has of their clean figure."""
    clean = RowDetections(rows[0]).matches(clean=True)
    changed = [RowDetections(row).matches(clean=False) for row in rows]

    def measure(images: np.ndarray) -> Figure:
        scores = [pooled_ap50(each.of_images(images)) for each in changed]
        return share(mean(scores), pooled_ap50(clean.of_images(images)))

    truth = measure(np.arange(clean.images)).value
    draws = np.random.default_rng(0).integers(clean.images, size=(samples, _MOST_IMAGES))
    found = [by_the_rule(measure, drawn, widest) for drawn in draws]
    images = np.mean([own.images for own in found])
    return f"{truth:.1f} is covered in {coverage(found, truth):.1f} %, on {images:.0f} images"


def coverage(estimates: Sequence[Estimate], truth: float) -> float:
    return 100 * float(np.mean([own.interval[0] <= truth <= own.interval[1] for own in estimates if own.interval]))


def resampled(means: CorruptionMeans, samples: int, random: np.random.Generator) -> dict[str, list[Estimate]]:
    """The share kept at mixed severities and at all, on the same draws of as many images as the rows have."""
    clean = RowDetections(means.rows[0]).matches(clean=True)
    kinds = {
        own[0].limits.corruption or "": {row.limits.severity: RowDetections(row).matches(clean=False) for row in own}
        for own in grouped(means.rows, lambda row: row.limits.corruption)
    }
    estimates: dict[str, list[Estimate]] = {"mixed": [], "all": []}
    for _ in range(samples):
        images = random.integers(clean.images, size=clean.images)
        draws = random.integers(2**31, size=clean.images).tolist()
        figures: dict[str, list[Figure]] = {"mixed": [], "all": []}
        for kind, by_severity in kinds.items():
            severities = np.array([mixed_severity(kind, draw) for draw in draws])
            mixed = by_severity[1].of_images(images)
            for severity, matches in by_severity.items():
                drawn = matches.of_images(images)
                mixed = mixed.substituted(severities == severity, drawn)
                figures["all"].append(pooled_ap50(drawn))
            figures["mixed"].append(pooled_ap50(mixed))
        for design, own in figures.items():
            found = estimate(kept(mean(own), pooled_ap50(clean.of_images(images))))
            assert found
            estimates[design].append(found)
    return estimates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--samples", type=int, default=500)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    for folder in arguments.folders:
        with open_store(folder) as store:
            rows = [row for row in scored_rows(read_rows(store)) if row.drop is not None]
            for row in (row for row in rows if not row.limits.corruption):
                text = coverage_by_the_rule([row], drop, WIDEST, arguments.samples)
                print(f"{row.victim}, {row.attack}, {row.threat.label}: a drop of {text}")
            for means in (each for each in corruption_means(rows) if each.is_mixed):
                text = coverage_by_the_rule(means.rows, kept, WIDEST_KEPT, arguments.samples)
                print(f"{means.rows[0].victim}, {means.family}: a share kept of {text}")
            for means in (each for each in corruption_means(rows) if each.kept and not each.is_mixed):
                assert means.kept
                full = means.kept.value
                print(f"{means.rows[0].victim}, {means.family}: {full:.1f} % is kept in full")
                for design, found in resampled(means, arguments.samples, random).items():
                    average = np.mean([own.value for own in found])
                    print(
                        f"  {design} severities: {average:.1f} on average, and {coverage(found, full):.1f} % cover it"
                    )


if __name__ == "__main__":
    main()
