"""The cache's size limit, and the leases that protect what is being read from it.

An entry is `KEY.json` and its arrays `KEY.STAMP.N.npy`. The folder may hold anyone's files, so only
our own with such names are ever touched.
"""

import os
import platform
import re
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from counterbold.errors import InputError
from counterbold.store import PRIVATE, fingerprint, replacing

LIMIT_VARIABLE = "COUNTERBOLD_CACHE_GB"
DEFAULT_GIGABYTES = 20
ARRAY_NAME = re.compile(r"([0-9a-f]{16})\.([0-9a-f]{16})\.\d+\.npy")
LEASE_NAME = re.compile(r"\.([0-9a-f]{16})\.[0-9a-f]{16}\.lease")
LONGEST_JOB_SECONDS = 30 * 24 * 3600  # locks need not show what still runs on another machine
USER = os.getuid() if os.name == "posix" else 0


class _Version(NamedTuple):
    key: str  # of the files' paths and the options
    stamp: str  # of the files' state


def _size_limit() -> float:
    """Return the cache's size limit in bytes, from the environment or by default."""
    setting = os.environ.get(LIMIT_VARIABLE) or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if float(setting) >= 0:  # NaN is not
            return float(setting) * 1e9
    raise InputError(
        f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 20, not {setting!r}."
    )


class Lease:
    """No process removes these entries until this object, or its process, is gone."""

    def __init__(self, folder: Path, stamps: Mapping[str, str]) -> None:
        """`stamps` holds the stamp of each entry to protect, by the entry's key."""
        self.folder = folder.absolute()
        self.stamps = stamps
        self.limit = _size_limit()
        file = self.folder / f".{_machine_id()}.{os.urandom(8).hex()}.lease"
        lock = _lock_of(file)
        with suppress(OSError):  # a full disk can still be read
            lock.acquire()
            with replacing(file, PRIVATE) as listing:
                listing.write("".join(f"{key} {stamp}\n" for key, stamp in stamps.items()).encode())
        weakref.finalize(self, _end_lease, file, lock, os.getpid(), self.limit)

    def hold_for(self, reader: object) -> None:
        """Keep the lease alive for as long as `reader` lives."""
        weakref.finalize(reader, id, self)

    def trim(self) -> None:
        """Bring the cache within its limit, and remove older versions of these entries."""
        _trim(self.folder, self.limit, self.stamps)


def _end_lease(file: Path, lock: FileLock, process: int, limit: float) -> None:
    if os.getpid() == process:  # and not in a fork of it
        with suppress(OSError):
            lock.release()
            _remove_lease(file)
            _trim(file.parent, limit, {})


def _trim(folder: Path, limit: float, present_stamps: Mapping[str, str]) -> None:
    """Remove outdated entries, then the least recently used until the rest fit. Leased ones stay.

    A reader takes its lease and then touches its files. So one that comes too late for the leases
    to be read here has changed the files' times, or finds them gone and reads them again.
    """
    arrays, lease_files = _list_folder(folder)
    leased = _leased_versions(lease_files)
    total = sum(state.st_size for files in arrays.values() for state in files.values())

    def is_current(version: _Version) -> bool:
        return present_stamps.get(version.key, version.stamp) == version.stamp

    def priority(version: _Version) -> tuple[bool, int]:
        return is_current(version), max(state.st_mtime_ns for state in arrays[version].values())

    removed = set()
    for version in sorted(arrays.keys() - leased, key=priority):
        if total <= limit and is_current(version):
            break
        total -= _remove_untouched(arrays[version])
        removed.add(version)
    remaining_keys = {version.key for version in arrays.keys() - removed}
    for key in {version.key for version in removed} - remaining_keys:
        with suppress(OSError):
            (folder / f"{key}.json").unlink()


def _list_folder(folder: Path) -> tuple[dict[_Version, dict[Path, os.stat_result]], list[Path]]:
    """List our arrays and all leases, and make private any array that others could read."""
    arrays: dict[_Version, dict[Path, os.stat_result]] = defaultdict(dict)
    leases = []
    with os.scandir(folder) as items:
        for item in items:
            with suppress(OSError):  # another process has just removed it
                if LEASE_NAME.fullmatch(item.name):
                    leases.append(folder / item.name)
                match = ARRAY_NAME.fullmatch(item.name)
                if not match or item.stat().st_uid != USER:
                    continue
                version = _Version(*match.groups())
                path = folder / item.name
                arrays[version][path] = item.stat()  # scandir has cached it
                if item.stat().st_mode & 0o077:
                    path.chmod(PRIVATE)
                    (folder / f"{version.key}.json").chmod(PRIVATE)
    return arrays, leases


def _leased_versions(lease_files: Iterable[Path]) -> set[_Version]:
    leased = set()
    for file in lease_files:
        with suppress(OSError):  # it is another user's, or has just ended
            if _is_abandoned(file):
                _remove_lease(file)
            else:
                leased |= {_Version(*line.split()) for line in file.read_text().splitlines()}
    return leased


def _is_abandoned(lease: Path) -> bool:
    """Whether the lease's process has gone without removing it, as when it was killed."""
    if not lease.name.startswith(f".{_machine_id()}."):
        return lease.stat().st_mtime < time.time() - LONGEST_JOB_SECONDS
    try:
        with _lock_of(lease).acquire(timeout=0):
            return True
    except Timeout:
        return False


def _remove_untouched(files: Mapping[Path, os.stat_result]) -> int:
    """Remove the files that nobody used since they were listed, and return the bytes freed."""
    freed = 0
    for path, listed in files.items():
        with suppress(OSError):
            if path.stat().st_mtime_ns == listed.st_mtime_ns:
                path.unlink()
                freed += listed.st_size
    return freed


def _lock_of(lease: Path) -> FileLock:
    return FileLock(lease.with_suffix(".lock"), mode=PRIVATE, thread_local=False)


def _remove_lease(lease: Path) -> None:
    lease.unlink(missing_ok=True)
    lease.with_suffix(".lock").unlink(missing_ok=True)


def _machine_id() -> str:
    return fingerprint(platform.node())
