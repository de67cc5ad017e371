"""Matrices as PyTorch Geometric graphs."""

import numpy as np
import pytest
import torch

import counterbold as cb
from tests.support.matrices import REGIONS, matrices

KNOWN = np.array(
    [[1, 0.8, -0.9, 0.1], [0.8, 1, 0.2, 0.3], [-0.9, 0.2, 1, 0.6], [0.1, 0.3, 0.6, 1]], np.float32
)


def adjacency(graphs):
    from torch_geometric.utils import to_dense_adj

    return to_dense_adj(graphs.edge_index, graphs.batch, graphs.edge_weight).numpy()


def test_a_known_matrix():
    graph = cb.as_graph(KNOWN, keep=1 / 3)
    assert graph.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert graph.edge_weight.tolist() == pytest.approx([0.8, 0.8, 0.6, 0.6])
    assert torch.equal(graph.edge_attr, graph.edge_weight[:, None])
    assert np.array_equal(graph.x, KNOWN) and graph.batch.tolist() == [0] * 4


@pytest.mark.parametrize("measure", ["correlation", "fisher_z", "covariance", "partial"])
def test_each_graph_of_a_batch_has_its_own_strongest_connections(measure):
    x = matrices(measure)[:5].astype(np.float32)
    graphs = cb.as_graph(x, keep=0.2)
    assert graphs.x.isfinite().all() and graphs.x.shape == (5 * REGIONS, REGIONS)
    for i, (matrix, kept) in enumerate(zip(x, adjacency(graphs), strict=True)):
        weakest = np.sort(matrix[np.triu_indices(REGIONS, 1)])[-13]
        expected = np.where((matrix >= weakest - 1e-6) & ~np.eye(REGIONS, dtype=bool), matrix, 0)
        assert np.allclose(kept, expected)
        assert torch.equal(graphs[i].edge_index, cb.as_graph(matrix, 0.2).edge_index)


@pytest.mark.parametrize("keep", [0.01, 1])
def test_a_binary_graph_keeps_its_edges_and_gains_none(keep):
    x = np.concatenate([matrices("binary")[:4], np.zeros((1, REGIONS, REGIONS))])
    assert np.array_equal(adjacency(cb.as_graph(torch.tensor(x).bool(), keep)), x)


def test_gradients_pass_through_the_features_and_the_weights():
    x = torch.tensor(KNOWN).fill_diagonal_(torch.nan).requires_grad_()
    graph = cb.as_graph([x], keep=1 / 6)
    (graph.x.sum() + 10 * graph.edge_attr.sum()).backward()
    expected = 1 - torch.eye(4)
    expected[0, 1] = expected[1, 0] = 11
    assert torch.equal(x.grad, expected)


@pytest.mark.parametrize(
    ("x", "keep", "message"),
    [(KNOWN, 10, "share"), (KNOWN[:3], 0.1, "3 × 4"), (np.triu(KNOWN), 0.1, "symmetric")],
)
def test_bad_input_is_refused(x, keep, message):
    with pytest.raises(cb.InputError, match=message):
        cb.as_graph(x, keep)
