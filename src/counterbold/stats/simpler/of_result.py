"""From a result to its simpler maps, which are stored among its checks."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from counterbold.data.columns.spellings import exact_number
from counterbold.explain.explainer import Result
from counterbold.features.pooling import mean_of_known
from counterbold.stats.changes import Changes
from counterbold.stats.simpler.maps import SimplerMaps
from counterbold.stats.simpler.sample import Sample
from counterbold.stats.simpler.weights import model_weights
from counterbold.store import fingerprint

FEWEST_PEOPLE = 3  # with fewer, the group difference is taken over scans


def simpler_maps_of(result: Result, changes: Changes, family: str) -> SimplerMaps:
    """Compute the maps of a family of features, unless the result's checks already hold them.

    changes: of the result, in which some scan flipped.
    """
    name = f"simpler-{family}-{fingerprint(changes.features.contrast)}"
    record = result.checks.get(name, lambda: _compute(result, changes, family).to_record())
    return SimplerMaps.from_record(record)


def _compute(result: Result, changes: Changes, family: str) -> SimplerMaps:
    classes = sorted({name for direction in changes.directions for name in direction})
    sample = Sample.of(result, changes.features[family], classes)
    weights = model_weights(result, sample, changes.features[family])
    people = [scan.participant for scan in sample.scans]
    n_people = len(set(people))
    units = people if n_people >= FEWEST_PEOPLE else [scan.name for scan in sample.scans]
    if sample.is_of_regressor:
        counts, means, variances = _correlations_with_label(sample, units)
    else:
        counts, means, variances = _class_moments(sample, units)
    covariances, deviations = _covariances(sample.x, sample.scores)
    return SimplerMaps(
        family=family,
        classes=classes,
        n_scans=len(people),
        n_people=n_people,
        has_training_scans=sample.has_training_scans,
        is_within_person=len({(scan.participant, scan.label) for scan in sample.scans}) > n_people,
        **weights._asdict(),
        people=_count_units(sample.x, people),
        deviations=deviations,
        covariances=covariances,
        score_covariances=np.cov(sample.scores.T, bias=True),
        counts=counts,
        means=means,
        variances=variances,
    )


def _covariances(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the (columns of y, features) covariances and the features' SDs, leaving out x's gaps."""
    counts = (~np.isnan(x)).sum(0)
    centred_x = torch.from_numpy(x - mean_of_known(x)).nan_to_num_()
    products = torch.from_numpy(y - y.mean(0)).float().T @ centred_x
    squares = centred_x.square_().sum(0)
    with np.errstate(invalid="ignore"):
        covariances, variances = products.numpy() / counts, squares.numpy() / counts
    return covariances.astype(np.float32), np.sqrt(variances, dtype=np.float32)


def _rows_by_unit(units: Sequence[str]) -> list[list[int]]:
    rows = defaultdict(list)
    for row, unit in enumerate(units):
        rows[unit].append(row)
    return list(rows.values())


def _count_units(x: np.ndarray, units: Sequence[str]) -> np.ndarray:
    """Count, for each feature, the units (such as people) in which it was measured."""
    is_measured = ~np.isnan(x)
    counts = np.zeros(x.shape[1], np.int16)
    for rows in _rows_by_unit(units):
        counts += is_measured[rows].any(0)
    return counts


def _class_moments(sample: Sample, units: Sequence[str]) -> tuple[np.ndarray, ...]:
    """Count the units of each true class, and give the mean and variance of their means."""
    shape = len(sample.classes), sample.x.shape[1]
    counts = np.zeros(shape, np.int16)
    means, variances = np.zeros((2, *shape), np.float32)
    labels = np.array([scan.label for scan in sample.scans], object)
    for k, name in enumerate(sample.classes):
        in_class = np.flatnonzero(labels == name)
        if not len(in_class):
            continue
        rows_by_unit = _rows_by_unit([units[row] for row in in_class.tolist()])
        x = np.stack([mean_of_known(sample.x[in_class[rows]]) for rows in rows_by_unit])
        counts[k] = (~np.isnan(x)).sum(0)
        means[k] = mean_of_known(x)
        variances[k] = mean_of_known(np.square(x - means[k]))
    return counts, means, variances


def _correlations_with_label(sample: Sample, units: Sequence[str]) -> tuple[np.ndarray, ...]:
    """Count the labelled units, and correlate each feature with the label over their scans."""
    numbers = [exact_number(scan.label or "") for scan in sample.scans]
    labelled = [row for row, number in enumerate(numbers) if number is not None]
    x = sample.x[labelled]
    counts = _count_units(x, [units[row] for row in labelled])
    r = np.full(x.shape[1], np.nan, np.float32)
    if labelled:
        y = np.array([[numbers[row]] for row in labelled], float)
        covariances, deviations = _covariances(x, y)
        with np.errstate(divide="ignore", invalid="ignore"):
            r[:] = (covariances[0] / (deviations * y.std())).clip(-1, 1)
    return counts[None], r[None], np.zeros((0, 0), np.float32)
