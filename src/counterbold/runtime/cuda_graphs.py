"""CUDA graphs: a small batch waits on the launch of each kernel, and a graph launches them all."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

MOST_FRAMES = 8192  # a larger batch keeps the device busy anyway
USES_BEFORE, MOST_GRAPHS = 3, 4  # of a shape; each graph holds its own memory
LEAST_GAIN = 1.1


@dataclass(frozen=True)
class Graph:
    replay: Callable[[], None]
    inputs: list[Tensor]
    output: Tensor
    reads: object  # other tensors that it reads, which must outlive it

    def __call__(self, *inputs: Tensor) -> Tensor:
        for fixed, given in zip(self.inputs, inputs, strict=True):
            fixed.copy_(given)
        self.replay()
        return self.output.clone()


class CudaGraph:
    """A frozen function of (batch, frames, ...) and other tensors, replayed where that pays.

    A graph is kept only if, on the device at hand, it agrees with the function and is faster.
    reads: given the first argument, the cached tensors that the function reads.
    """

    def __init__(self, function: Callable[..., Tensor], reads: Callable[[Tensor], object]) -> None:
        self.function, self.reads = function, reads
        self.uses, self.graphs = Counter[torch.Size](), dict[torch.Size, Graph]()

    def __call__(self, *inputs: Tensor) -> Tensor:
        shape = inputs[0].shape
        if _can_capture(inputs[0]) and shape[0] * shape[1] <= MOST_FRAMES:
            self.uses[shape] += 1
            if self.uses[shape] == USES_BEFORE and len(self.graphs) < MOST_GRAPHS:
                with suppress(RuntimeError):  # an operation that cannot be captured
                    self._try_graph(inputs)
        return self.graphs.get(shape, self.function)(*inputs)

    def _try_graph(self, inputs: tuple[Tensor, ...]) -> None:
        fixed, reads = [x.clone() for x in inputs], self.reads(inputs[0])
        replay, output = _captured(partial(self.function, *fixed))
        graph, other = Graph(replay, fixed, output, reads), (-inputs[0], *inputs[1:])
        (expected, before), (found, after) = (_timed(own, other) for own in (self.function, graph))
        if (found - expected).norm() <= 0.02 * expected.norm() and LEAST_GAIN * after < before:
            self.graphs[inputs[0].shape] = graph


def _can_capture(x: Tensor) -> bool:
    return x.is_cuda and x.device.index == torch.cuda.current_device()


def _captured(work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    """Libraries set up their workspaces in a first call, which must be on the same stream."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
        with torch.cuda.graph(graph, stream=stream):
            output = work()
    torch.cuda.current_stream().wait_stream(stream)
    return graph.replay, output


def _timed(function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> tuple[Tensor, float]:
    times = []
    for _ in range(3):
        started, output = time.perf_counter(), function(*inputs).float()
        output.sum().item()  # waits for the device
        times.append(time.perf_counter() - started)
    return output, min(times)
