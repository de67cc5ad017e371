"""Using this machine's cores for a long pass, with a forked process on each.

torch divides each operation among the cores, which gains little on the arrays of one scan, and
threads wait for Python's lock. A fork starts in milliseconds and shares this process's memory.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, TypeVar, cast

from counterbold.errors import Interrupted
from counterbold.runtime.progress import quietly, say

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

FEWEST_VALUES = 1 << 25  # in a pass that is worth forking for: 70 scans of 1,200 × 400
MOST_FORKS = 8  # each holds the arrays of its own item; more cores are for jobs
ITEMS_AHEAD = 4  # for each fork; it bounds the outcomes that wait for an earlier one
LARGEST_KEPT_BLOCK = 31 << 20  # bytes
_MAY_FORK = ContextVar("may_fork", default=True)


class _Reply(NamedTuple):
    """What a fork made of one item."""

    position: int
    outcome: Any
    error: Exception | None
    messages: list[str]


@contextmanager
def forking(is_safe: bool) -> Iterator[None]:
    """Within a `with` block, fork only if `is_safe`. A user's model may not survive a fork."""
    token = _MAY_FORK.set(is_safe and _MAY_FORK.get())
    try:
        yield
    finally:
        _MAY_FORK.reset(token)


def count_forks(n_items: int, n_values: int) -> int:
    """Count the forks that a pass over so many values is worth; 0 if it stays in this process."""
    # Windows cannot fork, and macOS's own libraries crash in a fork.
    is_possible = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if not (is_possible and _MAY_FORK.get() and n_values >= FEWEST_VALUES):
        return 0
    import torch  # a small cohort is read without it

    accelerator = getattr(torch, "accelerator", torch.cuda)  # torch 2.5 has none
    if accelerator.is_available():  # then autograd has threads, which a fork would lack
        return 0
    n_cores = min(torch.get_num_threads(), MOST_FORKS)
    n_forks = min(n_cores, n_items)
    uses_most_cores = n_forks > 1 and 2 * n_forks >= n_cores  # or torch's threads do as well
    return n_forks if uses_most_cores else 0


def map_in_forks(
    work: Callable[[Item], Outcome], items: Sequence[Item], n_forks: int
) -> Iterator[Outcome]:
    """Yield `work(item)` for each item in order. With no forks, this process does the work.

    Only the outcomes and the messages come back from a fork, so `work` must change nothing else.
    """
    if not n_forks:
        yield from map(work, items)
        return
    with _started_forks(lambda position: work(items[position]), n_forks) as forks:
        for reply in _replies_in_order(forks, len(items)):
            for message in reply.messages:
                say(message)
            if reply.error:
                raise reply.error
            yield reply.outcome


@contextmanager
def _started_forks(work: Callable[[int], Any], count: int) -> Iterator[list[Connection]]:
    """Yield a pipe to each fork. They end with the block, even in the middle of an item.

    The standard library's pools would wait for that item, or forever if a fork died as it replied.
    """
    context = multiprocessing.get_context("fork")
    with ExitStack() as stack:
        lifeline = tuple(map(stack.enter_context, context.Pipe(duplex=False)))
        forks = []
        for _ in range(count):
            ours, theirs = context.Pipe()
            forks.append(stack.enter_context(ours))
            process = context.Process(target=_serve, args=(work, theirs, *lifeline), daemon=True)
            with theirs:
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield forks


def _replies_in_order(forks: list[Connection], n_items: int) -> Iterator[_Reply]:
    """Give the next position to whichever fork is idle."""
    idle = list(forks)
    replies: dict[int, _Reply] = {}
    n_sent = 0
    try:
        for position in range(n_items):
            last = min(n_items, position + ITEMS_AHEAD * len(forks))
            while True:
                while idle and n_sent < last:
                    idle.pop().send(n_sent)
                    n_sent += 1
                if position in replies:
                    break
                for fork in cast(list[Connection], wait(forks)):
                    reply = pickle.loads(fork.recv_bytes())
                    replies[reply.position] = reply
                    idle.append(fork)
            yield replies.pop(position)
    except (EOFError, OSError):
        raise Interrupted(
            "A process was killed, perhaps for lack of memory; what was stored is kept. With "
            "OMP_NUM_THREADS=1, all the work stays in one process."
        ) from None


def _serve(
    work: Callable[[int], Any], parent: Connection, watched_end: Connection, held_end: Connection
) -> None:
    """Be a fork. It inherits the work and its items, which therefore need not be picklable."""
    import cloudpickle

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports an interruption
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    held_end.close()
    threading.Thread(target=_end_when_closed, args=(watched_end,), daemon=True).start()
    _keep_to_one_core()
    while True:
        # multiprocessing's own pickler would give each tensor a file in shared memory.
        parent.send_bytes(cloudpickle.dumps(_reply(work, parent.recv())))


def _reply(work: Callable[[int], Any], position: int) -> _Reply:
    with quietly() as messages, forking(False):
        try:
            return _Reply(position, work(position), None, messages)
        except Exception as error:
            error.add_note(f"In a fork:\n{traceback.format_exc()}")  # a pickle has no traceback
            return _Reply(position, None, error, messages)


def _keep_to_one_core() -> None:
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)  # OpenMP would wait forever for the threads that it had before
    threadpool_limits(1)
    # glibc keeps freed blocks up to the size of the largest so far, which spares page faults.
    torch.empty(LARGEST_KEPT_BLOCK, dtype=torch.uint8)


def _end_when_closed(watched_end: Connection) -> None:
    """Exit once the parent's end of a pipe is closed, as it is however the parent ends."""
    wait([watched_end])
    os._exit(1)
