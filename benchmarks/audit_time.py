"""How much sooner does an audit end here than in another checkout, which is timed on only a few images?

python -m benchmarks.audit_time OTHER_CHECKOUT [--few 12] -- --victim SPEC --data PATH

The other checkout must give every image the same work, so that its time for all of them follows from its rate.
Paths must be absolute. Linux only.
"""

import argparse
from pathlib import Path

from art_od.analyses.audit.measure import PARTS
from benchmarks.against_release import THIS_CHECKOUT, run

_FEWEST = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--few", type=int, default=12)
    parser.add_argument("options", nargs="+")
    arguments = parser.parse_intermixed_args()
    command = ["audit", *arguments.options]
    other = arguments.other.resolve()
    # The difference of two runs leaves out the time to start.
    shorter, _ = run(other, [*command, "--limit", str(_FEWEST)])
    longer, _ = run(other, [*command, "--limit", str(arguments.few)])
    rate = (longer.cpu_seconds - shorter.cpu_seconds) / (arguments.few - _FEWEST)
    print(f"other: {rate:.1f} s of CPU an image", flush=True)

    cost, results = run(THIS_CHECKOUT, command)
    (card,) = results["scorecards"]
    for part in PARTS:
        print(f"{part}: {card[part]['figure']} {card[part]['interval']}, on {card[part]['images']} images")
    theirs = shorter.cpu_seconds + rate * (card["images"] - _FEWEST)
    print(f"this: {cost.seconds / 60:.1f} minutes, {cost.cpu_seconds / 60:.1f} of CPU, {cost.peak_gb:.2f} GB")
    print(f"other: {theirs / 60:.1f} minutes of CPU, which is {theirs / cost.cpu_seconds:.2f} times as long")


if __name__ == "__main__":
    main()
