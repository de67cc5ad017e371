"""The analyses of the CAG paper, for any method."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from counterbold.classifiers.folds import Folds
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.errors import InputError
from counterbold.evaluation.validity import ValidEdits
from counterbold.explain.explainer import Explainer, Result
from counterbold.runtime.progress import progress

PERCENTILES = (0, 20, 40, 60, 80, 100)
KAPPAS = np.linspace(0, 5, 51).round(1)


def with_arrays(cohort: Cohort, arrays: Iterable[np.ndarray]) -> Cohort:
    """Give the scans other values. Gaps stay, z-scores stay z-scores, and matrices stay valid."""
    return cohort.subset(
        replace(scan, source=ValidEdits(scan, cohort.standardized)(np.where(scan.valid, array, 0)))
        for scan, array in zip(cohort, arrays, strict=True)
    )


def largest_changes(
    change: np.ndarray, valid: np.ndarray, percentile: float, signed: bool
) -> np.ndarray:
    """Zero the entries of a change that lie below a percentile. 0 keeps all and 100 keeps none."""
    if percentile >= 100:
        return np.zeros_like(change)
    size = change if signed else np.abs(change)
    return np.where(size >= np.percentile(size[valid], percentile), change, 0)


def _scale_of(scan: Scan) -> float:
    """Give a map's range, which the paper rescales to 1. Series and matrices share their units."""
    if scan.kind.has_time or scan.kind.has_bounds:
        return 1.0
    return float(np.ptp(scan.array[scan.valid])) or 1.0


class _Cases(NamedTuple):
    scans: Cohort
    result: Result


@dataclass(frozen=True)
class Analyses:
    """The analyses of one fitted explainer, as `analyse` returns them. Each runs when it is called.

    G(x, t) stands for one edit of the scan x towards the class t.
    """

    explainer: Explainer
    test: Cohort  # labelled, and unseen by the classifier and the explainer
    train: Cohort  # for the class means
    seed: int = 0

    @property
    def classifier(self) -> Folds:
        return Folds.of(self.explainer.classifier)

    @cached_property
    def predicted(self) -> list[str]:
        """The classifier's class for each test scan."""
        return self.classifier.predict(self.test)

    def confusion(self) -> pd.DataFrame:
        """Count the classifier's decisions on the real test scans.

        Returns:
            A row for each true class (`label`), and a column of counts for each decision.

        Examples:
            >>> analyses.confusion().set_index("label")  # doctest: +SKIP
        """
        return self._confusion_table("label", self.test.labels, self.predicted)

    def counterfactual_confusion(self) -> pd.DataFrame:
        """Count the classifier's decisions after one edit of every scan towards every class.

        Returns:
            A row for each `target`, and a column of counts for each decision.

        Examples:
            >>> analyses.counterfactual_confusion().set_index("target")  # doctest: +SKIP
        """
        return self._sent_everywhere

    def class_transfer(self) -> pd.DataFrame:
        """Count the scans that arrive where they are sent (the paper's Table 1).

        Returns:
            A row for each `target`, with the `scans` sent, those `assigned` and their `rate`.

        Examples:
            >>> analyses.class_transfer().rate.mean()  # doctest: +SKIP
        """
        counts = self._sent_everywhere
        scans = len(self.test)
        arrived = np.diag(counts.iloc[:, 1:])
        columns = {"scans": scans, "assigned": arrived, "rate": arrived / scans}
        return pd.DataFrame({"target": counts.target, **columns})

    def why_not(self) -> Result:
        """Explain why each correctly classified scan is not of another class, drawn at random.

        Returns:
            The explanations, as `explain` gives them.

        Examples:
            >>> cb.evaluate(analyses.why_not())  # doctest: +SKIP
        """
        return self._cases["correct"].result

    def why_wrong(self) -> Result:
        """Explain why each misclassified scan is not given its true class.

        Returns:
            The explanations, as `explain` gives them.

        Examples:
            >>> [e.scan for e in analyses.why_wrong()]  # doctest: +SKIP
        """
        return self._cases["misclassified"].result

    def percentile_test(self, signed: bool = False) -> pd.DataFrame:
        """Ask whether the decision still changes without the smaller part of each edit.

        These are the paper's Tables 2 and 3, on the edits of `why_not` and `why_wrong`.

        Args:
            signed: Rank the entries of an edit by their value, instead of their absolute value.

        Returns:
            A row for each kind of `cases` ("correct" or "misclassified") and each `percentile`
            (0, 20, … 100) below which the edit is dropped. It has the number of `scans`, those
            still `assigned` to their target, and their `rate`.

        Examples:
            >>> analyses.percentile_test().query("cases == 'correct'")  # doctest: +SKIP
        """
        rows = []
        for cases, (scans, result) in self._cases.items():
            if not scans:
                continue
            for percentile in PERCENTILES:
                edited = (
                    scan.array + largest_changes(e.difference, scan.valid, percentile, signed)
                    for scan, e in zip(scans, result, strict=True)
                )
                assigned = self._reach_targets(scans, edited, [e.target for e in result]).sum()
                rows.append((cases, percentile, len(scans), assigned, assigned / len(scans)))
        return pd.DataFrame(rows, columns=["cases", "percentile", "scans", "assigned", "rate"])

    def difference_of_averages(self) -> pd.DataFrame:
        """Run the paper's control: shift each scan by a multiple of the class means' difference.

        It uses the scans and targets of `why_not` and `why_wrong`, and needs scans of one shape.

        Returns:
            A row for each `scan`, with its kind of `cases` and its `target`. `kappa` is the least κ
            in 0, 0.1, … 5 at which x + κ(m_target − m_predicted) gets the target, or else NaN.

        Examples:
            >>> analyses.difference_of_averages().kappa.median()  # doctest: +SKIP
        """
        tables = []
        for cases, (scans, result) in self._cases.items():
            columns = {
                "scan": [scan.name for scan in scans],
                "cases": cases,
                "target": np.array([e.target for e in result]),
                "kappa": self._least_kappas(scans, result),
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat([table for table in tables if len(table)], ignore_index=True)

    def exaggerate(self, scans: Cohort, target: object = None, iterations: int = 8) -> list[Cohort]:
        """Edit the scans again and again: x₀ = x, and xₙ₊₁ = G(xₙ, t).

        CAG scales a scan for its generator once, and not again between the edits.

        Args:
            scans: Where to start.
            target: A class for all, or one for each scan. By default it is each scan's true class.
            iterations: How many edits to make.

        Returns:
            The cohorts x₀, x₁ and so on, which are one more than `iterations`.

        Examples:
            >>> analyses.exaggerate(test[:1], "case")[-1][0].array  # doctest: +SKIP
        """
        targets = scans.labels if target is None else target
        iterates = [scans]
        for _ in range(iterations):
            iterates.append(self._next_iterate(iterates, targets))
        return iterates

    def texture(
        self, scans: Cohort, target: object = None, early: int = 3, late: int = 8
    ) -> list[np.ndarray]:
        """Isolate what goes on growing under `exaggerate`, as x_late − x_early.

        Args:
            scans: Where to start.
            target: A class for all, or one for each scan. By default it is each scan's true class.
            early: The iteration that is subtracted.
            late: The last iteration.

        Returns:
            An array for each scan, in the scan's shape.

        Examples:
            >>> (texture,) = analyses.texture(test[:1])  # doctest: +SKIP
        """
        if not 0 <= early < late:
            raise InputError(f"early must come before late, unlike {early} and {late}.")
        iterates = self.exaggerate(scans, target, late)
        pairs = zip(iterates[early], iterates[late], strict=True)
        return [a.kind.difference(b.array, a.array) for a, b in pairs]

    def injection_test(
        self, features: int = 12, gain: float = 1.0, early: int = 3, late: int = 8
    ) -> pd.DataFrame:
        """Add one scan's `texture` to all test scans, and see how many go to that scan's class.

        A map's texture is added as if all maps had the same range. It needs scans of one shape.

        Args:
            features: How many textures to try, each from a test scan that is drawn at random.
            gain: What each texture is multiplied by.
            early: As in `texture`.
            late: As in `texture`.

        Returns:
            A row for each texture, with its `scan` and class (`target`). `rate` is the share of
            scans that get that class with the texture, and `without` the share that do anyway.
            `among_others` is the rate among the scans that did not have it before.

        Examples:
            >>> analyses.injection_test(features=4).among_others.mean()  # doctest: +SKIP
        """
        self._require_one_shape("The injection test")
        chosen = np.random.default_rng(self.seed).permutation(len(self.test))[:features]
        donors = self.test.subset(self.test[i] for i in chosen)
        rows = []
        for donor, texture in zip(donors, self.texture(donors, None, early, late), strict=True):
            unit_texture = gain * texture / _scale_of(donor)
            injected = (scan.array + _scale_of(scan) * unit_texture for scan in self.test)
            before = np.array(self.predicted) == donor.label
            after = self._reach_targets(self.test, injected, donor.label)
            among_others = np.nan if before.all() else after[~before].mean()
            rows.append((donor.name, donor.label, after.mean(), before.mean(), among_others))
        return pd.DataFrame(rows, columns=["scan", "target", "rate", "without", "among_others"])

    def loss_curves(self) -> pd.DataFrame:
        """Tabulate the losses that the classifier and the method recorded (in the first fold).

        Returns:
            A row for each `term` and each of some equal parts of its training, with the share of
            the training that was `done` and the mean `loss` in that part.

        Examples:
            >>> analyses.loss_curves().groupby("term").loss.last()  # doctest: +SKIP
        """
        settings = getattr(self.classifier.models[0], "settings", {})
        curves = {
            f"classifier: {name}": losses for name, losses in settings.get("curves", {}).items()
        }
        curves |= self.explainer.describe().get("curves", {})
        rows = [
            (term, (i + 0.5) / len(losses), loss)
            for term, losses in curves.items()
            for i, loss in enumerate(losses)
        ]
        return pd.DataFrame(rows, columns=["term", "done", "loss"])

    def agreement(self, replicates: Sequence[Explainer]) -> pd.DataFrame:
        """Compare this explainer with replicates of it, on the scans and targets of `why_not`.

        Args:
            replicates: One or more other fitted explainers, such as those of other seeds.

        Returns:
            A row for each `replicate`, where 1 is this explainer. It has its classifier's
            `balanced_accuracy`, the `rate` at which its edits reach their targets, and the mean
            `correlation` of its edits with the other explainers'.

        Examples:
            >>> analyses.agreement([cb.explainer(seed=1).fit(train, classifier)])  # doctest: +SKIP
        """
        if not (isinstance(replicates, Sequence) and replicates):
            raise InputError("agreement takes a list of one or more other fitted explainers.")
        explainers = [self.explainer, *replicates]
        scans, result = self._cases["correct"]
        targets = [e.target for e in result]
        edits = [explainer.edit(scans, targets) for explainer in explainers]
        by_scan = [
            _correlations([scan.kind.difference(edited[i].array, scan.array) for edited in edits])
            for i, scan in enumerate(scans)
        ]
        r = np.mean(by_scan, 0)  # (explainers, explainers)
        rows = []
        for number, (explainer, edited) in enumerate(zip(explainers, edits, strict=True)):
            model = Folds.of(explainer.classifier)
            accuracy = balanced_accuracy(self.test.labels, model.predict(self.test))
            arrived = np.mean(np.array(model.predict(edited)) == targets)
            rows.append((number + 1, accuracy, arrived, np.delete(r[number], number).mean()))
        return pd.DataFrame(rows, columns=["replicate", "balanced_accuracy", "rate", "correlation"])

    @cached_property
    def class_means(self) -> list[dict[str, np.ndarray]]:
        """The mean training scan of each class, for each fold."""
        self._require_one_shape("The difference of averages")
        return [
            {name: _class_mean(scans, name) for name in model.classes}
            for model, scans in self.classifier.training(self.train)
        ]

    @property
    def have_one_shape(self) -> bool:
        """Whether all training and test scans have one length, so that they can be added."""
        return len({scan.frames for scan in (*self.train, *self.test)}) == 1

    @cached_property
    def _cases(self) -> dict[str, _Cases]:
        is_correct = np.array(self.predicted) == np.array(self.test.labels)
        correct, wrong = self.test.where(is_correct), self.test.where(~is_correct)
        rng = np.random.default_rng(self.seed)
        classes = self.classifier.classes
        other_classes = [
            str(rng.choice([name for name in classes if name != label])) for label in correct.labels
        ]
        return {
            "correct": _Cases(correct, self.explainer.explain(correct, other_classes)),
            "misclassified": _Cases(wrong, self.explainer.explain(wrong, wrong.labels)),
        }

    def _next_iterate(self, iterates: list[Cohort], targets: object) -> Cohort:
        fits = []
        for fit in self.explainer.fits:
            method = fit.method.repeated(len(iterates))
            if method is None:
                return self.explainer.edit(iterates[-1], targets)
            fits.append(replace(fit, method=method))
        return self.explainer.with_fits(fits).edit(iterates[0], targets)

    def _least_kappas(self, scans: Cohort, result: Result) -> np.ndarray:
        means = self.class_means
        targets = np.array([e.target for e in result])
        moves = [(e.fold, *e.direction) for e in result]
        shifts = {
            (fold, source, target): means[fold][target] - means[fold][source]
            for fold, source, target in set(moves)
        }
        least = np.full(len(scans), np.nan)
        for kappa in KAPPAS:
            is_waiting = np.isnan(least)
            rows = np.flatnonzero(is_waiting)
            shifted = (scans[i].array + kappa * shifts[moves[i]] for i in rows.tolist())
            arrived = self._reach_targets(scans.where(is_waiting), shifted, targets[rows])
            least[rows[arrived]] = kappa
        return least

    @cached_property
    def _sent_everywhere(self) -> pd.DataFrame:
        classes = self.classifier.classes
        decided = []
        with progress("Sending every scan to every class", len(classes)) as advance:
            for name in classes:
                decided += self.classifier.predict(self.explainer.edit(self.test, name))
                advance(1)
        return self._confusion_table("target", np.repeat(classes, len(self.test)).tolist(), decided)

    def _confusion_table(
        self, name: str, rows: Sequence[object], decided: Sequence[str]
    ) -> pd.DataFrame:
        classes = self.classifier.classes
        pairs = Counter(zip(rows, decided, strict=True))
        counts = [[row, *(pairs[row, column] for column in classes)] for row in classes]
        return pd.DataFrame(counts, columns=[name, *classes])

    def _reach_targets(
        self, scans: Cohort, arrays: Iterable[np.ndarray], targets: object
    ) -> np.ndarray:
        decided = self.classifier.predict(with_arrays(scans, arrays))
        return np.array(decided, object) == np.array(targets, object)

    def _require_one_shape(self, analysis: str) -> None:
        if not self.have_one_shape:
            raise InputError(f"{analysis} needs maps, matrices, or series of one length.")


def _class_mean(cohort: Cohort, name: str) -> np.ndarray:
    scans = cohort.where(label == name for label in cohort.labels)
    if not scans:
        raise InputError(f"There is no training scan of the class {name} to average.")
    total = sum(np.where(scan.valid, scan.array, 0) for scan in scans)
    return total / np.maximum(1, sum(scan.valid for scan in scans))


def _correlations(changes: list[np.ndarray]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.corrcoef([change.ravel() for change in changes]))


def analyse(explainer: Explainer, test: Cohort, train: Cohort, seed: int = 0) -> Analyses:
    """Prepare the analyses of the CAG paper for a fitted explainer of any method.

    Args:
        explainer: One that is fitted to a classifier.
        test: Labelled scans that neither has seen. Scans of other classes are left out.
        train: The training scans, which give the class means.
        seed: Seeds the random targets of `why_not` and the scans of `injection_test`.

    Returns:
        An `Analyses`, each of whose methods runs one analysis. `report` draws them all.

    Examples:
        >>> train, test = cb.simulate(people=40, regions=8, frames=40)[0].split()
        >>> explainer = cb.explainer().fit(train, cb.train_classifier(train))
        >>> analyses = cb.analyse(explainer, test, train)
        >>> analyses.class_transfer().columns.tolist()
        ['target', 'scans', 'assigned', 'rate']
    """
    classes = explainer.fits[0].info.classes
    test = test.where(label in classes for label in test.labels)
    if not test:
        raise InputError("The analyses need a classifier, and scans labelled with its classes.")
    return Analyses(explainer, test, train, seed)
