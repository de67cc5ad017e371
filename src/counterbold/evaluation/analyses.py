"""The analyses of the CAG paper, for any method."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from counterbold.classifiers.folds import Folds
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.data.kinds.constraints import SameMoments
from counterbold.errors import InputError
from counterbold.explain.explainer import Explainer
from counterbold.explain.result import Result
from counterbold.runtime.progress import progress

PERCENTILES = (0, 20, 40, 60, 80, 100)
KAPPAS = np.linspace(0, 5, 51).round(1)


def with_arrays(cohort: Cohort, arrays: Iterable[np.ndarray]) -> Cohort:
    """The same scans with other values, under the same mask and, if z-scored, z-scored."""
    scans = []
    for scan, array in zip(cohort, arrays, strict=True):
        values = np.where(scan.valid, array, 0).astype(np.float32)
        if cohort.standardized:
            z, original, valid = (torch.tensor(x)[None] for x in (values, scan.array, scan.valid))
            values = SameMoments(original, valid).project(z)[0].numpy()
        scans.append(replace(scan, source=values))
    return cohort.subset(scans)


def strongest(change: np.ndarray, valid: np.ndarray, percentile: float, signed: bool) -> np.ndarray:
    """The change without its entries below a percentile. 0 keeps all and 100 keeps none."""
    size = change if signed else np.abs(change)
    return change * (size >= np.percentile(size[valid], percentile)) * (percentile < 100)


@dataclass(frozen=True)
class Analyses:
    explainer: Explainer
    test: Cohort  # labelled, and unseen by the classifier and the explainer
    train: Cohort  # for the class means
    seed: int = 0

    @property
    def classifier(self) -> Folds:
        return Folds.of(self.explainer.classifier)

    @cached_property
    def predicted(self) -> list[str]:
        return self.classifier.predict(self.test)

    def confusion(self) -> pd.DataFrame:
        """The classifier's decisions (columns) for each true class (rows)."""
        return self._counts("label", self.test.labels, self.predicted)

    def counterfactual_confusion(self) -> pd.DataFrame:
        """Its decisions (columns) after every scan is sent to each class (rows), in one pass."""
        return self._sent_everywhere

    def class_transfer(self) -> pd.DataFrame:
        """Table 1: how many scans arrive in the class that they are sent to."""
        counts, scans = self._sent_everywhere, len(self.test)
        arrived = np.diag(counts.iloc[:, 1:])
        columns = {"scans": scans, "assigned": arrived, "rate": arrived / scans}
        return pd.DataFrame({"target": counts.target, **columns})

    def why_not(self) -> Result:
        """For each correctly classified scan: why not another class, drawn at random?"""
        return self._cases["correct"][1]

    def why_wrong(self) -> Result:
        """For each misclassified scan: why not its true class?"""
        return self._cases["misclassified"][1]

    def percentile_test(self, signed: bool = False) -> pd.DataFrame:
        """Tables 2 and 3: does the decision still change without the smaller part of the edit?"""
        rows = []
        for cases, (scans, result) in self._cases.items():
            for percentile in PERCENTILES if scans else ():
                edited = (
                    scan.array + strongest(e.difference, scan.valid, percentile, signed)
                    for scan, e in zip(scans, result, strict=True)
                )
                assigned = self._arrive(scans, edited, [e.target for e in result]).sum()
                rows.append((cases, percentile, len(scans), assigned, assigned / len(scans)))
        return pd.DataFrame(rows, columns=["cases", "percentile", "scans", "assigned", "rate"])

    def difference_of_averages(self) -> pd.DataFrame:
        """The control: the least κ at which x + κ(m_target − m_predicted) is the target, or NaN."""
        tables = []
        for cases, (scans, result) in self._cases.items():
            targets, means = np.array([e.target for e in result]), self.class_means
            ways = [(e.fold, *e.direction) for e in result]
            shifts = {(k, a, b): means[k][b] - means[k][a] for k, a, b in set(ways)}
            least = np.full(len(scans), np.nan)
            for kappa in KAPPAS:
                rows = np.flatnonzero(np.isnan(least))
                waiting = scans.where(np.isnan(least))
                edited = (scans[i].array + kappa * shifts[ways[i]] for i in rows.tolist())
                least[rows[self._arrive(waiting, edited, targets[rows])]] = kappa
            names = [scan.name for scan in scans]
            tables.append(
                pd.DataFrame({"scan": names, "cases": cases, "target": targets, "kappa": least})
            )
        return pd.concat([table for table in tables if len(table)], ignore_index=True)

    def exaggerate(self, scans: Cohort, target: object = None, iterations: int = 8) -> list[Cohort]:
        """x₀ = x and xₙ₊₁ = G(xₙ, t). The target is each scan's true class unless given."""
        iterates = [scans]
        for _ in range(iterations):
            iterates.append(
                self.explainer.edit(iterates[-1], scans.labels if target is None else target)
            )
        return iterates

    def texture(
        self, scans: Cohort, target: object = None, early: int = 3, late: int = 8
    ) -> list[np.ndarray]:
        """What goes on growing under exaggeration: x_late − x_early."""
        if not 0 <= early < late:
            raise InputError(f"early must come before late, unlike {early} and {late}.")
        iterates = self.exaggerate(scans, target, late)
        return [b.array - a.array for a, b in zip(iterates[early], iterates[late], strict=True)]

    def injection_test(
        self, features: int = 12, gain: float = 1.0, early: int = 3, late: int = 8
    ) -> pd.DataFrame:
        """A row per texture: the share of all scans that go to its class once it is added."""
        self._require_one_shape("The injection test")
        chosen = np.random.default_rng(self.seed).permutation(len(self.test))[:features]
        donors, rows = self.test.subset(self.test[i] for i in chosen), []
        for donor, texture in zip(donors, self.texture(donors, None, early, late), strict=True):
            before = np.array(self.predicted) == donor.label
            after = self._arrive(
                self.test, (s.array + gain * texture for s in self.test), donor.label
            )
            others = after[~before].mean() if not before.all() else np.nan
            rows.append((donor.name, donor.label, after.mean(), before.mean(), others))
        return pd.DataFrame(rows, columns=["scan", "target", "rate", "without", "among_others"])

    def loss_curves(self) -> pd.DataFrame:
        """Each recorded term's means over equal parts of its training (in the first fold)."""
        settings = getattr(self.classifier.models[0], "settings", {})
        curves = {f"classifier: {name}": own for name, own in settings.get("curves", {}).items()}
        curves |= self.explainer.describe().get("curves", {})
        rows = [
            (k, (i + 0.5) / len(own), v) for k, own in curves.items() for i, v in enumerate(own)
        ]
        return pd.DataFrame(rows, columns=["term", "done", "loss"])

    def agreement(self, replicates: Sequence[Explainer]) -> pd.DataFrame:
        """A row per explainer, this one first: how it does on the targets of `why_not`, and how its
        edits correlate with those of the others."""
        if not (isinstance(replicates, Sequence) and replicates):
            raise InputError("agreement takes a list of one or more other fitted explainers.")
        (scans, asked), explainers = self._cases["correct"], [self.explainer, *replicates]
        targets, rows = [e.target for e in asked], []
        edits = [explainer.edit(scans, targets) for explainer in explainers]
        r = np.mean(
            [_correlations([own[i].array - s.array for own in edits]) for i, s in enumerate(scans)],
            0,
        )
        for number, (explainer, edited) in enumerate(zip(explainers, edits, strict=True)):
            model = Folds.of(explainer.classifier)
            accuracy = balanced_accuracy(self.test.labels, model.predict(self.test))
            arrived = np.mean(np.array(model.predict(edited)) == targets)
            rows.append((number + 1, accuracy, arrived, np.delete(r[number], number).mean()))
        return pd.DataFrame(rows, columns=["replicate", "balanced_accuracy", "rate", "correlation"])

    @cached_property
    def class_means(self) -> list[dict[str, np.ndarray]]:
        """For each fold's training scans."""
        self._require_one_shape("The difference of averages")
        return [
            {name: _mean(own.where(y == name for y in own.labels), name) for name in model.classes}
            for model, own in self.classifier.training(self.train)
        ]

    @property
    def have_one_shape(self) -> bool:
        return len({scan.frames for scan in (*self.train, *self.test)}) == 1

    @cached_property
    def _cases(self) -> dict[str, tuple[Cohort, Result]]:
        right = np.array(self.predicted) == np.array(self.test.labels)
        correct, wrong = self.test.where(right), self.test.where(~right)
        rng, classes = np.random.default_rng(self.seed), self.classifier.classes
        others = [str(rng.choice([name for name in classes if name != y])) for y in correct.labels]
        return {
            "correct": (correct, self.explainer.explain(correct, others)),
            "misclassified": (wrong, self.explainer.explain(wrong, wrong.labels)),
        }

    @cached_property
    def _sent_everywhere(self) -> pd.DataFrame:
        classes, decided = self.classifier.classes, []
        with progress("Sending every scan to every class", len(classes)) as advance:
            for name in classes:
                decided += self.classifier.predict(self.explainer.edit(self.test, name))
                advance(1)
        return self._counts("target", np.repeat(classes, len(self.test)).tolist(), decided)

    def _counts(self, name: str, rows: Sequence[object], decided: Sequence[str]) -> pd.DataFrame:
        classes, pairs = self.classifier.classes, Counter(zip(rows, decided, strict=True))
        counts = [[row, *(pairs[row, column] for column in classes)] for row in classes]
        return pd.DataFrame(counts, columns=[name, *classes])

    def _arrive(self, scans: Cohort, arrays: Iterable[np.ndarray], targets: object) -> np.ndarray:
        decided = self.classifier.predict(with_arrays(scans, arrays))
        return np.array(decided, object) == np.array(targets, object)

    def _require_one_shape(self, user: str) -> None:
        if not self.have_one_shape:
            raise InputError(f"{user} needs maps, or series of one length.")


def _mean(scans: Cohort, name: str) -> np.ndarray:
    if not scans:
        raise InputError(f"There is no training scan of the class {name} to average.")
    return sum(scan.array for scan in scans) / np.maximum(1, sum(scan.valid for scan in scans))


def _correlations(changes: list[np.ndarray]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.corrcoef([change.ravel() for change in changes]))


def analyse(explainer: Explainer, test: Cohort, train: Cohort, seed: int = 0) -> Analyses:
    """The CAG paper's analyses of a fitted explainer; each runs when it is called."""
    classes = explainer.fits[0].fitted.classes
    test = test.where(label in classes for label in test.labels)
    if not test:
        raise InputError("The analyses need a classifier, and scans labelled with its classes.")
    return Analyses(explainer, test, train, seed)
