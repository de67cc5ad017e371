"""Which scans are one person's, where nothing says so: connectome fingerprinting.

A person's scans depart from the cohort's mean in the same way (Finn et al., 2015). So do those of
a class or a site, so what many scans share is taken out first. docs/benchmarks.md has the rates at
which this finds repeated scans, and joins different people.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from counterbold.data.columns.spellings import exact_number
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample

Grouping = Sequence[str | None]  # a value for each scan

FEWEST_PEOPLE = 8  # fewer do not show how alike different people are
FEWEST_IN_GROUP = 3  # for its mean to be taken out
MOST_NUMBERS_AS_CLASSES = 10
MOST_REGIONS, MOST_FEATURES = 200, 4096
MOST_COMPONENTS, SCANS_PER_COMPONENT = 20, 10
SAMPLE = 1000  # scans, to measure what many share
BLOCK = 512  # rows of the matrix of correlations at a time
LEAST_T = 2.5  # of a match's products over the features
MAD_TO_SD = 1.4826


class Evidence(NamedTuple):
    """One way for a cohort to show that it holds repeated scans."""

    margin: float  # in z, above the best match that chance gives in the whole cohort
    share: float  # of the people, who must have a match by that margin
    fewest: int  # their least number


# Real cohorts have heavier tails than chance, so a lone pair must stand out further than many.
EVIDENCE = (Evidence(0.0, 0.4, 6), Evidence(2.0, 0.1, 6), Evidence(5.0, 0.0, 2))


def apparent_people(
    scans: Sequence[Scan], places: Sequence[Grouping], families: Sequence[str]
) -> list[str]:
    """For each scan, the first participant among those who seem to be the same person.

    places: the sites, the scanners and the like.
    families: one per scan. Relatives are alike too, and are kept together without being joined.
    """
    people, labels = [scan.participant for scan in scans], [scan.label for scan in scans]
    if len(set(people)) < FEWEST_PEOPLE or scans[0].missing.size < 3:
        return people
    groupings = places if _are_measurements(labels) else [labels, *places]
    return _with_matches_joined(_individual_part(_features(scans), groupings), people, families)


def _with_matches_joined(
    fingerprints: np.ndarray, people: list[str], families: Sequence[str]
) -> list[str]:
    """Join those who are each other's best match, and repeat with the means of the joined."""
    family_of, needed_margin = dict(zip(people, families, strict=True)), None
    while len(names := list(dict.fromkeys(people))) >= FEWEST_PEOPLE:
        family_numbers = _numbered([family_of[name] for name in names])
        matches, margins = _best_matches(_sums(fingerprints, people), family_numbers)
        if needed_margin is None:
            needed_margin = _needed_margin(margins)
        earlier_name = {
            names[i]: names[match]
            for i, match in enumerate(matches)
            if match < i and matches[match] == i and margins[i] > needed_margin
        }
        if not earlier_name:
            break
        people = [earlier_name.get(person, person) for person in people]
    return people


def _needed_margin(margins: np.ndarray) -> float:
    for margin, share, fewest in EVIDENCE:
        if (margins > margin).sum() >= max(share * len(margins), fewest):
            return margin
    return np.inf


def _are_measurements(labels: Grouping) -> bool:
    """Many numbers that do not count classes. Scans that share one may well share their person."""
    numbers = {exact_number(label) for label in labels if label is not None}
    if None in numbers or len(numbers) <= MOST_NUMBERS_AS_CLASSES:
        return False
    return not numbers <= set(range(len(numbers) + 1))


def _features(scans: Sequence[Scan]) -> np.ndarray:
    """(scans, features): connections in Fisher z, or a map's elements; NaN where missing."""
    kind = scans[0].kind
    if not kind.has_time:
        elements = np.array(subsample(range(scans[0].encoded.size), MOST_FEATURES))
        return np.stack([kind.encode(scan.with_gaps[None])[0, 0, elements] for scan in scans])
    regions = np.array(subsample(range(scans[0].missing.size), MOST_REGIONS))
    rows, columns = np.triu_indices(len(regions), 1)
    edges = np.array(subsample(range(len(rows)), MOST_FEATURES), int)
    rows, columns = rows[edges], columns[edges]
    features = np.empty((len(scans), len(edges)), np.float32)
    for i, scan in enumerate(scans):
        series = scan.array[~scan.censored][:, regions].T
        series = _unit_rows(series - series.mean(1, keepdims=True))
        series[scan.missing[regions]] = np.nan
        features[i] = np.arctanh((series @ series.T)[rows, columns].clip(-0.99, 0.99))
    return features


def _individual_part(features: np.ndarray, groupings: Sequence[Grouping]) -> np.ndarray:
    """Without the groups' means, and with no component stronger than a few scans could make it."""
    is_measured = np.isfinite(features)
    x, everyone = np.where(is_measured, features, 0), [None] * len(features)
    for values in (everyone, *groupings):
        numbers = _numbered(values)
        for number in np.flatnonzero(np.bincount(numbers) >= FEWEST_IN_GROUP):
            rows = numbers == number
            mean = x[rows].sum(0) / is_measured[rows].sum(0, dtype=np.float32).clip(min=1)
            x[rows] -= np.where(is_measured[rows], mean, 0)
    x = _unit_rows(_unit_rows(x.T).T)  # each feature counts alike, and then each scan
    count = min(len(x) // SCANS_PER_COMPONENT, x.shape[1] // 4, MOST_COMPONENTS)
    return _unit_rows(_flattened(x, count))


def _flattened(x: np.ndarray, count: int) -> np.ndarray:
    """Shrink the leading principal components to the variance of the next."""
    sample = x[subsample(range(len(x)), SAMPLE)]
    variances, scores = np.linalg.eigh(sample @ sample.T)
    floor = max(variances[-count - 1], 0)
    leading = variances > floor
    components = _unit_rows(scores[:, leading].T @ sample)
    excess = (1 - np.sqrt(floor / variances[leading])).astype(x.dtype)
    return x - (x @ components.T * excess) @ components


def _best_matches(fingerprints: np.ndarray, families: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's most similar row of another family, and its z above the highest that chance gives.

    A row's correlations with the others have the spread of 1 / spread² independent features.
    """
    x, n = _unit_rows(fingerprints), len(fingerprints)
    matches, highest, spreads = np.zeros(n, int), np.zeros(n), np.zeros(n)
    for start in range(0, n, BLOCK):
        rows = slice(start, start + BLOCK)
        r = x[rows] @ x.T
        sample = r[:, :: 1 + n // SAMPLE]
        deviations = np.abs(sample - np.median(sample, 1, keepdims=True))
        spreads[rows] = MAD_TO_SD * np.median(deviations, 1)
        r[families[rows, None] == families] = 0
        matches[rows], highest[rows] = r.argmax(1), r.max(1)
    spreads = spreads.clip(min=max(np.median(spreads), x.shape[1] ** -0.5))
    freedom = (np.maximum(spreads, spreads[matches]) ** -2 - 1).clip(min=0)
    z = np.sqrt(-freedom * np.log1p(-np.square(highest.clip(0, 0.9999))))
    by_chance = NormalDist().inv_cdf(1 - 2 / (n * (n - 1)))
    return matches, np.where(_rest_on_many_features(x, matches), z - by_chance, -np.inf)


def _rest_on_many_features(x: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """For each row and its match. Two sparse maps correlate highly if they share one element."""
    products = x * x[matches]
    return products.sum(1) > LEAST_T * np.linalg.norm(products, axis=1)


def _numbered(values: Grouping) -> np.ndarray:
    """From 0, in the order of first appearance."""
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def _sums(x: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    sums = np.zeros((len(set(groups)), x.shape[1]), x.dtype)
    for number, row in zip(_numbered(groups), x, strict=True):
        sums[number] += row
    return sums


def _unit_rows(x: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.where(lengths > 0, lengths, 1)
