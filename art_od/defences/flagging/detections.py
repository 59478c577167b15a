"""Is this detection adversarial? Density, dropout uncertainty and their combination."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KernelDensity
from torch import Tensor

from art_od.core.artefacts import Artefact, FilePath
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.identity import digest
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset, content_keys_of
from art_od.datasets.formats.apricot import patch_boxes
from art_od.defences.flagging.embeddings import Embedded, classifiers, embed
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.metrics.fooling import fooling_events

SCORES = ("density", "uncertainty", "combined")
_DROPOUT, _DRAWS = 0.5, 100
_FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS = 3, 1000


class DetectionFlagger:
    """Scores each detection of a two-stage detector or a DETR. Higher is more suspect.

    Source: After Braunegg et al., APRICOT: A Dataset of Physical Adversarial Attacks on Object Detection, ECCV 2020.
    Threat: Patches.

    Args:
        detector: DetectorLikething that `as_detector` takes.

    Example:
        flagger = DetectionFlagger(rcnn)  # Then `fit(clean, dev)` or `load(path)`, and `score(image)`.
    """

    kind = "detection-flagger"

    def __init__(self, detector: DetectorLike) -> None:
        self.detector = as_detector(detector)
        classifiers(self.detector)
        self._learnt: dict[str, Tensor] = {}
        self.trained_on: frozenset[str] = frozenset()
        self.device = self.detector.device

    def fit(self, clean: Dataset, dev: Dataset) -> "DetectionFlagger":
        """The densities come from `clean` images, and the combination from `dev`, whose patches are annotated."""
        boxes = patch_boxes(dev)
        seen = [(each.embeddings.cpu(), each.found.labels) for each in self._embedded(clean, "clean detections")]
        embeddings, labels = (torch.cat(parts) for parts in zip(*seen, strict=True))
        if len(labels) < _FEWEST_OF_A_CLASS:
            raise UsageError(f"{clean.name}: {self.detector.name} finds too little here to estimate a density")
        kept = torch.cat([(labels == label).nonzero()[:_MOST_OF_A_CLASS, 0] for label in labels.unique()])
        self._learnt = {"embeddings": embeddings[kept], "labels": labels[kept], "bandwidth": _bandwidth(embeddings)}

        pairs = zip(self._embedded(dev, "detections on patches"), boxes, strict=True)
        scored = [(self._two_scores(each), fooling_events(each.found, own).numpy()) for each, own in pairs]
        scores, is_event = (np.concatenate(parts) for parts in zip(*scored, strict=True))
        if is_event.all() or not is_event.any():
            raise UsageError(f"{dev.name}: the combination needs both fooling events and other detections")
        mean, spread = scores.mean(0), scores.std(0) + 1e-12
        model = LogisticRegression().fit((scores - mean) / spread, is_event)
        weights = model.coef_[0] / spread
        self._learnt["combination"] = torch.tensor([*weights, model.intercept_[0] - weights @ mean])
        self.trained_on = content_keys_of(clean) | content_keys_of(dev)
        return self

    def score(self, image: Tensor) -> tuple[Detections, dict[str, np.ndarray]]:
        """The detections above 0.3 in an 8-bit image (3, H, W), and their `density`, `uncertainty` and `combined`."""
        *weights, bias = self._fitted["combination"].tolist()
        scores = self._two_scores(embedded := embed(self.detector, image))
        return embedded.found, dict(zip(SCORES, (*scores.T, expit(scores @ weights + bias)), strict=True))

    def save(self, path: FilePath) -> None:
        settings = {"weights": digest(self.detector.model.state_dict()), "images": sorted(self.trained_on)}
        Artefact("defence", self.kind, self._fitted, settings).save(path)

    def load(self, path: FilePath) -> "DetectionFlagger":
        stored = Artefact.load(path, self.kind)
        if stored.settings["weights"] != digest(self.detector.model.state_dict()):
            raise UsageError(f"{path}: this was fitted on another detector than {self.detector.name}")
        self._learnt, self.trained_on = dict(stored.tensors), frozenset(stored.settings.get("images", ()))
        return self

    @property
    def fingerprint(self) -> str:
        return digest(self.detector.model.state_dict(), self._fitted)

    @property
    def _fitted(self) -> dict[str, Tensor]:
        if "combination" not in self._learnt:
            raise UsageError("the flagger has learnt nothing yet; call fit(clean, dev) or load(path) first")
        return self._learnt

    def _embedded(self, data: Dataset, title: str) -> Iterator[Embedded]:
        return (embed(self.detector, sample.image) for sample in tracked(data, title, len(data)))

    @torch.no_grad()
    def _two_scores(self, embedded: Embedded) -> np.ndarray:
        """(K, 2): the negative log density under the detected class, and the variance under dropout."""
        rows, known = [], self._learnt["embeddings"]
        for embedding, label in zip(embedded.embeddings, embedded.found.labels, strict=True):
            own = known[self._learnt["labels"] == label]
            density = KernelDensity(bandwidth=float(self._learnt["bandwidth"]))
            density.fit((own if len(own) >= _FEWEST_OF_A_CLASS else known).numpy())
            kept = torch.rand(_DRAWS, len(embedding), generator=torch.Generator().manual_seed(0)) >= _DROPOUT
            variance = embedded.probabilities(embedding * kept.to(embedding) / (1 - _DROPOUT)).var(0).sum()
            rows.append([-density.score(embedding[None].cpu().numpy()), float(variance)])
        return np.reshape(rows, (-1, 2))


def _bandwidth(embeddings: Tensor) -> Tensor:
    """Half the usual distance to the nearest neighbour."""
    some = embeddings[:: len(embeddings) // 2000 + 1]
    return (torch.cdist(some, some).fill_diagonal_(torch.inf).amin(1).median() / 2).clamp(min=1e-3)
