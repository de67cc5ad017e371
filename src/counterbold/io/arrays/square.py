"""Reading a table that holds one connectivity matrix, or one triangle of it.

The reader of series would drop a matrix's empty rows, and columns that rise like an index.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from counterbold.io.arrays.connectivity import FEWEST_NODES, holds_matrices
from counterbold.io.arrays.delimited import (
    COMMENT,
    parse_plain_numbers,
    refuse_ambiguous_commas,
)
from counterbold.io.arrays.metadata_columns import Matrix, are_labels
from counterbold.io.tables.text import Line, find_separator, is_filled, number, split

MOST_TITLE_LINES = 8
NO_DIAGONAL = "A triangle whose outer entries vary is taken to lack the diagonal."


class _Grid(NamedTuple):
    values: np.ndarray  # (rows, columns)
    columns: list[str] | None
    rows: list[str] | None
    is_ragged: bool = False


def read_square(lines: list[Line], is_sheet: bool) -> Matrix | None:
    """Return the matrix that the lines hold, or None if they hold something else."""
    filled = [line for line in lines if is_filled(line[1])]
    if len(filled) < FEWEST_NODES - 1:
        return None
    separator = find_separator(filled)
    texts = [text for _, text in lines if text.strip(" \x1a")]
    header, body = _split_off_header(texts, separator)
    width = max((len(split(text, separator)) for text in body[:2] + body[-2:]), default=0)
    n_filled = sum(map(is_filled, body))
    if not n_filled - 2 <= width <= len(body) + 2:
        return None
    grid = _parse(header, body, separator)
    if grid is None:
        return None
    grid = _take_numbers_as_names(_without_padding(grid))
    may_lack_diagonal = grid.is_ragged or is_sheet  # a sheet starts at its first filled cell
    notes = []
    if may_lack_diagonal and _lacks_diagonal(grid):
        grid = _add_diagonal(grid)
        notes.append(NO_DIAGONAL)
    return _as_matrix(grid, notes)


def _split_off_header(
    texts: list[str], separator: str | None
) -> tuple[list[str] | None, list[str]]:
    """Return the regions' names above the numbers, and the lines below them and below titles."""
    header = None
    start = 0
    for i, text in enumerate(texts[:MOST_TITLE_LINES]):
        cells = split(text.removeprefix("# "), separator)
        is_word = [number(cell) is None for cell in cells[:8] if cell]
        is_comment = bool(COMMENT.match(text))
        is_title = is_word == [True] or is_comment  # below a header, it is a row without values
        if len(is_word) > 1 and (is_word[1] or is_comment):
            if header is None or len(set(cells)) >= len(set(header)):
                header = [cell.lstrip("#").strip() for cell in cells]
            start = i + 1
        elif is_title and (header is None or len(header) < len(texts) / 2):
            start = i + 1
        elif is_word:
            break
    body = [text for text in texts[start:] if not COMMENT.match(text)]
    if header and len(header) < sum(map(is_filled, body)) / 2:  # a title of a few words
        header = None
    return header, body


def _parse(header: list[str] | None, body: list[str], separator: str | None) -> _Grid | None:
    """Parse the numbers beside any names of rows. A word in the corner is allowed."""
    halves = [_split_off_first_cell(text, separator) for text in body]
    first_cells = [first for first, _ in halves]
    row_names = None
    if sum(number(cell) is None for cell in first_cells) > len(body) / 2:
        row_names = [first for first, _ in halves if first]
        body = [rest for first, rest in halves if first]
        if not first_cells[0] and is_filled(halves[0][1]):  # a header of numbers
            header = split(halves[0][1], separator)
    elif number(first_cells[0]) is None:
        if not are_labels(np.array([number(cell) for cell in first_cells[1:]], float)):
            return None
        body = [f"nan{separator or ' '}{halves[0][1]}", *body[1:]]
    with suppress(ValueError):
        return _Grid(parse_plain_numbers(body, separator), header, row_names)
    rows = [split(text, separator) for text in body]
    numbers = [list(map(number, row)) for row in rows]
    if any(None in row for row in numbers):
        return None
    refuse_ambiguous_commas([cell for row in rows for cell in row])
    lengths = np.array([len(row) for row in rows])
    steps = set(np.diff(lengths[-FEWEST_NODES - 1 : -1] if row_names else lengths[1:]).tolist())
    is_ragged = steps in ({1}, {-1})
    if not is_ragged and np.ptp(lengths) > 1:
        return None
    values = np.full((len(rows), lengths.max()), np.nan)
    for target, row in zip(values, numbers, strict=True):
        start = len(target) - len(row) if steps == {-1} else 0
        target[start : start + len(row)] = row
    return _Grid(values, header, row_names, is_ragged)


def _split_off_first_cell(text: str, separator: str | None) -> tuple[str, str]:
    if text.lstrip().startswith('"'):
        name, _, rest = text.lstrip()[1:].partition('"')
        return name, rest.removeprefix(separator or "")
    first, *others = text.split(separator, 1) or [""]
    return first.strip(), "".join(others)


def _without_padding(grid: _Grid) -> _Grid:
    """Drop empty rows and an empty last column, unless the matrix needs them to be square."""
    values = grid.values
    is_empty = np.isnan(values).all(1)
    if len(values) > values.shape[1] + 1 and not grid.rows:
        values = values[~is_empty]
    elif len(values) == values.shape[1] + 1 and is_empty.sum() == 1 and not grid.rows:
        has_empty_column = np.isnan(values[1:]).all(0).any()
        values = values if has_empty_column else values[~is_empty]
    if values.shape[1] > len(values) and np.isnan(values[:, -1]).all():
        values = values[:, :-1]
    columns = grid.columns
    while columns and not columns[-1]:
        columns = columns[:-1]
    return grid._replace(values=values, columns=columns)


def _take_numbers_as_names(grid: _Grid) -> _Grid:
    """Move a first row and a first column of labels, such as 0, 1, 2, out of the values."""
    values, columns, rows = grid.values, grid.columns, grid.rows
    height, width = values.shape
    if min(height, width) < 2:
        return grid
    if height == width and not (columns or rows) and _has_label_border(values):
        border = _as_names(values[0, 1:]), _as_names(values[1:, 0])
        return _Grid(values[1:, 1:], *border, grid.is_ragged)
    if height == width + 1 and are_labels(values[0]):
        return _Grid(values[1:], columns or _as_names(values[0]), rows and rows[1:], grid.is_ragged)
    if width == height + 1 and are_labels(values[:, 0]):
        return _Grid(values[:, 1:], columns, rows or _as_names(values[:, 0]), grid.is_ragged)
    return grid


def _has_label_border(values: np.ndarray) -> bool:
    """A matrix of counts also has whole numbers there, but not in order."""
    top, left, inner = values[0, 1:], values[1:, 0], values[1:, 1:]
    if not (are_labels(top) and are_labels(left)):
        return False
    are_counts = not (np.nan_to_num(inner, posinf=0) % 1).any() and (inner > 1).any()
    return bool((np.diff(top) > 0).all() or not are_counts)


def _as_names(labels: np.ndarray) -> list[str]:
    return [f"{label:.0f}" for label in labels]


def _lacks_diagonal(grid: _Grid) -> bool:
    """A diagonal holds one value, or variances that bound the other entries."""
    values = np.nan_to_num(grid.values, posinf=0)
    if len(values) != values.shape[1] or (np.triu(values, 1).any() and np.tril(values, -1).any()):
        return False
    if grid.columns and not grid.is_ragged:
        return False
    if grid.columns and not grid.rows:
        return len(grid.columns) > len(values)
    diagonal = values.diagonal()
    if grid.rows or not np.ptp(diagonal):
        return False
    return bool((diagonal < 0).any() or (values**2 > 1.01 * np.outer(diagonal, diagonal)).any())


def _add_diagonal(grid: _Grid) -> _Grid:
    is_upper = np.nan_to_num(np.triu(grid.values, 1)).any()
    padding = ((0, 1), (1, 0)) if is_upper else ((1, 0), (0, 1))
    return grid._replace(values=np.pad(grid.values, padding, constant_values=np.nan))


def _as_matrix(grid: _Grid, notes: list[str]) -> Matrix | None:
    values, rows = grid.values, grid.rows
    if values.shape[1] == len(values) + 1 and np.isnan(values[np.tril_indices(len(values))]).all():
        values = np.pad(values, ((0, 1), (0, 0)), constant_values=np.nan)  # its empty last row
    n = len(values)
    if grid.is_ragged and rows and values.shape[1] == n - 1:  # named rows, without the diagonal
        is_lower = np.isnan(values[0]).all()
        values = np.pad(values, ((0, 0), (0, 1) if is_lower else (1, 0)), constant_values=np.nan)
    if values.shape != (n, n) or (grid.columns and len(grid.columns) not in (n, n + 1)):
        return None
    columns = grid.columns[-n:] if grid.columns else None
    table = match_rows_to_columns(Matrix(values, columns=columns, rows=rows, notes=notes))
    is_named_matrix = bool(rows and table.rows == columns and not all(map(str.isdigit, rows)))
    if not (grid.is_ragged or is_named_matrix or holds_matrices(table.values)):
        return None
    return replace(table, columns=columns or rows, rows=columns if is_named_matrix else None)


def match_rows_to_columns(table: Matrix) -> Matrix:
    """Put the rows in the columns' order, if both have the same names."""
    rows = table.rows or table.titles
    if not rows or not table.columns or rows == table.columns:
        return table
    if sorted(rows) != sorted(table.columns) or len(set(rows)) < len(rows):
        return table
    values = table.values[[rows.index(name) for name in table.columns]]
    return replace(table, values=values, rows=table.columns, titles=None)
