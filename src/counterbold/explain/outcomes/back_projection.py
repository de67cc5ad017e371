"""From the explanation of a drawn image back to the map's own regions, vertices or voxels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from counterbold.classifiers.model import Model
from counterbold.data.brain.projection import Projection
from counterbold.data.explanation import Explanation
from counterbold.data.factors import FactorChange
from counterbold.explain.attempts import EditTask, reached


def with_back_projection(
    explanations: Sequence[Explanation],
    tasks: Sequence[EditTask],
    projection: Projection,
    model: Model,
) -> list[Explanation]:
    """Add each map's change. A flip `survives` if the changed map, drawn again, gets the target."""
    maps = [(task.scan.drawn_from or task.scan).with_gaps for task in tasks]
    changes = [
        projection.back_project(explanation.difference, task.free) * np.isfinite(x)
        for explanation, task, x in zip(explanations, tasks, maps, strict=True)
    ]
    redrawn = np.stack([projection.draw(x + dx) for x, dx in zip(maps, changes, strict=True)])
    model = model.bind([task.scan for task in tasks])
    logits = model.logits(torch.tensor(np.nan_to_num(redrawn), dtype=torch.float32))
    return [
        replace(
            explanation,
            factor_changes=tuple(_on_map(c, projection) for c in explanation.factor_changes),
            source_original=maps[i],
            source_difference=changes[i].astype(np.float32),
            survives=reached(logits[i], tasks[i].goal) if explanation.status == "flipped" else None,
        )
        for i, explanation in enumerate(explanations)
    ]


def _on_map(change: FactorChange, projection: Projection) -> FactorChange:
    """Replace a factor's pixels by the elements that cover them, those that cover most first."""
    areas = projection.weights[list(change.regions)].sum(0)
    elements = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]
    return replace(change, regions=tuple(elements.tolist()))
