"""Recognising a model by its answers, since a user's model cannot be hashed."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.kinds import Kind
from counterbold.data.splits import subsample
from counterbold.errors import InputError, format_names
from counterbold.runtime.seeds import generator

BLENDS = 16
BATCH = 4  # as many as `Kind.noise` draws
MOST_VALUES = 1 << 21  # in one call, since a network may need a hundred times as many


@dataclass
class Signature:
    """A model's logits on seeded noise in the scans' units, to recognise it by.

    A coarse model may give one answer to all noise, so it is also asked about blends of two
    training scans, whenever those are at hand.
    """

    shape: list[int]
    mean: float
    spread: float
    logits: list[float]
    on_blends: list[float]
    covariates: list[dict[str, str]] = field(default_factory=list)  # made up, for each of a batch

    @classmethod
    def of(cls, model: Model, cohort: Cohort) -> "Signature":
        """Take a model's signature, with noise shaped and scaled like the shortest scan."""
        scan = min(cohort, key=lambda scan: scan.frames)
        z = scan.encoded
        blank = cls(list(scan.array.shape), float(z.mean()), float(z.std()), [], [])
        if model.inputs.covariates:
            blank.covariates = model.inputs.covariates.examples(cohort, BATCH)
        return blank.taken_of(model, scan.kind, cohort)

    def taken_of(self, model: Model, kind: Kind, cohort: Cohort | None = None) -> "Signature":
        """Ask a model the same questions. If it gives the same answers, return this signature."""
        model = self._bound(model)
        noise = kind.noise(self.shape, self.mean, self.spread, generator("signature"))
        taken = replace(self, logits=_answers(model, noise))
        if cohort:
            chosen = subsample(cohort, BLENDS)
            x = torch.tensor(np.stack([scan.array[: self.shape[0]] for scan in chosen]))
            z = kind.encode(x)
            blends = kind.decode(z.lerp(z.roll(len(z) // 2, 0), 0.45), x).split(BATCH)
            taken.on_blends = [logit for batch in blends for logit in _answers(model, batch)]
        return self if self.is_like(taken) else taken

    def _bound(self, model: Model) -> Model:
        covariates = model.inputs.covariates
        if not covariates:
            return model
        if not self.covariates or not set(covariates.names) <= set(self.covariates[0]):
            raise InputError(
                "The explainer was not fitted to a model with the covariates "
                f"{format_names(covariates.names)}; fit another."
            )
        return model.with_context(covariates.coded([("A scan", row) for row in self.covariates]))

    def is_like(self, other: "Signature") -> bool:
        """Whether the answers agree, up to the rounding that differs between machines."""
        ours = self.logits + self.on_blends
        theirs = other.logits + other.on_blends
        return len(ours) == len(theirs) and np.allclose(theirs, ours, 1e-3, 1e-4)

    def is_migrated_by(self, other: "Signature", outputs: int) -> bool:
        """Whether this format 1 signature and a new one are of the same model.

        Format 1 held labels and independent sigmoids where their logarithms now stand.
        """

        def correspond(stored: list[float], taken: list[float]) -> bool:
            old, new = (np.reshape(answers, (-1, outputs)) for answers in (stored, taken))
            is_logarithm = np.allclose(np.exp(new.clip(max=1)), old, 1e-3, 1e-4)
            return is_logarithm or np.allclose(np.diff(new), np.diff(old), 1e-3, 1e-4)

        parts = (self.logits, other.logits), (self.on_blends, other.on_blends)
        return outputs > 1 and all(len(a) == len(b) and correspond(a, b) for a, b in parts)


def _answers(model: Model, x: torch.Tensor) -> list[float]:
    exact = torch.backends.cudnn.flags(enabled=False)  # its TF32 would pass for another model
    batches = torch.arange(len(x)).split(max(1, MOST_VALUES // x[0].numel()))
    with model.explaining_errors("a scan like those of the explainer", x), exact:
        logits = torch.cat([model.for_rows(rows).logits(x[rows]) for rows in batches])
    return logits.nan_to_num().flatten().tolist()
