"""Training the fractional prior and distilling it in phases (Eqs. 6 to 8 of the DreaMR paper)."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.units import Units
from counterbold.data.windows import random_crops, uncensored_spans
from counterbold.priors.denoiser import Network
from counterbold.priors.fractional import FractionalPrior, PriorDesign
from counterbold.priors.gaussian import GaussianPrior
from counterbold.priors.schedule import Denoiser, diffuse, distillation_target, noise_levels
from counterbold.priors.shrinkage import shrink
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.sharding import shard
from counterbold.runtime.trainer import Stage, Trainer

CLIP = 6.0  # of training inputs, in standard units
BATCH = 8
VALIDATION_BATCHES = 6
ROUNDING = 1e-9  # an error this small leaves nothing to learn
NOT_WORTH_DISTILLING = 1e-4  # beside a Gaussian start; it would add 0.01 to an edit's proximity
FEWEST_STEPS = 150  # of a stage in fine-tuning, where an epoch may be a step or two
PHASE_COST = 5 / 3  # of a distillation step, which also runs the teacher twice


@dataclass(frozen=True)
class PriorRecipe:
    """How long and how fast to train each teacher, and each phase of its distillation."""

    teacher_steps: int
    teacher_rate: float
    phase_steps: int
    phase_rate: float
    anneal: bool  # warm the rate up, and then let it fall to 0
    patience: int | None  # validations without a gain before a stage stops
    loss: str = "v"  # L1 on v, or the squared_error error of the "noise"

    def rate(self, peak: float, done: float) -> float:
        """Give the learning rate once the share `done` of a stage is over."""
        if not self.anneal:
            return peak
        return peak * min(1, 0.1 + 20 * done) * (1 - done)

    def for_fine_tuning(self) -> "PriorRecipe":
        """Adapt it to teachers that are trained already, and to a cohort that may be small."""
        return replace(
            self,
            teacher_steps=max(self.teacher_steps // 3, FEWEST_STEPS),
            teacher_rate=self.teacher_rate / 4,
            phase_steps=max(self.phase_steps, FEWEST_STEPS),
            patience=3,
        )


@dataclass(frozen=True)
class CohortSpans:
    """A cohort's uncensored spans, in standard units. Can be passed over more than once."""

    cohort: Cohort
    window: int
    units: Units

    def __iter__(self) -> Iterator[Tensor]:
        for scan in self.cohort:
            z = self.units.standardize_scan(scan)
            for start, stop in uncensored_spans(scan, self.window):
                yield z[start:stop]


def untrained_prior(train: Cohort, design: PriorDesign, hardware: Hardware) -> FractionalPrior:
    """Fit the parts of a prior that need no optimiser: the units and the Gaussian."""
    units = Units.of(train)
    frames = min(design.window, max(scan.frames for scan in train))
    gaussian = GaussianPrior.fit(CohortSpans(train, frames, units), frames, hardware.device)
    return FractionalPrior(design, hardware, units, gaussian)


def adapted_prior(saved: FractionalPrior, train: Cohort, validation: Cohort) -> FractionalPrior:
    """Do as `untrained_prior` does, and shrink the Gaussian towards that of a saved prior."""
    own = untrained_prior(train, saved.design, saved.hardware)
    spans = CohortSpans(validation, len(own.gaussian.variances), own.units)
    gaussian, own_weight = shrink(own.gaussian, saved.gaussian, spans)
    return replace(own, gaussian=gaussian, own_weight=own_weight)


@dataclass(frozen=True)
class PriorTraining:
    """Trains a prior's networks, one fraction at a time."""

    prior: FractionalPrior
    recipe: PriorRecipe
    train: Cohort
    validation: Cohort
    trainer: Trainer
    pretrained: Sequence[Network] = ()  # teachers to fine-tune, by fraction

    def extend_to(self, t: int) -> None:
        """Train the fractions that sampling from time `t` needs and the prior lacks."""
        for fraction in range(len(self.prior.students), self.prior.design.fraction(t) + 1):
            teacher, student = self.fraction(fraction, t)
            self.prior.teachers.append(teacher)
            self.prior.students.append(student)

    def fraction(self, fraction: int, t: int) -> tuple[Network, Network]:
        """Train one fraction's teacher and its student. They depend on no other fraction.

        t: the highest time that is needed, which decides how the time budget is shared.
        """
        design = self.prior.design
        _, phase_share = self._budget_shares(fraction, t)
        phases = list(range(design.phases + 1))
        if design.direct and design.phases:
            phases = [0, design.phases]
        undistilled = self.teacher(fraction, t)
        student = undistilled
        for previous, phase in pairwise(phases):
            teacher = self.prior.denoiser(student, 2**previous)
            student = copy.deepcopy(student)
            share = (phase - previous) * phase_share
            self._fit(student, teacher, fraction, phase, 2 ** (phase - previous), share)
        return undistilled, student

    def teacher(self, fraction: int, t: int) -> Network:
        """Train one fraction's undistilled network."""
        network = self._first_network(fraction)
        teacher_share, _ = self._budget_shares(fraction, t)
        self._fit(network, None, fraction, 0, 1, teacher_share)
        return network

    def _budget_shares(self, fraction: int, t: int) -> tuple[float, float]:
        """Give the shares of the time budget of a fraction's teacher, and of each phase."""
        recipe = self._recipe_of(fraction)
        design = self.prior.design
        phase_cost = PHASE_COST * recipe.phase_steps
        total_cost = (design.fraction(t) + 1) * (recipe.teacher_steps + design.phases * phase_cost)
        return recipe.teacher_steps / total_cost, phase_cost / total_cost

    def _recipe_of(self, fraction: int) -> PriorRecipe:
        return self.recipe.for_fine_tuning() if fraction < len(self.pretrained) else self.recipe

    def _first_network(self, fraction: int) -> Network:
        """Copy the fraction's pretrained teacher, or else make a random one."""
        if fraction < len(self.pretrained):
            return copy.deepcopy(self.pretrained[fraction])
        device = self.trainer.hardware.device
        with seeded(device, self.trainer.options.seed, "denoiser", fraction):
            return self.prior.design.network(len(self.prior.units.mean)).to(device)

    def _fit(
        self,
        network: Network,
        teacher: Denoiser | None,
        fraction: int,
        phase: int,
        teacher_calls: int,
        budget_share: float,
    ) -> None:
        """Teach `network` the clean signal, or to do in one step what takes `teacher_calls`."""
        recipe = self._recipe_of(fraction)
        ends = self.prior.design.ends
        step = 2**phase
        student = self.prior.denoiser(network, step)
        times = torch.arange(ends[fraction] + step, ends[fraction + 1] + 1, step)

        def residuals(denoise: Denoiser, cohort: Cohort) -> tuple[Tensor, Tensor]:
            """Errors in x₀ on a random batch, zero in missing regions, and the batch's σ."""
            scans = [cohort[i] for i in torch.randint(len(cohort), (BATCH,)).tolist()]
            clean, is_measured = self._crops(scans)
            spread_evenly = (torch.arange(BATCH) + torch.rand(())) / BATCH
            t = times[(spread_evenly * len(times)).long().clamp(max=len(times) - 1)]
            x = diffuse(clean, torch.randn(clean.shape).to(clean), t)
            x, t, clean, is_measured = shard(x, t, clean, is_measured)
            with torch.no_grad():
                goal = distillation_target(teacher, x, t, step, teacher_calls) if teacher else clean
            return (denoise(x, t) - goal) * is_measured, noise_levels(t, x)[1]

        def squared_error(residual: Tensor, sigma: Tensor) -> Tensor:
            """Measure it on the noise if that is what is trained, and else on x₀."""
            if recipe.loss == "noise":
                return (residual.square() * (1 / sigma**2 - 1)).mean()
            return residual.square().mean()

        def loss() -> Tensor:
            residual, sigma = residuals(student, self.train)
            if recipe.loss == "noise":
                return squared_error(residual, sigma)
            return (residual / sigma).abs().mean()

        def error(denoise: Denoiser = student) -> float:
            count = VALIDATION_BATCHES if teacher_calls <= 2 else 1
            batches = (residuals(denoise, self.validation) for _ in range(count))
            return fmean(float(squared_error(*batch)) for batch in batches)

        name = f"Prior, fraction {fraction + 1}"
        if phase == 0:
            peak = recipe.teacher_rate
            steps = recipe.teacher_steps
        else:
            name += f", distillation {phase}"
            peak = recipe.phase_rate
            steps = recipe.phase_steps * int(math.log2(teacher_calls))
        is_nearly_distilled = phase > 0 and self.prior.design.gaussian_start  # in closed form
        stage = Stage(
            name=name,
            model=network,
            width=network.shape.width,
            loss=loss,
            steps=steps,
            rate=lambda done: recipe.rate(peak, done),
            error=error,
            patience=recipe.patience,
            good_enough=NOT_WORTH_DISTILLING if is_nearly_distilled else ROUNDING,
            budget_share=budget_share,
        )
        row = {"fraction": fraction + 1, "phase": phase, **asdict(self.trainer.run(stage))}
        if phase == 0 and row["step"]:
            with self.trainer.validating(stage):
                row["gaussian_error"] = error(self.prior.gaussian.denoise)
        self.prior.history.append(row)

    def _crops(self, scans: list[Scan]) -> tuple[Tensor, Tensor]:
        """Crop a batch in standard units, and mark its measured regions (batch, 1, regions)."""
        device = self.trainer.hardware.device
        is_measured = torch.tensor(np.stack([~scan.missing for scan in scans]), device=device)
        is_measured = is_measured[:, None]
        x = random_crops(scans, self.prior.design.window).to(device)
        return self.prior.units.standardize(x, is_measured).clamp(-CLIP, CLIP), is_measured
