"""The held variables and the labels of the training scans, as numbers to regress on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from counterbold.data.cohort import Cohort
from counterbold.differences.nuisances import MEASURED, NONE, Nuisances
from counterbold.errors import InputError, did_you_mean, format_names, split_names
from counterbold.runtime.progress import say

FEWEST_PEOPLE = 8  # whose value is known; in a study of one person, runs
FEWEST_IN_CATEGORY = 3
MOST_CODES = 10  # a number with more values is a measurement


@dataclass(frozen=True)
class Variable:
    """A held variable in the training scans. Its arrays are zero where it is unknown."""

    name: str
    is_known: np.ndarray  # (scans,)
    targets: np.ndarray  # (scans, k): what its marks predict
    basis: np.ndarray  # (scans, k): enough columns to adjust for it
    categories: np.ndarray  # (scans,): for stratifying; the same for all if it is a measurement


def held_variables(names: Sequence[str], train: Cohort) -> list[Variable]:
    """Look the names up as `adjust` does. One that never varies marks nothing, and is left out."""
    groups = np.array(train.independent_groups)
    variables = []
    for name in split_names(",".join(map(str, names))):
        values = _column(name, train)
        if values is None:
            say(f"{name} is the same in all training scans, so there is nothing of it to hold.")
        else:
            variables.append(_variable(name, values, groups))
    return variables


def normal_scores(values: pd.Series) -> np.ndarray:
    """Replace numbers by the normal quantiles of their ranks, which blunts outliers."""
    return np.asarray(ndtri((values.rank().to_numpy() - 0.5) / values.count()))


def smooth_basis(values: pd.Series) -> np.ndarray:
    """Give (scans, 5) that follow any smooth function of a number: it, and its rank's cubic."""
    z_scores = (values - values.mean()) / (values.std() or 1)
    return np.c_[np.vander(values.rank(pct=True) - 0.5, 4), z_scores]


def _column(name: str, train: Cohort) -> pd.Series | None:
    """Tabulate a variable as numbers or categories, or give None if it is constant."""
    try:
        nuisances = Nuisances.of(train, (NONE, name.lower()))
    except InputError:
        nuisances = None
    if nuisances and nuisances.label and not nuisances.places:
        raise InputError(f"Cannot hold {name!r}: it is the label that the model predicts.")
    if nuisances is None or not (nuisances.places or nuisances.others):
        raise InputError(
            f"Cannot hold {name!r}: the training scans have no column with that name or role. "
            f"Choose from {format_names([*train.roles.by_column, *MEASURED], 30)}."
            + did_you_mean(name, [*train.roles.by_column, *MEASURED])
        )
    table = nuisances.table(train)
    if table.empty or table.iloc[:, 0].nunique() < 2:
        return None
    return table.iloc[:, 0]


def _variable(name: str, values: pd.Series, groups: np.ndarray) -> Variable:
    is_known = values.notna().to_numpy()
    n_known = len(set(groups[is_known]))
    if n_known < FEWEST_PEOPLE:
        raise InputError(
            f"Cannot hold {name!r}: it is known for {n_known} of the training people (in a study "
            f"of one person, runs), and learning what marks it takes {FEWEST_PEOPLE}."
        )
    sizes = pd.Series(groups).groupby(values, observed=True).nunique()
    is_common = sizes >= FEWEST_IN_CATEGORY
    is_coded = len(sizes) <= MOST_CODES and is_common.all()
    if pd.api.types.is_numeric_dtype(values) and not is_coded:
        targets = np.nan_to_num(normal_scores(values))[:, None]
        basis = np.nan_to_num(smooth_basis(values))
        return Variable(name, is_known, targets, basis, np.zeros(len(values), int))
    if not is_common.any():
        raise InputError(
            f"Cannot hold {name!r}: none of its values is shared by {FEWEST_IN_CATEGORY} training "
            "people, so what marks it cannot be learnt."
        )
    indicators = values.to_numpy(object)[:, None] == sizes.index[is_common].to_numpy(object)
    targets = indicators.astype(float)
    return Variable(name, is_known, targets, targets, pd.factorize(values)[0])
