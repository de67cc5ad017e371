"""Training the fractional prior (Eq. 6) and distilling it in phases (Eqs. 7, 8)."""

import copy
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.units import Units
from counterbold.data.windows import random_crops, uncensored_spans, window_starts
from counterbold.priors.denoiser import Network
from counterbold.priors.fractional import FractionalPrior, PriorDesign
from counterbold.priors.gaussian import GaussianPrior
from counterbold.priors.schedule import Denoiser, diffuse, distillation_target, noise_levels
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.sharding import shard
from counterbold.runtime.trainer import Stage, Trainer

CLIP = 6.0
BATCH = 8
VALIDATION_BATCHES = 6
ROUNDING = 1e-9  # what distillation finds when the Gaussian, already exact, is all there is
PHASE_COST = 5 / 3  # of a distillation step, which also runs the teacher twice


@dataclass(frozen=True)
class PriorRecipe:
    teacher_steps: int
    teacher_rate: float
    phase_steps: int
    phase_rate: float
    anneal: bool
    patience: int | None
    loss: str = "v"  # L1 on v, or the squared error of the "noise"

    def rate(self, peak: float, done: float) -> float:
        return peak * min(1, 0.1 + 20 * done) * (1 - done) if self.anneal else peak


@dataclass(frozen=True)
class Pieces:
    """The windows of a cohort, in standard units. Can be passed over more than once."""

    cohort: Cohort
    window: int
    units: Units

    def __iter__(self) -> Iterator[Tensor]:
        for scan in self.cohort:
            z = self.units.standardize_scan(scan)
            for start, stop in uncensored_spans(scan, self.window):
                for offset in window_starts(stop - start, self.window):
                    yield z[start:stop][offset : offset + self.window]


def untrained_prior(train: Cohort, design: PriorDesign, hardware: Hardware) -> FractionalPrior:
    """The units and the Gaussian, which need no optimiser."""
    units = Units.of(train)
    frames = min(design.window, max(scan.frames for scan in train))
    gaussian = GaussianPrior.fit(Pieces(train, frames, units), frames, hardware.device)
    return FractionalPrior(design, hardware, units, gaussian)


@dataclass(frozen=True)
class PriorTraining:
    prior: FractionalPrior
    recipe: PriorRecipe
    train: Cohort
    validation: Cohort
    trainer: Trainer

    def extend_to(self, t: int) -> None:
        """Train the fractions that sampling from time `t` needs and the prior lacks."""
        for fraction in range(len(self.prior.students), self.prior.design.fraction(t) + 1):
            teacher, student = self.fraction(fraction, t)
            self.prior.teachers.append(teacher)
            self.prior.students.append(student)

    def fraction(self, fraction: int, t: int) -> tuple[Network, Network]:
        """The teacher and the student of one of those; they depend on no other fraction."""
        prior, recipe, device = self.prior, self.recipe, self.trainer.hardware.device
        design, phase_cost = prior.design, PHASE_COST * recipe.phase_steps
        total = (design.fraction(t) + 1) * (recipe.teacher_steps + design.phases * phase_cost)
        phases = [0, design.phases] if design.direct and design.phases else range(design.phases + 1)
        with seeded(device, self.trainer.options.seed, "denoiser", fraction):
            first = network = design.network(len(prior.units.mean)).to(device)
        self._fit(network, None, fraction, 0, 1, recipe.teacher_steps / total)
        for last, phase in pairwise(phases):
            teacher, network = prior.denoiser(network, 2**last), copy.deepcopy(network)
            share = (phase - last) * phase_cost / total
            self._fit(network, teacher, fraction, phase, 2 ** (phase - last), share)
        return first, network

    def _fit(
        self,
        network: Network,
        teacher: Denoiser | None,
        fraction: int,
        phase: int,
        parts: int,
        budget_share: float,
    ) -> None:
        """Teach `network` the clean signal, or what its teacher does in `parts` steps."""
        recipe, ends, step = self.recipe, self.prior.design.ends, 2**phase
        student = self.prior.denoiser(network, step)
        times = torch.arange(ends[fraction] + step, ends[fraction + 1] + 1, step)

        def misses(denoise: Denoiser, cohort: Cohort) -> tuple[Tensor, Tensor]:
            """Errors in x₀ on a random batch, zero in missing regions, and the batch's σ."""
            scans = [cohort[i] for i in torch.randint(len(cohort), (BATCH,)).tolist()]
            clean, present = self._crops(scans)
            spread_evenly = (torch.arange(BATCH) + torch.rand(())) / BATCH
            t = times[(spread_evenly * len(times)).long().clamp(max=len(times) - 1)]
            x = diffuse(clean, torch.randn(clean.shape).to(clean), t)
            x, t, clean, present = shard(x, t, clean, present)
            with torch.no_grad():
                goal = distillation_target(teacher, x, t, step, parts) if teacher else clean
            return (denoise(x, t) - goal) * present, noise_levels(t, x)[1]

        def squared(miss: Tensor, sigma: Tensor) -> Tensor:
            """Of the noise if that is what is trained, else of x₀."""
            return (miss.square() * (1 / sigma**2 - 1 if recipe.loss == "noise" else 1)).mean()

        def loss() -> Tensor:
            miss, sigma = misses(student, self.train)
            return squared(miss, sigma) if recipe.loss == "noise" else (miss / sigma).abs().mean()

        def error(denoise: Denoiser = student) -> float:
            count = VALIDATION_BATCHES if parts <= 2 else 1
            return fmean(float(squared(*misses(denoise, self.validation))) for _ in range(count))

        peak = recipe.phase_rate if phase else recipe.teacher_rate
        stage = Stage(
            name=f"Prior, fraction {fraction + 1}" + (f", distillation {phase}" if phase else ""),
            model=network,
            width=network.shape.width,
            loss=loss,
            steps=recipe.phase_steps * (parts.bit_length() - 1) if phase else recipe.teacher_steps,
            rate=lambda done: recipe.rate(peak, done),
            error=error,
            patience=recipe.patience,
            good_enough=ROUNDING,
            budget_share=budget_share,
        )
        row = {"fraction": fraction + 1, "phase": phase, **asdict(self.trainer.run(stage))}
        if not phase and row["step"]:
            with self.trainer.validating(stage):
                row["gaussian_error"] = error(self.prior.gaussian.denoise)
        self.prior.history.append(row)

    def _crops(self, scans: list[Scan]) -> tuple[Tensor, Tensor]:
        """A batch in standard units, and its measured regions (batch, 1, regions)."""
        device = self.trainer.hardware.device
        present = torch.tensor(np.stack([~scan.missing for scan in scans]), device=device)[:, None]
        crops = self.prior.units.standardize(
            random_crops(scans, self.prior.design.window).to(device)
        )
        return crops.clamp(-CLIP, CLIP) * present, present
