"""Functional connectivity: the Pearson correlation of each pair of regions."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.forms import Form, edge_regions, positions
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES, Measure
from counterbold.data.scan import Scan
from counterbold.features.family import PairFamily
from counterbold.features.remembered import Remembered
from counterbold.runtime.products import BLOCK_ROWS, gram, product

LARGEST_BLOCK = 1 << 20  # entries of a matrix that still fits the cache
FEWEST_FRAMES_FOR_BLOCKS = 400  # with fewer, a small matrix is quicker in one product


class Connections(PairFamily):
    """A series' correlations, or a matrix's edges. The statistics take correlations as Fisher z."""

    name = "connections"

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return kind.has_connections

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        if isinstance(self.axes.kind, Matrix):
            return z[:, 0, : self.axes.kind.n_edges]
        return edge_products(unit_columns(z, weights))

    @property
    def unit(self) -> str:
        """What `measure` gives, for labels."""
        return self._measure.unit

    @property
    def scales(self) -> np.ndarray | float:
        scales = self.axes.scales
        return 1.0 if scales is None else scales[: len(edge_regions(self.axes.regions)[0])]

    @property
    def _measure(self) -> Measure:
        kind = self.axes.kind
        return MEASURES[kind.measure if isinstance(kind, Matrix) else "correlation"]

    def measure(self, scan: Scan) -> np.ndarray:
        values = correlations(scan)
        z = (fisher_z(values) if self._measure.is_correlation else values).numpy()
        return np.where(measured_edges(scan), z, np.nan) if scan.missing.any() else z

    def tables(self, uses_time: bool) -> list[str]:
        return ["regions", "connections"] if self.axes.regions > 1 else []

    @classmethod
    def classifier_name(cls) -> str:
        return "connectivity"


def connectivity(x: Tensor, weights: Tensor | None = None) -> Tensor:
    """Correlate regions, differentiably: (..., frames, regions) -> (..., regions, regions).

    weights: (..., frames, 1). A constant region has no correlations.
    """
    return gram(unit_columns(x, weights))


def unit_columns(x: Tensor, weights: Tensor | None = None) -> Tensor:
    """Centre and weight each region of (..., frames, regions), and scale it to length 1."""
    if weights is None:
        centred = x - x.mean(-2, keepdim=True)
    else:
        share = weights / weights.sum(-2, keepdim=True).clamp(min=1e-30)
        centred = (x - share.mT @ x).mul_(share.sqrt())
    squares = centred.square().sum(-2, keepdim=True)
    return centred * torch.where(squares > 0, squares, 1).rsqrt()


def correlations(scan: Scan) -> Tensor:
    """Give a series' correlations over its measured frames, or a matrix's edges; 0 if missing.

    Do not change them in place: a series' are `Remembered`.
    """
    if isinstance(scan.kind, Matrix):
        return torch.from_numpy(scan.encoded[0, : scan.kind.n_edges])
    return _series_correlations(scan)


@Remembered
def _series_correlations(scan: Scan) -> Tensor:
    x = scan.array[~scan.censored] if scan.censored.any() else scan.array
    return edge_products(unit_columns(torch.tensor(x).float()[None]))[0]


def edges(matrix: Tensor) -> Tensor:
    """Take the entries above the diagonal of (..., regions, regions), as in `edge_regions`."""
    return matrix.flatten(-2).index_select(-1, _upper(matrix.shape[-1], matrix.device))


def edge_products(x: Tensor) -> Tensor:
    """Give the `edges` of xᵀx for (batch, frames, regions), a few rows at a time if it is large.

    The rows then stay in the cache, and most products below the diagonal are spared.
    """
    frames, regions = x.shape[-2:]
    n_rows = max(1, LARGEST_BLOCK // regions)
    if x.is_cpu and not x.requires_grad and frames >= FEWEST_FRAMES_FOR_BLOCKS:
        n_rows = min(n_rows, BLOCK_ROWS)
    if 2 * n_rows > regions and regions**2 <= LARGEST_BLOCK:
        return edges(gram(x))
    by_region = x.mT.contiguous()
    blocks = []
    for rows, places in _row_blocks(regions, n_rows, x.device):
        products = product(by_region[..., rows, :], by_region[..., rows.start :, :].mT)
        blocks.append(products.flatten(-2).index_select(-1, places))
    return torch.cat(blocks, -1)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _row_blocks(regions: int, n_rows: int, device: torch.device) -> list[tuple[slice, Tensor]]:
    """Give blocks of rows, and where their edges lie in the columns from the block's first on."""
    blocks = []
    for start in range(0, regions, n_rows):
        width = regions - start
        row, column = torch.triu_indices(min(n_rows, width), width, 1)
        blocks.append((slice(start, start + n_rows), (row * width + column).to(device)))
    return blocks


def from_edges(values: Tensor, regions: int) -> Tensor:
    """Build the symmetric matrices that have these (..., edges) and a zero diagonal."""
    matrix = values.new_zeros(*values.shape[:-1], regions**2)
    matrix = matrix.index_copy_(-1, _upper(regions, values.device), values)
    matrix = matrix.unflatten(-1, (regions, regions))
    for start in range(0, regions, BLOCK_ROWS):  # a whole transpose would not fit the cache
        rows = slice(start, start + BLOCK_ROWS)
        matrix[..., start:, rows] += matrix[..., rows, start:].clone().mT
    return matrix


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _upper(regions: int, device: torch.device) -> Tensor:
    return torch.tensor(positions(Form("square", regions)).edges, device=device)


def measured_edges(scan: Scan) -> np.ndarray:
    """Mark the edges between two regions that are not missing."""
    first, second = edge_regions(len(scan.missing))
    if not scan.missing.any():
        return np.ones(len(first), bool)
    return ~(scan.missing[first] | scan.missing[second])


def fisher_z(correlation: Tensor) -> Tensor:
    """atanh(r), kept finite at ±1."""
    return correlation.clamp(-0.9999, 0.9999).atanh()
