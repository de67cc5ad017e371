"""A method fitted for one model, and what is remembered of that."""

import copy
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from counterbold import store
from counterbold.classifiers.masker import Masking
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.errors import InputError, format_names, format_shape
from counterbold.methods import Method
from counterbold.runtime.progress import say
from counterbold.runtime.seeds import generator

BLENDS = 16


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

    @classmethod
    def of(cls, model: Model, cohort: Cohort) -> "Signature":
        x = min(cohort, key=lambda scan: scan.frames).array
        blank = cls(list(x.shape), float(x.mean()), float(x.std()), [], [])
        return blank.taken_of(model, cohort)

    def taken_of(self, model: Model, cohort: Cohort | None = None) -> "Signature":
        """This one, if the model agrees with it."""
        noise = torch.randn(4, *self.shape, generator=generator("signature"))
        noise[2:] = 0.8 * noise[2:] + 0.6 * noise[2:, ..., :1]  # two with correlated regions
        taken = replace(self, logits=_answers(model, self.mean + self.spread * noise))
        if cohort:
            chosen = subsample(cohort, BLENDS)
            x = torch.tensor(np.stack([scan.array[: self.shape[0]] for scan in chosen]))
            blends = x.lerp(x.roll(len(x) // 2, 0), 0.45).split(4)
            taken.on_blends = [logit for own in blends for logit in _answers(model, own)]
        return self if self.is_like(taken) else taken

    def is_like(self, other: "Signature") -> bool:
        """Up to the rounding that differs between machines."""
        ours, theirs = (own.logits + own.on_blends for own in (self, other))
        return len(ours) == len(theirs) and np.allclose(theirs, ours, 1e-3, 1e-4)

    def is_migrated_by(self, other: "Signature", outputs: int) -> bool:
        """Format 1 held labels and independent sigmoids where their logarithms now stand."""

        def correspond(stored: list[float], taken: list[float]) -> bool:
            old, new = (np.reshape(answers, (-1, outputs)) for answers in (stored, taken))
            is_logarithm = np.allclose(np.exp(new.clip(max=1)), old, 1e-3, 1e-4)
            return is_logarithm or np.allclose(np.diff(new), np.diff(old), 1e-3, 1e-4)

        parts = (self.logits, other.logits), (self.on_blends, other.on_blends)
        return outputs > 1 and all(len(a) == len(b) and correspond(a, b) for a, b in parts)


def _answers(model: Model, x: torch.Tensor) -> list[float]:
    exact = torch.backends.cudnn.flags(enabled=False)  # its TF32 would pass for another model
    with model.explaining_errors("a scan like those of the explainer", x), exact:
        return model.logits(x).nan_to_num().flatten().tolist()


@dataclass
class FitInfo:
    kind: str
    regions: list[str]
    shape: list[int]  # of a map, or of one frame
    standardized: bool
    people: list[str]  # everyone whom the method trained or validated on
    strength: float
    trials: list[dict[str, float]]
    classes: list[str]
    model_people: list[str] | None  # whom the model was trained on, if known
    accuracy: float | None  # the model's, on the scans that the method was fitted to
    digest: str = ""  # of those scans

    def require_same_units(self, cohort: Cohort, owner: str) -> None:
        cohort.require_kind(self.kind, f"The {owner}")
        cohort.require_regions(self.regions, owner)
        if cohort and list(cohort[0].missing.shape) != self.shape:
            found = format_shape(cohort[0].missing.shape)
            raise InputError(
                f"The {owner} expects maps of {format_shape(self.shape)}, not {found}."
            )
        if cohort.standardized != self.standardized:
            how = 'standardize=True, or "block" for blocks'
            if not self.standardized:
                how = 'standardize=False, or "run" for blocks that were scaled by run'
            raise InputError(f"The {owner} needs scans loaded with {how}.")


@dataclass
class FittedMethod:
    method: Method
    fitted: FitInfo
    signature: Signature  # of the model that it was fitted for
    present: Signature | None = None  # of the one that it explains now
    cohort: Cohort | None = None  # that it was fitted to; never stored
    tuning_seconds: float = 0.0  # likewise
    masking: Masking | None = None  # of a model with a masker, for the training scans
    version: int = store.FORMAT_VERSION  # of the record that it was read from

    def attach(self, model: Model) -> None:
        model.resume(self.fitted.classes, self.fitted.regions, self.masking)
        same_scans = self.cohort and self.cohort.digest == self.fitted.digest
        self.present = self.signature.taken_of(
            model.frozen(self.masking), self.cohort if same_scans else None
        )
        if self.version == 1 and self.signature.is_migrated_by(self.present, len(model.classes)):
            self.signature = self.present
        if self.method.learns_the_model and (
            self.serves_another or model.classes != self.fitted.classes
        ):
            raise InputError(
                "This explainer was fitted to another classifier, or to other weights."
            )
        self.method.classifier = model.frozen()

    def with_model(self, model: Model) -> "FittedMethod":
        twin = replace(self, method=copy.copy(self.method))
        twin.attach(model)
        return twin

    def remember(self, cohort: Cohort) -> None:
        self.fitted.require_same_units(cohort, "explainer")
        if strangers := set(cohort.people) - set(self.fitted.people):
            raise InputError(f"The explainer was not fitted to {format_names(sorted(strangers))}.")
        if self.fitted.digest not in ("", cohort.digest):
            say(
                "train= is not the explainer's training cohort, scan for scan and in order. If the "
                "scans or labels are others, so may the findings be."
            )
        self.cohort = cohort
        self.attach(self.method.classifier)

    @property
    def scans(self) -> Cohort:
        if self.cohort is None:
            raise InputError("This needs the training scans; give load_explainer(train=).")
        return self.cohort

    @property
    def serves_another(self) -> bool:
        return self.present != self.signature

    def to_record(self) -> store.Record:
        learnt = self.method.to_record()
        own: dict[str, Any] = {"fitted": asdict(self.fitted), "signature": asdict(self.signature)}
        tensors = learnt.tensors | store.nest("masking", vars(self.masking) if self.masking else {})
        return store.Record(own | {"learnt": learnt.settings}, tensors)

    @staticmethod
    def read(record: store.Record, number: int) -> tuple[store.Record, FitInfo, Signature]:
        """One of the fits in an explainer's record, with what its method learnt."""
        own = record.settings["fits"][number]
        tensors = store.unnest(str(number), record.tensors)
        learnt = store.Record(own["learnt"], tensors, record.version)
        return learnt, FitInfo(**own["fitted"]), Signature(**own["signature"])
