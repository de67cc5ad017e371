"""Checkpoints: what training stores as it goes, so that it can continue after a break."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock
from torch import Tensor, nn

from counterbold import store
from counterbold.runtime import jobs
from counterbold.runtime.distributed import distributed_group

Value = TypeVar("Value")


@dataclass(frozen=True)
class Checkpoints:
    """Named records in a folder. Of several processes that train together, only one writes."""

    folder: Path | None  # without one, nothing is stored

    @classmethod
    @contextmanager
    def at(cls, folder: str | Path | None) -> Iterator["Checkpoints"]:
        """Open the checkpoints in `folder`.

        Jobs need checkpoints to hand over their work and to continue when requeued. So with jobs
        and no folder, a temporary one lasts for the block.
        """
        needs_temporary = jobs.current_jobs().are_used and not folder
        with jobs.shared_folder() if needs_temporary else nullcontext(folder) as root:
            if root:  # private, since a method may hold training scans
                Path(root).mkdir(store.PRIVATE_FOLDER, parents=True, exist_ok=True)
            yield cls(Path(root).absolute() if root else None)

    def of(self, *identity: object) -> "Checkpoints":
        """Return the checkpoints of one piece of work, which its data and settings identify.

        Other work never resumes them. Nor does another release, whose defaults may differ.
        """
        if not self.folder:
            return self
        return Checkpoints(self.folder / store.fingerprint([store.release(), *identity]))

    def read(self, name: str) -> store.Record | None:
        """Return the record of this name, or None if it is missing or damaged."""
        return store.find(self._path(name), "checkpoint") if self.folder else None

    def write(self, name: str, record: store.Record) -> None:
        """Store a record under this name, if there is a folder."""
        if self.folder and distributed_group().leads:
            store.save(self._path(name), "checkpoint", record)

    def cached(
        self,
        name: str,
        make: Callable[[], Value],
        to_record: Callable[[Value], store.Record],
        from_record: Callable[[store.Record], Value],
    ) -> Value:
        """Return what is stored under `name`, or else make and store it, as `store.cached` does."""
        if self.folder and distributed_group().leads:
            return store.cached(
                self._path(name), "checkpoint", make, to_record=to_record, from_record=from_record
            )
        record = self.read(name)
        return from_record(record) if record else make()

    @contextmanager
    def reserved(self, name: str) -> Iterator[store.Record | None]:
        """Lock a name for the block, and yield its record if there is one.

        Another program with the same work waits for the lock, and then finds the work done.
        """
        takes_lock = self.folder and distributed_group().leads
        with FileLock(self._path(name).with_suffix(".lock")) if takes_lock else nullcontext():
            distributed_group().wait()
            record = self.read(name)
            distributed_group().wait()
            yield record

    def _path(self, name: str) -> Path:
        return Path(self.folder or "", f"{store.fingerprint(name)}.json")


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Copy a model's parameters and buffers."""
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def snapshot(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Collect the model's and the optimiser's state, as `restore` reads it."""
    tensors = store.nest("model", model.state_dict())
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= store.nest(f"optimizer.{index}", moments)
    return tensors


def restore(model: nn.Module, optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    """Load a `snapshot` into the model and its optimiser."""
    model.load_state_dict(store.unnest("model", tensors))
    state: dict[str, Any] = optimizer.state_dict()
    for index, weight in enumerate(model.parameters()):
        if moments := store.unnest(f"optimizer.{index}", tensors):
            # A fused optimiser assumes that they are laid out in memory as their weight is.
            laid_out = {
                name: torch.empty_like(weight).copy_(x) for name, x in moments.items() if x.ndim
            }
            state["state"][index] = moments | laid_out
    optimizer.load_state_dict(state)
