"""One scan's counterfactual for one target, as plain data."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from counterbold import store

Status = Literal["flipped", "not_flipped", "already_target", "failed"]


@dataclass(frozen=True, eq=False)
class Explanation:
    scan: str
    participant: str
    label: str | None
    predicted: str | None  # None if the classifier gave no finite answer
    target: str
    status: Status
    strength: float | None  # of the attempt that was kept
    probability_before: float | None  # of the target
    probability_after: float | None
    original: np.ndarray = field(repr=False)  # (frames, regions)
    counterfactual: np.ndarray = field(repr=False)
    missing: np.ndarray = field(repr=False)  # (regions,)
    censored: np.ndarray = field(repr=False)  # (frames,)

    @property
    def difference(self) -> np.ndarray:
        return self.counterfactual - self.original

    def measured(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Original and counterfactual without missing regions and censored frames, in float64."""
        keep = np.ix_(~self.censored, ~self.missing)
        original, counterfactual = self.original[keep], self.counterfactual[keep]
        return torch.from_numpy(original).double(), torch.from_numpy(counterfactual).double()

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
