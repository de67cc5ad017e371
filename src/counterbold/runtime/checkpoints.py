"""What a fit keeps as it goes, so that it can continue."""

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
    folder: Path | None  # without one, nothing is kept

    @classmethod
    @contextmanager
    def at(cls, folder: str | Path | None) -> Iterator["Checkpoints"]:
        """Jobs always need some: to hand over their work, and to continue when requeued."""
        temporary = jobs.current_jobs().are_used and not folder
        with jobs.shared_folder() if temporary else nullcontext(folder) as place:
            if place:  # a method may hold training scans
                Path(place).mkdir(store.PRIVATE_FOLDER, parents=True, exist_ok=True)
            yield cls(Path(place).absolute() if place else None)

    def of(self, *job: object) -> "Checkpoints":
        """job: its data and settings, so that no other job's checkpoint is resumed.

        Nor is another release's, whose recipes and defaults may differ.
        """
        return Checkpoints(self.folder and self.folder / store.fingerprint([store.release(), *job]))

    def read(self, name: str) -> store.Record | None:
        return store.find(self._path(name), "checkpoint") if self.folder else None

    def write(self, name: str, record: store.Record) -> None:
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
        """Yields what is stored. Another process with the same work waits, and finds it done."""
        ours = self.folder and distributed_group().leads
        with FileLock(self._path(name).with_suffix(".lock")) if ours else nullcontext():
            distributed_group().wait()
            stored = self.read(name)
            distributed_group().wait()
            yield stored

    def _path(self, name: str) -> Path:
        return Path(self.folder or "", f"{store.fingerprint(name)}.json")


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def snapshot(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    tensors = store.nest("model", model.state_dict())
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= store.nest(f"optimizer.{index}", moments)
    return tensors


def restore(model: nn.Module, optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    model.load_state_dict(store.unnest("model", tensors))
    state: dict[str, Any] = optimizer.state_dict()
    for index, weight in enumerate(model.parameters()):
        if moments := store.unnest(f"optimizer.{index}", tensors):
            # A fused optimiser assumes that they are laid out in memory as their weight is.
            like = {k: torch.empty_like(weight).copy_(x) for k, x in moments.items() if x.ndim}
            state["state"][index] = moments | like
    optimizer.load_state_dict(state)
