"""Training batches of series that the explained classifier can take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.windows import crop_or_pad, random_crops, uncensored_spans

CROP = 128  # frames, where scans differ in length
SHORTER = 0.1  # the share of the scans that may be shorter than a crop


def crop_length(train: Cohort, window: int | None, classifier: Model) -> int:
    """Choose the frames in a training crop, and check that the classifier takes that length.

    Scans of one length stay whole, since the classifier may rely on their timing.
    """
    lengths = {scan.frames for scan in train}
    if len(lengths) == 1 and (window is None or window >= max(lengths)):
        return max(lengths)
    window = window or max(CROP, classifier.inputs.window or 0)
    longest_spans = [
        max(stop - start for start, stop in uncensored_spans(scan, window)) for scan in train
    ]
    frames = min(window, int(np.quantile(longest_spans, SHORTER, method="higher")))
    x = crop_or_pad(torch.tensor(train[0].array), frames)[None]
    with classifier.explaining_errors(f"a training crop of {frames} frames", x):
        classifier.bind(train[:1]).logits(x)
    return frames


def crops(scans: Sequence[Scan], frames: int) -> Tensor:
    """Take a random crop of each scan, giving (scans, frames, regions).

    A stretch that is too short ends in zeros, like censored frames.
    """

    def crop(scan: Scan) -> Tensor:
        if scan.frames == frames:
            return torch.tensor(scan.array)
        return crop_or_pad(random_crops([scan], frames)[0], frames)

    return torch.stack([crop(scan) for scan in scans])
