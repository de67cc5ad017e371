"""The way in: draw noise, or take real scans, and plant an effect in them."""

from dataclasses import replace

import numpy as np

from counterbold.data.cohort import Cohort, Simulation
from counterbold.data.kinds import KINDS
from counterbold.errors import InputError, require_choice
from counterbold.simulation.causes import DESIGNS, plant_causes
from counterbold.simulation.group_effects import (
    GROUP_EFFECTS,
    GROUP_SIZE,
    blob_maps,
    plant_group_effect,
)
from counterbold.simulation.signals import bold_noise, state_noise
from counterbold.simulation.truth import Truth

EFFECTS = (*GROUP_EFFECTS, *DESIGNS)
NOISES = {"bold": bold_noise, "states": state_noise}


def simulate(
    effect: str = "connectivity",
    *,
    people: int = 200,
    regions: int = 100,
    frames: int = 128,
    planted: int | None = None,
    size: float | None = None,
    noise: str = "bold",
    base: Cohort | None = None,
    shape: tuple[int, int] = (32, 48),
    seed: int = 0,
    kind: str | None = None,
) -> tuple[Cohort, Truth]:
    """Simulate a cohort, half "control" and half "case", with a known difference between them.

    Args:
        effect: The same in all cases: "connectivity" (some regions share a signal), "activation"
            (they follow a block task), "none", or "blob" (2D maps with one raised disc). Or a
            cause of each case's own: "one_of_three", "one_of_three_max", "exactly_one", "graded",
            and for series "lag", "band_power", "changing_coupling" or "burst".
        people: How many, with one scan each.
        regions: Of each scan.
        frames: Of each series.
        planted: How many regions carry the effect. By default a tenth, or for each cause a fifth
            and at most eight.
        size: The effect's standard deviation, relative to the noise's. By default 0.8, or for a
            cause 1.2 (in maps, and in matrices other than correlations, 4).
        noise: "bold" (Gaussian, with networks) or "states" (co-activation patterns).
        base: Real scans of any kind to plant the effect in. Their people get new, random labels.
        shape: The (height, width) of "blob" maps.
        seed: Of everything that is drawn.
        kind: "series" by default, "matrix" for their correlations, or "map" for one frame of each.

    Returns:
        The cohort, and the `Truth` of what was planted. A report on it says that it is simulated.

    Examples:
        >>> cohort, truth = cb.simulate("connectivity", people=20, regions=30)
        >>> cohort.classes, len(truth.regions)
        (['case', 'control'], 3)
        >>> cohort, truth = cb.simulate("one_of_three", people=20, regions=30)
        >>> len(truth.sets), len(truth.causes), truth.feature
        (3, 10, 'connections')
    """
    require_choice("effect", effect, EFFECTS)
    require_choice("noise", noise, NOISES)
    require_choice("kind", kind or "series", KINDS)
    rng = np.random.default_rng(seed)
    group_size = GROUP_SIZE if size is None else size
    if effect == "blob":
        return _marked(*blob_maps(rng, people, shape, group_size), has_real_scans=False)
    has_real_scans = base is not None and (not base.simulation or base.simulation.has_real_scans)
    if base is None:
        base = _as_cohort(NOISES[noise](rng, people, frames, regions), kind or "series")
    elif kind not in (None, base.kind):
        raise InputError(f"The base is of kind {base.kind!r}, and cannot be made {kind!r}.")
    if effect in DESIGNS:
        return _marked(*plant_causes(effect, base, planted, size, rng), has_real_scans)
    return _marked(*plant_group_effect(effect, base, planted, group_size, rng), has_real_scans)


def _marked(cohort: Cohort, truth: Truth, has_real_scans: bool) -> tuple[Cohort, Truth]:
    planted = tuple(cohort.regions[i] for i in truth.regions)
    return replace(cohort, simulation=Simulation(planted, has_real_scans)), truth


def _as_cohort(series: np.ndarray, kind: str) -> Cohort:
    """Make scans of any kind from (people, frames, regions)."""
    ids = [f"sub-{i + 1:03}" for i in range(len(series))]
    if KINDS[kind].has_time:
        return Cohort.from_arrays(series, participants=ids)
    if KINDS[kind].has_activation:
        return Cohort.from_arrays(series[:, 0], participants=ids, kind=kind)
    matrices = [np.corrcoef(x.T) for x in series]
    return Cohort.from_arrays(matrices, participants=ids, kind=kind, measure="correlation")
