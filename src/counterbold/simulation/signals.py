"""The noise of simulated scans, and the signals that are planted in it."""

import numpy as np

from counterbold.data.task import Event, impulse_response

TR = 1.5  # seconds
BLOCK_FRAMES = 12
NETWORKS = 7


def _haemodynamic(drive: np.ndarray) -> np.ndarray:
    """Convolve (frames, n) with a double-gamma response, and z-score."""
    response = impulse_response(np.arange(0, 30, TR))
    length = len(drive) + len(response)
    spectrum = np.fft.rfft(drive, length, axis=0) * np.fft.rfft(response, length)[:, None]
    bold = np.fft.irfft(spectrum, length, axis=0)[: len(drive)]
    return (bold - bold.mean(0)) / bold.std(0)


def slow_signals(rng: np.random.Generator, frames: int, count: int) -> np.ndarray:
    """Draw (frames, count) unrelated signals with a haemodynamic spectrum and an SD near 1."""
    return _haemodynamic(rng.standard_normal((frames + 20, count)))[20:]


def task_response(frames: int) -> np.ndarray:
    """Give the (frames,) z-scored response to `task_blocks`."""
    blocks = np.arange(frames) // BLOCK_FRAMES % 2 == 0
    return _haemodynamic(blocks[:, None].astype(float))[:, 0]


def task_blocks(frames: int) -> tuple[Event, ...]:
    """List the events of a task that is on and off for `BLOCK_FRAMES` in turn."""
    starts = range(0, frames, 2 * BLOCK_FRAMES)
    return tuple(Event("task", TR * start, TR * BLOCK_FRAMES) for start in starts)


def bold_noise(rng: np.random.Generator, people: int, frames: int, regions: int) -> np.ndarray:
    """Networks whose loadings vary by person, a global signal, local signals and thermal noise."""
    membership = np.arange(regions) * NETWORKS // regions == np.arange(NETWORKS)[:, None]
    shared = np.vstack([0.7 * membership, np.full(regions, 0.35)])

    def person() -> np.ndarray:
        loadings = shared + 0.12 * rng.standard_normal(shared.shape)
        networks = slow_signals(rng, frames, len(shared)) @ loadings
        local = 0.6 * slow_signals(rng, frames, regions)
        return networks + local + 0.3 * rng.standard_normal((frames, regions))

    return np.stack([person() for _ in range(people)])


def state_noise(rng: np.random.Generator, people: int, frames: int, regions: int) -> np.ndarray:
    """The brain dwells about six frames in one of a few patterns, then jumps to another."""
    patterns = rng.standard_normal((8, regions))
    visits = np.cumsum(rng.random((people, frames)) < 1 / 6, axis=1, dtype=int)
    states = np.take_along_axis(rng.integers(8, size=(people, frames + 1)), visits, axis=1)
    return patterns[states] + 0.3 * rng.standard_normal((people, frames, regions))
