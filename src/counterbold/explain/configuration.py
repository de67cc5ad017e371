"""What an explainer was asked to be: a method and its options, checked and ready to use."""

import math
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from counterbold import store
from counterbold.classifiers.masker import Masking
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, require_choice, require_types
from counterbold.explain.attempts import Editor
from counterbold.explain.fit import FittedMethod
from counterbold.methods import METHODS, Method
from counterbold.priors.fractional import FractionalPrior
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Training

FILE = "explainer.json"
SHARED_OPTIONS = ("strength", "retries", "prior", "fine_tune", "tune")


class Configuration:
    """The part of an explainer that does not depend on any scans. `explainer` has its arguments."""

    def __init__(
        self,
        method: str = "anchored",
        *,
        strength: float | None = None,
        retries: int = 3,
        prior: str | Path | None = None,
        fine_tune: bool = False,
        tune: int | None = None,
        **options: Any,
    ) -> None:
        require_choice("method", method, METHODS)
        if retries < 0 or not 0 <= (strength or 0) < math.inf:
            raise InputError(f"strength and retries must be 0 or more: {strength}, {retries}.")
        if not isinstance(tune or 0, int) or (tune or 0) < 0:
            raise InputError(f"tune is a number of validation scans, not {tune!r}.")
        if not isinstance(fine_tune, bool):
            raise InputError(f"fine_tune is True or False, not {fine_tune!r}; prior is the folder.")
        if fine_tune and prior is None:
            raise InputError(
                "Fine-tuning needs a saved prior; give its folder as --prior (prior=)."
            )
        settings_class = METHODS[method].Settings
        names = [field.name for field in (*fields(Training), *fields(settings_class))]
        for name in options:
            require_choice(f"{method} option", name, [*SHARED_OPTIONS, *names])
        self.name = method
        self.strength = strength
        self.retries = retries
        self.prior = None if prior is None else Path(prior).absolute()
        self.fine_tune = fine_tune
        self.tune = tune
        self.training: Training = _built_from(Training, options)
        self.settings = _built_from(settings_class, options)
        self.hardware = Hardware.choose(self.training.device, self.training.precision)

    def options(self) -> dict[str, Any]:
        """List the arguments to store. The device and precision belong to the machine instead."""
        options = {"method": self.name, "strength": self.strength, "retries": self.retries}
        if self.tune is not None:
            options["tune"] = self.tune
        options |= asdict(self.settings) | asdict(self.training)
        del options["device"], options["precision"]
        return options

    def start(self, cohort: Cohort) -> tuple[Method, list[str]]:
        """Make the unfitted method, and name the people whom its saved prior was trained on."""
        method = METHODS[self.name](self.settings)
        if cohort.kind not in method.kinds:
            cohort.require_kind(method.kinds[0], f"The method {self.name}")
        if self.prior is None:
            return method, []
        learnt, info, _ = FittedMethod.read(store.load(self.prior / FILE, "explainer"), 0)
        if not FractionalPrior.is_in(learnt):
            raise InputError(f"{self.prior} holds no trained prior; a diffusion method trains one.")
        info.require_same_units(cohort, f"prior in {self.prior}")
        if self.fine_tune:
            method.take_prior_to_fine_tune(learnt, self.hardware)
        else:
            method.take_prior(learnt, self.hardware)
        return method, info.people

    @property
    def prior_digest(self) -> str | None:
        """Identifies any saved prior's weights, and whether they are to be fine-tuned."""
        arrays = self.prior and store.arrays_of(self.prior / FILE, "explainer")
        if not arrays:
            return None
        return f"{arrays.name}, fine-tuned" if self.fine_tune else arrays.name

    def editor(self, method: Method, cohort: Cohort) -> Editor:
        """Set a fitted method up to edit scans that are scaled like this cohort's."""
        seed = self.training.seed
        return Editor(method, method.classifier, self.hardware, seed, cohort.standardized)

    def to_record(self, fits: Sequence[FittedMethod]) -> store.Record:
        """Store the options with each fold's fitted method."""
        records = [fit.to_record() for fit in fits]
        settings = {"options": self.options(), "fits": [record.settings for record in records]}
        tensors: dict[str, Any] = {}
        for fold, record in enumerate(records):
            tensors |= store.nest(str(fold), record.tensors)
        return store.Record(settings, tensors)

    def read_fit(self, record: store.Record, fold: int) -> FittedMethod:
        """Restore one fold's method from `to_record`. It is not yet attached to a model."""
        method = METHODS[self.name](self.settings)
        learnt, info, signature = FittedMethod.read(record, fold)
        method.restore(learnt, self.hardware)
        scaling = store.unnest("masking", learnt.tensors)
        masking = Masking(**scaling) if scaling else None
        about_model = store.Record(
            record.settings["fits"][fold].get("model", {}),
            store.unnest("model_input", learnt.tensors),
        )
        return FittedMethod(
            method,
            info,
            signature,
            masking=masking,
            about_model=about_model,
            version=record.version,
        )


def _built_from(settings_class: Any, options: dict[str, Any]) -> Any:
    require_types(settings_class, options)
    names = {field.name for field in fields(settings_class)}
    return settings_class(**{name: value for name, value in options.items() if name in names})
