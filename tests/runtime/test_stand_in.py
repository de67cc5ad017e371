"""The stand-in device refuses what a GPU refuses, allows what it allows, and catches our slips."""

import copy
from unittest import mock

import pytest
import torch

import counterbold as cb
from counterbold.methods.space import EditSpace
from counterbold.runtime.fallback import with_fallback
from counterbold.runtime.hardware import Hardware
from tests.support import examples
from tests.support.devices import on_second_device, on_stand_in, stand_in

# Each takes x, which is (3, 3) and on the device, and the same values on the CPU.
MIXED = {
    "sum": lambda x, cpu: x + cpu,
    "sum from the CPU": lambda x, cpu: cpu + x,
    "one element": lambda x, cpu: x * cpu[0, :1],
    "into a CPU scalar": lambda x, cpu: cpu.sum().add_(x.sum()),
    "product": lambda x, cpu: x @ cpu,
    "stacked scalars": lambda x, cpu: torch.stack([x.sum(), cpu.sum()]),
    "condition": lambda x, cpu: x.where(cpu > 0, 0),
    "mask": lambda x, cpu: x.masked_fill(cpu > 0, 0),
    "index_select": lambda x, cpu: x.index_select(0, cpu.argmax(0)),
    "gather": lambda x, cpu: x.gather(0, cpu.argsort(0)),
    "indices for the CPU": lambda x, cpu: cpu[x.argmax(0)],
    "assignment by indices": lambda x, cpu: x.index_put_((cpu[0].argsort(),), cpu),
    "convolution": lambda x, cpu: torch.conv1d(x[None], cpu[..., None]),
    "numpy": lambda x, cpu: x.numpy(),
    "generator": lambda x, cpu: torch.randn(3, device=x.device, generator=torch.Generator()),
}
ALLOWED = {
    "CPU scalar": lambda x, cpu: x * cpu.sum(),
    "CPU scalar first": lambda x, cpu: cpu.sum() - x,
    "CPU indices": lambda x, cpu: x[cpu.argmax(0)],
    "CPU mask as an index": lambda x, cpu: x[cpu > 0],
    "CPU scalar by indices": lambda x, cpu: x.index_put_((cpu[0].argsort(),), cpu.sum()),
    "copy into a view": lambda x, cpu: (x.T[1].copy_(cpu[0]), x)[1],
    "number": lambda x, cpu: x.long() % 2,
    "complex": lambda x, cpu: (torch.fft.fft(x) @ torch.fft.fft(x).conj()).real,
    "out": lambda x, cpu: torch.mm(x, x, out=x.new_empty(0)),
    "deepcopy": lambda x, cpu: (copy.deepcopy(x).zero_(), x)[1],
    "gradient": lambda x, cpu: torch.autograd.grad(x.requires_grad_().cpu().square().sum(), x)[0],
}
UNREPEATABLE = {
    "index_add": lambda x, rows: x.index_add(0, rows, x),
    "scatter_add_": lambda x, rows: x.scatter_add_(0, rows[:, None], x.clone()),
    "_index_put_impl_": lambda x, rows: x.index_put_((rows,), x.clone()),
}


def on_both():
    cpu = torch.randn(3, 3)
    return cpu.to(Hardware.choose().device), cpu


@pytest.mark.parametrize("name", MIXED)
@on_second_device
def test_a_misplaced_tensor_is_refused(name):
    x, cpu = on_both()
    MIXED[name](cpu.clone(), cpu)
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)device|cpu|should be the same"):
        MIXED[name](x, cpu)
    stand_in.refusals.clear()


@pytest.mark.parametrize("name", ALLOWED)
@on_second_device
def test_what_a_gpu_allows_gives_the_result_of_the_cpu(name):
    x, cpu = on_both()
    result = ALLOWED[name](x, cpu)
    assert not result.is_cpu
    torch.testing.assert_close(result.cpu(), ALLOWED[name](cpu.clone(), cpu))


@on_stand_in
def test_float64_is_refused_as_on_mps():
    x, cpu = on_both()
    for make in (x.double, lambda: cpu.double().to(x.device), lambda: x.sum(dtype=torch.float64)):
        with pytest.raises(TypeError, match="float64"):
            make()
    stand_in.refusals.clear()
    assert torch.equal(x.cpu().double().to(x).cpu(), cpu)


@on_stand_in
def test_decompositions_that_mps_lacks_are_refused():
    x, _ = on_both()
    for decompose in (torch.linalg.eigh, torch.linalg.svd, torch.linalg.eig):
        with pytest.raises(NotImplementedError, match="like MPS"):
            decompose(x)
    stand_in.refusals.clear()


@pytest.mark.parametrize("name", UNREPEATABLE)
@on_stand_in
def test_writes_in_no_fixed_order_are_recorded_if_they_meet(name):
    x, _ = on_both()
    UNREPEATABLE[name](x, torch.tensor([2, 0, 1], device=x.device))
    assert not stand_in.unrepeatable
    UNREPEATABLE[name](x, torch.tensor([0, 0, 1], device=x.device))
    assert stand_in.unrepeatable.pop(name)


@on_stand_in
def hide_a_refusal():
    x, cpu = on_both()
    with_fallback(lambda: x + cpu, lambda: x)


@on_stand_in
def add_in_no_fixed_order():
    on_both()[0].cumsum(0)


@on_stand_in
def explain_from_a_start_on_the_cpu():
    example = examples.region_maps()
    explainer = cb.explainer("attack").fit(example.train, example.classifier)
    constrain = EditSpace.constrain
    with mock.patch.object(EditSpace, "constrain", lambda space, z: constrain(space, z.cpu())):
        explainer.explain(example.test)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (hide_a_refusal, "caught and hidden"),
        (add_in_no_fixed_order, "do not repeat on CUDA.*cumsum"),
        (explain_from_a_start_on_the_cpu, "mixes devices"),
    ],
)
def test_a_slip_fails_its_test(slip, message):
    with pytest.raises((AssertionError, RuntimeError), match=message):
        slip()
    assert not hasattr(torch, stand_in.NAME)  # this process has no stand-in
