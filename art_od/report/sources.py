"""The pieces in which a page says where its figures came from."""

from collections.abc import Iterable, Mapping

from art_od.core.grouping import distinct
from art_od.report.page import Fold, Listing
from art_od.report.sentences import counted, listed, short_names

DIGESTS = "A digest is art-od's own name for weights, or for images with their annotations; sha256sum gives a SHA-256."
FROM_PYTHON = "a call from Python"


def subject(detectors: Iterable[str], data: Iterable[str], dates: Iterable[str | None]) -> str:
    """The line under a page's title."""
    names = [listed(short_names(distinct(labels)).values()) for labels in (detectors, data)]
    line = " on ".join(filter(None, names))
    latest = max(filter(None, dates), default=None)
    return f"{line}, {latest[:10]}" if latest else line


def when(dates: Iterable[str | None]) -> str:
    known = sorted({each[:16].replace("T", " ") for each in dates if each})
    if not known:
        return "not recorded"
    return " to ".join(distinct([known[0], known[-1]])) + " UTC"


def about_images(name: str, digest: str, images: int, *, whole_size: int | None, annotations: str | None) -> Listing:
    used = counted(images, "image")
    if whole_size:
        used += f" of the set's {whole_size:,}"
    facts: dict[str, object] = {"Source": name, "Annotations": annotations, "Used": used, "Digest": digest}
    return Listing(f"Data: {short_names([name])[name]}", facts)


def software(environment: Mapping[str, object] | None) -> Fold:
    return Fold("Versions and hardware", [Listing("Environment", dict(environment or {}))])
