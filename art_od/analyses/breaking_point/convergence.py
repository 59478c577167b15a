"""Whether a stronger attack would lower a breaking point, as tried on a few images."""

from dataclasses import dataclass, replace

from art_od.analyses.evaluation.measure import ScoredRow
from art_od.metrics.estimate import difference, estimate
from art_od.metrics.pooled import match_images, pooled_ap50
from art_od.metrics.verdict import Limit, judge
from art_od.results.detections import RowDetections
from art_od.run.run import Run
from art_od.run.trials import Named, Trial

IMAGES = 8
LONG_QUERIES = 50
_WITHOUT_GRADIENTS = "prfa"
_CLEAR_LEAD = 0.05  # Of the clean pooled AP50.
_CHANCE = 0.1  # A false alarm costs only time.


@dataclass(frozen=True, kw_only=True)
class Rivalry:
    """The pooled AP50 of the same few images: clean, under the search's own `auto`, and under a rival."""

    attack: str
    queries: int
    rms: float
    images: int
    clean: float
    usual: float
    rival: float
    is_stronger: bool


def rivalries(run: Run, trial: Trial, row: ScoredRow) -> list[Rivalry]:
    """`row` is that of `trial`. There are none if too few of its images have an object that is found."""
    detections = RowDetections(row)
    clean_matches = detections.matches(clean=True)
    with_hits = clean_matches.hits_per_image().nonzero()[0]
    if len(with_hits) < IMAGES:
        return []
    # Keys are digests, so this is a random choice. It stays the same as an audit's sample grows.
    places = sorted(with_hits.tolist(), key=row.images.keys.__getitem__)[:IMAGES]
    by_key = {image.key: image for image in run.selection.images}
    images = [by_key[row.images.keys[place]] for place in places]
    truths = RowDetections(row, [image.key for image in images]).truths
    clean = pooled_ap50(clean_matches.of_images(places)).value
    usual = pooled_ap50(detections.matches(clean=False).of_images(places))

    rms = trial.protocol.rms or 0
    rivals = [trial.attack.label] if trial.protocol.queries < LONG_QUERIES else []
    if rms >= 1:  # A fainter change moves only a few values, which no search finds without a gradient.
        rivals.append(_WITHOUT_GRADIENTS)
    results = []
    for name in rivals:
        found = run.rehearse(with_rival(trial, name), images)
        if found is None:
            continue
        rival = pooled_ap50(match_images(truths, found, row.protocol.max_detections))
        lead = estimate(difference(usual, rival))
        is_real = judge(lead, Limit(at_least=0, strict=True), chance=_CHANCE).passes
        rivalry = Rivalry(
            attack=name,
            queries=LONG_QUERIES,
            rms=rms,
            images=len(images),
            clean=clean,
            usual=usual.value,
            rival=rival.value,
            is_stronger=is_real and usual.value - rival.value > _CLEAR_LEAD * clean,
        )
        results.append(rivalry)
    return results


def strongest(rivals: list[Rivalry]) -> Rivalry | None:
    """Of those that clearly beat the search's own attack."""
    return min((each for each in rivals if each.is_stronger), key=lambda each: each.rival, default=None)


def with_rival(trial: Trial, attack: str) -> Trial:
    return replace(trial, attack=Named.of(attack), protocol=replace(trial.protocol, queries=LONG_QUERIES))
