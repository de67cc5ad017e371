"""A pass over many scans, in chunks: in this process or, if it is long enough, in forks or jobs.

The chunks depend on the scans alone, so neither jobs nor an interruption change the outcome.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from counterbold import store
from counterbold.runtime.forks import count_forks, map_in_forks
from counterbold.runtime.jobs import at_most, current_jobs, run_jobs
from counterbold.runtime.progress import progress

if TYPE_CHECKING:
    from torch import Tensor

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

CHUNK_VALUES = 1 << 24  # 34 scans of 1,200 × 400, which take up to a second
JOB_VALUES = 1 << 29  # the least that pays for starting a job
FEWEST_STACKED_VALUES = 1 << 28


@dataclass
class Chunk(Generic[Item]):
    """Items that are worked on together."""

    items: list[Item] = field(default_factory=list)
    n_values: int = 0  # in their arrays


def in_chunks(items: Iterable[Item], size: Callable[[Item], int]) -> list[Chunk[Item]]:
    """Divide items in their order. size: how many values the work reads for one."""
    chunks: list[Chunk[Item]] = []
    for item in items:
        n_values = size(item)
        if not chunks or chunks[-1].n_values + n_values > CHUNK_VALUES:
            chunks.append(Chunk())
        chunks[-1].items.append(item)
        chunks[-1].n_values += n_values
    return chunks


def count_jobs(chunks: Sequence[Chunk[Item]]) -> int:
    """Count the jobs that a pass over these chunks is worth; 0 if it stays in this process."""
    options = current_jobs()
    worth = sum(chunk.n_values for chunk in chunks) // JOB_VALUES
    if worth < 2 or not (options.slurm or options.count > 1):
        return 0
    return min(worth, options.count)


def map_chunks(
    title: str, work: Callable[[list[Item]], Outcome], chunks: Sequence[Chunk[Item]]
) -> Iterator[Outcome]:
    """Yield `work(items)` for each chunk. Without jobs, only a few are held at a time."""
    if n_jobs := count_jobs(chunks):
        with at_most(n_jobs):
            outcomes = run_jobs(title, work, [chunk.items for chunk in chunks], size=len)
        yield from outcomes
    else:
        yield from map_in_forks(work, [chunk.items for chunk in chunks], _count_forks(chunks))


def _count_forks(chunks: Sequence[Chunk[Item]]) -> int:
    return count_forks(len(chunks), sum(chunk.n_values for chunk in chunks))


def stack_in_chunks(
    title: str, row: Callable[[Item], Tensor], items: Sequence[Item], size: Callable[[Item], int]
) -> Tensor:
    """Do as `stack_rows` does, with a long pass spread over forks or jobs.

    A shorter one stays here, where what it measures can be remembered.
    """
    from counterbold.runtime.memory import stack_rows  # reading data must not wait for torch

    chunks = in_chunks(items, size)
    if sum(chunk.n_values for chunk in chunks) < FEWEST_STACKED_VALUES:
        return stack_rows(row, items)
    first = row(items[0])
    rows = first.new_empty(len(items), *first.shape)
    parts = rows.split([len(chunk.items) for chunk in chunks])
    for part, values in zip(
        parts, map_chunks(title, partial(stack_rows, row), chunks), strict=True
    ):
        part.copy_(values)
    return rows


def map_stored_chunks(
    title: str,
    work: Callable[[list[Item]], store.Record],
    chunks: Sequence[Chunk[Item]],
    folder: Path | None,
) -> Iterator[store.Record]:
    """Do as `map_chunks` does, but store each outcome, so that a killed pass goes on.

    folder: one that is named for the work and the items, or None to store nothing. It is removed
        after the last outcome, and lets this process hold only one at a time.
    """
    if folder is None:
        yield from map_chunks(title, work, chunks)
        return
    tasks = [
        (folder / f"{number}-of-{len(chunks)}.json", chunk) for number, chunk in enumerate(chunks)
    ]
    waiting = [Chunk([task], task[1].n_values) for task in tasks if not task[0].exists()]
    if count_jobs(waiting):
        list(map_chunks(title, partial(_store_outcomes, work), waiting))
        n_forks = 0
    else:
        n_forks = _count_forks(chunks)
    with progress(title, len(tasks)) as advance:
        for outcome in map_in_forks(partial(_stored_outcome, work), tasks, n_forks):
            yield outcome
            advance(1)
    shutil.rmtree(folder, ignore_errors=True)


def _store_outcomes(
    work: Callable[[list[Item]], store.Record], tasks: list[tuple[Path, Chunk[Item]]]
) -> None:
    for task in tasks:
        _stored_outcome(work, task)


def _stored_outcome(
    work: Callable[[list[Item]], store.Record], task: tuple[Path, Chunk[Item]]
) -> store.Record:
    path, chunk = task
    return store.cached(path, "check", partial(work, chunk.items))
