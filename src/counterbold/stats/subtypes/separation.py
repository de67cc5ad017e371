"""Whether points fall into separate clusters, or are one population that was cut into pieces.

Points are (people, factors), in units of each factor's noise. Labels are (people,), from 0.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import scipy

TREE_POINTS = 500  # at most so many are clustered hierarchically, or drawn for the null
K_MEANS_STEPS = 5
NULL_DRAWS = 199
SPLITS = 20  # into halves


def cluster(points: np.ndarray, count: int, fewest: int) -> np.ndarray | None:
    """Label `count` clusters by k-means, from Ward's. None if any has under `fewest` points."""
    centres = _ward_centres(points[:: -(-len(points) // TREE_POINTS)], count, fewest)
    if centres is None:
        return None
    for _ in range(K_MEANS_STEPS):
        labels = scipy.spatial.distance.cdist(points, centres).argmin(1)
        if np.bincount(labels, minlength=count).min() < fewest:
            return None
        centres = centres_of(points, labels)
    return labels


def _ward_centres(points: np.ndarray, count: int, fewest: int) -> np.ndarray | None:
    """Outliers form small clusters, so the tree is cut lower until there are enough large ones."""
    if len(points) < count * fewest:
        return None
    tree = scipy.cluster.hierarchy.linkage(points, "ward")
    for cut in range(count, 2 * count + 1):
        labels = scipy.cluster.hierarchy.fcluster(tree, cut, "maxclust")
        large = np.flatnonzero(np.bincount(labels) >= fewest)
        if len(large) == count:
            return np.stack([points[labels == label].mean(0) for label in large])
    return None


def centres_of(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(clusters, factors): the mean of each cluster."""
    return np.stack([points[labels == label].mean(0) for label in range(labels.max() + 1)])


def separation(points: np.ndarray, labels: np.ndarray) -> float:
    """Measure how far apart the closest two clusters are, in their standard deviations.

    This is Ashman's D, |μ₁ − μ₂| / √((σ₁² + σ₂²) / 2), on the line through the two centres. Cutting
    one population in two gives 2.7 if it is Gaussian or exponential, and 3.5 if it is uniform.
    """
    centres = centres_of(points, labels)

    def of_pair(a: int, b: int) -> float:
        axis = centres[a] - centres[b]
        variances = [(points[labels == label] @ axis).var(ddof=1) for label in (a, b)]
        return float(axis @ axis / np.sqrt(max(np.mean(variances), 1e-12)))

    return min(of_pair(a, b) for a, b in combinations(range(len(centres)), 2))


def p_value(
    points: np.ndarray, labels: np.ndarray, independent: int, fewest: int, rng: np.random.Generator
) -> float:
    """Test the separation against one flat population, the easiest kind to cut into clusters.

    The null is uniform along the points' principal axes, with their variances, and is clustered in
    the same way. independent: how many of the points are unrelated to each other.
    """
    observed = separation(points, labels)
    spreads = np.linalg.svd(points - points.mean(0), compute_uv=False)
    as_large = 0
    for _ in range(NULL_DRAWS):
        drawn = rng.random((min(independent, TREE_POINTS), len(spreads))) * spreads
        drawn_labels = cluster(drawn, labels.max() + 1, fewest)
        if drawn_labels is not None and separation(drawn, drawn_labels) >= observed:
            as_large += 1
    return (as_large + 1) / (NULL_DRAWS + 1)


def agreement_of_halves(
    points: np.ndarray, count: int, families: np.ndarray, rng: np.random.Generator
) -> float:
    """Cluster two halves of the people apart, and compare how their centres divide everyone.

    Returns the median adjusted Rand index over random splits. families: (people,), kept together.
    """
    from sklearn.metrics import adjusted_rand_score

    def labellings(is_first: np.ndarray) -> Iterator[np.ndarray]:
        for half in points[is_first], points[~is_first]:
            if (labels := cluster(half, count, fewest=2)) is not None:
                yield scipy.spatial.distance.cdist(points, centres_of(half, labels)).argmin(1)

    names = np.unique(families)
    agreements = []
    for _ in range(SPLITS):
        both = list(labellings(np.isin(families, rng.permutation(names)[::2])))
        agreements.append(adjusted_rand_score(*both) if len(both) == 2 else 0.0)
    return float(np.median(agreements))
