"""Independent pieces of work, done in turn or spread over jobs: on this machine, or on SLURM."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from counterbold.runtime.forks import count_forks, map_in_forks
from counterbold.runtime.job_options import Jobs
from counterbold.runtime.progress import progress, say

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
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
    """Within a `with` block, spread long work over several processes or SLURM jobs.

    The work that is spread is the training of folds and of a prior's networks, the explanations,
    the permutations and, in a large cohort, the reading and the measuring of every scan. The
    results are the same as in one process, up to rounding.

    Args:
        count: How many jobs run at a time, from 1 to 1,000.
        slurm: Submit the jobs to SLURM, instead of starting them on this machine.
        sbatch: Options of `sbatch` for each job, such as `{"time": "4:00:00", "mem": "32G"}`.
        devices: How many GPUs, or CPU processes, train each network together on a node.
        nodes: How many nodes train each network together. More than one needs `slurm`.
        gpu: Ask SLURM for a GPU for each device.
        folder: Where the jobs keep their files and logs. On SLURM it is required, and every
            node must see it. Otherwise the default is a temporary folder.

    Returns:
        A context manager. Jobs start only when work inside the block needs them.

    Examples:
        >>> with cb.jobs(8, slurm=True, folder="jobs/"):  # doctest: +SKIP
        ...     result = cb.explainer("dreamr").fit(train, classifier).explain(test)
    """
    absolute_folder = None if folder is None else Path(folder).resolve()
    token = _JOBS.set(Jobs(count, slurm, sbatch or {}, devices, nodes, gpu, absolute_folder))
    try:
        yield
    finally:
        _JOBS.reset(token)


@contextmanager
def at_most(count: int) -> Iterator[None]:
    """Within a `with` block, use no more than so many of the current jobs."""
    options = current_jobs()
    token = _JOBS.set(replace(options, count=min(options.count, count)))
    try:
        yield
    finally:
        _JOBS.reset(token)


def current_jobs() -> Jobs:
    """Return the options of the innermost `jobs` block, or the defaults outside any."""
    return _JOBS.get() or Jobs()


def shared_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder that every job can reach and only its owner can read."""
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
    n_values: int = 0,
) -> list[Outcome]:
    """Return `work(item)` for each item, using the jobs of the current `jobs` block.

    A job may be requeued, so `work` should store what it finishes and skip what is stored.

    title: names the work in the progress display.
    size: how much an item counts in the progress. Without it, `work` shows its own progress.
    trains: whether the work trains a network. Only such work uses several devices or nodes.
    n_values: how many the work reads in all, if it may use forks where there are no jobs.
    """
    if not items:
        return []
    sizes = [size(item) if size else 1 for item in items]
    options = _options_for(len(items), trains)
    if options.are_used:
        from counterbold.runtime.submitting.submission import (
            submit_jobs,  # submitit is slow to import
        )

        with submit_jobs(options, work, items, trains) as submitted:
            say(f"{title}: {submitted}.")
            with progress(title, sum(sizes)) as advance:
                return submitted.wait_for_outcomes(sizes, advance)
    in_turn = map_in_forks(work, items, count_forks(len(items), n_values))
    if size is None:
        return list(in_turn)
    with progress(title, sum(sizes)) as advance:
        outcomes = []
        for outcome, item_size in zip(in_turn, sizes, strict=True):
            outcomes.append(outcome)
            advance(item_size)
        return outcomes


def _options_for(n_items: int, trains: bool) -> Jobs:
    """Cut the current options down to what this work can use."""
    options = current_jobs()
    options = replace(options, count=min(options.count, n_items))
    if not trains:
        options = replace(options, devices=1, nodes=1)
    return options
