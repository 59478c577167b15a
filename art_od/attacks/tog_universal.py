"""Universal TOG: one perturbation for all images."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import interpolate

from art_od.attacks import tog
from art_od.attacks.base import Attack, AttackContext, Batch, check_positive
from art_od.attacks.constraints import LInf
from art_od.attacks.objectives import absence, presence
from art_od.attacks.surrogates import surrogates_of
from art_od.attacks.taxonomy import AttackInfo
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.datasets.base import Dataset
from art_od.estimators.detector import Detector, input_gradient

_FILE_KIND = {"format": "1", "attack": "tog-universal"}
_TERMS = {"vanishing": presence, "fabrication": absence}


class UniversalTOG(Attack):
    """`fit` takes one step for each training image; applying the result takes no query.

    The perturbation is `size` pixels square and is stretched to each image. It is fitted on the surrogates, or if there
    are none on the victim. `eps_step` defaults to 1e-4 of the range, or more if the steps would not add up to ten
    times the bound.
    """

    info = AttackInfo(
        summary="One perturbation, fitted on other images",
        black_box=True,
        trains=True,
        citation=tog.CITATION,
        taxonomy=replace(tog.MODES["vanishing"].taxonomy, constraints=("L-inf",), specificity="universal"),
    )
    attack_params = [*Attack.attack_params, "mode", "size", "epochs", "eps_step"]  # noqa: RUF012
    batch_size = 8

    def __init__(
        self,
        estimator: Any,
        *,
        mode: Literal["vanishing", "fabrication"] = "vanishing",
        surrogates: Sequence[Any] | None = None,
        size: int = 320,
        epochs: int = 50,
        eps: float | None = None,
        eps_step: float | None = None,
        seed: int | None = None,
        context: AttackContext | None = None,
    ) -> None:
        super().__init__(estimator, eps=eps, seed=seed, context=context)
        self.surrogates = surrogates_of(surrogates, context)
        self.mode, self.size, self.epochs, self.eps_step = mode, size, epochs, eps_step
        self._change: Tensor | None = None
        self._check_params()

    def fit(self, dataset: Dataset) -> "UniversalTOG":
        models = self.surrogates or (self.estimator,)
        for model in models:
            model.require("candidates", needed_by="fitting universal TOG")
        generator = torch.Generator().manual_seed(int(np.random.randint(2**31)) if self.seed is None else self.seed)
        step = self.inner_size(self.eps_step, max(1e-4, 10 * self.bound / (self.epochs * len(dataset))))
        change = ((2 * torch.rand(1, 3, self.size, self.size, generator=generator) - 1) * self.bound).to(
            models[0].device
        )
        for _ in range(self.epochs):
            for index in torch.randperm(len(dataset), generator=generator).tolist():
                image = dataset[index].image[None].to(change.device) / 255
                change = change - step * self._gradient(models, image, change).sign()
                change = change.clamp(-self.bound, self.bound)
        self._change = change.cpu()
        return self

    def perturb(self, batch: Batch) -> Tensor:
        return LInf(batch, self.bound).project(_added(batch.images, self._fitted.to(batch.images.device)))

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the perturbation as a safetensors file."""
        save_file({"perturbation": self._fitted.contiguous()}, path, _FILE_KIND)

    def load(self, path: str | os.PathLike[str]) -> "UniversalTOG":
        """Take the perturbation from a file that `save` wrote, in place of `fit`."""
        try:
            with safe_open(path, "pt") as file:
                if file.metadata() != _FILE_KIND:
                    raise UsageError(f"{path}: expected a file marked {_FILE_KIND}, not {file.metadata()}")
                self._change = file.get_tensor("perturbation")
        except (OSError, SafetensorError) as error:
            raise UsageError(f"{path}: cannot read this perturbation: {one_line(error)}") from error
        return self

    @torch.enable_grad()
    def _gradient(self, models: Sequence[Detector], image: Tensor, change: Tensor) -> Tensor:
        change = change.detach().requires_grad_()
        attacked = _added(image, change).clamp(0, 1)
        values = [
            _TERMS[self.mode](each.query(attacked), two_stage="proposals" in each.capabilities) for each in models
        ]
        return input_gradient(torch.cat(values), change).nan_to_num(0, 0, 0)

    @property
    def _fitted(self) -> Tensor:
        if self._change is None:
            raise UsageError("universal TOG has no perturbation yet; call fit(dataset) or load(path) first")
        return self._change

    def _check_params(self) -> None:
        if self.mode not in _TERMS:
            raise unknown_name("universal TOG mode", self.mode, _TERMS)
        check_positive(eps_step=self.eps_step)
        check_positive(size=self.size, epochs=self.epochs, whole=True)
        # In an evaluation, a detector that cannot be fitted on is refused before any work.
        needs = ("candidates",) if self.context else ()
        self.info = replace(
            UniversalTOG.info,
            black_box=bool(self.surrogates),
            needs=() if self.surrogates else needs,
            surrogate_needs=needs if self.surrogates else (),
            taxonomy=replace(UniversalTOG.info.taxonomy, outcome=self.mode),
        )
        super()._check_params()


def _added(images: Tensor, change: Tensor) -> Tensor:
    return images + interpolate(change, images.shape[-2:], mode="nearest-exact")
