"""Attacks that need proposals or much training, and adversarial fine-tuning, on the tests' Faster R-CNN of shapes.

    python -m benchmarks.two_stage

Drawn shapes give as many training images as an attack wants, at a hundredth of the cost of photographs.
"""

import tempfile
from importlib import import_module
from pathlib import Path

import art_od
from art_od.cli.printing import print_table
from art_od.defences import adversarial_fine_tuning
from art_od.report.tables import scores_table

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


def main() -> None:
    shapes = import_module("tests.shapes")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        victim = shapes.trained(folder)
        data, training = shapes.dataset(folder, range(48)), shapes.dataset(folder, range(100, 300))
        print_table(scores_table(art_od.evaluate(victim, ATTACKS, data, train_data=training).rows))
        hardened = adversarial_fine_tuning(victim, training, eps=6 / 255, steps=200, batch=2, learning_rate=1e-3)
        protocol = art_od.Protocol(epsilon=6)
        print_table(scores_table(art_od.evaluate([victim, hardened], "auto", data, protocol=protocol).rows))


if __name__ == "__main__":
    main()
