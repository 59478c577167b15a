"""Keeping small pictures of the images that an attack hurt most, for the report."""

from collections.abc import Iterable

import torch
from torch import Tensor

from art_od.core.detections import Detections
from art_od.metrics.outcomes import count_fates
from art_od.results.facts import GalleryImage
from art_od.results.store import CLEAN, RunStore
from art_od.run.workers.referee import encode
from art_od.run.workers.worker import ScoredImage

KEPT = 3
CLIP_FRAMES = 24
_LONGEST_SIDE = 800
_LONGEST_SIDE_OF_A_FRAME = 480


def offer_to_gallery(
    store: RunStore, attack_key: str, image: str, result: ScoredImage, clean: Detections, confidence: float
) -> None:
    """Keep this image if it is among the worst so far. `clean` holds the confident clean predictions."""
    fates = count_fates(clean, result.found.above(confidence), clean)
    damage = len(clean) - fates["kept"] + fates["invented"] / 10
    others = [each for each in store.gallery(attack_key) if each.image != image]
    worse = [other for other in others if (-other.damage, other.image) < (-damage, image)]
    if len(worse) >= KEPT:
        return
    own = GalleryImage(image, damage, thumbnail(result.original), thumbnail(result.image), _change_picture(result))
    store.put_gallery(attack_key, sorted([*others, own], key=lambda each: (-each.damage, each.image))[:KEPT])


def clip_key(attack_key: str) -> str:
    """In place of an attack's key: the pictures that are the first frames of a video."""
    return f"{attack_key}:clip"


def chosen_key(attack_key: str) -> str:
    """In place of an attack's key: the pictures that an analysis has asked for."""
    return f"{attack_key}:chosen"


def keep_chosen(store: RunStore, attack_key: str, image: str, pixels: Tensor) -> None:
    """The clean ones are kept once, under `CLEAN`, so each of these has only its `attacked` picture."""
    with store.transaction():
        store.put_gallery_image(chosen_key(attack_key), GalleryImage(image, 0, b"", thumbnail(pixels), b""))


def chosen_picture(store: RunStore, attack_key: str, image: str) -> bytes | None:
    found = store.gallery_image(chosen_key(attack_key), image)
    return found.attacked if found else None


def keep_frame(store: RunStore, attack_key: str, image: str, result: ScoredImage) -> None:
    before = thumbnail(result.original, _LONGEST_SIDE_OF_A_FRAME)
    after = thumbnail(result.image, _LONGEST_SIDE_OF_A_FRAME)
    store.put_gallery_image(clip_key(attack_key), GalleryImage(image, 0, before, after, b""))


def clean_pictures(store: RunStore, attack_key: str, images: Iterable[str]) -> dict[str, bytes]:
    """Those of `images` that the store has, from that attack's gallery or from an analysis."""
    chosen = {image: chosen_picture(store, CLEAN, image) for image in images}
    in_gallery = {each.image: each.clean for each in store.gallery(attack_key) if each.image in chosen}
    return in_gallery | {image: jpeg for image, jpeg in chosen.items() if jpeg}


def thumbnail(image: Tensor, longest: int = _LONGEST_SIDE, quality: int = 80) -> bytes:
    """A JPEG of an 8-bit image, with its colours at full resolution."""
    return encode(_sampled(image, longest), "JPEG", quality=quality, subsampling=0)


def _change_picture(result: ScoredImage) -> bytes:
    """The difference on grey, stretched to the full range."""
    change = _sampled(result.image).float() - _sampled(result.original)
    # Noise of full contrast stays noise at a low quality, and at a high one takes half of a page's room for pictures.
    return thumbnail((127.5 + change * 127.5 / change.abs().max().clamp(min=1)).byte(), quality=35)


def _sampled(image: Tensor, longest: int = _LONGEST_SIDE) -> Tensor:
    """Of a large photograph, some of its own pixels. Averaging them would make noise look like blur."""
    scale = min(1, longest / max(image.shape[1:]))
    rows, columns = (
        torch.linspace(0, side - 1, max(1, round(side * scale))).round().long() for side in image.shape[1:]
    )
    return image[:, rows[:, None], columns]
