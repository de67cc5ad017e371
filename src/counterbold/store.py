"""Atomic, versioned records of settings and arrays.

A record is `NAME.json` plus, if it has arrays, `NAME.DIGEST.safetensors`. The arrays are written
first and the JSON, which names them, replaces the old one last. A reader therefore finds the old
record or the new one, whole, wherever a writer was killed.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from counterbold.errors import InputError

if TYPE_CHECKING:  # reading data must not wait for torch
    from torch import Tensor

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Record:
    settings: dict[str, Any]
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of_arrays(cls, settings: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Record:
        import torch

        return cls(
            settings, {name: torch.tensor(np.ascontiguousarray(x)) for name, x in arrays.items()}
        )

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: x.numpy() for name, x in self.tensors.items()}


@dataclass
class Shelf:
    """Outcomes of long work by name: in memory, and in `folder` too if there is one."""

    records: dict[str, Record] = field(default_factory=dict)
    folder: Path | None = None

    def read(self, folder: Path) -> None:
        self.records |= {path.stem: load(path, "check") for path in sorted(folder.glob("*.json"))}

    def put(self, name: str, record: Record) -> None:
        self.records[name] = record
        if self.folder:
            save(self.folder / f"{name}.json", "check", record)

    def get(self, name: str, make: Callable[[], Record]) -> Record:
        if name not in self.records:
            self.put(name, make())
        return self.records[name]


def write_atomically(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save(path: Path, kind: str, record: Record) -> None:
    """Write a record; `path` is its JSON file. Only a record of the same kind is replaced."""
    from importlib.metadata import version

    old = _header(path, kind).get("arrays") if path.exists() else None
    header = {"kind": kind, "format_version": FORMAT_VERSION, "counterbold": version("counterbold")}
    if record.tensors:
        import safetensors.torch

        content = safetensors.torch.save(
            {name: x.detach().cpu().contiguous().clone() for name, x in record.tensors.items()}
        )
        header["arrays"] = f"{path.stem}.{fingerprint(content)}.safetensors"
        write_atomically(path.with_name(str(header["arrays"])), content)
    write_atomically(path, json.dumps({**header, "settings": record.settings}, indent=1))
    if old and old != header.get("arrays"):
        path.with_name(old).unlink(missing_ok=True)


def load(path: Path, kind: str) -> Record:
    header = _header(path, kind)
    if "arrays" not in header:
        return Record(header["settings"])
    arrays = path.with_name(header["arrays"])
    if not arrays.exists():
        raise InputError(f"{arrays} is missing; {path.name} needs it.")
    import safetensors.torch

    content = arrays.read_bytes()
    if not arrays.stem.endswith(fingerprint(content)):
        raise InputError(f"{arrays} is damaged: its content does not match its checksum.")
    return Record(header["settings"], safetensors.torch.load(content))


def _header(path: Path, kind: str) -> dict[str, Any]:
    try:
        header = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} does not exist, so there is no {kind} to load.") from None
    except ValueError as error:
        raise InputError(f"{path} is not a counterbold {kind}: {error}.") from None
    if not isinstance(header, dict) or header.get("kind") != kind:
        raise InputError(f"{path} is not a counterbold {kind}; use another folder.")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {header['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade counterbold."
        )
    return header


def fingerprint(*parts: object) -> str:
    """A short digest of bytes, arrays and JSON values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(str(part.shape).encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(part if isinstance(part, bytes) else json.dumps(part).encode())
    return digest.hexdigest()[:16]


def safe_name(text: str) -> str:
    """Users' text as part of a file name. Not unique: add a fingerprint."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text).lstrip("-")[:100]


def nest(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def unnest(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    head = f"{prefix}."
    return {name.removeprefix(head): x for name, x in tensors.items() if name.startswith(head)}
