"""Training batches of series that the explained classifier can take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.adapter import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.windows import random_crops, stretches

CROP = 128  # frames, where scans differ in length


def crop_length(train: Cohort, window: int | None, classifier: Model) -> int:
    """Scans of one length stay whole, since the classifier may rely on their timing."""
    lengths = {scan.frames for scan in train}
    if len(lengths) == 1 and (window or max(lengths)) >= max(lengths):
        return max(lengths)
    window = window or max(CROP, classifier.window or 0)
    frames = min(window, *(b - a for scan in train for a, b in stretches(scan, window)))
    x = torch.tensor(train[0].array[:frames])[None]
    with classifier.explaining_errors(f"a training crop of {frames} frames", x):
        classifier.logits(x)
    return frames


def crops(scans: Sequence[Scan], frames: int) -> Tensor:
    if all(scan.frames == frames for scan in scans):
        return torch.from_numpy(np.stack([scan.array for scan in scans]))
    return random_crops(scans, frames)
