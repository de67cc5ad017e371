"""Independent pieces of work, done in turn or spread over jobs: on this machine, or on SLURM."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from counterbold.errors import InputError
from counterbold.runtime.progress import progress, say
from counterbold.store import fingerprint

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
MOST_JOBS = 1000  # SLURM's usual limit for an array
OURS = {"array", "job-name", "nodes", "ntasks", "ntasks-per-node", "output", "error", "signal"}


@dataclass(frozen=True)
class Jobs:
    count: int = 1
    slurm: bool = False
    sbatch: Mapping[str, object] = field(default_factory=dict)
    devices: int = 1
    nodes: int = 1
    gpu: bool = False
    folder: Path | None = None

    def __post_init__(self) -> None:
        for name, value in {
            "jobs": self.count,
            "devices": self.devices,
            "nodes": self.nodes,
        }.items():
            if not (isinstance(value, int) and 1 <= value <= MOST_JOBS):
                raise InputError(f"{name} must lie between 1 and {MOST_JOBS:,}, not {value!r}.")
        if not self.slurm and (self.sbatch or self.nodes > 1):
            raise InputError("Several nodes, and options for sbatch, need --slurm (slurm=True).")
        if self.slurm and not shutil.which("sbatch"):
            raise InputError("There is no sbatch on this machine; leave out --slurm (slurm=).")
        if self.slurm and not self.folder:
            raise InputError("Jobs on SLURM need folder=, on a disk that the nodes share.")
        for name, given in self.sbatch.items():
            if not re.fullmatch(r"[a-z][a-z_-]*=.*", f"{name}={given}") or "\r" in str(given):
                raise InputError(f"{name}={given!r} is not an option of sbatch, as time=60 is.")
            if name.replace("_", "-") in OURS:
                raise InputError(f"sbatch's {name} follows from --jobs, --devices and --nodes.")
        if self.are_used and re.search(r"[%\\\n]", str(self.folder)):
            raise InputError(
                f"Jobs cannot work in {self.folder}: a % or \\ there names a log file."
            )

    @property
    def are_used(self) -> bool:
        return self.slurm or self.count * self.devices > 1

    @property
    def name(self) -> str:
        """In SLURM's queue."""
        return f"counterbold-{fingerprint(str(self.folder))[:10]}"

    @property
    def selection(self) -> list[str]:
        """For squeue and scancel."""
        cluster = [f"--clusters={self.sbatch['clusters']}"] if "clusters" in self.sbatch else []
        return ["--me", f"--name={self.name}", *cluster]

    def cancel(self) -> None:
        """Those on SLURM, even an earlier command's. Local ones end with their parent."""
        if shutil.which("scancel"):
            command = ["scancel", *self.selection, "--signal=KILL"]
            subprocess.run(command, capture_output=True, check=False)


_JOBS = ContextVar[Jobs | None]("jobs", default=None)


@contextmanager
def jobs(
    count: int = 1,
    *,
    slurm: bool = False,
    sbatch: Mapping[str, object] | None = None,
    devices: int = 1,
    nodes: int = 1,
    gpu: bool = False,
    folder: str | Path | None = None,
) -> Iterator[None]:
    """Within the block, spread folds, fractions, explanations and permutations over `count` jobs.

    slurm: submit them there, with the options `sbatch`; and, if `gpu`, with a GPU for each device.
    devices, nodes: each network trains on so many devices of so many nodes.
    folder: for the jobs' files and logs. On SLURM, the nodes must share it.
    """
    place = None if folder is None else Path(folder).resolve()
    token = _JOBS.set(Jobs(count, slurm, sbatch or {}, devices, nodes, gpu, place))
    try:
        yield
    finally:
        _JOBS.reset(token)


def current_jobs() -> Jobs:
    return _JOBS.get() or Jobs()


def shared_folder() -> tempfile.TemporaryDirectory[str]:
    """One that any job can reach, and only its owner read."""
    if folder := current_jobs().folder:
        folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(
        prefix="counterbold-", dir=folder, ignore_cleanup_errors=True
    )


def run_jobs(
    title: str,
    work: Callable[[Item], Outcome],
    items: Sequence[Item],
    *,
    size: Callable[[Item], int] | None = None,
    trains: bool = False,
) -> list[Outcome]:
    """`work` of each item. It should store what it finishes, and skip what is stored.

    size: of an item, for the progress; without it, the work shows its own.
    trains: whether it trains a network, and so takes a team of devices.
    """
    asked = current_jobs()
    team = (asked.devices, asked.nodes) if trains else (1, 1)
    count, sizes = min(asked.count, len(items)), [size(item) if size else 1 for item in items]
    if count and (asked.slurm or count * team[0] > 1):
        from counterbold.runtime.submission import submitted

        with submitted(asked, count, team, trains, work, items) as running:
            say(f"{title}: {running}.")
            with progress(title, sum(sizes)) as advance:
                return running.outcomes(sizes, advance)
    if size is None:
        return [work(item) for item in items]
    with progress(title, sum(sizes)) as advance:
        outcomes = []
        for item, own in zip(items, sizes, strict=True):
            outcomes.append(work(item))
            advance(own)
        return outcomes
