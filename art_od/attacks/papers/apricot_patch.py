"""APRICOT's patch, as an attack."""

from collections.abc import Mapping

from torch import Tensor

from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.fitting import FittedAttack
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.artefacts import FilePath
from art_od.core.classes import find_class
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.settings import Count, Side, Weight
from art_od.datasets.base import Dataset
from art_od.metrics.outcomes import NEARBY_IOU, Goal
from art_od.patches.pasting import TEST_SHARES, Variation, box_around, paste
from art_od.patches.patch import Patch
from art_od.patches.settings import PatchSettings, Shape
from art_od.patches.training import train

_TRAINING = ("target", "shape", "size", "steps", "batch", "perspective", "lighting", "blur")
_PENALTIES = ("total_variation", "non_printability", "intensity")


@with_options
class ApricotPatch(FittedAttack):
    """One patch that makes the detector report a class, pasted anywhere, at any angle, on 5 to 25 % of the image.

    Source: After Braunegg et al., APRICOT: A Dataset of Physical Adversarial Attacks on Object Detection, ECCV 2020.
    Threat: A patch; fitted on other images.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: The patch's PNG, in place of `fit`.
        surrogates=None: The detectors to fit on; by default the context's, or else the victim.
        target="apple": The class that it should be taken for.
        shape="circle": `circle`, `square`, `triangle` or `hexagon`.
        size=600: The side in pixels.
        steps=500: Of training.
        batch=4: Images a step.
        perspective=0: The largest tilt in training, up to 0.4.
        lighting=0: The reach of contrast and brightness, up to 1.
        blur=0: The largest blur in pixels, up to 3.
        total_variation=0: The weight of smoothness.
        non_printability=0: The weight of printable colours.
        intensity=0: The weight of the L2 limit, which keeps the patch near grey.

    Example:
        x_adv = ApricotPatch(victim, target="clock", size=32, steps=2).fit(data).generate(x)
    """

    target: str = "apple"
    shape: Shape = "circle"
    size: Side = PatchSettings.size
    steps: Count = PatchSettings.steps
    batch: Count = PatchSettings.batch
    perspective: Weight = 0
    lighting: Weight = 0
    blur: Weight = 0
    total_variation: Weight = 0
    non_printability: Weight = 0
    intensity: Weight = 0

    kind = "apricot-patch"
    changed_share = TEST_SHARES[1] + 0.02  # A turned edge can take a few pixels more.
    info = AttackInfo(
        summary="One printable patch that makes a chosen class appear",
        trains=True,
        threats=("patch",),
        citation="Braunegg et al., APRICOT: A Dataset of Physical Adversarial Attacks on Object Detection, ECCV 2020",
        after=True,
        taxonomy=Taxonomy(
            outcome="fabrication",
            targeted=True,
            environment="physical",
            components=("class confidence", "objectness"),
            constraints=(),
            specificity="universal",
            locality="patch",
        ),
    )

    def fitting_needs(self) -> tuple[str, ...]:
        return ("candidates" if all("candidates" in model.capabilities for model in self.models) else "loss",)

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        self._patch = train(self.models, dataset, self._settings(seed=int(draws.uniform(0, 2**24))))
        return {"pixels": self._patch.pixels}

    def save(self, path: FilePath) -> None:
        _ = self.learnt
        self._patch.save(path)

    def load(self, path: FilePath) -> "ApricotPatch":
        self._patch = patch = Patch.load(path)
        if patch.target is None:
            raise UsageError(f"{path}: this picture has no patch metadata, so its target is unknown")
        self.target, self.shape = patch.target, patch.shape  # type: ignore[assignment]
        self._adopt({"pixels": patch.pixels})
        return self

    def perturb(self, batch: Batch) -> Tensor:
        pose = Variation().anywhere(batch.images.shape[-2:], self.shape, TEST_SHARES, Draws(batch.generators[0]))
        images, covered = paste(batch.images, self.learnt["pixels"], self.shape, pose)
        label = find_class(self.target, self.estimator.class_names)
        self.goals.append(
            Goal(Detections.from_dict({"boxes": box_around(covered)[None], "labels": [label]}), NEARBY_IOU)
        )
        return images

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)

    def _settings(self, seed: int = 0) -> PatchSettings:
        return PatchSettings(seed=seed, **{name: getattr(self, name) for name in (*_TRAINING, *_PENALTIES)})

    def _check_params(self) -> None:
        super()._check_params()
        self._settings()
        if self.file is None or self._loaded:
            find_class(self.target, self.estimator.class_names)
