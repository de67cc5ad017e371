"""A pass over many scans, in chunks: in this process or, if it is long enough, in jobs.

The chunks depend on the scans alone, so neither jobs nor an interruption change the outcome.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from counterbold import store
from counterbold.runtime.jobs import at_most, current_jobs, run_jobs
from counterbold.runtime.progress import progress

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

CHUNK_VALUES = 1 << 26  # 140 scans of 1,200 × 400, which take a few seconds
JOB_VALUES = 1 << 29  # the least that pays for starting a job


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
    """Yield `work(items)` for each chunk. Without jobs, each is made only when it is asked for."""
    if n_jobs := count_jobs(chunks):
        with at_most(n_jobs):
            outcomes = run_jobs(title, work, [chunk.items for chunk in chunks], size=len)
        yield from outcomes
    else:
        yield from (work(chunk.items) for chunk in chunks)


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
    with progress(title, len(tasks)) as advance:
        for path, chunk in tasks:
            yield store.cached(path, "check", partial(work, chunk.items))
            advance(1)
    shutil.rmtree(folder, ignore_errors=True)


def _store_outcomes(
    work: Callable[[list[Item]], store.Record], tasks: list[tuple[Path, Chunk[Item]]]
) -> None:
    for path, chunk in tasks:
        store.cached(path, "check", partial(work, chunk.items))
