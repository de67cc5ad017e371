"""Simulated studies with a known answer."""

from dataclasses import dataclass, replace

import numpy as np

from counterbold.data.cohort import Cohort
from counterbold.data.kinds.series import clean_series
from counterbold.data.scan import Scan
from counterbold.data.task import Event
from counterbold.errors import InputError, require_choice

CLASSES = ("control", "case")
TR = 1.5  # seconds
BLOCK_FRAMES = 12
NETWORKS = 7


@dataclass(frozen=True)
class Truth:
    """What was planted in the "case" scans."""

    effect: str
    regions: np.ndarray  # column numbers, or pixels row by row, from 0; empty without an effect
    task: np.ndarray | None = None  # (frames,) the planted response, for "activation"

    @property
    def connections(self) -> np.ndarray:
        """(pairs, 2): the pairs of planted regions, whose correlation rises."""
        return self.regions[np.transpose(np.triu_indices(len(self.regions), 1))]


def simulate(
    effect: str = "connectivity",
    *,
    people: int = 200,
    regions: int = 100,
    frames: int = 128,
    planted: int | None = None,
    size: float = 0.8,
    noise: str = "bold",
    base: Cohort | None = None,
    shape: tuple[int, int] = (32, 48),
    seed: int = 0,
) -> tuple[Cohort, Truth]:
    """A cohort, half "control" and half "case", and what tells them apart.

    effect: "activation" (a block response), "connectivity" (a shared signal), "none", or
    "blob": maps of `shape`, smooth noise with one raised disc.
    planted: how many regions carry it; a tenth by default.
    size: its standard deviation, relative to the noise's.
    noise: "bold" (Gaussian, with networks) or "states" (co-activation patterns, not Gaussian).
    base: real scans or maps to plant the effect in, in place of simulated noise.
    """
    require_choice("effect", effect, ("activation", "connectivity", "none", "blob"))
    require_choice("noise", noise, ("bold", "states"))
    rng = np.random.default_rng(seed)
    if effect == "blob":
        return _blob_maps(rng, people, shape, size)
    if base is None:
        draw = _bold_noise if noise == "bold" else _state_noise
        ids = [f"sub-{i + 1:03}" for i in range(people)]
        base = Cohort.from_arrays(draw(rng, people, frames, regions), participants=ids)
    if effect == "connectivity":
        base.require_kind("series", "A planted connectivity")
    count = max(2, len(base.regions) // 10) if planted is None else planted
    if not 1 <= count <= len(base.regions):
        raise InputError(f"Cannot plant an effect in {count} of {len(base.regions)} regions.")
    measured = np.flatnonzero(~np.all([scan.missing.ravel() for scan in base], 0))
    count = 0 if effect == "none" else min(count, len(measured))
    chosen = np.sort(rng.choice(measured, count, replace=False))
    task = (
        _task(max(scan.frames for scan in base))
        if effect == "activation" and base.kind == "series"
        else None
    )
    labels = {person: CLASSES[i % 2] for i, person in enumerate(rng.permutation(base.people))}

    def raise_map(scan: Scan) -> Scan:
        x, label = scan.array.copy(), labels[scan.participant]
        x.reshape(-1)[chosen] += size * standard_deviation * (label == "case")
        return replace(scan, source=x * scan.valid, label=label, drawn_from=None)

    if base.kind == "map":
        standard_deviation = np.std([scan.array.ravel()[chosen] for scan in base], 0)
        planted_maps = replace(base.subset(map(raise_map, base)), projection=None)
        return planted_maps, Truth(effect, chosen)

    def plant(scan: Scan) -> Scan:
        # Controls get as much added variance, from signals that are unrelated to each other.
        signal = _slow_signals(rng, scan.frames, len(chosen))
        if labels[scan.participant] == "case":
            signal = signal[:, :1] if task is None else task[: len(signal), None]
        x = scan.with_gaps
        x[:, chosen] += size * scan.array[~scan.censored][:, chosen].std(0) * signal
        array = clean_series(x, base.standardized)[0]
        scan = replace(scan, source=array, label=labels[scan.participant])
        return scan if task is None else replace(scan, tr=TR, events=_blocks(scan.frames))

    return base.subset(map(plant, base)), Truth(effect, chosen, task)


def _blob_maps(
    rng: np.random.Generator, people: int, shape: tuple[int, int], size: float
) -> tuple[Cohort, Truth]:
    from scipy.ndimage import gaussian_filter

    maps = gaussian_filter(rng.standard_normal((people, *shape)), (0, 1, 1), mode="wrap")
    centre = rng.uniform(0.25, 0.75, 2) * shape
    disc = np.linalg.norm(np.moveaxis(np.indices(shape), 0, 2) - centre, axis=2) <= min(shape) / 6
    is_case = rng.permutation(people) % 2
    maps = maps / maps.std() + size * is_case[:, None, None] * disc
    labels, ids = [CLASSES[k] for k in is_case], [f"sub-{i + 1:03}" for i in range(people)]
    return Cohort.from_arrays(maps, labels, ids, kind="map"), Truth("blob", np.flatnonzero(disc))


def _haemodynamic(drive: np.ndarray) -> np.ndarray:
    """Convolve (frames, n) with a double-gamma response, and z-score."""
    seconds = np.arange(0, 30, TR)
    response = np.exp(-seconds) * (seconds**5 / 120 - seconds**15 / (6 * 1.307674368e12))
    length = len(drive) + len(response)
    spectrum = np.fft.rfft(drive, length, axis=0) * np.fft.rfft(response, length)[:, None]
    bold = np.fft.irfft(spectrum, length, axis=0)[: len(drive)]
    return (bold - bold.mean(0)) / bold.std(0)


def _slow_signals(rng: np.random.Generator, frames: int, count: int) -> np.ndarray:
    return _haemodynamic(rng.standard_normal((frames + 20, count)))[20:]


def _task(frames: int) -> np.ndarray:
    blocks = np.arange(frames) // BLOCK_FRAMES % 2 == 0
    return _haemodynamic(blocks[:, None].astype(float))[:, 0]


def _blocks(frames: int) -> tuple[Event, ...]:
    starts = range(0, frames, 2 * BLOCK_FRAMES)
    return tuple(Event("task", TR * start, TR * BLOCK_FRAMES) for start in starts)


def _bold_noise(rng: np.random.Generator, people: int, frames: int, regions: int) -> np.ndarray:
    """Networks whose loadings vary by person, a global signal, local signals and thermal noise."""
    membership = np.arange(regions) * NETWORKS // regions == np.arange(NETWORKS)[:, None]
    shared = np.vstack([0.7 * membership, np.full(regions, 0.35)])

    def person() -> np.ndarray:
        loadings = shared + 0.12 * rng.standard_normal(shared.shape)
        networks = _slow_signals(rng, frames, len(shared)) @ loadings
        local = 0.6 * _slow_signals(rng, frames, regions)
        return networks + local + 0.3 * rng.standard_normal((frames, regions))

    return np.stack([person() for _ in range(people)])


def _state_noise(rng: np.random.Generator, people: int, frames: int, regions: int) -> np.ndarray:
    """The brain dwells about six frames in one of a few patterns, then jumps to another."""
    patterns = rng.standard_normal((8, regions))
    visits = np.cumsum(rng.random((people, frames)) < 1 / 6, axis=1, dtype=int)
    states = np.take_along_axis(rng.integers(8, size=(people, frames + 1)), visits, axis=1)
    return patterns[states] + 0.3 * rng.standard_normal((people, frames, regions))
