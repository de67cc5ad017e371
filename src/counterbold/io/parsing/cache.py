"""Each file is parsed once, in parallel; its arrays then wait on disk until they are needed."""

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

import numpy as np

from counterbold.io.images.confounds import confound_files
from counterbold.io.names.bids import ending
from counterbold.io.parsing.eviction import USER, Lease
from counterbold.io.parsing.formats import DENSE, Files, Reading, read
from counterbold.io.recording import OnDisk, Recording
from counterbold.runtime.progress import progress, say
from counterbold.store import PRIVATE, PRIVATE_FOLDER, fingerprint, replacing

PARALLEL_BYTES = 16 << 20  # below this, starting workers costs more than it saves
MOST_WORKERS = 8
SETTLED_NS = 50_000_000  # a file changed more recently may change again under the same time stamp
DENSE_OPTIONS = ("atlas", "space", "mask", "confounds")

Outcome = list[Recording] | str  # or why the file cannot be read


def cache_folder(use_cache: bool) -> Path:
    """One in which files can be private, as they hold people's data. Else a temporary one."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "counterbold"
    folder = Path(os.environ.get("COUNTERBOLD_CACHE") or base)
    with suppress(OSError):
        if use_cache:
            folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            if _can_be_private(folder):
                return folder
            say(f"Nothing is cached, since the disk of {folder} lets others read every file.")
    return Path(tempfile.mkdtemp(dir=_scratch().name))


def _can_be_private(folder: Path) -> bool:
    """Some mounted disks ignore a file's mode. Raises OSError if nothing can be written there."""
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".") as trial:
        modes = Path(trial.name).stat().st_mode, folder.stat().st_mode
    return os.name != "posix" or any(not mode & 0o077 for mode in modes)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="counterbold-")  # removed when Python exits


@cache
def _readers_version() -> str:
    """Other readers get other entries, so that two installations can share the folder."""
    package = Path(__file__).parents[2]
    sources = sorted(file for part in ("io", "data") for file in (package / part).rglob("*.py"))
    return fingerprint(*(file.read_bytes() for file in sources))


def _options_key(reading: Reading, dense: bool) -> str:
    """Of all the options; tables and arrays are read without the `DENSE_OPTIONS`."""
    if not dense:
        return fingerprint({k: v for k, v in vars(reading).items() if k not in DENSE_OPTIONS})
    from importlib.metadata import version

    elements = reading.space and vars(reading.space)
    libraries = version("nibabel"), version("nilearn")  # they resample and denoise
    return fingerprint([vars(reading) | {"space": elements}, libraries])


def _inputs(files: Files, reading: Reading) -> list[Path]:
    """All the files that are opened to read a scan."""
    first, inputs = files[0], list(files)
    if ending(first) in DENSE:
        inputs += confound_files(first)
        inputs += [reading.mask] if reading.mask else []
    if ending(first) == ".head":
        inputs += sorted(first.parent.glob(f"{glob.escape(first.stem)}.BRIK*"))
    return inputs


def read_all(scans: list[Files], reading: Reading, folder: Path, jobs: int | None) -> list[Outcome]:
    options_key = cache(partial(_options_key, reading))
    entries, stamps = [], []
    for files in scans:
        options = options_key(ending(files[0]) in DENSE)
        key = fingerprint([_readers_version(), USER, files, options])
        entries.append(folder / f"{key}.json")
        stamps.append(_stamp(_inputs(files, reading)))

    lease = Lease(folder, {entry.stem: stamp for entry, stamp in zip(entries, stamps, strict=True)})
    outcomes = dict(enumerate(map(_recall, scans, entries, stamps)))
    waiting = [i for i, outcome in outcomes.items() if outcome is None]
    tasks = [(scans[i], reading, entries[i], stamps[i]) for i in waiting]
    with progress("Reading", len(scans), len(scans) - len(waiting)) as advance:
        for i, outcome in zip(waiting, _spread(tasks, jobs), strict=True):
            outcomes[i] = outcome
            advance(1)
    readable = (recordings for recordings in outcomes.values() if isinstance(recordings, list))
    for recording in chain.from_iterable(readable):
        lease.hold_for(recording.values)
    lease.trim()
    return [outcome or [] for outcome in outcomes.values()]


def _stamp(files: list[Path]) -> str:
    with suppress(OSError):
        states = [file.stat() for file in files]
        if max(state.st_ctime_ns for state in states) < time.time_ns() - SETTLED_NS:
            times = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states]
            return fingerprint([files, times])
    return os.urandom(8).hex()


def _spread(tasks: list[tuple[Files, Reading, Path, str]], jobs: int | None) -> Iterator[Outcome]:
    size = sum(
        f.stat().st_size for files, *_ in tasks for f in files if f.exists() and f.suffix != ".npy"
    )
    if len(tasks) < 2 or jobs == 1 or (jobs is None and size < PARALLEL_BYTES):
        return (_parse(*task) for task in tasks)
    from joblib import Parallel, cpu_count, delayed

    workers = Parallel(jobs or min(cpu_count(), MOST_WORKERS), return_as="generator")
    return workers(delayed(_parse)(*task) for task in tasks)


def _parse(files: Files, reading: Reading, entry: Path, stamp: str) -> Outcome:
    try:
        recordings = read(files, reading)
    except MemoryError:
        raise
    except Exception as error:  # each library has its own errors for a broken file
        return " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if any(isinstance(recording.values, OnDisk) for recording in recordings):
        return recordings
    stored, described = [], []
    for i, recording in enumerate(recordings):
        file = entry.with_name(f"{entry.stem}.{stamp}.{i}.npy")
        with replacing(file, PRIVATE) as values_file:
            np.save(values_file, recording.values)
        stored.append(replace(recording, values=OnDisk(file, recording.shape)))
        values = file.name, recording.shape, file.stat().st_size
        described.append(vars(recording) | {"path": None, "values": values})
    with replacing(entry, PRIVATE) as entry_file:
        entry_file.write(json.dumps({"stamp": stamp, "recordings": described}).encode())
    return stored


def _recall(files: Files, entry: Path, stamp: str) -> Outcome | None:
    """An entry that is absent, outdated or damaged is simply read again."""
    with suppress(OSError, ValueError):
        stored, recordings = json.loads(entry.read_bytes()), []
        if stored["stamp"] != stamp:
            return None
        for fields in stored["recordings"]:
            name, shape, size = fields["values"]
            os.utime(entry.with_name(name))  # those unused for longest are removed first
            if entry.with_name(name).stat().st_size != size:
                return None
            fields |= {"path": files[0], "values": OnDisk(entry.with_name(name), tuple(shape))}
            fields["item"] = fields["item"] and tuple(fields["item"])
            recordings.append(Recording(**fields))
        return recordings
    return None
