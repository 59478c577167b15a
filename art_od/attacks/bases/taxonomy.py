"""What an attack says about itself."""

from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["random output", "vanishing", "fabrication", "miscategorization", "inference latency"]


@dataclass(frozen=True, kw_only=True)
class Taxonomy:
    """An attack's row in the survey's taxonomy.

    Source: Nguyen et al., A Survey and Evaluation of Adversarial Attacks in Object Detection, Table III.

    Args:
        outcome="random output": `random output`, `vanishing`, `fabrication`, `miscategorization` or `inference
            latency`.
        targeted=False: Whether it aims at one outcome.
        environment="digital": `digital` or `physical`.
        knowledge=("white-box",): `white-box`, `gray-box` or `black-box`.
        components=(): The parts of the detector that it attacks.
        constraints=("L-inf",): The norms that its paper uses.
        frequency="iterative": `one-shot` or `iterative`.
        specificity="image-specific": `image-specific` or `universal`.
        region="unrestricted": `on-object`, `on-background` or `unrestricted`.
        locality="entire image": `patch` or `entire image`.

    Example:
        taxonomy = Taxonomy(outcome="vanishing", targeted=True)
    """

    outcome: Outcome = "random output"
    targeted: bool = False
    environment: Literal["digital", "physical"] = "digital"
    knowledge: tuple[str, ...] = ("white-box",)
    components: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ("L-inf",)
    frequency: Literal["one-shot", "iterative"] = "iterative"
    specificity: Literal["image-specific", "universal"] = "image-specific"
    region: Literal["on-object", "on-background", "unrestricted"] = "unrestricted"
    locality: Literal["patch", "entire image"] = "entire image"


@dataclass(frozen=True, kw_only=True)
class AttackInfo:
    """The `info` attribute of an attack or its factory. The evaluator holds the attack to it.

    Args:
        summary="": One line for `art-od list`.
        needs=(): Capabilities of the victim. A victim that lacks one is refused before any work.
        black_box=False: A black-box attack gets the victim's predictions and nothing else.
        surrogate_needs=(): Capabilities of every surrogate. If there are any, so must be a surrogate.
        trains=False: Whether `fit(dataset)` must run first.
        uses_annotations=False: Whether `y` should be the annotations, where there are any, rather than the clean
            predictions.
        version="1": Change it when the results change, so that stored ones are not reused.
        citation="": Its paper.
        after=False: Whether it follows a description that was not checked against the authors' code.
        taxonomy: Its place in the survey.
        threats=("linf",): The kinds of threat that it works under, such as `linf` or `patch`. The protocol sets their
            limits.
        control=False: Whether it only shows what chance does. Controls stay out of worst cases and means.
        brings_surrogates=False: Whether it adds detectors of its own to its `surrogates`, so that it needs no other.

    Example:
        info = AttackInfo(summary="Hides objects", needs=("candidates",))
    """

    summary: str = ""
    needs: tuple[str, ...] = ()
    black_box: bool = False
    surrogate_needs: tuple[str, ...] = ()
    trains: bool = False
    uses_annotations: bool = False
    version: str = "1"
    citation: str = ""
    after: bool = False
    taxonomy: Taxonomy = field(default_factory=Taxonomy)
    threats: tuple[str, ...] = ("linf",)
    control: bool = False
    brings_surrogates: bool = False


def info_of(attack: object) -> AttackInfo:
    """What an attack or factory declares; white-box with no needs if it declares nothing."""
    info = getattr(attack, "info", None)
    return info if isinstance(info, AttackInfo) else AttackInfo()
