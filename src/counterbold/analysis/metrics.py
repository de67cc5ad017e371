"""How often the decision flipped, and how far the counterfactuals lie from their scans."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.data.measures import connectivity, edges, proximity, sparsity

IDENTITY = ("scan", "participant", "label", "predicted", "target", "status")
DISTANCES = ("proximity", "sparsity", "fc_proximity", "fc_sparsity")


def distances(explanation: Explanation) -> dict[str, float]:
    original, counterfactual = explanation.measured()
    change = (counterfactual - original) / original.std(0, correction=0)
    before, after = edges(connectivity(original)), edges(connectivity(counterfactual))
    return {
        "proximity": proximity(change),
        "sparsity": sparsity(change, 1.0),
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
    }


def balanced_accuracy(
    labels: Sequence[str | None], predicted: Sequence[str | None]
) -> float | None:
    """The mean recall over the classes that occur; scans without a label are left out."""
    hits = pd.Series([a == b for a, b in zip(labels, predicted, strict=True)], dtype=float)
    return _finite(hits.groupby(pd.Series(labels, dtype=object)).mean().mean())


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
