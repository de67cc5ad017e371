"""The simpler maps as they are stored, class by class, and as they follow for any direction."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from counterbold.stats.changes import Direction
from counterbold.store import Record


class Estimate(NamedTuple):
    """A signed map with its sampling error. Each field is (features,)."""

    value: np.ndarray
    error: np.ndarray  # the standard error
    freedom: np.ndarray  # the degrees of freedom, as integers

    def margin(self, alpha: float) -> np.ndarray:
        """Give the half-width of each two-sided t interval; NaN where there is none."""
        freedom = self.freedom.clip(min=0)
        critical_t = stdtrit(np.arange(freedom.max(initial=0) + 1), 1 - alpha / 2)
        return critical_t[freedom] * self.error


@dataclass(frozen=True)
class SimplerMaps:
    """What a sample of scans says of one family of features.

    A regressor has the classes "higher", whose score is the prediction, and "lower", whose is 0.
    """

    family: str  # "connections" or "activation"
    classes: list[str]  # the rows of the arrays
    n_scans: int
    n_people: int
    has_training_scans: bool
    is_within_person: bool  # whether anyone has scans with different labels
    why_no_weights: str  # a sentence, or "" if there are weights
    weights_fit: float | None  # if they stand in for a model of series: their r with its score
    weights_people: int  # at whose scans the gradient was taken

    people: np.ndarray  # (features,): in how many each was measured
    deviations: np.ndarray  # (features,): the SD over scans
    gradients: np.ndarray  # (classes, features): of each score, less that of the first class
    covariances: np.ndarray  # (classes, features): with each score, less that of the first class
    score_covariances: np.ndarray  # (classes, classes)
    # Over the people of each true class or, for a regressor, in one row over all labelled people:
    counts: np.ndarray  # (classes, features)
    means: np.ndarray  # for a regressor, the correlation with the label
    variances: np.ndarray  # empty for a regressor

    @property
    def is_of_regressor(self) -> bool:
        """Whether the model predicts a number."""
        return not self.variances.size

    def weights(self, direction: Direction, fewest_people: int = 1) -> np.ndarray:
        """Give the mean gradient of the target's score less the source's; NaN if there is none."""
        if self.why_no_weights or self.weights_people < fewest_people:
            return np.full(len(self.people), np.nan)
        source, target = self._rows(direction)
        weights = self.gradients[target] - self.gradients[source]
        return np.where(self.people >= fewest_people, weights, np.nan)

    def haufe(self, direction: Direction, fewest_people: int = 1) -> np.ndarray:
        """Give each feature's covariance with that difference of scores, scaled to an SD of 1."""
        source, target = self._rows(direction)
        scores = self.score_covariances
        variance = scores[target, target] + scores[source, source] - 2 * scores[source, target]
        if not variance > 0:
            return np.full(len(self.people), np.nan)
        pattern = (self.covariances[target] - self.covariances[source]) / np.sqrt(variance)
        return np.where(self.people >= fewest_people, pattern, np.nan)

    def difference(self, direction: Direction, fewest_people: int = 1) -> Estimate:
        """Give Cohen's d of the true classes or, for a regressor, the standardised slope."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.is_of_regressor:
                return self._slope(direction, fewest_people)
            return self._cohens_d(direction, fewest_people)

    def _cohens_d(self, direction: Direction, fewest_people: int) -> Estimate:
        rows = self._rows(direction)
        counts = self.counts[rows].astype(int)
        source_mean, target_mean = self.means[rows]
        freedom = counts.sum(0) - 2
        pooled_variance = (counts * self.variances[rows]).sum(0) / freedom
        d = (target_mean - source_mean) / np.sqrt(pooled_variance)
        is_known = np.isfinite(d) & (counts.min(0) >= max(2, fewest_people))
        return Estimate(np.where(is_known, d, np.nan), np.sqrt((1 / counts).sum(0)), freedom)

    def _slope(self, direction: Direction, fewest_people: int) -> Estimate:
        counts = self.counts[0].astype(int)
        r = self.means[0] if direction[1] == "higher" else -self.means[0]
        r = np.where(counts >= max(3, fewest_people), r, np.nan)
        return Estimate(r, np.sqrt((1 - r**2) / (counts - 2)), counts - 2)

    def _rows(self, direction: Direction) -> list[int]:
        return [self.classes.index(name) for name in direction]

    def to_record(self) -> Record:
        """Make the record that a study stores."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray)}
        settings = {name: value for name, value in values.items() if name not in arrays}
        return Record.of_arrays(settings, arrays)

    @classmethod
    def from_record(cls, record: Record) -> "SimplerMaps":
        """Undo `to_record`."""
        return cls(**record.settings, **record.arrays)
