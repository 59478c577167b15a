"""An objectness check, after Xiang and Mittal's DetectorGuard."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import avg_pool2d

from art_od.core.boxes import coverage, enlarged, rescale
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError, one_line
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset
from art_od.defences.alarms import Alarm
from art_od.estimators.backbones import timm_source
from art_od.estimators.detector import Detector
from art_od.estimators.resizing import normalise, resize

_SIDE = 416
_STRIDE = 16
_WINDOW = 5
_CLIP = 2
_MOST_IMAGES = 500


class ObjectnessAlarm(Alarm):
    """Sounds when an image classifier sees an object that no detection explains.

    A linear head on the `backbone` of timm scores each 16-pixel cell. Its logits are clipped, so that a small patch
    cannot outweigh its neighbours, and the suspicion is the best mean of a window, counting unexplained cells only.

    Source: After Xiang and Mittal, DetectorGuard.
    Threat: Attacks that hide objects.

    Args:
        false_alarms=0.05: The share of clean images on which it may sound.
        backbone="timm/resnet18.a1_in1k": Its name on the model hub.

    Example:
        alarm = ObjectnessAlarm(false_alarms=0.1)  # Then `arm(victim, data)`, and `sounds(image, found)`.
    """

    params = [*Alarm.params, "backbone"]  # noqa: RUF012

    def __init__(self, *, false_alarms: float = 0.05, backbone: str = "timm/resnet18.a1_in1k") -> None:
        super().__init__(false_alarms=false_alarms)
        self.backbone = backbone

    def learn(self, detector: Detector, data: Dataset) -> None:
        import timm  # It takes seconds, which no other defence should cost.

        try:
            network = timm.create_model(timm_source(self.backbone), pretrained=True, features_only=True)
            self._stage = network.feature_info.reduction().index(_STRIDE)
        except Exception as error:
            raise UsageError(f"cannot load the backbone {self.backbone}: {one_line(error)}") from error
        self._network, cells, inside = network.eval().requires_grad_(False), [], []
        chosen = Draws.seeded(0).order(len(data))[:_MOST_IMAGES]
        for _, image, truth in tracked(map(data.__getitem__, chosen), "learning objectness", len(chosen)):
            assert truth is not None
            cells.append(self._features(image)[::2, ::2].flatten(0, 1))
            inside.append(_cells(enlarged(truth.boxes, 0.8), image)[::2, ::2].flatten())
        features, labels = torch.cat(cells), torch.cat(inside)
        if labels.all() or not labels.any():
            raise UsageError(f"{data.name}: the objectness alarm needs images with both objects and background")
        spread = features.std(0) + 1e-6
        head = LogisticRegression(C=0.01, max_iter=300).fit((features / spread).numpy(), labels.numpy())
        self.weights, self.bias = torch.tensor(head.coef_[0]).float() / spread, float(head.intercept_[0])

    def suspicion(self, image: Tensor, found: Detections) -> float:
        logits = (self._features(image) @ self.weights + self.bias).clamp(0, _CLIP)
        return float(avg_pool2d((logits * ~_cells(found.boxes, image))[None], _WINDOW, 1).max())

    def _features(self, image: Tensor) -> Tensor:
        """(rows, columns, channels)."""
        settings = self._network.pretrained_cfg
        pixels = normalise(resize(image[None] / 255, (_SIDE, _SIDE), antialias=True), settings["mean"], settings["std"])
        return self._network(pixels)[self._stage][0].permute(1, 2, 0)


def _cells(boxes: Tensor, image: Tensor) -> Tensor:
    grid = (_SIDE // _STRIDE,) * 2
    return coverage(rescale(boxes, image.shape[-2:], grid), grid) > 0
