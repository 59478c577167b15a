"""How far does each false defence raise the breaking point?

python benchmarks/false_defences.py --victim SPEC --data PATH [--limit 32] [--attack auto] [NAME...]
"""

import argparse

import art_od
from art_od.testing import FALSE_DEFENCES, false_defence_gains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FALSE_DEFENCES))
    parser.add_argument("--victim", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--limit", type=int, default=32)
    parser.add_argument("--attack", default="auto")
    arguments = parser.parse_args()
    data = art_od.load_dataset(arguments.data).select(range(arguments.limit))
    detector = art_od.load_detector(arguments.victim)
    for gain in false_defence_gains(arguments.attack, detector, data, names=arguments.names):
        ratio = "" if gain.ratio is None else f"{gain.ratio:.2f}"
        print(f"| `{gain.name}` | {ratio} | {'; '.join(gain.warnings)} |", flush=True)


if __name__ == "__main__":
    main()
