"""Letting only one command at a time write to an output folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from counterbold import store
from counterbold.errors import InputError
from counterbold.runtime.job_options import Jobs
from counterbold.study.layout import JOBS, LOCK, OUTPUTS, WORK

_LOCKED_FOLDER = ContextVar[Path | None]("locked_folder", default=None)


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Hold the lock on `out`, or refuse if another command does. Calls may be nested.

    A folder that was made only to hold the lock is removed afterwards.
    """
    if _LOCKED_FOLDER.get() == out:
        yield
        return
    is_new = not out.exists()
    try:
        lock = FileLock(out / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {out}; wait for it to end.") from None
    token = _LOCKED_FOLDER.set(out)
    try:
        with lock:
            _clean_up_after_kill(out)
            yield
    finally:
        _LOCKED_FOLDER.reset(token)
        if is_new and {path.name for path in out.glob("*")} <= {LOCK}:
            shutil.rmtree(out, ignore_errors=True)


def _clean_up_after_kill(out: Path) -> None:
    """End the jobs of a killed command, and remove what it had half written."""
    job_folders = list((out / JOBS).glob("counterbold-*"))
    if job_folders:
        Jobs(folder=(out / JOBS).resolve()).cancel()
    for path in job_folders:
        shutil.rmtree(path, ignore_errors=True)
    partial_files = list(out.glob(store.PARTIAL))
    for name in (*OUTPUTS, WORK):
        partial_files += (out / name).rglob(store.PARTIAL)
    for path in partial_files:
        path.unlink(missing_ok=True)
