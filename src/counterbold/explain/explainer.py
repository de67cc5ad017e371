"""The explainer: a method, fitted for one model or for one per fold."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Self

import torch

from counterbold import store
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.masker import Masking
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.windows import equal_length_batches
from counterbold.differences.record import Differences, each_once
from counterbold.errors import InputError, naming_file, require_choice, require_types
from counterbold.explain.attempts import Editor
from counterbold.explain.batches import Batch, Request
from counterbold.explain.fit import FittedMethod
from counterbold.explain.fitting import fit_folds
from counterbold.explain.result import EditRequest, Result
from counterbold.explain.targets import Chosen, frozen_in, one_target_each, require_targets
from counterbold.explain.training_test import SavedTest
from counterbold.methods import METHODS, Method
from counterbold.priors.fractional import FractionalPrior
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Training

FILE = "explainer.json"


class Explainer:
    """Make one with `counterbold.explainer`."""

    def __init__(
        self,
        method: str = "anchored",
        *,
        strength: float | None = None,
        retries: int = 3,
        prior: str | Path | None = None,
        tune: int | None = None,
        **options: Any,
    ) -> None:
        require_choice("method", method, METHODS)
        if retries < 0 or not 0 <= (strength or 0) < math.inf:
            raise InputError(f"strength and retries must be 0 or more: {strength}, {retries}.")
        shared = [f.name for f in fields(Training)]
        own = [f.name for f in fields(METHODS[method].Settings)]
        for name in options:
            require_choice(
                f"{method} option", name, ["strength", "retries", "prior", "tune", *shared, *own]
            )
        require_types(Training, options)
        require_types(METHODS[method].Settings, options)
        self.name, self.strength, self.retries = method, strength, retries
        self.prior = None if prior is None else Path(prior).absolute()
        if not isinstance(tune or 0, int) or (tune or 0) < 0:
            raise InputError(f"tune is a number of validation scans, not {tune!r}.")
        self.tune = tune
        self.training = Training(**{k: v for k, v in options.items() if k in shared})
        self.settings = METHODS[method].Settings(**{k: v for k, v in options.items() if k in own})
        self.hardware = Hardware.choose(self.training.device, self.training.precision)
        self.classifier: Model | Folds | None = None
        self._fits: list[FittedMethod] = []
        self.saved_test: SavedTest | None = None  # of a loaded explainer

    @property
    def fits(self) -> list[FittedMethod]:
        """One, or one per fold."""
        if not self._fits:
            raise InputError("This explainer is not fitted; call fit(cohort, classifier) first.")
        return self._fits

    @property
    def training_scans(self) -> Cohort | None:
        """Of all folds, each once; None if it was loaded without them."""
        cohorts = [fit.cohort for fit in self.fits if fit.cohort]
        return each_once(cohorts) if cohorts else None

    @property
    def saved_differences(self) -> Differences | None:
        """The test that was saved with it, unless it has since been fitted to other scans."""
        saved = self.saved_test
        return saved.differences if saved and saved.is_of(self.fits) else None

    def start(self, cohort: Cohort) -> tuple[Method, list[str]]:
        """The method before fitting, with the saved prior if one was given, and whom that saw."""
        method = METHODS[self.name](self.settings)
        if cohort.kind not in method.kinds:
            cohort.require_kind(method.kinds[0], f"The method {self.name}")
        if self.prior is None:
            return method, []
        learnt, earlier, _ = FittedMethod.read(store.load(self.prior / FILE, "explainer"), 0)
        if not FractionalPrior.is_in(learnt):
            raise InputError(f"{self.prior} holds no trained prior; a diffusion method trains one.")
        earlier.require_same_units(cohort, f"prior in {self.prior}")
        method.take_prior(learnt, self.hardware)
        return method, earlier.people

    @property
    def prior_digest(self) -> str | None:
        arrays = self.prior and store.arrays_of(self.prior / FILE, "explainer")
        return arrays.name if arrays else None

    def check(self, cohort: Cohort, classifier: Model | Folds) -> None:
        """Try the model, or each fold's, before any long work."""
        method = METHODS[self.name]
        for model in Folds.of(classifier).models:
            if not (model.classes or method.takes_regressors):
                raise InputError(f"The method {self.name} takes no regressor; use 'anchored'.")
            model.check(cohort, method.needs_gradients)

    @torch.inference_mode(False)
    def fit(
        self, cohort: Cohort, classifier: Model | Folds, checkpoints: str | Path | None = None
    ) -> Self:
        """Train on nine tenths of the people, and choose the strength on the rest.

        checkpoints: a folder in which training is stored as it goes, and from which it continues.
        """
        folds = []
        for model, scans in Folds.of(classifier).training(cohort):
            self.check(scans, model)
            model.check_labels(scans)
            folds.append((model.frozen(), scans))
        self._fits = fit_folds(self, folds, checkpoints)
        for fit, model in zip(self._fits, Folds.of(classifier).models, strict=True):
            fit.masking = fit.method.classifier.wiring.masking
            model.resume(model.classes, cohort.regions, fit.masking)
        self.classifier = classifier
        return self

    @torch.inference_mode(False)
    def explain(
        self,
        cohort: Cohort,
        target: object = None,
        freeze_regions: Chosen = None,
        freeze_frames: Chosen = None,
        only_network: str | Iterable[str] | None = None,
        fewest_regions: bool = False,
        *,
        tolerance: float | None = None,
        folder: str | Path | None = None,
    ) -> Result:
        """A counterfactual for each scan.

        target: a class, one per scan, "all", or None for the runner-up to the prediction.
        A regressor takes a value, or one per scan, and the `tolerance` around it.
        folder: where each explanation is stored as it finishes, and found again.
        """
        if not isinstance(cohort, Cohort):
            raise InputError("explain takes a cohort; for one scan, give cohort[i : i + 1].")
        frozen = frozen_in(cohort, freeze_regions, freeze_frames, only_network)
        targets = one_target_each(cohort, target)
        by_name = {scan.name: goal for scan, goal in zip(cohort, targets, strict=True)}
        request = EditRequest(by_name, frozen, tolerance, fewest_regions)
        return self._answer(cohort, targets, request, folder)

    @torch.inference_mode(False)
    def answer(self, cohort: Cohort, request: EditRequest) -> Result:
        """Explain some of a result's scans again, as they were asked for then."""
        targets = [request.targets.get(scan.name) for scan in cohort]
        return self._answer(cohort, targets, request, None)

    def _answer(
        self, cohort: Cohort, targets: list[object], asked: EditRequest, folder: str | Path | None
    ) -> Result:
        prepared, frozen = self._prepared(cohort), asked.frozen or frozen_in(cohort)
        request = Request(prepared, cohort[:0], asked.tolerance, frozen, asked.fewest_regions)
        answers = request.answered(prepared._batches(cohort, targets, asked.tolerance), folder)
        return Result(
            explanations=[explanation for explanation, _ in answers],
            explainer=prepared,
            regions=cohort.regions,
            files=[path for _, path in answers if path],
            source_regions=cohort.projection.regions if cohort.projection else (),
            anatomy=cohort.anatomy,
            cohort=cohort,
            request=asked,
        )

    @torch.inference_mode(False)
    def edit(self, cohort: Cohort, target: object) -> Cohort:
        """The scans after one pass of the method: without retries, and even if already there."""
        scans, prepared = list(cohort), self._prepared(cohort)
        for batch in prepared._batches(cohort, target, None):
            fit = prepared.fits[batch.fold]
            places, jobs = batch.planned(fit.method.classifier, None, frozen_in(cohort[:1]))
            edited = self.editor(fit.method, cohort).once(jobs, fit.fitted.strength)
            for place, job, array in zip(places, jobs, edited, strict=True):
                scans[place] = replace(job.scan, source=array)
        return cohort.subset(scans)

    def refitted(
        self, fold: int, model: Model, cohort: Cohort | None = None, seed: int | None = None
    ) -> "Explainer":
        """One fold's method for another model, other scans of those regions, or another seed.

        What does not depend on the model, such as a prior, is kept unless the scans are new.
        """
        twin, fit = copy.copy(self), self.fits[fold]
        model.are_labels_checked = True  # a control's model is meant to disagree with them
        twin.training = self.training if seed is None else replace(self.training, seed=seed)
        if cohort is None and not fit.method.learns_the_model:
            twin._fits, twin.classifier = [fit.with_model(model)], model
            return twin
        return twin.fit(cohort or fit.scans, model)

    def _prepared(self, cohort: Cohort) -> "Explainer":
        """Try each model on its scans. With a masker, a copy that keeps these scans' scaling."""
        self.fits[0].fitted.require_same_units(cohort, "explainer")
        if self.classifier is None:
            raise InputError("This explainer was loaded without its classifier.")
        folds = Folds.of(self.classifier)
        for model, places in zip(folds.models, folds.positions(cohort), strict=True):
            model.prepare(scans := cohort.subset(cohort[i] for i in places))
            model.check_labels(scans)
        frozen = [model.frozen() for model in folds.models]
        if frozen == folds.models:
            return self
        twin = copy.copy(self)
        twin._fits = [fit.with_model(model) for fit, model in zip(self.fits, frozen, strict=True)]
        twin.classifier = folds.with_models(frozen)
        return twin

    def _batches(self, cohort: Cohort, target: object, tolerance: float | None) -> list[Batch]:
        targets, batches = one_target_each(cohort, target), []
        for fold, places in enumerate(Folds.of(self.classifier).positions(cohort)):
            model, costs = self.fits[fold].method.classifier, [cohort[i].cost for i in places]
            require_targets((targets[i] for i in places), tolerance, model)
            for rows in equal_length_batches(costs, self.hardware.batch_frames):
                own = [places[row] for row in rows]
                batches.append(
                    Batch(fold, own, [cohort[i] for i in own], [targets[i] for i in own])
                )
        return batches

    def save(self, folder: str | Path, with_test: bool = True) -> None:
        """with_test: also where the training people's classes differ, as group statistics.

        With those, the loaded explainer gives the same findings without their scans.
        """
        record = self.to_record(self.fits)
        try:
            if with_test:
                self._save_test(Path(folder))
        finally:  # it marks the folder as complete, and must not be lost
            store.save(Path(folder) / FILE, "explainer", record)

    def _save_test(self, folder: Path) -> None:
        if scans := self.training_scans:
            SavedTest.of(self.fits, scans, self.training.seed).save(folder)
        elif self.saved_test:
            self.saved_test.save(folder)

    def to_record(self, fits: Sequence[FittedMethod]) -> store.Record:
        records = [fit.to_record() for fit in fits]
        settings = {"options": self.options(), "fits": [record.settings for record in records]}
        tensors = {f"{i}.{k}": x for i, own in enumerate(records) for k, x in own.tensors.items()}
        return store.Record(settings, tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        """As if saved and loaded: a job chooses its own hardware, and gets no training scans."""
        own = {"device": self.training.device, "precision": self.training.precision}
        return _restored, (self.to_record(self._fits), self.classifier, own | {"prior": self.prior})

    def __copy__(self) -> "Explainer":
        twin = object.__new__(Explainer)
        vars(twin).update(vars(self))
        return twin

    def describe(self) -> dict[str, Any]:
        """The resolved settings, and the outcome of training and tuning (in the first fold)."""
        first, folds = self.fits[0], {"folds": len(self.fits)} if self.fits[1:] else {}
        tuning = {"strength": first.fitted.strength, "trials": first.fitted.trials}
        driver = {"method": self.name, "retries": self.retries, "seed": self.training.seed}
        return driver | folds | tuning | first.method.describe()

    def editor(self, method: Method, cohort: Cohort) -> Editor:
        seed = self.training.seed
        return Editor(method, method.classifier, self.hardware, seed, cohort.standardized)

    def options(self) -> dict[str, Any]:
        options = {"method": self.name, "strength": self.strength, "retries": self.retries}
        options |= {} if self.tune is None else {"tune": self.tune}
        options |= asdict(self.settings) | asdict(self.training)
        del options["device"], options["precision"]  # they belong to the machine that loads it
        return options

    def read_fit(self, record: store.Record, number: int) -> FittedMethod:
        method = METHODS[self.name](self.settings)
        learnt, fitted, signature = FittedMethod.read(record, number)
        method.restore(learnt, self.hardware)
        stored = store.unnest("masking", learnt.tensors)
        masking = Masking(**stored) if stored else None
        return FittedMethod(method, fitted, signature, masking=masking, version=record.version)


def _restored(
    record: store.Record, classifier: Model | Folds | None, more: dict[str, Any]
) -> Explainer:
    loaded = Explainer(**record.settings["options"] | more)
    fits = [loaded.read_fit(record, number) for number in range(len(record.settings["fits"]))]
    models = [] if classifier is None else Folds.of(classifier).models
    if models and len(models) != len(fits):
        raise InputError(f"The explainer has {len(fits)} folds, not {len(models)}.")
    for fit, model in zip(fits, models, strict=False):
        fit.attach(model)
    loaded._fits, loaded.classifier = fits, classifier
    return loaded


def explainer(method: str = "anchored", **options: Any) -> Explainer:
    """An unfitted explainer.

    strength: of the edit. If left out, the method's default, or chosen on validation scans.
    retries: how many other strengths a scan that did not flip is tried at.
    tune: on how many validation scans; by default 100, or 0 if the method has a good default.
    prior: the folder of a saved explainer, whose trained prior is used as it is.
    Also the options of `Training`, and those of the method, such as `DreamrSettings`.
    """
    return Explainer(method, **options)


def load_explainer(
    folder: str | Path,
    classifier: Model | Folds | None,
    device: str = "auto",
    precision: str = "auto",
    train: Cohort | None = None,
) -> Explainer:
    """A saved explainer. Without a classifier it can be described, but explains nothing.

    train: the cohort that it was fitted to, for the controls that use it, and for a null with
    other options than the defaults.
    """
    record = store.load(Path(folder) / FILE, "explainer")
    with naming_file(Path(folder) / FILE):
        loaded = _restored(record, classifier, {"device": device, "precision": precision})
    loaded.saved_test = SavedTest.find(Path(folder))
    if train is not None:
        for fit, (_, own) in zip(loaded.fits, Folds.of(classifier).training(train), strict=True):
            with naming_file(Path(folder) / FILE):
                fit.remember(own)
    return loaded
