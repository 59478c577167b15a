"""`evaluate`: one call for the standard figure."""

import os
from collections.abc import Sequence
from dataclasses import replace

from art.attacks.attack import EvasionAttack
from typing_extensions import Unpack

from art_od.analyses.corruptions.measure import corruption_trials, corruptions_among
from art_od.analyses.evaluation.budget import Budget
from art_od.analyses.folder.files import result_of
from art_od.analyses.folder.result import Result
from art_od.attacks.corruption import Corrupt
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct
from art_od.core.options import showing_keywords
from art_od.registry.loading import attack_factory
from art_od.registry.specs import Spec
from art_od.results.protocol import Protocol, check_count
from art_od.run.inputs import DEFAULT_ATTACK, DEFAULT_VICTIM, Attacks, Data, RunKeywords, Victims
from art_od.run.options import RunOptions
from art_od.run.run import open_run
from art_od.run.trials import NO_ATTACK, Named, Trial, name_all, name_each
from art_od.threats.corruption import SEVERITIES, Severity


@showing_keywords(RunOptions)
def evaluate(
    victim: Victims = DEFAULT_VICTIM,
    attacks: Attacks | None = None,
    data: Data = None,
    *,
    protocol: str | Protocol | Sequence[Protocol] | None = None,
    queries: int | Sequence[int] | None = None,
    epsilon: int | Sequence[int] | None = None,
    rms: float | Sequence[float] | None = None,
    l2: float | Sequence[float] | None = None,
    jpeg_quality: int | None = None,
    corruption: str | Corrupt | Sequence[str | Corrupt] = (),
    severity: Severity | Sequence[int] = None,
    surrogates: Victims = (),
    score_on: Victims = (),
    **keywords: Unpack[RunKeywords],
) -> Result:
    """Attack each victim with each attack under the protocol, and score the results.

    Detectors are specs or anything that `as_detector` takes. Attacks are specs, factories or built attacks, and
    `defences` are specs or ART preprocessors. Each of these may be one or a list. The default attack is `auto`, unless
    a `corruption` is named; `"none"` or an empty list scores only the clean images.
    `data` is a `Dataset` or a path; by default, the photographs that scikit-image bundles. With `out`, results are
    stored there, and a second call resumes. More than one of `workers`, or a `ray_address`, runs on Ray.
    `protocol` is a name, which `queries`, `jpeg_quality` and the bounds `epsilon`, `rms` and `l2` adjust; a list of
    numbers sweeps. `epsilon` and `rms` are in 8-bit levels. In their place `protocol` may be one `Protocol` or several.
    `corruption` has names, `all` for COCO-C's, `camera`, or functions of an 8-bit image (H, W, 3) and a severity. Each
    runs at each `severity`, by default all five; `mixed` gives each image one. MAITE's augmentations run once.
    Only `classes` are attacked and scored. Recall and precision are taken
    at `confidence`, and recall is broken down by class, size and the `tags` of a CSV file.
    `acceleration=False` attacks the model itself in place of its accelerated copy. `batch_size` is the most images
    in one pass; by default 1 on the CPU, and elsewhere as many as fit. The traceback of a failed row goes
    to `run.log` in `out`, and with `debug` to standard error too.
    """
    options = RunOptions(**keywords)
    victims, helpers, scorers = name_all(victim, surrogates, score_on)
    corruptions = corruptions_among(corruption)
    if severity is not None and not corruptions:
        raise UsageError("--severity goes with --corruption")
    attack_list = _attacks(attacks, has_corruptions=bool(corruptions))
    budget = Budget(protocol=protocol, queries=queries, epsilon=epsilon, rms=rms, l2=l2, jpeg_quality=jpeg_quality)
    protocols = budget.protocols(options.max_detections)
    check_count(len(victims) * len(protocols) * len(attack_list) * (1 + len(scorers)))
    options = replace(options, max_detections=protocols[0].max_detections)
    standard = Protocol(max_detections=options.max_detections)
    real_attacks = [each for each in attack_list if each != NO_ATTACK]
    if not real_attacks and (helpers or protocols != [standard]):
        raise UsageError("a bound, a budget or a surrogate is only for an attack; name one, such as --attack auto")
    trials = [
        Trial(victim=each, attack=attack, protocol=own, surrogates=helpers, score_on=scorers)
        for each in distinct(victims)
        for own in protocols
        for attack in real_attacks
    ]
    detectors = distinct([*victims, *scorers])
    if NO_ATTACK in attack_list:
        trials += [Trial(victim=each, attack=NO_ATTACK, protocol=standard) for each in detectors]
    trials += corruption_trials(detectors, corruptions, SEVERITIES if severity is None else severity, standard)
    with open_run(data, detectors, options) as run:
        run.rows(trials)
        return result_of(run)


def _attacks(given: Attacks | None, *, has_corruptions: bool) -> list[Named]:
    if given is None:
        given = [] if has_corruptions else DEFAULT_ATTACK
    for each in given if isinstance(given, list | tuple) else [given]:
        if _is_data(each):
            raise UsageError("the order is evaluate(victim, attacks, data), and this attack is data; give it as data=")
    attacks = [NO_ATTACK if each.spec == NO_ATTACK.label else each for each in name_each(given)]
    return attacks if attacks or has_corruptions else [NO_ATTACK]


def _is_data(given: object) -> bool:
    if not isinstance(given, str):
        return not isinstance(given, EvasionAttack) and not callable(given)
    try:
        attack_factory(given)
    except UsageError:
        return given != NO_ATTACK.label and os.path.exists(Spec.parse(given).target)  # noqa: PTH110 - it never raises.
    return False
