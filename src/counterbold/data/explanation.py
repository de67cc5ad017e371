"""One scan's counterfactual for one target, as plain data."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from counterbold import store
from counterbold.data.scan import Scan

Status = Literal["flipped", "not_flipped", "already_target", "failed"]


@dataclass(frozen=True, eq=False)
class Explanation:
    scan: str
    participant: str
    label: str | None
    predicted: str | float | None  # None if the model gave no finite answer
    target: str | float  # numbers are a regressor's
    status: Status
    strength: float | None  # of the attempt that was kept
    probability_before: float | None  # of the target class
    probability_after: float | None
    original: np.ndarray = field(repr=False)  # (frames, regions), or a map
    counterfactual: np.ndarray = field(repr=False)
    missing: np.ndarray = field(repr=False)  # (regions,), or like the map
    censored: np.ndarray = field(repr=False)  # (frames,); empty for a map
    run: str | None = None
    predicted_after: str | float | None = None
    fold: int = 0  # which of several models it explains
    # For an image drawn from a map: that map (NaN where missing), its change, and whether it flips.
    source_original: np.ndarray | None = field(default=None, repr=False)
    source_difference: np.ndarray | None = field(default=None, repr=False)
    survives: bool | None = None

    @property
    def difference(self) -> np.ndarray:
        return self.counterfactual - self.original

    @property
    def is_map(self) -> bool:
        return not len(self.censored)

    @property
    def direction(self) -> tuple[str, str]:
        """From which class to which; for a regressor, from which side of its target."""
        if isinstance(self.target, str):
            return str(self.predicted), self.target
        below = isinstance(self.predicted, float) and self.predicted < self.target
        return ("lower", "higher") if below else ("higher", "lower")

    def in_source(self) -> "Explanation":
        """On the regions, vertices or voxels that its image was drawn from; else itself."""
        if self.source_original is None:
            return self
        original, missing = np.nan_to_num(self.source_original), np.isnan(self.source_original)
        edited = original + self.source_difference
        return replace(
            self,
            original=original,
            counterfactual=edited,
            missing=missing,
            source_original=None,
            source_difference=None,
        )

    def as_scan(self) -> Scan:
        arrays = self.original, self.missing, self.censored
        return Scan(self.scan, self.participant, self.label, *arrays, run=self.run)

    def measured(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Original and counterfactual without what is missing or censored, in float64.

        A series stays (frames, regions); a map becomes (elements,).
        """
        keep = ~self.missing if self.is_map else np.ix_(~self.censored, ~self.missing)
        original, counterfactual = self.original[keep], self.counterfactual[keep]
        return torch.from_numpy(original).double(), torch.from_numpy(counterfactual).double()

    def standard_change(self) -> torch.Tensor:
        """Like `measured`, in standard deviations of the original's region, or of the whole map."""
        original, counterfactual = self.measured()
        return (counterfactual - original) / original.std(0, correction=0)

    def region_change(self) -> np.ndarray:
        """(regions,): the RMS of `standard_change`; NaN where a region is missing."""
        change, rms = self.standard_change(), np.full(self.missing.size, np.nan)
        own = change.abs() if self.is_map else change.square().mean(0).sqrt()
        rms[~self.missing.ravel()] = own.numpy()
        return rms

    def save(self, path: Path) -> None:
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        arrays = {k: torch.tensor(v) for k, v in values.items() if isinstance(v, np.ndarray)}
        settings = {k: v for k, v in values.items() if k not in arrays}
        store.save(path, "explanation", store.Record(settings, arrays))

    @classmethod
    def load(cls, path: Path) -> "Explanation":
        record = store.load(path, "explanation")
        arrays: dict[str, Any] = {name: x.numpy() for name, x in record.tensors.items()}
        return cls(**record.settings, **arrays)
