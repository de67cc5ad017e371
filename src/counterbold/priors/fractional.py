"""DreaMR's prior: one distilled network for each fraction of the diffusion process."""

from bisect import bisect_left
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.data.units import Units
from counterbold.networks.bolt import BoltDenoiser, BoltShape
from counterbold.networks.unet import UnetDenoiser
from counterbold.priors.denoiser import FrozenDenoiser, Network, NetworkDenoiser
from counterbold.priors.gaussian import GaussianPrior
from counterbold.priors.schedule import T, Time
from counterbold.runtime.hardware import Hardware


@dataclass(frozen=True)
class PriorDesign:
    """The choices that fix a prior's networks and the times that each of them serves."""

    shape: BoltShape
    window: int  # frames that a network sees at once
    fractions: int  # F: the parts of the diffusion process, each with its own network
    phases: int  # P: of distillation, each of which doubles the step
    gaussian_start: bool  # whether the networks only correct a Gaussian denoiser
    backbone: str = "bolt"
    cuts: tuple[int, ...] = ()  # between the fractions, if they are unequal
    direct: bool = False  # distil to the last step size in one phase
    rescales: bool = False  # whether they also rescale the Gaussian's variances for each scan

    def network(self, regions: int) -> Network:
        """Make an untrained network for one fraction."""
        backbone = BoltDenoiser if self.backbone == "bolt" else UnetDenoiser
        return backbone(regions, self.shape, with_spectrum=self.rescales)

    @property
    def step(self) -> int:
        """The size of a sampling step after the last phase: the paper's k."""
        return 2**self.phases

    @property
    def ends(self) -> tuple[int, ...]:
        """The fractions' bounds. Fraction f, from 0, serves ends[f] < t ≤ ends[f + 1]."""
        if self.cuts:
            return (0, *self.cuts, T)
        return tuple(range(0, T + 1, T // self.fractions))

    def fraction(self, t: int) -> int:
        """Find the fraction, from 0, that serves time t."""
        return bisect_left(self.ends, t) - 1


@dataclass
class FractionalPrior:
    """A denoiser for each fraction of the diffusion process. They work in standard units."""

    design: PriorDesign
    hardware: Hardware
    units: Units
    gaussian: GaussianPrior
    teachers: list[Network] = field(default_factory=list)  # undistilled, by fraction
    students: list[Network] = field(default_factory=list)  # distilled, by fraction
    history: list[dict[str, Any]] = field(default_factory=list)  # a row per training stage
    own_weight: float | None = None  # if it was fine-tuned: of the new cohort, in the Gaussian
    _frozen: dict[int, FrozenDenoiser] = field(default_factory=dict, init=False, repr=False)

    def denoiser(self, network: Network, step: int) -> NetworkDenoiser:
        """Wrap one of the networks as a denoiser for steps of this size."""
        return NetworkDenoiser(network, self.gaussian if self.design.gaussian_start else None, step)

    def denoise(self, x: Tensor, t: Time) -> Tensor:
        """Estimate x₀ with the distilled network, from windows x that share one time t."""
        fraction = self.design.fraction(int(t))
        if fraction not in self._frozen:
            student = self.denoiser(self.students[fraction], self.design.step)
            self._frozen[fraction] = FrozenDenoiser(student, self.hardware)
        return self._frozen[fraction](x, int(t))

    def to_record(self) -> store.Record:
        tensors = self.units.tensors()
        tensors |= {"modes": self.gaussian.modes, "variances": self.gaussian.variances}
        for f, (teacher, student) in enumerate(zip(self.teachers, self.students, strict=True)):
            tensors |= store.nest(f"teacher.{f}", teacher.state_dict())
            if self.design.phases:  # else it is the teacher
                tensors |= store.nest(f"student.{f}", student.state_dict())
        settings = {"design": asdict(self.design), "trained": len(self.students)}
        settings |= {"history": self.history, "own_weight": self.own_weight}
        return store.Record(settings, tensors)

    @staticmethod
    def is_in(record: store.Record) -> bool:
        """Whether a method's record holds a fractional prior."""
        return "design" in record.settings

    @classmethod
    def from_record(cls, record: store.Record, hardware: Hardware) -> "FractionalPrior":
        settings = record.settings
        tensors = record.tensors
        shape = BoltShape.from_settings(settings["design"]["shape"])
        cuts = tuple(settings["design"].get("cuts", ()))
        design = PriorDesign(**settings["design"] | {"shape": shape, "cuts": cuts})

        def load_networks(role: str) -> list[Network]:
            with torch.device("meta"):
                empty = [design.network(len(tensors["mean"])) for _ in range(settings["trained"])]
            for f, network in enumerate(empty):
                network.load_state_dict(store.unnest(f"{role}.{f}", tensors), assign=True)
            return [network.to(hardware.device).eval().requires_grad_(False) for network in empty]

        return cls(
            design,
            hardware,
            Units.from_tensors(tensors),
            GaussianPrior(tensors["modes"].to(hardware.device), tensors["variances"]),
            load_networks("teacher"),
            load_networks("student" if design.phases else "teacher"),
            settings["history"],
            settings.get("own_weight"),  # format 1 has none
        )
