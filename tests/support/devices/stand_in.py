"""A second device for machines without one, on torch's `PrivateUse1` backend.

Its tensors lie in main memory, and the CPU's kernels compute them. It refuses what CUDA refuses
(mixed devices, a CPU generator) and what MPS refuses (float64, eigenvalues and the SVD).
Registering it cannot be undone.
"""

import sys
import traceback
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.utils import backend_registration

from tests.support.devices.determinism import varies_on_cuda

NAME = "standin"
IS_POSSIBLE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
CPU = torch.device("cpu")
CPU_KERNEL = torch.DispatchKeySet(torch.DispatchKey.CPU)
aten = torch.ops.aten

COPIES = {"copy_", "_to_copy"}
TAKE_CPU_INDICES = {"index", "index_put_", "_index_put_impl_"}
# Beside the operators that torch tags as pointwise.
TAKE_CPU_SCALARS = {"fill_", "masked_fill_", "index_fill_", "floor_divide", *TAKE_CPU_INDICES}
# torch's table of operators (`native_functions.yaml`) gives these no kernel for MPS.
NOT_ON_MPS = {"_linalg_eigh", "_linalg_svd", "linalg_eig"}
# These have no CPU kernel of their own, and their general one does not serve a new device.
COMPOSITES = ["convolution", "convolution_backward", "copy_", "_to_copy", "native_group_norm"]
COMPOSITES += ["quantile", "quantile.scalar"]  # whose own steps use float64 here, in torch 2.16

refusals = []  # kept, since a fallback or a failed scan may hide the error
unrepeatable = {}  # the operators whose results would vary on CUDA, each with a line that called it
_library = torch.library.Library("aten", "IMPL")


def register():
    """Make `torch.device("standin")` work in this process."""
    backend = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
        # Its draws come from the CPU's generator, so it has no state of its own.
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: None,
        set_rng_state=lambda state, device=None: None,
    )
    backend_registration._setup_privateuseone_for_python_backend(NAME, backend)
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        if name.startswith("aten::") and _is_backend_operator(name):
            _implement(name.removeprefix("aten::"))
    for name in COMPOSITES:
        _implement(name)
    torch.UntypedStorage.clone = _clone_storage  # for `deepcopy`: it has no allocator to ask
    torch._tensor_str.tensor_totype = Tensor.float  # for printing, as on MPS


def _is_backend_operator(name):
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")
    return not is_composite and name.removeprefix("aten::") not in COMPOSITES


def _implement(name):
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(aten, packet), overload or "default")
    if operator.is_view or packet == "set_":  # these only describe memory
        kernel = partial(operator.redispatch, CPU_KERNEL)
    else:
        kernel = Kernel(operator, packet)
    _library.impl(name, kernel, "PrivateUse1")


class Kernel:
    """Runs an operator's CPU kernel on the same memory, and puts its results on the device."""

    def __init__(self, operator, name):
        self.operator, self.name = operator, name
        arguments = operator._schema.arguments
        self.keys = [argument.name for argument in arguments]
        self.written = [argument.name for argument in arguments if argument.is_write]
        self.tensors = [argument.name for argument in arguments if str(argument.type) == "Tensor"]
        self.takes_cpu_scalars = torch.Tag.pointwise in operator.tags or name in TAKE_CPU_SCALARS

    def __call__(self, /, *args, **kwargs):
        arguments = dict(zip(self.keys, args, strict=False)) | kwargs
        if self.name in NOT_ON_MPS:
            _refuse(NotImplementedError(f"{NAME}, like MPS, has no {self.operator}."))
        if self.name not in COPIES:
            self._refuse_cpu_arguments(arguments)
        on_cpu = {key: _to_host(value) for key, value in arguments.items()}
        if not torch._C._should_allow_numbers_as_tensors(self.name):
            # torch unwraps the 2 of `x % 2` on its way here, and does not take it back.
            on_cpu |= {key: torch.as_tensor(on_cpu[key]) for key in self.tensors}
        if varies_on_cuda(self.name, on_cpu):
            unrepeatable[self.name] = _caller()
        results = self.operator(**on_cpu)
        for key in self.written:
            _follow_resizing(arguments[key], on_cpu[key])
        if arguments.get("device") == CPU:
            return results
        return _to_device(results, {id(on_cpu[key]): arguments[key] for key in self.written})

    def _refuse_cpu_arguments(self, arguments):
        for key, value in arguments.items():
            if isinstance(value, torch.Generator):
                _refuse(RuntimeError(f"{self.operator} was given a generator of the CPU."))
            if key == "indices" and self.name in TAKE_CPU_INDICES:
                continue
            may_be_scalar = self.takes_cpu_scalars and key not in self.written
            for x in value if isinstance(value, list | tuple) else [value]:
                if isinstance(x, Tensor) and x.is_cpu and not (may_be_scalar and x.ndim == 0):
                    _refuse(RuntimeError(f"{self.operator} mixes devices: `{key}` is on the CPU."))


def _refuse(error):
    refusals.append(f"{_caller()}: {error}")
    raise error


def _caller():
    for frame, line in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("counterbold."):
            return f"{module}:{line}"
    return "a test or a backward pass"


def _to_host(value):
    if isinstance(value, Tensor) and not value.is_cpu:
        storage = value.untyped_storage()
        host = torch.empty(0, dtype=value.dtype, device=CPU)
        host.set_(storage.host, value.storage_offset(), value.shape, value.stride())
        host = host.conj() if value.is_conj() else host
        return host._neg_view() if value.is_neg() else host
    if isinstance(value, list | tuple):
        return [_to_host(each) for each in value]
    return CPU if isinstance(value, torch.device) else value


def _to_device(value, originals):
    if isinstance(value, list | tuple):
        return type(value)([_to_device(each, originals) for each in value])
    if not isinstance(value, Tensor):
        return value
    if id(value) in originals:
        return originals[id(value)]
    if value.dtype in (torch.float64, torch.complex128):
        _refuse(TypeError(f"{NAME}, like MPS, has no {value.dtype}."))
    return _point(torch._C._acc.create_empty_tensor((0,), value.dtype), value)


def _follow_resizing(x, host):
    if isinstance(x, Tensor) and (x.shape, x.stride()) != (host.shape, host.stride()):
        _point(x, host)


def _point(x, host):
    """Make a tensor on the device describe the memory of one on the CPU."""
    storage = _device_storage(host.untyped_storage())
    layout = host.storage_offset(), host.shape, host.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(CPU_KERNEL, x, storage, *layout)


def _device_storage(host):
    device = torch.device(NAME, 0)
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), device, host.nbytes())
    storage.host = host  # which also keeps the memory alive
    return storage


def _clone_storage(storage, clone=torch.UntypedStorage.clone):
    if storage.device.type != NAME:
        return clone(storage)
    return _device_storage(clone(storage.host))
