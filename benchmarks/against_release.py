"""Runs `art-od evaluate` from this checkout and from another, in turns, and compares their figures and times.

python benchmarks/against_release.py OTHER_CHECKOUT [--rounds N] -- --victim SPEC --data PATH ...
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

FIGURES = ("clean", "adversarial", "intervals", "per_class", "outcomes", "queries_max", "linf_max", "l1", "ssim")


def run(checkout: Path, options: list[str]) -> tuple[float, list[dict[str, Any]]]:
    """The whole command's seconds, and its rows. Paths among the `options` must be absolute."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "art_od", "evaluate", *options, "--out", folder]
        own = os.pathsep.join(map(str, [checkout, *checkout.glob("plugins/*")]))
        started = time.perf_counter()
        subprocess.run(
            command, check=True, stdout=subprocess.DEVNULL, cwd=folder, env={**os.environ, "PYTHONPATH": own}
        )
        return time.perf_counter() - started, json.loads(Path(folder, "results.json").read_text())["rows"]


def has(ours: Any, theirs: Any) -> bool:
    """Whether `ours` has all of `theirs`. A later release may add figures."""
    return all(has(ours.get(key), own) for key, own in theirs.items()) if isinstance(theirs, dict) else ours == theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("options", nargs="+")
    arguments = parser.parse_intermixed_args()
    checkouts = {"other": arguments.other.resolve(), "this": Path(__file__).resolve().parents[1]}
    seconds: dict[str, list[float]] = {name: [] for name in checkouts}
    rows = {}
    for number in range(arguments.rounds):
        for name in list(checkouts)[:: -1 if number % 2 else 1]:  # Whichever goes second finds warmer caches.
            taken, rows[name] = run(checkouts[name], arguments.options)
            seconds[name].append(taken)
            print(f"{name}: {taken:.1f} s", flush=True)
    for theirs, ours in zip(rows["other"], rows["this"], strict=True):
        differing = ", ".join(name for name in FIGURES if not has(ours[name], theirs[name])) or "nothing"
        scores = f"AP50 {ours['clean']['ap50']:.2f} to {ours['adversarial']['ap50']:.2f}"
        print(f"{ours['attack']}: {scores}; differs in {differing}; {ours['warnings'] or 'no warning'}")
    print(f"this checkout takes {statistics.median(seconds['this']) / statistics.median(seconds['other']):.3f} as long")


if __name__ == "__main__":
    main()
