"""A patch on paper."""

import io
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from art_od.core.artefacts import FilePath
from art_od.core.files import write_atomically
from art_od.core.settings import checked
from art_od.patches.patch import Patch

# A PDF page has at most 200 inches a side.
_Inches = Annotated[float, Field(ge=0.1, le=100)]
_Margin = Annotated[float, Field(ge=0, le=50)]


def write_pdf(patch: Patch, path: FilePath, *, inches: float = 10, margin: float = 1) -> None:
    """A square white page with the patch at its true size, as APRICOT's were: 10 inches on a 12-inch card."""
    from matplotlib.figure import Figure  # Unlike Pillow's, its PDF keeps the pixels without loss.

    page = checked("inches", inches, _Inches) + 2 * checked("margin", margin, _Margin)
    figure = Figure(figsize=(page, page))
    axes = figure.add_axes((margin / page, margin / page, inches / page, inches / page))
    axes.set_axis_off()
    axes.imshow(np.asarray(patch.picture()), interpolation="none", aspect="auto")
    buffer = io.BytesIO()
    figure.savefig(
        buffer, format="pdf", facecolor="white", bbox_inches=figure.bbox_inches, metadata={"CreationDate": None}
    )
    write_atomically(Path(path), buffer.getvalue())
