"""What a file is, from parsing it. Nothing here raises for a file's content: its reader says what is wrong."""

import functools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

from art_od.core.errors import UsageError
from art_od.datasets.reading.files import MAX_TEXT_BYTES, read_bytes, read_json, read_xml

JsonKind = Literal["coco", "labelme", "labelstudio", "other", "damaged"]
MAX_JSON_BYTES = 2 * 2**30

ANNOTATION_FOLDER = re.compile(r"ann(s|os?|otations?)?|labels?(_2)?|xmls?|jsons?", re.IGNORECASE)
_MARKUP = {".json", ".jsonl", ".ndjson", ".odgt", ".geojson", ".manifest", ".xml", ".yaml", ".yml"}
_TABLES = {".csv", ".tsv", ".txt"}
_OPAQUE = {".mat", ".npy", ".npz", ".parquet", ".pkl", ".xls", ".xlsx", ".zip"}
_RECORDS = {".record", ".tfrecord", ".tfrecords"}
DATA_SUFFIXES = _MARKUP | _TABLES | _OPAQUE | _RECORDS | {".names"}

_TELLING_NAME = re.compile(r"(?<![a-z])(gt|ground.?truth|annotations?|labels?|b?box(es)?)(?![a-z])", re.IGNORECASE)
_BOX_WORD = r"\w*box(es)?|x_?min|xtl|x1|shapes|points|polygons?|segmentation|annotations?|objects|regions|names|rect\w*"
_BOX_KEY = re.compile(rf"""(?<!\w)({_BOX_WORD})\\?["']?\s*:|<({_BOX_WORD})[\s/>]""", re.IGNORECASE)
_BOX_COLUMN = re.compile(r"\b(bbox\w*|x_?min|xtl|original_width|region_shape_attributes)\b", re.IGNORECASE)
_NUMBER = r"-?\d+(\.\d*)?(e[-+]?\d+)?"
_FOUR_NUMBERS = re.compile(rf"""(?<![\w.:-]){_NUMBER}([ \t,;"']+{_NUMBER}){{3}}(?![\w:-])""")
_SIDES = [re.compile(rf"""\b{side}["']?\s*[:=>]""") for side in ("(x|left)", "(y|top)", "(w|width)", "(h|height)")]


def json_kind(file: Path) -> JsonKind:
    try:
        status = file.stat()
    except OSError:
        return "damaged"
    return _json_kind(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(2**17)
def _json_kind(file: Path, *version: int) -> JsonKind:
    """Several readers ask about the same file."""
    shapes: dict[tuple[str, ...], frozenset[str]] = {}

    def keys_of(fields: dict[str, Any]) -> frozenset[str]:
        """Objects shrink to their keys, so that a large file takes little memory."""
        if (keys := tuple(fields)) not in shapes:
            shapes[keys] = frozenset(keys)
        return shapes[keys]

    try:
        content = read_json(file, MAX_JSON_BYTES, object_hook=keys_of)
    except UsageError:
        return "damaged"
    if isinstance(content, list):
        return "labelstudio" if any(isinstance(each, frozenset) and _is_task(each) for each in content) else "other"
    if not isinstance(content, frozenset):
        return "other"
    every_key = frozenset().union(*shapes.values())
    if "shapes" in content and every_key & {"imagePath", "imageData", "points"}:
        return "labelme"
    if content & {"images", "annotations"} and every_key & {"image_id", "category_id", "categories", "coco_url"}:
        return "coco"
    return "labelstudio" if _is_task(content) else "other"


def _is_task(keys: frozenset[str]) -> bool:
    """Label Studio's, in full or as JSON-MIN has it."""
    return keys >= {"data", "annotations"} or keys >= {"data", "completions"} or keys >= {"annotation_id", "annotator"}


def xml_tags(file: Path, count: int) -> list[str]:
    """Of its first elements, without their namespace. There are fewer if it ends, or breaks, before."""
    parser: Any = ElementTree.XMLPullParser(["start"])
    tags: list[str] = []
    try:
        with file.open("rb") as stream:
            part = stream.read(2**12).lstrip()
            while part and len(tags) < count:
                parser.feed(part)
                part = stream.read(2**12)
                if not part and hasattr(parser, "flush"):  # Newer parsers hold back what follows a long comment.
                    parser.flush()
                for _, element in parser.read_events():
                    tags.append(element.tag.rpartition("}")[2])
    except (OSError, ElementTree.ParseError, ValueError, LookupError):
        pass
    return tags[:count]


def rough_text(file: Path) -> str:
    """The ASCII of a file in any encoding, so that a wrong encoding hides no annotations. Empty past the limit."""
    try:
        return read_bytes(file).decode("ascii", "ignore").replace("\0", "")
    except UsageError:
        return ""


def has_key(file: Path, key: str) -> bool:
    """Whether a line of this JSON Lines file is an object with `key`."""
    for line in rough_text(file).splitlines():
        try:
            if key in json.loads(line):
                return True
        except (ValueError, RecursionError, TypeError):
            continue
    return False


def refuse_annotations(root: Path, files: Iterable[Path], scheme: str) -> None:
    """For a folder that is about to be read as unlabelled, which `scheme` would do in any case."""
    for file in files:
        try:
            if _may_be_annotations(file, root):
                raise UsageError(
                    f"{file}: this looks like annotations, but not in a form or place that can be read; export them "
                    "as COCO, or give the file as the data, with ,images=FOLDER"
                )
        except UsageError as error:
            raise UsageError(f"{error}; to go without annotations, give {scheme}:{root}") from error


def _may_be_annotations(file: Path, root: Path) -> bool:
    """It raises for a file that is too damaged to tell."""
    if (suffix := file.suffix.lower()) not in DATA_SUFFIXES or not file.is_file():
        return False
    if suffix == ".json" and json_kind(file) == "damaged":
        read_json(file, MAX_JSON_BYTES)
    if suffix == ".xml":
        read_xml(file)
    if suffix in _RECORDS or any(map(ANNOTATION_FOLDER.fullmatch, file.relative_to(root).parts[:-1])):
        return True
    if suffix in _OPAQUE:
        return bool(_TELLING_NAME.search(file.stem))
    if file.stat().st_size > MAX_TEXT_BYTES:
        return True
    text = rough_text(file)
    if suffix in _MARKUP:
        return bool(_BOX_KEY.search(text) or _FOUR_NUMBERS.search(text)) or all(side.search(text) for side in _SIDES)
    return bool(_BOX_COLUMN.search(text) or _FOUR_NUMBERS.search(text))
