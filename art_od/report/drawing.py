"""A picture with its boxes."""

from collections.abc import Sequence

from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from art_od.core.detections import Detections

_LONGEST_SIDE = 1280


def drawn(image: Tensor, found: Detections, class_names: Sequence[str]) -> Image.Image:
    """`image` is (3, H, W) in 8 bits. A large one is shown smaller."""
    picture = Image.fromarray(image.permute(1, 2, 0).numpy())
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(12, picture.width // 45))
    boxes = (found.boxes * picture.width / image.shape[2]).tolist()
    for box, label, score in reversed(list(zip(boxes, found.labels.tolist(), found.scores.tolist(), strict=True))):
        colour, text = colormaps["Dark2"](label % 8, bytes=True)[:3], f"{class_names[label]} {score:.2f}"
        corner = max(box[0], 0), max(box[1], 0)
        pen.rectangle((*box[:2], max(box[0], box[2]), max(box[1], box[3])), outline=colour, width=2)
        pen.rectangle(pen.textbbox(corner, text, font), fill=colour)
        pen.text(corner, text, "white", font)
    return picture
