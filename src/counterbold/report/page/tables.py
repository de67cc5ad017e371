"""Tables that a page sorts, filters and downloads. `scripts/tables.js` does that."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from counterbold.report.page.packing import numbers

DIGITS = 5  # so that rounding again to three seldom differs from rounding once
FIRST_ROWS = 10  # which a page holds as HTML too, for a reader without scripts

ColumnKind = Literal["text", "number", "share", "p", "flag", "region"]


class Cell(NamedTuple):
    """A cell as a reader sees it."""

    text: str
    interval: str = ""
    link: str = ""
    is_numeric: bool = False


@dataclass
class Column:
    """A heading and its values. A "share" is shown in per cent, and a "region" is a position."""

    heading: str
    values: Any  # a sequence or an array
    kind: ColumnKind = "number"
    low: ArrayLike | None = None  # the ends of a 95% interval
    high: ArrayLike | None = None
    links: Sequence[str] | None = None
    key: str = ""  # by which a chart finds it
    is_shown: bool = True  # or else it is only downloaded

    def __post_init__(self) -> None:
        if self.is_numeric:
            self.values = np.asarray(self.values, float)
        elif self.kind == "text":
            self.values = [None if pd.isna(text) else str(text) for text in self.values]
        else:
            self.values = np.asarray(self.values, int)

    @property
    def is_numeric(self) -> bool:
        """Whether its values are measurements."""
        return self.kind in ("number", "share", "p")

    @property
    def is_empty(self) -> bool:
        """Whether no row has a value."""
        if self.is_numeric:
            return bool(np.isnan(self.values).all())
        return self.kind == "text" and not any(self.values)

    def cell(self, row: int, labels: Sequence[str]) -> Cell:
        """Write one cell. labels: of all the regions."""
        value = self.values[row]
        if self.kind == "region":
            return Cell(labels[value], link=f"#region={value}")
        if self.kind == "flag":
            return Cell("yes" if value else "no")
        if self.kind == "text":
            return Cell("–" if value is None else value, link=self.links[row] if self.links else "")
        write = {"share": format_share, "p": format_p}.get(self.kind, format_number)
        interval = ""
        if self.low is not None:
            low, high = (np.asarray(end, float)[row] for end in (self.low, self.high))
            interval = f"{write(low)} to {write(high)}" if math.isfinite(low) else ""
        return Cell(write(value), interval, is_numeric=True)

    def to_json(self) -> dict[str, Any]:
        """Give what the page's script reads."""
        data = {name: getattr(self, name) for name in ("heading", "kind", "key", "is_shown")}
        if self.is_numeric:
            data["values"] = numbers(self.values, DIGITS)
        else:
            data["values"] = self.values if self.kind == "text" else self.values.tolist()
        if self.low is not None and self.high is not None:
            data |= {"low": numbers(self.low, DIGITS), "high": numbers(self.high, DIGITS)}
        if self.links:
            data["links"] = list(self.links)
        return data


@dataclass
class Table:
    """A titled table. Columns without any value are left out."""

    title: str
    columns: list[Column]
    note: str = ""
    is_whole: bool = False  # shown at once, and not a page at a time

    def __post_init__(self) -> None:
        self.columns = [column for column in self.columns if column.key or not column.is_empty]

    @classmethod
    def of_frame(
        cls, title: str, frame: pd.DataFrame, note: str = "", is_whole: bool = False
    ) -> "Table":
        """Show a data frame under its own headings."""
        columns = [Column(str(name), values, _kind_of(values)) for name, values in frame.items()]
        return cls(title, columns, note, is_whole)

    def __len__(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    @property
    def shown_columns(self) -> list[Column]:
        """Those that are not only downloaded."""
        return [column for column in self.columns if column.is_shown]

    @property
    def n_first_rows(self) -> int:
        """How many rows the page holds as HTML."""
        return len(self) if self.is_whole else min(len(self), FIRST_ROWS)

    def first_rows(self, labels: Sequence[str]) -> Iterator[list[Cell]]:
        """Write the cells of the rows that the page holds as HTML."""
        columns = self.shown_columns
        for row in range(self.n_first_rows):
            yield [column.cell(row, labels) for column in columns]

    def to_json(self) -> dict[str, Any]:
        """Give what the page's script reads."""
        return {"columns": [column.to_json() for column in self.columns], "is_whole": self.is_whole}


def _kind_of(values: pd.Series) -> ColumnKind:
    if pd.api.types.is_bool_dtype(values):
        return "flag"
    return "number" if pd.api.types.is_numeric_dtype(values) else "text"


def estimate_column(heading: str, rows: pd.DataFrame, key: str = "") -> Column:
    """Show the mean change in rows of a summary's table, with its interval."""
    low, high = rows.ci_low.to_numpy(float), rows.ci_high.to_numpy(float)
    return Column(heading, rows.effect, low=low, high=high, key=key)


def significance_columns(rows: pd.DataFrame) -> list[Column]:
    """Show the outcome of the permutation tests in rows of a summary's table, if they were run."""
    if rows.p_corrected.isna().all():
        return []
    return [
        Column("Corrected p", rows.p_corrected, "p"),
        Column("Significant", rows.significant, "flag", key="significant"),
    ]


def format_number(value: float) -> str:
    """Write three significant digits, or a whole number from 100. A gap becomes a dash."""
    if not math.isfinite(value):
        return "–"
    is_whole = abs(value) >= 99.95 or value == round(value)
    text = f"{value:z.0f}" if is_whole else f"{value:#.3g}"
    return text.replace("-", "−", 1) if value < 0 else text


def format_p(value: float) -> str:
    """Write a p value to three digits, without the zeros that would overstate its precision."""
    return f"{value:.3g}" if math.isfinite(value) else "–"


def format_share(value: float) -> str:
    """Write a share in per cent. A gap becomes a dash."""
    return f"{value:z.0%}".replace("-", "−") if math.isfinite(value) else "–"
