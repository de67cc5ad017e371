"""Simulated studies with a known answer."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from counterbold.data.cohort import Cohort
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.series import clean_series
from counterbold.data.scan import Scan
from counterbold.data.task import Event, impulse_response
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
    """Simulate a cohort, half "control" and half "case", with a known difference between them.

    Args:
        effect: "connectivity" (some regions share a signal), "activation" (they follow a block
            task), "none", or "blob" (2D maps of smooth noise, with one raised disc).
        people: How many, with one scan each.
        regions: Of each series.
        frames: Of each series.
        planted: How many regions carry the effect. By default a tenth.
        size: The effect's standard deviation, relative to the noise's.
        noise: "bold" (Gaussian, with networks) or "states" (co-activation patterns).
        base: Real scans of any kind to plant the effect in. Their people get new, random labels.
        shape: The (height, width) of "blob" maps.
        seed: Of everything that is drawn.

    Returns:
        The cohort, and the `Truth` of what was planted.

    Example:
        >>> cohort, truth = cb.simulate("connectivity", people=20, regions=30)
        >>> cohort.classes, len(truth.regions)
        (['case', 'control'], 3)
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
    kind = base.scan_kind
    if effect == "connectivity" and not kind.has_connections:
        raise InputError(f"Connectivity cannot be planted in {kind.noun}; plant 'activation'.")
    if effect == "activation" and not kind.has_activation:
        raise InputError(f"Activation cannot be planted in {kind.noun}; plant 'connectivity'.")
    count = max(2, len(base.regions) // 10) if planted is None else planted
    if not 1 <= count <= len(base.regions):
        raise InputError(f"Cannot plant an effect in {count} of {len(base.regions)} regions.")
    measured = np.flatnonzero(~np.all([scan.missing.ravel() for scan in base], 0))
    count = 0 if effect == "none" else min(count, len(measured))
    chosen = np.sort(rng.choice(measured, count, replace=False))
    labels = {person: CLASSES[i % 2] for i, person in enumerate(rng.permutation(base.people))}
    if isinstance(kind, Matrix):
        return _planted_in_matrices(base, labels, chosen, size), Truth(effect, chosen)
    if not kind.has_time:
        return _planted_in_maps(base, labels, chosen, size), Truth(effect, chosen)
    task = _task(max(scan.frames for scan in base)) if effect == "activation" else None
    return _planted_in_series(base, labels, chosen, size, task, rng), Truth(effect, chosen, task)


def _planted_in_maps(
    base: Cohort, labels: dict[str, str], chosen: np.ndarray, size: float
) -> Cohort:
    rise = size * np.std([scan.array.ravel()[chosen] for scan in base], 0)

    def plant(scan: Scan) -> Scan:
        x, label = scan.array.copy(), labels[scan.participant]
        if label == "case":
            x.reshape(-1)[chosen] += rise
        return replace(scan, source=x * scan.valid, label=label, drawn_from=None)

    return replace(base.subset(map(plant, base)), projection=None)


def _planted_in_matrices(
    base: Cohort, labels: dict[str, str], chosen: np.ndarray, size: float
) -> Cohort:
    """Raise the cases' connections among the chosen regions, by `size` times their spread."""
    import torch

    kind = cast(Matrix, base.scan_kind)
    is_raised = kind.elements_of(np.isin(np.arange(kind.regions), chosen))
    is_raised[kind.n_edges :] = False
    rise = np.zeros(len(is_raised), np.float32)
    rise[is_raised] = size * np.std([scan.encoded[0, is_raised] for scan in base], 0)

    def plant(scan: Scan) -> Scan:
        label = labels[scan.participant]
        if label != "case":
            return replace(scan, label=label)
        x, valid = (torch.tensor(array)[None] for array in (scan.array, scan.valid))
        z = kind.encode(x)
        raised = kind.constraint(z, kind.encode(valid), False).project(z + torch.tensor(rise))
        return replace(scan, source=kind.decode(raised, x)[0].numpy(), label=label)

    return base.subset(map(plant, base))


def _planted_in_series(
    base: Cohort,
    labels: dict[str, str],
    chosen: np.ndarray,
    size: float,
    task: np.ndarray | None,
    rng: np.random.Generator,
) -> Cohort:
    """Cases get one signal, or the task, in all chosen regions. Controls get unrelated signals."""

    def plant(scan: Scan) -> Scan:
        signal = _slow_signals(rng, scan.frames, len(chosen))
        if labels[scan.participant] == "case":
            signal = signal[:, :1] if task is None else task[: len(signal), None]
        x = scan.with_gaps
        x[:, chosen] += size * scan.array[~scan.censored][:, chosen].std(0) * signal
        array = clean_series(x, base.standardized).array
        scan = replace(scan, source=array, label=labels[scan.participant])
        return scan if task is None else replace(scan, tr=TR, events=_blocks(scan.frames))

    return base.subset(map(plant, base))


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
    response = impulse_response(np.arange(0, 30, TR))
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
