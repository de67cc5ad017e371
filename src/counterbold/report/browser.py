"""A dozen single scans as bytes, for the page's script to draw and to blend."""

import base64
import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from counterbold.data.explanation import Explanation
from counterbold.data.splits import round_robin
from counterbold.explain.result import Result
from counterbold.features.connectivity import correlations, from_edges
from counterbold.report.figures import reach

SCANS = 12
MOST_ROWS, MOST_COLUMNS = 400, 300
MISSING = -128
MIDDLE_FIRST = [i / 2**k for k in range(1, 6) for i in range(1, 2**k, 2)]


def chosen(result: Result) -> list[Explanation]:
    """Each direction and status in turn, evenly from the smallest edit to the largest."""
    groups = defaultdict(list)
    for e in result:
        if e.is_edited:
            groups[e.status, e.direction].append(e)
    picks = []
    for _, own in sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1]))):
        ordered = sorted(own, key=lambda e: e.size.proximity)
        places = (int(share * len(own)) for share in MIDDLE_FIRST)
        picks.append([ordered[i] for i in dict.fromkeys(places)])
    return round_robin(picks)[:SCANS]


def entry(e: Explanation, regions: list[str]) -> dict[str, Any]:
    told = {"name": e.scan, "status": e.status, "outcome": _outcome(e)}
    told |= {"source": e.direction[0], "target": e.direction[1]}
    both = np.stack([e.before.with_gaps, e.after.with_gaps])
    if not e.kind.has_time:
        both = (both - np.nanmedian(both[0])).reshape(2, -1, both.shape[-1])
        most, is_image = (
            (MOST_ROWS, MOST_ROWS if e.original.ndim == 2 else 2000),
            e.original.ndim == 2,
        )
        return told | {"panels": [_panel("Map, about its median", both, most, square=is_image)]}
    kept, top = e.original[~e.censored], int(np.nanargmax(e.size.by_region))
    both = ((both - kept.mean(0)) / np.where(e.missing, 1, kept.std(0))).mT
    matrices = np.stack([_matrix(correlations(scan), e.missing) for scan in (e.before, e.after)])
    panels = [
        _panel("Series (regions down, frames across)", both, (MOST_ROWS, MOST_COLUMNS)),
        _panel("Correlations", matrices, (MOST_ROWS, MOST_ROWS), square=True),
    ]
    title = f"The region that changed most ({regions[top]})"
    return told | {
        "panels": panels,
        "trace": _panel(title, both[:, [top]], (1, 1200), percentile=100),
    }


def _outcome(e: Explanation) -> str:
    if isinstance(e.target, str):
        way = f"from {e.probability_before:.2f} to {e.probability_after:.2f}"
        return f"The probability of {e.target} went {way}."
    way = f"from {e.predicted:.4g} to {e.predicted_after:.4g}"
    return f"The prediction went {way}, for a target of {e.target:.4g}."


def _matrix(values: torch.Tensor, missing: np.ndarray) -> np.ndarray:
    return np.where(missing | missing[:, None], np.nan, from_edges(values, len(missing)).numpy())


def _panel(
    title: str,
    both: np.ndarray,
    most: tuple[int, int],
    square: bool = False,
    percentile: float = 99.8,
) -> dict[str, Any]:
    """both: (2, rows, columns). The change has its own scale, or rounding would lose it."""
    steps = [math.ceil(size / limit) for size, limit in zip(both.shape[1:], most, strict=True)]
    before, after = both[:, :: steps[0], :: steps[1]]
    panel = {
        "title": title + "; thinned to fit" * (max(steps) > 1),
        "shape": before.shape,
        "square": square,
    }
    return panel | {
        "original": _bytes(before, percentile),
        "change": _bytes(after - before, percentile),
    }


def _bytes(values: np.ndarray, percentile: float) -> dict[str, Any]:
    end = reach(values, percentile)
    end = end if end > 1e-3 * reach(values) else reach(values)  # an edit of a few entries
    levels = np.nan_to_num(np.rint(values / end * 127).clip(-127, 127), nan=MISSING).astype(np.int8)
    return {"end": end, "levels": base64.b64encode(levels.tobytes()).decode()}
