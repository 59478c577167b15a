"""The tables that every run has."""

from collections.abc import Iterable, Sequence
from typing import Any

from art_od.core.errors import abridged
from art_od.evaluation.checks import OWN_THRESHOLD
from art_od.evaluation.results.breaking import rungs_of
from art_od.evaluation.results.combining import Row, grouped
from art_od.report.cells import Cell, between, change, number, shown, with_interval
from art_od.report.table import Table

SIZES = ("small", "medium", "large")
UPPER_BOUND = "A few queries give an upper bound on robustness: a stronger or longer attack may do more harm."
_SEARCHED = "A breaking point is found from rows with RMS bounds, which are not standard (†)."


def short_names(labels: Iterable[str]) -> dict[str, str]:
    """Each detector's label without its folders, where that keeps them apart."""
    short = {}
    for label in labels:
        head, comma, options = label.partition(",")
        short[label] = head.replace("\\", "/").rstrip("/").rpartition("/")[2] + comma + options
    return {label: name if list(short.values()).count(name) == 1 else label for label, name in short.items()}


class Names:
    """How a set of rows is labelled: a setting is spelled out only where the rows differ in it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.detectors = short_names(
            {name for row in rows for name in (row["victim"], row["source"], *row["surrogates"])}
        )
        self._data = short_names({row["data"] for row in rows})
        keys = ("queries", "jpeg_quality", "max_detections", "data", "classes", "defences", "run")
        self._varies = {key for key in keys if len({repr(row.get(key)) for row in rows}) > 1}
        bounded = [row for row in rows if not row.get("corruption")]
        if len({_bound(row) for row in bounded}) > 1 or any(row["epsilon"] is None for row in bounded):
            self._varies.add("epsilon")
        self._victim_versions = _versions(rows, ("victim", "defences", "run"), "scorer", "victim_digest")
        self._data_versions = _versions(rows, ("data", "run"), "data_digest", "data_digest")
        users = {(row["source"], row["attack"], *row["surrogates"]) for row in rows}
        self._mixed_surrogates = {
            user[:2] for user in users for other in users if user != other and user[:2] == other[:2]
        }

    def victim(self, row: Row) -> str:
        defences = row["defences"] if "defences" in self._varies else []
        version = self._victim_versions.get((row["id"], row.get("run")))
        return " + ".join([self.detectors[row["victim"]], *defences]) + (f" [{version}]" if version else "")

    def attack(self, row: Row, *, without: Sequence[str] = ()) -> str:
        if row.get("corruption"):
            return ", ".join([row["threat"], *self.setting(row, without=[*without, "epsilon"])])
        name = row["attack"] + (f" ({row['tile']}x{row['tile']} tile)" if row.get("tile") else "")
        if (row["source"], row["attack"]) in self._mixed_surrogates:
            name += f" via {' + '.join(self.detectors[each] for each in row['surrogates'])}"
        if row.get("protocol") == "oblivious":
            name += " without the defences"
        if row["source"] != row["victim"] and "source" not in without:
            name += f" on {self.detectors[row['source']]}"
        return ", ".join([name, *self.setting(row, without=without)])

    def setting(self, row: Row, *, without: Sequence[str] = ()) -> list[str]:
        parts = {
            "queries": f"{row['queries']} {'query' if row['queries'] == 1 else 'queries'}",
            "epsilon": _bound(row),
            "jpeg_quality": row["jpeg_quality"] and f"JPEG {row['jpeg_quality']}",
            "max_detections": f"up to {row['max_detections']} detections",
            "data": self._data[row["data"]],
            "classes": row["classes"] and f"only {abridged(row['classes'], 3)}",
            "run": row.get("run"),
        }
        texts = [text for key, text in parts.items() if text and key in self._varies and key not in without]
        if "data" not in without and (version := self._data_versions.get((row["id"], row.get("run")))):
            texts.append(f"{row['images']} images [{version}]")
        return texts

    def is_one_of_several(self, row: Row) -> tuple[bool, bool]:
        """Whether other rows have another detector under its victim's name, and other data under its data's."""
        key = row["id"], row.get("run")
        return key in self._victim_versions, key in self._data_versions

    def both(self, row: Row) -> list[Cell]:
        return [self.victim(row), self.attack(row) + marks(row)]


def _bound(row: Row) -> str:
    return row["threat"] if row["epsilon"] is None else f"{row['epsilon']}/255"


def _versions(rows: Sequence[Row], name: Sequence[str], identity: str, digest: str) -> dict[Any, str]:
    """For each row whose `name` stands for several things, a few characters that tell its own from the others."""
    versions: dict[Any, str] = {}
    for group in grouped((row for row in rows if row[digest]), lambda row: [row.get(key) for key in name]):
        digests = {row[identity]: row[digest] for row in group}
        # The same weights are identified anew on other images, and are then no other detector.
        on_same_data = any(len({row[identity] for row in own}) > 1 for own in grouped(group, _data_digest))
        if on_same_data or len(set(digests.values())) > 1:
            shown_as = identity if on_same_data and len(set(digests.values())) < len(digests) else digest
            versions |= {(row["id"], row.get("run")): row[shown_as][:8] for row in group}
    return versions


def _data_digest(row: Row) -> list[Any]:
    return [row["data_digest"]]


def marks(row: Row) -> str:
    return " †" * (not row["standard"]) + " ‡" * bool(row.get("warnings"))


def footnotes(rows: Sequence[Row]) -> str:
    notes = {"†": "Not standard.", "‡": "There is reason to doubt this figure; see the remarks."}
    return " ".join(f"{mark} {note}" for mark, note in notes.items() if any(mark in marks(row) for row in rows))


def labelling(entries: Iterable[dict[str, Any]]) -> str:
    """For a table's title. An entry with nothing measured has no labels."""
    return " (model-labelled references)" * any(each.get("labels") == "model-labelled" for each in entries)


def row_table(title: str, rows: Sequence[Row], columns: dict[str, Any], note: str = "") -> Table:
    names = Names(rows)
    title += labelling(rows)
    note = f"{note} {footnotes(rows)}".strip()
    body = [[*names.both(row), *(read(row) for read in columns.values())] for row in rows]
    return Table(title, ["Victim", "Attack", *columns], body, text_columns=2, note=note)


def field(*path: str) -> Any:
    def read(row: Any) -> Cell:
        for key in path:
            row = row[key]
        return row

    return read


def _change(name: str) -> Any:
    return lambda row: change(row["clean"][name], row["adversarial"][name])


def interval(row: Row) -> Cell:
    return between(row["intervals"]["ap50_drop"])


def budget(row: Row) -> str:
    return f"{row['queries']} {'query' if row['queries'] == 1 else 'queries'}, {row['threat']}"


def scores_table(rows: Sequence[Row]) -> Table:
    columns = {
        "Clean AP50": field("clean", "ap50"),
        "AP50": field("adversarial", "ap50"),
        "AP50 drop %": field("ap50_drop"),
        "95 % interval": interval,
        "Clean AP": field("clean", "ap"),
        "AP": field("adversarial", "ap"),
        "AP drop %": field("ap_drop"),
    }
    return row_table("Scores", rows, columns)


def sizes_table(rows: Sequence[Row]) -> Table:
    columns: dict[str, Any] = {}
    for size in SIZES:
        columns |= {f"AP {size}": _change(f"ap_{size}"), f"Drop % {size}": _drop(f"ap_{size}_drop")}
    counts = {repr(row["objects"]): row["objects"] for row in rows if row["objects"]["all"]}
    note = "Clean → attacked, and each drop with its 95 % interval. Small is under 32x32 pixels, and large over 96x96."
    if len(counts) == 1:
        note += " There are {small} small objects, {medium} medium and {large} large.".format(**counts.popitem()[1])
    else:
        columns |= {f"Objects {size}": field("objects", size) for size in SIZES}
    return row_table("AP by object size", rows, columns, note)


def _drop(name: str) -> Any:
    return lambda row: with_interval(number(row[name]), row["intervals"][name])


def costs_table(rows: Sequence[Row]) -> Table:
    keys = {
        "Images": "images",
        "Queries": "queries_max",
        "Mean queries": "queries_mean",
        "L-inf": "linf_max",
        "PSNR": "psnr",
        "SSIM": "ssim",
    }
    keys |= {"Pixels changed %": "changed_share", "Seconds an image": "seconds_per_image"}
    return row_table("Cost and distortion", rows, {name: field(key) for name, key in keys.items()})


def outcomes_table(rows: Sequence[Row]) -> Table:
    columns = {"Confidence": lambda row: number(row["confidence"], "{:g}".format)}
    columns |= {f"{fate.capitalize()} %": field("outcomes", fate) for fate in ("vanished", "mislabelled", "displaced")}
    columns |= {
        "Invented per image": field("outcomes", "invented_per_image"),
        "Missed %": _change("false_negative_rate"),
        "False per image": _change("false_positives_per_image"),
        "Own goal met %": field("fooling_ratio"),
    }
    note = (
        "Only detections above the confidence count. Vanished, mislabelled and displaced are shares of the objects "
        "that were found in the clean images. Missed is a share of all objects, clean → attacked. Own goal met is a "
        "share of the images with something to attack; each attack has its own goal, so do not compare that."
    )
    return row_table("What happened to the objects", rows, columns, note)


def deployed_table(rows: Sequence[Row]) -> Table | None:
    columns = {
        "Confidence": lambda row: number(row["confidence"], "{:g}".format),
        "Recall %": _change("recall"),
        "Precision %": _change("precision"),
        "False alarms an image": _change("false_positives_per_image"),
    }
    given, note = [row for row in rows if "recall" in row["clean"]], "Clean → attacked, at IoU 0.5."
    return row_table("At the deployed threshold", given, columns, note) if given else None


def targeted_table(rows: Sequence[Row]) -> Table | None:
    columns = {"At IoU 0.3, %": field("targeted_success_iou30"), "At IoU 0.9, %": field("targeted_success_iou90")}
    targeted = [row for row in rows if row["targeted_success_rate"] is not None]
    note = "Of the images with an object to attack, those in which the attack's goal for it was met at that overlap."
    return row_table("Targeted success", targeted, columns, note) if targeted else None


def alarms_table(rows: Sequence[Row]) -> Table | None:
    names, rates = Names(rows), ("false_alarm_rate", "alarm_rate")
    body = [[*names.both(row), label, *map(own.get, rates)] for row in rows for label, own in row["alarms"].items()]
    header = ["Victim", "Attack", "Alarm", "False alarms %", "Alarms under attack %"]
    note = "Shares of the clean and of the attacked images. An alarm changes no detection."
    return Table("Alarms", header, body, text_columns=3, note=note) if body else None


def nms_table(rows: Sequence[Row]) -> Table | None:
    def load(key: str) -> Any:
        return lambda row: change(*(row["nms"][side][key] for side in ("clean", "adversarial")))

    keys = {"Into NMS": "entering", "Out of NMS": "leaving", "NMS ms": "nms_ms", "Latency ms": "latency_ms"}
    note = "Means for one image, clean → attacked, above the detector's confidence and with no cap on detections."
    measured = [row for row in rows if row["nms"]]
    return (
        row_table("Load on NMS", measured, {name: load(key) for name, key in keys.items()}, note) if measured else None
    )


def remarks(rows: Sequence[Row], breaking_points: list[dict[str, Any]]) -> list[str]:
    """Whatever a reader must know before trusting the figures, each said once."""
    names, rungs, found = Names(rows), rungs_of(breaking_points), []
    thresholded = sorted((row for row in rows if row["lowest_score"] is not None), key=lambda row: -row["lowest_score"])
    lowest = {row["victim"]: row for row in thresholded}  # Each row has a figure of its own, and the least will do.
    for row in rows:
        name, victim = f"{names.victim(row)}, {names.attack(row)}", names.detectors[row["victim"]]
        several_victims, several_data = names.is_one_of_several(row)
        if several_victims:
            found.append(f"{victim} changed between runs. Its versions are told apart in brackets, and never combined.")
        if several_data:
            found.append("The images or annotations differ between rows. Each set is named, and none are combined.")
        if row["status"] != "ok":
            found.append(f"{name} has no scores: {row['error'] or 'it is incomplete; run the same command again'}.")
        elif row["clean"]["ap50"] == 0 or (row["clean"]["ap50"] is None and row["labels"] != "annotations"):
            found.append(f"{victim} finds nothing in the clean images, so no drop can be measured.")
        for reason in row["reasons"]:
            is_searched = row["id"] in rungs and row["threat"] in reason  # A search has many bounds, and one remark.
            found.append(_SEARCHED if is_searched else f"Not standard (†): {reason}.")
        if row["view_ranges"]:
            found.append(f"{row['attack']} has its own constraint in place of the bound: {row['threat']}.")
        found += [f"{name}: {warning}." for warning in row["warnings"]]
        notes = [note for note in row["notes"] if OWN_THRESHOLD not in note or lowest.get(row["victim"], row) is row]
        found += [f"{note}." for note in (*notes, *row["data_notes"])]
        if row["labels"] == "model-labelled":
            found.append(
                "The data has no annotations, so the references are model-labelled: confident clean predictions."
            )
        if skipped := row["skipped_images"]:
            found.append(f"{len(skipped)} left out: {abridged(skipped, 3)}.")
        if unknown := row["unmatched_classes"]["data"]:
            found.append(f"{victim} lacks these classes of the data, which count as missed: {abridged(unknown)}.")
        if unscored := row["unmatched_classes"]["detector"]:
            found.append(f"The data lacks these classes of {victim}, which are not scored: {abridged(unscored, 4)}.")
    return list(dict.fromkeys(map(shown, found)))
