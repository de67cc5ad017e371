"""How well the model does, how often its decision flipped, and how far the edits go.

The page, metrics.json, the command line and the controls all take their figures from here.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from counterbold.data.distances import proximity, sparsity
from counterbold.data.explanation import Explanation
from counterbold.evaluation import intervals
from counterbold.evaluation.intervals import Estimate
from counterbold.features.connectivity import correlations, measured_edges

IDENTITY = ("scan", "participant", "label", "predicted", "target", "status")
DISTANCES = ("proximity", "sparsity", "fc_proximity", "fc_sparsity")


def distances_of(e: Explanation) -> dict[str, float]:
    """Measure those `DISTANCES` that an edit has and, for a binary graph, `edges_flipped`."""
    distances = {"proximity": e.size.proximity, "sparsity": e.size.sparsity}
    if not e.kind.has_connections:
        return distances
    before, after = correlations(e.before), correlations(e.after)
    if getattr(e.kind, "measure", None) == "binary":
        distances["edges_flipped"] = int((before != after).sum())
    if e.missing.any():
        is_measured = measured_edges(e.before)
        before, after = before[is_measured], after[is_measured]
    std = (before - before.mean()).square().mean().sqrt()
    return distances | {
        "fc_proximity": proximity(after - before),
        "fc_sparsity": sparsity(after - before, std),
    }


def distance_table(
    explanations: Sequence[Explanation], distances: Sequence[dict[str, Any]]
) -> pd.DataFrame:
    """Tabulate each explanation's classes, status and `distances_of`. `evaluate` adds the judge."""
    rows = [
        {name: getattr(e, name) for name in IDENTITY} | of_edit
        for e, of_edit in zip(explanations, distances, strict=True)
    ]
    table = pd.DataFrame(rows, columns=[*IDENTITY, *DISTANCES])
    if any(e.source_original is not None for e in explanations):
        table["survives"] = pd.Series([e.survives for e in explanations], dtype=float)
    if rows and "edges_flipped" in rows[0]:
        table["edges_flipped"] = [row["edges_flipped"] for row in rows]
    table.attrs["classes"] = list(explanations[0].scores) if explanations else []
    return table


def units(table: pd.DataFrame) -> pd.Series:
    """Name each row's independent unit: its family, its person, or one person's run."""
    return table.unit if "unit" in table else table.participant


def is_held_out(table: pd.DataFrame) -> bool:
    """Tell whether the model is known to have seen none of these people, nor their relatives."""
    return "trained_on" not in table or bool((table.trained_on == 0).all())


def is_of_regressor(table: pd.DataFrame) -> bool:
    """Tell whether a table from `evaluate` has numbers, not classes, as its targets."""
    return pd.api.types.is_numeric_dtype(table.target)


def labelled_scans(table: pd.DataFrame) -> pd.DataFrame:
    """Select one row for each scan whose label is a class of the model, or a regressor's number."""
    scans = table.drop_duplicates("scan")
    if is_of_regressor(table):
        labels = pd.to_numeric(scans.label, errors="coerce")
        return scans.assign(label=labels)[labels.abs() < math.inf]
    classes = table.attrs.get("classes") or {*table.predicted.dropna(), *table.target}
    return scans[scans.label.isin(classes)]


def balanced_accuracy(scans: pd.DataFrame, column: str = "predicted") -> Estimate:
    """Estimate it for a column of answers in `labelled_scans`. No answer counts as a wrong one."""
    return intervals.share(scans.label == scans[column], units(scans), scans.label)


def _absolute_error(scans: pd.DataFrame, predicted: pd.Series | float) -> Estimate:
    """The mean error over `labelled_scans`. One without an answer is given the median label."""
    guesses = pd.Series(predicted, scans.index, dtype=float).fillna(scans.label.median())
    return _mean_size((scans.label - guesses).abs(), units(scans))


def _mean_size(sizes: pd.Series, groups: pd.Series) -> Estimate:
    """The mean of what cannot be negative, with an interval that is not either."""
    mean = intervals.mean(sizes, groups)
    return replace(mean, low=0.0) if mean.low < 0 else mean


def _label_correlation(scans: pd.DataFrame, column: str = "predicted") -> Estimate:
    """The correlation over `labelled_scans`. One without an answer is given the median label."""
    guesses = scans[column].astype(float).fillna(scans.label.median())
    return intervals.correlation(scans.label, guesses, units(scans))


def accuracy_estimates(table: pd.DataFrame) -> dict[str, Estimate]:
    """Estimate a classifier's balanced accuracy, or a regressor's errors and correlation."""
    scans = labelled_scans(table)
    if not is_of_regressor(table):
        return {"balanced_accuracy": balanced_accuracy(scans)}
    return {
        "mean_absolute_error": _absolute_error(scans, scans.predicted),
        "baseline_error": _absolute_error(scans, scans.label.median()),
        "correlation": _label_correlation(scans),
    }


def beats_chance(table: pd.DataFrame, column: str = "predicted") -> bool:
    """Tell whether the 95% interval of the model, or with "judged" the judge, lies above chance."""
    scans = labelled_scans(table)
    if scans.label.nunique() < 2:
        return False
    if is_of_regressor(table):
        return bool(_label_correlation(scans, column).low > 0)
    return bool(balanced_accuracy(scans, column).low > 1 / scans.label.nunique())


def judge_beats_chance(table: pd.DataFrame) -> bool:
    """Tell the same of the judge, on the real scans that it gave an answer for."""
    return beats_chance(table.dropna(subset="judged"), "judged")


def judge_recalls(table: pd.DataFrame) -> dict[str, Estimate]:
    """Estimate, for each class, the share of its real scans that the judge gets right."""
    scans = labelled_scans(table).dropna(subset="judged")
    return {
        str(label): intervals.share(rows.judged == label, units(rows))
        for label, rows in scans.groupby("label")
    }


def edit_estimates(table: pd.DataFrame) -> dict[str, Estimate]:
    """Estimate the flip rate, the distances and transfer from a table of `evaluate`.

    Failures count against the flip rate, and distances are means over the flipped scans.
    """
    attempted = table[table.status != "already_target"]
    flipped = table[table.status == "flipped"]
    estimates = {"flip_rate": intervals.share(attempted.status == "flipped", units(attempted))}
    for name in DISTANCES:
        estimates[name] = _mean_size(flipped[name], units(flipped))
    for name in "sparsity", "fc_sparsity":
        estimates[name] = replace(
            estimates[name], high=float(np.minimum(estimates[name].high, 100))
        )
    estimates["transfer"] = intervals.share(attempted.transfer, units(attempted))
    if "survives" in table:
        estimates["survives"] = intervals.share(flipped.survives, units(flipped))
    if "edges_flipped" in table:
        estimates["edges_flipped"] = _mean_size(flipped.edges_flipped, units(flipped))
    if "change" in table:
        for name in ("change", "judge_change"):
            estimates[name] = intervals.mean(attempted[name], units(attempted))
    return estimates


def cohort_figures(table: pd.DataFrame) -> dict[str, Any]:
    """Give the `edit_estimates` and the count of each status, as JSON values."""
    counts = {"explanations": len(table), "statuses": table.status.value_counts().to_dict()}
    return counts | _as_json(edit_estimates(table))


def accuracy_figures(table: pd.DataFrame) -> dict[str, Any]:
    """Give the model's and the judge's performance on the real scans, as JSON values."""
    estimates = accuracy_estimates(table)
    figures = {"held_out": is_held_out(table)} | _as_json(estimates)
    figures["unanswered"] = int(labelled_scans(table).predicted.isna().sum())
    if is_of_regressor(table):
        return figures
    accuracy = estimates["balanced_accuracy"]
    interval = None if math.isnan(accuracy.low) else [float(accuracy.low), float(accuracy.high)]
    recalls = {label: recall.value for label, recall in judge_recalls(table).items()}
    return figures | {"balanced_accuracy_interval": interval, "judge_recall": recalls}


def _as_json(estimates: dict[str, Estimate]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, estimate in estimates.items():
        figures[name] = _finite_or_none(estimate.value)
        figures[f"{name}_low"] = _finite_or_none(estimate.low)
        figures[f"{name}_high"] = _finite_or_none(estimate.high)
        figures[f"{name}_n"] = estimate.scans
    return figures


def _finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
