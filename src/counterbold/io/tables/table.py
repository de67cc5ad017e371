"""A table of text cells with a header, such as participants.tsv."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from counterbold.errors import InputError, counted, did_you_mean, format_names, naming_file
from counterbold.io.tables.data_frames import DataFramePath
from counterbold.io.tables.text import NO_VALUE, find_separator, number, read_lines, split

_NumberedRow = tuple[int, list[str]]  # its line number and its cells


def column_key(name: str) -> str:
    """Return a name without letter case, spaces and punctuation, which tell no columns apart."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Rows of text by column name, and the path that messages name as their source."""

    path: Path
    columns: list[str]
    rows: list[dict[str, str]]

    def find(self, *names: str) -> str | None:
        """Return the column with the first of these names that the table has, however spelt."""
        for name in names:
            if self.columns.count(name) == 1:
                return name
            matches = [column for column in self.columns if column_key(column) == column_key(name)]
            if len(matches) > 1:
                raise InputError(f"{self.path} has several columns called {name!r}.")
            if matches:
                return matches[0]
        return None

    def column(self, *names: str) -> str:
        """Like `find`, but raise an InputError if the table has none of these columns."""
        column = self.find(*names)
        if column is None:
            available = format_names(filter(None, self.columns), 12)
            raise InputError(
                f"{self.path} has no column {names[0]!r}; it has {available}."
                + did_you_mean(names[0], self.columns)
            )
        return column

    def cells(self, column: str) -> list[str]:
        """Return a column's cells, from top to bottom."""
        return [row[column] for row in self.rows]

    def with_blanks(self) -> "Table":
        """Return a copy in which cells such as n/a and NaN are empty."""
        rows = [
            {column: "" if cell.lower() in NO_VALUE else cell for column, cell in row.items()}
            for row in self.rows
        ]
        return Table(self.path, self.columns, rows)


def read_table(
    path: Path, default_header: Sequence[str] = (), expected: Collection[str] = ()
) -> Table:
    """Read a table as `read_verbatim` does, but with cells such as n/a left empty."""
    return read_verbatim(path, default_header, expected).with_blanks()


def read_verbatim(
    path: Path, default_header: Sequence[str] = (), expected: Collection[str] = ()
) -> Table:
    """Read a text file, spreadsheet or data frame, with every cell as it is written.

    Args:
        path: The file, or a `DataFramePath`.
        default_header: The columns of a table that starts with a number in place of a header.
        expected: Column names that tell the header from a line of group names above it.
    """
    rows = list(enumerate(path.cells(), 1)) if isinstance(path, DataFramePath) else _read_rows(path)
    if len(rows) < 2:
        raise InputError(f"{path} has no rows under a header.")
    _, first_row = rows[0]
    if default_header and first_row[0].isdigit():
        unnamed = [""] * (len(first_row) - len(default_header))
        rows.insert(0, (0, [*default_header, *unnamed]))
    header_index = _find_header([cells for _, cells in rows], expected)
    _, header = rows[header_index]
    return _build_table(path, header, rows[header_index + 1 :])


def _read_rows(path: Path) -> list[_NumberedRow]:
    with naming_file(path):
        lines = [(n, text) for n, text in read_lines(path) if text.partition(" ")[0] != "#"]
    separator = find_separator(lines) if lines else None
    return [(line_number, split(text, separator)) for line_number, text in lines]


def _find_header(rows: list[list[str]], expected: Collection[str]) -> int:
    """Return the index of the first row that is about as wide as most, since titles stop short.

    One of the next two rows takes over if it has more of the expected names.
    """
    widths = [max((i for i, cell in enumerate(cells, 1) if cell), default=0) for cells in rows]
    usual_width = Counter(widths).most_common(1)[0][0]
    least_width = max(usual_width - 1, min(usual_width, 2))
    start = next(i for i, width in enumerate(widths) if width >= least_width)
    expected_keys = set(map(column_key, expected))

    def score(index: int) -> tuple[int, int]:
        names = {column_key(cell) for cell in rows[index] if number(cell) is None}
        n_expected = len(names & expected_keys)
        return (n_expected, len(names)) if n_expected else (0, 0)

    return max(range(start, min(start + 3, len(rows))), key=score)


def _build_table(path: Path, columns: list[str], body: list[_NumberedRow]) -> Table:
    is_one_name_short = {len(cells) for _, cells in body} == {len(columns) + 1}
    if is_one_name_short and body[0][1][-1]:
        columns = ["", *columns]  # R leaves out the corner above row names
    rows = []
    for line_number, cells in body:
        if any(cells[len(columns) :]):
            raise InputError(
                f"{path}, line {line_number}: {counted(len(cells), 'value')} under "
                f"{counted(len(columns), 'column name')}."
            )
        if cells != columns:  # joined files repeat their header
            rows.append(dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False)))
    return Table(path, columns, rows)
