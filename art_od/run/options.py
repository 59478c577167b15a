"""The options of a run. The command line and the Python functions both take theirs from here."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from art_od.core.errors import UsageError, unknown_name
from art_od.core.options import DATA, MODELS, OUTPUT, SPEED, Option, listed, option
from art_od.core.settings import Count, Seed, Share, checked

if TYPE_CHECKING:  # `art-od --help` reads this module, and must not wait for torch.
    from art_od.run.inputs import Data, Defences


def _class_pairs(pairs: list[str]) -> dict[str, str]:
    table: dict[str, str] = {}
    for pair in pairs:
        model, sign, data = pair.partition("=")
        if not sign:
            raise UsageError(f"--class-map takes MODEL_CLASS=DATA_CLASS, not {pair!r}")
        if table.setdefault(model.strip(), data.strip()) != data.strip():
            raise UsageError(f"--class-map pairs {model.strip()} with two classes; it can have one")
    return table


@dataclass(frozen=True, kw_only=True, eq=False)
class RunOptions:
    defences: Defences = option(
        (), Option("A defence in front of the detectors. May be repeated.", MODELS, list[str], "SPEC", "--defence")
    )
    train_data: Data = option(None, Option("Other images, for attacks and alarms that learn first.", DATA, str, "PATH"))
    class_map: Mapping[str, str] | None = option(
        None,
        Option("Pair a detector's class with one of the data's.", DATA, list[str], "MODEL=DATA", parse=_class_pairs),
    )
    classes: str | Sequence[str] | None = option(
        None, Option("Attack and score only these, such as person,car.", DATA, list[str], "NAMES", parse=listed)
    )
    confidence: float | None = option(
        None, Option("The deployed threshold, for recall, precision and false alarms.", DATA, float, "SCORE")
    )
    tags: str | os.PathLike[str] | None = option(
        None, Option("A table with a file name in its first column, and a column for each tag.", DATA, Path, "FILE.csv")
    )
    max_detections: int = option(
        100, Option("Score up to N detections an image; only 100 is standard.", DATA, int, "N")
    )
    limit: int | None = option(None, Option("Use the first N images in id order.", DATA, int, "N"))
    skip_bad_images: bool = option(False, Option("Leave out and list images that cannot be used.", DATA, bool))
    seed: int = option(0, Option("Fixes every random draw.", DATA, int, "N"))
    device: str = option("auto", Option("auto is CUDA where present, then MPS, then the CPU.", SPEED, str))
    precision: str = option(
        "auto", Option("auto lets attacks use bfloat16 where the hardware has it; float32 does not.", SPEED, str)
    )
    acceleration: bool = option(
        True, Option("Attack the model itself, and not its accelerated copy.", SPEED, bool, flag="--no-acceleration")
    )
    batch_size: int | None = option(
        None, Option("Images in one pass; by default 1 on the CPU, and elsewhere as many as fit.", SPEED, int, "N")
    )
    workers: int | None = option(None, Option("Run N workers on Ray: one a GPU, or on CPU cores.", SPEED, int, "N"))
    ray_address: str | None = option(
        None, Option("Join this Ray cluster instead of starting one.", SPEED, str, "HOST:PORT")
    )
    save_images: bool = option(False, Option("Keep each attacked image as a PNG.", OUTPUT, bool))
    out: str | os.PathLike[str] | None = option(
        None, Option("The run folder; by default one under runs/. It resumes.", OUTPUT, Path, "DIR")
    )
    debug: bool = option(False, Option("Show tracebacks on the screen too.", OUTPUT, bool))
    progress: bool = False
    """Whether to show progress bars, as the command line always does."""

    def __post_init__(self) -> None:
        from art_od.estimators.detector import PRECISIONS

        if self.precision not in PRECISIONS:
            raise unknown_name("precision", self.precision, PRECISIONS)
        if self.seed < 0:
            raise UsageError(f"--seed must not be negative, and is {self.seed}")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers must be at least 1, not {self.workers}")
        if self.save_images and self.out is None:
            raise UsageError("save_images needs out, the folder to save them in")
        if self.classes is not None and not self.chosen_classes:
            raise UsageError("--classes takes names such as person,car; leave it out for all")
        plain_values = {
            "seed": checked("seed", int(self.seed), Seed),
            "confidence": checked("--confidence", self.confidence, Share | None),
            "batch_size": checked("--batch-size", self.batch_size, Count | None),
            "device": str(self.device),
        }
        for name, value in plain_values.items():
            object.__setattr__(self, name, value)

    @property
    def chosen_classes(self) -> list[str]:
        """Those to attack and score; none stands for all."""
        if isinstance(self.classes, str):
            return listed(self.classes)
        return [name.strip() for name in self.classes or () if name.strip()]

    @property
    def uses_ray(self) -> bool:
        return self.ray_address is not None or self.workers not in (None, 1)
