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
    """This process's place among those that train one model. By default it is alone."""

    rank: int = 0
    devices: int = 1  # on each node
    nodes: int = 1
    rendezvous: Path | None = None  # a new file through which the processes find each other
    device: torch.device = field(default=torch.device("cpu"), init=False)  # set by the trainer

    @property
    def size(self) -> int:
        """The number of processes."""
        return self.devices * self.nodes

    @property
    def leads(self) -> bool:
        """Whether this is the first process, which alone writes files."""
        return self.rank == 0

    def broadcast(self, value: Value) -> Value:
        """Return the leader's value in every process."""
        return self._fabric.broadcast(value) if self.size > 1 else value

    def wait(self) -> None:
        """Block until every process has come this far."""
        if self.size > 1:
            self._fabric.barrier()

    def all_reduce(self, tensors: list[Tensor]) -> None:
        """Replace each tensor, in place, by its sum over the processes. This takes one exchange."""
        if self.size > 1:
            flat = torch.cat([x.flatten().float() for x in tensors])
            total: Tensor = self._fabric.all_reduce(flat, reduce_op="sum")  # type: ignore[assignment]
            for x, summed in zip(tensors, total.split([x.numel() for x in tensors]), strict=True):
                x.copy_(summed.view(x.shape))

    @cached_property
    def _fabric(self) -> "Fabric":
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments import LightningEnvironment

        node, local_rank = divmod(self.rank, self.devices)
        on_gpu = self.device.type == "cuda"
        first_gpu = (self.device.index or 0) - local_rank
        is_another_gpu = on_gpu and self.device.index != torch.cuda.current_device()
        if self.device.type == "mps" or is_another_gpu:
            raise InputError(
                f"Several processes cannot train on {self.device}; use 'cpu' or 'cuda'."
            )
        if on_gpu and usable_devices("cuda") < self.devices:
            raise InputError(
                f"{self.devices} devices were asked for, and each process sees "
                f"{usable_devices('cuda')} GPUs. On SLURM, ask for them by node, not by task."
            )
        # The job has started the processes. They meet in a file, which needs no free port.
        os.environ.update(NODE_RANK=str(node), LOCAL_RANK=str(local_rank))
        torch.distributed.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=torch.distributed.FileStore(str(self.rendezvous), self.size),
            rank=self.rank,
            world_size=self.size,
        )
        fabric = Fabric(
            accelerator=self.device.type,
            devices=list(range(first_gpu, first_gpu + self.devices)) if on_gpu else self.devices,
            num_nodes=self.nodes,
            strategy="ddp",
            plugins=[LightningEnvironment()],
        )
        fabric.launch()
        return fabric


CURRENT_GROUP = ContextVar[DistributedGroup | None]("distributed_group", default=None)


def distributed_group() -> DistributedGroup:
    """Return the group of the present job, or a group of one outside any job."""
    return CURRENT_GROUP.get() or DistributedGroup()
