"""How close edits come to the known answer of a simulation."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.errors import InputError, format_shape
from counterbold.evaluation.metrics import IDENTITY
from counterbold.features.connectivity import correlations
from counterbold.simulation.truth import Truth

SCORES = ("inside", "closed", "recovered")


def score(result: Iterable[Explanation] | Mapping[str, ArrayLike], truth: Truth) -> pd.DataFrame:
    """Score edits against the causes that `simulate` planted. Each score is 1 at best.

    Args:
        result: Explanations of simulated scans, by any method and of any classifier. Or a
            dictionary of edited arrays by their scan's name, from a method of your own.
        truth: What `simulate` returned with the cohort.

    Returns:
        A row for each edit. `inside` is the share of its energy in the scan's own cause; for a
        control, in any one cause. `closed` is how far the exact model's statistic ends from the
        median of the scan's class towards the other's. `recovered` is 1 − ‖edited − true‖² /
        ‖original − true‖², for cases with a true counterfactual. Only a scan that the model
        recognises, and that is edited towards the other class, has scores.

    Examples:
        >>> cohort, truth = cb.simulate("one_of_three", people=60, regions=12, frames=64)
        >>> cb.score(truth.counterfactuals, truth)[["inside", "recovered"]].min().round(2).tolist()
        [1.0, 1.0]
        >>> train, test = cohort.split()
        >>> result = cb.explainer().fit(train, truth.classifier()).explain(test)
        >>> len(cb.score(result, truth))
        12
    """
    scans = {scan.name: scan for scan in truth.planted_cohort}

    def simulated(name: str, original: np.ndarray | None = None) -> Scan:
        if name not in scans or not (original is None or _is_same(scans[name], original)):
            raise InputError(f"{name} is no scan of the simulation that this truth is from.")
        return scans[name]

    if isinstance(result, Mapping):
        rows = [
            {"scan": name, "label": simulated(name).label} | _scores(simulated(name), array, truth)
            for name, array in result.items()
        ]
        return pd.DataFrame(rows, columns=["scan", "label", *SCORES])
    rows = []
    for e in result:
        scan = simulated(e.scan, e.original)
        row = {name: getattr(e, name) for name in IDENTITY}
        if e.predicted == scan.label and e.target != scan.label:
            row |= _scores(scan, e.counterfactual, truth)
        rows.append(row)
    return pd.DataFrame(rows, columns=[*IDENTITY, *SCORES])


def _is_same(scan: Scan, array: np.ndarray) -> bool:
    """A scan that went through a file may have been rounded."""
    has_same_shape = scan.array.shape == array.shape
    return has_same_shape and np.allclose(scan.array, array, atol=1e-3, equal_nan=True)


def _scores(scan: Scan, array: ArrayLike, truth: Truth) -> dict[str, float]:
    values = np.array(array, np.float32)
    if values.shape != scan.array.shape:
        shapes = format_shape(values.shape), format_shape(scan.array.shape)
        raise InputError(f"The edit of {scan.name} is {shapes[0]}, and the scan is {shapes[1]}.")
    edited = replace(scan, source=values)
    return {
        "inside": _inside(scan, edited, truth),
        "closed": _closed(edited, truth),
        "recovered": _recovered(scan, edited, truth),
    }


def _inside(scan: Scan, edited: Scan, truth: Truth) -> float:
    energy = np.square(edited.encoded - scan.encoded, dtype=float)
    if not energy.sum() > 0:
        return 0.0
    shares = [_energy_by_frame(scan, energy, regions) / energy.sum() for regions in truth.sets]
    cause = truth.causes.get(scan.name)
    # With "exactly one", adding the other set is as right as removing the scan's own.
    if cause is not None and truth.rule != "exactly_one":
        return float(shares[cause.number][cause.frames or slice(None)].sum())
    burst = next(iter(truth.causes.values())).frames
    window = np.ones(len(energy) if burst is None else len(burst))
    return float(max(np.convolve(share, window, "valid").max() for share in shares))


def _energy_by_frame(scan: Scan, energy: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Add up (frames, elements) over the regions; in a matrix, over their rows."""
    is_outside = ~np.isin(np.arange(scan.missing.size), regions)
    return energy[:, ~scan.kind.elements_of(is_outside)].sum(1)


def _closed(edited: Scan, truth: Truth) -> float:
    start = truth.medians[str(edited.label)]
    goal = truth.medians["control" if edited.label == "case" else "case"]
    statistic = float(truth.statistic(torch.tensor(edited.array)[None])[0])
    return (statistic - start) / (goal - start)


def _recovered(scan: Scan, edited: Scan, truth: Truth) -> float:
    if scan.name not in truth.counterfactuals:
        return math.nan
    scans = scan, edited, replace(scan, source=truth.counterfactuals[scan.name])
    if truth.feature == "connections":
        before, after, true = (correlations(one).numpy() for one in scans)
    else:
        before, after, true = (one.encoded for one in scans)
    planted = float(np.square(before - true).sum())
    return 1 - float(np.square(after - true).sum()) / planted if planted else math.nan
