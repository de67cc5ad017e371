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
from counterbold.runtime.jobs import Jobs
from counterbold.runtime.worker import ALIVE, REQUEUES, WORK, Worker, outcome, read, write

MINUTES = 60  # a job's default wall time
QUEUE_SECONDS = 30.0  # between two questions to SLURM, and for a shared disk to catch up


@contextmanager
def submitted(
    asked: Jobs,
    count: int,
    team: tuple[int, int],
    trains: bool,
    work: Callable[..., object],
    items: Sequence[object],
) -> Iterator["Running"]:
    """The jobs end with the block. Only the logs of a failure stay: the rest holds scans."""
    if asked.folder:
        asked.folder.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="counterbold-", dir=asked.folder))
    local = () if asked.slurm else _local_hardware(count, team[0], trains)
    workers = [Worker(folder, i, *team, sys.path, *local) for i in range(count)]
    running = Running(asked, folder)
    try:
        with FileLock(folder / ALIVE):
            _send(work, items, workers)
            running.start(workers, *team)
            yield running
    except BaseException:
        if asked.slurm:
            asked.cancel()
        raise
    finally:
        for path in folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif not (running.failed and path.suffix == ".out"):
                path.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


def _local_hardware(count: int, devices: int, trains: bool) -> tuple[int, str | None]:
    """Threads change the rounding, which training magnifies: one network keeps them all."""
    threads = torch.get_num_threads() // (devices if trains else count)
    return max(1, threads), os.environ.get("CUDA_VISIBLE_DEVICES")


def _send(work: Callable[..., object], items: Sequence[object], workers: list[Worker]) -> None:
    try:
        write(workers[0].folder / WORK, work)
        for own in workers:
            write(own.items(), {i: items[i] for i in range(own.number, len(items), len(workers))})
    except (PickleError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"The model cannot be pickled, so no job can use it: {cause}") from error


@dataclass
class Running:
    asked: Jobs
    folder: Path
    jobs: list[submitit.Job[Any]] = field(default_factory=list)
    failed: bool = False
    _asked_at: float = field(default_factory=time.monotonic)
    _gone: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        where = (
            f"SLURM as {self.jobs[0].job_id.split('_')[0]}" if self.asked.slurm else "this machine"
        )
        return f"{len(self.jobs)} job{'s' * (len(self.jobs) > 1)} on {where}"

    def start(self, workers: list[Worker], devices: int, nodes: int) -> None:
        executor = self._slurm(devices, nodes) if self.asked.slurm else self._local(devices)
        executor.update_parameters(stderr_to_stdout=True)
        # They inherit the cluster's and the user's settings, but not those of a surrounding job.
        kept = {k: v for k, v in os.environ.items() if k.startswith(("SLURM_CONF", "SBATCH_"))}
        kept.pop("SBATCH_JOB_NAME", None)
        kept |= {} if self.asked.slurm else {"OMP_WAIT_POLICY": "passive"}  # they may share cores
        with submitit.helpers.clean_env(), environment_variables(**kept):
            try:
                self.jobs = executor.submit_array(workers)
            except FailedJobError as error:
                raise InputError(
                    f"SLURM refused the jobs. {' '.join(str(error).split())}"
                ) from None

    def _local(self, devices: int) -> submitit.Executor:
        executor = submitit.LocalExecutor(self.folder)
        executor.update_parameters(tasks_per_node=devices, timeout_min=10**7)
        return executor

    def _slurm(self, devices: int, nodes: int) -> submitit.Executor:
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=REQUEUES)
        executor.update_parameters(
            job_name=self.asked.name,
            time=MINUTES,
            signal_delay_s=30,
            nodes=nodes,
            ntasks_per_node=devices,
            gpus_per_node=devices if self.asked.gpu else None,
            array_parallelism=self.asked.count,
            wckey=None,
            setup=[
                "export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}"
            ],  # 22.05 does not pass it on
            additional_parameters={k.replace("-", "_"): v for k, v in self.asked.sbatch.items()},
        )
        return executor

    def outcomes(self, sizes: list[int], advance: Callable[[int], None]) -> list[Any]:
        found, started, waiting = dict[int, Any](), time.monotonic(), dict(enumerate(self.jobs))
        while waiting:
            time.sleep(min(2.0, 0.05 + (time.monotonic() - started) / 100))
            ended = self._ended()
            for path in outcome(self.folder, 0).parent.glob("[0-9]*"):
                if (i := int(path.name)) not in found:
                    found[i] = read(path)
                    advance(sizes[i])
            for number, job in list(waiting.items()):
                whole = all(i in found for i in range(number, len(sizes), len(self.jobs)))
                over = job.job_id in ended
                if (whole and over) or (self._has_answered(job, over) and whole):
                    del waiting[number]
        return [found[i] for i in range(len(sizes))]

    def _ended(self) -> set[str]:
        """submitit would ask sacct, which a cluster without accounting lacks."""
        if not self.asked.slurm:
            return {job.job_id for job in self.jobs if job.done()}
        if time.monotonic() < self._asked_at + QUEUE_SECONDS:
            return set()
        command = ["squeue", *self.asked.selection, "--all", "--noheader", "--array", "--format=%i"]
        queue, before = subprocess.run(command, capture_output=True, text=True), self._gone
        gone = {job.job_id for job in self.jobs} - set(queue.stdout.split())
        self._asked_at, self._gone = time.monotonic(), set() if queue.returncode else gone
        return before & self._gone

    def _has_answered(self, job: submitit.Job[Any], ended: bool) -> bool:
        """Raises what went wrong in it."""
        tasks = [job.task(i) for i in range(job.num_tasks)]
        told = {t: read(t.paths.result_pickle)[1] for t in tasks if t.paths.result_pickle.exists()}
        for error in told.values():
            if isinstance(error, Exception):
                raise error
        crashed = [task for task, trace in told.items() if trace]
        if crashed or ended:
            self.failed, task = True, (crashed or tasks)[0]
            cause = told[task].splitlines()[-1] if crashed else "it was killed, perhaps for memory"
            raise Interrupted(
                f"Job {job.job_id} failed: {cause.rstrip('.')}. Its log is {task.paths.stdout}. "
                "Finished work is kept; give the command again to continue."
            )
        return len(told) == len(tasks)
