"""Cutting scans in time: sliding windows for inference, random crops for training."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from counterbold.data.scan import Scan

FRAMES_PER_MAP = 200  # what a map counts as in choosing the preset
BATCH_FRAMES, BATCH_PAIRS = 4096, 1 << 22  # in the scans that a model is asked about at once
PRODUCT_FRAMES = 2048  # so many make a product over the frames efficient


def window_starts(frames: int, window: int) -> list[int]:
    """Half a window apart; the last one ends with the scan."""
    last = max(0, frames - window)
    return [*range(0, last, max(1, window // 2)), last]


def cut_windows(x: Tensor, window: int) -> Tensor:
    """(batch, frames, regions) -> (batch × windows, min(window, frames), regions)."""
    if x.shape[1] <= window:
        return x
    starts = window_starts(x.shape[1], window)
    return torch.stack([x[:, start : start + window] for start in starts], 1).flatten(0, 1)


def merge_windows(pieces: Tensor, frames: int) -> Tensor:
    """The inverse of `cut_windows`, averaging where windows overlap."""
    _, window, regions = pieces.shape
    if window == frames:
        return pieces
    starts = window_starts(frames, window)
    pieces = pieces.unflatten(0, (-1, len(starts)))
    total, count = pieces.new_zeros(len(pieces), frames, regions), pieces.new_zeros(frames, 1)
    for start, piece in zip(starts, pieces.unbind(1), strict=True):
        total[:, start : start + window] += piece
        count[start : start + window] += 1
    return total / count


def in_batches(function: Callable[..., Tensor], most_frames: int, *rows: Tensor) -> Tensor:
    """Apply `function` to as many rows at a time as hold `most_frames` frames."""
    size = max(1, most_frames // rows[0].shape[1])
    return torch.cat([function(*part) for part in zip(*(x.split(size) for x in rows), strict=True)])


def grouped(
    series: Iterable[Tensor], fewest_frames: int = PRODUCT_FRAMES
) -> Iterator[list[Tensor]]:
    """Gather series (frames, regions) as they come, until each group has so many frames."""
    group, frames = [], 0
    for x in series:
        group.append(x)
        frames += len(x)
        if frames >= fewest_frames:
            yield group
            group, frames = [], 0
    if group:
        yield group


def uncensored_spans(scan: Scan, window: int) -> list[tuple[int, int]]:
    """Spans without censored frames, less those under half the longest (or half a window)."""
    edges = np.flatnonzero(np.diff(np.r_[True, scan.censored, True])).reshape(-1, 2).tolist()
    usable = min(window, max(stop - start for start, stop in edges)) / 2
    return [(start, stop) for start, stop in edges if stop - start >= usable]


def balanced_rows(classes: Tensor, count: int) -> Tensor:
    """Random positions in `classes`, with each class equally likely."""
    return (1 / classes.bincount()[classes]).multinomial(count, replacement=True)


def random_crops(scans: Sequence[Scan], window: int) -> Tensor:
    """One crop per scan, clear of censored frames: (scans, frames ≤ window, regions).

    The shortest stretch sets the length. Draws from torch's global generator.
    """
    spans = []
    for scan in scans:
        options = uncensored_spans(scan, window)
        lengths = torch.tensor([float(stop - start) for start, stop in options])
        spans.append(options[int(lengths.multinomial(1))])
    frames = min(window, *(stop - start for start, stop in spans))
    starts = [int(torch.randint(start, stop - frames + 1, ())) for start, stop in spans]
    crops = [scan.array[start : start + frames] for scan, start in zip(scans, starts, strict=True)]
    return torch.from_numpy(np.stack(crops))


def equal_length_batches(lengths: Sequence[int], most_frames: int) -> Iterator[list[int]]:
    """Positions in `lengths`, in batches of one length and up to `most_frames` frames in all."""
    by_length = defaultdict(list)
    for position, length in enumerate(lengths):
        by_length[length].append(position)
    for length, positions in by_length.items():
        size = max(1, most_frames // length)
        yield from (positions[i : i + size] for i in range(0, len(positions), size))


def scan_batches(scans: Sequence[Scan]) -> Iterator[list[int]]:
    """Divide scans into batches that a model can be asked about, and give their positions.

    A model may correlate each two regions of a series, which in a short one takes the most memory.
    """
    for batch in equal_length_batches([scan.cost for scan in scans], BATCH_FRAMES):
        scan = scans[batch[0]]
        size = max(1, BATCH_PAIRS // scan.missing.size**2) if scan.frames else len(batch)
        yield from (batch[i : i + size] for i in range(0, len(batch), size))


def crop_or_pad(x: Tensor, frames: int, fill: Tensor | float = 0.0) -> Tensor:
    """Crop or extend (..., frames, n) in time."""
    if x.shape[-2] >= frames:
        return x[..., :frames, :]
    extra = x.new_zeros(*x.shape[:-2], frames - x.shape[-2], x.shape[-1]) + fill
    return torch.cat([x, extra], -2)


def nonzero_frames(x: Tensor) -> Tensor:
    """Mark the frames of (batch, frames, regions) that are not all zeros: (batch, frames, 1)."""
    # On a CPU this is many times quicker than `(x != 0).any(2)`.
    return torch.linalg.vector_norm(x.detach(), dim=2, keepdim=True) != 0
