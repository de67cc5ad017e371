"""Z-scoring maps within their runs, as is usual for a run's volumes or single-trial betas."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from counterbold.data.columns.roles import Roles
from counterbold.data.scan import Scan
from counterbold.errors import InputError, counted

FEWEST_MAPS = 3  # of a run; two would become 1 and −1 everywhere
ROUNDING = 1e-6  # of an element's mean; a smaller standard deviation is that of a constant


@dataclass(frozen=True)
class ZScored:
    """Reads a map in the units of its run."""

    scan: Scan
    mean: np.ndarray
    precision: np.ndarray  # 1 / SD, or 0 for an element that is constant in the run

    def __call__(self) -> np.ndarray:
        z = (self.scan.array - self.mean) * self.precision
        return np.where(self.scan.valid, z, 0).astype(np.float32)


def z_scored_by_run(scans: Sequence[Scan], roles: Roles) -> list[Scan]:
    """Z-score each element over the maps of its run. Maps that are on disk stay there."""
    scaled = {}
    for run in _runs(scans, roles):
        mean, precision = _moments(run)
        for scan in run:
            read = ZScored(scan, mean, precision)
            source: np.ndarray | Callable[[], np.ndarray] = (
                read if callable(scan.source) else read()
            )
            scaled[scan] = replace(scan, source=source)
    return [scaled[scan] for scan in scans]


def _runs(scans: Sequence[Scan], roles: Roles) -> list[list[Scan]]:
    """Group the maps by run. Where nothing names runs, a person's visit is one."""
    n_maps = Counter(scan.run for scan in scans)
    runs: dict[Hashable, list[Scan]] = defaultdict(list)
    for scan in scans:
        run = scan.run if n_maps[scan.run] > 1 else scan.info.get("run")
        runs[scan.participant, roles.value(scan.info, "visit"), run].append(scan)
    shortest = min(runs.values(), key=len)
    if len(shortest) < FEWEST_MAPS:
        raise InputError(
            f"The run of {shortest[0].name} has {counted(len(shortest), 'map')}, which is too few "
            "to z-score. Leave out --standardize (standardize=), and the maps keep their units."
        )
    return list(runs.values())


def _moments(run: Sequence[Scan]) -> tuple[np.ndarray, np.ndarray]:
    """Give each element's mean and 1 / SD over the maps that have it."""
    count = np.maximum(1, sum(scan.valid for scan in run))
    mean = sum(scan.array.astype(float) for scan in run) / count
    std = np.sqrt(sum(np.square(scan.array - mean) * scan.valid for scan in run) / count)
    return mean, 1 / np.where(std > ROUNDING * np.abs(mean), std, np.inf)
