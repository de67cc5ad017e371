"""From the explanation of a drawn image back to the map's own regions, vertices or voxels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from counterbold.classifiers.model import Model
from counterbold.data.brain.projection import Projection
from counterbold.data.explanation import Explanation
from counterbold.explain.attempts import EditTask, reached


def with_way_back(
    explanations: Sequence[Explanation],
    jobs: Sequence[EditTask],
    projection: Projection,
    model: Model,
) -> list[Explanation]:
    """The flip `survives` if the changed map, drawn again, still gets the target."""
    maps = [(job.scan.drawn_from or job.scan).with_gaps for job in jobs]
    pairs = zip(explanations, jobs, maps, strict=True)
    changes = [projection.back(e.difference, job.free) * np.isfinite(x) for e, job, x in pairs]
    redrawn = [np.nan_to_num(projection.draw(x + d)) for x, d in zip(maps, changes, strict=True)]
    logits = model.bind([job.scan for job in jobs]).logits(
        torch.tensor(np.stack(redrawn), dtype=torch.float32)
    )
    return [
        replace(
            e,
            source_original=x,
            source_difference=change.astype(np.float32),
            survives=reached(scores, job.goal) if e.status == "flipped" else None,
        )
        for e, job, x, change, scores in zip(explanations, jobs, maps, changes, logits, strict=True)
    ]
