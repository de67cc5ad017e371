"""The explainer: a method, fitted for one model or for one per fold."""

import copy
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Self

import torch

from counterbold import store
from counterbold.classifiers.adapter import Model
from counterbold.classifiers.folds import Folds
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError, about, require_choice, require_types, some
from counterbold.explain.attempts import Editor, Job
from counterbold.explain.fewest import with_fewest_regions
from counterbold.explain.fit import Fit, Fitted, Signature
from counterbold.explain.jobs import Chosen, Frozen, frozen_in, one_target_each, plan_jobs
from counterbold.explain.result import Result
from counterbold.explain.strength import TUNING_SCANS, retry_ladder, tuned
from counterbold.explain.way_back import with_way_back
from counterbold.methods import METHODS, Method
from counterbold.priors.fractional import FractionalPrior
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import progress, say
from counterbold.runtime.trainer import Trainer, Training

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
        self.name, self.strength, self.retries, self.prior = method, strength, retries, prior
        if not isinstance(tune or 0, int) or (tune or 0) < 0:
            raise InputError(f"tune is a number of validation scans, not {tune!r}.")
        self.tune = tune
        self.training = Training(**{k: v for k, v in options.items() if k in shared})
        self.settings = METHODS[method].Settings(**{k: v for k, v in options.items() if k in own})
        self.hardware = Hardware.choose(self.training.device, self.training.precision)
        self.classifier: Model | Folds | None = None
        self._fits: list[Fit] = []

    @property
    def fits(self) -> list[Fit]:
        """One, or one per fold."""
        if not self._fits:
            raise InputError("This explainer is not fitted; call fit(cohort, classifier) first.")
        return self._fits

    def start(self, cohort: Cohort) -> tuple[Method, list[str]]:
        """The method before fitting, with the saved prior if one was given, and whom that saw."""
        method = METHODS[self.name](self.settings)
        if cohort.kind not in method.kinds:
            cohort.require_kind(method.kinds[0], f"The method {self.name}")
        if self.prior is None:
            return method, []
        learnt, earlier, _ = Fit.read(store.load(Path(self.prior) / FILE, "explainer"), 0)
        if not FractionalPrior.is_in(learnt):
            raise InputError(f"{self.prior} holds no trained prior; a diffusion method trains one.")
        earlier.require_same_units(cohort, f"prior in {self.prior}")
        method.take_prior(learnt, self.hardware)
        return method, earlier.people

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
        self.check(cohort, classifier)
        folds, folder = Folds.of(classifier), None if checkpoints is None else Path(checkpoints)
        self._fits = [self._fit(model, own, folder) for model, own in folds.training(cohort)]
        self.classifier = classifier
        return self

    def _fit(self, model: Model, cohort: Cohort, checkpoints: Path | None) -> Fit:
        method, earlier_people = self.start(cohort)
        accuracy = model.accuracy(cohort)
        if model.classes and cohort.classes and not set(model.classes) & set(cohort.classes):
            say(
                f"No label is among the model's classes ({some(model.classes)}): nothing is judged."
            )
        if model.is_below_chance(accuracy):
            say(
                f"The model's balanced accuracy is {accuracy:.2f}. Are its classes in output order?"
            )
        train, validation = cohort.set_aside_validation(self.training.seed)
        job = store.fingerprint(self.name, asdict(self.settings), cohort.digest, str(self.prior))
        method.fit(train, validation, model, Trainer(self.training, checkpoints, job))

        started = time.perf_counter()
        strength, trials = self._strength(method, validation)
        fitted = Fitted(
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
        signature = Signature.of(model, cohort)
        return Fit(method, fitted, signature, signature, cohort, time.perf_counter() - started)

    def _strength(self, method: Method, validation: Cohort) -> tuple[float, list[dict[str, float]]]:
        scans = TUNING_SCANS * bool(method.ladder) if self.tune is None else self.tune
        if self.strength is None and scans and self.training.max_steps != 0:
            return tuned(self.editor(method, validation), validation, scans)
        return method.default_strength if self.strength is None else self.strength, []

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
        found: list[tuple[int, Explanation, Path | None]] = []
        for fold, places, jobs in self._plan(cohort, target, tolerance, frozen):
            paths = self._paths(fold, jobs, fewest_regions, folder)
            explanations = self._run(fold, cohort, jobs, fewest_regions, paths)
            found += zip(places, explanations, paths, strict=True)
        found.sort(key=lambda row: row[0])
        files = [path for _, _, path in found if path]
        source = cohort.projection.regions if cohort.projection else ()
        about_scans = cohort.anatomy, cohort, frozen, tolerance
        return Result([e for _, e, _ in found], self, cohort.regions, files, source, *about_scans)

    @torch.inference_mode(False)
    def edit(self, cohort: Cohort, target: object) -> Cohort:
        """The scans after one pass of the method: without retries, and even if already there."""
        scans = list(cohort)
        for fold, places, jobs in self._plan(cohort, target, None, frozen_in(cohort)):
            fit = self.fits[fold]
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
        twin.training = self.training if seed is None else replace(self.training, seed=seed)
        if cohort is None and not fit.method.learns_the_model:
            twin._fits, twin.classifier = [replace(fit, method=copy.copy(fit.method))], model
            twin.fits[0].attach(model)
            return twin
        return twin.fit(cohort or fit.scans, model)

    def _plan(
        self, cohort: Cohort, target: object, tolerance: float | None, frozen: Frozen
    ) -> Iterator[tuple[int, list[int], list[Job]]]:
        """Each fold's jobs, and where their scans stand in the cohort."""
        self.fits[0].fitted.require_same_units(cohort, "explainer")
        if self.classifier is None:
            raise InputError("This explainer was loaded without its classifier.")
        targets = one_target_each(cohort, target)
        for fold, places in enumerate(Folds.of(self.classifier).positions(cohort)):
            own, model = cohort.subset(cohort[i] for i in places), self.fits[fold].method.classifier
            model.check_regions(own)
            plans = plan_jobs(own, model, [targets[i] for i in places], tolerance, frozen)
            scans = [place for place, jobs in zip(places, plans, strict=True) for _ in jobs]
            yield fold, scans, [job for plan in plans for job in plan]

    def _run(
        self, fold: int, cohort: Cohort, jobs: list[Job], fewest: bool, paths: list[Path | None]
    ) -> list[Explanation]:
        done = {i: Explanation.load(path) for i, path in enumerate(paths) if path and path.exists()}
        waiting = [i for i in range(len(jobs)) if i not in done]
        editor = self.editor(self.fits[fold].method, cohort)
        with progress("Explaining", len(jobs), len(done)) as advance:
            for batch in editor.batches([jobs[i] for i in waiting]):
                own = [jobs[waiting[place]] for place in batch]
                started = time.perf_counter()
                explanations = editor.climb(own, self._strengths(self.fits[fold]))
                if fewest:
                    explanations = with_fewest_regions(editor, own, explanations)
                seconds = (time.perf_counter() - started) / len(own)
                if cohort.projection:
                    explanations = with_way_back(explanations, own, cohort.projection, editor.model)
                for i, explanation in zip((waiting[p] for p in batch), explanations, strict=True):
                    done[i] = replace(explanation, fold=fold, seconds=seconds)
                    if path := paths[i]:
                        done[i].save(path)
                    advance(1)
        return [done[i] for i in range(len(jobs))]

    def save(self, folder: str | Path) -> None:
        records = [fit.to_record() for fit in self.fits]
        settings = {"options": self._options(), "fits": [record.settings for record in records]}
        tensors = {f"{i}.{k}": x for i, own in enumerate(records) for k, x in own.tensors.items()}
        store.save(Path(folder) / FILE, "explainer", store.Record(settings, tensors))

    def describe(self) -> dict[str, Any]:
        """The resolved settings, and the outcome of training and tuning (in the first fold)."""
        first, folds = self.fits[0], {"folds": len(self.fits)} if self.fits[1:] else {}
        tuning = {"strength": first.fitted.strength, "trials": first.fitted.trials}
        driver = {"method": self.name, "retries": self.retries, "seed": self.training.seed}
        return driver | folds | tuning | first.method.describe()

    def editor(self, method: Method, cohort: Cohort) -> Editor:
        seed = self.training.seed
        return Editor(method, method.classifier, self.hardware, seed, cohort.standardized)

    def _strengths(self, fit: Fit) -> Sequence[float]:
        """A strength tuned for another classifier says nothing: climb the whole ladder then."""
        ladder = fit.method.ladder
        if ladder and self.retries and self.strength is None and fit.serves_another:
            return ladder
        return retry_ladder(fit.fitted.strength, self.retries, both_ways=bool(ladder))

    def _paths(
        self, fold: int, jobs: list[Job], fewest: bool, folder: str | Path | None
    ) -> list[Path | None]:
        """Named for all that an explanation depends on, so that a stale one is never found."""
        if folder is None:
            return [None] * len(jobs)
        fit, classes = self.fits[fold], self.fits[fold].method.classifier.classes
        fit.attach(fit.method.classifier)  # it may have changed in place
        record, model = fit.to_record(), [classes, fit.present and fit.present.logits]
        weights = [record.tensors[name].cpu().numpy() for name in sorted(record.tensors)]
        maker = store.fingerprint(self._options(), fold, fewest, record.settings, model, *weights)

        def path(job: Job) -> Path:
            scan, goal = job.scan, job.goal
            who = [scan.name, scan.participant, scan.label, goal, scan.tr, scan.events]
            name = f"{scan.name}_to-{goal[0] if isinstance(goal, tuple) else classes[goal]}"
            key = store.fingerprint(maker, who, scan.digest, job.free)
            return Path(folder) / f"{store.safe_name(name)}_{key}.json"

        return [path(job) for job in jobs]

    def _options(self) -> dict[str, Any]:
        options = {"method": self.name, "strength": self.strength, "retries": self.retries}
        options |= {} if self.tune is None else {"tune": self.tune}
        options |= asdict(self.settings) | asdict(self.training)
        del options["device"], options["precision"]  # they belong to the machine that loads it
        return options

    def restore(self, record: store.Record, classifier: Model | Folds | None) -> Self:
        for number in range(len(record.settings["fits"])):
            method, (learnt, *known) = METHODS[self.name](self.settings), Fit.read(record, number)
            method.restore(learnt, self.hardware)
            self._fits.append(Fit(method, *known))  # type: ignore[arg-type]
        models = [] if classifier is None else Folds.of(classifier).models
        if models and len(models) != len(self.fits):
            raise InputError(f"The explainer has {len(self.fits)} folds, not {len(models)}.")
        for fit, model in zip(self.fits, models, strict=False):
            fit.attach(model)
        self.classifier = classifier
        return self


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

    train: the cohort that it was fitted to, for the null and the controls that use it.
    """
    record = store.load(Path(folder) / FILE, "explainer")
    options = record.settings["options"] | {"device": device, "precision": precision}
    with about(Path(folder) / FILE):
        loaded = Explainer(**options).restore(record, classifier)
    if train is not None:
        for fit, (_, own) in zip(loaded.fits, Folds.of(classifier).training(train), strict=True):
            fit.remember(own)
    return loaded
