"""The provenance and the cautions of results that are measured outside a run folder."""

import torch

from art_od.core.identity import digest
from art_od.datasets.base import Dataset, content_keys
from art_od.estimators.detector import Detector
from art_od.evaluation import checks
from art_od.evaluation.planning.selection import Selection
from art_od.evaluation.results.provenance import now, provenance


class Origin:
    """Of the figures that are measured on one data set."""

    def __init__(self, data: Dataset) -> None:
        self._images = Selection(data).images
        self._first = data.select([0])

    def of(self, model_digest: str, device: torch.device) -> dict[str, str]:
        return provenance(model_digest, (image.key for image in self._images), now(), str(device))

    def of_detector(self, detector: Detector) -> dict[str, str]:
        """A detector without weights is known by what it finds in the first image."""
        if not (known_by := detector.model.state_dict()):
            with torch.no_grad():
                known_by = detector.query(self._first[0].image[None] / 255).predictions()[0].to_dict()
        return self.of(digest(known_by), detector.device)

    def flattery(self, name: str, trained_on: frozenset[str]) -> list[str]:
        seen = len(trained_on & content_keys(image.content for image in self._images))
        return [f"{warning}." for warning in checks.trained_on(name, seen, len(self._images))]

    def cautions(self) -> list[str]:
        return [f"{caution}." for caution in checks.few_images(len(self._images))]
