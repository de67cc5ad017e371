"""The scans on which confounds are tested: the explained ones and the training ones together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch

from counterbold.controls.covariates import covariates
from counterbold.controls.verdict import NotApplicable
from counterbold.data.cohort import Cohort
from counterbold.data.columns.spellings import group_key
from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.data.splits import fold_numbers, subsample
from counterbold.evaluation.crossfit import numeric_labels, ridge_smoother
from counterbold.evaluation.people import explained_and_training_scans
from counterbold.explain.explainer import Result
from counterbold.features.family import Family
from counterbold.runtime.memory import stack_rows
from counterbold.runtime.products import product, row_products
from counterbold.stats.changes import Changes

MOST_SCANS = 1500
FEWEST_SCANS = 100  # however many features they have
MOST_VALUES = 1 << 26  # scans × features
CENTRED_COLUMNS = 1024  # at a time
FOLDS = 5
FEWEST_UNITS = 8  # whose nuisance is known
NOT_JUDGED = ("age", "sex")  # listed only, since they may be what the study is about


@dataclass(frozen=True)
class Population:
    """A sample of all labelled scans, with their nuisances and folds for cross-validation."""

    scans: Cohort  # as the model sees them; each has one of its classes, or a number
    nuisances: pd.DataFrame  # a row per scan
    units: np.ndarray  # (scans,): numbers of the families, people or runs
    folds: np.ndarray  # (scans,)
    fold_of: dict[str, int]  # by the digest of any scan, also one that was not sampled
    is_explained: np.ndarray  # (scans,)
    has_numeric_labels: bool
    family: Family  # of the features that the edits mainly change

    @classmethod
    def of(cls, result: Result, changes: Changes) -> "Population":
        """Gather the scans that a result explains, and those that its explainer was fitted to."""
        if result.cohort is None:
            raise NotApplicable("It needs the data, which were not loaded.")
        cohort = explained_and_training_scans(result)
        classes = result.explainer.fits[0].info.classes
        units = cohort.independent_groups
        folds = fold_numbers(units, FOLDS, cohort.labels)
        explained = {e.before.digest for e in result}
        is_explained = np.array([scan.digest in explained for scan in cohort])
        if classes:
            has_label = np.array([label in classes for label in cohort.labels])
        else:
            has_label = np.isfinite(numeric_labels(cohort))
        if not has_label.any():
            raise NotApplicable("It needs the true labels.")
        family = changes.features[changes.main_family]
        n_features = len(_measure(family, cohort[0]))
        n_scans = max(FEWEST_SCANS, min(MOST_SCANS, MOST_VALUES // n_features))
        rows = _sample_rows(has_label, is_explained, n_scans)
        return cls(
            scans=cohort.subset(cohort[i] for i in rows),
            nuisances=_nuisances(cohort).iloc[rows].reset_index(drop=True),
            units=pd.factorize(np.array(units)[rows])[0],
            folds=np.array(folds)[rows],
            fold_of={scan.digest: fold for scan, fold in zip(cohort, folds, strict=True)},
            is_explained=is_explained[rows],
            has_numeric_labels=not classes,
            family=family,
        )

    @property
    def given_label(self) -> str:
        """The words that begin a sentence about people who have the same label."""
        return "At the same label" if self.has_numeric_labels else "Within a class"

    def require_nuisances(self) -> None:
        """Refuse a study in which no nuisance that could be judged is known."""
        if all(name in NOT_JUDGED for name, _ in self.known_nuisances()):
            raise NotApplicable(
                f"It needs the head motion or the site of {FEWEST_UNITS} or more people, which "
                "the participants table can give in columns such as mean_fd and site."
            )

    def known_nuisances(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each nuisance that varies among enough people, and the scans that have it."""
        for name, values in self.nuisances.items():
            is_known = values.notna().to_numpy()
            if values.nunique() > 1 and len(set(self.units[is_known])) >= FEWEST_UNITS:
                yield str(name), is_known

    def count_people(self, rows: np.ndarray) -> int:
        """Count the people behind the scans in a mask."""
        return len(set(np.array(self.scans.participants)[rows]))

    @cached_property
    def label_basis(self) -> np.ndarray:
        """The label as (scans, k): a column per class or, for a number, it and its rank's cubic."""
        if not self.has_numeric_labels:
            return pd.get_dummies(self.scans.labels).to_numpy(float)
        labels = pd.Series(numeric_labels(self.scans))
        z_scores = (labels - labels.mean()) / (labels.std() or 1)
        return np.c_[np.vander(labels.rank(pct=True) - 0.5, 4), z_scores]

    @cached_property
    def features(self) -> torch.Tensor:
        """The (scans, features) matrix, centred, and 0 where a feature was not measured."""
        x = stack_rows(partial(_measure, self.family), self.scans)
        for columns in x.split(CENTRED_COLUMNS, 1):  # so that x is never held twice
            columns.sub_(columns.nanmean(0)).nan_to_num_()
        return x

    @cached_property
    def gram(self) -> np.ndarray:
        """The (scans, scans) dot products of the features."""
        return row_products(self.features).double().numpy()

    def products_with(self, edits: Sequence[Explanation]) -> np.ndarray:
        """Compute (edits, scans): dot products of an edit's change and a scan's features."""

        def change(e: Explanation) -> torch.Tensor:
            return _measure(self.family, e.after) - _measure(self.family, e.before)

        x = stack_rows(change, [e.in_source() for e in edits]).nan_to_num_()
        return product(x, self.features.T).double().numpy()

    def smoothers(
        self, rows: np.ndarray, basis: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each fold, its training scans within the mask, and their `ridge_smoother`."""
        for fold in np.unique(self.folds):
            train = np.flatnonzero(rows & (self.folds != fold))
            if len(train):
                yield (
                    int(fold),
                    train,
                    ridge_smoother(self.gram[np.ix_(train, train)], basis[train]),
                )


def _measure(family: Family, scan: Scan) -> torch.Tensor:
    return torch.from_numpy(family.measure(scan.drawn_from or scan)).float()


def _sample_rows(usable: np.ndarray, is_explained: np.ndarray, most: int) -> list[int]:
    """Choose usable scans by position. The explained get half of the places if they need them."""
    explained = np.flatnonzero(usable & is_explained).tolist()
    others = np.flatnonzero(usable & ~is_explained).tolist()
    explained = subsample(explained, max(most // 2, most - len(others)))
    return sorted(explained + subsample(others, most - len(explained)))


def _nuisances(cohort: Cohort) -> pd.DataFrame:
    """Tabulate the covariates and any scanner, but not the label or a length set by design."""
    table = covariates(cohort)
    roles = cohort.roles
    for column in roles.columns("site", "scanner")[1:]:
        table[column] = [group_key(scan.info.get(column, "")) or None for scan in cohort]
    left_out = [roles.label, roles.by_column.get(roles.label or "")]
    if _has_lengths_by_design(cohort):
        left_out.append("length")
    return table.drop(columns=left_out, errors="ignore")


def _has_lengths_by_design(cohort: Cohort) -> bool:
    """Whether scans are blocks of runs, or of tasks that everyone did for their fixed time."""
    labels_of_run = defaultdict(set)
    labels_of_person = defaultdict(set)
    for scan in cohort:
        labels_of_run[scan.participant, scan.run or scan.name].add(scan.label)
        labels_of_person[scan.participant].add(scan.label)
    if any(len(labels) > 1 for labels in labels_of_run.values()):
        return True
    is_within_people = np.mean([len(labels) > 1 for labels in labels_of_person.values()]) > 0.5
    lengths = pd.Series([scan.frames + scan.removed_frames for scan in cohort])
    usual_lengths = lengths.groupby(np.array(cohort.labels, str)).transform("median")
    return bool(is_within_people and (lengths == usual_lengths).mean() > 0.8)
