"""How many jobs to use and where they run, checked before any work starts."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from counterbold.errors import InputError, require_extra
from counterbold.store import fingerprint

MOST_JOBS = 1000  # SLURM's usual limit for an array
RESERVED_SBATCH_OPTIONS = {
    "array",
    "job-name",
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "output",
    "error",
    "signal",
}


@dataclass(frozen=True)
class Jobs:
    """The arguments of `counterbold.jobs`. By default, all work runs in this process."""

    count: int = 1
    slurm: bool = False
    sbatch: Mapping[str, object] = field(default_factory=dict)
    devices: int = 1
    nodes: int = 1
    gpu: bool = False
    folder: Path | None = None

    def __post_init__(self) -> None:
        counts = {"jobs": self.count, "devices": self.devices, "nodes": self.nodes}
        for name, count in counts.items():
            if not (isinstance(count, int) and 1 <= count <= MOST_JOBS):
                raise InputError(f"{name} must lie between 1 and {MOST_JOBS:,}, not {count!r}.")
        if not self.slurm and (self.sbatch or self.nodes > 1):
            raise InputError("Several nodes, and options for sbatch, need --slurm (slurm=True).")
        if self.devices * self.nodes > 1:
            require_extra("devices", "Training on several devices")
        if self.slurm and not shutil.which("sbatch"):
            raise InputError("There is no sbatch on this machine; leave out --slurm (slurm=).")
        if self.slurm and not self.folder:
            raise InputError("Jobs on SLURM need folder=, on a disk that the nodes share.")
        for name, value in self.sbatch.items():
            _check_sbatch_option(name, value)
        if self.are_used and re.search(r"[%\\\n]", str(self.folder)):
            raise InputError(
                f"Jobs cannot work in {self.folder}: % and \\ have a special meaning in the paths "
                "of their logs. Use a folder without them."
            )

    @property
    def are_used(self) -> bool:
        """Whether any work may leave this process."""
        return self.slurm or self.count * self.devices > 1

    @property
    def name(self) -> str:
        """The jobs' name in SLURM's queue, which depends only on their folder."""
        return f"counterbold-{fingerprint(str(self.folder))[:10]}"

    @property
    def selection(self) -> list[str]:
        """The arguments that make `squeue` and `scancel` select these jobs."""
        cluster = [f"--clusters={self.sbatch['clusters']}"] if "clusters" in self.sbatch else []
        return ["--me", f"--name={self.name}", *cluster]

    def cancel(self) -> None:
        """Kill this folder's SLURM jobs, even an earlier command's. Local ones end on their own."""
        if shutil.which("scancel"):
            command = ["scancel", *self.selection, "--signal=KILL"]
            subprocess.run(command, capture_output=True, check=False)


def _check_sbatch_option(name: str, value: object) -> None:
    # A line break would let the value add a command to the batch script.
    if not re.fullmatch(r"[a-z][a-z_-]*=.*", f"{name}={value}") or "\r" in str(value):
        raise InputError(f"{name}={value!r} is not an option of sbatch, as time=60 is.")
    if name.replace("_", "-") in RESERVED_SBATCH_OPTIONS:
        raise InputError(f"sbatch's {name} follows from --jobs, --devices and --nodes.")
