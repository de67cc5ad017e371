"""How often the decision flipped, and how far the counterfactuals lie from their scans."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.data.measures import (
    balanced_accuracy,
    connectivity,
    edges,
    proximity,
    recalls,
    sparsity,
)

IDENTITY = ("scan", "participant", "label", "predicted", "target", "status")
DISTANCES = ("proximity", "sparsity", "fc_proximity", "fc_sparsity")


def distances(explanation: Explanation) -> dict[str, float]:
    change = explanation.standard_change()
    found = {"proximity": proximity(change), "sparsity": sparsity(change, 1.0)}
    if explanation.is_map:
        return found
    before, after = (edges(connectivity(x)) for x in explanation.measured())
    return found | {
        "fc_proximity": proximity(after - before),
        "fc_sparsity": sparsity(after - before, (before - before.mean()).square().mean().sqrt()),
    }


def evaluate(result: Iterable[Explanation]) -> pd.DataFrame:
    """A row per explanation: who, from which class to which, its status and its distances."""
    rows = [{name: getattr(e, name) for name in IDENTITY} | distances(e) for e in result]
    return pd.DataFrame(rows, columns=[*IDENTITY, *DISTANCES])


def cohort_figures(table: pd.DataFrame) -> dict[str, Any]:
    """Failures count against the flip rate, and distances are means over flipped scans."""
    attempted, flipped = table[table.status != "already_target"], table[table.status == "flipped"]
    return {
        "explanations": len(table),
        "statuses": table.status.value_counts().to_dict(),
        "flip_rate": len(flipped) / len(attempted) if len(attempted) else None,
        **{name: _finite(flipped[name].mean()) for name in DISTANCES},
        "transfer": _finite(attempted.transfer.mean()),
    }


def accuracy_figures(table: pd.DataFrame) -> dict[str, Any]:
    """How well the model and the judge do on the real scans."""
    scans = table.drop_duplicates("scan")
    if pd.api.types.is_numeric_dtype(scans.target):
        errors = pd.to_numeric(scans.label, errors="coerce") - scans.predicted.astype(float)
        return {"mean_absolute_error": _finite(errors.abs().mean())}
    judged = scans[scans.judged.notna()]
    return {
        "balanced_accuracy": balanced_accuracy(list(scans.label), list(scans.predicted)),
        "judge_recall": recalls(list(judged.label), list(judged.judged)),
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
