"""A commented file of requirements to start from, with the user's own classes and tags."""

import json
import os
import textwrap
from collections import Counter
from pathlib import Path

from art_od.analyses.slices.measure import MOST_VALUES
from art_od.core.classes import is_placeholder
from art_od.core.errors import UsageError, abridged
from art_od.core.files import write_atomically
from art_od.datasets.base import Dataset, spread
from art_od.datasets.tags import values_by_name
from art_od.registry.loading import load_detector
from art_od.run.conditions import DataTags
from art_od.run.inputs import Data, as_dataset

_MOST_LISTED = 100
_START = """\
# What the detector must do. The limits below are only examples, so set your own. Then run:
#   art-od verify THIS_FILE --victim SPEC --data PATH
#
# measure:  recall, precision, false_alarms (an image), pooled_ap50 or breaking_point
# limit:    at_least, at_most, or keeps (a percentage of the figure without the threat)
# sizes:    small (under 32x32 pixels), medium, large (over 96x96)
# under:    {{corruption: NAME, severity: 1 to 5}}, or {{attack: auto, rms: 0.125}}; see `art-od list`
{known}
format: 1
title: Requirements
confidence: {confidence:g}  # The score threshold that is deployed.
requirements:
"""
_ABSOLUTE = """\
  - name: Most objects are found
    measure: recall
    classes: [{first_class}]
    sizes: [medium, large]
    at_least: 60

  - name: False alarms are rare
    measure: false_alarms
    at_most: 1

"""
_TAGGED = """\
  - name: They are found in one condition too
    measure: recall
    where: {{{name}: {value}}}
    at_least: 50

"""
_RELATIVE = """\
  - name: Low light costs little
    measure: recall
    under: {corruption: low_light, severity: 2}
    keeps: 70

  # This needs a detector that gives gradients, as an ONNX file does.
  # - name: A faint attack costs little
  #   measure: recall
  #   under: {attack: auto, rms: 0.0625}
  #   keeps: 50
"""


def write_starter(
    path: Path, data: Data, *, victim: str | None, tags: str | os.PathLike[str] | None, confidence: float | None
) -> None:
    """The `victim` gives the classes of data without annotations, and a threshold."""
    if path.exists():
        raise UsageError(f"{path}: this file exists already; name another")
    dataset = as_dataset(data)
    detector = load_detector(victim, device="cpu") if victim else None
    classes = _commonest_first(dataset) if dataset.annotated else list(detector.class_names if detector else ())
    classes = [name for name in classes if not is_placeholder(name)]
    values = values_by_name(DataTags(dataset, tags).by_id.values())
    known = [f"classes:  {abridged(list(map(_quoted, classes)), _MOST_LISTED)}"] if classes else []
    known += [f"where:    {_quoted(name)}: {abridged(list(map(_quoted, own)))}" for name, own in values.items()]
    if not values:
        known.append("where:    the data has no tags; --tags reads a table of them")
    comments = [textwrap.fill(each, 118, initial_indent="# ", subsequent_indent="#" + " " * 11) for each in known]
    text = _START.format(
        known="\n".join(comments) + "\n", confidence=confidence or (detector.confidence if detector else 0.5)
    )
    if dataset.annotated and classes:
        text += _ABSOLUTE.format(first_class=_quoted(classes[0]))
        conditions = [name for name, own in values.items() if 1 < len(own) <= MOST_VALUES]
        if conditions:
            text += _TAGGED.format(name=_quoted(conditions[0]), value=_quoted(values[conditions[0]][0]))
    write_atomically(path, text + _RELATIVE)


def _commonest_first(dataset: Dataset) -> list[str]:
    counts = Counter(
        label for record in spread(dataset.records) if record.truth for label in record.truth.labels.tolist()
    )
    labels = sorted(range(len(dataset.class_names)), key=lambda label: -counts[label])
    return [dataset.class_names[label] for label in labels]


def _quoted(text: str) -> str:
    """As it can be typed in YAML."""
    if text.replace(" ", "").replace("_", "").isalnum() and text == text.strip():
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
