"""Studies in which every case has the same effect."""

from dataclasses import replace

import numpy as np
import torch

from counterbold.data.cohort import Cohort
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.series import clean_series
from counterbold.data.scan import Scan
from counterbold.errors import InputError
from counterbold.simulation.evidence import Activation, Coupling, edges_among
from counterbold.simulation.signals import TR, slow_signals, task_blocks, task_response
from counterbold.simulation.truth import CLASSES, Cause, Truth

GROUP_EFFECTS = ("activation", "connectivity", "none", "blob")
GROUP_SIZE = 0.8


def plant_group_effect(
    effect: str, base: Cohort, count: int | None, size: float, rng: np.random.Generator
) -> tuple[Cohort, Truth]:
    """Label half of the people as cases, and plant the effect in `count` of their regions."""
    kind = base.scan_kind
    if effect == "connectivity" and not kind.has_connections:
        raise InputError(f"Connectivity cannot be planted in {kind.noun}; plant 'activation'.")
    if effect == "activation" and not kind.has_activation:
        raise InputError(f"Activation cannot be planted in {kind.noun}; plant 'connectivity'.")
    if count is None:
        count = max(2, len(base.regions) // 10)
    if not 1 <= count <= len(base.regions):
        raise InputError(f"Cannot plant an effect in {count} of {len(base.regions)} regions.")
    measured = np.flatnonzero(~np.all([scan.missing.ravel() for scan in base], 0))
    count = 0 if effect == "none" else min(count, len(measured))
    chosen = np.sort(rng.choice(measured, count, replace=False))
    labels = {person: CLASSES[i % 2] for i, person in enumerate(rng.permutation(base.people))}
    task = None
    if not kind.has_time:
        cohort = _planted_in_static_scans(base, labels, chosen, size)
    else:
        if effect == "activation":
            task = task_response(max(scan.frames for scan in base))
        cohort = _planted_in_series(base, labels, chosen, size, task, rng)
    return cohort, _truth(effect, cohort, chosen, task)


def blob_maps(
    rng: np.random.Generator, people: int, shape: tuple[int, int], size: float
) -> tuple[Cohort, Truth]:
    """Draw 2D maps of smooth noise, with one raised disc in the cases."""
    from scipy.ndimage import gaussian_filter

    maps = gaussian_filter(rng.standard_normal((people, *shape)), (0, 1, 1), mode="wrap")
    centre = rng.uniform(0.25, 0.75, 2) * shape
    disc = np.linalg.norm(np.moveaxis(np.indices(shape), 0, 2) - centre, axis=2) <= min(shape) / 6
    is_case = rng.permutation(people) % 2
    maps = maps / maps.std() + size * is_case[:, None, None] * disc
    labels, ids = [CLASSES[k] for k in is_case], [f"sub-{i + 1:03}" for i in range(people)]
    cohort = Cohort.from_arrays(maps, labels, ids, kind="map")
    return cohort, _truth("blob", cohort, np.flatnonzero(disc))


def with_raised_elements(scan: Scan, rise: np.ndarray) -> np.ndarray:
    """Add (elements,) to a map or a matrix where it is measured, and keep it valid."""
    if not rise.any():
        return scan.array
    kind = scan.kind
    x, valid = (torch.tensor(array)[None] for array in (scan.array, scan.valid))
    z = kind.encode(x)
    raised = kind.constraint(z, kind.encode(valid), False).project(z + torch.tensor(rise))
    return kind.decode(raised, x)[0].numpy()


def _truth(
    effect: str, cohort: Cohort, regions: np.ndarray, task: np.ndarray | None = None
) -> Truth:
    if effect == "none":
        return Truth(effect, regions)
    causes = {scan.name: Cause(0, regions) for scan in cohort if scan.label == "case"}
    evidence = Coupling() if effect == "connectivity" else Activation()
    return Truth(effect, regions, task, (regions,), causes, evidence=evidence, cohort=cohort)


def _planted_in_static_scans(
    base: Cohort, labels: dict[str, str], chosen: np.ndarray, size: float
) -> Cohort:
    """Raise the cases' chosen regions, or the connections among them, by `size` spreads."""
    kind = base.scan_kind
    raised = edges_among(kind, chosen) if isinstance(kind, Matrix) else chosen
    rise = np.zeros(base[0].encoded.shape[1], np.float32)
    rise[raised] = size * np.std([scan.encoded[0, raised] for scan in base], 0)

    def plant(scan: Scan) -> Scan:
        label = labels[scan.participant]
        array = with_raised_elements(scan, rise) if label == "case" else scan.array
        return replace(scan, source=array, label=label, drawn_from=None)

    return replace(base.subset(map(plant, base)), projection=None)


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
        signal = slow_signals(rng, scan.frames, len(chosen))
        if labels[scan.participant] == "case":
            signal = signal[:, :1] if task is None else task[: len(signal), None]
        x = scan.with_gaps
        x[:, chosen] += size * scan.array[~scan.censored][:, chosen].std(0) * signal
        array = clean_series(x, base.standardized).array
        scan = replace(scan, source=array, label=labels[scan.participant])
        return scan if task is None else replace(scan, tr=TR, events=task_blocks(scan.frames))

    return base.subset(map(plant, base))
