"""What can be known of the CUDA path without a GPU, and its agreement with the CPU on one."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import counterbold as cb
from counterbold.networks.attention import aligned_attention, tiling
from counterbold.networks.bolt import BoltDenoiser, BoltShape
from counterbold.runtime import cuda_graphs as graphs


def test_padded_heads_attend_the_same():
    q, k, v, bias = *torch.randn(3, 2, 4, 9, 20), torch.randn(1, 4, 9, 9)
    expected = F.scaled_dot_product_attention(q, k, v, bias)
    torch.testing.assert_close(aligned_attention(q, k, v, bias), expected)


def test_the_denoiser_reads_no_value_and_builds_no_index_that_a_graph_would_miss():
    network = BoltDenoiser(6, BoltShape(16, 2, 8, window=10, stride=8, keys=(18, 10))).to("meta")
    x = torch.empty(2, 50, 6, device="meta")  # reading a value of it raises
    network.cached_for(x)
    built = tiling.cache_info().misses
    assert network(x, network.modulations(x.new_empty(1))).shape == x.shape
    assert tiling.cache_info().misses == built


@pytest.mark.parametrize(
    ("fault", "n_graphs"), [(None, 1), ("stale", 0), ("slow", 0), ("raises", 0)]
)
def test_a_graph_is_kept_only_if_it_agrees_and_pays(monkeypatch, fault, n_graphs):
    def capture(work):
        if fault == "raises":
            raise RuntimeError("operation not permitted when stream is capturing")
        output = work()
        return lambda: fault == "stale" or output.copy_(work()), output

    def time_call(function, inputs):
        return function(*inputs), 1 if isinstance(function, graphs.Graph) and fault != "slow" else 2

    monkeypatch.setattr(graphs, "_can_capture", lambda x: True)
    monkeypatch.setattr(graphs, "_capture", capture)
    monkeypatch.setattr(graphs, "_time_call", time_call)
    replayed, pairs = graphs.CudaGraph(torch.mul, lambda x: None), torch.randn(6, 2, 3, 4)
    outputs = [replayed(*pair) for pair in pairs]
    assert torch.equal(torch.stack(outputs), pairs.prod(1)) and len(replayed.graphs) == n_graphs


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_agrees_with_the_cpu(planted, fitted, tmp_path):
    _, test, _, classifier = planted
    fitted.save(tmp_path)
    on_gpu = cb.load_explainer(tmp_path, classifier, "cuda", "float32")
    for a, b in zip(on_gpu.explain(test), fitted.explain(test), strict=True):
        np.testing.assert_allclose(a.counterfactual, b.counterfactual, atol=1e-2)
