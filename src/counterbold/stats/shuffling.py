"""Shuffled labels to retrain a model on, which keep their ties to nuisances and relatives."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.differences.design import Design
from counterbold.differences.nuisances import Adjust, Nuisances, number
from counterbold.differences.regression import centre_within
from counterbold.differences.units import PermutationUnits, members_of, with_labels
from counterbold.errors import InputError

SHUFFLES = 32  # to choose the one that is least like the true labels
SUBCLASSES = 5  # of one stratum, at most
FEWEST_IN_SUBCLASS = 12  # families


def with_shuffled_labels(
    cohort: Cohort, classes: Sequence[str], adjust: Adjust, rng: np.random.Generator
) -> Cohort:
    """Shuffle whole labels among families for whom the nuisances predict a similar one.

    Only scans of these classes are returned or, if there are none, those labelled with a number.

    Any one shuffle of n labels correlates with them by about 1/√n. That is enough to teach a model
    a strong effect, so the least correlated of several shuffles is used.
    """
    cohort = with_labels(cohort, classes or None)
    nuisances = Nuisances.of(cohort, adjust)
    units = PermutationUnits.of(cohort, nuisances=nuisances)
    if not units.can_shuffle:
        raise InputError("The training scans have no labels that could be shuffled.")
    design = Design.of(units, nuisances.table(units.all_scans))
    if classes:
        labels = pd.get_dummies(units.labels).to_numpy(float)
    else:
        labels = np.array([[number(label)] for label in units.labels])
    subclasses = _subclasses(design, labels)
    true_labels = centre_within(labels, pd.factorize(subclasses)[0])
    shuffles = (units.donors(subclasses, 1, rng)[0] for _ in range(SHUFFLES))
    donors = min(shuffles, key=lambda rows: float(np.linalg.norm(true_labels.T @ labels[rows])))
    return cohort.subset(
        replace(scan, label=units.scans[donor][0].label)
        for scans, donor in zip(units.scans, donors, strict=True)
        for scan in scans
    )


def _subclasses(design: Design, labels: np.ndarray) -> np.ndarray:
    """(units,): each stratum, divided by the label that the nuisances predict.

    labels: (units, columns). Within a subclass, a label is about as likely to be anyone's.
    """
    strata, basis = design.units.strata, design.basis
    if not basis.shape[1]:
        return strata
    labels = centre_within(labels, strata)
    y = labels @ np.linalg.svd(basis.T @ labels)[2][0]  # the contrast that is predicted best
    # Predicted from the others alone, or the subclasses would follow the label by chance.
    leverage = np.square(basis).sum(1)
    predicted = (basis @ (basis.T @ y) - leverage * y) / (1 - leverage).clip(min=0.1)
    subclasses = strata * SUBCLASSES
    for rows in members_of(strata):
        families = len(set(design.units.families[rows]))
        count = np.clip(families // FEWEST_IN_SUBCLASS, 1, SUBCLASSES)
        ranks = predicted[rows].argsort(kind="stable").argsort()
        subclasses[rows] += ranks * count // len(rows)
    return subclasses
