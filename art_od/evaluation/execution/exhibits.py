"""Keeping small pictures of the images that an attack hurt most, for the report's gallery."""

from torch import Tensor
from torchvision.transforms.v2.functional import resize

from art_od.core.detections import Detections
from art_od.evaluation.execution.referee import encode
from art_od.evaluation.execution.worker import Crafted
from art_od.evaluation.results.store import Exhibit, RunStore
from art_od.metrics.outcomes import count_fates

KEPT = 3
CLIP_FRAMES = 24
_LONGEST_SIDE, _OF_A_FRAME = 800, 480


def offer_exhibit(
    store: RunStore, craft: str, image: str, crafted: Crafted, clean: Detections, confidence: float
) -> None:
    """Keep this image if it is among the worst so far. `clean` holds the confident clean predictions."""
    fates = count_fates(clean, crafted.found.above(confidence), clean)
    damage = len(clean) - fates["kept"] + fates["invented"] / 10
    others = [exhibit for exhibit in store.exhibits(craft) if exhibit.image != image]
    if sum((-other.damage, other.image) < (-damage, image) for other in others) >= KEPT:
        return
    exhibit = Exhibit(image, damage, *_with_change(crafted.original, crafted.image))
    store.put_exhibits(craft, sorted([*others, exhibit], key=lambda each: (-each.damage, each.image))[:KEPT])


def _with_change(original: Tensor, attacked: Tensor) -> tuple[bytes, bytes, bytes]:
    """JPEGs of two 8-bit images, and of their difference on grey, stretched to the full range."""
    change = _sparser(attacked).float() - _sparser(original)
    amplified = (127.5 + change * 127.5 / change.abs().max().clamp(min=1)).byte()
    return thumbnail(original), thumbnail(attacked), thumbnail(amplified)


def clip_key(craft: str) -> str:
    """In place of a craft's key: the exhibits that are the first frames of a video."""
    return f"{craft}:clip"


def keep_frame(store: RunStore, craft: str, image: str, crafted: Crafted) -> None:
    before, after = (thumbnail(each, _OF_A_FRAME) for each in (crafted.original, crafted.image))
    store.put_exhibit(clip_key(craft), Exhibit(image, 0, before, after, b""))


def _sparser(image: Tensor) -> Tensor:
    """Of a large photograph, enough pixels for a thumbnail."""
    step = max(1, max(image.shape[1:]) // 1920)
    return image[:, ::step, ::step]


def thumbnail(image: Tensor, longest: int = _LONGEST_SIDE) -> bytes:
    image = _sparser(image)
    scale = min(1, longest / max(image.shape[1:]))
    return encode(resize(image, [max(1, round(side * scale)) for side in image.shape[1:]]), "JPEG", quality=80)
