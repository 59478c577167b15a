"""What an attack says about itself."""

from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["random output", "vanishing", "fabrication", "miscategorization", "inference latency"]


@dataclass(frozen=True, kw_only=True)
class Taxonomy:
    """An attack's row in the survey's taxonomy (Nguyen et al., Table III)."""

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
    """The `info` attribute of an attack or its factory. The evaluator holds the attack to it."""

    summary: str = ""
    needs: tuple[str, ...] = ()
    """Capabilities of the victim. A victim that lacks one is refused before any work."""
    black_box: bool = False
    """A black-box attack gets the victim's predictions and nothing else."""
    surrogate_needs: tuple[str, ...] = ()
    """Capabilities of every surrogate. If there are any, so must be a surrogate."""
    trains: bool = False
    """Whether `fit(dataset)` must run first."""
    uses_annotations: bool = False
    """Whether `y` should be the annotations, where there are any, rather than the clean predictions."""
    version: str = "1"
    """Change it when the results change, so that stored ones are not reused."""
    citation: str = ""
    after: bool = False
    """Whether it follows a description that was not checked against the authors' code."""
    taxonomy: Taxonomy = field(default_factory=Taxonomy)
    threats: tuple[str, ...] = ("linf",)
    """The kinds of threat that it works under, such as `linf` or `patch`. The protocol sets their limits."""
    control: bool = False
    """Whether it only shows what chance does. Controls stay out of worst cases and means."""


def info_of(attack: object) -> AttackInfo:
    """What an attack or factory declares; white-box with no needs if it declares nothing."""
    info = getattr(attack, "info", None)
    return info if isinstance(info, AttackInfo) else AttackInfo()
