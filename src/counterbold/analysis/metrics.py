"""How often the decision flipped, and how far the counterfactuals lie from their scans."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.data.measures import (
    balanced_accuracy,
    correlations,
    measured_edges,
    proximity,
    recalls,
    sparsity,
)

IDENTITY = ("scan", "participant", "label", "predicted", "target", "status")
DISTANCES = ("proximity", "sparsity", "fc_proximity", "fc_sparsity")


def distances(explanation: Explanation) -> dict[str, float]:
    found = {"proximity": explanation.size.proximity, "sparsity": explanation.size.sparsity}
    if explanation.is_map:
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
    return table


def cohort_figures(table: pd.DataFrame) -> dict[str, Any]:
    """Failures count against the flip rate, and distances are means over flipped scans."""
    attempted, flipped = table[table.status != "already_target"], table[table.status == "flipped"]
    return {
        "explanations": len(table),
        "statuses": table.status.value_counts().to_dict(),
        "flip_rate": len(flipped) / len(attempted) if len(attempted) else None,
        **{name: _finite(flipped[name].mean()) for name in DISTANCES},
        "transfer": _finite(attempted.transfer.mean()),
        **({"survives": _finite(flipped.survives.mean())} if "survives" in table else {}),
    }


def accuracy_figures(table: pd.DataFrame) -> dict[str, Any]:
    """How well the model and the judge do on the real scans."""
    scans = table.drop_duplicates("scan")
    if pd.api.types.is_numeric_dtype(scans.target):
        errors = pd.to_numeric(scans.label, errors="coerce") - scans.predicted.astype(float)
        return {"mean_absolute_error": _finite(errors.abs().mean())}
    if not {*scans.predicted, *table.target} & set(scans.label):  # the labels are of something else
        scans = scans[:0]
    judged = scans[scans.judged.notna()]
    return {
        "balanced_accuracy": balanced_accuracy(list(scans.label), list(scans.predicted)),
        "balanced_accuracy_interval": accuracy_interval(scans),
        "judge_recall": recalls(list(judged.label), list(judged.judged)),
    }


def accuracy_interval(scans: pd.DataFrame) -> list[float] | None:
    """95%, from 2,000 resamplings of the people. A single person gives none."""
    scans = scans[scans.label.notna()]
    if scans.participant.nunique() < 2:
        return None
    hits = (scans.label == scans.predicted).groupby([scans.participant, scans.label])
    right, total = (own.unstack(fill_value=0).to_numpy() for own in (hits.sum(), hits.size()))
    rng, chances = np.random.default_rng(0), np.full(len(total), 1 / len(total))
    draws = (rng.multinomial(len(total), chances, 100).astype(float) for _ in range(20))
    with np.errstate(invalid="ignore"):
        accuracies = [np.nanmean(own @ right / (own @ total), 1) for own in draws]
    return np.percentile(accuracies, [2.5, 97.5]).tolist()


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
