"""A table of text cells with a header, such as participants.tsv."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from counterbold.errors import InputError, format_names, naming_file
from counterbold.io.tables.text import NO_VALUE, find_separator, number, read_lines, split


def column_key(name: str) -> str:
    """Letter case, spaces and punctuation do not tell columns apart."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[dict[str, str]]  # cells without a value are empty

    def find(self, *names: str) -> str | None:
        """The column called by the first of these names that there is."""
        for name in names:
            alike = [column for column in self.columns if column_key(column) == column_key(name)]
            if self.columns.count(name) == 1 or len(alike) == 1:
                return name if name in alike else alike[0]
            if alike:
                raise InputError(f"{self.path} has several columns called {name!r}.")
        return None

    def column(self, *names: str) -> str:
        if (found := self.find(*names)) is None:
            known = format_names(filter(None, self.columns), 12)
            raise InputError(f"{self.path} has no column {names[0]!r}; it has {known}.")
        return found

    def cells(self, column: str) -> list[str]:
        return [row[column] for row in self.rows]

    def with_blanks(self) -> "Table":
        rows = [
            {column: "" if cell.lower() in NO_VALUE else cell for column, cell in row.items()}
            for row in self.rows
        ]
        return Table(self.path, self.columns, rows)


def read_table(
    path: Path, default_header: Sequence[str] = (), expected: Collection[str] = ()
) -> Table:
    """As `read_verbatim`, but cells such as n/a are empty."""
    return read_verbatim(path, default_header, expected).with_blanks()


def read_verbatim(
    path: Path, default_header: Sequence[str] = (), expected: Collection[str] = ()
) -> Table:
    """default_header: the columns of a table that starts with a number in place of a header.

    expected: names by which to tell the header from a line of group names above it.
    """
    with naming_file(path):
        lines = [line for line in read_lines(path) if line[1].partition(" ")[0] != "#"]
    if len(lines) < 2:
        raise InputError(f"{path} has no rows under a header.")
    separator = find_separator(lines)
    cells = [(at, split(text, separator)) for at, text in lines]
    if default_header and cells[0][1][0].isdigit():
        cells.insert(0, (0, [*default_header, *[""] * (len(cells[0][1]) - len(default_header))]))
    return _from_cells(path, cells[_header_place([row for _, row in cells], expected) :])


def _header_place(rows: list[list[str]], expected: Collection[str]) -> int:
    """The first line that reaches as far right as most rows do, for titles stop short.

    A line of words just below takes over if it is a better header.
    """
    reach = [max((i for i, cell in enumerate(cells, 1) if cell), default=0) for cells in rows]
    usual = Counter(reach).most_common(1)[0][0]
    start = next(i for i, width in enumerate(reach) if width >= max(usual - 1, min(usual, 2)))
    wanted = set(map(column_key, expected))

    def merit(place: int) -> tuple[int, int]:
        names = {column_key(cell) for cell in rows[place] if number(cell) is None}
        return len(names & wanted), len(names) if names & wanted else 0

    return max(range(start, min(start + 3, len(rows))), key=merit)


def _from_cells(path: Path, lines: list[tuple[int, list[str]]]) -> Table:
    columns, body = lines[0][1], lines[1:]
    if body and all(len(cells) == len(columns) + 1 for _, cells in body) and body[0][1][-1]:
        columns = ["", *columns]  # R leaves out the corner above row names
    rows = []
    for at, cells in body:
        if any(cells[len(columns) :]):
            raise InputError(
                f"{path}, line {at}: {len(cells)} values under {len(columns)} column names."
            )
        if cells != columns:
            rows.append(dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False)))
    return Table(path, columns, rows)
