"""Columns of the participants table, as the numbers that a model takes beside each scan."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from counterbold.data.columns.spellings import exact_number, label_key, usual_spellings
from counterbold.data.scan import Scan
from counterbold.errors import InputError, did_you_mean, format_names, split_names

# Names, or names with the levels of each text column in order; None leaves them to be learnt.
GivenCovariates = str | Iterable[str] | Mapping[str, Iterable[object] | None] | None
Cells = Mapping[str, str]  # one scan's, by the column's name in lower case


class Covariates:
    """The columns that a model takes. A number stays as it is, and text is its level's position."""

    def __init__(self, given: GivenCovariates = None) -> None:
        listed = given if given is None or isinstance(given, str) else [*map(str, given)]
        self.names = [name.lower() for name in split_names(listed)]
        if len(set(self.names)) < len(self.names):
            raise InputError(f"The covariates name a column twice: {format_names(self.names)}.")
        self.given_levels: dict[str, list[str]] = {}
        if isinstance(given, Mapping):
            for name, levels in zip(self.names, given.values(), strict=True):
                if levels is not None:
                    texts = levels if isinstance(levels, str) else [*map(str, levels)]
                    self.given_levels[name] = split_names(texts)
        self.levels = dict(self.given_levels)  # empty for a column of numbers

    def __bool__(self) -> bool:
        return bool(self.names)

    def cells(self, scan: Scan) -> dict[str, str]:
        """Read a scan's covariates as they are written, refusing a scan that lacks one."""
        for name in self.names:
            if not scan.info.get(name):
                columns = format_names(sorted(scan.info), 12) or "none"
                raise InputError(
                    f"{scan.name} has no value for the model's covariate {name!r} (it has: "
                    f"{columns}). Give one in the participants table or info=, or leave it out."
                    + did_you_mean(name, scan.info)
                )
        return {name: scan.info[name] for name in self.names}

    def learn(self, scans: Sequence[Scan], add_levels: bool = False) -> None:
        """Settle the coding of each column that has none. add_levels: also extend learnt ones."""
        rows = [self.cells(scan) for scan in scans]
        for name in self.names:
            is_open = name not in self.levels or (add_levels and self.levels[name])
            if is_open and name not in self.given_levels:
                earlier = self.levels.get(name, [])
                self.levels[name] = _levels_of(name, [*earlier, *(row[name] for row in rows)])

    def restore(self, levels: dict[str, list[str]]) -> None:
        """Take up a stored coding. Levels that the user gave come first."""
        stored = {name: levels[name] for name in self.names if name in levels}
        self.levels |= stored | self.given_levels

    def of_scans(self, scans: Sequence[Scan]) -> Tensor:
        """Code the scans' covariates, giving (scans, k)."""
        self.learn(scans)
        return self.coded([(scan.name, self.cells(scan)) for scan in scans])

    def coded(self, rows: Sequence[tuple[str, Cells]]) -> Tensor:
        """Code rows, each with the name that errors call it, giving (rows, k) in float64."""
        numbers = [[self._number(who, name, row[name]) for name in self.names] for who, row in rows]
        return torch.tensor(numbers, dtype=torch.float64).view(len(rows), len(self.names))

    def examples(self, scans: Sequence[Scan], count: int) -> list[dict[str, str]]:
        """Make up rows from evenly spaced quantiles of each column."""
        values = self.of_scans(scans)
        places = ((torch.arange(count) + 0.5) * len(scans) / count).long()
        rows: list[dict[str, str]] = [{} for _ in range(count)]
        for column, name in enumerate(self.names):
            chosen = values[:, column].argsort(stable=True)[places].roll(column)
            for row, position in zip(rows, chosen.tolist(), strict=True):
                row[name] = scans[position].info[name]
        return rows

    def _number(self, who: str, name: str, cell: str) -> float:
        levels = self.levels.get(name)
        advice = f"give all its levels in order, as in covariates={{{name!r}: [...]}}"
        if not levels:
            number = exact_number(cell)
            if number is None:
                raise InputError(
                    f"{who} has {cell!r} for the covariate {name!r}, which holds numbers. "
                    f"Correct it or, if the column is text, {advice}."
                )
            return float(number)
        if cell in levels:
            return levels.index(cell)
        alike = [i for i, level in enumerate(levels) if label_key(level) == label_key(cell)]
        if len(alike) != 1:
            raise InputError(
                f"{who} has {cell!r} for the covariate {name!r}, whose levels are "
                f"{format_names(levels, 20)}. Correct it, or {advice}."
            )
        return alike[0]


def _levels_of(name: str, cells: Sequence[str]) -> list[str]:
    """Sort a text column's levels, each in one spelling. A column of mostly numbers has none."""
    if 2 * sum(exact_number(cell) is not None for cell in cells) > len(cells):
        return []
    levels = sorted(set(usual_spellings(cells).values()))
    if len(levels) == 1:
        raise InputError(
            f"The covariate {name!r} is {levels[0]!r} in all these scans, so they do not show how "
            f"it is coded. Give its levels in order, as in covariates={{{name!r}: [...]}}."
        )
    return levels
