"""Fitting a method for each fold's model, in turn or in jobs, keeping what is finished."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.keys import cohort_key
from counterbold.errors import InputError, format_names
from counterbold.explain.configuration import Configuration
from counterbold.explain.fit import FitInfo, FittedMethod
from counterbold.explain.signature import Signature
from counterbold.explain.strength import TUNING_SCANS, tune_strength
from counterbold.methods import METHODS, Method
from counterbold.runtime import jobs
from counterbold.runtime.checkpoints import Checkpoints
from counterbold.runtime.forks import count_forks, forking, map_in_forks
from counterbold.runtime.progress import say
from counterbold.runtime.trainer import Trainer

MOST_FITS_AT_ONCE = 2  # without jobs, since each may take over a gigabyte


def fit_folds(
    explainer: Configuration, folds: Iterable[tuple[Model, Cohort]], folder: str | Path | None
) -> list[FittedMethod]:
    """Fit each fold. Jobs write their work to the checkpoints, from which `task.fit` loads it."""
    with Checkpoints.at(folder) as checkpoints:
        tasks = [FitTask.of(explainer, model, cohort, checkpoints) for model, cohort in folds]
        if jobs.current_jobs().are_used:
            _fit_in_jobs(explainer, [task for task in tasks if not task.is_done])
        elif n_forks := _count_forks(explainer, tasks):
            records = map_in_forks(lambda task: explainer.to_record([task.fit()]), tasks, n_forks)
            return [task.restore(record) for task, record in zip(tasks, records, strict=True)]
        return [task.fit() for task in tasks]


def _count_forks(explainer: Configuration, tasks: list["FitTask"]) -> int:
    if not all(METHODS[explainer.name].may_fork(task.model) for task in tasks):
        return 0
    return count_forks_for_fits([task.cohort for task in tasks])


def count_forks_for_fits(cohorts: Sequence[Cohort]) -> int:
    """Count the forks that fitting something to each of these cohorts is worth."""
    n_values = sum(scan.size for cohort in cohorts for scan in cohort)
    return count_forks(min(len(cohorts), MOST_FITS_AT_ONCE), n_values)


def _fit_in_jobs(explainer: Configuration, tasks: list["FitTask"]) -> None:
    if not tasks:
        return
    method, _ = explainer.start(tasks[0].cohort)
    count = 0 if explainer.training.max_steps == 0 else method.parts
    parts = [(task, part) for task in tasks for part in range(count)]
    jobs.run_jobs("Training", lambda item: FitTask.train(*item), parts, trains=True)
    jobs.run_jobs("Fitting", lambda task: task.fit().info, tasks)


@dataclass(frozen=True)
class FitTask:
    """The work of fitting a method for one model."""

    explainer: Configuration
    model: Model
    cohort: Cohort
    signature: Signature
    checkpoints: Checkpoints

    @classmethod
    def of(
        cls, explainer: Configuration, model: Model, cohort: Cohort, checkpoints: Checkpoints
    ) -> "FitTask":
        """Narrow the checkpoints to these scans, these settings, this prior and this model."""
        if checkpoints.folder:
            method = explainer.name, explainer.settings, explainer.prior_digest
            checkpoints = checkpoints.of(method, cohort_key(cohort), model.classes, model.people)
            if covariates := model.inputs.covariates:
                checkpoints = checkpoints.of([covariates.cells(scan) for scan in cohort])
        signature = _as_first_seen(Signature.of(model, cohort), checkpoints)
        return cls(explainer, model, cohort, signature, checkpoints.of(asdict(signature)))

    def train(self, part: int) -> None:
        """Train one of the method's independent parts, into the checkpoints."""
        method, earlier_people = self.explainer.start(self.cohort)
        train, validation = self._train_and_validation(earlier_people)
        method.train_part(part, train, validation, self.model, self._trainer())

    def fit(self) -> FittedMethod:
        """Fit the method, or restore it from the checkpoints."""
        return self.checkpoints.cached(
            self._name, self._fit, lambda fit: self.explainer.to_record([fit]), self.restore
        )

    @property
    def is_done(self) -> bool:
        return self.checkpoints.read(self._name) is not None

    def restore(self, record: store.Record) -> FittedMethod:
        """Rebuild what `fit` gave, from the explainer's record of it."""
        fit = self.explainer.read_fit(record, 0)
        fit.attach(self.model)
        fit.cohort = self.cohort
        return fit

    @property
    def _name(self) -> str:
        return store.fingerprint(self.explainer.options())

    def _train_and_validation(self, earlier_people: list[str]) -> tuple[Cohort, Cohort]:
        seed = self.explainer.training.seed
        if self.explainer.fine_tune:
            return _validating_on_new_people(self.cohort, earlier_people, seed)
        return self.cohort.set_aside_validation(seed)

    def _trainer(self) -> Trainer:
        return Trainer(self.explainer.training, self.checkpoints)

    def _fit(self) -> FittedMethod:
        model, cohort = self.model, self.cohort
        method, earlier_people = self.explainer.start(cohort)
        train, validation = self._train_and_validation(earlier_people)
        with model.remembering_scores(), forking(model.is_internal):
            accuracy = _checked_accuracy(model, cohort)
            method.fit(train, validation, model, self._trainer())

        started = time.perf_counter()
        strength, trials = self._strength(method, validation)
        fitted = FitInfo(
            kind=cohort.kind,
            regions=list(cohort.regions),
            shape=list(cohort[0].missing.shape),
            standardized=cohort.standardized,
            is_scaled_by_run=cohort.is_scaled_by_run,
            people=sorted({*cohort.people, *earlier_people}),
            strength=strength,
            trials=trials,
            classes=model.classes,
            model_people=None if model.people is None else list(model.people),
            accuracy=accuracy,
            digest=cohort.digest,
            kind_fields=asdict(cohort.scan_kind),
        )
        seconds = time.perf_counter() - started
        return FittedMethod(
            method,
            fitted,
            self.signature,
            self.signature,
            cohort,
            seconds,
            about_model=model.learnt(),
        )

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


def _validating_on_new_people(
    cohort: Cohort, earlier_people: list[str], seed: int
) -> tuple[Cohort, Cohort]:
    """Set aside validation people whom a saved prior never saw: the others would flatter it."""
    seen = cohort.with_relatives(earlier_people)
    new = cohort.where(person not in seen for person in cohort.participants)
    if seen and len(set(new.independent_groups)) < 2:
        raise InputError(
            "Fine-tuning needs at least two new, unrelated people, and the saved prior was trained "
            f"on {format_names(sorted(seen))} or their relatives. If those are other people with "
            "the same IDs, give them IDs of their own."
        )
    _, validation = new.set_aside_validation(seed)
    names = {scan.name for scan in validation}
    return cohort.where(scan.name not in names for scan in cohort), validation


def _as_first_seen(signature: Signature, checkpoints: Checkpoints) -> Signature:
    """Take an earlier signature of the same model, so that rounding cannot change a key."""
    with checkpoints.reserved("models") as record:
        seen = [Signature(**values) for values in record.settings["known"]] if record else []
        for earlier in seen:
            if earlier.is_like(signature):
                return earlier
        checkpoints.write("models", store.Record({"known": [*map(asdict, [*seen, signature])]}))
    return signature


def _checked_accuracy(model: Model, cohort: Cohort) -> float | None:
    """Measure the model's accuracy, and tell the user if it suggests a mistake."""
    accuracy = model.accuracy(cohort)
    if model.classes and cohort.classes and not set(model.classes) & set(cohort.classes):
        say(
            f"No label is among the model's classes ({format_names(model.classes)}): nothing is "
            "judged."
        )
    if model.is_below_chance(accuracy):
        say(f"The model's balanced accuracy is {accuracy:.2f}. Are its classes in output order?")
    return accuracy
