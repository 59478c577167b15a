"""Runs a command from this checkout and from another, in turns, and compares their figures, times and memory.

python benchmarks/against_release.py OTHER_CHECKOUT [--command audit] [--rounds N] -- --victim SPEC --data PATH ...

Linux only.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
FIGURES = ("clean", "adversarial", "per_class", "outcomes", "queries_max", "linf_max", "l1", "ssim")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float


def run(checkout: Path, arguments: list[str]) -> tuple[Cost, dict[str, Any]]:
    """What the whole command cost, and its `results.json`. Paths among the `arguments` must be absolute."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "art_od", *arguments, "--out", folder]
        own = os.pathsep.join(map(str, [checkout, *checkout.glob("plugins/*")]))
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, cwd=folder, env={**os.environ, "PYTHONPATH": own}
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"the command failed in {checkout}")
        cost = Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)
        return cost, json.loads(Path(folder, "results.json").read_text())


def has(ours: Any, theirs: Any) -> bool:
    """Whether `ours` has all of `theirs`. A later release may add figures."""
    if isinstance(theirs, dict):
        return all(has(ours.get(key), own) for key, own in theirs.items())
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs)
    return ours == theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--command", default="evaluate", choices=["evaluate", "breaking-point", "audit"])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("options", nargs="+")
    arguments = parser.parse_intermixed_args()
    checkouts = {"other": arguments.other.resolve(), "this": THIS_CHECKOUT}
    costs: dict[str, list[Cost]] = {name: [] for name in checkouts}
    rows = {}
    for number in range(arguments.rounds):
        for name in list(checkouts)[:: -1 if number % 2 else 1]:  # Whichever goes second finds warmer caches.
            cost, results = run(checkouts[name], [arguments.command, *arguments.options])
            rows[name] = results["rows"]
            costs[name].append(cost)
            print(f"{name}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, {cost.peak_gb:.2f} GB", flush=True)
    earlier = {(row["attack"], row["threat"]): row for row in rows["other"]}
    for ours in rows["this"]:
        theirs = earlier.get((ours["attack"], ours["threat"]))
        if theirs is None:  # A search may need other rungs.
            continue
        differing = ", ".join(name for name in FIGURES if not has(ours[name], theirs[name])) or "nothing"
        scores = f"AP50 {ours['clean']['ap50']:.2f} to {ours['adversarial']['ap50']:.2f}"
        print(f"{ours['attack']}: {scores}; differs in {differing}; {ours['warnings'] or 'no warning'}")
    for field in Cost._fields:
        medians = {name: statistics.median(getattr(cost, field) for cost in own) for name, own in costs.items()}
        print(f"{field}: this checkout takes {medians['this'] / medians['other']:.3f} as much")


if __name__ == "__main__":
    main()
