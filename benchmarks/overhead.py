"""Where does a whole evaluation's time go, and does its memory grow?

    python benchmarks/overhead.py --data COCO [--victim SPEC] [--attack SPEC] [--limit N] [--out DIR]

It times the passes through the model, forward and backward, inside one run that saves its images and writes its report.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch

import art_od
from art_od.estimators.query import Query
from art_od.run.inputs import DEFAULT_ATTACK, DEFAULT_VICTIM
from art_od.run.workers.worker import Worker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--victim", default=DEFAULT_VICTIM)
    parser.add_argument("--attack", default=DEFAULT_ATTACK)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--out")
    arguments = parser.parse_args()
    passes = []
    peaks = []
    attack = Worker.attack

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = function(*args, **kwargs)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            passes.append(time.perf_counter() - started)
            return result

        return run

    def watched(*args: Any) -> Any:
        result = attack(*args)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
        return result

    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(Query, "_ask", timed(Query._ask)),
        patch.object(torch.autograd, "grad", timed(torch.autograd.grad)),
        patch.object(Worker, "attack", watched),
    ):
        evaluate, started = art_od.evaluate, time.perf_counter()
        settings: dict[str, Any] = {"limit": arguments.limit, "save_images": True, "out": arguments.out or scratch}
        (row,) = evaluate(
            arguments.victim, arguments.attack, arguments.data, precision=arguments.precision, **settings
        ).requested
        whole = time.perf_counter() - started
    print(f"{row['images']} images in {whole:.0f} s, {1 - sum(passes) / whole:.1%} of it outside the model's passes")
    for quarter in range(1, 5):
        print(f"peak memory after {quarter}/4 of the run: {peaks[(len(peaks) * quarter - 1) // 4]:.2f} GB")


if __name__ == "__main__":
    main()
