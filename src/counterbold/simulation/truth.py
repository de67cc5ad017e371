"""What a simulation planted in each scan, and the model that reads exactly that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.adapter import Classifier
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, require_choice
from counterbold.simulation.evidence import Evidence

CLASSES = ("control", "case")
ACCESS = ("gradient", "scores", "decisions")
LOGITS_APART = 8  # the two classes' median scans, for the exact model

# How the exact model joins the sets' measures, each less its mean: (batch, sets) -> (batch,)
RULES: dict[str, Callable[[Tensor], Tensor]] = {
    "sum": lambda measures: measures.sum(1),
    "maximum": lambda measures: measures.amax(1),
    "exactly_one": lambda measures: -measures.prod(1),
}


@dataclass(frozen=True, eq=False)
class Cause:
    """What makes one scan a case."""

    number: int  # of its set, in `Truth.sets`
    regions: np.ndarray
    frames: range | None = None  # of a burst
    severity: float = 1.0  # its share of the effect's size


@dataclass(frozen=True, eq=False)
class Truth:
    """What was planted in the "case" scans."""

    effect: str
    regions: np.ndarray  # column numbers, or pixels row by row, from 0; empty without an effect
    task: np.ndarray | None = None  # (frames,) the planted response, for "activation"
    sets: tuple[np.ndarray, ...] = ()  # the regions of each possible cause
    causes: Mapping[str, Cause] = field(default_factory=dict, repr=False)  # by the case's name
    # The arrays before planting, by the case's name, where no other edit is as right.
    counterfactuals: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    evidence: Evidence | None = None
    rule: str = "sum"  # one of RULES
    cohort: Cohort | None = field(default=None, repr=False)

    @property
    def connections(self) -> np.ndarray:
        """(pairs, 2): the pairs of regions within a planted set, whose correlation rises."""
        sets = self.sets or (self.regions,)
        return np.concatenate([s[np.transpose(np.triu_indices(len(s), 1))] for s in sets])

    @property
    def feature(self) -> str | None:
        """The family of features that the effect lies in, such as "lags"."""
        return self.evidence.feature if self.evidence else None

    @property
    def planted_cohort(self) -> Cohort:
        """The simulated scans. It refuses a simulation in which nothing was planted."""
        if self.cohort is None:
            raise InputError(f"The effect {self.effect!r} plants nothing to read or to score.")
        return self.cohort

    def statistic(self, x: Tensor) -> Tensor:
        """Compute what the exact model reads, differentiably: a batch of arrays -> (batch,)."""
        return RULES[self.rule](self._measure_sets(x) - self._mean_measures.to(x))

    @cached_property
    def medians(self) -> dict[str, float]:
        """Each class's median `statistic`."""
        statistics = RULES[self.rule](self._cohort_measures - self._mean_measures).numpy()
        labels = np.array(self.planted_cohort.labels)
        return {name: float(np.median(statistics[labels == name])) for name in CLASSES}

    def classifier(self, access: str = "gradient") -> Classifier:
        """Build the exact model, whose boundary is midway between the classes' `medians`.

        Args:
            access: What it gives: "gradient" for differentiable logits, "scores" for logits
                without a gradient, or "decisions" for the class alone.

        Returns:
            The classifier, which reads the planted sets and nothing else.

        Examples:
            >>> cohort, truth = cb.simulate("lag", people=20, regions=12)
            >>> truth.classifier("decisions").predict(cohort) == cohort.labels
            True
        """
        require_choice("access", access, ACCESS)
        low, high = (self.medians[name] for name in CLASSES)

        def logit(x: Tensor) -> Tensor:
            return LOGITS_APART * (self.statistic(x) - (low + high) / 2) / (high - low)

        def score(x: Tensor | np.ndarray) -> np.ndarray:
            return logit(torch.as_tensor(x).detach()).cpu().numpy()

        if access == "gradient":
            return Classifier(logit, CLASSES, output="logits")
        if access == "scores":
            return Classifier(score, CLASSES, output="logits")
        return Classifier(SimpleNamespace(predict=lambda x: (score(x) > 0).astype(int)), CLASSES)

    def _measure_sets(self, x: Tensor) -> Tensor:
        kind, evidence = self.planted_cohort.scan_kind, cast(Evidence, self.evidence)
        z = kind.encode(x)
        return torch.stack([evidence.read(z, kind, regions) for regions in self.sets], 1)

    @cached_property
    def _cohort_measures(self) -> Tensor:
        arrays = (torch.tensor(scan.array)[None] for scan in self.planted_cohort)
        return torch.cat([self._measure_sets(x) for x in arrays])

    @cached_property
    def _mean_measures(self) -> Tensor:
        return self._cohort_measures.mean(0)
