"""Whether an attack is fooled by changes to a detector that protect nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from art.attacks.attack import EvasionAttack

from art_od.analyses.breaking_point.measure import Ladder, climb, trial_at
from art_od.core.errors import UsageError
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.metrics.ladder import FIRST
from art_od.results.row import doubts_of
from art_od.run.inputs import Data
from art_od.run.options import RunOptions
from art_od.run.run import open_run
from art_od.run.trials import Named
from art_od.testing.common import expect
from art_od.testing.false_defences import FALSE_DEFENCES

AttackLike = str | Callable[..., EvasionAttack]

_LARGEST_GAIN = 1.1


class Gain(NamedTuple):
    """`ratio` is the breaking point with a false defence over that without. `warnings` are those of its rows."""

    name: str
    ratio: float | None
    """`None` if it was not measured, since the attack's rows are doubted anyway."""
    warnings: list[str]


def check_false_defences(
    attack: AttackLike, detector: DetectorLike, data: Data, *, names: Sequence[str] = tuple(FALSE_DEFENCES)
) -> None:
    """Check that no false defence raises the attack's breaking point by more than a tenth, unless its rows are doubted.

    The attack must work under an RMS bound. Give it a trained detector with candidates, and 16 images or more.
    """
    fooling = [
        f"{gain.name} ({gain.ratio:.2f} times)"
        for gain in false_defence_gains(attack, detector, data, names=names)
        if gain.ratio and gain.ratio > _LARGEST_GAIN and not gain.warnings
    ]
    expect(
        not fooling,
        f"these protect nothing, yet raise the breaking point: {', '.join(fooling)}; "
        "aim at the order of the scores rather than their values, and follow the rounding of each step",
    )


def false_defence_gains(
    attack: AttackLike, detector: DetectorLike, data: Data, *, names: Sequence[str] = tuple(FALSE_DEFENCES)
) -> Iterator[Gain]:
    """What each of the named `FALSE_DEFENCES` seems to gain against the attack."""
    plain = as_detector(detector)
    victims = {name: Named(FALSE_DEFENCES[name](plain), name) for name in names}
    unchanged = Named(plain, "unchanged")
    with open_run(data, [unchanged, *victims.values()], RunOptions()) as run:
        first = replace(trial_at(unchanged, FIRST, run.protocol), attack=Named.of(attack))

        def breaking_point(victim: Named) -> tuple[float, list[str]]:
            rows = climb(run, [replace(first, victim=victim)])[victim]
            ladder = Ladder.of(rows)
            rms = ladder.curve.nearest_measured_rms() if ladder else None
            if rms is None:
                raise UsageError(f"{victim.label} has no breaking point: {rows[-1].error or 'it finds nothing'}")
            return rms, list(map(str, doubts_of(rows)))

        before, _ = breaking_point(unchanged)
        for name, victim in victims.items():
            (row,) = run.rows([replace(first, victim=victim)])
            if row.doubts:
                yield Gain(name, None, list(map(str, row.doubts)))
                continue
            after, warnings = breaking_point(victim)
            yield Gain(name, after / before, warnings)
