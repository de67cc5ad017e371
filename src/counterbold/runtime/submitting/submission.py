"""Starting jobs through submitit, and waiting for them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from pickle import PickleError
from typing import Any

import submitit
import torch
from filelock import FileLock
from submitit.core.utils import FailedJobError, environment_variables

from counterbold.errors import InputError, Interrupted
from counterbold.runtime.job_options import Jobs
from counterbold.runtime.submitting.worker import (
    MOST_REQUEUES,
    OUTCOMES,
    PARENT_LOCK,
    WORK,
    Worker,
    read_pickle,
    write_pickle,
)

DEFAULT_WALL_MINUTES = 60
QUEUE_SECONDS = 30.0  # between two questions to SLURM, and for a shared disk to catch up


@contextmanager
def submit_jobs(
    options: Jobs, work: Callable[..., object], items: Sequence[object], trains: bool
) -> Iterator["SubmittedJobs"]:
    """Start `options.count` jobs that share out the items. They end with the block.

    Their folder holds scans, so it is removed afterwards, except for the logs of a failure.
    """
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="counterbold-", dir=options.folder))
    workers = _make_workers(options, folder, trains)
    submitted = SubmittedJobs(options, folder)
    try:
        with FileLock(folder / PARENT_LOCK):
            _write_work(work, items, workers)
            submitted.start(workers)
            yield submitted
    except BaseException:
        if options.slurm:
            options.cancel()
        raise
    finally:
        _remove_folder(folder, keep_logs=submitted.failed)


def _make_workers(options: Jobs, folder: Path, trains: bool) -> list[Worker]:
    threads = gpus = None  # SLURM assigns both
    if not options.slurm:
        # The number of threads changes the rounding, which training magnifies. A job that trains
        # therefore gets them all, as a single process would.
        n_sharing = options.devices if trains else options.count
        threads = max(1, torch.get_num_threads() // n_sharing)
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [
        Worker(folder, number, options.devices, options.nodes, sys.path, threads, gpus)
        for number in range(options.count)
    ]


def _write_work(
    work: Callable[..., object], items: Sequence[object], workers: list[Worker]
) -> None:
    """Pickle the function once, and deal out the items in turn."""
    try:
        write_pickle(workers[0].folder / WORK, work)
        for worker in workers:
            positions = range(worker.number, len(items), len(workers))
            write_pickle(worker.items_file, {i: items[i] for i in positions})
    except (PickleError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"The model cannot be pickled, so no job can use it: {cause}") from error


def _remove_folder(folder: Path, keep_logs: bool) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif not (keep_logs and path.suffix == ".out"):
            path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


@dataclass
class SubmittedJobs:
    """An array of jobs, on SLURM or on this machine, as the parent process sees it."""

    options: Jobs
    folder: Path
    jobs: list[submitit.Job[Any]] = field(default_factory=list)
    failed: bool = False
    _queue_read_at: float = field(default_factory=time.monotonic)
    _absent_from_queue: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        noun = "jobs" if len(self.jobs) > 1 else "job"
        if self.options.slurm:
            array_id = self.jobs[0].job_id.split("_")[0]
            return f"{len(self.jobs)} {noun} on SLURM as {array_id}"
        return f"{len(self.jobs)} {noun} on this machine"

    def start(self, workers: list[Worker]) -> None:
        """Submit a job for each worker."""
        executor = self._slurm_executor() if self.options.slurm else self._local_executor()
        executor.update_parameters(stderr_to_stdout=True)
        variables = self._inherited_variables()
        with submitit.helpers.clean_env(), environment_variables(**variables):
            try:
                self.jobs = executor.submit_array(workers)
            except FailedJobError as error:
                cause = " ".join(str(error).split())
                raise InputError(f"SLURM refused the jobs. {cause}") from None

    def _inherited_variables(self) -> dict[str, str]:
        """Jobs inherit the cluster's and the user's settings, but not a surrounding job's."""
        variables = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("SLURM_CONF", "SBATCH_")) and name != "SBATCH_JOB_NAME"
        }
        if not self.options.slurm:
            variables["OMP_WAIT_POLICY"] = "passive"  # local jobs may share cores
        return variables

    def _local_executor(self) -> submitit.Executor:
        executor = submitit.LocalExecutor(self.folder)
        executor.update_parameters(tasks_per_node=self.options.devices, timeout_min=10**7)
        return executor

    def _slurm_executor(self) -> submitit.Executor:
        options = self.options
        sbatch = {name.replace("-", "_"): value for name, value in options.sbatch.items()}
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(
            job_name=options.name,
            time=DEFAULT_WALL_MINUTES,
            signal_delay_s=30,
            nodes=options.nodes,
            ntasks_per_node=options.devices,
            gpus_per_node=options.devices if options.gpu else None,
            array_parallelism=options.count,
            wckey=None,
            # Slurm 22.05 does not pass sbatch's CPUs per task on to srun.
            setup=["export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}"],
            additional_parameters=sbatch,
        )
        return executor

    def wait_for_outcomes(self, sizes: list[int], advance: Callable[[int], None]) -> list[Any]:
        """Return each item's outcome, in order. As one arrives, `advance` gets the item's size."""
        outcomes: dict[int, Any] = {}
        waiting = dict(enumerate(self.jobs))
        started = time.monotonic()
        while waiting:
            time.sleep(min(2.0, 0.05 + (time.monotonic() - started) / 100))
            ended_ids = self._ended_ids()
            for path in (self.folder / OUTCOMES).glob("[0-9]*"):
                position = int(path.name)
                if position not in outcomes:
                    outcomes[position] = read_pickle(path)
                    advance(sizes[position])
            for number, job in list(waiting.items()):
                has_outcomes = all(i in outcomes for i in range(number, len(sizes), len(self.jobs)))
                has_ended = job.job_id in ended_ids
                has_finished = (has_outcomes and has_ended) or self._has_returned(job, has_ended)
                if has_outcomes and has_finished:
                    del waiting[number]
        return [outcomes[i] for i in range(len(sizes))]

    def _ended_ids(self) -> set[str]:
        """Find the jobs that have ended: on SLURM, those absent from the queue twice in a row.

        submitit would ask `sacct`, which a cluster without accounting lacks.
        """
        if not self.options.slurm:
            return {job.job_id for job in self.jobs if job.done()}
        if time.monotonic() < self._queue_read_at + QUEUE_SECONDS:
            return set()
        layout = ["--all", "--noheader", "--array", "--format=%i"]
        queue = subprocess.run(
            ["squeue", *self.options.selection, *layout], capture_output=True, text=True
        )
        self._queue_read_at = time.monotonic()
        absent_before = self._absent_from_queue
        absent_now = {job.job_id for job in self.jobs} - set(queue.stdout.split())
        self._absent_from_queue = absent_now if queue.returncode == 0 else set()
        return absent_before & self._absent_from_queue

    def _has_returned(self, job: submitit.Job[Any], has_ended: bool) -> bool:
        """Tell whether all of a job's processes have returned. Raises what went wrong in one."""
        tasks = [job.task(i) for i in range(job.num_tasks)]
        # Each is None, an error that the worker returned, or submitit's traceback of a crash.
        results = {
            task: read_pickle(task.paths.result_pickle)[1]
            for task in tasks
            if task.paths.result_pickle.exists()
        }
        for result in results.values():
            if isinstance(result, Exception):
                raise result
        for task, traceback in results.items():
            if traceback:
                raise self._failure(job, task, traceback.splitlines()[-1])
        if has_ended:
            raise self._failure(job, tasks[0], "it was killed, perhaps for memory")
        return len(results) == len(tasks)

    def _failure(self, job: submitit.Job[Any], task: submitit.Job[Any], cause: str) -> Interrupted:
        self.failed = True
        return Interrupted(
            f"Job {job.job_id} failed: {cause.rstrip('.')}. Its log is {task.paths.stdout}. "
            "Finished work is kept; give the command again to continue."
        )
