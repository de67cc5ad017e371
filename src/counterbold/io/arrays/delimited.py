"""Reading a table of numbers, and telling its title, header and totals from its data."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from counterbold.errors import InputError, counted
from counterbold.io.arrays.metadata_columns import Matrix, are_labels, is_counter, separate_metadata
from counterbold.io.tables.data_frames import DataFramePath, cells_as_text
from counterbold.io.tables.text import (
    NO_VALUE,
    SPREADSHEETS,
    Line,
    find_separator,
    is_filled,
    number,
    split,
)

COMMENT = re.compile(r"\s*#(?!n/a|div/0!|num!|value!)", re.IGNORECASE)
SUMMARY_ROW = re.compile(
    r'"?((grand )?total|sum|mean|average|median|sd|std)"?\s*([,;|\t]| +[-\d])', re.IGNORECASE
)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})?|0")
FIRST_ROW_IS_HEADER = "A first row of distinct whole numbers or times is taken as the header."
FIRST_ROW_IS_LABELS = (
    "A first row of distinct whole numbers or times is taken as labels, and dropped under the "
    "header."
)


class _Header(NamedTuple):
    names: list[str]  # one for each column, and empty where the line gives none
    line: Line
    is_one_name_short: bool  # as R writes it above row names


def read_numbers(path: Path, every_line: list[Line]) -> Matrix:
    """Read the numbers in the lines of a text file or spreadsheet, with the names around them."""
    lines = [(line_number, text) for line_number, text in every_line if is_filled(text)]
    if not lines:
        raise InputError("it is empty")
    separator = find_separator(lines)
    preamble, body = _split_off_body(lines, separator)
    first_row = split(body[0][1], separator)
    candidate = _find_header(preamble, separator, first_row)
    is_last_named = bool(candidate and candidate.names[-1])
    values, text_columns = _parse_body(body, separator, is_last_named)
    header = _confirm_header(candidate, values, text_columns, separator)
    notes = _layout_notes(path, len(lines) - len(body), header, body, separator)

    if _is_numbered_header(_numeric_columns(values, text_columns)):
        notes.append(FIRST_ROW_IS_LABELS if header else FIRST_ROW_IS_HEADER)
        header = header or first_row[: values.shape[1]]
        values = values[1:]
        text_columns = {column: cells[1:] for column, cells in text_columns.items()}
        preamble.append(body.pop(0))
    else:
        meaning = "the header" if header else "data, so there is no header"
        notes.append(f"The table's first row is taken as {meaning}.")

    matrix = separate_metadata(values, header, text_columns)
    if len(every_line) > len(lines) and separator and not matrix.indexed:
        n_lines_above = preamble[-1][0] if header else 0
        empty_rows = _find_empty_rows(every_line[n_lines_above:], body, separator)
        matrix = replace(matrix, empty_rows=empty_rows)
    open_ended = header is None and len(first_row) > values.shape[1]
    return replace(matrix, open_ended=open_ended, notes=notes + matrix.notes)


def convert_data_frame(path: DataFramePath) -> Matrix:
    """Take numeric columns as they are. Rows of units, labels and totals go, as in a file."""
    frame = path.frame
    while len(frame) and all(number(cell) is None for cell in cells_as_text(frame.iloc[0])):
        frame = frame.iloc[1:]
    while len(frame) > 2 and SUMMARY_ROW.match("\t".join(cells_as_text(frame.iloc[-1]))):
        frame = frame.iloc[:-1]
    if frame.empty:
        raise InputError("it holds no rows of numbers")
    notes = _skipped_lines_notes(len(path.frame) - len(frame))

    values = np.full(frame.shape, np.nan)
    text_columns = {}
    for i, (name, column) in enumerate(frame.items()):
        if column.dtype.kind in "fiu":
            values[:, i] = column.to_numpy(float, na_value=np.nan)
            continue
        cells = cells_as_text(column)
        numbers = [number(cell) for cell in cells]
        if None not in numbers:
            refuse_ambiguous_commas(cells)
            values[:, i] = numbers
        elif _is_text_column(numbers):
            text_columns[i] = cells
        else:
            raise InputError(f"its column {name!r} has {cells[numbers.index(None)]!r} for a number")
    if _is_numbered_header(_numeric_columns(values, text_columns)):
        notes.append(FIRST_ROW_IS_LABELS)
        values = values[1:]
        text_columns = {i: cells[1:] for i, cells in text_columns.items()}
    matrix = separate_metadata(values, path.header, text_columns)
    return replace(matrix, notes=notes + matrix.notes)


def _split_off_body(lines: list[Line], separator: str | None) -> tuple[list[Line], list[Line]]:
    """Return the lines above the data, and the lines of data without comments and totals."""
    start = next((i for i, (_, text) in enumerate(lines) if _is_data(text, separator)), None)
    if start is None:
        raise InputError("it holds no rows of numbers")
    preamble = lines[:start]
    body = [(line_number, text) for line_number, text in lines[start:] if not COMMENT.match(text)]
    while len(body) > 2 and SUMMARY_ROW.match(body[-1][1]):
        body.pop()
    if len(body) > 1 and _has_named_corner(*(split(text, separator) for _, text in body[:2])):
        preamble.append(body.pop(0))
    return preamble, body


def _confirm_header(
    header: _Header | None,
    values: np.ndarray,
    text_columns: dict[int, list[str]],
    separator: str | None,
) -> list[str] | None:
    """Return the columns' names. A header may be one name short only above row names."""
    if header is None:
        return None
    width = values.shape[1]
    if not header.is_one_name_short:
        return header.names[:width]
    if 0 in text_columns or are_labels(values[:, 0]) or is_counter(values[:, 0]):
        return header.names[:width]
    line_number, text = header.line
    if separator is None and COMMENT.match(text):  # a comment that has so many words by chance
        return None
    raise InputError(
        f"line {line_number} names {counted(width - 1, 'column')}, and the rows have {width}"
    )


def _layout_notes(
    path: Path,
    n_other_lines: int,
    header: list[str] | None,
    body: list[Line],
    separator: str | None,
) -> list[str]:
    notes = []
    if path.suffix.lower() in SPREADSHEETS:
        notes.append("A spreadsheet's first sheet is read.")
    notes += _skipped_lines_notes(n_other_lines - 1 if header else n_other_lines)
    may_have_commas = (
        text for _, text in body if "," in text and (separator != "," or '"' in text)
    )
    cells = (cell for text in islice(may_have_commas, 3) for cell in split(text, separator))
    if any("," in cell and number(cell) is not None for cell in cells):
        notes.append("Commas in numbers are taken as decimal marks.")
    return notes


def _skipped_lines_notes(count: int) -> list[str]:
    return [f"Lines passed over as titles, units, comments or totals: {count}."] if count else []


def _is_data(line: str, separator: str | None) -> bool:
    """Whether a line holds mostly numbers, after at most a few cells of text."""
    cells = [cell for cell in split(line, separator) if cell][:40]
    leading_cells = cells[:8] if separator else cells[:3]
    if COMMENT.match(line) or all(number(cell) is None for cell in leading_cells):
        return False
    return sum(number(cell) is not None for cell in cells) > len(cells) / 2


def _has_named_corner(first: list[str], second: list[str]) -> bool:
    """Whether the first row is a header such as time,0,1,2: a word stands above a number."""
    if first == ["", "0"]:  # as pandas heads a vector
        return True
    outer_columns = [*zip(first[:8], second, strict=False), (first[-1], second[-1])]
    if not any(
        number(above) is None and number(below) is not None for above, below in outer_columns
    ):
        return False
    parsed = [number(cell) for cell in first if cell]
    numbers = np.array([value for value in parsed if value is not None])
    return are_labels(numbers) or is_counter(numbers)


def _find_empty_rows(lines: list[Line], body: list[Line], separator: str) -> list[int]:
    """Return the indices of rows that hold only separators, as pandas writes a frame of NaN."""
    data_lines = {line_number for line_number, _ in body}
    n_separators = body[0][1].count(separator)
    row_is_empty = []
    for line_number, text in lines:
        if line_number in data_lines:
            row_is_empty.append(False)
        elif not is_filled(text) and text.count(separator) == n_separators:
            row_is_empty.append(True)
    return np.flatnonzero(row_is_empty).tolist()


def parse_plain_numbers(lines: list[str], separator: str | None) -> np.ndarray:
    """Parse a table of nothing but numbers, or raise ValueError.

    pandas parses one long column three times faster than it or NumPy parses a table.
    """
    import pandas as pd

    if separator is None:
        lines = [" ".join(line.split()) for line in lines]
        separator = " "
    widths = {line.count(separator) + 1 for line in lines}
    has_stray_tabs = separator != "\t" and any("\t" in line for line in lines)
    if len(widths) > 1 or has_stray_tabs or lines[0].rstrip(" ").endswith(separator):
        raise ValueError("not a plain table")
    cells = "\n".join([*lines, ""]).replace(separator, "\n").encode()
    shape = len(lines), widths.pop()
    column = pd.read_csv(
        io.BytesIO(cells),
        sep="\t",
        header=None,
        names=["cell"],
        index_col=False,
        dtype=float,
        quoting=csv.QUOTE_NONE,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=["", "n/a", "NA", "nan", "NaN"],
    )
    return column.to_numpy().reshape(shape)


def _parse_body(
    body: list[Line], separator: str | None, is_last_named: bool
) -> tuple[np.ndarray, dict[int, list[str]]]:
    """Return the (rows, columns) numbers, and the cells of each column of text, which is NaN."""
    with suppress(ValueError):  # quotes, decimal commas and faults go cell by cell
        return parse_plain_numbers([text for _, text in body], separator), {}
    with suppress(ValueError):
        return _parse_named_rows([text for _, text in body], separator)
    rows = [split(text, separator) for _, text in body]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    for (line_number, _), row in zip(body, rows, strict=True):
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"line {line_number} has {counted(len(row), 'value')}, and the others have {width}"
            )
    columns = list(zip(*rows, strict=False))
    if not any(columns[-1]) and not is_last_named:  # a separator ends each line
        columns.pop()
    values = np.full((len(rows), len(columns)), np.nan)
    text_columns = {}
    numeric_cells: list[str] = []
    for i, cells in enumerate(columns):
        numbers = [number(cell) for cell in cells]
        if None not in numbers:
            values[:, i] = numbers
            numeric_cells += cells
        elif _is_text_column(numbers):
            text_columns[i] = list(cells)
        else:
            bad_row = numbers.index(None)
            raise InputError(f"line {body[bad_row][0]} has {cells[bad_row]!r} for a number")
    refuse_ambiguous_commas(numeric_cells)
    return values, text_columns


def _parse_named_rows(
    lines: list[str], separator: str | None
) -> tuple[np.ndarray, dict[int, list[str]]]:
    """Parse plain numbers after one column of names, or raise ValueError."""
    names, rests = zip(*(line.split(separator, 1) for line in lines), strict=True)
    cells = [name.strip() for name in names]
    if any('"' in cell or number(cell) is not None for cell in cells):
        raise ValueError("not a column of plain names")
    values = parse_plain_numbers(list(rests), separator)
    return np.c_[np.full(len(values), np.nan), values], {0: cells}


def _is_text_column(numbers: list[float | None]) -> bool:
    """Whether no cell is a number, except the first, which may belong to a header of numbers."""
    return all(value is None or np.isnan(value) for value in numbers[1:])


def refuse_ambiguous_commas(cells: list[str]) -> None:
    """Raise an InputError if the commas in these numbers could as well group thousands."""
    example = next((cell for cell in cells if "," in cell), None)
    if example is None:
        return
    has_points_too = any("." in cell for cell in cells)
    may_be_thousands = all(THOUSANDS.fullmatch(cell) or cell.lower() in NO_VALUE for cell in cells)
    if has_points_too or may_be_thousands:
        raise InputError(
            f"the comma in {example!r} may mark decimals or thousands; save it with decimal "
            "points and without grouping"
        )


def _find_header(
    preamble: list[Line], separator: str | None, first_row: list[str]
) -> _Header | None:
    """Return the line above the data that names most columns. The others are titles or units."""
    width = len(first_row)
    n_filled = width if first_row[-1] else width - 1
    candidates: list[_Header] = []
    for line_number, text in reversed(preamble):
        cells = [cell.lstrip("#").strip() for cell in split(text.removeprefix("# "), separator)]
        while cells and not cells[-1]:
            cells.pop()
        n_names = len(cells) - cells.count("")
        is_short = len(cells) < n_filled
        if is_short and text.startswith("# "):
            continue
        if n_filled - 1 <= len(cells) <= width and n_names >= max(2, n_filled - 2):
            names = ["", *cells, ""] if is_short else [*cells, ""]
            candidates.append(_Header(names[:width], (line_number, text), is_short))
        elif separator and n_names > max(3, width / 2) and not candidates:
            raise InputError(
                f"line {line_number} names {counted(len(cells), 'column')}, and the rows have "
                f"{width}"
            )

    def score(header: _Header) -> tuple[int, bool]:
        return len(set(header.names)), not header.is_one_name_short

    return max(candidates, key=score, default=None)


def _numeric_columns(values: np.ndarray, text_columns: dict[int, list[str]]) -> np.ndarray:
    if len(text_columns) == values.shape[1]:
        raise InputError("it holds no column of numbers")
    return np.delete(values, list(text_columns), 1)


def _is_numbered_header(values: np.ndarray) -> bool:
    """Whether the first row holds labels, such as 0, 1, 2, or times, and not a frame."""
    first = values[0, 1:] if np.isnan(values[0, 0]) else values[0]
    if len(values) < 2 or len(first) < 2:
        return False
    if not are_labels(first):
        return is_counter(first)
    if first[0] <= 1 and (np.diff(first) == 1).all():
        return True
    # Among whole numbers, a frame differs from labels only by resembling the other frames.
    rest = values[1:, -len(first) :]
    if np.mean(rest == rest.round()) < 0.5:
        return True
    resembles = np.abs(first - np.nanmean(rest, 0)) <= 4 * np.nanstd(rest, 0)
    return bool((np.diff(first) > 0).all() and resembles.mean() < 0.5)
