"""A user's model from a file or a factory. What can run code loads only with `trust`."""

import importlib
import pickle
import runpy
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from counterbold.errors import InputError, about


def is_factory(source: str) -> bool:
    module, _, factory = source.rpartition(":")
    return bool(module) and factory.isidentifier() and not Path(source).exists()


def load_model(source: str, weights: str | Path | None = None, trust: bool = False) -> Any:
    """source: module:factory, file.py:factory, or a .pt2, TorchScript, .skops or pickle file."""
    if is_factory(source):
        module, _, factory = source.rpartition(":")
        with about(source):
            names = _namespace(module)
            if not callable(names.get(factory)):
                raise InputError(f"{module} has no function or class {factory}")
            model = names[factory]()
    elif not Path(source).is_file():
        raise InputError(
            f"{source} is not a file, module:factory or the name of a built-in classifier."
        )
    else:
        with about(source), warnings.catch_warnings(action="ignore"):
            model = _from_file(Path(source), trust)
    if weights:
        with about(weights):
            model.load_state_dict(_weights(Path(weights), trust))
    return model


def _namespace(module: str) -> dict[str, Any]:
    """Naming one's own code is asking to run it."""
    if module.endswith(".py"):
        sys.path.append(str(Path(module).parent))
        return runpy.run_path(module)
    sys.path.append(str(Path.cwd()))
    return vars(importlib.import_module(module))


def _from_file(path: Path, trust: bool) -> Any:
    if path.suffix == ".skops":
        import skops.io

        unknown = skops.io.get_untrusted_types(file=path)
        _require_trust(trust or not unknown, f"it holds {', '.join(unknown)}, which")
        return skops.io.load(path, trusted=unknown)
    _require_trust(trust, "this format")
    if path.suffix == ".pt2":
        return torch.export.load(path).module()
    if path.suffix in (".pkl", ".pickle", ".joblib"):
        import joblib

        return joblib.load(path)
    with zipfile.ZipFile(path) as archive:
        scripted = any(name.endswith("constants.pkl") for name in archive.namelist())
    model = torch.jit.load(path, "cpu") if scripted else torch.load(path, "cpu", weights_only=False)
    if isinstance(model, dict):
        raise InputError("it holds weights only; give module:factory, and this file as --weights")
    return model


def _weights(path: Path, trust: bool) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    try:
        stored = torch.load(path, "cpu", weights_only=not trust)
    except pickle.UnpicklingError:
        _require_trust(trust, "it holds more than tensors, and")
        raise
    return stored.get("state_dict", stored.get("model_state_dict", stored))


def _require_trust(granted: bool, what: str) -> None:
    if not granted:
        raise InputError(f"{what} can run code when loaded; if you trust the file, add --trust")
