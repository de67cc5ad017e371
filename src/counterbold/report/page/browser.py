"""The data of the page's browser of single scans, which `browser.js` draws."""

import base64
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib import colormaps

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.places import is_of_voxels
from counterbold.data.explanation import Explanation
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.data.scan import Scan
from counterbold.data.splits import round_robin
from counterbold.evaluation.findings import as_drawn
from counterbold.explain.explainer import Result
from counterbold.features.connectivity import correlations, from_edges
from counterbold.report.style import colour_limit

MOST_SCANS = 12
# The most rows and columns of a panel. A larger array is thinned.
SQUARE_SIZE = (400, 400)
MATRIX_SIZE = (512, 512)
SERIES_SIZE = (400, 300)
VECTOR_SIZE = (1, 2000)
TRACE_SIZE = (1, 1200)
MISSING = -128  # the byte for a gap
QUANTILES = [i / 2**k for k in range(1, 6) for i in range(1, 2**k, 2)]  # 1/2, 1/4, 3/4, 1/8...

Panel = dict[str, Any]


def browser_data(result: Result, units: str | None = None) -> dict[str, Any] | None:
    """Return a dozen scans and a colour table as JSON values, or None if nothing was edited.

    units: of a regressor's label.
    """
    scans = [_scan_data(e, result, units) for e in _choose_examples(result)]
    if not scans:
        return None
    colours = colormaps["RdBu_r"](np.linspace(0, 1, 255), bytes=True).tolist()
    return {"scans": scans, "colours": colours}


def _choose_examples(result: Result) -> list[Explanation]:
    """Take each direction and status in turn, evenly from the smallest edit to the largest."""
    groups = defaultdict(list)
    for e in result:
        if e.is_edited:
            groups[e.status, e.direction].append(e)
    examples = []
    for group in sorted(groups.values(), key=lambda group: (group[0].status, -len(group))):
        by_size = sorted(group, key=lambda e: e.size.proximity)
        positions = dict.fromkeys(int(quantile * len(group)) for quantile in QUANTILES)
        examples.append([by_size[i] for i in positions])
    return round_robin(examples)[:MOST_SCANS]


def _scan_data(e: Explanation, result: Result, units: str | None) -> dict[str, Any]:
    source, target = e.direction
    caption = {
        "name": e.scan,
        "status": e.status,
        "outcome": _outcome(e, units),
        "source": source,
        "target": target,
    }
    pair = np.stack([as_drawn(e.before, array) for array in (e.original, e.counterfactual)])
    if isinstance(e.kind, Matrix):
        title = MEASURES[e.kind.measure].plural
        panel = _panel(title[0].upper() + title[1:], pair, MATRIX_SIZE, square=True, percentile=100)
        return caption | {"panels": [panel]}
    if e.kind.has_time:
        return caption | _series_panels(e, pair, result.regions)
    if is_of_voxels(result.anatomy) and not result.source_regions:
        return caption | {"panels": [_slice_panel(pair, result.anatomy)]}
    return caption | {"panels": [_map_panel(pair)]}


def _outcome(e: Explanation, units: str | None) -> str:
    if isinstance(e.target, str):
        change = f"from {e.probability_before:.2f} to {e.probability_after:.2f}"
        return f"The probability of {e.target} went {change}."
    change = f"from {e.predicted:.4g} to {e.predicted_after:.4g} {units or ''}".strip()
    return f"The prediction went {change}, for a target of {e.target:.4g}."


def _map_panel(pair: np.ndarray) -> Panel:
    is_image = pair[0].ndim == 2
    centred = (pair - np.nanmedian(pair[0])).reshape(2, -1, pair.shape[-1])
    max_size = SQUARE_SIZE if is_image else VECTOR_SIZE
    return _panel("Map, about its median", centred, max_size, square=is_image)


def _slice_panel(pair: np.ndarray, anatomy: Anatomy) -> Panel:
    """The axial slice that changed most, with the front at the top and the left on the left."""
    from nibabel.orientations import apply_orientation, io_orientation

    volume = cast(Volume, anatomy.parts[0])
    labels = apply_orientation(volume.labels, io_orientation(volume.affine))
    before, after = (np.r_[np.nan, values.ravel()][labels] for values in pair)
    level = np.nansum((after - before) ** 2, (0, 1)).argmax()
    slices = np.stack([np.rot90(image[:, :, level]) for image in (before, after)])
    title = "The axial slice that changed most (front at the top, left on the left)"
    return _panel(title, slices, SQUARE_SIZE, square=True)


def _series_panels(e: Explanation, pair: np.ndarray, regions: Sequence[str]) -> dict[str, Any]:
    uncensored = e.original[~e.censored]
    z_scores = ((pair - uncensored.mean(0)) / np.where(e.missing, 1, uncensored.std(0))).mT
    matrices = np.stack([_correlation_matrix(scan) for scan in (e.before, e.after)])
    top_region = int(np.nanargmax(e.size.by_region))
    trace_title = f"The region that changed most ({regions[top_region]})"
    return {
        "panels": [
            _panel("Series (regions down, frames across)", z_scores, SERIES_SIZE),
            _panel("Correlations", matrices, SQUARE_SIZE, square=True),
        ],
        "trace": _panel(trace_title, z_scores[:, [top_region]], TRACE_SIZE, percentile=100),
    }


def _correlation_matrix(scan: Scan) -> np.ndarray:
    matrix = from_edges(correlations(scan), len(scan.missing)).numpy()
    return np.where(scan.missing | scan.missing[:, None], np.nan, matrix)


def _panel(
    title: str,
    pair: np.ndarray,
    max_size: tuple[int, int],
    square: bool = False,
    percentile: float = 99.8,
) -> Panel:
    """Pack (2, rows, columns): the original and the counterfactual.

    The change is sent on a scale of its own, or rounding to bytes would lose it.
    """
    steps = [math.ceil(size / limit) for size, limit in zip(pair.shape[1:], max_size, strict=True)]
    before, after = pair[:, :: steps[0], :: steps[1]]
    if max(steps) > 1:
        title += "; thinned to fit"
    return {
        "title": title,
        "shape": before.shape,
        "square": square,
        "original": _quantize(before, percentile),
        "change": _quantize(after - before, percentile),
    }


def _quantize(values: np.ndarray, percentile: float) -> dict[str, Any]:
    """Round to signed bytes, where ±127 stands for ±`limit`."""
    limit = colour_limit(values, percentile)
    levels = np.rint(values / limit * 127).clip(-127, 127)
    as_bytes = np.nan_to_num(levels, nan=MISSING).astype(np.int8).tobytes()
    return {"limit": limit, "levels": base64.b64encode(as_bytes).decode()}
