"""How much lower is the breaking point with 50 queries than with 10?

python benchmarks/convergence.py --data PATH [--limit 16] SPEC...
"""

import argparse
import math

import art_od
from art_od.analyses.breaking_point.convergence import with_rival
from art_od.analyses.breaking_point.measure import Ladder, trial_at
from art_od.analyses.evaluation.measure import scored_rows
from art_od.metrics.ladder import FIRST
from art_od.run.options import RunOptions
from art_od.run.run import Run, open_run
from art_od.run.trials import Named


def enclosing(run: Run, victim: Named, rung: int, *, is_long: bool = False) -> Ladder:
    """Only the rungs around the breaking point, from `rung` on, and none for its interval."""
    rows = []
    while True:
        trial = trial_at(victim, rung, run.protocol)
        rows += scored_rows(run.rows([with_rival(trial, "auto") if is_long else trial]))
        ladder = Ladder.of(rows)
        point = ladder.curve.breaking_point() if ladder else None
        if ladder is None or point is None:
            raise art_od.UsageError(f"{victim.label} has no breaking point")
        if 0 < point.value < math.inf:
            return ladder
        rung = max(ladder.rows) + 1 if point.value else min(ladder.rows) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--limit", type=int, default=16)
    arguments = parser.parse_args()
    for victim in map(Named.of, arguments.specs):
        with open_run(arguments.data, [victim], RunOptions(limit=arguments.limit)) as run:
            curves = [enclosing(run, victim, FIRST - 1, is_long=each).curve for each in (False, True)]
        short, long = (each.nearest_measured_rms() or math.nan for each in curves)
        print(f"| {victim.label} | {short:.3f} | {long:.3f} | {short / long:.2f} |", flush=True)


if __name__ == "__main__":
    main()
