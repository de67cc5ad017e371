"""A cross-validated study: each person belongs to the model that never saw them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from counterbold.classifiers.classes import match_spelling
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import on_several_sides
from counterbold.errors import InputError, format_names


class Folds:
    """The models of a cross-validation; see `Classifier.from_folds`.

    Each comes with the people whom it never saw or, in a study of one person, the runs.
    """

    def __init__(self, folds: Sequence[tuple[Model, Iterable[object]]]) -> None:
        if not folds:
            raise InputError("There are no folds.")
        self.models = [model for model, _ in folds]
        self.held_out = [{str(name) for name in names} for _, names in folds]
        for fold, (model, names) in enumerate(zip(self.models, self.held_out, strict=True)):
            if set(match_spelling(model.classes, self.classes)) != set(self.classes):
                raise InputError(f"The model of fold {fold + 1} has other classes than the first.")
            if repeated := names & set().union(*self.held_out[:fold]):
                raise InputError(f"Two folds hold out {format_names(sorted(repeated))}.")

    @property
    def classes(self) -> list[str]:
        return self.models[0].classes

    @classmethod
    def of(cls, classifier: object) -> "Folds":
        """Return folds as they are, and a single model as one fold that covers everyone."""
        if isinstance(classifier, Folds):
            return classifier
        if not isinstance(classifier, Model):
            raise InputError("Wrap the model in counterbold.Classifier or counterbold.Regressor.")
        return _Single([(classifier, ())])

    def with_models(self, models: Sequence[Model]) -> "Model | Folds":
        """Put other models in the same folds. A single model is returned by itself."""
        return Folds(list(zip(models, self.held_out, strict=True)))

    def training(self, cohort: Cohort) -> Iterator[tuple[Model, Cohort]]:
        """Yield each model with the scans that it does not hold out, refusing folds that leak."""
        folds = [self._fold_of(scan) for scan in cohort]
        names = {name for scan in cohort for name in (scan.participant, scan.run, scan.name)}
        absent = sorted(set().union(*self.held_out) - names)
        never_held_out = cohort.where(fold is None for fold in folds).people
        if absent and never_held_out:
            raise InputError(
                f"The folds hold out {format_names(absent, 3)}, whom the cohort lacks, but not "
                f"{format_names(never_held_out, 3)}. Give participants' identifiers, not "
                "positions."
            )
        self._require_independent(cohort)
        for fold, model in enumerate(self.models):
            yield model, cohort.where(scan_fold != fold for scan_fold in folds)

    def learn_inputs(self, cohort: Cohort) -> None:
        """Learn what each model is given, such as a tangent reference, on its training scans."""
        for model, scans in self.training(cohort):
            if scans:
                model.inputs.learn(scans, everyone=cohort)

    def positions(self, cohort: Cohort) -> list[list[int]]:
        """List, for each fold, the positions in the cohort of the scans that it holds out.

        A model is next used on those alone, so a new one first learns its inputs from the rest.
        """
        if any(model.inputs.awaits_scans for model in self.models):
            self.learn_inputs(cohort)
        folds = [self._fold_of(scan) for scan in cohort]
        if never_held_out := cohort.where(fold is None for fold in folds).people:
            raise InputError(
                f"No fold holds out {format_names(never_held_out)}, so no model can explain them."
            )
        return [
            [i for i, scan_fold in enumerate(folds) if scan_fold == fold]
            for fold in range(len(self.models))
        ]

    def predict(self, cohort: Cohort) -> list[Any]:
        """Apply to each scan the model that holds it out.

        Args:
            cohort: Scans of people whom some fold holds out.

        Returns:
            For each scan, its class's name or a regressor's number; None where the model gives NaN.
        """
        predicted: dict[int, Any] = {}
        for model, positions in zip(self.models, self.positions(cohort), strict=True):
            decisions = model.predict(cohort.subset(cohort[i] for i in positions))
            predicted |= dict(zip(positions, decisions, strict=True))
        return [predicted[i] for i in range(len(cohort))]

    def _require_independent(self, cohort: Cohort) -> None:
        """No model may have trained on the person, run or relatives of a scan that it holds out."""
        people = set(cohort.people)
        folds = [self._stated_fold(scan, people) for scan in cohort]
        if divided := on_several_sides(cohort.people_or_runs, folds):
            raise InputError(
                f"The folds part the scans of {format_names(divided)}, or copies of a scan, so a "
                "model was trained on what it holds out. Cross-validate with "
                "cohort.independent_groups as the groups."
            )
        if divided := on_several_sides(cohort.independent_groups, folds):
            raise InputError(
                f"The folds part the families of {format_names(divided)} (by "
                f"{format_names(cohort.roles.columns('family'))}), so a model was trained on "
                "relatives of people whom it holds out. Cross-validate with "
                "cohort.independent_groups as the groups. If these are no relatives, read the "
                "data with roles={'family': None}."
            )

    def _stated_fold(self, scan: Scan, people: set[str]) -> int | None:
        """Find the fold that lists the scan itself, and only failing that its person or run."""
        by_name = None if scan.name in people else self._first_listing(scan.name)
        return self._fold_of(scan) if by_name is None else by_name

    def _fold_of(self, scan: Scan) -> int | None:
        return self._first_listing(scan.participant, scan.run, scan.name)

    def _first_listing(self, *names: str | None) -> int | None:
        for name in names:
            for fold, held_out in enumerate(self.held_out):
                if name in held_out:
                    return fold
        return None


class _Single(Folds):
    """One model for everyone."""

    def with_models(self, models: Sequence[Model]) -> Model:
        return models[0]

    def training(self, cohort: Cohort) -> Iterator[tuple[Model, Cohort]]:
        yield self.models[0], cohort.subset(cohort)

    def positions(self, cohort: Cohort) -> list[list[int]]:
        return [list(range(len(cohort)))]
