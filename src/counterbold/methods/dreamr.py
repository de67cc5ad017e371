"""DreaMR (Bedel and Çukur): noise a scan, then regenerate it under the classifier's guidance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.adapter import Model
from counterbold.data.cohort import Cohort
from counterbold.data.windows import cut, in_batches, merge
from counterbold.errors import InputError, require_choice
from counterbold.methods.base import Method
from counterbold.networks.bolt import BoltShape
from counterbold.priors.fractional import FractionalPrior, PriorDesign
from counterbold.priors.schedule import (
    ALPHA,
    SIGMA,
    Denoiser,
    T,
    Time,
    ddim_step,
    diffuse,
    sample,
)
from counterbold.priors.training import BATCH, PriorRecipe, PriorTraining, untrained_prior
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import noise_like
from counterbold.runtime.trainer import Trainer
from counterbold.store import Record

PAPER_SHAPE = BoltShape(800, heads=40, head_size=20, window=50, stride=40, keys=(170, 130, 90, 50))


@dataclass(frozen=True)
class DreamrSettings:
    delta_t: int = 512  # ΔT: how far the scan is noised, of 1024
    window: int | None = None  # frames that the denoiser sees at once
    fractions: int = 4
    phases: int = 7
    gaussian_start: bool | None = None  # on, except in the paper preset
    refresh: str = "fraction"  # a new gradient per "fraction" (Algorithm 1) or per "step"
    guide: str | None = None  # the whole "scan", or each "window" (the paper preset)

    def __post_init__(self) -> None:
        require_choice("refresh", self.refresh, ("fraction", "step"))
        require_choice("guide", self.guide or "scan", ("scan", "window"))
        step = 2**self.phases
        if self.fractions < 1 or self.phases < 0 or T % (self.fractions * step):
            raise InputError(
                f"fractions × 2^phases must divide {T}; got {self.fractions} × 2^{self.phases}."
            )
        if not 0 < self.delta_t < T or self.delta_t % step:
            raise InputError(f"delta_t must be a multiple of {step} below {T}, not {self.delta_t}.")
        if self.window is not None and self.window < 8:
            raise InputError(f"window must be at least 8 frames, not {self.window}.")


def guidance_scale(t: int, u: int) -> float:
    """γ / s in Eq. 15."""
    return float((SIGMA[t] / ALPHA[t]) ** 2 * (ALPHA[u] - ALPHA[t] * SIGMA[u] / SIGMA[t]))


def guided_sample(
    denoise: Denoiser,
    gradient: Callable[[Tensor], Tensor],
    x: Tensor,
    start: int,
    step: int,
    refresh_every: int,
    strength: float,
) -> Tensor:
    """Algorithm 1, from the noisy x at time `start`.

    The nested estimate begins with the same denoiser call as the guided step, so it is made once.
    """
    guidance = torch.zeros_like(x)
    for t in range(start, 0, -step):
        x = ddim_step(x, denoise(x, t), t, t - step)
        if strength and (t == start or t % refresh_every == 0):
            guidance = gradient(sample(denoise, x, t - step, step))
        x = x + strength * guidance_scale(t, t - step) * guidance
    return x


class Dreamr(Method):
    Settings = DreamrSettings
    description = (
        "DreaMR (Bedel and Çukur, 2023), which noises a scan and regenerates it with a distilled "
        "diffusion prior under the model's guidance"
    )
    kinds = ("series",)
    needs_gradients = True
    ladder = tuple(2.0**power for power in range(-1, 14))
    default_strength = 32.0

    settings: DreamrSettings
    prior: FractionalPrior
    preset: str | None = None

    def take_prior(self, record: Record, hardware: Hardware) -> None:
        self.restore(record, hardware)

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        if self.preset is None:
            self.preset = trainer.preset(train.total_frames)
            design = _design(self.settings, self.preset, train)
            self.prior = untrained_prior(train, design, trainer.hardware)
        recipe = _recipe(self.preset, self.prior.design, train)
        PriorTraining(self.prior, recipe, train, validation, trainer).extend_to(
            self.settings.delta_t
        )

    def edit(
        self,
        x: Tensor,
        target: Tensor,
        strength: float,
        free: Tensor,
        generators: Sequence[torch.Generator],
    ) -> Tensor:
        noise, window = noise_like(x, generators), self._window
        if self._guide == "scan":
            return self._regenerate(x, noise, free, target, strength)
        x_cut, noise, free = (cut(whole, window) for whole in (x, noise, free))
        pieces = in_batches(
            partial(self._regenerate, strength=strength),
            self.prior.hardware.batch_frames,
            *(x_cut, noise, free, target.repeat_interleave(len(x_cut) // len(x))),
        )
        return merge(pieces, x.shape[1])

    def reconstruct(
        self, x: Tensor, source: Tensor, free: Tensor, generators: Sequence[torch.Generator]
    ) -> Tensor:
        return self.edit(x, source, 0.0, free, generators)

    def _regenerate(
        self, x: Tensor, noise: Tensor, free: Tensor, target: Tensor, strength: float
    ) -> Tensor:
        prior, design, start = self.prior, self.prior.design, self.settings.delta_t
        # A missing entry is zero in any units.
        z = prior.standardize(x) * (free | (x != 0))

        def denoise(noisy: Tensor, t: Time) -> Tensor:
            pieces = in_batches(
                lambda batch: prior.denoise(batch, t),
                prior.hardware.batch_frames,
                cut(noisy, self._window),
            )
            return torch.where(free, merge(pieces, x.shape[1]), z)

        def gradient(estimate: Tensor) -> Tensor:
            shown = torch.where(free, prior.restore(estimate), x)
            return self.classifier.gradient(shown, target) * prior.spread.to(x) * free

        every = design.span if self.settings.refresh == "fraction" else design.step
        noisy = diffuse(z, noise, start)
        return prior.restore(
            guided_sample(denoise, gradient, noisy, start, design.step, every, strength)
        )

    @property
    def _window(self) -> int:
        return self.settings.window or self.prior.design.window

    @property
    def _guide(self) -> str:
        return self.settings.guide or ("window" if self.preset == "paper" else "scan")

    def to_record(self) -> Record:
        record = self.prior.to_record()
        return replace(record, settings=record.settings | {"preset": self.preset})

    def restore(self, record: Record, hardware: Hardware) -> None:
        self.preset = record.settings["preset"]
        self.prior = FractionalPrior.from_record(record, hardware)
        for name in ("fractions", "phases", "gaussian_start"):
            asked, saved = getattr(self.settings, name), getattr(self.prior.design, name)
            if asked is not None and asked != saved:
                raise InputError(f"The saved prior has {name}={saved}, not {asked}.")

    def describe(self) -> dict[str, Any]:
        design = self.prior.design
        return asdict(self.settings) | {
            "preset": self.preset,
            "window": self._window,
            "guide": self._guide,
            "gaussian_start": design.gaussian_start,
            "precision": self.prior.hardware.precision_for(design.shape.width),
            "training": self.prior.history,
        }


def _design(settings: DreamrSettings, preset: str, train: Cohort) -> PriorDesign:
    paper = preset == "paper"
    gaussian_start = not paper if settings.gaussian_start is None else settings.gaussian_start
    long_scans = min(scan.frames for scan in train) >= 600
    window = settings.window or (600 if paper and long_scans else 128)
    # On its own, a network must carry every region's noise from its input to its output.
    width = 128 if gaussian_start else max(128, 32 * math.ceil(1.25 * len(train.regions) / 32))
    compact = BoltShape(width, heads=4, head_size=32, window=50, stride=40, keys=(90, 50))
    shape = PAPER_SHAPE if paper else compact
    return PriorDesign(shape, window, settings.fractions, settings.phases, gaussian_start)


def _recipe(preset: str, design: PriorDesign, train: Cohort) -> PriorRecipe:
    if preset == "paper":
        epoch = math.ceil(len(train) / BATCH)
        return PriorRecipe(100 * epoch, 2e-4, 10 * epoch, 2e-4, anneal=False, patience=None)
    # With the Gaussian start there may be nothing left to learn, so a stage may end early.
    patience = 3 if design.gaussian_start else None
    return PriorRecipe(1500, 2e-3, 150, 5e-4, anneal=True, patience=patience)
