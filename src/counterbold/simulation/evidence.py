"""The kinds of evidence that a cause can leave: how each is planted, and how a model reads it.

These measures share no code with `features`, so that a fault there cannot hide in both.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.simulation.signals import slow_signals, task_response

LAG_FRAMES = 2
BAND = (0.15, 0.25)  # cycles a frame
COUPLING_PERIOD = 64  # frames
WINDOW_FRAMES = 16
BURST_FRAMES = 9
BURST_HEIGHT = 3  # in units of the effect's size
PEAK_SHARPNESS = 4


class Signal(NamedTuple):
    """What is added to one set of regions, in standard deviations."""

    values: np.ndarray  # (frames, regions of the set), or one column for all
    frames: range | None = None  # where it lies, if not throughout


class Evidence(ABC):
    """A kind of feature in one set of regions."""

    feature: ClassVar[str]  # the name of its family
    fewest_frames: ClassVar[int] = 0
    is_added_to_cases_only: ClassVar[bool] = True  # so that a case before planting is a control

    @abstractmethod
    def present(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        """Draw the signal of a set of `count` regions that has the cause."""

    def absent(self, rng: np.random.Generator, frames: int, count: int) -> Signal | None:
        """Draw a signal for a set without the cause, if other features would differ without it."""
        return None

    @abstractmethod
    def read(self, z: Tensor, kind: Kind, regions: np.ndarray) -> Tensor:
        """Measure it in a set: encoded scans of (batch, frames, elements) -> (batch,)."""


@dataclass(frozen=True)
class Coupling(Evidence):
    """The regions share a signal. The measure is their mean connection."""

    feature = "connections"

    def present(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        return Signal(slow_signals(rng, frames, 1))

    def read(self, z: Tensor, kind: Kind, regions: np.ndarray) -> Tensor:
        if kind.has_time:
            return _mean_correlation(z[..., regions])
        return z[:, 0, np.flatnonzero(edges_among(cast(Matrix, kind), regions))].mean(1)


@dataclass(frozen=True)
class Activation(Evidence):
    """The regions are raised in a map, or follow a task in a series."""

    feature = "activation"

    def present(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        return Signal(task_response(frames)[:, None])

    def read(self, z: Tensor, kind: Kind, regions: np.ndarray) -> Tensor:
        mean = z[..., regions].mean(2)
        if not kind.has_time:
            return mean[:, 0]
        return (mean * torch.tensor(task_response(z.shape[1])).to(z)).mean(1)


@dataclass(frozen=True)
class Lag(Evidence):
    """The first half of the regions leads the second half in cases, and trails it in controls."""

    feature = "lags"
    fewest_frames = 4 * LAG_FRAMES
    is_added_to_cases_only = False

    def present(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        signal = slow_signals(rng, frames + LAG_FRAMES, 1)
        is_first_half = np.arange(count) < count // 2
        return Signal(np.where(is_first_half, signal[LAG_FRAMES:], signal[:-LAG_FRAMES]))

    def absent(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        return Signal(self.present(rng, frames, count).values[::-1])

    def read(self, z: Tensor, kind: Kind, regions: np.ndarray) -> Tensor:
        x = _standardized(z[..., regions])
        half = len(regions) // 2
        first, second = x[..., :half].mean(2), x[..., half:].mean(2)
        leads = first[:, :-LAG_FRAMES] * second[:, LAG_FRAMES:]
        trails = second[:, :-LAG_FRAMES] * first[:, LAG_FRAMES:]
        return (leads - trails).mean(1)


@dataclass(frozen=True)
class BandPower(Evidence):
    """Each region has a signal of its own within `BAND`; in controls, a slow one."""

    feature = "bands"
    fewest_frames = 16
    is_added_to_cases_only = False

    def present(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        spectrum = np.fft.rfft(rng.standard_normal((frames, count)), axis=0)
        spectrum[~_is_in_band(frames)] = 0
        signal = np.fft.irfft(spectrum, frames, axis=0)
        return Signal(signal / signal.std(0))

    def absent(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        return Signal(slow_signals(rng, frames, count))

    def read(self, z: Tensor, kind: Kind, regions: np.ndarray) -> Tensor:
        frames = z.shape[1]
        spectrum = torch.fft.rfft(_standardized(z[..., regions]), dim=1) / frames
        in_band = torch.view_as_real(spectrum[:, np.flatnonzero(_is_in_band(frames))])
        return 2 * in_band.square().sum((1, 3)).mean(1)


@dataclass(frozen=True)
class ChangingCoupling(Evidence):
    """The regions share a signal half of the time; in controls, half of it all the time.

    The measure is the standard deviation of their mean correlation over windows.
    """

    feature = "dynamics"
    fewest_frames = COUPLING_PERIOD
    is_added_to_cases_only = False

    def present(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        phase = (np.arange(frames) + rng.integers(COUPLING_PERIOD)) % COUPLING_PERIOD
        return self._mixed(rng, np.where(phase < COUPLING_PERIOD // 2, 1.0, 0.0), count)

    def absent(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        return self._mixed(rng, np.full(frames, 0.5), count)

    def read(self, z: Tensor, kind: Kind, regions: np.ndarray) -> Tensor:
        windows = z[..., regions].unfold(1, WINDOW_FRAMES, WINDOW_FRAMES // 2).mT
        return _mean_correlation(windows).std(1)

    def _mixed(self, rng: np.random.Generator, shared_part: np.ndarray, count: int) -> Signal:
        """The signals are white, since a window holds too little of a slow one to measure."""
        shared = rng.standard_normal((len(shared_part), 1))
        separate = rng.standard_normal((len(shared_part), count))
        part = shared_part[:, None]
        return Signal(np.sqrt(part) * shared + np.sqrt(1 - part) * separate)


@dataclass(frozen=True)
class Burst(Evidence):
    """The regions rise together once, at any time. The measure is the soft peak of their mean."""

    feature = "peaks"
    fewest_frames = 2 * BURST_FRAMES

    def present(self, rng: np.random.Generator, frames: int, count: int) -> Signal:
        start = int(rng.integers(frames - BURST_FRAMES + 1))
        values = np.zeros((frames, 1))
        values[start : start + BURST_FRAMES, 0] = BURST_HEIGHT * np.hanning(BURST_FRAMES + 2)[1:-1]
        return Signal(values, range(start, start + BURST_FRAMES))

    def read(self, z: Tensor, kind: Kind, regions: np.ndarray) -> Tensor:
        mean = _standardized(z[..., regions]).mean(2)
        return (PEAK_SHARPNESS * mean).logsumexp(1) / PEAK_SHARPNESS


def edges_among(kind: Matrix, regions: np.ndarray) -> np.ndarray:
    """Mark a matrix's elements that connect two of the regions."""
    is_among = kind.elements_of(np.isin(np.arange(kind.regions), regions))
    is_among[kind.n_edges :] = False
    return is_among


def _standardized(x: Tensor) -> Tensor:
    """Z-score (..., frames, regions) over frames. A constant region becomes 0."""
    centred = x - x.mean(-2, keepdim=True)
    variance = centred.square().mean(-2, keepdim=True)
    return centred * variance.where(variance > 0, 1).rsqrt()


def _mean_correlation(x: Tensor) -> Tensor:
    """Average the correlations of all pairs: (..., frames, regions) -> (...)."""
    count = x.shape[-1]
    x = _standardized(x)
    products = x.sum(-1).square() - x.square().sum(-1)
    return products.mean(-1) / max(1, count * (count - 1))


def _is_in_band(frames: int) -> np.ndarray:
    frequencies = np.fft.rfftfreq(frames)
    return (BAND[0] <= frequencies) & (frequencies <= BAND[1])
