"""Attacks that need proposals or much training, and adversarial fine-tuning, on the tests' Faster R-CNN of shapes.

    python -m benchmarks.two_stage

Drawn shapes give as many training images as an attack wants, at a hundredth of the cost of photographs.
"""

import tempfile
from importlib import import_module
from pathlib import Path

import art_od
from art_od.analyses.evaluation.tables import scores_table
from art_od.analyses.folder.measure import FolderFigures
from art_od.defences import adversarial_fine_tuning
from art_od.report.terminal import print_table
from art_od.results.store import open_store

ATTACKS = [
    "sign-noise",
    "auto",
    "r-ap",
    "cap",
    "g-uap,epochs=5",
    "u-dos,epochs=5",
    "tog-universal,epochs=5",
    "uea,size=48,width=8,epochs=1,steps=3,learning_rate=0.002",
]


def print_scores(result: art_od.Result) -> None:
    assert result.out
    with open_store(result.out) as store:
        print_table(scores_table(FolderFigures.read(store).rows))


def main() -> None:
    shapes = import_module("tests.shapes")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        victim = shapes.trained()
        data, training = shapes.dataset(folder, range(48)), shapes.dataset(folder, range(100, 300))
        print_scores(art_od.evaluate(victim, ATTACKS, data, train_data=training, out=folder / "attacks"))
        hardened = adversarial_fine_tuning(
            victim, training, method="both", keep=0, eps=6 / 255, steps=200, batch=2, learning_rate=1e-3
        )
        protocol = art_od.Protocol(epsilon=6)
        print_scores(art_od.evaluate([victim, hardened], "auto", data, protocol=protocol, out=folder / "hardened"))


if __name__ == "__main__":
    main()
