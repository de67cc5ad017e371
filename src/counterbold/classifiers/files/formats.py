"""Reading files of models and weights, whose format is told by their content."""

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

from counterbold.errors import InputError, require_extra

ARCHIVES = {  # the format of a zip file, by the name of a member
    "schema.json": "skops",
    "archive_format": "exported",
    "serialized_exported_program.json": "exported",
    "constants.pkl": "torchscript",
    "data.pkl": "torch",
}
FIRST_SAFE_TORCH = "2.10"  # until then, a crafted file could get past `weights_only`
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


def detect_format(path: Path) -> str:
    """Name a file's format: "safetensors", "pickle" or one of those in ARCHIVES."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"PK\3\4"):
        with zipfile.ZipFile(path) as archive:
            members = {name.rpartition("/")[2] for name in archive.namelist()}
        if formats := [file_format for name, file_format in ARCHIVES.items() if name in members]:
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


def read_model_file(path: Path, trust: bool) -> Any:
    """Load whatever the file holds. A format that can run code needs `trust`.

    A pickle's classes may be defined beside it or in the working folder.
    """
    file_format = detect_format(path)
    if file_format == "safetensors":
        return safetensors.torch.load_file(path)
    if trust:
        sys.path += [str(path.parent), str(Path.cwd())]
    try:
        with path.open("rb") as file:
            return _read(file_format, path, file, trust)
    except (AttributeError, ModuleNotFoundError) as error:
        raise InputError(
            f"it needs code that is not here ({error}); put that in a module in this folder and "
            "save the model again, or give file.py:function"
        ) from error


def _read(file_format: str, path: Path, file: Any, trust: bool) -> Any:
    if file_format == "skops":
        require_extra("skops", "a skops file")
        import skops.io

        untrusted = skops.io.get_untrusted_types(file=path)
        _require_trust(trust or not untrusted, f"it holds {', '.join(untrusted)}, which")
        return skops.io.load(path, trusted=untrusted)
    if file_format == "torch" and not trust:
        _require_trust(
            torch.__version__ >= FIRST_SAFE_TORCH,
            f"before torch {FIRST_SAFE_TORCH}, even a file of weights",
        )
        try:
            with torch.serialization.safe_globals(PLAIN_DATA):
                return torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            _require_trust(trust, "it holds more than tensors, and")
    _require_trust(trust, "this format")
    if file_format == "torch":
        return torch.load(file, "cpu", weights_only=False)
    if file_format == "exported":
        return torch.export.load(file).module()
    if file_format == "torchscript":
        if not hasattr(torch.jit, "load"):
            raise InputError(
                f"it is TorchScript, which torch {torch.__version__} no longer reads; "
                "install the torch that saved it"
            )
        return torch.jit.load(file, "cpu")
    import joblib

    return joblib.load(path)


def _require_trust(is_trusted: bool, what: str) -> None:
    if not is_trusted:
        raise InputError(f"{what} can run code when loaded; if you trust the file, add --trust")


def tensors_in(content: object, prefix: str = "") -> dict[str, Tensor]:
    """Collect the tensors in nested containers, by their keys joined with full stops."""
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
