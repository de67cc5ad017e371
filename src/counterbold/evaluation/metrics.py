"""How well the model does, how often its decision flipped, and how far the edits go.

The page, metrics.json, the command line and the controls all take their figures from here.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from counterbold.data.distances import proximity, sparsity
from counterbold.data.explanation import Explanation
from counterbold.evaluation import intervals
from counterbold.evaluation.intervals import Estimate
from counterbold.features.connectivity import correlations, measured_edges

IDENTITY = ("scan", "participant", "label", "predicted", "target", "status")
DISTANCES = ("proximity", "sparsity", "fc_proximity", "fc_sparsity")


def distances(explanation: Explanation) -> dict[str, float]:
    found = {"proximity": explanation.size.proximity, "sparsity": explanation.size.sparsity}
    if not explanation.kind.has_connections:
        return found
    before, after = correlations(explanation.before), correlations(explanation.after)
    if explanation.missing.any():
        before, after = (x[measured_edges(explanation.before)] for x in (before, after))
    return found | {
        "fc_proximity": proximity(after - before),
        "fc_sparsity": sparsity(after - before, (before - before.mean()).square().mean().sqrt()),
    }


def evaluate(result: Iterable[Explanation]) -> pd.DataFrame:
    """A row per explanation: who, from which class to which, its status and its distances."""
    explanations = list(result)
    rows = [{name: getattr(e, name) for name in IDENTITY} | distances(e) for e in explanations]
    table = pd.DataFrame(rows, columns=[*IDENTITY, *DISTANCES])
    if any(e.source_original is not None for e in explanations):
        table["survives"] = pd.Series([e.survives for e in explanations], dtype=float)
    table.attrs["classes"] = list(explanations[0].scores) if explanations else []
    return table


def units(table: pd.DataFrame) -> pd.Series:
    """For each row, what is independent of the others: its person, family, or one person's run."""
    return table.unit if "unit" in table else table.participant


def is_held_out(table: pd.DataFrame) -> bool:
    """Whether it is known that the model was trained on none of these people, nor on relatives."""
    return "trained_on" not in table or bool((table.trained_on == 0).all())


def is_of_regressor(table: pd.DataFrame) -> bool:
    return pd.api.types.is_numeric_dtype(table.target)


def labelled_scans(table: pd.DataFrame) -> pd.DataFrame:
    """Each scan once, if its label is one of the model's classes or, for a regressor, a number."""
    scans = table.drop_duplicates("scan")
    if is_of_regressor(table):
        labels = pd.to_numeric(scans.label, errors="coerce")
        return scans.assign(label=labels)[labels.abs() < math.inf]
    classes = table.attrs.get("classes") or {*table.predicted.dropna(), *table.target}
    return scans[scans.label.isin(classes)]


def balanced_accuracy(scans: pd.DataFrame, decided: str = "predicted") -> Estimate:
    """Of `labelled_scans`. A scan without an answer counts as wrong."""
    return intervals.share(scans.label == scans[decided], units(scans), scans.label)


def absolute_error(scans: pd.DataFrame, predicted: pd.Series | float) -> Estimate:
    """Of a regressor's `labelled_scans`. One without an answer counts as given the median label."""
    guesses = pd.Series(predicted, scans.index, dtype=float).fillna(scans.label.median())
    return intervals.mean((scans.label - guesses).abs(), units(scans))


def label_correlation(scans: pd.DataFrame, decided: str = "predicted") -> Estimate:
    """Of the same scans, counted in the same way."""
    guesses = scans[decided].astype(float).fillna(scans.label.median())
    return intervals.correlation(scans.label, guesses, units(scans))


def accuracy_estimates(table: pd.DataFrame) -> dict[str, Estimate]:
    scans = labelled_scans(table)
    if not is_of_regressor(table):
        return {"balanced_accuracy": balanced_accuracy(scans)}
    return {
        "mean_absolute_error": absolute_error(scans, scans.predicted),
        "baseline_error": absolute_error(scans, scans.label.median()),
        "correlation": label_correlation(scans),
    }


def beats_chance(table: pd.DataFrame, decided: str = "predicted") -> bool:
    """Whether the model's interval, or the judge's, lies above chance."""
    scans = labelled_scans(table)
    if scans.label.nunique() < 2:
        return False
    if is_of_regressor(table):
        return bool(label_correlation(scans, decided).low > 0)
    return bool(balanced_accuracy(scans, decided).low > 1 / scans.label.nunique())


def judge_recalls(table: pd.DataFrame) -> dict[str, Estimate]:
    scans = labelled_scans(table).dropna(subset="judged")
    return {
        str(label): intervals.share(rows.judged == label, units(rows))
        for label, rows in scans.groupby("label")
    }


def edit_estimates(table: pd.DataFrame) -> dict[str, Estimate]:
    """Failures count against the flip rate, and distances are means over flipped scans."""
    attempted, flipped = table[table.status != "already_target"], table[table.status == "flipped"]
    estimates = {"flip_rate": intervals.share(attempted.status == "flipped", units(attempted))}
    for name in DISTANCES:
        size = intervals.mean(flipped[name], units(flipped))
        estimates[name] = replace(size, low=0.0) if size.low < 0 else size
    estimates["transfer"] = intervals.share(attempted.transfer, units(attempted))
    if "survives" in table:
        estimates["survives"] = intervals.share(flipped.survives, units(flipped))
    for name in ("change", "judge_change") if "change" in table else ():
        estimates[name] = intervals.mean(attempted[name], units(attempted))
    return estimates


def cohort_figures(table: pd.DataFrame) -> dict[str, Any]:
    """`edit_estimates`, as JSON values."""
    counts = {"explanations": len(table), "statuses": table.status.value_counts().to_dict()}
    return counts | _as_json(edit_estimates(table))


def accuracy_figures(table: pd.DataFrame) -> dict[str, Any]:
    """How well the model and the judge do on the real scans, as JSON values."""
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
        figures[name] = _finite(estimate.value)
        figures[f"{name}_low"] = _finite(estimate.low)
        figures[f"{name}_high"] = _finite(estimate.high)
        figures[f"{name}_n"] = estimate.scans
    return figures


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
