"""The cache's size limit, and the leases that protect what is being read from it.

An entry is `KEY.json` and its arrays `KEY.STAMP.N.npy`. The folder may hold anyone's files, so only
our own with such names are ever touched.
"""

import math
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

LIMIT, DEFAULT_GIGABYTES = "COUNTERBOLD_CACHE_GB", 20
ARRAY = re.compile(r"([0-9a-f]{16})\.([0-9a-f]{16})\.\d+\.npy")
LEASE = re.compile(r"\.([0-9a-f]{16})\.[0-9a-f]{16}\.lease")
LONGEST_JOB_SECONDS = 30 * 24 * 3600  # locks need not show what still runs on another machine
USER = os.getuid() if os.name == "posix" else 0


class Version(NamedTuple):
    key: str  # of the files' paths and the options
    stamp: str  # of the files' state


def size_limit() -> float:
    """In bytes."""
    given = os.environ.get(LIMIT) or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if not math.isnan(gigabytes := float(given)) and gigabytes >= 0:
            return gigabytes * 1e9
    raise InputError(f"{LIMIT} must be a number of gigabytes, such as 20, not {given!r}.")


class Lease:
    """No process removes these entries until this object, or its process, is gone."""

    def __init__(self, folder: Path, stamps: Mapping[str, str]) -> None:
        """stamps: by the entries' keys."""
        self.folder, self.stamps, self.limit = folder.absolute(), stamps, size_limit()
        file = self.folder / f".{_machine()}.{os.urandom(8).hex()}.lease"
        lock = _lock_of(file)
        with suppress(OSError):  # a full disk can still be read
            lock.acquire()
            with replacing(file, PRIVATE) as listing:
                listing.write("".join(f"{k} {stamp}\n" for k, stamp in stamps.items()).encode())
        weakref.finalize(self, _end, file, lock, os.getpid(), self.limit)

    def hold_for(self, reader: object) -> None:
        """The lease then lives as long as `reader` does."""
        weakref.finalize(reader, id, self)

    def trim(self) -> None:
        trim(self.folder, self.limit, self.stamps)


def _end(file: Path, lock: FileLock, process: int, limit: float) -> None:
    if os.getpid() == process:  # and not in a fork of it
        with suppress(OSError):
            lock.release()
            _remove_lease(file)
            trim(file.parent, limit, {})


def trim(folder: Path, limit: float, present_stamps: Mapping[str, str]) -> None:
    """Remove outdated entries, then those unused for longest until the rest fit. Never leased ones.

    A reader takes its lease and then touches its files. So one that comes too late for the leases
    to be read here has changed the files' times, or finds them gone and reads them again.
    """
    arrays, lease_files = _contents(folder)
    leased = _leased(lease_files)
    total = sum(state.st_size for files in arrays.values() for state in files.values())

    def is_current(version: Version) -> bool:
        return present_stamps.get(version.key, version.stamp) == version.stamp

    def priority(version: Version) -> tuple[bool, int]:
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


def _contents(folder: Path) -> tuple[dict[Version, dict[Path, os.stat_result]], list[Path]]:
    """Our arrays and leases. Arrays that others could read are made private on the way."""
    arrays: dict[Version, dict[Path, os.stat_result]] = defaultdict(dict)
    leases = []
    with os.scandir(folder) as items:
        for item in items:
            with suppress(OSError):  # another process has just removed it
                if LEASE.fullmatch(item.name):
                    leases.append(folder / item.name)
                elif (name := ARRAY.fullmatch(item.name)) and (state := item.stat()).st_uid == USER:
                    version, path = Version(*name.groups()), folder / item.name
                    arrays[version][path] = state
                    if state.st_mode & 0o077:
                        path.chmod(PRIVATE)
                        (folder / f"{version.key}.json").chmod(PRIVATE)
    return arrays, leases


def _leased(lease_files: Iterable[Path]) -> set[Version]:
    leased = set()
    for file in lease_files:
        with suppress(OSError):  # it is another user's, or has just ended
            if _is_abandoned(file):
                _remove_lease(file)
            else:
                leased |= {Version(*line.split()) for line in file.read_text().splitlines()}
    return leased


def _is_abandoned(lease: Path) -> bool:
    """As when its process was killed."""
    if not lease.name.startswith(f".{_machine()}."):
        return lease.stat().st_mtime < time.time() - LONGEST_JOB_SECONDS
    try:
        with _lock_of(lease).acquire(timeout=0):
            return True
    except Timeout:
        return False


def _remove_untouched(files: Mapping[Path, os.stat_result]) -> int:
    """Returns the bytes that this frees."""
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


def _machine() -> str:
    return fingerprint(platform.node())
