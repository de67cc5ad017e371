"""DreaMR (Bedel and Çukur): noise a scan, then regenerate it under the classifier's guidance."""

import math
import re
from collections.abc import Callable, Container, Sequence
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
    """The options of DreaMR, besides those of `PriorSettings`. The last five are ablations.

    Attributes:
        delta_t: ΔT, the time that the scan is noised to, out of 1024.
        fractions: F, the parts of the diffusion process that each get their own denoiser.
        phases: P, the phases of distillation. Sampling takes steps of 2^P.
        refresh: Take a new gradient in each "fraction" (Algorithm 1) or at each "step".
        guide: Show the classifier the whole "scan" or each "window". By default the scan,
            except in the paper preset.
        backbone: The denoiser's network, "bolt" or "unet".
        estimate: Take the gradient at a "nested" unguided sample, at the denoiser's "one_shot"
            estimate, or from a second classifier that is trained on "noisy" scans.
        distillation: Double the step in "phases", or go "direct" to the last step size.
        start: Start from the scan plus "noise", or from its DDIM "inversion".
        cuts: The times between unequal fractions, such as "128/256/512", in place of `fractions`.
    """

    delta_t: int = 512
    fractions: int = 4
    phases: int = 7
    refresh: str = "fraction"
    guide: str | None = None
    backbone: str = "bolt"
    estimate: str = "nested"
    distillation: str = "phases"
    start: str = "noise"
    cuts: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        step = 2**self.phases
        divisor = step if self.cuts else step * self.fractions
        if self.fractions < 1 or self.phases < 0 or T % divisor:
            raise InputError(
                f"fractions × 2^phases must divide {T}; got {self.fractions} × 2^{self.phases}."
            )
        if not 0 < self.delta_t < T or self.delta_t % step:
            raise InputError(f"delta_t must be a multiple of {step} below {T}, not {self.delta_t}.")
        if self.cuts and not self._has_valid_cuts(step):
            raise InputError(f"cuts are rising multiples of {step} below {T}, unlike {self.cuts}.")

    def _has_valid_cuts(self, step: int) -> bool:
        if not re.fullmatch(r"\d+(/\d+)*", str(self.cuts)):
            return False
        ends = (0, *self.design["cuts"], T)
        return all(low < high and high % step == 0 for low, high in pairwise(ends))

    @property
    def design(self) -> dict[str, Any]:
        cuts = tuple(map(int, str(self.cuts).split("/"))) if self.cuts else ()
        return {
            "fractions": len(cuts) + 1 if cuts else self.fractions,
            "cuts": cuts,
            "phases": self.phases,
            "backbone": self.backbone,
            "direct": self.distillation == "direct",
        }

    @property
    def highest_time(self) -> int:
        return self.delta_t


def guidance_scale(t: int, u: int) -> float:
    """Compute γ / s of Eq. 15: the gradient's weight at strength 1, in a step from t to u."""
    return float((SIGMA[t] / ALPHA[t]) ** 2 * (ALPHA[u] - ALPHA[t] * SIGMA[u] / SIGMA[t]))


def guided_sample(
    denoise: Denoiser,
    guide: Callable[[Tensor, int, Tensor], Tensor],
    first_step: Sequence[Tensor],
    start: int,
    step: int,
    refresh_at: Container[int],
    strength: float,
) -> Tensor:
    """Run the paper's Algorithm 1: guided DDIM from time `start` down to 0.

    guide: gives the gradient from x_t, t and the estimate of x₀. It is called at the times in
    `refresh_at`; the steps in between reuse its last answer.
    first_step: the noisy x at `start`, with its estimate of x₀ and its gradient.
    """
    x, clean, guidance = first_step
    for t in range(start, 0, -step):
        if t < start:
            clean = denoise(x, t)
            if strength and t in refresh_at:
                guidance = guide(x, t, clean)
        x = ddim_step(x, clean, t, t - step) + strength * guidance_scale(t, t - step) * guidance
    return x


def nested_estimate(denoise: Denoiser, x: Tensor, t: int, clean: Tensor, step: int) -> Tensor:
    """Estimate x₀ by unguided sampling from x at time t.

    clean: the denoiser's output at (x, t), which the guided step has computed already.
    """
    return sample(denoise, ddim_step(x, clean, t, t - step), t - step, step)


class Dreamr(Diffusion):
    """Noise a scan, and regenerate it in a few guided steps with a distilled prior."""

    Settings = DreamrSettings
    description = (
        "DreaMR (Bedel and Çukur, 2023), which adds noise to a scan and regenerates it with a "
        "distilled diffusion model, while the model's gradient steers it towards the target"
    )
    strength_grid = tuple(2.0**power for power in range(-1, 14))
    default_strength = 32.0

    settings: DreamrSettings

    @property
    def guidance_noise(self) -> int | None:
        return self.settings.delta_t if self.settings.estimate == "noisy" else None

    def recipe(self, train: Cohort) -> PriorRecipe:
        if self.preset == "paper":
            epoch = math.ceil(len(train) / BATCH)
            return PriorRecipe(
                teacher_steps=100 * epoch,
                teacher_rate=2e-4,
                phase_steps=10 * epoch,
                phase_rate=2e-4,
                anneal=False,
                patience=None,
            )
        return self.compact_recipe()

    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Run Algorithm 1. A retry takes the scans' first steps from their memos."""
        frames = space.x.shape[1]
        window = frames if self._guide == "scan" else self.window
        pieces = space if self._guide == "scan" else space.in_windows(window)
        targets = target.repeat_interleave(len(pieces) // len(space))

        def for_each_piece(work: Callable[..., Tensor], inputs: Tensor) -> Tensor:
            return in_batches(
                lambda batch, rows: work(pieces[rows], targets[rows], batch, strength),
                self.prior.hardware.batch_frames,
                inputs,
                torch.arange(len(pieces), device=target.device),
            )

        memos = space.memos if strength else ()  # an unguided first step has no gradient
        if memos and all("first_step" in memo for memo in memos):
            first_steps = torch.cat([memo["first_step"] for memo in memos])
        else:
            noise = cut_windows(noise_like(space.x, generators), window)
            first_steps = for_each_piece(self._first_step, noise)
            for memo, first_step in zip(memos, first_steps.chunk(len(space)), strict=False):
                memo["first_step"] = first_step
        return merge_windows(for_each_piece(self._regenerate, first_steps), frames)

    def _first_step(
        self, space: EditSpace, target: Tensor, noise: Tensor, strength: float
    ) -> Tensor:
        """Compute x at ΔT, its estimate of x₀ and its gradient: (batch, frames, 3, regions).

        They are half of the work, and the same for every strength but 0.
        """
        start = self.settings.delta_t
        denoise = self.denoiser(space)
        if self.settings.start == "noise":
            noisy = diffuse(space.start, noise, start)
        else:
            noisy = invert(denoise, space.start, start, self.prior.design.step)
        clean = denoise(noisy, start)
        if strength:
            guidance = self._guidance(space, target, noisy, start, clean)
        else:
            guidance = torch.zeros_like(noisy)
        return torch.stack([noisy, clean, guidance], 2)

    def _regenerate(
        self, space: EditSpace, target: Tensor, first_step: Tensor, strength: float
    ) -> Tensor:
        design = self.prior.design
        sampled = guided_sample(
            self.denoiser(space),
            partial(self._guidance, space, target),
            first_step.unbind(2),
            self.settings.delta_t,
            design.step,
            design.ends if self.settings.refresh == "fraction" else range(T),
            strength,
        )
        return space.arrays(sampled)

    def _guidance(
        self, space: EditSpace, target: Tensor, noisy: Tensor, t: int, clean: Tensor
    ) -> Tensor:
        if self.guidance_classifier:
            gradient = self.guidance_classifier.gradient(noisy, t, target)
            return float(ALPHA[t]) * gradient * space.free
        if self.settings.estimate == "nested":
            clean = nested_estimate(self.denoiser(space), noisy, t, clean, self.prior.design.step)
        return space.gradient(partial(log_probability, target=target), space.constrain(clean))

    @property
    def _guide(self) -> str:
        return self.settings.guide or ("window" if self.preset == "paper" else "scan")

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"guide": self._guide}
