"""Connectivity matrices as graphs, for networks that are written with PyTorch Geometric."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from counterbold.data.cohort import Cohort
from counterbold.data.kinds.matrices.forms import ASYMMETRY
from counterbold.errors import InputError, format_shape, require_extra
from counterbold.features.connectivity import edges

if TYPE_CHECKING:
    from torch_geometric.data import Batch  # type: ignore[import-untyped]


def as_graph(matrices: Tensor | ArrayLike | Cohort, keep: float = 0.1) -> "Batch":
    """Turn connectivity matrices into a batch of graphs, with a node for each region.

    A node's features are its row of the matrix. The edges are the largest connections, each in both
    directions and with no self-loops. Gradients pass through the features and the edges' weights,
    but not through the choice of edges. It needs the extra "graph".

    Args:
        matrices: (batch, regions, regions) or (regions, regions), symmetric, or a cohort of
            such matrices. An infinite or missing entry, such as z's diagonal, becomes 0.
        keep: The share of the connections that become edges, from the most positive down. Any that
            tie with the last one are kept too, so a binary graph keeps all its edges. A connection
            of 0 is never an edge.

    Returns:
        A PyTorch Geometric `Batch` on the matrices' device, with `x` (nodes, regions), `edge_index`
        (2, edges), `edge_weight` (edges,), the same weights as `edge_attr` (edges, 1), and `batch`.

    Examples:
        >>> import numpy as np
        >>> cohort, _ = cb.simulate(people=4, regions=20)
        >>> graphs = cb.as_graph([np.corrcoef(scan.array.T) for scan in cohort], keep=0.1)
        >>> graphs.num_graphs, graphs.num_nodes, graphs.num_edges
        (4, 80, 152)
    """
    require_extra("graph", "as_graph")
    from torch_geometric.data import Batch, Data

    if not 0 < keep <= 1:
        raise InputError(f"keep is a share above 0 and up to 1, such as 0.1; it cannot be {keep}.")
    x = _as_batch(matrices)
    is_edge = _strongest(x.detach(), keep)
    graph, source, target = is_edge.nonzero(as_tuple=True)
    sizes = is_edge.sum((1, 2)).tolist()
    edge_indices = torch.stack([source, target]).split(sizes, 1)
    weights = x[graph, source, target].split(sizes)
    # PyTorch Geometric joins them itself, so that the batch can be indexed and taken apart again.
    return Batch.from_data_list(
        [
            Data(x=rows, edge_index=edge_index, edge_weight=weight, edge_attr=weight[:, None])
            for rows, edge_index, weight in zip(x, edge_indices, weights, strict=True)
        ]
    )


def _as_batch(matrices: Tensor | ArrayLike | Cohort) -> Tensor:
    """Check the matrices, and give them as finite numbers of (batch, regions, regions)."""
    if isinstance(matrices, Cohort):
        matrices = [scan.array for scan in matrices]
    if isinstance(matrices, list | tuple) and matrices and isinstance(matrices[0], Tensor):
        matrices = torch.stack(matrices)
    x = matrices if isinstance(matrices, Tensor) else torch.tensor(np.array(matrices, np.float32))
    if x.ndim not in (2, 3) or not len(x) or x.shape[-1] != x.shape[-2] or x.shape[-1] < 2:
        raise InputError(
            f"as_graph takes (batch, regions, regions) or one square matrix, not "
            f'{format_shape(x.shape)}. For series, give the model input="correlation".'
        )
    if not x.is_floating_point():
        x = x.float()
    x = x.reshape(-1, *x.shape[-2:]).nan_to_num(0, 0, 0)
    is_asymmetric = (x - x.mT).abs().amax((1, 2)) > ASYMMETRY * x.abs().amax((1, 2))
    if is_asymmetric.any():
        position = int(is_asymmetric.nonzero()[0])
        raise InputError(
            f"as_graph takes whole symmetric matrices, and matrix {position} is not one. If it "
            "holds one triangle, add its transpose."
        )
    return x


def _strongest(x: Tensor, keep: float) -> Tensor:
    """Mark the largest share of each matrix's connections, in both triangles."""
    connections = edges(x)
    count = max(1, round(keep * connections.shape[1]))
    weakest_kept = connections.topk(count, sorted=False).values.amin(1)
    is_kept = ((x >= weakest_kept[:, None, None]) & (x != 0)).triu(1)
    return is_kept | is_kept.mT
