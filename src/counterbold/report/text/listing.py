"""A finding's regions, clusters and connections for a paper: anatomy, place, effect and p."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from counterbold.data.brain.places import place_names
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.errors import counted
from counterbold.report.directions import Pool, rows_of
from counterbold.report.leading import Change
from counterbold.report.text.finding import Finding
from counterbold.stats.summary import Summary


@dataclass(frozen=True)
class Listing:
    """Writes rows of the summary's tables as phrases. Each method gives at most `most`."""

    summary: Summary
    finding: Finding

    @cached_property
    def pool(self) -> Pool:
        """The finding's directions."""
        return Pool(self.summary, self.finding.directions)

    def regions(self, change: Change, most: int) -> list[str]:
        """List a change's regions, with their activation or else the size of their change."""
        regions = change.regions
        if change.is_significant:
            regions = tuple(region for region in regions if self.finding.significant[region])
        return [self._named(region, self._of_region(region)) for region in regions[:most]]

    def clusters(self, most: int) -> list[str]:
        """List the largest clusters by their peaks. Pooled directions have none in common."""
        if self.finding.measure != "activation" or len(self.finding.directions) > 1:
            return []
        phrases = []
        for row in rows_of(self.summary.clusters, self.finding.direction)[:most].to_dict("records"):
            peak = int(row["peak_region"]) - 1
            extent = counted(row["n_voxels"], "voxel")
            if not row["n_voxels"]:
                extent = counted(row["n_vertices"], "vertex", "vertices")
            phrases.append(self._named(peak, f"{extent}; {self._of_region(peak)}"))
        return phrases

    def significant_connections(self, most: int) -> list[str]:
        """List those that changed most."""
        edges = np.flatnonzero(self.pool.significant_connections)
        sizes = np.abs(self.pool.effect("connections")[edges])
        return [self._connection(edge) for edge in edges[np.argsort(-sizes)][:most]]

    def connections(self, change: Change, most: int) -> list[str]:
        """List a change's leading connections, whether they are significant or not."""
        phrases = []
        for pair in change.connections[:most]:
            first, second = edge_regions(len(self.summary.names))
            edge = np.argmax((first == pair.first) & (second == pair.second))
            phrases.append(self._connection(int(edge)))
        return phrases

    def _connection(self, edge: int) -> str:
        first, second = (self._named(ends[edge]) for ends in edge_regions(len(self.summary.names)))
        sign = self.pool.effect("connections")[edge]
        numbers = self._numbers(self.pool.connections, edge, self.summary.unit, sign)
        return f"between {first} and {second}, by {numbers}"

    def _of_region(self, region: int) -> str:
        finding = self.finding
        activation = partial(self.pool.regions, "activation")
        if finding.measure == "activation":
            is_significant = activation("significant")[:, region].any()
            is_only_in_spread = finding.significant[region] and not is_significant
            if not is_only_in_spread:
                return self._numbers(activation, region, finding.unit, finding.effect[region])
        if finding.tested_measure == "connectivity":
            coupling = partial(self.pool.regions, "connectivity")
            if coupling("significant")[:, region].any() or not finding.significant[region]:
                mean = self.pool.effect("coupling")[region]
                numbers = self._numbers(coupling, region, self.summary.unit, mean)
                return f"mean change in its connections {numbers}"
        magnitude = partial(self.pool.regions, "magnitude")
        numbers = self._numbers(magnitude, region, "SD", 1, "for the evidence there, corrected p")
        return f"root mean square change {numbers}"

    def _numbers(
        self,
        column: Callable[[str], np.ndarray],
        row: int,
        unit: str,
        sign: float,
        p_name: str = "corrected p",
    ) -> str:
        """Of pooled directions, they are those of the commonest that is significant this way."""
        has_sign = column("effect")[:, row] * sign > 0
        best = int(np.argmax(has_sign.astype(int) + (has_sign & column("significant")[:, row])))
        effect, low, high, p = (
            column(name)[best, row] for name in ("effect", "ci_low", "ci_high", "p_corrected")
        )
        text = with_interval(effect, low, high, unit, enclose=False)
        if np.isfinite(p):
            text += f", {p_name} = {p:.2g}"
        if len(self.pool.directions) > 1:
            people = counted(int(column("n_people")[best, row]), "person", "people")
            text += f", in the {people} from “{self.pool.directions[best][0]}”"
        return text

    def _named(self, element: int, numbers: str = "") -> str:
        """Such as "the right thalamus (region 18; MNI 12, -20, 10)", and then any numbers."""
        anatomy, place = self.summary.anatomy, self.summary.places.iloc[element]
        name = f"region {place.region}" if place.region.isdigit() else place.region
        notes = []
        if pd.notna(place.x):
            notes.append(with_minus(f"MNI {place.x:z.0f}, {place.y:z.0f}, {place.z:z.0f}"))
        if pd.notna(place.anatomy):
            notes = notes if anatomy.is_dense else [name, *notes]
            name = f"the {place.anatomy}".replace("the near ", "a place near the ")
        elif anatomy.is_dense:
            name, notes = place_names([place.region], anatomy)[0], []
        return _with_notes(name, [*notes, numbers])


def with_interval(
    value: float, low: float, high: float, unit: str | None = None, enclose: bool = True
) -> str:
    """Write a value to two or three digits, and its 95% interval to as many decimals."""
    decimals = decimals_for(value)
    text = f"{with_minus(f'{value:.{decimals}f}')} {unit or ''}".strip()
    if not np.isfinite(low):
        return text
    interval = with_minus(f"95% CI {low:.{decimals}f} to {high:.{decimals}f}")
    return f"{text} ({interval})" if enclose else f"{text}, {interval}"


def with_minus(numbers: str) -> str:
    """Set the signs in a text of numbers as minus signs, and not as hyphens."""
    return numbers.replace("-", "−")


def decimals_for(value: float) -> int:
    """Count the decimals that give a value two digits or, from 1 upwards, three."""
    exponent = math.floor(math.log10(abs(value))) if math.isfinite(value) and value else 0
    return 1 - exponent if exponent < 0 else max(0, 2 - exponent)


def _with_notes(name: str, notes: Sequence[str]) -> str:
    text = "; ".join(filter(None, notes))
    return f"{name} ({text})" if text else name
