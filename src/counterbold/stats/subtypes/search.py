"""The search for subtypes among the people of one direction.

An edit moves a factor or leaves it, so edits form clusters even in one population. People are
therefore clustered, and the clusters tested, on their original scans alone.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from counterbold.stats.subtypes import separation
from counterbold.stats.subtypes.adjusting import Adjuster

FEWEST_PEOPLE = 5  # in a subtype
MOST_SUBTYPES = 8  # in a direction
ALPHA = 0.01  # for each number of subtypes
LEAST_SEPARATION = 4.0  # a single population can reach 3.5, however many people there are
LEAST_AGREEMENT = 0.7  # between halves of the people
MOST_ALIKE = 0.9  # the cosine between two subtypes' mean edits
CLIPPED = 0.025  # the share of the people at each end of a factor who are drawn in
MOST_EXPLAINED = 0.4  # by the nuisances, of the variance in who belongs to a subtype


@dataclass(frozen=True)
class Subtypes:
    """The subtypes of one direction, and the evidence for them."""

    labels: list[int]  # for each person, from 0
    separation: float
    p: float
    agreement: float  # between halves of the people


class _Clusters(NamedTuple):
    points: np.ndarray  # (people, factors), adjusted
    labels: np.ndarray
    separation: float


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
    adjuster = Adjuster(nuisances)
    independent = len(set(families))
    for count in range(min(MOST_SUBTYPES, independent // FEWEST_PEOPLE), 1, -1):
        clusters = _adjusted_clusters(values, count, adjuster)
        if clusters is None or clusters.separation < LEAST_SEPARATION:
            continue
        points, labels, distance = clusters
        if not _differ_in_kind(separation.centres_of(moves, labels)):
            continue
        agreement = separation.agreement_of_halves(points, count, families, rng)
        if agreement < LEAST_AGREEMENT:
            continue
        p = separation.p_value(points, labels, independent, FEWEST_PEOPLE, rng)
        if p <= ALPHA:
            return Subtypes(labels.tolist(), distance, p, agreement)
    return None


def _adjusted_clusters(values: np.ndarray, count: int, adjuster: Adjuster) -> _Clusters | None:
    """Find the best separated clusters that the nuisances do not predict.

    Strong nuisances hide clusters, and clusters blur the estimate of weak nuisances. So it starts
    both with and without removing them, and then estimates them within the clusters.
    """
    candidates = []
    for start in values, adjuster.residuals(values):
        first_labels = separation.cluster(_clipped(start), count, FEWEST_PEOPLE)
        if first_labels is None:
            continue
        centres = separation.centres_of(start, first_labels)[first_labels]
        points = _clipped(centres + adjuster.residuals(values - centres))
        labels = separation.cluster(points, count, FEWEST_PEOPLE)
        if labels is not None and adjuster.explained(np.eye(count)[labels]).max() < MOST_EXPLAINED:
            candidates.append(_Clusters(points, labels, separation.separation(points, labels)))
    return max(candidates, key=lambda clusters: clusters.separation, default=None)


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
