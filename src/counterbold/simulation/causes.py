"""Studies in which each case has a cause of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from counterbold.data.cohort import Cohort
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.series import clean_series
from counterbold.data.scan import Scan
from counterbold.errors import InputError
from counterbold.simulation.evidence import (
    Activation,
    BandPower,
    Burst,
    ChangingCoupling,
    Coupling,
    Evidence,
    Lag,
    edges_among,
)
from counterbold.simulation.group_effects import with_raised_elements
from counterbold.simulation.truth import Cause, Truth

SIGNAL_SIZE = 1.2  # in standard deviations of a region's series
RISE_SIZE = 4.0  # in standard deviations between people
MOST_REGIONS = 8  # in a set, by default
SEVERITIES = (0.5, 1.5)


@dataclass(frozen=True)
class Design:
    """How the causes of a study are laid out."""

    n_sets: int = 1
    rule: str = "sum"  # by which the exact model joins the sets
    evidence: Evidence | None = None  # by default a coupling, or in maps a rise
    is_graded: bool = False


DESIGNS = {
    "one_of_three": Design(3),
    "one_of_three_max": Design(3, "maximum"),
    "exactly_one": Design(2, "exactly_one"),
    "lag": Design(evidence=Lag()),
    "band_power": Design(evidence=BandPower()),
    "changing_coupling": Design(evidence=ChangingCoupling()),
    "burst": Design(evidence=Burst()),
    "graded": Design(is_graded=True),
}

# Takes a scan and each set's severity, and gives the new array and the frames of a burst.
Planter = Callable[[Scan, np.ndarray], tuple[np.ndarray, range | None]]


def plant_causes(
    effect: str,
    base: Cohort,
    count: int | None,
    size: float | None,
    rng: np.random.Generator,
) -> tuple[Cohort, Truth]:
    """Label half of the people as cases, and give each one cause. count: the regions in a set."""
    design = DESIGNS[effect]
    evidence = _evidence_for(effect, base)
    sets = _draw_sets(base, design.n_sets, count, rng)
    plant = _planter(base, evidence, sets, size, rng)
    turns = {person: turn for turn, person in enumerate(rng.permutation(base.people))}
    severity_by_turn = rng.uniform(*SEVERITIES, len(turns))
    scans, causes, counterfactuals = [], {}, {}
    for scan in base:
        turn = turns[scan.participant]
        turn_in_class, is_case = divmod(turn, 2)
        number = turn_in_class % design.n_sets
        severities = np.zeros(design.n_sets)
        if is_case:
            severities[number] = severity_by_turn[turn] if design.is_graded else 1
        elif design.rule == "exactly_one" and number == 1:
            severities[:] = 1  # half of the controls have both sets, and half neither
        array, frames = plant(scan, severities)
        label = "case" if is_case else "control"
        scans.append(replace(scan, source=array, label=label, drawn_from=None))
        if is_case:
            causes[scan.name] = Cause(number, sets[number], frames, float(severities[number]))
        if is_case and design.rule != "exactly_one" and evidence.is_added_to_cases_only:
            counterfactuals[scan.name] = scan.array
    cohort = replace(base.subset(scans), projection=None)
    regions = np.sort(np.concatenate(sets))
    return cohort, Truth(
        effect, regions, None, sets, causes, counterfactuals, evidence, design.rule, cohort
    )


def _evidence_for(effect: str, base: Cohort) -> Evidence:
    kind, evidence = base.scan_kind, DESIGNS[effect].evidence
    if evidence is None:
        return Coupling() if kind.has_connections else Activation()
    if not kind.has_time:
        raise InputError(f"The effect {effect!r} needs time series, and these are {kind.noun}.")
    frames = min(scan.frames for scan in base)
    if frames < evidence.fewest_frames:
        raise InputError(
            f"The effect {effect!r} needs {evidence.fewest_frames} frames, and a scan has {frames}."
        )
    return evidence


def _draw_sets(
    base: Cohort, n_sets: int, count: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Draw sets that do not overlap, from the regions that the fewest scans lack."""
    n_regions = len(base.regions)
    if count is None:
        count = min(MOST_REGIONS, max(2, n_regions // 5))
    if not 2 <= count <= n_regions // n_sets:
        raise InputError(
            f"Cannot plant {n_sets} × {count} regions in {n_regions}; a set needs two or more."
        )
    n_lacking = np.sum([scan.missing.ravel() for scan in base], 0)
    chosen = np.lexsort((rng.random(n_regions), n_lacking))[: n_sets * count]
    return tuple(np.sort(chosen.reshape(n_sets, count)))


def _planter(
    base: Cohort,
    evidence: Evidence,
    sets: tuple[np.ndarray, ...],
    size: float | None,
    rng: np.random.Generator,
) -> Planter:
    if base.scan_kind.has_time:
        return _adding_signals(base, evidence, sets, SIGNAL_SIZE if size is None else size, rng)
    if base.measure == "correlation":
        return _coupling_in_correlations(base, sets, SIGNAL_SIZE if size is None else size)
    return _raising(base, sets, RISE_SIZE if size is None else size)


def _adding_signals(
    base: Cohort,
    evidence: Evidence,
    sets: tuple[np.ndarray, ...],
    size: float,
    rng: np.random.Generator,
) -> Planter:
    def plant(scan: Scan, severities: np.ndarray) -> tuple[np.ndarray, range | None]:
        x, frames = scan.with_gaps, None
        std = scan.array[~scan.censored].std(0)
        for regions, severity in zip(sets, severities, strict=True):
            draw = evidence.present if severity else evidence.absent
            signal = draw(rng, scan.frames, len(regions))
            if signal is not None:
                x[:, regions] += size * (severity or 1) * std[regions] * signal.values
                frames = signal.frames
        return clean_series(x, base.standardized).array, frames

    return plant


def _coupling_in_correlations(base: Cohort, sets: tuple[np.ndarray, ...], size: float) -> Planter:
    """Do to the matrices what a shared signal does: (R + L Lᵀ), scaled to a unit diagonal."""
    kind = cast(Matrix, base.scan_kind)
    first, second = edge_regions(kind.regions)
    membership = np.stack([np.isin(np.arange(kind.regions), regions) for regions in sets], 1)

    def plant(scan: Scan, severities: np.ndarray) -> tuple[np.ndarray, None]:
        loadings = np.where(membership & ~scan.missing[:, None], size * severities, 0)
        added = loadings @ loadings.T
        std = np.sqrt(1 + added.diagonal())
        before = scan.encoded[0, : kind.n_edges]
        after = (before + added[first, second]) / (std[first] * std[second])
        rise = np.zeros(scan.encoded.shape[1], np.float32)
        rise[: kind.n_edges] = after - before
        return with_raised_elements(scan, rise), None

    return plant


def _raising(base: Cohort, sets: tuple[np.ndarray, ...], size: float) -> Planter:
    """Raise a set's values in a map, or the connections among it, by `size` times their spread."""
    kind = base.scan_kind
    if isinstance(kind, Matrix):
        is_raised = np.stack([edges_among(kind, regions) for regions in sets])
    else:
        is_raised = np.stack([np.isin(np.arange(len(base.regions)), regions) for regions in sets])
    rises = np.where(is_raised, size * np.std([scan.encoded[0] for scan in base], 0), 0)

    def plant(scan: Scan, severities: np.ndarray) -> tuple[np.ndarray, None]:
        return with_raised_elements(scan, (severities @ rises).astype(np.float32)), None

    return plant
