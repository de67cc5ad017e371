"""The outcome of the analyses as plain data, to store and to draw."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from counterbold import store
from counterbold.data.explanation import Explanation
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.scan import Scan
from counterbold.errors import require_choice
from counterbold.evaluation.analyses import Analyses

TABLES = (
    "confusion",
    "counterfactual_confusion",
    "class_transfer",
    "percentile_test",
    "difference_of_averages",
    "injection_test",
    "loss_curves",
)
NEED_ONE_SHAPE = ("difference_of_averages", "injection_test")


class Picture(NamedTuple):
    """A row of panels, each of which shows a scan or a change."""

    titles: list[str]
    arrays: np.ndarray  # (panels, ...), with NaN where nothing was measured


@dataclass
class Findings:
    """The tables and pictures of the analyses that were run, by name."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)

    def add(self, analyses: Analyses, only: Collection[str] | None = None) -> "Findings":
        """Run the analyses that are named, or all that suit the data."""
        possible = [name for name in NAMES if analyses.have_one_shape or name not in NEED_ONE_SHAPE]
        for name in only or possible:
            require_choice("analysis", name, NAMES)
            if name in TABLES:
                self.tables[name] = getattr(analyses, name)()
            elif picture := PICTURES[name](analyses):
                self.pictures[name] = picture
        return self

    def for_sharing(self) -> "Findings":
        """Copy it without the scans' names, and without the pictures, which show single scans."""
        tables = self.tables.items()
        return Findings(
            {name: table.drop(columns="scan", errors="ignore") for name, table in tables}
        )

    def save(self, path: Path) -> None:
        tables = {name: table.to_dict("split", index=False) for name, table in self.tables.items()}
        titles = {name: picture.titles for name, picture in self.pictures.items()}
        arrays = {name: picture.arrays for name, picture in self.pictures.items()}
        record = store.Record.of_arrays({"tables": tables, "titles": titles}, arrays)
        store.save(path, "findings", record)

    @classmethod
    def load(cls, path: Path) -> "Findings":
        record = store.load(path, "findings")
        tables = {name: pd.DataFrame(**rows) for name, rows in record.settings["tables"].items()}
        titles = record.settings["titles"]
        return cls(tables, {name: Picture(titles[name], x) for name, x in record.arrays.items()})


def as_drawn(scan: Scan, array: np.ndarray) -> np.ndarray:
    """Put NaN in the gaps of an array like the scan's. A matrix of any form becomes square."""
    kind = scan.kind
    if not isinstance(kind, Matrix):
        return np.where(scan.valid, array, np.nan)
    return np.where(kind.square(scan.valid), kind.square(array), np.nan)


def _picture(scan: Scan, panels: dict[str, np.ndarray]) -> Picture:
    return Picture(list(panels), np.stack([as_drawn(scan, array) for array in panels.values()]))


def _panels(e: Explanation) -> dict[str, np.ndarray]:
    return {
        f"{e.scan}: {e.label}, taken for {e.predicted}": e.original,
        f"Sent to {e.target}; taken for {e.predicted_after}": e.counterfactual,
        "Δ Counterfactual − original": e.difference,
    }


def _why_not(analyses: Analyses) -> Picture | None:
    return next((_picture(e.before, _panels(e)) for e in analyses.why_not()), None)


def _why_wrong(analyses: Analyses) -> Picture | None:
    e = next(iter(analyses.why_wrong()), None)
    if e is None:
        return None
    panels = _panels(e)
    if analyses.have_one_shape:
        class_mean = analyses.class_means[e.fold][str(e.label)]
        panels["Δ Class mean − original"] = e.kind.difference(class_mean, e.original)
    return _picture(e.before, panels)


def _exaggeration(analyses: Analyses) -> Picture:
    x = [iterate[0].array for iterate in analyses.exaggerate(analyses.test[:1])]
    scan = analyses.test[0]
    panels = {f"{scan.name}: {scan.label}": x[0]} | {f"Iteration {n}": x[n] for n in (1, 3, 5, 8)}
    texture = scan.kind.difference(x[8], x[3])
    return _picture(scan, panels | {"Δ Texture: iteration 8 − 3": texture})


PICTURES: dict[str, Callable[[Analyses], Picture | None]] = {
    "why_not": _why_not,
    "why_wrong": _why_wrong,
    "exaggeration": _exaggeration,
}
NAMES = (*TABLES, *PICTURES)
