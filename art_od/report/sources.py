"""What a page says of where its figures came from."""

from collections.abc import Iterable, Sequence
from typing import Any

from art_od.core.command import COMMAND
from art_od.evaluation.results.combining import Row, grouped
from art_od.evaluation.results.provenance import now
from art_od.report.conclusions.words import counted, listed
from art_od.report.gathered import Gathered
from art_od.report.page import Fold, Listing, Part
from art_od.report.table import Table
from art_od.report.tables import short_names

_METHOD = "Scores are by pycocotools, from the unmodified float32 model on the 8-bit image."
_DIGESTS = "A digest identifies weights, or images with their annotations, whatever their files are called."
_FROM_PYTHON = "a call from Python"


def subject(detectors: Iterable[str], data: Iterable[str], dates: Iterable[str | None]) -> str:
    names = [listed([*short_names([*dict.fromkeys(own)]).values()]) for own in (detectors, data)]
    latest = max(filter(None, dates), default="")
    return " on ".join(filter(None, names)) + f", {latest[:10]}" * bool(latest)


def when(dates: Iterable[str | None]) -> str:
    known = sorted({each[:16].replace("T", " ") for each in dates if each})
    return " to ".join(dict.fromkeys(known[:1] + known[-1:])) + " UTC" if known else "not recorded"


def about_images(name: str, digest: str, images: int, about: dict[str, Any]) -> Listing:
    count = counted(images, "image") + (f" of the set's {about['whole']:,}" if about.get("whole") else "")
    return Listing(
        f"Data: {short_names([name])[name]}",
        {"Source": name, "Annotations": about.get("annotations"), "Used": count, "Digest": digest},
    )


def software(environment: dict[str, Any] | None) -> Fold:
    return Fold("Versions and hardware", [Listing("Environment", environment or {})])


def of_call(
    digests: dict[str, str], data: Sequence[Listing], terms: dict[str, Any], environment: dict[str, Any]
) -> list[Part]:
    """For figures that have just been measured, outside a run folder. `digests` are those of the models, by name."""
    run = {"Command": COMMAND.get() or _FROM_PYTHON, "Date": when([now()]), **terms, "Device": environment["device"]}
    models = [Listing(f"Model: {name}", {"Digest": digest}) for name, digest in digests.items()]
    return [_DIGESTS, *models, *data, Listing("Run", run), software(environment)]


def of_runs(figures: Gathered) -> list[Part]:
    abouts = {(slot, run.name): own for run in figures.runs for slot, own in run.about.items()}

    def about(rows: Sequence[Row]) -> dict[str, Any]:
        return next(filter(None, (abouts[row["id"], row["run"]] for row in rows)), {})

    parts: list[Part] = [f"{_METHOD} {_DIGESTS}"]
    for own in grouped(figures.rows, lambda row: [figures.names.victim(row), row["victim_digest"]]):
        facts = {"Loaded from": about(own).get("spec") or own[0]["victim"], "Digest": own[0]["victim_digest"]}
        facts |= {"Defences": " + ".join(own[0]["defences"]) or None, "Confidence": _all(own, "confidence")}
        parts.append(Listing(f"Detector: {figures.names.victim(own[0])}", facts))
    if len(parts) > 5:
        parts[1:] = [Fold(f"The {len(parts) - 1} detectors", parts[1:])]
    for own in grouped(figures.rows, lambda row: [row["data"], row["data_digest"]]):
        parts.append(about_images(own[0]["data"], own[0]["data_digest"], own[0]["images"], about(own)))
    for run in figures.runs:
        rows, terms = run.results["rows"], run.results["protocol"]
        commands = dict.fromkeys(own["command"] or _FROM_PYTHON for own in run.about.values() if own)
        threats = dict.fromkeys("corruptions" if row["corruption"] else row["threat"] for row in rows)
        facts = {
            f"Command {number}" if len(commands) > 1 else "Command": each for number, each in enumerate(commands, 1)
        }
        facts |= {"Date": when(row["created"] for row in rows), "Threats": "; ".join(threats)}
        facts |= {key.capitalize(): _all(rows, key) for key in ("protocol", "queries", "seed", "device", "precision")}
        facts |= {
            "Lowest score kept": terms.get("score_threshold"),
            "Detections an image": _all(rows, "max_detections"),
        }
        parts += [Listing(f"Run {run.name}".strip(), facts), software(run.results["environment"])]
    attacks = [
        [
            own[0]["attack"],
            about(own).get("attack"),
            _source(about(own)),
            ", ".join(own[0]["surrogates"]) or None,
            own[0]["attack_version"],
        ]
        for own in grouped(figures.attacked, lambda row: [row["attack"], row["attack_version"], row["surrogates"]])
    ]
    table = Table("Attacks", ["Attack", "What it does", "Source", "Surrogates", "Version"], attacks, text_columns=5)
    return parts + [Fold(table.title, [table], is_open=len(attacks) < 6)] * bool(attacks)


def _source(about: dict[str, Any]) -> str | None:
    return "After " * bool(about.get("after")) + about.get("citation", "") or None


def _all(rows: Sequence[Row], key: str) -> str | None:
    return ", ".join(dict.fromkeys(str(row[key]) for row in rows if row[key] is not None)) or None
