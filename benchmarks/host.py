"""The host's work for an image: decoding, checking, measuring, encoding and storing, with a network that costs nothing.

python benchmarks/host.py --data COCO [--save-images]

What the coordinating thread does holds a GPU up. The rest runs in threads, and spreads over the cores.
"""

import argparse
import tempfile
import time
from typing import Any
from unittest.mock import patch

import torch

import art_od
from art_od.run.runner import Runner
from art_od.run.workers.attacker import Attacker
from art_od.run.workers.worker import Worker
from art_od.threats.linf import LInfThreat


class FindsItsCorner(art_od.Pass):
    def predictions(self) -> list[art_od.Detections]:
        return [art_od.Detections.from_dict({"boxes": [[0, 0, 9, 9]], "labels": [0]})] * len(self.images)


class Idle(art_od.Detector):
    pass_type = FindsItsCorner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--save-images", action="store_true")
    arguments = parser.parse_args()
    data, clocks = art_od.load_dataset(arguments.data), (time.thread_time, time.process_time)
    spent = {"run": [0.0, 0.0], "device": [0.0, 0.0], "checks": [0.0, 0.0]}

    def timed(function: Any, name: str) -> Any:
        def run(*args: Any, **kwargs: Any) -> Any:
            started = [clock() for clock in clocks]
            result = function(*args, **kwargs)
            spent[name] = [
                own + clock() - start for own, clock, start in zip(spent[name], clocks, started, strict=True)
            ]
            return result

        return run

    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(Runner, "run", timed(Runner.run, "run")),
        # These two are a device's work, but for the referee's check.
        patch.object(Attacker, "attack", timed(Attacker.attack, "device")),
        patch.object(Worker, "_predict", timed(Worker._predict, "device")),
        patch.object(LInfThreat, "check", timed(LInfThreat.check, "checks")),
    ):
        victim = Idle(torch.nn.Identity(), class_names=data.class_names)
        art_od.evaluate(victim, "noise", data, device="cpu", batch_size=32, out=out, save_images=arguments.save_images)
    own, whole = (1000 * (each - spent["device"][0] + spent["checks"][0]) / len(data) for each in spent["run"])
    print(f"{own:.1f} ms an image in the coordinating thread, and {whole - own:.1f} ms in others")


if __name__ == "__main__":
    main()
