"""Do the audit's two shortcuts keep its figures right? The rows of the run folders stand for whole populations.

python -m benchmarks.audit_design RUN_FOLDER... [--samples 500]

For each attack, it gives the coverage of a drop's interval on as many images as the audit's rule asks for. For all five
severities of a family of corruptions, it sets the share kept at mixed severities beside the full figure.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from art_od.analyses.audit.samples import needed_for_drops
from art_od.analyses.corruptions.measure import CorruptionMeans, corruption_means
from art_od.analyses.evaluation.measure import scored_rows
from art_od.core.grouping import grouped
from art_od.metrics.estimate import Estimate, drop, estimate, kept, mean
from art_od.metrics.pooled import Matches, pooled_ap50
from art_od.results.detections import RowDetections
from art_od.results.row import read_rows
from art_od.results.store import open_store
from art_od.threats.corruption import mixed_severity

_MOST_IMAGES = 500


def drop_by_the_rule(clean: Matches, attacked: Matches, random: np.random.Generator) -> Estimate:
    drawn = random.integers(clean.images, size=_MOST_IMAGES)
    count = needed_for_drops(0, [])
    while True:
        images = drawn[:count]
        found = estimate(drop(pooled_ap50(attacked.of_images(images)), pooled_ap50(clean.of_images(images))))
        assert found and found.interval
        needed = min(_MOST_IMAGES, needed_for_drops(count, [found.interval[1] - found.interval[0]]))
        if needed == count:
            return found
        count = needed


def coverage(estimates: Sequence[Estimate], truth: float) -> float:
    return 100 * float(np.mean([own.interval[0] <= truth <= own.interval[1] for own in estimates if own.interval]))


def at_mixed_severities(means: CorruptionMeans, samples: int, random: np.random.Generator) -> list[Estimate]:
    """Each is of as many images as the rows have, drawn with replacement."""
    clean = RowDetections(means.rows[0]).matches(clean=True)
    kinds = {
        own[0].limits.corruption or "": {row.limits.severity: RowDetections(row).matches(clean=False) for row in own}
        for own in grouped(means.rows, lambda row: row.limits.corruption)
    }
    estimates = []
    for _ in range(samples):
        images = random.integers(clean.images, size=clean.images)
        draws = random.integers(2**31, size=clean.images).tolist()
        figures = []
        for kind, by_severity in kinds.items():
            severities = np.array([mixed_severity(kind, draw) for draw in draws])
            mixed = by_severity[1].of_images(images)
            for severity, matches in by_severity.items():
                mixed = mixed.substituted(severities == severity, matches.of_images(images))
            figures.append(pooled_ap50(mixed))
        found = estimate(kept(mean(figures), pooled_ap50(clean.of_images(images))))
        assert found
        estimates.append(found)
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
                clean, attacked = (RowDetections(row).matches(clean=each) for each in (True, False))
                found = [drop_by_the_rule(clean, attacked, random) for _ in range(arguments.samples)]
                print(
                    f"{row.victim}, {row.attack}, {row.threat.label}: a drop of {row.drop:.1f} is covered in "
                    f"{coverage(found, row.drop or 0):.1f} %, on {np.mean([own.images for own in found]):.0f} images"
                )
            for means in (each for each in corruption_means(rows) if each.kept and not each.is_mixed):
                assert means.kept
                found = at_mixed_severities(means, arguments.samples, random)
                print(
                    f"{means.rows[0].victim}, {means.family}: {means.kept.value:.1f} % is kept in full, and "
                    f"{np.mean([own.value for own in found]):.1f} at mixed severities, which covers the full figure in "
                    f"{coverage(found, means.kept.value):.1f} %"
                )


if __name__ == "__main__":
    main()
