"""Loading a user's model from a file, or from a function that makes it (a factory)."""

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

from counterbold.classifiers.components import Components
from counterbold.classifiers.estimators import is_estimator
from counterbold.classifiers.files.formats import detect_format, read_model_file, tensors_in
from counterbold.classifiers.files.weights import load_weights
from counterbold.errors import InputError, format_names, naming_file

# Entries beside a model that play no part in its answers.
BOOKKEEPING = re.compile(
    "epoch|step|optim|schedul|loss|acc|score|auc|metric|history|version|date|seed|state_dict", re.I
)


def is_factory(source: str) -> bool:
    """Whether a source has the form module:name or file.py:name, and is not itself a file."""
    module, _, factory = source.rpartition(":")
    return bool(module) and factory.isidentifier() and not Path(source).exists()


def load_model(source: str, weights: str | Path | None = None, trust: bool = False) -> Any:
    """Load a model, and then its weights if they are in a separate file.

    source: module:factory, file.py:factory, or a .pt2, TorchScript, .skops or pickle file.
    trust: allow formats that can run code when loaded.
    """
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
    """Import the factory. This needs no `trust`: naming one's code is asking to run it."""
    module, _, name = source.rpartition(":")
    if module.endswith(".py"):
        sys.path.append(str(Path(module).parent))
        namespace = runpy.run_path(module)
    else:
        sys.path.append(str(Path.cwd()))
        namespace = vars(importlib.import_module(module))
    definition = namespace.get(name)
    if _is_model(definition) and not isinstance(definition, type):
        return lambda: definition
    if not callable(definition):
        raise InputError(f"{module} has no function or class {name}")
    return definition


def _from_factory(source: str, must_be_trained: bool) -> Any:
    """Call the factory. If two calls give different parameters, they are untrained."""
    factory = _factory(source)
    model = factory()
    first = _parameters(model) if must_be_trained else []
    if not first:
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
    modules = Components.of(model).modules.values()
    return [x for module in modules for x in module.parameters(recurse=False)]


def _from_file(path: Path, trust: bool) -> Any:
    weights_only = "it holds weights only; give module:factory, and this file as --weights"
    if detect_format(path) == "safetensors":
        raise InputError(weights_only)
    with warnings.catch_warnings(action="ignore"):
        content = read_model_file(path, trust)
    if not isinstance(content, Mapping | tuple | list):
        return content
    items = dict(content if isinstance(content, Mapping) else enumerate(content))
    model_keys = [key for key, item in items.items() if _is_model(item)]
    relevant_keys = [key for key in items if key in model_keys or not BOOKKEEPING.search(str(key))]
    if len(relevant_keys) == 1 and model_keys:
        return items[model_keys[0]]
    if not model_keys and tensors_in(content):
        raise InputError(weights_only)
    raise InputError(
        f"it holds {format_names(relevant_keys or items)}, and not one model; give a factory "
        "that puts them together, as file.py:function"
    )


def _is_model(item: object) -> bool:
    return isinstance(item, nn.Module) or is_estimator(item)
