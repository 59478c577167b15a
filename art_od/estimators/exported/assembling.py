"""From a network and a user's options to a detector."""

import warnings
from collections.abc import Sequence

import torch

from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line
from art_od.estimators.capabilities import Candidates
from art_od.estimators.checkpoints import read_class_names
from art_od.estimators.exported.agreement import TOLERANCES, disagreement
from art_od.estimators.exported.choosing import Probe, chosen_layout, recorded_size
from art_od.estimators.exported.class_names import COCO, COCO_WITH_GAPS, assumed_names, names_in
from art_od.estimators.exported.detector import ExportedDetector
from art_od.estimators.exported.network import Network
from art_od.estimators.exported.options import Options
from art_od.estimators.exported.preparation import SETTINGS
from art_od.estimators.query import frozen


def assemble(network: Network, options: Options, *, name: str) -> ExportedDetector:
    names = names_in(network.metadata) if options.classes is None else read_class_names(options.classes)
    probe = chosen_layout(network, options, (names and len(names)) or None)
    before_nms, difference = _try_tracing(network, probe)
    notes = _assumptions(network, options, probe)
    names = _fitted(names or probe.layout.class_names, before_nms or probe.found, probe, notes)
    if options.nms is not None and isinstance(probe.found, Detections):
        raise UsageError("it chooses its detections by itself, so it cannot take nms=")
    detector = ExportedDetector(
        network,
        probe.layout,
        probe.preparation,
        layout_name=probe.name,
        class_names=names,
        nms=options.nms or probe.layout.nms,
        reads_before_nms=before_nms is not None,
    )
    if network.precision == "int8":
        notes.append("it computes in int8, so its scores may differ on another kind of processor")
    if network.no_gradient:
        notes.append(f"it serves black-box attacks only, since {network.no_gradient}")
        warnings.warn(f"{name}: {notes[-1]}", stacklevel=2)
    detector.name, detector.loading_notes, detector.twin_difference = name, tuple(notes), difference
    detector.guessed = _guessed(network, options, probe)
    return detector


def _guessed(network: Network, options: Options, probe: Probe) -> frozenset[str]:
    """The settings of the preparation that neither the user nor the file has given."""
    guessed = {name for name in SETTINGS if getattr(options, name) is None}
    if network.black_level is not None:
        guessed -= {"mean", "std"}
    if probe.layout.is_named_by_metadata():  # Another fit may score higher on some data, but is not the exporter's.
        guessed -= {"fit", "pad"}
    return frozenset(guessed)


def _assumptions(network: Network, options: Options, probe: Probe) -> list[str]:
    """Notes on what neither the user nor the file's input has said."""
    notes = []
    if options.layout is None:
        evidence = "metadata and outputs" if probe.layout.is_named_by_metadata() else "outputs"
        notes.append(f"its {evidence} fit only the layout {probe.name}, which was taken")
    has_size = options.size is not None or all(network.fixed_size) or recorded_size(network)
    if not has_size and probe.preparation.fit != "none":
        size = probe.preparation.as_options()["size"]
        if probe.preparation.fit == "shorter-side":
            size = f"a shorter side of {min(probe.preparation.size)}"
        notes.append(f"it does not fix its input's size, so {size} was assumed; size= gives the deployed one")
    if network.black_level and options.mean is None:
        notes.append("its input is signed int8, so it is given each level less 128")
    return notes


def _try_tracing(network: Network, probe: Probe) -> tuple[Candidates | None, float | None]:
    """The candidates before the network's own NMS, if the layout reads them; and how far its twin is from the file.

    A twin that fails or differs is given up.
    """
    if network.no_gradient or not network.is_traced_apart:
        return None, None
    try:
        with torch.no_grad(), frozen(network):
            trace = network(probe.pixels)
        difference = disagreement(probe.found, probe.decoded(trace.outputs), probe.size)
    except Exception as error:
        network.no_gradient = f"its twin in torch fails: {one_line(error)}"
        return None, None
    if not difference <= TOLERANCES[network.precision]:
        network.no_gradient = f"its twin in torch differs from it by {difference:.1%}"
    network.has_stages = bool(trace.stages)
    try:
        found = probe.decoded(trace.before_nms) if trace.before_nms else None
    except Exception:  # Most files shift each class's boxes apart for their NMS, and have chosen labels by then.
        found = None
    return found if isinstance(found, Candidates) else None, difference


def _fitted(names: Sequence[str] | None, found: Candidates | Detections, probe: Probe, notes: list[str]) -> list[str]:
    """`names`, checked against the outputs; or else those that are assumed, with a note."""
    if isinstance(found, Candidates):
        count = found.logits.shape[1]
        if names is not None and len(names) != count:
            raise UsageError(f"under the layout {probe.name} it has {count} classes, but {len(names)} are named")
    else:
        # Rows do not show how many labels there are.
        least = int(found.labels.max()) + 1 if len(found) else 0
        usual = COCO_WITH_GAPS if probe.name == "torchvision" else COCO
        if least > len(names or usual):
            raise UsageError(f"it gives the label {least - 1}; name every label from 0 with classes=")
        count = len(usual)
    if names is None:
        names, called = assumed_names(count)
        notes.append(f"it names no classes, so {called} were assumed; classes= names others")
    return list(names)
