"""What a page says of the detectors, data, runs and attacks behind its rows."""

from collections.abc import Callable, Sequence

from art_od.analyses.folder.measure import FolderFigures, common_terms
from art_od.analyses.folder.report_data import ReportData
from art_od.core.grouping import distinct, grouped
from art_od.report import sources
from art_od.report.cells import Cell
from art_od.report.page import Fold, Listing, Part
from art_od.report.sentences import listed
from art_od.report.table import Table
from art_od.results.facts import RowOrigin
from art_od.results.row import Row

_METHOD = (
    "Scores are by pycocotools, from the detector's own answers for the 8-bit image. "
    "An ONNX file gives those in onnxruntime, in its own precision."
)
_MOST_OPEN_DETECTORS = 4
_MOST_OPEN_ATTACKS = 5


def sources_of(data: ReportData) -> list[Part]:
    parts: list[Part] = [f"{_METHOD} {sources.DIGESTS}"]
    detectors = [
        _detector(data.names.victim(rows[0]), rows)
        for rows in grouped(data.rows, lambda row: (data.names.victim(row), row.victim_digest))
    ]
    if len(detectors) > _MOST_OPEN_DETECTORS:
        parts.append(Fold(f"The {len(detectors)} detectors", detectors))
    else:
        parts += detectors
    parts += [_images(rows) for rows in grouped(data.rows, lambda row: (row.data, row.images.digest))]
    for folder in data.folders:
        parts += [_run(folder), sources.software(folder.environment)]
    attacks = attacks_of(data.attacked)
    if attacks.rows:
        parts.append(Fold(attacks.title, [attacks], is_open=len(attacks.rows) <= _MOST_OPEN_ATTACKS))
    return parts


def attacks_of(rows: Sequence[Row]) -> Table:
    lines = [_attack(own) for own in grouped(rows, lambda row: (row.attack, row.attack_version, row.surrogates))]
    return Table("Attacks", ["Attack", "What it does", "Source", "Surrogates", "Version"], lines, text_columns=5)


def _detector(name: str, rows: Sequence[Row]) -> Listing:
    first = rows[0]
    origin = _origin(rows)
    facts: dict[str, object] = {
        "Loaded from": origin.spec if origin and origin.spec else first.victim,
        "SHA-256 of the file": first.victim_sha256,
        "Digest": first.victim_digest,
        "Defences": " + ".join(first.defences) or None,
        "Confidence": _all(rows, lambda row: row.confidence),
    }
    runs = listed(row.run for row in rows if row.run)
    return Listing(f"Detector: {name} ({runs})" if runs else f"Detector: {name}", facts)


def _images(rows: Sequence[Row]) -> Listing:
    first = rows[0]
    origin = _origin(rows)
    return sources.about_images(
        first.data,
        first.images.digest,
        len(first.images),
        whole_size=origin.whole_size if origin else None,
        annotations=origin.annotation_path if origin else None,
    )


def _run(folder: FolderFigures) -> Listing:
    rows = folder.rows
    commands = distinct(row.origin.command or sources.FROM_PYTHON for row in rows if row.origin)
    facts: dict[str, object] = {}
    for number, command in enumerate(commands, 1):
        facts[f"Command {number}" if len(commands) > 1 else "Command"] = command
    facts |= {
        "Date": sources.when(row.created for row in rows),
        "Threats": "; ".join(distinct("corruptions" if row.limits.corruption else row.threat.label for row in rows)),
        "Protocol": _all(rows, lambda row: row.protocol.name),
        "Queries": _all(rows, lambda row: row.limits.queries),
        "Seed": _all(rows, lambda row: row.seed),
        "Device": _all(rows, lambda row: row.devices),
        "Precision of the attack": _all(rows, lambda row: row.precision_used),
        "Lowest score kept": common_terms(rows).get("score_threshold"),
        "Detections an image": _all(rows, lambda row: row.protocol.max_detections),
    }
    return Listing(f"Run {folder.name}".strip(), facts)


def _attack(rows: Sequence[Row]) -> list[Cell]:
    first = rows[0]
    origin = _origin(rows)
    summary = None
    citation = None
    if origin:
        summary = origin.attack_summary
        citation = f"After {origin.citation}" if origin.is_after else origin.citation or None
    return [first.attack, summary, citation, ", ".join(first.surrogates) or None, first.attack_version]


def _origin(rows: Sequence[Row]) -> RowOrigin | None:
    return next((row.origin for row in rows if row.origin), None)


def _all(rows: Sequence[Row], read: Callable[[Row], object]) -> str | None:
    """Each value that the rows have."""
    return ", ".join(distinct(str(value) for value in map(read, rows) if value is not None)) or None
