"""Control: do a counterfactual's overall statistics lie among those of real scans?"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from counterbold.controls.context import SAMPLE_IN_WORDS, ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import Verdict
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Volume
from counterbold.data.explanation import Explanation
from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.data.windows import crop_or_pad
from counterbold.errors import counted
from counterbold.evaluation.validity import matrix_fault
from counterbold.features.connectivity import correlations
from counterbold.features.pooling import mean_of_known
from counterbold.features.spectrum import centred, lagged_products, periodogram
from counterbold.stats.nulls import known_scans

MOST_DEVIATIONS = 4  # standard deviations from the real scans' mean
SLACK = 0.005  # further, for correlations and shares of power, which may hardly vary
MATRIX_SLACK = 0.03  # likewise, since graphs are often thresholded to one density
LEAST_SHARE = 0.8  # of the counterfactuals
REAL_SCANS = 100  # to compare with, over all target classes
FEWEST_REAL_SCANS = 20  # of each target class, if there are as many


def realism(context: ControlContext) -> Verdict:
    """Check that most counterfactuals are no outliers among real scans of their target class."""
    is_matrix = isinstance(context.flipped[0].kind, Matrix)
    if is_matrix and (failure := _verdict_on_invalid_matrices(context.flipped)):
        return failure
    cohort = known_scans(context.result)
    sample = [e.in_source() for e in context.sample]
    # None stands for a number, or for a class without real scans. Any scan is then compared.
    targets = [e.target if e.target in cohort.classes else None for e in sample]
    n_real = max(FEWEST_REAL_SCANS, REAL_SCANS // len(set(targets)))
    real_scans = {
        target: subsample([scan for scan in cohort if target in (None, scan.label)], n_real)
        for target in set(targets)
    }
    statistics = partial(_statistics, neighbours=_neighbouring_voxels(context.result.anatomy))
    ranges = {target: _usual_range(scans, statistics) for target, scans in real_scans.items()}
    is_realistic = []
    for explanation, target in zip(sample, targets, strict=True):
        centre, radius = ranges[target]
        is_outlying = abs(statistics(explanation.after) - centre) > radius
        is_realistic.append(not is_outlying.any())
    share = context.share(is_realistic)
    compared_with = "real scans" if None in targets else "real scans of the target class"
    sentence = (
        f"{share.count_text('counterfactual')} lay within the range of {compared_with}, in "
        f"{_name_statistics(sample)}."
    )
    if is_matrix:
        sentence = f"Every counterfactual was a valid matrix, and {sentence}"
    return Verdict.of(share.value >= LEAST_SHARE, sentence, share.value)


def _verdict_on_invalid_matrices(explanations: Sequence[Explanation]) -> Verdict | None:
    """Fail the control if even one counterfactual is no valid member of its measure."""
    faults = Counter(filter(None, map(matrix_fault, explanations)))
    if not faults:
        return None
    sentence = (
        f"The matrix was not valid in {faults.total():,} of "
        f"{counted(len(explanations), 'counterfactual')}; most often it was "
        f"{faults.most_common(1)[0][0]}."
    )
    return Verdict.of(False, sentence, 1 - faults.total() / len(explanations))


def temporal_statistics(x: np.ndarray, censored: np.ndarray | None = None) -> list[float]:
    """Measure the share of power in each quarter of the spectrum, and autocorrelations to lag 3.

    x: (frames, regions). censored: (frames,). The seven figures are pooled over the regions.
    """
    measured = torch.ones(len(x), dtype=torch.bool) if censored is None else torch.tensor(~censored)
    series, measured = centred(torch.tensor(x), measured)
    z = torch.nn.functional.normalize(series, dim=0)
    power = periodogram(z, measured).sum(1)
    bands = [band.sum() / power.sum() for band in power.tensor_split(4)]
    products = lagged_products(z, measured).mean(1)
    autocorrelations = crop_or_pad(products[1:, None] / products[0], 3)[:, 0]
    return [float(figure) for figure in (*bands, *autocorrelations)]


def _usual_range(
    scans: Sequence[Scan], describe: Callable[[Scan], list[float]]
) -> tuple[np.ndarray, np.ndarray]:
    """Give each statistic's mean over real scans, and how far from it a realistic one may lie."""
    statistics = np.array([describe(scan) for scan in scans])
    centre = mean_of_known(statistics)
    radius = MOST_DEVIATIONS * np.sqrt(mean_of_known((statistics - centre) ** 2))
    if scans[0].kind.has_time:
        radius += SLACK
    elif scans[0].kind.has_connections:
        radius += MATRIX_SLACK
    return centre, radius


def _neighbouring_voxels(anatomy: Anatomy) -> list[np.ndarray]:
    """List the elements that lie side by side along each axis of a volume, as (2, pairs)."""
    volumes = [part for part in anatomy.parts if isinstance(part, Volume)]
    if not (anatomy.is_dense and volumes):
        return []
    neighbours = []
    for axis in range(3):
        labels = np.moveaxis(volumes[0].labels, axis, 0)  # an element's position, from 1
        pairs = np.stack([labels[:-1].ravel(), labels[1:].ravel()])
        neighbours.append(pairs[:, (pairs > 0).all(0)] - 1)
    return [pairs for pairs in neighbours if pairs.size]


def _map_statistics(scan: Scan, neighbours: list[np.ndarray]) -> list[float]:
    """Give its level, spread and roughness. That of voxels is along each axis, over the spread."""
    measured = scan.array[scan.valid]
    spread = measured.std()
    values = scan.with_gaps.ravel()
    if not neighbours:
        return [measured.mean(), spread, float(np.nanstd(np.diff(values)))]
    steps = (values[first] - values[second] for first, second in neighbours)
    roughness = [float(np.sqrt(mean_of_known(step**2)) / spread) for step in steps]
    return [measured.mean(), spread, *roughness]


def _statistics(scan: Scan, neighbours: list[np.ndarray]) -> list[float]:
    """Describe a scan in a few figures, with NaN for any that cannot be measured."""
    if isinstance(scan.kind, Matrix):
        return _matrix_statistics(scan, scan.kind)
    if not scan.kind.has_connections:
        return _map_statistics(scan, neighbours)
    in_time = temporal_statistics(scan.array[:, ~scan.missing], scan.censored)
    if scan.unplaced_frames:
        in_time = [np.nan] * len(in_time)
    connections = correlations(scan)
    return [*in_time, float(connections.mean()), float(connections.square().mean().sqrt())]


def _matrix_statistics(scan: Scan, kind: Matrix) -> list[float]:
    """Give the log of the connections' RMS and, in that unit, their level and structure."""
    is_there = ~scan.missing
    matrix = kind.square(scan.array)[np.ix_(is_there, is_there)].astype(float)
    variances = matrix.diagonal().copy()
    np.fill_diagonal(matrix, 0)
    n_entries = matrix.size - len(matrix)
    rms = np.sqrt(np.square(matrix).sum() / n_entries) or 1e-30
    matrix /= rms
    strengths = matrix.sum(1) / (len(matrix) - 1)
    triangles = ((matrix @ matrix) * matrix).sum() / n_entries**1.5  # Σλ³ / (Σλ²)^1.5
    statistics = [np.log(rms), strengths.mean(), strengths.std(), triangles]
    if kind.measure == "weights":
        statistics.append(np.count_nonzero(matrix) / n_entries)
    if kind.edits_diagonal:
        statistics.append(variances.mean() / rms)
    return statistics


def _name_statistics(sample: Sequence[Explanation]) -> str:
    kind = sample[0].kind
    if kind.has_time and all(e.unplaced_frames for e in sample):
        return "overall connectivity"
    return _statistics_of_kind(kind)


def _statistics_of_kind(kind: Kind) -> str:
    if not kind.has_connections:
        return "mean, spread and roughness"
    if not kind.has_time:
        return "the connections' size, mean and structure"
    return "power spectrum, autocorrelation and overall connectivity"


def describe_realism(terms: StudyTerms) -> Description:
    """Put `realism` into words."""
    real_scans = "real scans" if terms.is_regressor else "real scans of the target class"
    done = (
        f"The counterfactuals of {SAMPLE_IN_WORDS} were compared with {real_scans}, in "
        f"{_statistics_of_kind(terms.kind)}."
    )
    passes = (
        f"At least {LEAST_SHARE:.0%} must lie within about {MOST_DEVIATIONS} standard deviations "
        "of the real scans' mean, in every one of these measures."
    )
    if isinstance(terms.kind, Matrix):
        passes += " Every counterfactual must also be a matrix that real data could give."
    return Description(done, passes)
