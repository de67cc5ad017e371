from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from counterbold.classifiers.builtin.bolt import RECIPES
from counterbold.methods.diffusion.base import PAPER_SHAPE
from counterbold.networks import attention, frozen_attention
from counterbold.networks.attention import FusedWindowAttention, Windows
from counterbold.networks.bolt import BoltClassifier, BoltDenoiser, BoltShape
from counterbold.priors.denoiser import FrozenDenoiser, NetworkDenoiser
from counterbold.runtime.hardware import Hardware, cpu_capabilities
from counterbold.runtime.reduced import QuickLinear
from tests.support.literal.attention import literal_attention


def assert_matches_literal(windows, frames, cls_only, train_bias):
    layer = FusedWindowAttention(6, heads=2, head_size=4, windows=windows)
    torch.nn.init.normal_(layer.position_bias)
    layer.position_bias.requires_grad_(train_bias)  # a frozen bias takes the fused kernel
    tokens = torch.randn(2, frames + windows.count(frames), 6, requires_grad=True)
    fast = layer(tokens, frames, cls_only)
    slow = literal_attention(layer, tokens, frames, cls_only)
    torch.testing.assert_close(fast, slow, atol=1e-5, rtol=1e-5)

    inputs = [tokens, *(p for p in layer.parameters() if p.requires_grad)]
    probe = torch.randn_like(fast)
    gradients = [torch.autograd.grad(out, inputs, probe) for out in (fast, slow)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("frames", [1, 7, 19, 20, 21, 49, 51, 90, 91, 128, 333])
@pytest.mark.parametrize("windows", [(20, 8, 20), (20, 8, 164), (50, 40, 170), (50, 40, 50)])
def test_attention_equals_the_literal_version_at_the_papers_windows(windows, frames):
    assert_matches_literal(Windows(*windows), frames, cls_only=False, train_bias=frames % 2 == 0)


@given(st.data())
def test_attention_equals_the_literal_version_for_any_windows(data):
    size = data.draw(st.integers(1, 12))
    stride, fringe = data.draw(st.integers(1, size)), data.draw(st.integers(0, 15))
    frames = data.draw(st.integers(1, 70))
    flags = data.draw(st.booleans()), data.draw(st.booleans())
    assert_matches_literal(Windows(size, stride, size + 2 * fringe), frames, *flags)


@given(st.data())
def test_frozen_attention_equals_torchs_for_any_windows_and_any_size_of_score(data):
    size = data.draw(st.integers(1, 12))
    stride, fringe = data.draw(st.integers(1, size)), data.draw(st.integers(0, 15))
    windows = Windows(size, stride, size + 2 * fringe)
    frames = data.draw(st.integers(1, 70))
    layout = attention.tiling(windows, 2, frames, data.draw(st.booleans()), torch.device("cpu"))
    projected = torch.randn(2 * 3 * (frames + windows.count(frames)), 2, 4, requires_grad=True)
    table = torch.randn(2, sum(windows.bias_sizes) + 1)
    table[:, -1] = -torch.inf
    expected = attention._autograd_attention(projected, layout, table)

    # A shift changes no softmax, but takes plain exponentials out of their range.
    table[0] += data.draw(st.sampled_from([0, 0, -300, -100, -25, 20, 100]))
    tiles = attention._frozen_tiles(layout, table, torch.float32)
    with mock.patch.object(frozen_attention, "GROUP_SCORES", data.draw(st.integers(1, 5000))):
        ours = frozen_attention.frozen_attention(projected, tiles, len(expected)).flatten(1)
    torch.testing.assert_close(ours, expected, atol=2e-4, rtol=1e-4)
    probe = torch.randn_like(ours)
    gradients = [torch.autograd.grad(out, projected, probe) for out in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=5e-4, rtol=1e-3)


def test_a_quick_linear_layer_gives_the_same_without_a_gradient():
    layer = QuickLinear(200, 300)
    x = torch.randn(2, 60, 200)
    expected = layer(x)
    with torch.no_grad():
        torch.testing.assert_close(layer(x), expected)


def test_paper_networks_have_the_published_sizes():
    with torch.device("meta"):
        networks = BoltClassifier(400, 2, RECIPES["paper"].shape), BoltDenoiser(400, PAPER_SHAPE)
    millions = [sum(p.numel() for p in network.parameters()) / 1e6 for network in networks]
    assert millions == pytest.approx([6.5, 34.9], rel=0.03)


def random_denoiser():
    network = BoltDenoiser(30, BoltShape(128, 4, 32, 50, 40, (90, 50)))
    torch.nn.init.normal_(network.head.weight, std=0.1)
    return NetworkDenoiser(network.requires_grad_(False), None, step=1)


def test_one_time_for_the_batch_equals_a_time_per_scan():
    denoise = random_denoiser()
    x = torch.randn(3, 70, 30)
    torch.testing.assert_close(denoise(x, 300), denoise(x, torch.tensor([300] * 3)))


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_reduced_precision_stays_close_to_float32(precision):
    if precision == "int8" and not cpu_capabilities().get("avx2"):
        pytest.skip("int8 needs AVX2")
    exact = random_denoiser()
    x = torch.randn(3, 70, 30)
    reduced = FrozenDenoiser(exact, Hardware.choose("cpu", precision))
    reference = exact.velocity(x, 512)
    assert 0 < (reduced.velocity(x, 512) - reference).norm() / reference.norm() < 0.02
    assert torch.equal(exact.velocity(x, 512), reference)
    alone = reduced.velocity(x[:1], 512).float()
    assert (alone - reduced.velocity(x, 512)[:1]).norm() / alone.norm() < 0.005


@pytest.mark.parametrize("is_frozen", [False, True])
def test_gradient_in_bfloat16_points_the_same_way(is_frozen):
    network = BoltClassifier(30, 2, RECIPES["compact"].shape).eval().requires_grad_(not is_frozen)
    x = torch.randn(2, 70, 30)
    gradients = []
    for precision in ("float32", "bfloat16"):
        with Hardware.choose("cpu", precision).autocast(128):
            logits = network(x.requires_grad_())
        gradients += torch.autograd.grad(logits[:, 0].sum(), x)
    assert 0 < (gradients[1] - gradients[0]).norm() / gradients[0].norm() < 0.03
