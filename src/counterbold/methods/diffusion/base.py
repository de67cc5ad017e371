"""What the four diffusion methods share: a prior, its windows, and perhaps a second classifier."""

import math
from abc import abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.windows import cut_windows, in_batches, merge_windows
from counterbold.errors import InputError
from counterbold.methods.base import Generators, Method, classes_of
from counterbold.methods.diffusion.guidance import GuidanceClassifier
from counterbold.methods.space import EditSpace
from counterbold.networks.bolt import BoltShape
from counterbold.priors.fractional import FractionalPrior, PriorDesign
from counterbold.priors.schedule import Denoiser, T, Time, linear_times
from counterbold.priors.training import BATCH, PriorRecipe, PriorTraining, untrained_prior
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Trainer

PAPER_SHAPE = BoltShape(800, heads=40, head_size=20, window=50, stride=40, keys=(170, 130, 90, 50))


@dataclass(frozen=True)
class PriorSettings:
    window: int | None = None  # frames that the denoiser sees at once
    gaussian_start: bool | None = None  # on, except in the paper preset

    def __post_init__(self) -> None:
        if self.window is not None and self.window < 8:
            raise InputError(f"window must be at least 8 frames, not {self.window}.")

    @property
    def design(self) -> dict[str, Any]:
        """The fields of `PriorDesign` that these settings fix."""
        return {"fractions": 1, "phases": 0, "backbone": "unet"}

    @property
    def highest_time(self) -> int:
        return T


@dataclass(frozen=True)
class ChainSettings(PriorSettings):
    """Of the methods that take many small steps with one undistilled U-Net."""

    steps: int = 200  # that the linear schedule is subsampled to
    tau: int = 100  # the step that sampling starts from

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.tau < self.steps <= 1000:
            raise InputError(f"1 ≤ tau < steps ≤ 1000 must hold; got {self.tau} and {self.steps}.")

    @property
    def times(self) -> list[int]:
        """Of the steps 0 to τ."""
        return linear_times(self.steps, self.tau)


class Diffusion(Method):
    kinds = ("series",)
    needs_gradients = True

    prior: FractionalPrior
    second: GuidanceClassifier | None = None
    preset: str | None = None

    @property
    def second_up_to(self) -> int | None:
        """The noise to train a second classifier on; 0 for an adversarial one, None for none."""
        return None

    @abstractmethod
    def recipe(self, train: Cohort) -> PriorRecipe:
        """For its prior."""

    def take_prior(self, record: store.Record, hardware: Hardware) -> None:
        self.restore(record, hardware)
        self.second = None

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        self._training(train, validation, trainer).extend_to(self.settings.highest_time)
        self._train_second(train, classifier, trainer)

    @property
    def parts(self) -> int:
        return len(self._lacking) + (self.second_up_to is not None)

    def train_part(
        self, part: int, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer
    ) -> None:
        lacking, training = self._lacking, self._training(train, validation, trainer)
        if part < len(lacking):
            training.fraction(lacking[part], self.settings.highest_time)
        else:
            self._train_second(train, classifier, trainer)

    @property
    def _lacking(self) -> range:
        """The fractions that sampling needs, and that no saved prior has."""
        design = PriorDesign(PAPER_SHAPE, 0, gaussian_start=False, **self.settings.design)
        saved = len(self.prior.students) if self.preset else 0
        return range(saved, design.fraction(self.settings.highest_time) + 1)

    def _training(self, train: Cohort, validation: Cohort, trainer: Trainer) -> PriorTraining:
        if self.preset is None:
            self.preset = trainer.preset(train.total_frames)
            self.prior = untrained_prior(train, self._design(train), trainer.hardware)
            self.units = self.prior.units
        return PriorTraining(self.prior, self.recipe(train), train, validation, trainer)

    def _train_second(self, train: Cohort, classifier: Model, trainer: Trainer) -> None:
        if (up_to := self.second_up_to) is not None:
            labels, count = classes_of(train, classifier), len(classifier.classes)
            self.second = GuidanceClassifier.trained(
                self.prior, train, labels, count, up_to, trainer
            )

    def _design(self, train: Cohort) -> PriorDesign:
        settings, paper = self.settings, self.preset == "paper"
        gaussian_start = not paper if settings.gaussian_start is None else settings.gaussian_start
        long_scans = min(scan.frames for scan in train) >= 600
        window = settings.window or (600 if paper and long_scans else 128)
        # On its own, a network must carry every region's noise from its input to its output.
        width = 128 if gaussian_start else max(128, 32 * math.ceil(1.25 * len(train.regions) / 32))
        compact = BoltShape(width, heads=4, head_size=32, window=50, stride=40, keys=(90, 50))
        return PriorDesign(
            PAPER_SHAPE if paper else compact,
            window,
            gaussian_start=gaussian_start,
            **settings.design,
        )

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """A noised series is not z-scored, so only the finished sample is."""
        return self.sample(replace(space, standardized=False), target, strength, generators)

    @abstractmethod
    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Regenerate the space's scans under the model's guidance, and return their arrays."""

    def denoiser(self, space: EditSpace, inner: Denoiser | None = None) -> Denoiser:
        """Of whole scans, through windows. What is not free replaces the estimate."""

        def denoise(noisy: Tensor, t: Time) -> Tensor:
            pieces = in_batches(
                lambda batch: (inner or self.prior.denoise)(batch, t),
                self.prior.hardware.batch_frames,
                cut_windows(noisy, self.window),
            )
            return torch.where(space.free, merge_windows(pieces, noisy.shape[1]), space.start)

        return denoise

    @property
    def window(self) -> int:
        return self.settings.window or self.prior.design.window

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.edit(space, source, 0.0, generators)

    def to_record(self) -> store.Record:
        record = self.prior.to_record()
        second = store.nest("second", self.second.state_dict()) if self.second else {}
        return store.Record(record.settings | {"preset": self.preset}, record.tensors | second)

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.preset = record.settings["preset"]
        self.prior = FractionalPrior.from_record(record, hardware)
        self.units = self.prior.units
        self.second = GuidanceClassifier.stored_in(record, hardware.device)
        wanted = self.settings.design | {"gaussian_start": self.settings.gaussian_start}
        for name, asked in wanted.items():
            if asked is not None and asked != (saved := getattr(self.prior.design, name)):
                raise InputError(f"The saved prior has {name}={saved}, not {asked}.")

    def describe(self) -> dict[str, Any]:
        design = self.prior.design
        return asdict(self.settings) | {
            "preset": self.preset,
            "window": self.window,
            "gaussian_start": design.gaussian_start,
            "precision": self.prior.hardware.precision_for(design.shape.width),
            "training": self.prior.history,
        }

    def compact_recipe(self) -> PriorRecipe:
        # With the Gaussian start there may be nothing left to learn, so a stage may end early.
        patience = 3 if self.prior.design.gaussian_start else None
        return PriorRecipe(1500, 2e-3, 150, 5e-4, anneal=True, patience=patience)


class Chain(Diffusion):
    epochs: ClassVar[int] = 200  # of the paper preset, as is the rate
    rate: ClassVar[float] = 5e-5

    def recipe(self, train: Cohort) -> PriorRecipe:
        if self.preset == "paper":
            steps = self.epochs * math.ceil(len(train) / BATCH)
            return PriorRecipe(steps, self.rate, 0, 0, anneal=False, patience=None, loss="noise")
        return replace(self.compact_recipe(), teacher_steps=3000, loss="noise")
