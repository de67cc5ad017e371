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
from counterbold.priors.training import (
    BATCH,
    PriorRecipe,
    PriorTraining,
    adapted_prior,
    untrained_prior,
)
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Trainer

PAPER_SHAPE = BoltShape(800, heads=40, head_size=20, window=50, stride=40, keys=(170, 130, 90, 50))


@dataclass(frozen=True)
class PriorSettings:
    """The options that every diffusion method has.

    Attributes:
        window: The frames that the denoiser sees at once. By default 128, or 600 in the paper
            preset if every scan is that long.
        gaussian_start: Whether the denoiser is a Gaussian one plus a network that learns the
            remainder. By default it is, except in the paper preset.
    """

    window: int | None = None
    gaussian_start: bool | None = None

    def __post_init__(self) -> None:
        if self.window is not None and self.window < 8:
            raise InputError(f"window must be at least 8 frames, not {self.window}.")

    @property
    def design(self) -> dict[str, Any]:
        """The fields of `PriorDesign` that these settings fix."""
        return {"fractions": 1, "phases": 0, "backbone": "unet"}

    @property
    def highest_time(self) -> int:
        """The noisiest time that sampling needs a denoiser for."""
        return T


@dataclass(frozen=True)
class ChainSettings(PriorSettings):
    """The options of a `Chain`, besides those of `PriorSettings`.

    Attributes:
        steps: The number of steps that DDPM's linear schedule is cut into.
        tau: The step that sampling starts from. A higher one adds more noise.
    """

    steps: int = 200
    tau: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.tau < self.steps <= 1000:
            raise InputError(f"1 ≤ tau < steps ≤ 1000 must hold; got {self.tau} and {self.steps}.")

    @property
    def times(self) -> list[int]:
        """The prior's times that have the same noise as the steps 0 to tau."""
        return linear_times(self.steps, self.tau)


def _compact_shape(regions: int, gaussian_start: bool) -> BoltShape:
    width = 128
    if not gaussian_start:
        # On its own, a network must carry every region's noise from its input to its output.
        width = max(width, 32 * math.ceil(1.25 * regions / 32))
    return BoltShape(width, heads=4, head_size=32, window=50, stride=40, keys=(90, 50))


class Diffusion(Method):
    """A method that regenerates a series with a diffusion prior. Write `recipe` and `sample`."""

    kinds = ("series",)
    needs_gradients = True

    prior: FractionalPrior
    guidance_classifier: GuidanceClassifier | None = None
    preset: str | None = None  # None until there is a prior
    _is_to_fine_tune = False  # whether `prior` is a saved one, from which training will start

    @property
    def guidance_noise(self) -> int | None:
        """The highest time at which a second classifier learns to guide, or None if none is used.

        At 0 it sees no noise, and is trained adversarially.
        """
        return None

    @abstractmethod
    def recipe(self, train: Cohort) -> PriorRecipe:
        """Say how to train the prior on these scans."""

    def take_prior(self, record: store.Record, hardware: Hardware) -> None:
        self.restore(record, hardware)
        self.guidance_classifier = None

    def take_prior_to_fine_tune(self, record: store.Record, hardware: Hardware) -> None:
        self.take_prior(record, hardware)
        self._is_to_fine_tune = True

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        self._training(train, validation, trainer).extend_to(self.settings.highest_time)
        self._train_guidance_classifier(train, classifier, trainer)

    @property
    def parts(self) -> int:
        if self.guidance_noise is None:
            return len(self._missing_fractions)
        return len(self._missing_fractions) + 1

    def train_part(
        self, part: int, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer
    ) -> None:
        missing = self._missing_fractions
        training = self._training(train, validation, trainer)
        if part < len(missing):
            training.fraction(missing[part], self.settings.highest_time)
        else:
            self._train_guidance_classifier(train, classifier, trainer)

    @property
    def _missing_fractions(self) -> range:
        """The fractions that sampling needs, and that no saved prior gives as they are."""
        design = PriorDesign(PAPER_SHAPE, 0, gaussian_start=False, **self.settings.design)
        is_reused = self.preset and not self._is_to_fine_tune
        saved = len(self.prior.students) if is_reused else 0
        return range(saved, design.fraction(self.settings.highest_time) + 1)

    def _training(self, train: Cohort, validation: Cohort, trainer: Trainer) -> PriorTraining:
        pretrained = []
        if self.preset is None:
            self.preset = trainer.preset(train.total_frames)
            self.prior = untrained_prior(train, self.design_for(train), trainer.hardware)
        elif self._is_to_fine_tune:
            pretrained = self.prior.teachers
            self.prior = adapted_prior(self.prior, train, validation)
            self._is_to_fine_tune = False
        self.units = self.prior.units
        return PriorTraining(self.prior, self.recipe(train), train, validation, trainer, pretrained)

    def _train_guidance_classifier(
        self, train: Cohort, classifier: Model, trainer: Trainer
    ) -> None:
        up_to = self.guidance_noise
        if up_to is not None:
            labels = classes_of(train, classifier)
            self.guidance_classifier = GuidanceClassifier.fit(
                self.prior, train, labels, len(classifier.classes), up_to, trainer
            )

    def design_for(self, train: Cohort) -> PriorDesign:
        """Choose the networks and the window, for the preset and these scans."""
        settings = self.settings
        gaussian_start = settings.gaussian_start
        if gaussian_start is None:
            gaussian_start = self.preset != "paper"
        if self.preset == "paper":
            shape = PAPER_SHAPE
            window = 600 if min(scan.frames for scan in train) >= 600 else 128
        else:
            shape = _compact_shape(len(train.regions), gaussian_start)
            window = 128
        return PriorDesign(
            shape,
            settings.window or window,
            gaussian_start=gaussian_start,
            rescales=gaussian_start,
            **settings.design,
        )

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Sample without keeping regions z-scored, since a noised series is not."""
        return self.sample(replace(space, standardized=False), target, strength, generators)

    @abstractmethod
    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Regenerate the space's scans under the model's guidance, and return their arrays."""

    def denoiser(self, space: EditSpace, of_window: Denoiser | None = None) -> Denoiser:
        """Make a denoiser of whole scans, whose estimate keeps the entries that are not free.

        of_window: the denoiser to apply to each window; by default, the prior's.
        """
        denoise_window = of_window or self.prior.denoise

        def denoise(noisy: Tensor, t: Time) -> Tensor:
            pieces = in_batches(
                lambda batch: denoise_window(batch, t),
                self.prior.hardware.batch_frames,
                cut_windows(noisy, self.window),
            )
            return torch.where(space.free, merge_windows(pieces, noisy.shape[1]), space.start)

        return denoise

    @property
    def window(self) -> int:
        """The frames that the denoiser sees at once."""
        return self.settings.window or self.prior.design.window

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.edit(space, source, 0.0, generators)

    def to_record(self) -> store.Record:
        record = self.prior.to_record()
        tensors = record.tensors
        if self.guidance_classifier:
            tensors = tensors | store.nest("second", self.guidance_classifier.state_dict())
        return store.Record(record.settings | {"preset": self.preset}, tensors)

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.preset = record.settings["preset"]
        self.prior = FractionalPrior.from_record(record, hardware)
        self.units = self.prior.units
        self.guidance_classifier = GuidanceClassifier.from_record(record, hardware.device)
        design = self.settings.design | {"gaussian_start": self.settings.gaussian_start}
        for name, requested in design.items():
            saved = getattr(self.prior.design, name)
            if requested is not None and requested != saved:
                raise InputError(f"The saved prior has {name}={saved}, not {requested}.")

    def describe(self) -> dict[str, Any]:
        design = self.prior.design
        return asdict(self.settings) | {
            "preset": self.preset,
            "window": self.window,
            "gaussian_start": design.gaussian_start,
            "precision": self.prior.hardware.precision_for(design.shape.width),
            "fine_tuned": self.prior.own_weight is not None,
            "own_weight": self.prior.own_weight if design.gaussian_start else None,
            "training": self.prior.history,
        }

    def compact_recipe(self) -> PriorRecipe:
        """Give the compact preset's recipe for the prior."""
        # With the Gaussian start there may be nothing left to learn, so a stage may end early.
        patience = 3 if self.prior.design.gaussian_start else None
        return PriorRecipe(
            teacher_steps=1500,
            teacher_rate=2e-3,
            phase_steps=150,
            phase_rate=5e-4,
            anneal=True,
            patience=patience,
        )


class Chain(Diffusion):
    """A diffusion method that takes many small steps with one undistilled U-Net."""

    epochs: ClassVar[int] = 200  # in the paper preset
    rate: ClassVar[float] = 5e-5  # in the paper preset

    def recipe(self, train: Cohort) -> PriorRecipe:
        if self.preset == "paper":
            steps = self.epochs * math.ceil(len(train) / BATCH)
            return PriorRecipe(steps, self.rate, 0, 0, anneal=False, patience=None, loss="noise")
        return replace(self.compact_recipe(), teacher_steps=3000, loss="noise")
