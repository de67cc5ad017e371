"""Fused-window attention (Bedel et al. 2023), shared by the classifier and the denoiser.

A sequence holds its frames first, then one CLS token per window. Each token is projected once.
Neighbouring windows see nearly the same keys, so a few at a time form a tile that gathers
those keys once, and the bias masks what each window must not see. Tiles of one shape, which is
all but those at the ends of the scan, go through one attention call.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.networks.frozen_attention import LOG2_E, Tiles, frozen_attention
from counterbold.runtime.reduced import QuickLinear


@dataclass(frozen=True)
class Windows:
    """Windows of `size` frames, `stride` apart, that each see `keys` frames."""

    size: int
    stride: int
    keys: int

    @property
    def fringe(self) -> int:
        """The frames that a window sees on each side, beyond its own."""
        return (self.keys - self.size) // 2

    @property
    def bias_sizes(self) -> tuple[int, int, int, int]:
        """The bias table's lengths: frame to frame, CLS to frame, frame to CLS, CLS to itself."""
        return self.size + self.keys - 1, self.keys, self.size, 1

    @property
    def per_tile(self) -> int:
        """The windows in a tile: so many that the masked keys are a quarter of those seen."""
        return 1 + self.keys // (4 * self.stride)

    def count(self, frames: int) -> int:
        """Return the number of windows that cover a scan. The last may be cut short."""
        return max(0, -((self.size - frames) // self.stride)) + 1


@dataclass(frozen=True)
class Tiling:
    """Where to gather queries, keys and values, and where their outputs belong."""

    bias_entries: list[Tensor]  # per tile shape: (queries, keys) into the bias table
    sizes: list[int]  # per tile shape: rows of q, of k and of v
    sources: Tensor  # rows of the flat (batch × tokens × 3) projection
    outputs: Tensor  # for each query, its row of the flat output
    weights: Tensor  # (output rows, 1): one over the windows that hold the token


class _Tile(NamedTuple):
    """A token is a pair: whether it is a CLS, and its window's or its frame's number."""

    queries: Tensor  # (queries, 2)
    keys: Tensor  # (keys, 2)
    bias_entries: Tensor  # (queries, keys)


def _tile(windows: Windows, count: int, before: int, after: int, cls_only: bool) -> _Tile:
    """Lay out a tile of `count` windows that see the frames [-before, after)."""
    slots = torch.arange(-1, 0 if cls_only else windows.size)  # -1 is the window's CLS
    window, slot = torch.cartesian_prod(torch.arange(count), slots).T
    inside = window * windows.stride + slot < after
    window, slot = window[inside, None], slot[inside, None]

    from_cls, to_cls, cls_to_cls, masked = accumulate(windows.bias_sizes)
    to_window_cls = torch.where(slot < 0, cls_to_cls, to_cls + slot)
    cls_entries = torch.where(torch.arange(count) == window, to_window_cls, masked)
    frames = torch.arange(-before, after)
    seen = frames - window * windows.stride + windows.fringe
    frame_entries = torch.where(slot < 0, from_cls + seen, seen - slot + windows.size - 1)
    frame_entries[(seen < 0) | (seen >= windows.keys)] = masked

    queries = torch.cat(
        [slot < 0, torch.where(slot < 0, window, window * windows.stride + slot)], 1
    )
    numbers = torch.cat([torch.arange(count), frames])
    keys = torch.stack([torch.arange(len(numbers)) < count, numbers], 1)
    return _Tile(queries, keys, torch.cat([cls_entries, frame_entries], 1))


@lru_cache(maxsize=128)
@torch.inference_mode(False)  # cached indices also serve calls that need gradients
def tiling(
    windows: Windows, batch: int, frames: int, cls_only: bool, device: torch.device
) -> Tiling:
    """Build the indices with which attention gathers its tiles, for a batch of this shape."""
    n_windows = windows.count(frames)
    tokens = frames + n_windows

    def tile_extent(first: int) -> tuple[int, int, int]:
        """Return `_tile`'s count, before and after for the tile that starts at this window."""
        count = min(windows.per_tile, n_windows - first)
        start = first * windows.stride
        reach = (count - 1) * windows.stride + windows.size + windows.fringe
        return count, min(windows.fringe, start), min(reach, frames - start)

    def rows(members: Tensor, firsts: Tensor) -> Tensor:
        """Return the flat rows of these tokens, in the tiles that start at windows `firsts`."""
        is_cls, number = members.T
        token = number + torch.where(is_cls > 0, frames + firsts, firsts * windows.stride)
        return (tokens * torch.arange(batch)[:, None] + token.flatten()).flatten()

    entries, sources, query_rows = [], [], []
    for extent, run in groupby(range(0, n_windows, windows.per_tile), tile_extent):
        tile = _tile(windows, *extent, cls_only)
        firsts = torch.tensor(list(run))[:, None]
        q, k = rows(tile.queries, firsts), rows(tile.keys, firsts)
        entries.append(tile.bias_entries.to(device))
        sources += [3 * q, 3 * k + 1, 3 * k + 2]
        query_rows.append(q)
    _, outputs, holders = torch.cat(query_rows).unique(return_inverse=True, return_counts=True)
    return Tiling(
        bias_entries=entries,
        sizes=[len(source) for source in sources],
        sources=torch.cat(sources).to(device),
        outputs=outputs.to(device),
        weights=1 / holders[:, None].to(device),
    )


def _lookup(table: Tensor, entries: Tensor) -> Tensor:
    """Return table[:, entries], by a faster kernel than indexing uses."""
    return table.gather(1, entries.view(1, -1).expand(len(table), -1)).view(-1, *entries.shape)


def aligned_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Attend with the heads padded by zeros to a multiple of 8, as CUDA's fused kernels need.

    q: (batch, heads, queries, size). k, v: (batch, heads, keys, size). The result is like q.
    """
    size = q.shape[-1]
    q, k, v = (F.pad(x, (0, -size % 8)) if size % 8 else x for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, bias, scale=size**-0.5)[..., :size]


def _attend(bias: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """bias: (heads, queries, keys). q: (tiles × queries, heads × size), and k and v likewise."""
    heads, queries, keys = bias.shape
    size = q.shape[1] // heads
    q, k, v = (
        part.view(-1, length, heads, size).transpose(1, 2)
        for part, length in ((q, queries), (k, keys), (v, keys))
    )
    if q.is_cpu and bias.requires_grad:  # no fused CPU kernel learns a bias
        out = (q * size**-0.5 @ k.mT).add_(bias).softmax(-1) @ v
    elif q.is_cuda:
        out = aligned_attention(q, k, v, bias[None])
    else:
        out = F.scaled_dot_product_attention(q, k, v, bias[None])
    return out.transpose(1, 2).reshape(-1, heads * size)


def _autograd_attention(projected: Tensor, layout: Tiling, table: Tensor) -> Tensor:
    """Attend within each tile, and average each token's outputs, by torch's own operators.

    projected: (rows, heads, size). table: (heads, entries). Returns (output rows, heads × size).
    """
    parts = F.embedding(layout.sources, projected.flatten(1)).split(layout.sizes)
    attended = torch.cat(
        [
            _attend(_lookup(table, entries), *parts[3 * i : 3 * i + 3])
            for i, entries in enumerate(layout.bias_entries)
        ]
    )
    total = attended.new_zeros(len(layout.weights), attended.shape[1])
    return total.index_add_(0, layout.outputs, attended).mul_(layout.weights)


def _frozen_tiles(layout: Tiling, table: Tensor, dtype: torch.dtype) -> list[Tiles]:
    """Split the layout by the tiles' shape, and look up their biases."""
    sources = layout.sources.split(layout.sizes)
    outputs = layout.outputs.split(layout.sizes[::3])
    tiles = []
    for i, entries in enumerate(layout.bias_entries):
        bias = _lookup(LOG2_E * table, entries).to(dtype)
        count = len(outputs[i]) // len(entries)
        by_tile = (*sources[3 * i : 3 * i + 3], outputs[i], layout.weights[outputs[i]])
        tiles.append(Tiles(bias, *(part.view(count, -1) for part in by_tile)))
    return tiles


class FusedWindowAttention(nn.Module):
    """Attention within overlapping windows. A frame gets the mean of its windows' outputs."""

    def __init__(self, width: int, heads: int, head_size: int, windows: Windows) -> None:
        super().__init__()
        self.heads, self.head_size, self.windows = heads, head_size, windows
        self.qkv = QuickLinear(width, 3 * heads * head_size, bias=False)
        self.position_bias = nn.Parameter(0.02 * torch.randn(heads, sum(windows.bias_sizes)))
        self.project = QuickLinear(heads * head_size, width)

    def forward(self, tokens: Tensor, frames: int, cls_only: bool = False) -> Tensor:
        """(batch, frames + windows, width) -> the same, or just its CLS tokens."""
        batch = len(tokens)
        layout = tiling(self.windows, batch, frames, cls_only, tokens.device)
        table = F.pad(self.position_bias, (0, 1), value=-torch.inf)
        projected = self.qkv(tokens).view(-1, self.heads, self.head_size)
        if tokens.is_cpu and projected.dtype == torch.bfloat16 and not table.requires_grad:
            tiles = _frozen_tiles(layout, table, projected.dtype)
            mean = frozen_attention(projected, tiles, len(layout.weights))
        else:
            mean = _autograd_attention(projected, layout, table)
        return self.project(mean.view(batch, -1, self.heads * self.head_size))
