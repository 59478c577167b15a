"""Is the newest `auto` anywhere weaker than the first?

python benchmarks/versions.py --data COCO --victim SPEC [--limit N] [--budget QUERIES,LEVELS]...
"""

import argparse

import art_od


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--victim", required=True)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--budget", action="append")
    arguments = parser.parse_args()
    for budget in arguments.budget or ["10,1", "2,1", "2,10"]:
        queries, levels = map(int, budget.split(","))
        protocol = art_od.Protocol(queries=queries, epsilon=levels)
        attacks = ["auto,version=1", "auto"]
        for row in art_od.evaluate(
            arguments.victim, attacks, arguments.data, limit=arguments.limit, protocol=protocol
        ).rows:
            left = f"{row['adversarial']['ap50']:.2f} of {row['clean']['ap50']:.1f} left"
            print(
                f"{row['attack_version']}, {queries} at {levels}/255: {left} after {row['queries_mean']:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
