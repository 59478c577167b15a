"""The file of requirements. Every mistake in it is named with its line."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError

from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.core.options import listed, number
from art_od.datasets.reading.files import read_bytes
from art_od.datasets.reading.yaml_files import TextLoader, load_yaml
from art_od.metrics.pooled import SIZES
from art_od.metrics.verdict import Limit
from art_od.results.protocol import Protocol

FORMAT = 1
MOST_REQUIREMENTS = 1000
_LARGEST_FILE = 2**20

Measure = Literal["recall", "precision", "false_alarms", "pooled_ap50", "breaking_point"]
PERCENTAGES = ("recall", "precision", "pooled_ap50")
AT_THE_CONFIDENCE = ("recall", "precision", "false_alarms")
Place = tuple[str | int, ...]
"""The keys and indices that lead to a value."""


def _numbers(unit: int = 1) -> BeforeValidator:
    """One number, a list, or `2,4`. As on the command line, each may be a fraction."""

    def read(value: Any) -> Any:
        return [
            number("this key", text, unit) for text in listed(map(str, value if isinstance(value, list) else [value]))
        ]

    return BeforeValidator(read)


_one_or_more = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Text = Annotated[str, Field(min_length=1, max_length=1000)]
_Texts = Annotated[list[_Text], _one_or_more, Field(min_length=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class Under(_Strict):
    """The options of `evaluate`. Where they give several threats, the requirement must hold under each."""

    corruption: _Texts = []
    severity: Annotated[list[float], _numbers(), Field(min_length=1)] | None = None
    attack: _Texts = []
    surrogate: _Texts = []
    protocol: _Text | None = None
    queries: Annotated[list[float], _numbers()] | None = None
    epsilon: Annotated[list[float], _numbers(255)] | None = None
    rms: Annotated[list[float], _numbers()] | None = None
    l2: Annotated[list[float], _numbers()] | None = None
    jpeg_quality: int | None = None


class Requirement(_Strict):
    name: _Text
    measure: Measure
    classes: _Texts = []
    sizes: _Texts = []
    where: dict[str, _Texts] = {}
    under: Under | None = None
    at_least: FiniteFloat | None = None
    at_most: FiniteFloat | None = None
    keeps: FiniteFloat | None = None

    @property
    def limit(self) -> Limit:
        if self.at_most is not None:
            return Limit(at_most=self.at_most)
        return Limit(at_least=self.keeps or self.at_least or 0)


class _File(_Strict):
    format: int
    title: _Text = "Requirements"
    confidence: Annotated[float, Field(ge=Protocol.score_threshold, lt=1)] | None = None
    requirements: Annotated[list[Requirement], Field(min_length=1)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Requirements:
    source: str
    """The file's path, for messages."""
    sha256: str
    title: str
    confidence: float | None
    listed: list[Requirement]
    root: yaml.Node

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """A `UsageError` from within gets the line of `place`."""
        try:
            yield
        except UsageError as error:
            raise _refusal(self.source, self.root, place, error) from error


def read_requirements(given: str | os.PathLike[str] | Mapping[str, Any]) -> Requirements:
    """From a file, or from its content. This checks all that needs neither the data nor the detector."""
    source = "the requirements" if isinstance(given, Mapping) else str(given)
    try:
        if isinstance(given, Mapping):
            content = yaml.safe_dump(dict(given), sort_keys=False).encode()
        else:
            content = read_bytes(Path(given), _LARGEST_FILE)
        fields = load_yaml(content, TextLoader)
        root = yaml.compose(content, TextLoader)
    except yaml.reader.ReaderError as error:
        raise UsageError(
            f"{source}: this is not UTF-8 text, or it holds a control character; save it as UTF-8"
        ) from error
    except yaml.YAMLError as error:
        raise UsageError(f"{source}: this is not valid YAML: {one_line(error)}") from error
    file = _validated(source, root, fields)
    requirements = Requirements(
        source=source,
        sha256=hashlib.sha256(content).hexdigest(),
        title=file.title,
        confidence=file.confidence,
        listed=file.requirements,
        root=root,
    )
    names = set()
    for index, each in enumerate(requirements.listed):
        with requirements.at("requirements", index, "name"):
            if each.name in names:
                raise UsageError(f"two requirements are called {each.name!r}; give each its own name")
        names.add(each.name)
        _check(requirements, index, each)
    return requirements


def _validated(source: str, root: yaml.Node, fields: Any) -> _File:
    if not isinstance(fields, dict):
        raise UsageError(f"{source}: it must hold the keys format and requirements; `art-od verify --init` writes one")
    if fields.get("format", str(FORMAT)) != str(FORMAT):
        raise _refusal(source, root, ("format",), f"this art-od reads format {FORMAT}; upgrade it, or correct the key")
    if isinstance(fields.get("requirements"), list) and len(fields["requirements"]) > MOST_REQUIREMENTS:
        raise UsageError(f"{source}: it has {len(fields['requirements']):,} requirements, and the limit is 1,000")
    try:
        return _File.model_validate(fields)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise _refusal(source, root, first["loc"], _problem(first)) from error


def _problem(error: Any) -> object:
    place = error["loc"]
    key = next(each for each in reversed(place) if isinstance(each, str))
    if error["type"] == "extra_forbidden":
        model = {1: _File, 3: Requirement}.get(len(place), Under)
        return unknown_name("key", key, model.model_fields)  # type: ignore[attr-defined]
    if error["type"] == "literal_error":
        return unknown_name("measure", str(error["input"]), get_args(Measure))
    if error["type"] == "missing":
        return f"the key {key} is missing"
    if error["input"] in ("", []):
        return f"{key} is empty; give it a value, or leave it out"
    if error["type"] in ("model_type", "dict_type"):
        return f"{key} must hold keys with their values, as in {{{_EXAMPLES.get(key, 'name: ..., measure: recall')}}}"
    return f"{key}: {error['msg'].removeprefix('Value error, ').lower()}"


_EXAMPLES = {"where": "time: night", "under": "corruption: fog, severity: 3"}


def _check(requirements: Requirements, index: int, own: Requirement) -> None:
    for place, size in enumerate(own.sizes):
        with requirements.at("requirements", index, "sizes", place):
            if size not in SIZES:
                raise unknown_name("size", size, SIZES)
    limits = [key for key in ("at_least", "at_most", "keeps") if getattr(own, key) is not None]
    with requirements.at("requirements", index, *limits[-1:]):
        if len(limits) != 1:
            raise UsageError(f"{own.name!r} needs exactly one of at_least, at_most and keeps")
        _check_limit(own, limits[0], getattr(own, limits[0]))
    with requirements.at("requirements", index, "under"):
        if own.under and own.measure == "breaking_point":
            raise UsageError("a breaking point brings its own attack; leave out under")
        if own.under and not own.under.model_fields_set:
            raise UsageError("under is empty; name a corruption or an attack, or leave it out")


def _check_limit(own: Requirement, key: str, value: float) -> None:
    if key == "keeps" and own.measure not in PERCENTAGES:
        raise UsageError(f"keeps is for recall, precision and pooled_ap50; give {own.measure} at_least or at_most")
    if key == "keeps" and not own.under:
        raise UsageError("keeps is a percentage of the clean figure, so it needs a threat in under")
    if value < 0:
        raise UsageError(f"{key} must not be negative")
    if own.measure in PERCENTAGES and 0 < value < 1:
        raise UsageError(f"{key} is in percent; for a share of {value:g} write {100 * value:g}")
    if own.measure in PERCENTAGES and value > 100:
        raise UsageError(f"{key} is in percent, and so at most 100")


def _refusal(source: str, root: yaml.Node, place: Place, problem: object) -> UsageError:
    """It names the line of `place`, or of as much of it as the file has."""
    node = root
    line = root.start_mark.line
    for step in place:
        if isinstance(node, yaml.MappingNode):
            pair = next((pair for pair in node.value if pair[0].value == step), None)
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            pair = (node.value[step], node.value[step]) if step < len(node.value) else None
        else:
            pair = None
        if pair is None:
            break
        line = pair[0].start_mark.line
        node = pair[1]
    return UsageError(f"{source}: line {line + 1}: {problem}")
