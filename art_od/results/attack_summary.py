"""What the attacked images of a row show together: their cost, their distortion, and signs of trouble."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field

from art_od.core.grouping import distinct
from art_od.core.identity import digest
from art_od.metrics.outcomes import percentage
from art_od.results.facts import AttackFacts, NmsLoad
from art_od.results.notices import Kind, Notice


@dataclass(frozen=True, kw_only=True)
class Costs:
    """Means over the images, unless a name says otherwise. Distortion is in 8-bit levels."""

    queries_max: int | None = None
    queries_mean: float | None = None
    surrogate_queries_mean: float | None = None
    fit_queries: int | None = None
    linf_max: int | None = None
    psnr: float | None = None
    ssim: float | None = None
    l0: float | None = None
    l1: float | None = None
    l2: float | None = None
    changed_share: float | None = None
    seconds_per_image: float | None = None


@dataclass(frozen=True)
class AlarmRates:
    """Percentages of the clean and of the attacked images."""

    false_alarm_rate: float | None
    alarm_rate: float | None


@dataclass(frozen=True)
class NmsLoads:
    clean: NmsLoad
    adversarial: NmsLoad


@dataclass(frozen=True, kw_only=True)
class AttackSummary:
    """The defaults are those of a row without attacked images."""

    stamp: str = ""
    """It changes when an image is attacked again."""
    costs: Costs = field(default_factory=Costs)
    devices: list[str | None] = field(default_factory=lambda: [None])
    tile: int | None = None
    used_surrogates: bool = False
    fitted_on_victim: bool = False
    left_own_limit: bool = False
    is_plain: bool = False
    has_pngs: bool = False
    alarms: dict[str, AlarmRates] = field(default_factory=dict)
    nms: NmsLoads | None = None
    notices: list[Notice] = field(default_factory=list)


def summarise(images: Sequence[AttackFacts]) -> AttackSummary:
    return AttackSummary(
        stamp=digest(repr([each.seconds for each in images])),
        costs=_costs(images),
        devices=distinct(each.device for each in images),
        tile=images[0].tile,
        used_surrogates=any(each.surrogate_queries or each.fit_surrogate_queries for each in images),
        fitted_on_victim=any(each.fit_victim_queries for each in images),
        left_own_limit=any(each.left_own_limit for each in images),
        is_plain=any(each.is_plain for each in images),
        has_pngs=all(each.png for each in images),
        alarms={label: _alarm_rates([each.alarms[label] for each in images]) for label in images[0].alarms},
        nms=_nms_loads([each.nms for each in images if each.nms]),
        notices=_notices(images),
    )


def _costs(images: Sequence[AttackFacts]) -> Costs:
    return Costs(
        queries_max=max(each.queries for each in images),
        queries_mean=_mean(each.queries for each in images),
        surrogate_queries_mean=_mean(each.surrogate_queries for each in images),
        fit_queries=max(each.fit_victim_queries + each.fit_surrogate_queries for each in images),
        linf_max=max(each.linf for each in images),
        psnr=_mean(each.psnr for each in images),
        ssim=_mean(each.ssim for each in images),
        l0=_mean(each.l0 for each in images),
        l1=_mean(each.l1 for each in images),
        l2=_mean(each.l2 for each in images),
        changed_share=_mean(each.changed_share for each in images),
        seconds_per_image=_mean(each.seconds for each in images),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _alarm_rates(pairs: list[list[bool]]) -> AlarmRates:
    clean, attacked = zip(*pairs, strict=True)
    return AlarmRates(percentage(sum(clean), len(pairs)), percentage(sum(attacked), len(pairs)))


def _nms_loads(pairs: list[list[NmsLoad]]) -> NmsLoads | None:
    def mean(loads: Iterable[NmsLoad]) -> NmsLoad:
        return NmsLoad(*map(statistics.fmean, zip(*map(astuple, loads), strict=True)))

    if not pairs:
        return None
    clean, attacked = zip(*pairs, strict=True)
    return NmsLoads(mean(clean), mean(attacked))


def _notices(images: Sequence[AttackFacts]) -> list[Notice]:
    found = []
    judged = [each.gradients_failed for each in images if each.gradients_failed is not None]
    if sum(judged) > len(judged) / 4:
        found.append(Kind.GRADIENTS_FAILED.notice(failed=sum(judged), images=len(judged)))
    for step in distinct(step for each in images for step in each.straight_through):
        found.append(Kind.STRAIGHT_THROUGH.notice(step=step))
    changed = sum(each.changed_weights for each in images)
    if changed:
        found.append(Kind.CHANGED_WEIGHTS.notice(changed=changed, images=len(images)))
    for shortfall in distinct(each.shortfall for each in images if each.shortfall):
        found.append(Kind.WEAKER_ATTACK.notice(shortfall=shortfall))
    for cause in distinct(cause for each in images for cause in each.not_accelerated):
        found.append(Kind.NOT_ACCELERATED.notice(cause=cause))
    return found
