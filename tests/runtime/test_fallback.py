"""Each private call into torch has a plain fallback with the same result."""

import sys

import pytest
import torch

from counterbold.networks.normalisation import instance_norm
from counterbold.networks.stargan import Critic, GanShape
from counterbold.runtime import products
from counterbold.runtime.memory import TensorMemory
from counterbold.runtime.reduced import Bfloat16Linear, Int8Linear


@pytest.fixture(params=[AttributeError, RuntimeError], ids=["missing", "failing"])
def break_operator(request, monkeypatch):
    """Return a function that breaks `torch.ops.NAMESPACE.NAME` and gives the list of its uses."""

    def patch(namespace, name):
        real = getattr(torch.ops, namespace)
        uses = []

        def fail(*_):
            raise RuntimeError("no such kernel")

        class Broken:
            def __getattr__(self, attribute):
                if attribute != name:
                    return getattr(real, attribute)
                uses.append(name)
                if request.param is AttributeError:
                    raise AttributeError(name)
                return fail

        monkeypatch.setattr(torch.ops, namespace, Broken())
        return uses

    return patch


def test_a_product_falls_back(break_operator, monkeypatch):
    monkeypatch.setattr(products, "FEWEST_TERMS", 0)
    monkeypatch.setattr(products, "_has_wide_vectors", lambda: True)
    uses = break_operator("mkldnn", "_linear_pointwise")
    a, b = torch.randn(5, 3), torch.randn(3, 4)
    assert torch.equal(products.product(a, b), a @ b) and uses


@pytest.mark.parametrize("name", ["qlinear_prepack", "qlinear_pointwise"])
def test_int8_falls_back_to_float32(break_operator, name):
    break_operator("onednn", name)
    linear = torch.nn.Linear(16, 8)
    x = torch.randn(2, 3, 16)
    assert torch.equal(Int8Linear(linear)(x), linear(x))


@pytest.mark.parametrize("name", ["_reorder_linear_weight", "_linear_pointwise"])
def test_a_bfloat16_layer_falls_back(break_operator, name):
    uses = break_operator("mkldnn", name)
    linear = torch.nn.Linear(16, 8)
    x = torch.randn(2, 3, 16)
    assert torch.equal(Bfloat16Linear(linear)(x), linear.bfloat16()(x.bfloat16())) and uses


def test_the_gradient_of_instance_norm_falls_back(break_operator):
    x = torch.randn(2, 3, 4, 5, requires_grad=True)
    scale, shift = torch.randn(2, 2, 3)

    def gradient():
        return torch.autograd.grad(instance_norm(x.clone(), scale, shift, True).sum(), x)[0]

    expected = gradient()
    uses = break_operator("aten", "threshold_backward")
    assert torch.equal(gradient(), expected) and uses


def test_the_critics_slope_falls_back(break_operator):
    critic = Critic(1, 2, (True, True), GanShape((4,), 1, (4, 8), False, False, False), None)
    x = torch.randn(2, 1, 8, 8, requires_grad=True)
    (expected,) = torch.autograd.grad(critic(x)[0].sum(), x)
    uses = break_operator("aten", "leaky_relu_backward")
    torch.testing.assert_close(critic.slope(x), expected)
    assert uses


def test_memory_is_measured_without_the_private_dispatch_mode(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils._python_dispatch", None)
    x = torch.zeros(1000)
    with TensorMemory() as memory:
        for _ in range(3):
            (x.view(10, 100).add_(1) + 1).exp()
    assert memory.peak == 8000
