"""All the families of features that a set of scans has."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.data.kinds.series import Series
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.data.task import Contrast
from counterbold.features import FAMILIES
from counterbold.features.activation import have_activation
from counterbold.features.axes import FeatureAxes
from counterbold.features.family import Family
from counterbold.features.networks import Networks

SCALE_SCANS = 40


class FeatureSet(FeatureAxes):
    """The families on one set of axes, by name: `features["connections"].measure(scan)`."""

    @classmethod
    def of(
        cls,
        explanations: Sequence[Explanation],
        networks: Sequence[str | None] = (),
        contrast: Contrast = (),
    ) -> "FeatureSet":
        """Lay the features out for the explanations' original scans."""
        return cls.of_scans([e.before for e in explanations], networks, contrast)

    @classmethod
    def of_scans(
        cls, scans: Sequence[Scan], networks: Sequence[str | None], contrast: Contrast
    ) -> "FeatureSet":
        """Lay the features out for these scans, with time courses as long as the longest."""
        if not scans:
            return cls(Series(), 0, 0, networks, contrast)
        kind = scans[0].kind
        frames = max(scan.frames for scan in scans)
        block_means = kind.has_time and not contrast and have_activation(scans)
        scales = _relative_scales(scans) if kind.has_bounds else None
        return cls(kind, scans[0].missing.size, frames, networks, contrast, block_means, scales)

    @cached_property
    def families(self) -> dict[str, Family]:
        """Those that this kind of scan has."""
        return {
            name: family(self) for name, family in FAMILIES.items() if family.applies_to(self.kind)
        }

    def __getitem__(self, name: str) -> Family:
        return self.families[name]

    @property
    def main_family(self) -> Family:
        """The connections, if the scans have any, and else the activation."""
        return self["connections" if self.kind.has_connections else "activation"]

    @property
    def has_activation(self) -> bool:
        """Whether activation means anything here, which it does not in z-scored rest."""
        if self.kind.has_time:
            return bool(self.contrast) or self.block_means
        return self.kind.has_activation

    def changes(self, name: str, explanation: Explanation) -> dict[str, np.ndarray]:
        """Measure how an edit changes a family, and any others that come from the same work.

        The connections also give "networks", and "coupling": each region's mean connection.
        """
        if not self.kind.has_connections or name not in ("connections", "coupling", "networks"):
            return {name: self._change(name, explanation)}
        connections = self._change("connections", explanation)
        changes = {
            "connections": connections,
            "coupling": self["connections"].by_region(connections),
        }
        if self.network_names:
            changes["networks"] = cast(Networks, self["networks"]).pool(connections)
        return changes

    def _change(self, name: str, explanation: Explanation) -> np.ndarray:
        return self[name].change(explanation.before, explanation.after)


def _relative_scales(scans: Sequence[Scan]) -> np.ndarray:
    """Estimate each element's unit from a sample of scans, with a mean of 1."""
    mean = np.mean([scan.encoded[0] for scan in subsample(scans, SCALE_SCANS)], 0)
    scales = scans[0].kind.relative_scales(mean)
    return scales / scales.mean()
