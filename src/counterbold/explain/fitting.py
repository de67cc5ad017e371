"""Fitting a method for each fold's model, in turn or in jobs, keeping what is finished."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.keys import cohort_key
from counterbold.errors import format_names
from counterbold.explain.fit import FitInfo, FittedMethod, Signature
from counterbold.explain.strength import TUNING_SCANS, tune_strength
from counterbold.methods import Method
from counterbold.runtime import jobs
from counterbold.runtime.checkpoints import Checkpoints
from counterbold.runtime.progress import say
from counterbold.runtime.trainer import Trainer

if TYPE_CHECKING:
    from counterbold.explain.explainer import Explainer


def fit_folds(
    explainer: "Explainer", folds: Iterable[tuple[Model, Cohort]], folder: str | Path | None
) -> list[FittedMethod]:
    """Jobs leave their work in the checkpoints, where the same code as without jobs finds it."""
    with Checkpoints.at(folder) as kept:
        fittings = [FitTask.of(explainer, model, cohort, kept) for model, cohort in folds]
        if jobs.current_jobs().are_used and (
            waiting := [own for own in fittings if not own.stored()]
        ):
            trains = explainer.training.max_steps != 0
            count = trains * explainer.start(waiting[0].cohort)[0].parts
            parts = [(own, part) for own in waiting for part in range(count)]
            jobs.run_jobs("Training", lambda item: item[0].train(item[1]), parts, trains=True)
            jobs.run_jobs("Fitting", lambda own: own.fit().fitted, waiting)
        return [own.fit() for own in fittings]


@dataclass(frozen=True)
class FitTask:
    explainer: "Explainer"
    model: Model
    cohort: Cohort
    signature: Signature
    checkpoints: Checkpoints

    @classmethod
    def of(
        cls, explainer: "Explainer", model: Model, cohort: Cohort, kept: Checkpoints
    ) -> "FitTask":
        """Its checkpoints belong to these scans, these settings, this prior and this model."""
        if kept.folder:
            method = explainer.name, explainer.settings, explainer.prior_digest
            kept = kept.of(method, cohort_key(cohort), model.classes, model.people)
        signature = Signature.of(model, cohort)
        with kept.reserved("models") as stored:
            known = [Signature(**own) for own in stored.settings["known"]] if stored else []
            signature = next((own for own in known if own.is_like(signature)), signature)
            if signature not in known:
                kept.write("models", store.Record({"known": [*map(asdict, [*known, signature])]}))
        return cls(explainer, model, cohort, signature, kept.of(asdict(signature)))

    def train(self, part: int) -> None:
        method, _ = self.explainer.start(self.cohort)
        method.train_part(part, *self._halves(), self.model, self._trainer())

    def fit(self) -> FittedMethod:
        if record := self.stored():
            fit = self.explainer.read_fit(record, 0)
            fit.attach(self.model)
            fit.cohort = self.cohort
            return fit
        fit = self._fit()
        if self.checkpoints.folder:
            self.checkpoints.write(self._name, self.explainer.to_record([fit]))
        return fit

    def stored(self) -> store.Record | None:
        return self.checkpoints.read(self._name)

    @property
    def _name(self) -> str:
        return store.fingerprint(self.explainer.options())

    def _halves(self) -> tuple[Cohort, Cohort]:
        return self.cohort.set_aside_validation(self.explainer.training.seed)

    def _trainer(self) -> Trainer:
        return Trainer(self.explainer.training, self.checkpoints)

    def _fit(self) -> FittedMethod:
        model, cohort = self.model, self.cohort
        method, earlier_people = self.explainer.start(cohort)
        accuracy, (train, validation) = _remarked_accuracy(model, cohort), self._halves()
        method.fit(train, validation, model, self._trainer())

        started = time.perf_counter()
        strength, trials = self._strength(method, validation)
        fitted = FitInfo(
            kind=cohort.kind,
            regions=list(cohort.regions),
            shape=list(cohort[0].missing.shape),
            standardized=cohort.standardized,
            people=sorted({*cohort.people, *earlier_people}),
            strength=strength,
            trials=trials,
            classes=model.classes,
            model_people=None if model.people is None else list(model.people),
            accuracy=accuracy,
            digest=cohort.digest,
        )
        seconds = time.perf_counter() - started
        return FittedMethod(method, fitted, self.signature, self.signature, cohort, seconds)

    def _strength(self, method: Method, validation: Cohort) -> tuple[float, list[dict[str, float]]]:
        explainer = self.explainer
        if explainer.strength is not None:
            return explainer.strength, []
        n_scans = explainer.tune
        if n_scans is None:
            n_scans = TUNING_SCANS if method.strength_grid else 0
        if n_scans == 0 or explainer.training.max_steps == 0:
            return method.default_strength, []
        return tune_strength(explainer.editor(method, validation), validation, n_scans)


def _remarked_accuracy(model: Model, cohort: Cohort) -> float | None:
    accuracy = model.accuracy(cohort)
    if model.classes and cohort.classes and not set(model.classes) & set(cohort.classes):
        say(
            f"No label is among the model's classes ({format_names(model.classes)}): nothing is "
            "judged."
        )
    if model.is_below_chance(accuracy):
        say(f"The model's balanced accuracy is {accuracy:.2f}. Are its classes in output order?")
    return accuracy
