"""DreaMR (Bedel and Çukur): noise a scan, then regenerate it under the classifier's guidance."""

import math
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from counterbold.data.cohort import Cohort
from counterbold.data.windows import cut_windows, in_batches, merge_windows
from counterbold.errors import InputError, require_choice
from counterbold.methods.base import Generators
from counterbold.methods.diffusion.base import Diffusion, PriorSettings
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import log_probability
from counterbold.priors.schedule import (
    ALPHA,
    SIGMA,
    Denoiser,
    T,
    ddim_step,
    diffuse,
    invert,
    sample,
)
from counterbold.priors.training import BATCH, PriorRecipe
from counterbold.runtime.seeds import noise_like

CHOICES = {
    "refresh": ("fraction", "step"),
    "guide": ("scan", "window", None),
    "backbone": ("bolt", "unet"),
    "estimate": ("nested", "one_shot", "noisy"),
    "distillation": ("phases", "direct"),
    "start": ("noise", "inversion"),
}


@dataclass(frozen=True)
class DreamrSettings(PriorSettings):
    delta_t: int = 512  # ΔT: how far the scan is noised, of 1024
    fractions: int = 4
    phases: int = 7
    refresh: str = "fraction"  # a new gradient per "fraction" (Algorithm 1) or per "step"
    guide: str | None = None  # the whole "scan", or each "window" (the paper preset)
    backbone: str = "bolt"
    estimate: str = "nested"  # where the gradient is taken; "noisy" trains a classifier for that
    distillation: str = "phases"  # or "direct", to the last step size at once
    start: str = "noise"  # or DDIM "inversion"
    cuts: str | int | None = None  # between unequal fractions, such as "128/256/512"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        step = 2**self.phases
        if (
            self.fractions < 1
            or self.phases < 0
            or T % (step * (1 if self.cuts else self.fractions))
        ):
            raise InputError(
                f"fractions × 2^phases must divide {T}; got {self.fractions} × 2^{self.phases}."
            )
        if not 0 < self.delta_t < T or self.delta_t % step:
            raise InputError(f"delta_t must be a multiple of {step} below {T}, not {self.delta_t}.")
        if self.cuts and (
            not re.fullmatch(r"\d+(/\d+)*", str(self.cuts))
            or any(a >= b or b % step for a, b in pairwise((0, *self.design["cuts"], T)))
        ):
            raise InputError(f"cuts are rising multiples of {step} below {T}, unlike {self.cuts}.")

    @property
    def design(self) -> dict[str, Any]:
        cuts = tuple(map(int, str(self.cuts).split("/"))) if self.cuts else ()
        shape = {
            "fractions": len(cuts) + 1 if cuts else self.fractions,
            "cuts": cuts,
            "phases": self.phases,
        }
        return shape | {"backbone": self.backbone, "direct": self.distillation == "direct"}

    @property
    def highest_time(self) -> int:
        return self.delta_t


def guidance_scale(t: int, u: int) -> float:
    """γ / s in Eq. 15."""
    return float((SIGMA[t] / ALPHA[t]) ** 2 * (ALPHA[u] - ALPHA[t] * SIGMA[u] / SIGMA[t]))


def guided_sample(
    denoise: Denoiser,
    guide: Callable[[Tensor, int, Tensor], Tensor],
    x: Tensor,
    start: int,
    step: int,
    refresh_at: Container[int],
    strength: float,
) -> Tensor:
    """Algorithm 1, from the noisy x at time `start`. guide: (x_t, t, x̂₀) -> G."""
    guidance = torch.zeros_like(x)
    for t in range(start, 0, -step):
        clean = denoise(x, t)
        if strength and (t == start or t in refresh_at):
            guidance = guide(x, t, clean)
        x = ddim_step(x, clean, t, t - step) + strength * guidance_scale(t, t - step) * guidance
    return x


def nested_estimate(denoise: Denoiser, x: Tensor, t: int, clean: Tensor, step: int) -> Tensor:
    """x̄₀, by unguided sampling. Its first call is the guided step's, so that is made once."""
    return sample(denoise, ddim_step(x, clean, t, t - step), t - step, step)


class Dreamr(Diffusion):
    Settings = DreamrSettings
    description = (
        "DreaMR (Bedel and Çukur, 2023), which noises a scan and regenerates it with a distilled "
        "diffusion prior under the model's guidance"
    )
    strength_grid = tuple(2.0**power for power in range(-1, 14))
    default_strength = 32.0

    settings: DreamrSettings

    @property
    def second_up_to(self) -> int | None:
        return self.settings.delta_t if self.settings.estimate == "noisy" else None

    def recipe(self, train: Cohort) -> PriorRecipe:
        if self.preset == "paper":
            epoch = math.ceil(len(train) / BATCH)
            return PriorRecipe(100 * epoch, 2e-4, 10 * epoch, 2e-4, anneal=False, patience=None)
        return self.compact_recipe()

    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        noise = noise_like(space.x, generators)
        if self._guide == "scan":
            return self._regenerate(space, noise, target, strength)
        windows = space.in_windows(self.window)
        targets = target.repeat_interleave(len(windows) // len(space))

        def regenerate(noise: Tensor, rows: Tensor) -> Tensor:
            return self._regenerate(windows[rows], noise, targets[rows], strength)

        rows = torch.arange(len(windows), device=target.device)
        most_frames = self.prior.hardware.batch_frames
        pieces = in_batches(regenerate, most_frames, cut_windows(noise, self.window), rows)
        return merge_windows(pieces, space.x.shape[1])

    def _regenerate(
        self, space: EditSpace, noise: Tensor, target: Tensor, strength: float
    ) -> Tensor:
        settings, design = self.settings, self.prior.design
        denoise, start, step = self.denoiser(space), settings.delta_t, design.step

        def guide(noisy: Tensor, t: int, clean: Tensor) -> Tensor:
            if self.second:
                return float(ALPHA[t]) * self.second.gradient(noisy, t, target) * space.free
            if settings.estimate == "nested":
                clean = nested_estimate(denoise, noisy, t, clean, step)
            return space.gradient(partial(log_probability, target=target), space.constrain(clean))

        refresh_at = design.ends if settings.refresh == "fraction" else range(T)
        noisy = (
            diffuse(space.start, noise, start)
            if settings.start == "noise"
            else invert(denoise, space.start, start, step)
        )
        return space.arrays(guided_sample(denoise, guide, noisy, start, step, refresh_at, strength))

    @property
    def _guide(self) -> str:
        return self.settings.guide or ("window" if self.preset == "paper" else "scan")

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"guide": self._guide}
