"""Atomic, versioned records of settings and arrays.

A record is `NAME.json` plus, if it has arrays, `NAME.DIGEST.safetensors`. The arrays are written
first and the JSON, which names them, replaces the old one last. A reader therefore finds the old
record or the new one, whole, wherever a writer was killed.

Arrays that several records have in common lie in one more such file, which each of them names.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from counterbold.errors import InputError, naming_file

if TYPE_CHECKING:  # reading data must not wait for torch
    from torch import Tensor

Value = TypeVar("Value")
FORMAT_VERSION = 2
PARTIAL = f".{'[0-9a-f]' * 16}.partial"  # the pattern of what a killed writer leaves
PRIVATE, PRIVATE_FOLDER = 0o600, 0o700  # modes that only the owner can read


class Damaged(InputError):
    """A record is cut short, altered or without its arrays."""


@dataclass(frozen=True)
class Record:
    """What one stored file pair holds: JSON settings and named tensors."""

    settings: dict[str, Any]
    tensors: dict[str, Tensor] = field(default_factory=dict)
    version: int = field(default=FORMAT_VERSION, compare=False)  # of the file that it came from

    @classmethod
    def of_arrays(cls, settings: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Record:
        """Make a record from NumPy arrays, which are copied."""
        import torch

        return cls(
            settings, {name: torch.tensor(np.ascontiguousarray(x)) for name, x in arrays.items()}
        )

    @property
    def arrays(self) -> dict[str, Any]:
        """The tensors as NumPy arrays."""
        return {name: x.numpy() for name, x in self.tensors.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the tensors on the CPU: the process that reads them may lack this device."""
        on_cpu = {name: x.cpu() for name, x in self.tensors.items()}
        return Record, (self.settings, on_cpu, self.version)


class SharedArrays(NamedTuple):
    """Those of a record's tensors that are stored once for all the records in its folder."""

    stem: str  # how their file's name begins
    names: Set[str]


@dataclass
class StoredArray:
    """A function that reads one array of a record from disk each time it is called."""

    file: Path
    name: str
    folder: TemporaryDirectory[str] | None = None  # referenced so that it is not yet deleted
    digest: str | None = None  # the array's `fingerprint`, so that it need not be read for that

    def __call__(self) -> np.ndarray:
        return read_arrays(self.file, [self.name])[self.name]

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredArray, (self.file, self.name, None, self.digest)


@dataclass
class RecordCache:
    """Records of long work, by name. They are held in memory, and saved if there is a `folder`."""

    records: dict[str, Record] = field(default_factory=dict)
    folder: Path | None = None

    def read(self, folder: Path) -> None:
        """Add all the undamaged records that are saved in `folder`."""
        for path in sorted(folder.glob("*.json")):
            if record := find(path, "check"):
                self.records[path.stem] = record

    def put(self, name: str, record: Record) -> None:
        """Add a record, replacing any of the same name."""
        self.records[name] = record
        if path := self._path(name):
            save(path, "check", record)

    def get(self, name: str, make: Callable[[], Record]) -> Record:
        """Return the record of this name from memory, from disk or, failing both, from `make`."""
        if name not in self.records:
            self.records[name] = cached(self._path(name), "check", make)
        return self.records[name]

    def _path(self, name: str) -> Path | None:
        return self.folder / f"{name}.json" if self.folder else None


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Yield a new binary file that takes the place of `path` once it is completely written.

    mode: the file's permissions, before the umask.
    """
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        partial.replace(path)
    except OSError as error:
        cause = error.strerror or "the disk is full"  # NumPy only counts what it could not write
        raise OSError(f"Cannot write {path}: {cause}. What was stored before is kept.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes | str, sync: bool = True) -> None:
    """Write a file so that a crash leaves either its old content or the new.

    sync: whether to wait for the disk. Without that, a power cut may leave the file damaged.
    """
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def save(
    path: Path, kind: str, record: Record, shared: SharedArrays | None = None, sync: bool = True
) -> None:
    """Write a record; `path` is its JSON file. Only a record of the same kind is replaced.

    sync: as for `write_atomically`. Work that is made again when it is damaged can do without.
    """
    old_arrays = arrays_of(path, kind) if path.exists() else None
    header = {"kind": kind, "format_version": FORMAT_VERSION, "counterbold": release()}
    tensors = dict(record.tensors)
    if shared:
        in_common = {name: tensors.pop(name) for name in shared.names if name in tensors}
        header["shared_arrays"] = _write_tensors(path.parent, shared.stem, in_common, sync)
    if tensors:
        header["arrays"] = _write_tensors(path.parent, path.stem, tensors, sync)
    write_atomically(path, json.dumps({**header, "settings": record.settings}, indent=1), sync)
    if old_arrays and old_arrays.name != header.get("arrays"):
        old_arrays.unlink(missing_ok=True)


def _write_tensors(folder: Path, stem: str, tensors: Mapping[str, Tensor], sync: bool) -> str:
    """Write a file that is named for its content, unless it is there and whole. Return its name."""
    import safetensors.torch

    content = safetensors.torch.save(
        {name: x.detach().cpu().contiguous().clone() for name, x in tensors.items()}
    )
    file = folder / f"{stem}.{fingerprint(content)}.safetensors"
    if not file.exists() or file.read_bytes() != content:
        write_atomically(file, content, sync)
    return file.name


@cache
def release() -> str:
    """Return the installed version of counterbold."""
    from importlib.metadata import version

    return version("counterbold")


def load(path: Path, kind: str) -> Record:
    """Read the record whose JSON file is `path`. A missing or damaged one is an `InputError`."""
    header = _header(path, kind)
    tensors: dict[str, Tensor] = {}
    for key in ("shared_arrays", "arrays"):
        if key in header:
            tensors |= _read_tensors(path.with_name(header[key]), path)
    return Record(header["settings"], tensors, header["format_version"])


def _read_tensors(file: Path, record_path: Path) -> dict[str, Tensor]:
    if not file.exists():
        raise Damaged(f"{file} is missing. {_remedy(record_path)}")
    import safetensors.torch

    content = file.read_bytes()
    if not file.stem.endswith(fingerprint(content)):
        raise Damaged(f"{file} is damaged: it does not match its checksum. {_remedy(record_path)}")
    return safetensors.torch.load(content)


def read_arrays(file: Path, names: Iterable[str], prefix: str = "") -> dict[str, np.ndarray]:
    """Read those of these arrays that a file holds under `prefix`. Its checksum is not checked."""
    from safetensors import safe_open

    with naming_file(file), safe_open(file, "numpy") as arrays:
        stored = set(arrays.keys())
        return {name: arrays.get_tensor(prefix + name) for name in names if prefix + name in stored}


def find(path: Path, kind: str) -> Record | None:
    """Read a record of work that can be done again, or return None if there is none.

    A damaged record counts as none, and is deleted to make way for a new one.
    """
    try:
        return load(path, kind) if path.exists() else None
    except Damaged:
        with suppress(OSError):  # the folder may be read-only
            path.unlink()
        return None


def _unchanged(value: Any) -> Any:
    return value


def cached(
    path: Path | None,
    kind: str,
    make: Callable[[], Value],
    *,
    to_record: Callable[[Value], Record] = _unchanged,
    from_record: Callable[[Record], Value] = _unchanged,
    is_usable: Callable[[Record], bool] | None = None,
    remake_damaged: bool = True,
) -> Value:
    """Return what is stored at `path`, or else call `make`, and save and return its result.

    path: the record's JSON file. With None, nothing is read or saved.
    to_record, from_record: the conversions, if `make` returns something other than a `Record`.
    is_usable: a stored record that fails this test is made again.
    remake_damaged: if False, a damaged record raises `Damaged` and stays on disk. Use that for a
        model, since results that were made with it would not match a new one.
    """
    if path is None:
        return make()
    if path.exists():
        record = find(path, kind) if remake_damaged else load(path, kind)
        if record and (is_usable is None or is_usable(record)):
            return from_record(record)
    value = make()
    save(path, kind, to_record(value))
    return value


def arrays_of(path: Path, kind: str, shared: bool = False) -> Path | None:
    """Return the file that holds a record's arrays, or its shared ones; None if it has none."""
    name = _header(path, kind).get("shared_arrays" if shared else "arrays")
    return path.with_name(name) if name else None


def _remedy(path: Path) -> str:
    return f"Restore it from a copy, or delete {path.name} and make it again."


def _header(path: Path, kind: str) -> dict[str, Any]:
    try:
        header = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} does not exist, so there is no {kind} to load.") from None
    except ValueError:
        raise Damaged(f"{path} is damaged, or no counterbold {kind}. {_remedy(path)}") from None
    has_header = isinstance(header, dict) and {"format_version", "settings"} <= header.keys()
    if not has_header or header.get("kind") != kind:
        raise InputError(f"{path} is not a counterbold {kind}; use another folder.")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {header['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade counterbold."
        )
    return header


def fingerprint(*parts: object) -> str:
    """Return 16 hex digits that identify the content of the arguments.

    Each may be bytes, or any nesting of arrays, dataclasses, sets, paths and JSON values.
    """
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(str(part.shape).encode())
            digest.update(np.ascontiguousarray(part).data)
        elif isinstance(part, bytes):
            digest.update(part)
        else:
            digest.update(json.dumps(part, default=_as_json).encode())
    return digest.hexdigest()[:16]


def _as_json(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype == object else fingerprint(value)
    if isinstance(value, np.generic):
        return value.item()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value)
    if isinstance(value, Path):
        return str(value.absolute())
    raise TypeError(f"A {type(value).__name__} cannot be part of a key.")


def safe_name(text: str) -> str:
    """Make a user's text safe as part of a file name. Add a fingerprint to make it unique."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text).lstrip("-")[:100]


def nest(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Prefix each tensor's name, so that several groups of tensors can share a record."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def unnest(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the tensors that `nest` gave this prefix, under their original names."""
    head = f"{prefix}."
    return {name.removeprefix(head): x for name, x in tensors.items() if name.startswith(head)}
