"""The provenance and the cautions of results that are measured outside a run folder."""

from collections.abc import Sequence
from typing import Any

import torch

from art_od.core.detections import Detections
from art_od.core.identity import digest
from art_od.datasets.base import Dataset, content_keys
from art_od.estimators.detector import Detector
from art_od.evaluation import checks
from art_od.evaluation.planning.selection import pick
from art_od.evaluation.results.provenance import about_data, data_digest, now, provenance
from art_od.report import sources
from art_od.report.findings import Telling
from art_od.report.page import Conclusion, Listing
from art_od.report.shots import Shot


class Origin:
    """Of the figures that are measured on one data set."""

    def __init__(self, data: Dataset) -> None:
        self._images = [pick(data, record) for record in data.records]
        self._first = data.select([0])
        self.name = data.name

    def of(self, model_digest: str, device: torch.device) -> dict[str, str]:
        return provenance(model_digest, (image.key for image in self._images), now(), str(device))

    def of_detector(self, detector: Detector, found: Sequence[Detections] | None = None) -> dict[str, str]:
        """A detector without weights is known by what it has `found`, or else by what it finds in the first image."""
        weights = detector.model.state_dict()
        if not weights and found is None:
            with torch.no_grad():
                found = detector.query(self._first[0].image[None] / 255).predictions()
        return self.of(digest(weights or found), detector.device)

    def flattery(self, name: str, trained_on: frozenset[str]) -> list[str]:
        seen = len(trained_on & content_keys(image.content for image in self._images))
        return [f"{warning}." for warning in checks.trained_on(name, seen, len(self._images))]

    def cautions(self) -> list[str]:
        return [f"{caution}." for caution in checks.few_images(len(self._images))]

    def listing(self) -> Listing:
        keys = [image.key for image in self._images]
        return sources.about_images(self.name, data_digest(keys), len(keys), about_data(self._first))


def telling(
    conclusion: Conclusion,
    digests: dict[str, str],
    origins: Sequence[Origin],
    environment: dict[str, Any],
    shots: Sequence[Shot] = (),
    **terms: Any,
) -> Telling:
    """`digests` are those of the models, by name."""
    named = {name.capitalize().replace("_", " "): value for name, value in terms.items()}
    return Telling(
        subject=sources.subject(digests, (each.name for each in origins), [now()]),
        conclusion=conclusion,
        shots=[*shots],
        sources=sources.of_call(digests, [each.listing() for each in origins], named, environment),
    )
