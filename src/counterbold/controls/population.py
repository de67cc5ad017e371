"""Everyone at hand, training scans included, with their nuisances: what confounds are judged on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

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
from counterbold.evaluation.crossfit import numbers, ridge_smoother
from counterbold.evaluation.people import everyone
from counterbold.explain.result import Result
from counterbold.features.pooling import mean_of_known
from counterbold.runtime.products import product
from counterbold.stats.summary import Changes

MOST_SCANS, MOST_VALUES = 1500, 1 << 26  # the latter: scans × features
FOLDS = 5
FEWEST_UNITS = 8  # whose nuisance is known
NOT_JUDGED = ("age", "sex")  # listed only, since they may be what the study is about


@dataclass(frozen=True)
class Population:
    scans: Cohort  # as the model sees them; each has one of its classes, or a number
    nuisances: pd.DataFrame  # a row per scan
    units: np.ndarray  # (scans,): numbers of the families, people or runs
    folds: np.ndarray  # (scans,)
    fold_of: dict[str, int]  # by the digest of any scan, also one that was not sampled
    is_explained: np.ndarray  # (scans,)
    is_numeric: bool  # its label
    changes: Changes

    @classmethod
    def of(cls, result: Result, changes: Changes) -> "Population":
        if result.cohort is None:
            raise NotApplicable("It needs the data, which were not loaded.")
        cohort, classes = everyone(result), result.explainer.fits[0].fitted.classes
        units = cohort.independent_groups
        folds = fold_numbers(units, FOLDS, cohort.labels)
        explained = {e.before.digest for e in result}
        is_explained = np.array([scan.digest in explained for scan in cohort])
        is_class = np.array([label in classes for label in cohort.labels])
        has_label = is_class if classes else np.isfinite(numbers(cohort))
        if not has_label.any():
            raise NotApplicable("It needs the true labels.")
        width = len(_features(changes, cohort[0]))
        rows = _sampled(has_label, is_explained, max(100, min(MOST_SCANS, MOST_VALUES // width)))
        return cls(
            cohort.subset(cohort[i] for i in rows),
            _nuisances(cohort).iloc[rows].reset_index(drop=True),
            pd.factorize(np.array(units)[rows])[0],
            np.array(folds)[rows],
            {scan.digest: fold for scan, fold in zip(cohort, folds, strict=True)},
            is_explained[rows],
            not classes,
            changes,
        )

    def require_nuisances(self) -> None:
        if all(name in NOT_JUDGED for name, _ in self.known_nuisances()):
            raise NotApplicable(
                f"It needs the motion or the site of {FEWEST_UNITS} or more people; add columns "
                "such as mean_fd and site."
            )

    def known_nuisances(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each that varies among enough people, and a mask of the scans for which it is known."""
        for name, values in self.nuisances.items():
            is_known = values.notna().to_numpy()
            if values.nunique() > 1 and len(set(self.units[is_known])) >= FEWEST_UNITS:
                yield str(name), is_known

    def count_people(self, rows: np.ndarray) -> int:
        return len(set(np.array(self.scans.participants)[rows]))

    @cached_property
    def label_basis(self) -> np.ndarray:
        """(scans, k): a column for each class or, for a number, a cubic in it and in its rank."""
        if not self.is_numeric:
            return pd.get_dummies(self.scans.labels).to_numpy(float)
        labels = pd.Series(numbers(self.scans))
        standard = (labels - labels.mean()) / (labels.std() or 1)
        return np.c_[np.vander(labels.rank(pct=True) - 0.5, 4), standard]

    @cached_property
    def features(self) -> torch.Tensor:
        """(scans, features), centred, and 0 where not measured."""
        x = np.stack([_features(self.changes, scan) for scan in self.scans]).astype(np.float32)
        x -= mean_of_known(x)
        return torch.from_numpy(x).nan_to_num_()

    @cached_property
    def gram(self) -> np.ndarray:
        return product(self.features, self.features.T).double().numpy()

    def products_with(self, edits: Sequence[Explanation]) -> np.ndarray:
        """(edits, scans): of each edit's change in the features with each scan's features."""
        in_source = [e.in_source() for e in edits]
        moves = [
            _features(self.changes, e.after) - _features(self.changes, e.before) for e in in_source
        ]
        x = torch.from_numpy(np.stack(moves)).float().nan_to_num_()
        return product(x, self.features.T).double().numpy()

    def smoothers(
        self, rows: np.ndarray, basis: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each fold, the masked scans outside it, and their `ridge_smoother`."""
        for fold in np.unique(self.folds):
            if len(others := np.flatnonzero(rows & (self.folds != fold))):
                gram = self.gram[np.ix_(others, others)]
                yield int(fold), others, ridge_smoother(gram, basis[others])


def _features(changes: Changes, scan: Scan) -> np.ndarray:
    """Those that the edits mainly change."""
    return changes.fields[changes.main_family].measure(scan.drawn_from or scan)


def _sampled(usable: np.ndarray, is_explained: np.ndarray, most: int) -> list[int]:
    """Positions. The explained get half of the places if they need them."""
    explained, others = (
        np.flatnonzero(usable & side).tolist() for side in (is_explained, ~is_explained)
    )
    explained = subsample(explained, max(most // 2, most - len(others)))
    return sorted(explained + subsample(others, most - len(explained)))


def _nuisances(cohort: Cohort) -> pd.DataFrame:
    """With a scanner beside the site, and without the label or a length that the design sets."""
    table, roles = covariates(cohort), cohort.roles
    for column in roles.columns("site", "scanner")[1:]:
        table[column] = [group_key(scan.info.get(column, "")) or None for scan in cohort]
    left_out = [roles.label, roles.by_column.get(roles.label or "")]
    if _has_lengths_by_design(cohort):
        left_out.append("length")
    return table.drop(columns=left_out, errors="ignore")


def _has_lengths_by_design(cohort: Cohort) -> bool:
    """Whether scans are blocks of runs, or of tasks that everyone did for their fixed time."""
    labels_of_run, labels_of_person = defaultdict(set), defaultdict(set)
    for scan in cohort:
        labels_of_run[scan.participant, scan.run or scan.name].add(scan.label)
        labels_of_person[scan.participant].add(scan.label)
    if any(len(labels) > 1 for labels in labels_of_run.values()):
        return True
    is_within_people = np.mean([len(labels) > 1 for labels in labels_of_person.values()]) > 0.5
    lengths = pd.Series([scan.frames + scan.removed_frames for scan in cohort])
    usual = lengths.groupby(np.array(cohort.labels, str)).transform("median")
    return bool(is_within_people and (lengths == usual).mean() > 0.8)
