"""How often does `compare --fail-if-worse 0` fail between runs that differ only in their seed?

python benchmarks/gate.py --data COCO --victim SPEC [--limit N] [--seeds 15]
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import art_od


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--victim", required=True)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--seeds", type=int, default=15)
    arguments = parser.parse_args()
    # Both attacks start from random noise, and one query leaves enough AP for chance to move.
    attacks, protocol = ["noise", "tog-untargeted"], art_od.Protocol(queries=1)
    with tempfile.TemporaryDirectory() as scratch:
        runs = [Path(scratch, str(seed)) for seed in range(arguments.seeds)]
        for seed, run in enumerate(runs):
            art_od.evaluate(
                arguments.victim, attacks, arguments.data, limit=arguments.limit, protocol=protocol, seed=seed, out=run
            )
        results = [art_od.compare(old, new, fail_if_worse=0) for old, new in itertools.combinations(runs, 2)]
    failed = sum(bool(each.failed) for each in results)
    reversed_ = sum(any(own["real"] and own["difference"] > 0 for own in each.differences) for each in results)
    largest = max(abs(own["difference"]) for each in results for own in each.differences)
    print(f"{failed} of {len(results)} pairs fail, and {reversed_} would the other way round")
    print(f"the largest difference is {largest:.1f} points")


if __name__ == "__main__":
    main()
