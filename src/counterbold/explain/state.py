"""An explainer's fitted methods and models, in the form in which files and jobs receive them."""

import copy
from collections.abc import Sequence
from typing import Any, Self

from counterbold import store
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.errors import InputError, counted
from counterbold.explain.configuration import Configuration
from counterbold.explain.fit import FittedMethod


class ExplainerState(Configuration):
    """A configuration, and what has been fitted with it so far."""

    classifier: Model | Folds | None = None
    _fits: Sequence[FittedMethod] = ()

    @property
    def fits(self) -> Sequence[FittedMethod]:
        """The fitted method, or one for each fold."""
        if not self._fits:
            raise InputError("This explainer is not fitted; call fit(cohort, classifier) first.")
        return self._fits

    def with_fits(self, fits: Sequence[FittedMethod]) -> Self:
        """Return a copy that has these fitted methods instead."""
        twin = copy.copy(self)
        twin._fits = fits
        return twin

    @classmethod
    def restored(
        cls, record: store.Record, classifier: Model | Folds | None, more_options: dict[str, Any]
    ) -> Self:
        """Rebuild an explainer from its record, and attach it to the model of each fold."""
        explainer = cls(**record.settings["options"] | more_options)
        fits = [explainer.read_fit(record, fold) for fold in range(len(record.settings["fits"]))]
        models = [] if classifier is None else Folds.of(classifier).models
        if models and len(models) != len(fits):
            raise InputError(f"The explainer has {counted(len(fits), 'fold')}, not {len(models)}.")
        for fit, model in zip(fits, models, strict=False):
            fit.attach(model)
        explainer._fits = fits
        explainer.classifier = classifier
        return explainer

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as if saved: a job chooses its own hardware, and gets no training scans."""
        training = self.training
        unstored = {
            "device": training.device,
            "precision": training.precision,
            "prior": self.prior,
            "fine_tune": self.fine_tune,
        }
        return self.restored, (self.to_record(self._fits), self.classifier, unstored)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin
