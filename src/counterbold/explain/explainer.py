"""The explainer: a method, fitted for one model or for one per fold."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch

from counterbold import store
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.classifiers.randomness import Draws
from counterbold.data.cohort import Cohort
from counterbold.data.windows import equal_length_batches
from counterbold.differences.record import Differences, distinct_scans
from counterbold.errors import InputError, counted, naming_file
from counterbold.explain.batches import Batch, BatchRunner
from counterbold.explain.configuration import FILE
from counterbold.explain.fitting import fit_folds
from counterbold.explain.holding import Holding
from counterbold.explain.outcomes.reasons import say_reasons
from counterbold.explain.permutation_test import SavedPermutationTest
from counterbold.explain.result import EditRequest, Explanations
from counterbold.explain.state import ExplainerState
from counterbold.explain.targets import (
    Chosen,
    changes_as_targets,
    frozen_in,
    held_names,
    one_target_each,
    require_targets,
)
from counterbold.methods import METHODS
from counterbold.overview import WithOverview


@dataclass(frozen=True, repr=False)
class Result(WithOverview, Explanations):
    """Explanations with their explainer, as `evaluate`, `summarize` and `report` take them.

    Examples:
        >>> train, test = cb.simulate(people=40, regions=10, frames=64)[0].split()
        >>> cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
        Result(8 explanations by anchored, 8 flipped)
    """

    explainer: "Explainer" = field(kw_only=True)

    def __repr__(self) -> str:
        flipped = sum(explanation.status == "flipped" for explanation in self)
        explanations = counted(len(self), "explanation")
        return f"Result({explanations} by {self.explainer.name}, {flipped} flipped)"

    def _overview(self) -> pd.DataFrame:
        """The outcomes in each direction, and the median RMS of its edits."""
        table = pd.DataFrame([e.direction for e in self], columns=["source", "target"])
        table["flipped"] = [e.status == "flipped" for e in self]
        table["size"] = [e.size.rms if e.is_edited else math.nan for e in self]
        return (
            table.groupby(["source", "target"], as_index=False)
            .agg(
                scans=("flipped", "size"),
                flipped=("flipped", "sum"),
                median_change_in_sd=("size", "median"),
            )
            .round(3)
        )


class Explainer(ExplainerState):
    """Makes counterfactuals with one method. Get one from `explainer` or `load_explainer`."""

    saved_permutation_test: SavedPermutationTest | None = None  # of a loaded explainer

    @torch.inference_mode(False)
    def fit(
        self, cohort: Cohort, classifier: Model | Folds, checkpoints: str | Path | None = None
    ) -> Self:
        """Train the method on nine tenths of the people, and choose its strength on the rest.

        Args:
            cohort: The training scans. With folds, everyone's: each fold takes its own share.
            classifier: The model to explain: a `Classifier`, a `Regressor`, or one for each fold.
            checkpoints: A folder where training is stored as it goes, and from which it continues.

        Returns:
            This explainer, fitted.

        Examples:
            >>> cohort, _ = cb.simulate(people=40, regions=10, frames=64)
            >>> explainer = cb.explainer().fit(cohort, cb.train_classifier(cohort))
        """
        Folds.of(classifier).learn_inputs(cohort)
        folds = []
        for model, scans in Folds.of(classifier).training(cohort):
            self.check(scans, model)
            model.check_labels(scans)
            folds.append((model.with_fixed_masking(), scans))
        self._fits = fit_folds(self, folds, checkpoints)
        for fit, model in zip(self._fits, Folds.of(classifier).models, strict=True):
            fit.masking = fit.method.classifier.setup.masking
            model.restore_learnt(cohort.scan_kind, fit.about_model)
            model.restore_setup(model.classes, cohort.regions, fit.masking)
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
        fewest_connections: bool = False,
        hold: str | Iterable[str] | None = None,
        alternatives: int = 0,
        change: object = None,
        tolerance: float | None = None,
        folder: str | Path | None = None,
    ) -> Result:
        """Make a counterfactual for each scan.

        Args:
            cohort: The scans to explain, best those of people whom the model never saw.
            target: A class, one class for each scan, "all" for every other class, or None for the
                runner-up to the prediction. For a regressor, a value, or one for each scan.
            freeze_regions: Regions to keep: names, positions from 0, a slice or a mask.
            freeze_frames: Frames to keep: positions from 0, a slice or a mask.
            only_network: One or more of the atlas's networks. All other regions are frozen.
            fewest_regions: Search for the fewest regions whose edit still changes the decision.
            fewest_connections: Search for the fewest connections that do, in place of that.
            hold: Columns of the participants table, such as "site". Whatever marks them in a scan
                stays as it is. Where the decision needs it, the explanation's `reason` says so.
            alternatives: Also look for up to so many other ways to the target, beside the best.
                Each explanation lists those that exist in its `alternatives`.
            change: For a regressor, in place of `target`: how much more than it predicts now, or
                less if negative. One number, or one for each scan.
            tolerance: How near to its target a regressor's prediction must come. With `change`,
                a tenth of that by default.
            folder: Where each explanation is stored as it finishes, and found again.

        Returns:
            The explanations, in the order of the scans and then of the classes.

        Examples:
            >>> train, test = cb.simulate(people=40, regions=10, frames=64)[0].split()
            >>> result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
            >>> result[0].status, result[0].counterfactual.shape
            ('flipped', (64, 10))
        """
        if not isinstance(cohort, Cohort):
            raise InputError("explain takes a cohort; for one scan, give cohort[i : i + 1].")
        frozen = frozen_in(cohort, freeze_regions, freeze_frames, only_network)
        if change is None:
            targets = one_target_each(cohort, target)
        else:
            targets, tolerance = changes_as_targets(cohort, change, target, tolerance)
        by_name = {scan.name: goal for scan, goal in zip(cohort, targets, strict=True)}
        request = EditRequest(
            targets=by_name,
            frozen=frozen,
            tolerance=tolerance,
            fewest_regions=fewest_regions,
            fewest_connections=fewest_connections,
            hold=held_names(hold),
            alternatives=alternatives,
        )
        request.require_possible(cohort)
        result = self._explain(cohort, targets, request, folder)
        say_reasons(result)
        return result

    @torch.inference_mode(False)
    def edit(self, cohort: Cohort, target: object) -> Cohort:
        """Pass each scan through the method once, without retries, even if it is at its target.

        Args:
            cohort: The scans to edit.
            target: A class, or one for each scan.

        Returns:
            The same cohort with the edited arrays.

        Examples:
            >>> train, test = cb.simulate(people=40, regions=10, frames=64)[0].split()
            >>> edited = cb.explainer().fit(train, cb.train_classifier(train)).edit(test, "case")
        """
        scans = list(cohort)
        prepared = self._prepared(cohort)
        for batch in prepared._batches(cohort, target, None):
            fit = prepared.fits[batch.fold]
            places, tasks = batch.plan(fit.method.classifier, None, frozen_in(cohort[:1]))
            edited = self.editor(fit.method, cohort).once(tasks, fit.info.strength)
            for place, task, array in zip(places, tasks, edited, strict=True):
                scans[place] = replace(task.scan, source=array)
        return cohort.subset(scans)

    def save(self, folder: str | Path, with_test: bool = True) -> None:
        """Store the explainer, without its model, for `load_explainer`.

        Args:
            folder: Where to write. It is created if need be.
            with_test: Also store where the training people's classes differ, as group statistics.
                With those, the loaded explainer gives the same findings without their scans.

        Examples:
            >>> cohort, _ = cb.simulate(people=40, regions=10, frames=64)
            >>> cb.explainer().fit(cohort, cb.train_classifier(cohort)).save("explainer/")
        """
        record = self.to_record(self.fits)
        try:
            if with_test:
                self._save_test(Path(folder))
        finally:  # the record marks the folder as complete, and must not be lost
            store.save(Path(folder) / FILE, "explainer", record)

    def describe(self) -> dict[str, Any]:
        """Report the settings in force, and how training and tuning went in the first fold.

        Returns:
            JSON values: the method, its strength, and entries that depend on the method.

        Examples:
            >>> cohort, _ = cb.simulate(people=40, regions=10, frames=64)
            >>> cb.explainer().fit(cohort, cb.train_classifier(cohort)).describe()["strength"]
            1.0
        """
        first = self.fits[0]
        description = {"method": self.name, "retries": self.retries, "seed": self.training.seed}
        if len(self.fits) > 1:
            description["folds"] = len(self.fits)
        about_model = first.about_model.settings
        if about_model.get("input", "arrays") != "arrays":
            description["input"] = about_model["input"]
        if "draws" in about_model:
            description["draws"] = Draws(**about_model["draws"]).count
        notes = [note for fit in self.fits for note in fit.about_model.settings.get("notes", ())]
        if notes:
            description["model_notes"] = about_model.get("notes") or notes[:1]
        tuning = {"strength": first.info.strength, "trials": first.info.trials}
        return description | tuning | first.method.describe()

    # What follows serves the statistics, the controls and the command line.

    @property
    def training_scans(self) -> Cohort | None:
        """The scans of all folds, each once; None if it was loaded without them."""
        cohorts = [fit.cohort for fit in self.fits if fit.cohort]
        return distinct_scans(cohorts) if cohorts else None

    @property
    def saved_differences(self) -> Differences | None:
        """The test that was saved with it, unless it has since been fitted to other scans."""
        saved = self.saved_permutation_test
        return saved.differences if saved and saved.is_of(self.fits) else None

    def check(self, cohort: Cohort, classifier: Model | Folds) -> None:
        """Try the model, or each fold's, before any long work."""
        method = METHODS[self.name]
        for model in Folds.of(classifier).models:
            if not model.classes:
                self.check_for_regressor()
            model.check(cohort, method.needs_gradients)

    def check_for_regressor(self, remedy: str = "") -> None:
        """Refuse a method or an option that needs classes. remedy: another way out, as a clause."""
        if not METHODS[self.name].takes_regressors:
            raise InputError(f"The method {self.name} takes no regressor; use 'anchored'{remedy}.")
        would_tune = self.tune and self.strength is None and self.training.max_steps != 0
        if would_tune:
            raise InputError(
                "A regressor's edit ends at its target, so there is no strength to choose; "
                f"leave out tune{remedy}."
            )

    @torch.inference_mode(False)
    def explain_again(self, cohort: Cohort, request: EditRequest) -> Result:
        """Explain some of a result's scans again, as they were asked for then."""
        targets = [request.targets.get(scan.name) for scan in cohort]
        return self._explain(cohort, targets, request, None)

    def refitted(
        self, fold: int, model: Model, cohort: Cohort | None = None, seed: int | None = None
    ) -> "Explainer":
        """Fit one fold's method again: for another model, other scans or another seed.

        What does not depend on the model, such as a prior, is kept unless the scans are new.
        """
        fit = self.fits[fold]
        twin = self.with_fits([fit])
        model.may_contradict_labels = True
        if seed is not None:
            twin.training = replace(self.training, seed=seed)
        if cohort is None and not fit.method.learns_the_model:
            twin = twin.with_fits([fit.with_model(model)])
            twin.classifier = model
            return twin
        return twin.fit(cohort or fit.scans, model)

    def _explain(
        self, cohort: Cohort, targets: list[object], request: EditRequest, folder: str | Path | None
    ) -> Result:
        prepared = self._prepared(cohort)
        frozen = request.frozen or frozen_in(cohort)
        holdings = [Holding.of(request.hold, fit, cohort) for fit in prepared.fits if request.hold]
        runner = BatchRunner(prepared, cohort[:0], request, frozen, holdings)
        answers = runner.run(prepared._batches(cohort, targets, request.tolerance), folder)
        return Result(
            explanations=[answer.explanation for answer in answers],
            explainer=prepared,
            regions=cohort.regions,
            files=[answer.path for answer in answers if answer.path],
            source_regions=cohort.projection.regions if cohort.projection else (),
            anatomy=cohort.anatomy,
            cohort=cohort,
            request=request,
            simulation=cohort.simulation,
        )

    def _prepared(self, cohort: Cohort) -> "Explainer":
        """Try each model on its scans. With a masker, return a copy that keeps their scaling."""
        self.fits[0].info.require_same_units(cohort, "explainer")
        if self.classifier is None:
            raise InputError("This explainer was loaded without its classifier.")
        folds = Folds.of(self.classifier)
        for fit, model, places in zip(
            self.fits, folds.models, folds.positions(cohort), strict=True
        ):
            model.restore_learnt(fit.info.scan_kind, fit.about_model)  # another may share it
            scans = cohort.subset(cohort[i] for i in places)
            model.prepare(scans)
            model.check_labels(scans)
        fixed = [model.with_fixed_masking() for model in folds.models]
        if fixed == folds.models:
            return self
        pairs = zip(self.fits, fixed, strict=True)
        twin = self.with_fits([fit.with_model(model) for fit, model in pairs])
        twin.classifier = folds.with_models(fixed)
        return twin

    def _batches(self, cohort: Cohort, target: object, tolerance: float | None) -> list[Batch]:
        targets = one_target_each(cohort, target)
        batches = []
        for fold, held_out in enumerate(Folds.of(self.classifier).positions(cohort)):
            model = self.fits[fold].method.classifier
            require_targets((targets[i] for i in held_out), tolerance, model)
            costs = [cohort[i].cost for i in held_out]
            for rows in equal_length_batches(costs, self.hardware.batch_frames):
                places = [held_out[row] for row in rows]
                scans = [cohort[i] for i in places]
                batches.append(Batch(fold, places, scans, [targets[i] for i in places]))
        return batches

    def _save_test(self, folder: Path) -> None:
        if scans := self.training_scans:
            SavedPermutationTest.of(self.fits, scans, self.training.seed).save(folder)
        elif self.saved_permutation_test:
            self.saved_permutation_test.save(folder)


def explainer(method: str = "anchored", **options: Any) -> Explainer:
    """Make an explainer, which must then be fitted.

    Args:
        method: "anchored", "dreamr", "cag" or another of those in docs/guide/methods.md.
        **options: Any of the following.
            strength: Of the edit. By default the method's own, or chosen on validation scans.
            retries: At how many other strengths a scan that did not flip is tried (3).
            tune: On how many validation scans the strength is chosen. By default 100, or none if
                the method has a good default.
            prior: The folder of a saved explainer, whose trained prior is used as it is.
            fine_tune: Go on training that prior on the new scans. Its folder stays unchanged.
            preset, minutes, max_steps, seed, device, precision: The options of `Training`.
            The method's own, such as those of `DreamrSettings`.

    Returns:
        An unfitted `Explainer`.

    Examples:
        >>> cb.explainer("dreamr", minutes=5, seed=1).name
        'dreamr'
    """
    return Explainer(method, **options)


def load_explainer(
    folder: str | Path,
    classifier: Model | Folds | None,
    device: str = "auto",
    precision: str = "auto",
    train: Cohort | None = None,
) -> Explainer:
    """Load an explainer that `Explainer.save` stored.

    Args:
        folder: Where it was saved.
        classifier: The model to explain. With None it can be described, but explains nothing.
        device: "auto", "cpu", "cuda" or "mps".
        precision: "auto", "float32", "bfloat16" or "int8".
        train: The cohort that it was fitted to. Some controls need it, and so does a test with
            other options than the defaults.

    Returns:
        The fitted `Explainer`.

    Examples:
        >>> cohort, _ = cb.simulate(people=40, regions=10, frames=64)
        >>> classifier = cb.train_classifier(cohort)
        >>> cb.explainer().fit(cohort, classifier).save("explainer/")
        >>> cb.load_explainer("explainer/", classifier).name
        'anchored'
    """
    path = Path(folder) / FILE
    record = store.load(path, "explainer")
    with naming_file(path):
        loaded = Explainer.restored(record, classifier, {"device": device, "precision": precision})
    loaded.saved_permutation_test = SavedPermutationTest.find(Path(folder))
    if train is not None:
        folds = Folds.of(classifier).training(train)
        for fit, (_, scans) in zip(loaded.fits, folds, strict=True):
            with naming_file(path):
                fit.remember(scans)
    return loaded
