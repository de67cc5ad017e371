"""A method fitted for one model, and what is remembered of that."""

import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from counterbold import store
from counterbold.classifiers.masker import Masking
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.kinds import Kind, kind_from_settings
from counterbold.errors import InputError, format_names, format_shape
from counterbold.explain.signature import Signature
from counterbold.methods import Method
from counterbold.runtime.progress import say


@dataclass
class FitInfo:
    """What is stored about the scans and the model that a method was fitted to."""

    kind: str
    regions: list[str]
    shape: list[int]  # of a map, or of one frame
    standardized: bool
    people: list[str]  # everyone whom the method trained or validated on
    strength: float
    trials: list[dict[str, float]]  # the strengths that tuning tried, with their outcomes
    classes: list[str]
    model_people: list[str] | None  # whom the model was trained on, if known
    accuracy: float | None  # the model's, on the scans that the method was fitted to
    digest: str = ""  # of those scans
    kind_fields: dict[str, Any] = field(default_factory=dict)  # such as the measure of matrices
    is_scaled_by_run: bool = False

    @property
    def scan_kind(self) -> Kind:
        return kind_from_settings({"name": self.kind} | self.kind_fields)

    def require_same_units(self, cohort: Cohort, owner: str) -> None:
        """Refuse scans of another kind, shape or scaling. owner: what to call it in the error."""
        cohort.require_kind(self.kind, f"The {owner}")
        cohort.require_regions(self.regions, owner)
        cohort.require_same_form(self.scan_kind, owner)
        if cohort and list(cohort[0].missing.shape) != self.shape:
            shape = format_shape(cohort[0].missing.shape)
            raise InputError(
                f"The {owner} expects maps of {format_shape(self.shape)}, not {shape}."
            )
        if cohort.standardized != self.standardized:
            how = 'standardize=True, or "block" for blocks'
            if not self.standardized:
                how = 'standardize=False, or "run" for blocks that were scaled by run'
            raise InputError(f"The {owner} needs scans loaded with {how}.")


@dataclass
class FittedMethod:
    """A method that is ready to explain one model."""

    method: Method
    info: FitInfo
    signature: Signature  # of the model that it was fitted for
    current_signature: Signature | None = None  # of the one that it explains now
    cohort: Cohort | None = None  # that it was fitted to; never stored
    tuning_seconds: float = 0.0  # likewise
    masking: Masking | None = None  # of a model with a masker, for the training scans
    about_model: store.Record = field(default_factory=lambda: store.Record({}))  # `Model.learnt`
    version: int = store.FORMAT_VERSION  # of the record that it was read from

    def attach(self, model: Model) -> None:
        """Make it explain this model. A method that was trained for another model refuses."""
        model.restore_setup(self.info.classes, self.info.regions, self.masking)
        model.restore_learnt(self.info.scan_kind, self.about_model)
        has_same_scans = self.cohort and self.cohort.digest == self.info.digest
        scans = self.cohort if has_same_scans else None
        self.current_signature = self.signature.taken_of(
            model.with_fixed_masking(self.masking), self.info.scan_kind, scans
        )
        if self.version == 1 and self.signature.is_migrated_by(
            self.current_signature, len(model.classes)
        ):
            self.signature = self.current_signature
        is_another_model = self.model_has_changed or model.classes != self.info.classes
        if self.method.learns_the_model and is_another_model:
            raise InputError(
                "This explainer was fitted to another classifier, or to other weights."
            )
        self.method.classifier = model.with_fixed_masking()

    def with_model(self, model: Model) -> "FittedMethod":
        """Return a copy that is attached to another model."""
        twin = replace(self, method=copy.copy(self.method))
        twin.attach(model)
        return twin

    def remember(self, cohort: Cohort) -> None:
        """Give a loaded method its training scans again."""
        self.info.require_same_units(cohort, "explainer")
        if unseen := set(cohort.people) - set(self.info.people):
            raise InputError(f"The explainer was not fitted to {format_names(sorted(unseen))}.")
        if self.info.digest not in ("", cohort.digest):
            say(
                "train= is not the explainer's training cohort, scan for scan and in order. If the "
                "scans or labels are others, so may the findings be."
            )
        self.cohort = cohort
        self.attach(self.method.classifier)

    @property
    def scans(self) -> Cohort:
        """The training scans, for work that cannot do without them."""
        if self.cohort is None:
            raise InputError("This needs the training scans; give load_explainer(train=).")
        return self.cohort

    @property
    def model_has_changed(self) -> bool:
        """Whether its model now answers otherwise than the one that it was fitted for."""
        return self.current_signature != self.signature

    def to_record(self) -> store.Record:
        learnt = self.method.to_record()
        info: dict[str, Any] = {"fitted": asdict(self.info), "signature": asdict(self.signature)}
        tensors = learnt.tensors | store.nest("masking", vars(self.masking) if self.masking else {})
        if self.about_model.settings:
            info["model"] = self.about_model.settings
            tensors |= store.nest("model_input", self.about_model.tensors)
        return store.Record(info | {"learnt": learnt.settings}, tensors)

    @staticmethod
    def read(record: store.Record, number: int) -> tuple[store.Record, FitInfo, Signature]:
        """Read one fold of an explainer's record: what the method learnt, and for what."""
        settings = record.settings["fits"][number]
        tensors = store.unnest(str(number), record.tensors)
        learnt = store.Record(settings["learnt"], tensors, record.version)
        return learnt, FitInfo(**settings["fitted"]), Signature(**settings["signature"])
