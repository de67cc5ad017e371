"""The search for subtypes among the people of one direction.

An edit moves a factor or leaves it, so edits form clusters even in one population. People are
therefore clustered, and the clusters tested, on their original scans alone.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from counterbold.stats.subtypes import separation

FEWEST_PEOPLE = 5  # in a subtype
MOST_SUBTYPES = 8  # in a direction
ALPHA = 0.01  # for each number of subtypes
LEAST_SEPARATION = 4.0  # a single population can reach 3.5, however many people there are
LEAST_AGREEMENT = 0.7  # between halves of the people
MOST_ALIKE = 0.9  # the cosine between two subtypes' mean edits
CLIPPED = 0.025  # the share of the people at each end of a factor who are drawn in
PENALTIES = np.logspace(-2, 4, 13)  # of the ridge regression on the nuisances


@dataclass(frozen=True)
class Subtypes:
    """The subtypes of one direction, and the evidence for them."""

    labels: list[int]  # for each person, from 0
    separation: float
    p: float
    agreement: float  # between halves of the people


def find_subtypes(
    values: np.ndarray,
    moves: np.ndarray,
    nuisances: np.ndarray,
    families: np.ndarray,
    rng: np.random.Generator,
) -> Subtypes | None:
    """Find the most subtypes that pass every check, or None if the people are of one kind.

    values, moves: (people, factors): the originals' values and the edits' changes, in spreads.
    nuisances: (people, terms), from `nuisance_terms`. families: (people,), who is related.
    """
    points = _clipped(values - _explained_by(nuisances, values))
    independent = len(set(families))
    for count in range(min(MOST_SUBTYPES, independent // FEWEST_PEOPLE), 1, -1):
        labels = separation.cluster(points, count, FEWEST_PEOPLE)
        if labels is None or not _differ_in_kind(separation.centres_of(moves, labels)):
            continue
        distance = separation.separation(points, labels)
        if distance < LEAST_SEPARATION:
            continue
        agreement = separation.agreement_of_halves(points, count, families, rng)
        if agreement < LEAST_AGREEMENT:
            continue
        p = separation.p_value(points, labels, independent, FEWEST_PEOPLE, rng)
        if p <= ALPHA:
            return Subtypes(labels.tolist(), distance, p, agreement)
    return None


def nuisance_terms(table: pd.DataFrame) -> pd.DataFrame:
    """Code each category as an indicator, and each measurement as its standard score and rank."""
    numbers = table.select_dtypes("number")
    numbers = pd.concat([numbers, numbers.rank()], axis=1, ignore_index=True)
    scores = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    categories = table.select_dtypes("category")
    indicators = [pd.get_dummies(column, dtype=float) for _, column in categories.items()]
    return pd.concat([scores, *indicators], axis=1, ignore_index=True)


def _explained_by(nuisances: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fit each factor by ridge regression, with the penalty that best predicts a left-out person.

    Least squares would take the mean of a site with few people for its effect, and blur them.
    """
    from sklearn.linear_model import RidgeCV

    if not nuisances.size:
        return np.zeros_like(values)
    ridge = RidgeCV(PENALTIES, alpha_per_target=True).fit(nuisances, values)
    return ridge.predict(nuisances).reshape(values.shape)


def _clipped(points: np.ndarray) -> np.ndarray:
    return points.clip(*np.quantile(points, [CLIPPED, 1 - CLIPPED], axis=0))


def _differ_in_kind(moves: np.ndarray) -> bool:
    """Whether the clusters' mean edits, (clusters, factors), are more than degrees of one edit.

    No two may point the same way, and there must be two that each need a move that the other
    does not: mild and severe cases of one cause never do.
    """
    directions = moves / np.linalg.norm(moves, axis=1, keepdims=True).clip(min=1e-12)
    if any(a @ b > MOST_ALIKE for a, b in combinations(directions, 2)):
        return False
    rises_and_falls = np.hstack([moves, -moves]).clip(min=0)
    return any(_exceeds(a, b) and _exceeds(b, a) for a, b in combinations(rises_and_falls, 2))


def _exceeds(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether some move is larger in `a` by a spread, and at least twice as large."""
    return bool(((a > b + 1) & (a > 2 * b)).any())
