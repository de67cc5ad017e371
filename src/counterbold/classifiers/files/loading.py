"""A user's model from a file or a factory. What can run code loads only with `trust`."""

import importlib
import re
import runpy
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from counterbold.classifiers.estimators import is_estimator
from counterbold.classifiers.files.formats import format_of, read, tensors_in
from counterbold.classifiers.files.weights import load_weights
from counterbold.classifiers.parts import Parts
from counterbold.errors import InputError, format_names, naming_file

# Entries beside a model that play no part in its answers.
BOOKKEEPING = re.compile(
    "epoch|step|optim|schedul|loss|acc|score|auc|metric|history|version|date|seed|state_dict", re.I
)


def is_factory(source: str) -> bool:
    module, _, factory = source.rpartition(":")
    return bool(module) and factory.isidentifier() and not Path(source).exists()


def load_model(source: str, weights: str | Path | None = None, trust: bool = False) -> Any:
    """source: module:factory, file.py:factory, or a .pt2, TorchScript, .skops or pickle file."""
    if not (is_factory(source) or Path(source).is_file()):
        raise InputError(
            f"{source} is not a file, module:factory or the name of a built-in classifier."
        )
    with naming_file(source):
        if is_factory(source):
            model = _from_factory(source, must_be_trained=not weights)
        else:
            model = _from_file(Path(source), trust)
    if weights:
        with naming_file(weights):
            load_weights(model, Path(weights), trust)
    return model


def _factory(source: str) -> Callable[[], Any]:
    """Naming one's own code is asking to run it."""
    module, _, name = source.rpartition(":")
    if module.endswith(".py"):
        sys.path.append(str(Path(module).parent))
        names = runpy.run_path(module)
    else:
        sys.path.append(str(Path.cwd()))
        names = vars(importlib.import_module(module))
    if not isinstance(names.get(name), type) and _is_model(names.get(name)):
        return lambda: names[name]
    if not callable(names.get(name)):
        raise InputError(f"{module} has no function or class {name}")
    return names[name]


def _from_factory(source: str, must_be_trained: bool) -> Any:
    factory = _factory(source)
    model = factory()
    if not (must_be_trained and (first := _parameters(model))):
        return model
    second = _parameters(factory())
    if second and second[0] is first[0]:  # it was made when the file was run
        second = _parameters(_factory(source)())
    if any(map(nn.parameter.is_lazy, first)) or not all(map(torch.equal, first, second)):
        raise InputError(
            "two calls of it give different parameters, so the network is untrained; give its "
            "weights with --weights"
        )
    return model


def _parameters(model: object) -> list[nn.Parameter]:
    modules = Parts.of(model).modules.values()
    return [x for module in modules for x in module.parameters(recurse=False)]


def _from_file(path: Path, trust: bool) -> Any:
    weights_only = "it holds weights only; give module:factory, and this file as --weights"
    if format_of(path) == "safetensors":
        raise InputError(weights_only)
    with warnings.catch_warnings(action="ignore"):
        content = read(path, trust)
    if not isinstance(content, Mapping | tuple | list):
        return content
    items = dict(content if isinstance(content, Mapping) else enumerate(content))
    models = [key for key, item in items.items() if _is_model(item)]
    pieces = [key for key in items if key in models or not BOOKKEEPING.search(str(key))]
    if len(pieces) == 1 and models:
        return items[models[0]]
    if not models and tensors_in(content):
        raise InputError(weights_only)
    raise InputError(
        f"it holds {format_names(pieces or items)}, and not one model; give a factory that puts "
        "them together, as file.py:function"
    )


def _is_model(item: object) -> bool:
    return isinstance(item, nn.Module) or is_estimator(item)
