"""The outcome of a patch test or of a test of a flagging method: figures, tables and one HTML page."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from art_od.core.artefacts import FilePath
from art_od.core.errors import UsageError
from art_od.core.files import write_atomically, write_json
from art_od.evaluation.results.provenance import envelope
from art_od.metrics.curves import Curve
from art_od.report.page import render
from art_od.report.table import Table


@dataclass(frozen=True)
class Picture:
    caption: str
    media_type: str
    data: bytes


@dataclass(frozen=True, kw_only=True)
class Findings:
    title: str
    rows: list[dict[str, Any]]
    """As in `results.json`. Rates, AP and AUC are shares from 0 to 1, as APRICOT gives them."""
    kind: str = "findings"
    """`patch-test`, `flagging` or `certificate`."""
    environment: dict[str, Any] | None = None
    remarks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Cautions about how far the figures carry, as in the rows of an evaluation."""
    tables: list[Table] = field(default_factory=list, repr=False)
    pictures: list[Picture] = field(default_factory=list, repr=False)

    def write(self, folder: FilePath) -> None:
        """`results.json` and `report.html`."""
        folder = check_folder(folder)
        content = {"title": self.title, "rows": self.rows, "remarks": self.remarks, "notes": self.notes}
        write_json(folder / "results.json", envelope(self.kind, self.environment, content))
        write_atomically(folder / "report.html", render("findings.html.j2", findings=self))


def check_folder(folder: FilePath) -> Path:
    if Path(folder).is_file() or Path(folder, "run.sqlite").exists():
        raise UsageError(f"{folder}: this is a file or an evaluation's run folder; choose another")
    return Path(folder)


def curves_picture(caption: str, curves: Mapping[str, Curve], x: str, y: str) -> Picture:
    from matplotlib.figure import Figure

    figure, buffer = Figure(figsize=(4.4, 4), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(curve.x, curve.y, label=name)
    axes.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return Picture(caption, "image/svg+xml", buffer.getvalue())


def photo_picture(caption: str, picture: Any) -> Picture:
    """From a Pillow image, made small."""
    picture, buffer = picture.copy(), io.BytesIO()
    picture.thumbnail((400, 400))
    kind = "png" if picture.mode == "RGBA" else "jpeg"
    picture.save(buffer, kind)
    return Picture(caption, f"image/{kind}", buffer.getvalue())
