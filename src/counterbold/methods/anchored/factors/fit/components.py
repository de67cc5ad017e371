"""Sets of connections that the model itself tells apart, however weak they are in the data."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from counterbold.data.kinds.matrices.forms import edge_regions

LEAST_WEIGHT = 0.2  # of a connection that counts, as a share of the usual one


def components(weights: Tensor, regions: int) -> Iterator[Tensor]:
    """Yield the loadings (edges,) of each connected set of edges, if there are several.

    weights: (edges,), the size of each one's weight in the group factor.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    usual = weights.square().sum() / weights.sum().clamp(min=1e-30)
    counts = (weights > LEAST_WEIGHT * usual).numpy()
    first, second = edge_regions(regions)
    graph = coo_array((np.ones(counts.sum()), (first[counts], second[counts])), (regions, regions))
    component_of = connected_components(graph, directed=False)[1][first]
    numbers = np.unique(component_of[counts])
    if len(numbers) > 1:
        for number in numbers:
            is_member = torch.tensor(counts & (component_of == number))
            yield is_member / is_member.sum()
