"""The processes that train one model together, through Lightning Fabric. Usually there is one."""

import os
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from counterbold.errors import InputError
from counterbold.runtime.hardware import usable_devices

if TYPE_CHECKING:
    from lightning_fabric import Fabric

Value = TypeVar("Value")


@dataclass
class DistributedGroup:
    rank: int = 0
    devices: int = 1  # on each node
    nodes: int = 1
    meeting: Path | None = None  # a new file, on a disk that they share
    device: torch.device = field(default=torch.device("cpu"), init=False)  # set by the trainer

    @property
    def size(self) -> int:
        return self.devices * self.nodes

    @property
    def leads(self) -> bool:
        """The others write nothing."""
        return self.rank == 0

    def agreed(self, value: Value) -> Value:
        """The leader's."""
        return self._fabric.broadcast(value) if self.size > 1 else value

    def wait(self) -> None:
        if self.size > 1:
            self._fabric.barrier()

    def add_up(self, tensors: list[Tensor]) -> None:
        """Replace each by its sum over the team, in one exchange."""
        if self.size > 1:
            flat = torch.cat([x.flatten().float() for x in tensors])
            total: Tensor = self._fabric.all_reduce(flat, reduce_op="sum")  # type: ignore[assignment]
            for x, own in zip(tensors, total.split([x.numel() for x in tensors]), strict=True):
                x.copy_(own.view(x.shape))

    @cached_property
    def _fabric(self) -> "Fabric":
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments import LightningEnvironment

        (node, local), on_gpu = divmod(self.rank, self.devices), self.device.type == "cuda"
        first = (self.device.index or 0) - local
        if self.device.type == "mps" or (
            on_gpu and self.device.index != torch.cuda.current_device()
        ):
            raise InputError(
                f"Several processes cannot train on {self.device}; use 'cpu' or 'cuda'."
            )
        if on_gpu and (gpus := usable_devices("cuda")) < self.devices:
            raise InputError(
                f"{self.devices} devices were asked for, and each process sees {gpus} GPUs. On "
                "SLURM, ask for them by node, not by task."
            )
        # The job has started the processes. They meet in a file, which needs no free port.
        os.environ.update(NODE_RANK=str(node), LOCAL_RANK=str(local))
        torch.distributed.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=torch.distributed.FileStore(str(self.meeting), self.size),
            rank=self.rank,
            world_size=self.size,
        )
        fabric = Fabric(
            accelerator=self.device.type,
            devices=list(range(first, first + self.devices)) if on_gpu else self.devices,
            num_nodes=self.nodes,
            strategy="ddp",
            plugins=[LightningEnvironment()],
        )
        fabric.launch()
        return fabric


TEAM = ContextVar[DistributedGroup | None]("team", default=None)


def distributed_group() -> DistributedGroup:
    return TEAM.get() or DistributedGroup()
