"""Replaying a frozen network as a CUDA graph.

A small batch spends most of its time on launching kernels, and a graph launches them all at once.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

MOST_FRAMES = 8192  # a larger batch keeps the device busy anyway
USES_BEFORE = 3  # a shape's graph is captured at this call
MOST_GRAPHS = 4  # each holds its own memory
LEAST_GAIN = 1.1  # in speed
MOST_RELATIVE_ERROR = 0.02


@dataclass(frozen=True)
class Graph:
    """A captured call, which reads from fixed input tensors and writes to a fixed output."""

    replay: Callable[[], None]
    inputs: list[Tensor]
    output: Tensor
    reads: object  # other tensors that it reads, which must outlive it

    def __call__(self, *inputs: Tensor) -> Tensor:
        for fixed, new in zip(self.inputs, inputs, strict=True):
            fixed.copy_(new)
        self.replay()
        return self.output.clone()


class CudaGraph:
    """A frozen function of (batch, frames, ...) and other tensors, replayed where that pays.

    A graph is kept only if, on the device at hand, it agrees with the function and is faster.
    reads: new the first argument, the cached tensors that the function reads.
    """

    def __init__(self, function: Callable[..., Tensor], reads: Callable[[Tensor], object]) -> None:
        self.function = function
        self.reads = reads
        self.uses: Counter[torch.Size] = Counter()
        self.graphs: dict[torch.Size, Graph] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        shape = inputs[0].shape
        if _can_capture(inputs[0]) and shape[0] * shape[1] <= MOST_FRAMES:
            self.uses[shape] += 1
            if self.uses[shape] == USES_BEFORE and len(self.graphs) < MOST_GRAPHS:
                with suppress(RuntimeError):  # an operation that cannot be captured
                    self._try_graph(inputs)
        return self.graphs.get(shape, self.function)(*inputs)

    def _try_graph(self, inputs: tuple[Tensor, ...]) -> None:
        fixed = [x.clone() for x in inputs]
        reads = self.reads(inputs[0])
        replay, output = _capture(partial(self.function, *fixed))
        graph = Graph(replay, fixed, output, reads)
        new_inputs = (-inputs[0], *inputs[1:])  # these expose a graph that ignores its input
        expected, plain_seconds = _time_call(self.function, new_inputs)
        replayed, graph_seconds = _time_call(graph, new_inputs)
        agrees = (replayed - expected).norm() <= MOST_RELATIVE_ERROR * expected.norm()
        if agrees and LEAST_GAIN * graph_seconds < plain_seconds:
            self.graphs[inputs[0].shape] = graph


def _can_capture(x: Tensor) -> bool:
    return x.is_cuda and x.device.index == torch.cuda.current_device()


def _capture(work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    """Return a function that replays `work`, and the tensor that each replay writes to."""
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # libraries set up their workspaces in a first call on the same stream
        with torch.cuda.graph(graph, stream=stream):
            output = work()
    torch.cuda.current_stream().wait_stream(stream)
    return graph.replay, output


def _time_call(function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> tuple[Tensor, float]:
    """Return the function's output and the shortest of three times, in seconds."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        output = function(*inputs).float()
        output.sum().item()  # waits for the device
        times.append(time.perf_counter() - started)
    return output, min(times)
