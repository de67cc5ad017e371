"""Finding the networks and estimators inside a user's model, and keeping them unchanged."""

import functools
import inspect
import random
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

MOST_OBJECTS = 20_000  # to look at, nearest first
LONGEST_CONTAINER = 1_000  # a longer one holds data
GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def _referents(item: Any) -> Iterable[Any]:
    """List the objects that this one refers to, but not the globals of a library's function."""
    if isinstance(item, type | ModuleType | Tensor):
        return ()
    if isinstance(item, dict | list | tuple):
        items = item.values() if isinstance(item, dict) else item
        return items if len(item) <= LONGEST_CONTAINER else ()
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if inspect.ismethod(item):
        return item.__self__, item.__func__
    if not inspect.isfunction(item):
        return getattr(item, "__dict__", {}).values()
    try:
        variables = inspect.getclosurevars(item)
    except ValueError:  # a variable that is not assigned yet
        return ()
    in_library = "site-packages" in item.__code__.co_filename
    return variables.nonlocals, item.__defaults__, {} if in_library else variables.globals


def _reachable(model: object) -> list[Any]:
    """List the model and all that it holds in attributes, closures and the globals it names."""
    seen = {id(model): model}
    waiting = deque([model])
    while waiting and len(seen) < MOST_OBJECTS:
        for item in _referents(waiting.popleft()):
            if id(item) not in seen:
                seen[id(item)] = item
                waiting.append(item)
    return list(seen.values())


@dataclass
class Components:
    """The PyTorch modules, scikit-learn estimators, tensors and generators that a model holds."""

    modules: dict[int, nn.Module] = field(default_factory=dict)  # by id, outermost first
    estimators: list[Any] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)  # of random numbers
    writes_buffers: bool = False  # even in evaluation mode, as if it was traced in training

    @classmethod
    def of(cls, model: object) -> "Components":
        """Search a model for its components."""
        components = cls()
        for item in _reachable(model):
            if isinstance(item, nn.Module):
                components._add(item)
            elif isinstance(item, Tensor):
                components.tensors.append(item)
            elif type(item) in GENERATORS:
                components.generators.append(item)
            elif hasattr(type(item), "get_params") and hasattr(item, "__dict__"):
                components.estimators.append(item)
        return components

    def _add(self, module: nn.Module) -> list[nn.Module]:
        """Add a module and its submodules, and return those that were new."""
        if id(module) in self.modules:
            return []
        added = [inner for inner in module.modules() if id(inner) not in self.modules]
        self.modules |= {id(inner): inner for inner in added}
        return added

    @property
    def weights(self) -> list[Tensor]:
        """The floating-point parameters, then the buffers, then the loose tensors."""
        modules = self.modules.values()
        parameters = [x for module in modules for x in module.parameters(recurse=False)]
        tensors = [*parameters, *_buffers(modules), *self.tensors]
        return [x for x in tensors if x.is_floating_point()]

    @contextmanager
    def keep_unchanged(self, watch: bool = False) -> Iterator[None]:
        """Put the modules in evaluation mode, and restore every component when the block ends.

        watch: also add any other module that gets called, and notice whether buffers are written.
        """
        with ExitStack() as undo:

            def protect(modules: list[nn.Module]) -> None:
                _set_eval_mode(modules, undo)
                if watch or self.writes_buffers:
                    buffers = _buffers(modules)
                    undo.callback(self._restore, buffers, [x.clone() for x in buffers])

            def on_call(module: nn.Module, _: object) -> None:
                if threading.get_ident() == thread:
                    protect(self._add(module))

            protect(list(self.modules.values()))
            for estimator in self.estimators:
                _restore_attributes_later(estimator, undo)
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
    """Return a controller to limit BLAS, whose idle threads spin and so starve torch's."""
    import scipy.linalg  # noqa: F401 (only libraries that are loaded are found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _buffers(modules: Iterable[nn.Module]) -> list[Tensor]:
    buffers = (x for module in modules for x in module.buffers(recurse=False))
    return [x for x in buffers if x.layout == torch.strided and not (x.is_meta or x.is_quantized)]


def _set_eval_mode(modules: list[nn.Module], undo: ExitStack) -> None:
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


def _restore_attributes_later(estimator: Any, undo: ExitStack) -> None:
    """Undo what an estimator writes to itself when it is used, as a ConnectivityMeasure does."""
    attributes = vars(estimator)
    before = dict(attributes)

    def restore() -> None:
        attributes.update(before)
        for name in attributes.keys() - before.keys():
            del attributes[name]

    undo.callback(restore)
    if attributes.get("decision_function_shape") == "ovo":
        attributes["decision_function_shape"] = "ovr"  # a score for each class; the same decisions
