"""How close explanations come to the known answer of a simulation."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from counterbold.data.explanation import Explanation
from counterbold.errors import InputError
from counterbold.features.connectivity import correlations
from counterbold.simulation.truth import Truth

IDENTITY = ("scan", "participant", "label", "predicted", "target", "status")
SCORES = ("inside", "closed", "recovered")


def score(result: Iterable[Explanation], truth: Truth) -> pd.DataFrame:
    """Score explanations against the causes that `simulate` planted.

    Args:
        result: Explanations of simulated scans, by any method and of any classifier.
        truth: What `simulate` returned with the cohort.

    Returns:
        A row for each explanation, with three scores, each of which is 1 at best. `inside` is the
        share of the edit's energy in the scan's own cause; for a control, in any one cause.
        `closed` is how far the exact model's statistic ends from the median of the predicted class
        towards the target's. `recovered` is 1 − ‖edited − true‖² / ‖original − true‖², of the
        correlations if the cause is a coupling; only a recognised case with a true counterfactual
        has it. A scan that needed no edit has no scores.

    Example:
        >>> cohort, truth = cb.simulate("one_of_three", people=60, regions=12, frames=64)
        >>> train, test = cohort.split()
        >>> result = cb.explainer().fit(train, truth.classifier()).explain(test)
        >>> bool(cb.score(result, truth).inside.mean() > 1 / 3)
        True
    """
    if truth.cohort is None:
        raise InputError(f"The effect {truth.effect!r} plants no cause to score against.")
    labels = {scan.name: scan.label for scan in truth.cohort}
    rows = []
    for e in result:
        if e.label is None or labels.get(e.scan) != e.label:
            raise InputError(f"{e.scan} is no {e.label} of the simulation that this truth is from.")
        row = {name: getattr(e, name) for name in IDENTITY}
        if e.status != "already_target":
            row |= {
                "inside": _inside(e, truth),
                "closed": _closed(e, truth),
                "recovered": _recovered(e, truth),
            }
        rows.append(row)
    return pd.DataFrame(rows, columns=[*IDENTITY, *SCORES])


def _inside(e: Explanation, truth: Truth) -> float:
    energy = np.square(e.kind.encode(e.difference[None])[0], dtype=float)
    if not energy.sum() > 0:
        return 0.0
    shares = [_energy_by_frame(e, energy, regions) / energy.sum() for regions in truth.sets]
    cause = truth.causes.get(e.scan)
    # With "exactly one", adding the other set is as right as removing the scan's own.
    if cause is not None and e.target == "control" and truth.rule != "exactly_one":
        return float(shares[cause.number][cause.frames or slice(None)].sum())
    burst = next(iter(truth.causes.values())).frames
    window = np.ones(len(energy) if burst is None else len(burst))
    return float(max(np.convolve(share, window, "valid").max() for share in shares))


def _energy_by_frame(e: Explanation, energy: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Add up (frames, elements) over the regions; in a matrix, over their rows."""
    is_outside = ~np.isin(np.arange(e.missing.size), regions)
    return energy[:, ~e.kind.elements_of(is_outside)].sum(1)


def _closed(e: Explanation, truth: Truth) -> float:
    if e.predicted not in truth.medians or e.target not in truth.medians:
        return math.nan
    start, goal = truth.medians[str(e.predicted)], truth.medians[str(e.target)]
    statistic = float(truth.statistic(torch.tensor(e.counterfactual)[None])[0])
    return (statistic - start) / (goal - start)


def _recovered(e: Explanation, truth: Truth) -> float:
    if e.scan not in truth.counterfactuals or e.predicted != "case":
        return math.nan
    scans = e.before, e.after, replace(e.before, source=truth.counterfactuals[e.scan])
    if truth.feature == "connections":
        original, edited, true = (correlations(scan).numpy() for scan in scans)
    else:
        original, edited, true = (scan.encoded for scan in scans)
    planted = float(np.square(original - true).sum())
    return 1 - float(np.square(edited - true).sum()) / planted if planted else math.nan
