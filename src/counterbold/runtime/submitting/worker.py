"""The inside of a job. It stores each item's outcome at once, so a requeued job can go on."""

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
from counterbold.runtime.distributed import CURRENT_GROUP, DistributedGroup
from counterbold.runtime.forks import forking
from counterbold.runtime.hardware import usable_devices

# In the jobs' folder:
WORK = "work.pkl"  # the function that all jobs apply
OUTCOMES = "done"  # a file for each finished item, named by its position
PARENT_LOCK = "alive.lock"  # held for as long as the parent process lives

MOST_REQUEUES = 48


def write_pickle(path: Path, value: object) -> None:
    """Pickle a value atomically. It may hold lambdas and local classes."""
    with store.replacing(path) as file:
        cloudpickle.dump(value, file)


def read_pickle(path: Path) -> Any:
    """Unpickle a file. That can run code, so use it only in a job's private folder."""
    with path.open("rb") as file:
        return cloudpickle.load(file)


@dataclass(frozen=True)
class Worker:
    """One job: a function that submitit calls in each of the job's processes."""

    folder: Path
    number: int
    devices: int
    nodes: int
    modules: list[str]  # `sys.path`, where a user's classes are found
    threads: int | None = None  # only for a local job
    gpus: str | None = None  # a local job's CUDA_VISIBLE_DEVICES, which submitit empties

    @property
    def items_file(self) -> Path:
        """The file that holds this job's items, by their position among all items."""
        return self.folder / f"items-{self.number}.pkl"

    def __call__(self) -> Exception | None:
        """Do the work. An error that the user can fix is returned, for the parent to raise."""
        import submitit

        job = submitit.JobEnvironment()
        sys.path += self.modules
        rendezvous = self.folder / f"group-{self.number}-{_restarts()}"
        group = DistributedGroup(job.global_rank, self.devices, self.nodes, rendezvous)
        CURRENT_GROUP.set(group)
        requeued = threading.Event()
        if not group.leads:
            # The leader exits when the job is requeued. The others must not call that a failure.
            signal.signal(signal.Signals[f"SIG{job.USR_SIG}"], lambda *_: requeued.set())
        try:
            self._take_hardware(job.local_rank)
            with forking(False):  # a job has its share of the cores
                self._work(group)
        except Exception as error:
            if requeued.is_set():
                os._exit(0)
            if isinstance(error, InputError | OSError | MemoryError):
                return error
            raise
        return None

    def _work(self, group: DistributedGroup) -> None:
        with naming_file("the model or the scans in a job"):
            work = read_pickle(self.folder / WORK)
            items = read_pickle(self.items_file)
        for position, item in items.items():
            path = self.folder / OUTCOMES / str(position)
            # Several processes might not agree on what exists, so they repeat every item. Their
            # checkpoints make that quick.
            if group.size == 1 and path.exists():
                continue
            outcome = work(item)
            if group.leads:
                write_pickle(path, outcome)

    def _take_hardware(self, local_rank: int) -> None:
        """Set this process's threads and its GPU."""
        import torch

        is_local = self.threads is not None
        if is_local:
            threading.Thread(target=self._end_with_parent, daemon=True).start()
            del os.environ["CUDA_VISIBLE_DEVICES"]
            if self.gpus is not None:
                os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus
        threads = self.threads or int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
        os.environ["OMP_NUM_THREADS"] = str(threads)  # or Fabric would choose anew
        torch.set_num_threads(threads)
        if n_gpus := usable_devices("cuda"):
            jobs_that_fit = max(1, n_gpus // self.devices)
            first_gpu = self.number % jobs_that_fit * self.devices
            torch.cuda.set_device((first_gpu + local_rank) % n_gpus)

    def _end_with_parent(self) -> None:
        """Exit once the parent's lock is free, which happens however the parent ends.

        Waiting for the lock creates its file and folder again, so they are removed here.
        """
        try:
            FileLock(self.folder / PARENT_LOCK).acquire()
            (self.folder / PARENT_LOCK).unlink()
            self.folder.rmdir()
        finally:
            os._exit(1)

    def checkpoint(self) -> Any:
        """Return the job to requeue. submitit calls this just before the wall time ends."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self) if _restarts() < MOST_REQUEUES else None


def _restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))
