"""`check`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from art_od.analyses.check import MOST_IMAGES
from art_od.analyses.check.measure import examine
from art_od.analyses.check.present import Checkup, as_png, present
from art_od.core.artefacts import FilePath
from art_od.core.files import write_atomically
from art_od.datasets.spellings import merged
from art_od.run.inputs import Data, Victim, as_dataset
from art_od.run.options import RunOptions
from art_od.run.trials import Named
from art_od.run.workers.models import load_for_protocol


def check(
    victim: Victim,
    data: Data = None,
    *,
    classes: str | Sequence[str] | None = None,
    class_map: Mapping[str, str] | None = None,
    limit: int = MOST_IMAGES,
    device: str = RunOptions.device,
    out: FilePath | None = None,
) -> Checkup:
    """Try a detector on up to `limit` images, fewer if it is slow, and look for the usual mistakes in loading it.

    The result has `facts` to show, `problems`, which name the option that would help, the clean `ap50` if the data has
    annotations, and the path of a `picture` with its boxes if `out` names a folder. `classes` and `class_map` are
    those of `evaluate`.
    """
    options = RunOptions(classes=classes, class_map=class_map)
    with torch.inference_mode(False):
        dataset = as_dataset(data, limit)
        detector = load_for_protocol(Named.of(victim), dataset.class_names, device)
        examination = examine(detector, merged(dataset, detector.class_names), options)
    picture = None
    if out is not None:
        picture = Path(out, "check.png")
        write_atomically(picture, as_png(examination))
    return present(examination, picture)
