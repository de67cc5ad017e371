"""Files of models and weights, told apart by their content."""

import argparse
import pickle
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from counterbold.errors import InputError

ARCHIVES = {  # by a file inside
    "schema.json": "skops",
    "archive_format": "exported",
    "serialized_exported_program.json": "exported",
    "constants.pkl": "torchscript",
    "data.pkl": "torch",
}
OLD_TORCH = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # the first thing that it pickles
PICKLE_STARTS = (b"\x80", b"c", b"(", b"x", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"]\0", b"\x04\x22")
# What training frameworks store beside the weights. Making these runs no code.
PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    np.ndarray,
    np.zeros(0).__reduce__()[0],
    np.float64().__reduce__()[0],
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64", "bool")),
]


def format_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"PK\3\4"):
        with zipfile.ZipFile(path) as archive:
            inside = {name.rpartition("/")[2] for name in archive.namelist()}
        if formats := [kind for name, kind in ARCHIVES.items() if name in inside]:
            return formats[0]
    elif start[4:9] == b"\0\0\0\0{":
        return "safetensors"
    elif OLD_TORCH in start:
        return "torch"
    elif start.startswith(PICKLE_STARTS):
        return "pickle"
    raise InputError(
        "it is no file of PyTorch, safetensors, skops, joblib or pickle; for another library's "
        "model, give a function that loads it, as file.py:function"
    )


def read(path: Path, trust: bool) -> Any:
    """Whatever the file holds. A pickle's classes may lie beside it or in the working folder."""
    kind = format_of(path)
    if kind == "safetensors":
        return safetensors.torch.load_file(path)
    sys.path += [str(path.parent), str(Path.cwd())] if trust else []
    try:
        with path.open("rb") as file:
            return _read(kind, path, file, trust)
    except (AttributeError, ModuleNotFoundError) as error:
        raise InputError(
            f"it needs code that is not here ({error}); put that in a module in this folder and "
            "save the model again, or give file.py:function"
        ) from error


def _read(kind: str, path: Path, file: Any, trust: bool) -> Any:
    if kind == "skops":
        import skops.io

        unknown = skops.io.get_untrusted_types(file=path)
        _require_trust(trust or not unknown, f"it holds {', '.join(unknown)}, which")
        return skops.io.load(path, trusted=unknown)
    if kind == "torch" and not trust:
        try:
            with torch.serialization.safe_globals(PLAIN_DATA):
                return torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            _require_trust(trust, "it holds more than tensors, and")
    _require_trust(trust, "this format")
    if kind == "torch":
        return torch.load(file, "cpu", weights_only=False)
    if kind == "exported":
        return torch.export.load(file).module()
    if kind == "torchscript":
        return torch.jit.load(file, "cpu")
    import joblib

    return joblib.load(path)


def _require_trust(granted: bool, what: str) -> None:
    if not granted:
        raise InputError(f"{what} can run code when loaded; if you trust the file, add --trust")


def tensors_in(content: object, prefix: str = "") -> dict[str, Tensor]:
    """Each under its path of keys, joined by full stops as a module's are."""
    if isinstance(content, Tensor):
        return {prefix.removesuffix("."): content}
    if isinstance(content, nn.Module):
        content = content.state_dict()
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping):
        return {}
    nested = (tensors_in(item, f"{prefix}{key}.") for key, item in content.items())
    return {name: x for tensors in nested for name, x in tensors.items()}
