"""`evaluate`: one call for the standard figure."""

from collections.abc import Sequence
from dataclasses import replace

from typing_extensions import Unpack

from art_od.analyses.corruptions.measure import corruption_trials
from art_od.analyses.folder.files import result_of
from art_od.analyses.folder.result import Result
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct
from art_od.core.options import showing_keywords
from art_od.results.protocol import Protocol, check_count
from art_od.run.inputs import DEFAULT_ATTACK, DEFAULT_VICTIM, Attacks, Data, RunKeywords, Victims
from art_od.run.options import RunOptions
from art_od.run.run import open_run
from art_od.run.trials import Trial, name_all, name_each
from art_od.threats.corruption import SEVERITIES


@showing_keywords(RunOptions)
def evaluate(
    victim: Victims = DEFAULT_VICTIM,
    attacks: Attacks = DEFAULT_ATTACK,
    data: Data = None,
    *,
    protocol: Protocol | Sequence[Protocol] | None = None,
    corruption: str | Sequence[str] = (),
    severity: int | Sequence[int] = SEVERITIES,
    surrogates: Victims = (),
    score_on: Victims = (),
    **keywords: Unpack[RunKeywords],
) -> Result:
    """Attack each victim with each attack under the protocol, and score the results.

    Detectors are specs or anything that `as_detector` takes. Attacks are specs, factories or built attacks, and
    `defences` are specs or ART preprocessors. Each of these, and `protocol`, may be one or a list.
    `data` is a `Dataset` or a path; by default, the photographs that scikit-image bundles. With `out`, results are
    stored there, and a second call resumes. More than one of `workers`, or a `ray_address`, runs on Ray.
    `corruption` names some of COCO-C's, or `all`, to run at each `severity`; pass `attacks=()` for only those.
    Only `classes` are attacked and scored, and recall and precision are taken at `confidence`.
    `acceleration=False` attacks the model itself in place of its accelerated copy. `batch_size` is the most images
    in one pass; by default 1 on the CPU, and elsewhere as many as fit. The traceback of a failed row goes
    to `run.log` in `out`, and with `debug` to standard error too.
    """
    options = RunOptions(**keywords)
    victims, helpers, scorers = name_all(victim, surrogates, score_on)
    attack_list = name_each(attacks)
    protocols = _protocols(protocol, options)
    check_count(len(victims) * len(protocols) * len(attack_list) * (1 + len(scorers)))
    if protocols:
        options = replace(options, max_detections=protocols[0].max_detections)
    trials = [
        Trial(victim=each, attack=attack, protocol=budget, surrogates=helpers, score_on=scorers)
        for each in distinct(victims)
        for budget in protocols
        for attack in attack_list
    ]
    detectors = distinct([*victims, *scorers])
    with open_run(data, detectors, options) as run:
        if corruption:
            trials += corruption_trials(detectors, corruption, severity, run.protocol)
        run.rows(trials)
        return result_of(run)


def _protocols(given: Protocol | Sequence[Protocol] | None, options: RunOptions) -> list[Protocol]:
    """Those that were given, or the standard one. They must agree on the cap on detections."""
    if given is None:
        return [Protocol(max_detections=options.max_detections)]
    protocols = distinct(given) if isinstance(given, Sequence) else [given]
    caps = {each.max_detections for each in protocols}
    if options.max_detections != Protocol.max_detections:
        caps.add(options.max_detections)
    if len(caps) > 1:
        raise UsageError("the protocols of one run must have the same max_detections")
    return protocols
