"""The networks and estimators inside a user's model, and calling it without changing them."""

import functools
import inspect
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

MOST_OBJECTS = 20_000  # to look at, nearest first
LONGEST_CONTAINER = 1_000  # a longer one holds data


def _referents(thing: Any) -> Iterable[Any]:
    """What it holds. A library's function does not lead on into the library."""
    if isinstance(thing, type | ModuleType | Tensor):
        return ()
    if isinstance(thing, dict | list | tuple):
        items = thing.values() if isinstance(thing, dict) else thing
        return items if len(thing) <= LONGEST_CONTAINER else ()
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    if inspect.ismethod(thing):
        return thing.__self__, thing.__func__
    if not inspect.isfunction(thing):
        return getattr(thing, "__dict__", {}).values()
    try:
        variables = inspect.getclosurevars(thing)
    except ValueError:  # a variable that is not assigned yet
        return ()
    in_library = "site-packages" in thing.__code__.co_filename
    return variables.nonlocals, thing.__defaults__, {} if in_library else variables.globals


def reachable(model: object) -> list[Any]:
    """The model, and whatever it holds in attributes, closures and the globals that it names."""
    seen, waiting = {id(model): model}, deque([model])
    while waiting and len(seen) < MOST_OBJECTS:
        for thing in _referents(waiting.popleft()):
            if id(thing) not in seen:
                seen[id(thing)] = thing
                waiting.append(thing)
    return list(seen.values())


@dataclass
class Parts:
    modules: dict[int, nn.Module] = field(default_factory=dict)  # by id, outermost first
    estimators: list[Any] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    writes_buffers: bool = False  # even in evaluation mode, as if it was traced in training

    @classmethod
    def of(cls, model: object) -> "Parts":
        parts = cls()
        for thing in reachable(model):
            if isinstance(thing, nn.Module):
                parts._add(thing)
            elif isinstance(thing, Tensor):
                parts.tensors.append(thing)
            elif hasattr(type(thing), "get_params") and hasattr(thing, "__dict__"):
                parts.estimators.append(thing)
        return parts

    def _add(self, module: nn.Module) -> list[nn.Module]:
        """Returns it and its submodules, as far as they are new."""
        if id(module) in self.modules:
            return []
        added = [inner for inner in module.modules() if id(inner) not in self.modules]
        self.modules |= {id(inner): inner for inner in added}
        return added

    @property
    def weights(self) -> list[Tensor]:
        """Floating-point parameters, then buffers, then other tensors."""
        modules = self.modules.values()
        parameters = [x for module in modules for x in module.parameters(recurse=False)]
        tensors = [*parameters, *_buffers(modules), *self.tensors]
        return [x for x in tensors if x.is_floating_point()]

    @contextmanager
    def untouched(self, watch: bool = False) -> Iterator[None]:
        """Evaluation mode for the block; afterwards each part is as it was.

        watch: also take in any module that gets called, and notice whether buffers are written.
        """
        with ExitStack() as undo:

            def protect(modules: list[nn.Module]) -> None:
                _evaluate(modules, undo)
                if watch or self.writes_buffers:
                    buffers = _buffers(modules)
                    undo.callback(self._restore, buffers, [x.clone() for x in buffers])

            def on_call(module: nn.Module, _: object) -> None:
                if threading.get_ident() == thread:
                    protect(self._add(module))

            protect(list(self.modules.values()))
            for estimator in self.estimators:
                _keep_attributes(estimator, undo)
            if self.estimators:
                undo.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            if watch:
                thread = threading.get_ident()
                undo.enter_context(register_module_forward_pre_hook(on_call))
            yield

    def _restore(self, buffers: list[Tensor], copies: list[Tensor]) -> None:
        for buffer, copy in zip(buffers, copies, strict=True):
            if not torch.equal(buffer.nan_to_num(), copy.nan_to_num()):
                buffer.data.copy_(copy)
                self.writes_buffers = True


@functools.cache
def _thread_pools() -> Any:
    """NumPy's, SciPy's and torch's idle threads spin, so calls in turn starve each other."""
    import scipy.linalg  # noqa: F401 (only libraries that are loaded are found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _buffers(modules: Iterable[nn.Module]) -> list[Tensor]:
    buffers = (x for module in modules for x in module.buffers(recurse=False))
    return [x for x in buffers if x.layout == torch.strided and not (x.is_meta or x.is_quantized)]


def _evaluate(modules: list[nn.Module], undo: ExitStack) -> None:
    for module in modules:
        if getattr(module, "training", False):  # frozen TorchScript has no mode
            undo.callback(setattr, module, "training", True)
            module.training = False
    if any(map(_is_recurrent, modules)):  # cuDNN's give gradients only in training
        undo.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False


def _is_recurrent(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return getattr(module, "original_name", "") in ("RNN", "LSTM", "GRU")
    return isinstance(module, nn.RNNBase)


def _keep_attributes(estimator: Any, undo: ExitStack) -> None:
    """Some change as they transform, as the covariance estimator of a ConnectivityMeasure does."""
    attributes, before = vars(estimator), dict(vars(estimator))

    def restore() -> None:
        attributes.update(before)
        for name in attributes.keys() - before.keys():
            del attributes[name]

    undo.callback(restore)
    if attributes.get("decision_function_shape") == "ovo":
        attributes["decision_function_shape"] = "ovr"  # a score for each class; the same decisions
