"""One scan's counterfactual for one target, as plain data."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from counterbold import store
from counterbold.data.scan import Scan
from counterbold.data.task import Event

Status = Literal["flipped", "not_flipped", "already_target", "failed"]


@dataclass(frozen=True)
class Size:
    proximity: float  # 100 × the mean square
    sparsity: float  # the percentage of entries above 1
    by_region: np.ndarray  # RMS; NaN where not measured
    by_frame: np.ndarray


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
    scores: dict[str, float] = field(default_factory=dict, repr=False)  # the original's logits
    seconds: float | None = field(default=None, repr=False)  # its share of its batch's time
    tr: float | None = None
    events: tuple[Event, ...] = field(default=(), repr=False)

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

    @cached_property
    def before(self) -> Scan:
        arrays = self.original, self.missing, self.censored
        timing: dict[str, Any] = {"run": self.run, "tr": self.tr, "events": self.events}
        return Scan(self.scan, self.participant, self.label, *arrays, **timing)

    @cached_property
    def after(self) -> Scan:
        """The counterfactual, labelled with its target."""
        return replace(self.before, source=self.counterfactual, label=str(self.target))

    def measured(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Original and counterfactual without what is missing or censored, in float64.

        A series stays (frames, regions); a map becomes (elements,).
        """
        keep = ~self.missing if self.is_map else np.ix_(~self.censored, ~self.missing)
        original, counterfactual = self.original[keep], self.counterfactual[keep]
        return torch.from_numpy(original).double(), torch.from_numpy(counterfactual).double()

    @cached_property
    def size(self) -> Size:
        """Of the change, in standard deviations of the original's region, or of the whole map."""
        there, change = ~self.missing.ravel(), torch.from_numpy(self.difference).float()
        if self.is_map:
            change = change.view(1, -1) / float(self.original[~self.missing].std(dtype=float))
        else:
            kept = torch.from_numpy(self.original[~self.censored]).float()
            spread = (kept - kept.mean(0)).square_().mean(0).sqrt_()
            change /= spread.where(torch.from_numpy(there), torch.inf)
        squares, frames = change.square_(), max(1, int((~self.censored).sum()))
        entries = frames * int(there.sum())
        by_region, by_frame = squares.sum(0).double().numpy(), squares.sum(1).double().numpy()
        return Size(
            proximity=100 * float(by_region.sum()) / entries,
            sparsity=100 * int((squares > 1).count_nonzero()) / entries,
            by_region=np.where(there, np.sqrt(by_region / frames), np.nan),
            by_frame=np.where(self.censored, np.nan, np.sqrt(by_frame / there.sum())),
        )

    def region_change(self) -> np.ndarray:
        """(regions,): the RMS change in standard deviations; NaN where a region is missing."""
        return self.size.by_region.copy()

    def save(self, path: Path) -> None:
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        arrays = {k: v for k, v in values.items() if isinstance(v, np.ndarray)}
        settings = {k: v for k, v in values.items() if k not in arrays}
        store.save(path, "explanation", store.Record.of_arrays(settings, arrays))

    @classmethod
    def load(cls, path: Path) -> "Explanation":
        record = store.load(path, "explanation")
        events = tuple(Event(*event) for event in record.settings.pop("events", ()))
        return cls(**record.settings, **record.arrays, events=events)
