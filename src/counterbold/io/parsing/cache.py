"""Parsing each file once, in parallel, and keeping its arrays on disk until they are needed."""

import glob
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from counterbold.io.images.confounds import confound_files
from counterbold.io.names.bids import ending
from counterbold.io.parsing.eviction import USER, Lease
from counterbold.io.parsing.formats import DENSE, Files, ReadOptions, read_scan
from counterbold.io.recording import OnDisk, Recording
from counterbold.io.tables.data_frames import DataFramePath
from counterbold.runtime.chunks import count_jobs, in_chunks, map_chunks
from counterbold.runtime.jobs import current_jobs
from counterbold.runtime.progress import progress, say
from counterbold.store import PRIVATE, PRIVATE_FOLDER, fingerprint, replacing

PARALLEL_BYTES = 16 << 20  # below this, starting workers costs more than it saves
MOST_WORKERS = 8
SETTLED_NS = 50_000_000  # a file changed more recently may change again under the same time stamp
DENSE_OPTIONS = ("atlas", "space", "mask", "confounds")

Outcome = list[Recording] | str  # or why the file cannot be read


class _Task(NamedTuple):
    """A scan to read, and its place in the cache."""

    files: Files
    options: ReadOptions
    entry: Path
    stamp: str  # of the state of the files


def cache_folder(use_cache: bool) -> Path:
    """Return the cache's folder, or a temporary one if the cache is off or cannot be private.

    Its files hold people's data, so nobody else may read them.
    """
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "counterbold"
    folder = Path(os.environ.get("COUNTERBOLD_CACHE") or base)
    with suppress(OSError):
        if use_cache:
            folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            if _can_be_private(folder):
                return folder
            say(f"Nothing is cached, since the disk of {folder} lets others read every file.")
    return temporary_folder()


def temporary_folder() -> Path:
    """Make an empty private folder, which is removed when Python exits."""
    return Path(tempfile.mkdtemp(dir=_scratch().name))


def _can_be_private(folder: Path) -> bool:
    """Some mounted disks ignore a file's mode. Raises OSError if nothing can be written there."""
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".") as trial:
        modes = Path(trial.name).stat().st_mode, folder.stat().st_mode
    return os.name != "posix" or any(not mode & 0o077 for mode in modes)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="counterbold-")


@cache
def _readers_version() -> str:
    """Fingerprint the readers' code, so that two installations can share the folder."""
    package = Path(__file__).parents[2]
    sources = sorted(file for part in ("io", "data") for file in (package / part).rglob("*.py"))
    return fingerprint(*(file.read_bytes() for file in sources))


def _options_key(options: ReadOptions, is_dense: bool) -> str:
    """Fingerprint the options. Tables and arrays are read without the `DENSE_OPTIONS`."""
    fields = vars(options)
    if not is_dense:
        return fingerprint({name: fields[name] for name in fields if name not in DENSE_OPTIONS})
    from importlib.metadata import version

    elements = vars(options.space) if options.space else None
    libraries = version("nibabel"), version("nilearn")  # they resample and denoise
    return fingerprint([fields | {"space": elements}, libraries])


def _input_files(files: Files, options: ReadOptions) -> list[Path]:
    """All the files that are opened to read a scan."""
    first = files[0]
    inputs = list(files)
    if ending(first) in DENSE:
        inputs += confound_files(first)
        if options.mask:
            inputs.append(options.mask)
    if ending(first) == ".head":
        inputs += sorted(first.parent.glob(f"{glob.escape(first.stem)}.BRIK*"))
    return inputs


def read_all(
    scans: list[Files], options: ReadOptions, folder: Path, jobs: int | None
) -> list[Outcome]:
    """Return each scan's recordings, or the reason why it cannot be read.

    Scans that the cache in `folder` lacks are parsed and added to it: by `jobs` processes or,
    without that number and if they are many, by the jobs of the current `jobs` block.
    """
    options_key = cache(partial(_options_key, options))
    tasks = []
    for files in scans:
        is_dense = ending(files[0]) in DENSE
        key = fingerprint([_readers_version(), USER, files, options_key(is_dense)])
        stamp = _stamp(_input_files(files, options))
        tasks.append(_Task(files, options, folder / f"{key}.json", stamp))

    lease = Lease(folder, {task.entry.stem: task.stamp for task in tasks})
    outcomes = list(map(_load_entry, tasks))
    if jobs is None and _can_jobs_fill(folder):
        _cache_in_jobs([t for t, outcome in zip(tasks, outcomes, strict=True) if outcome is None])
        outcomes = list(map(_load_entry, tasks))
    uncached = [i for i, outcome in enumerate(outcomes) if outcome is None]
    with progress("Reading", len(scans), len(scans) - len(uncached)) as advance:
        parsed = _parse_all([tasks[i] for i in uncached], jobs)
        for i, outcome in zip(uncached, parsed, strict=True):
            outcomes[i] = outcome
            advance(1)
    readable = (outcome for outcome in outcomes if isinstance(outcome, list))
    for recording in chain.from_iterable(readable):
        lease.hold_for(recording.values)
    lease.trim()
    return [outcome or [] for outcome in outcomes]


def _stamp(files: list[Path]) -> str:
    """Fingerprint the files' sizes and times. If these cannot be trusted, the stamp is random."""
    with suppress(OSError):
        states = [file.stat() for file in files]
        if max(state.st_ctime_ns for state in states) < time.time_ns() - SETTLED_NS:
            times = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states]
            return fingerprint([files, times])
    return os.urandom(8).hex()


def _can_jobs_fill(folder: Path) -> bool:
    """Whether there are jobs that see this cache. Each node has its own temporary folder."""
    options = current_jobs()
    if options.slurm:
        return not folder.is_relative_to(tempfile.gettempdir())
    return options.count > 1


def _cache_in_jobs(tasks: list[_Task]) -> None:
    """Let jobs fill the cache, if there is enough to parse. The caller parses what is left."""

    def parse(chunk: list[_Task]) -> None:
        for task in chunk:
            if _load_entry(task) is None:  # a requeued job may have stored it
                _parse(task)

    chunks = in_chunks(filter(_bytes_to_parse, tasks), _bytes_to_parse)
    if count_jobs(chunks):
        list(map_chunks("Parsing", parse, chunks))


def _bytes_to_parse(task: _Task) -> int:
    """The size of a scan's files. A .npy file is used as it is, and a data frame has none."""
    files = [file for file in task.files if not isinstance(file, DataFramePath)]
    return sum(file.stat().st_size for file in files if file.exists() and file.suffix != ".npy")


def _parse_all(tasks: list[_Task], jobs: int | None) -> Iterator[Outcome]:
    """Parse in this process, unless there is enough work for several."""
    files = [file for task in tasks for file in task.files]
    if len(tasks) < 2 or jobs == 1 or any(isinstance(file, DataFramePath) for file in files):
        return map(_parse, tasks)
    if jobs is None and sum(map(_bytes_to_parse, tasks)) < PARALLEL_BYTES:
        return map(_parse, tasks)
    from joblib import Parallel, cpu_count, delayed

    workers = Parallel(jobs or min(cpu_count(), MOST_WORKERS), return_as="generator")
    return workers(delayed(_parse)(task) for task in tasks)


def _parse(task: _Task) -> Outcome:
    try:
        recordings = read_scan(task.files, task.options)
    except MemoryError:
        raise
    except Exception as error:  # each library has its own errors for a broken file
        return " ".join(str(error).split()).rstrip(".") or type(error).__name__
    is_on_disk = any(isinstance(recording.values, OnDisk) for recording in recordings)
    if is_on_disk or isinstance(task.files[0], DataFramePath):
        return recordings
    return _save_entry(task, recordings)


def _save_entry(task: _Task, recordings: list[Recording]) -> list[Recording]:
    """Write recordings to the cache, and return them with their values on disk."""
    on_disk = []
    descriptions = []
    for i, recording in enumerate(recordings):
        file = task.entry.with_name(f"{task.entry.stem}.{task.stamp}.{i}.npy")
        with replacing(file, PRIVATE) as values_file:
            np.save(values_file, recording.values)
        on_disk.append(replace(recording, values=OnDisk(file, recording.shape)))
        values = file.name, recording.shape, file.stat().st_size
        descriptions.append(vars(recording) | {"path": None, "values": values})
    with replacing(task.entry, PRIVATE) as entry_file:
        entry_file.write(json.dumps({"stamp": task.stamp, "recordings": descriptions}).encode())
    return on_disk


def _load_entry(task: _Task) -> Outcome | None:
    """Return the cached recordings, or None if the entry is absent, outdated or damaged."""
    with suppress(OSError, ValueError):
        entry = json.loads(task.entry.read_bytes())
        if entry["stamp"] != task.stamp:
            return None
        recordings = []
        for fields in entry["recordings"]:
            name, shape, size = fields["values"]
            file = task.entry.with_name(name)
            os.utime(file)  # those unused for longest are removed first
            if file.stat().st_size != size:
                return None
            fields |= {"path": task.files[0], "values": OnDisk(file, tuple(shape))}
            if fields["item"]:
                fields["item"] = tuple(fields["item"])
            recordings.append(Recording(**fields))
        return recordings
    return None
