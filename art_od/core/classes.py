"""Matching classes by name, since every model and data set numbers them its own way."""

import unicodedata
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from art_od.core.errors import unknown_name

_SYNONYMS = {
    "aeroplane": "airplane",
    "doughnut": "donut",
    "fridge": "refrigerator",
    "hairdryer": "hairdrier",
    "mobilephone": "cellphone",
    "motorbike": "motorcycle",
    "pedestrian": "person",
    "sofa": "couch",
    "television": "tv",
    "tvmonitor": "tv",
}
_PLACEHOLDERS = {"", "n/a", "__background__"}


def is_placeholder(name: str) -> bool:
    """Whether `name` only fills a gap in a model's numbering."""
    return name.strip().casefold() in _PLACEHOLDERS


def real_classes(names: Sequence[str]) -> Tensor:
    """Which labels are not placeholders."""
    return torch.tensor([not is_placeholder(name) for name in names])


def plain_spelling(name: str) -> str:
    """`name` without the case, spaces, hyphens and underscores in which spellings differ."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(character for character in folded if not character.isspace() and character not in "-_")


def _meaning(name: str) -> str:
    return _SYNONYMS.get(plain_spelling(name), plain_spelling(name))


def find_class(name: str, names: Sequence[str]) -> int:
    """The index of the closest spelling of `name` among `names`, or an error."""
    label = int(match_classes([name], names)[0])
    if label < 0:
        raise unknown_name("class", name, (known for known in names if not is_placeholder(known)))
    return label


def match_classes(source: Sequence[str], target: Sequence[str], overrides: Mapping[str, str] | None = None) -> Tensor:
    """For each label of `source`, the label of `target` with the same meaning, or -1.

    The same name wins over another spelling, and that over a synonym. `overrides` maps source to target names.
    """
    table = torch.full((len(source),), -1)
    for key in (_meaning, plain_spelling, str):
        labels = {key(name): label for label, name in reversed(list(enumerate(target))) if not is_placeholder(name)}
        for label, name in enumerate(source):
            if key(name) in labels:
                table[label] = labels[key(name)]
    for source_name, target_name in (overrides or {}).items():
        table[find_class(source_name, source)] = find_class(target_name, target)
    return table


def scored_as(detector: Sequence[str], data: Sequence[str], overrides: Mapping[str, str] | None = None) -> Tensor:
    """`match_classes` for detections. A detector that has both `K` and `k` does not find the data's `k` with `K`."""
    table, given = match_classes(detector, data, overrides), {find_class(name, detector) for name in overrides or ()}
    for label, own in enumerate(table.tolist()):
        name, theirs = detector[label], data[own] if own >= 0 else ""
        if (
            name != theirs
            and theirs in detector
            and plain_spelling(name) == plain_spelling(theirs)
            and label not in given
        ):
            table[label] = -1
    return table
