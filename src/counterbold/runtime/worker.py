"""What a job does: its items, each stored as it ends, so that a requeued job goes on."""

import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from filelock import FileLock

from counterbold import store
from counterbold.errors import InputError, naming_file
from counterbold.runtime.distributed import TEAM, DistributedGroup
from counterbold.runtime.hardware import usable_devices

WORK, ALIVE = "work.pkl", "alive.lock"
REQUEUES = 48


def write(path: Path, value: object) -> None:
    with store.replacing(path) as file:
        cloudpickle.dump(value, file)


def read(path: Path) -> Any:
    """Only from a job's folder, which nobody but its owner can write to."""
    with path.open("rb") as file:
        return cloudpickle.load(file)


@dataclass(frozen=True)
class Worker:
    folder: Path
    number: int
    devices: int
    nodes: int
    modules: list[str]  # `sys.path`, where a user's classes are found
    threads: int | None = None  # for a local job, as is the next
    gpus: str | None = None  # CUDA_VISIBLE_DEVICES, which submitit empties

    def items(self) -> Path:
        return self.folder / f"items-{self.number}.pkl"

    def __call__(self) -> Exception | None:
        """Returns an error that the user can mend, for the parent to raise."""
        import submitit

        job = submitit.JobEnvironment()
        sys.path += self.modules
        meeting = self.folder / f"team-{self.number}-{_restarts()}"
        TEAM.set(own := DistributedGroup(job.global_rank, self.devices, self.nodes, meeting))
        requeued = threading.Event()
        if not own.leads:  # the leader then leaves, which the others must not report as a failure
            signal.signal(signal.Signals[f"SIG{job.USR_SIG}"], lambda *_: requeued.set())
        try:
            self._take_hardware(job.local_rank)
            self._work(own)
        except Exception as error:
            if requeued.is_set():
                os._exit(0)
            if isinstance(error, InputError | OSError | MemoryError):
                return error
            raise
        return None

    def _work(self, team: DistributedGroup) -> None:
        """A team skips nothing, lest its members differ; its checkpoints make that quick."""
        with naming_file("the model or the scans in a job"):
            work, items = read(self.folder / WORK), read(self.items())
        for i in (i for i in items if team.size > 1 or not outcome(self.folder, i).exists()):
            result = work(items[i])
            if team.leads:
                write(outcome(self.folder, i), result)

    def _take_hardware(self, local_rank: int) -> None:
        import torch

        if self.threads:
            threading.Thread(target=self._end_with_parent, daemon=True).start()
            del os.environ["CUDA_VISIBLE_DEVICES"]
            os.environ.update({} if self.gpus is None else {"CUDA_VISIBLE_DEVICES": self.gpus})
        threads = self.threads or int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
        os.environ["OMP_NUM_THREADS"] = str(threads)  # or Fabric would choose anew
        torch.set_num_threads(threads)
        if gpus := usable_devices("cuda"):
            teams = max(1, gpus // self.devices)
            torch.cuda.set_device((self.number % teams * self.devices + local_rank) % gpus)

    def _end_with_parent(self) -> None:
        """Its lock is freed however it ends. Trying the lock makes its file and folder anew."""
        try:
            FileLock(self.folder / ALIVE).acquire()
            (self.folder / ALIVE).unlink()
            self.folder.rmdir()
        finally:
            os._exit(1)

    def checkpoint(self) -> Any:
        """submitit asks for this before the wall time ends, and requeues it."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self) if _restarts() < REQUEUES else None


def _restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def outcome(folder: Path, item: int) -> Path:
    return folder / "done" / str(item)
