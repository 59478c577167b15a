"""Where is the patch? An autoencoder scores each window of a photograph."""

import copy

import numpy as np
import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor
from torch.distributions import MultivariateNormal
from torch.nn.functional import avg_pool2d, interpolate

from art_od.core.artefacts import Artefact, FilePath
from art_od.core.boxes import coverage, rescale
from art_od.core.devices import pick_device
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.identity import digest, seeded
from art_od.core.progress import tracked
from art_od.core.settings import Count, Positive, checked
from art_od.datasets.base import Dataset, content_keys_of
from art_od.defences.flagging import acai
from art_od.estimators.resizing import resize

SCORES = ("reconstruction", "density")
SIDE, WINDOW = 600, 32
GRID = SIDE // WINDOW
_COMPONENTS = 5
_MOST_IMAGES = 1000
_MOST_FOR_THE_MIXTURE = 8192
_CLEAN_SHARE_FLAGGED = 0.02


class WindowAutoencoder:
    """Resizes an image to 600x600 and scores its 18x18 windows of 32 pixels. Higher is more suspect.

    Source: After Braunegg et al., APRICOT: A Dataset of Physical Adversarial Attacks on Object Detection, ECCV 2020.
    Threat: Patches.

    Args:
        width=16: Channels of the first layer.
        latent=16: Channels of the 4x4 code.
        device="auto": Where it runs.

    Example:
        scores = WindowAutoencoder(width=2).fit(data.select([0]), steps=1).score(data[1].image)
    """

    kind = "window-autoencoder"

    def __init__(self, *, width: int = 16, latent: int = 16, device: str = "auto") -> None:
        self.width, self.latent = checked("width", width, Count), checked("latent", latent, Count)
        self.device = pick_device(device)
        self._model: acai.Autoencoder | None = None
        self._learnt: dict[str, Tensor] = {}
        self.trained_on: frozenset[str] = frozenset()

    @torch.inference_mode(False)
    def fit(
        self, clean: Dataset, *, steps: int = 20_000, batch: int = 64, learning_rate: float = 1e-4, seed: int = 0
    ) -> "WindowAutoencoder":
        """Train on the windows of at most 1,000 `clean` images."""
        steps, batch = checked("steps", steps, Count), checked("batch", batch, Count)
        rate, draws = checked("learning_rate", learning_rate, Positive), Draws.seeded(seed)
        chosen = draws.order(len(clean))[:_MOST_IMAGES]
        windows = torch.cat([_windows(clean[i].image / 255) for i in tracked(chosen, "cutting windows", len(chosen))])
        self.trained_on = content_keys_of(clean.select(chosen))
        with seeded(seed, torch.device("cpu")):
            model, critic = acai.Autoencoder(self.width, self.latent), acai.encoder(self.width, self.latent)
        self._model = model.to(self.device)
        acai.train(model, critic.to(self.device), windows, steps=steps, batch=batch, rate=rate, draws=draws)
        errors, codes = self._measured(windows[draws.order(len(windows))[:_MOST_FOR_THE_MIXTURE]])
        mixture = GaussianMixture(_COMPONENTS, random_state=seed % 2**32).fit(codes.numpy())
        self._learnt = {
            name: torch.tensor(getattr(mixture, f"{name}_")) for name in ("weights", "means", "covariances")
        }
        self._learnt["threshold"] = errors.quantile(1 - _CLEAN_SHARE_FLAGGED)
        return self

    def score(self, image: Tensor) -> dict[str, np.ndarray]:
        """The `reconstruction` error and the negative log `density`, each (18, 18), of an 8-bit image (3, H, W)."""
        errors, codes = self._measured(_windows(image / 255))
        parts = MultivariateNormal(self._learnt["means"], self._learnt["covariances"], validate_args=False)
        density = (parts.log_prob(codes[:, None]) + self._learnt["weights"].log()).logsumexp(1)
        return {name: each.view(GRID, GRID).numpy() for name, each in zip(SCORES, (errors, -density), strict=True)}

    def flagged(self, image: Tensor) -> Tensor:
        """(H, W) for an image in [0, 1]: the windows that rebuild worse than all but 2 % of the clean ones."""
        suspect = self._measured(_windows(image))[0].view(GRID, GRID) > self._learnt["threshold"]
        return over_image(suspect.float(), image.shape[-2:]) > 0

    def shares_of_threshold(self, image: Tensor) -> Tensor:
        """Each window's error over that at which it is flagged, differentiably, for an image in [0, 1]."""
        windows = _cut(resize(image[None], (SIDE, SIDE), antialias=True)[0] * 255)
        return self._rebuilt(windows)[0] / float(self._learnt["threshold"])

    def to(self, device: torch.device | str) -> "WindowAutoencoder":
        """A copy that runs on `device`."""
        placed = copy.copy(self)
        placed.device = pick_device(device)
        placed._model = None if self._model is None else copy.deepcopy(self._model).to(placed.device)
        return placed

    def save(self, path: FilePath) -> None:
        settings = {"width": self.width, "latent": self.latent, "images": sorted(self.trained_on)}
        Artefact("defence", self.kind, self._tensors, settings).save(path)

    def load(self, path: FilePath) -> "WindowAutoencoder":
        stored = Artefact.load(path, self.kind)
        self.width, self.latent = stored.settings["width"], stored.settings["latent"]
        self.trained_on = frozenset(stored.settings.get("images", ()))
        self._model = acai.Autoencoder(self.width, self.latent).to(self.device)
        self._model.load_state_dict({key: value for key, value in stored.tensors.items() if "." in key})
        self._learnt = {key: value for key, value in stored.tensors.items() if "." not in key}
        return self

    @property
    def fingerprint(self) -> str:
        return digest(self._tensors)

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return {**self._network.state_dict(), **self._learnt}

    @property
    def _network(self) -> acai.Autoencoder:
        if self._model is None:
            raise UsageError("the autoencoder has learnt nothing yet; call fit(dataset) or load(path) first")
        return self._model

    @torch.no_grad()
    def _measured(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Each window's L2 error, and its code averaged over space."""
        errors, means = [], []
        for part in windows.split(GRID**2):
            error, codes = self._rebuilt(part)
            errors.append(error.cpu())
            means.append(codes.mean((2, 3)).cpu().double())
        return torch.cat(errors), torch.cat(means)

    def _rebuilt(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Each window's L2 error, and its code."""
        clean = windows.to(self.device) / 127.5 - 1
        codes = self._network.encode(clean)
        return (self._network.decode(codes) - clean).flatten(1).norm(dim=1), codes


def adversarial_windows(boxes: Tensor, size: torch.Size) -> np.ndarray:
    """(18, 18): the windows of which at least half lies in a patch's box."""
    inside = coverage(rescale(boxes, size, (SIDE, SIDE)).round(), (SIDE, SIDE)) > 0
    return (avg_pool2d(inside[None].float(), WINDOW)[0] >= 0.5).numpy()


def over_image(values: Tensor, size: torch.Size) -> Tensor:
    """Values (18, 18) spread over an image's pixels. The strip that no window covers takes its neighbours'."""
    places = (torch.arange(SIDE) // WINDOW).clamp(max=GRID - 1)
    return interpolate(values[places][:, places][None, None], tuple(size), mode="nearest-exact")[0, 0]


def _windows(image: Tensor) -> Tensor:
    """(324, 3, 32, 32) in 8 bits, row by row."""
    return _cut((resize(image[None], (SIDE, SIDE), antialias=True)[0] * 255).round().clamp(0, 255).byte())


def _cut(square: Tensor) -> Tensor:
    return square.unfold(1, WINDOW, WINDOW).unfold(2, WINDOW, WINDOW).permute(1, 2, 0, 3, 4).flatten(0, 1)
