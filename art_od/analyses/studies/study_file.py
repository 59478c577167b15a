"""Study files: many trials, described once in YAML."""

import itertools
import random
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from art_od.attacks.bases.taxonomy import info_of
from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.core.grouping import distinct
from art_od.core.settings import Seed
from art_od.datasets.base import Dataset
from art_od.datasets.reading.yaml_files import StrictLoader, load_yaml
from art_od.defences.hardening.recipe import Recipe
from art_od.registry.catalogue import describe
from art_od.registry.loading import attack_factory, detector_downloads, load_defence
from art_od.results.protocol import Protocol, check_count, protocol_named
from art_od.run.trials import Named, Trial

FORMAT = 1
REST = "rest"
"""As `train_data`: the images of the data that the study does not evaluate on."""
_LARGEST_FILE = 1_000_000
_BUILT_IN = Path(str(files("art_od.analyses.studies")))

_one_or_more = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_or_only_a_spec = BeforeValidator(lambda value: {"spec": value} if isinstance(value, str) else value)
_Quality = Annotated[int, Field(ge=1, le=100)]
Names = Annotated[list[str], _one_or_more]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class StudyAttack(_Strict):
    spec: str
    surrogates: Names = []
    """Detectors by name; or `victim` for the victim itself; or `each`, for one trial with each of the victims."""


class Published(_Strict):
    """A figure from elsewhere, to show beside ours."""

    victim: str
    attack: str
    queries: int | None = None
    ap50: float | None = None
    drop: float | None = None


class Remedy(_Strict):
    """A `defence`, or the arguments with which to `harden` the victim."""

    defence: str | None = None
    harden: dict[str, Any] | None = None
    patches: Names = []
    """The patch attacks to try it against. Without any, its breaking point is measured."""


class Study(_Strict):
    format: Literal[1]
    title: str
    design: Literal["effectiveness", "cross-model", "transferability", "catalogue", "remedies"] = "effectiveness"
    detectors: Annotated[dict[str, str], Field(min_length=1)]
    victims: Annotated[Names, Field(min_length=1)]
    attacks: Annotated[dict[str, Annotated[StudyAttack, _or_only_a_spec]], Field(min_length=1)] = {}
    surrogates: Names = []
    """Of a catalogue, which offers them to every attack."""
    score_on: Names = []
    transfer: dict[Literal["resolutions", "training sets", "backbones", "models"], Names] = {}
    """Further scorers, by the way in which they differ from the victims."""
    defences: Names = []
    remedies: dict[str, Remedy] = {}
    """Of the design of that name, which tries each by itself."""
    protocol: Literal["survey-v1", "adaptive"] = "survey-v1"
    queries: Annotated[list[PositiveInt | None], _one_or_more, Field(min_length=1)] = [None]
    epsilon: Annotated[list[float], _one_or_more, Field(min_length=1)] = [10]
    jpeg_quality: Annotated[list[_Quality | None], _one_or_more, Field(min_length=1)] = [None]
    max_detections: PositiveInt = Protocol.max_detections
    data: str | None = None
    train_data: str | None = None
    class_map: dict[str, str] = {}
    images: PositiveInt | None = None
    sample: Literal["first", "random"] = "first"
    seed: Seed = 0
    published: list[Published] = []

    @property
    def scorers(self) -> list[str]:
        """The detectors that only score the images."""
        return distinct(itertools.chain(self.score_on, *self.transfer.values()))

    def named(self, names: Iterable[str]) -> tuple[Named, ...]:
        return tuple(Named(self.detectors[name], name) for name in names)

    def most_rows(self) -> int:
        sets = sum(len(self._surrogate_sets(attack)) for attack in self.all_attacks().values())
        budgets = len(set(self.queries)) * len(set(self.epsilon)) * len(set(self.jpeg_quality))
        return len(set(self.victims)) * budgets * sets * (1 + len(self.scorers))

    def trials(self) -> list[Trial]:
        check_count(self.most_rows())
        choices = itertools.product(distinct(self.named(self.victims)), self.protocols(), self.all_attacks().items())
        return [
            Trial(
                victim=victim,
                attack=Named(attack.spec, label),
                protocol=protocol,
                surrogates=self.named(victim.label if name == "victim" else name for name in surrogates),
                score_on=self.named(self.scorers),
                optional=self.design == "catalogue",
            )
            for victim, protocol, (label, attack) in choices
            for surrogates in self._surrogate_sets(attack)
        ]

    def _surrogate_sets(self, attack: StudyAttack) -> list[list[str]]:
        """The attack is made once with each."""
        return [[name] for name in self.victims] if attack.surrogates == ["each"] else [attack.surrogates]

    def all_attacks(self) -> dict[str, StudyAttack]:
        """A catalogue has every installed attack that loads; its `attacks` replace or add to those."""
        if self.design == "remedies":
            return {
                spec: StudyAttack(spec=spec) for each in self.remedies.values() for spec in each.patches or ["auto"]
            }
        if self.design != "catalogue":
            return self.attacks
        attacks = [each for each in describe("attacks") if each["available"]]
        installed = {
            each["name"]: StudyAttack(spec=each["name"]) for each in attacks if "corruption" not in each["threats"]
        }
        return {
            label: StudyAttack(spec=attack.spec, surrogates=attack.surrogates or self.surrogates)
            for label, attack in (installed | self.attacks).items()
        }

    def with_detectors(self, victims: Sequence[str], surrogates: Sequence[str]) -> "Study":
        """The same study of other detectors, given by spec."""
        if surrogates and self.design != "catalogue":
            raise UsageError("--surrogate goes with a catalogue; other studies name theirs with each attack")
        groups = {"victims": [*map(Named.of, victims)], "surrogates": [*map(Named.of, surrogates)]}
        changes: dict[str, Any] = {key: [each.label for each in group] for key, group in groups.items() if group}
        added = {each.label: each.source for group in groups.values() for each in group}
        return self.model_copy(update={**changes, "detectors": self.detectors | added})

    def protocols(self) -> list[Protocol]:
        budgets: Any = dict.fromkeys(itertools.product(self.queries, self.epsilon, self.jpeg_quality))
        return [
            protocol_named(
                self.protocol,
                queries=queries,
                epsilon=epsilon,
                jpeg_quality=quality,
                max_detections=self.max_detections,
            )
            for queries, epsilon, quality in budgets
        ]

    def choose_images(self, dataset: Dataset, limit: int | None) -> tuple[list[int], list[int]]:
        """The indices to evaluate on, and the rest."""
        order = list(range(len(dataset)))
        if self.sample == "random":
            random.Random(self.seed).shuffle(order)
        count = limit or self.images or len(order)
        return order[:count], order[count:]


def built_in_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.yaml"))}


def describe_studies() -> list[dict[str, Any]]:
    """The built-in studies, in the form of the registry's lists."""
    described = []
    for name, path in built_in_studies().items():
        study = read_study(path)
        error = None
        try:
            check_specs(study, Path(path.name))
        except UsageError as raised:
            error = str(raised.__cause__ or raised)
        needs = sorted({spec.partition(":")[0] for spec in study.detectors.values()})
        size = f"{len(study.remedies)} remedies" if study.remedies else f"{len(study.trials())} sets of images"
        summary = f"{study.title}: {size}, {len(study.detectors)} detectors"
        facts = {"name": name, "kind": "studies", "distribution": "art-od", "needs": needs, "summary": summary}
        described.append({**facts, "available": error is None, "error": error})
    return described


def find_study(name_or_file: str | Path) -> Path:
    if Path(name_or_file).is_file():
        return Path(name_or_file)
    if Path(name_or_file).suffix:
        raise UsageError(f"{name_or_file}: no such study file")
    if str(name_or_file) not in built_in_studies():
        raise unknown_name("study", str(name_or_file), built_in_studies())
    return built_in_studies()[str(name_or_file)]


def read_study(path: Path) -> Study:
    """Read a study and check its own consistency. Errors name the key."""
    if path.stat().st_size > _LARGEST_FILE:
        raise UsageError(f"{path}: a study file has at most {_LARGEST_FILE:,} bytes")
    try:
        content = load_yaml(path.read_bytes(), StrictLoader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"{path}: this is not valid YAML: {one_line(error)}") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path}: a study file holds keys such as title, detectors, victims and attacks")
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise UsageError(f"{path}: format: this art-od reads up to {FORMAT}, not {content['format']}; upgrade it")
    try:
        study = Study.model_validate(content)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        problem = first["msg"].lower()
        place = first["loc"]
        if first["type"] == "extra_forbidden":
            model = {"attacks": StudyAttack, "published": Published, "remedies": Remedy}.get(str(place[0]), Study)
            problem = str(unknown_name("key", str(place[-1]), model.model_fields))  # type: ignore[attr-defined]
        raise UsageError(f"{path}: {'.'.join(map(str, place))}: {problem}") from error
    _check_references(study, path)
    return study


def load_study(path: Path, victims: Sequence[str] = (), surrogates: Sequence[str] = ()) -> Study:
    """The study in a file, with any detectors that take the place of its own, checked against what is installed."""
    study = read_study(path).with_detectors(victims, surrogates)
    check_specs(study, path)
    return study


def _check_references(study: Study, path: Path) -> None:
    if (study.design == "remedies") != bool(study.remedies):
        raise UsageError(f"{path}: remedies: this key and `design: remedies` go together")
    for name, remedy in study.remedies.items():
        if (remedy.defence is None) == (remedy.harden is None):
            raise UsageError(f"{path}: remedies.{name}: give either defence or harden")
    unused = ("attacks", "defences", "score_on", "transfer", "protocol", "queries", "epsilon", "jpeg_quality")
    given = study.model_fields_set.intersection(unused)
    if study.remedies and given:
        raise UsageError(f"{path}: {min(given)}: a study of remedies chooses this itself")
    if not study.attacks and study.design not in ("catalogue", "remedies"):
        raise UsageError(f"{path}: attacks: field required")
    if study.surrogates and study.design != "catalogue":
        raise UsageError(f"{path}: surrogates: only a catalogue has this key; name them with each attack")
    lists = {"victims": study.victims, "score_on": study.score_on, "surrogates": study.surrogates}
    lists |= {f"transfer.{kind}": names for kind, names in study.transfer.items()}
    for label, attack in study.attacks.items():
        if attack.surrogates != ["each"]:
            lists[f"attacks.{label}.surrogates"] = [name for name in attack.surrogates if name != "victim"]
    for key, names in lists.items():
        for name in names:
            if name not in study.detectors:
                raise UsageError(f"{path}: {key}: {unknown_name('detector', name, study.detectors)}")
    _at_key(path, "size", check_count, study.most_rows())
    _at_key(path, "epsilon", study.protocols)


def check_specs(study: Study, path: Path) -> None:
    """Check every spec against what is installed, without loading a model."""
    for label, attack in study.attacks.items():
        factory = _at_key(path, f"attacks.{label}", attack_factory, attack.spec)
        needs_some = info_of(factory).surrogate_needs and not info_of(factory).brings_surrogates
        if needs_some and not attack.surrogates and study.design != "catalogue":
            raise UsageError(f"{path}: attacks.{label}.surrogates: this attack needs at least one")
    for defence in study.defences:
        _at_key(path, "defences", load_defence, defence)
    for name, remedy in study.remedies.items():
        if remedy.defence:
            _at_key(path, f"remedies.{name}.defence", load_defence, remedy.defence)
        else:
            _at_key(path, f"remedies.{name}.harden", lambda options: Recipe.of(**options), remedy.harden)
        for spec in remedy.patches:
            if "patch" not in info_of(_at_key(path, f"remedies.{name}.patches", attack_factory, spec)).threats:
                raise UsageError(f"{path}: remedies.{name}.patches: {spec} makes no patches")
    for name, spec in study.detectors.items():
        _at_key(path, f"detectors.{name}", detector_downloads, spec)


def _at_key(path: Path, key: str, check: Any, *arguments: Any) -> Any:
    try:
        return check(*arguments)
    except UsageError as error:
        raise UsageError(f"{path}: {key}: {error}") from error
