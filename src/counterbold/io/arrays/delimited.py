"""A table of numbers in a text file, less its title and header."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from counterbold.errors import InputError
from counterbold.io.arrays.connectivity import FEWEST_NODES, WAY_OUT
from counterbold.io.arrays.metadata_columns import Matrix, are_labels, is_counter, without_margins
from counterbold.io.tables.text import (
    NO_VALUE,
    SPREADSHEETS,
    Line,
    all_lines,
    find_separator,
    is_filled,
    number,
    split,
)

COMMENT = re.compile(r"\s*#(?!n/a|div/0!|num!|value!)", re.IGNORECASE)
SUMMARY = re.compile(
    r'"?((grand )?total|sum|mean|average|median|sd|std)"?\s*([,;|\t]| +[-\d])', re.IGNORECASE
)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})?|0")


def read_matrix(path: Path) -> Matrix:
    everything = all_lines(path)
    lines = [line for line in everything if is_filled(line[1])]
    if not lines:
        raise InputError("it is empty")
    separator = find_separator(lines)
    _refuse_triangle(lines, separator)
    start = next((i for i, (_, text) in enumerate(lines) if _is_data(text, separator)), None)
    if start is None:
        raise InputError("it holds no rows of numbers")
    above, body = lines[:start], [line for line in lines[start:] if not COMMENT.match(line[1])]
    while len(body) > 2 and SUMMARY.match(body[-1][1]):
        body.pop()
    if body[1:] and _has_named_corner(*(split(text, separator) for _, text in body[:2])):
        above, body = [*above, body[0]], body[1:]
    first = split(body[0][1], separator)
    header, short = _header(above, separator, first)
    values, words = _numbers(body, separator, named_last=bool(header and header[-1]))
    if short and 0 not in words and not (are_labels(values[:, 0]) or is_counter(values[:, 0])):
        if separator or not COMMENT.match(short[1]):
            width = values.shape[1]
            raise InputError(
                f"line {short[0]} names {width - 1} columns, and the rows have {width}"
            )
        header = None
    header = header and header[: values.shape[1]]
    open_ended = header is None and len(first) > values.shape[1]
    notes = _layout_notes(path, len(lines) - len(body), header, body, separator)
    if _is_numbered_header(np.delete(values, list(words), 1)):
        meaning = "labels, and dropped under the header" if header else "the header"
        notes.append(f"A first row of distinct whole numbers or times is taken as {meaning}.")
        header, open_ended = header or first[: values.shape[1]], False
        values, words = values[1:], {column: cells[1:] for column, cells in words.items()}
        above, body = [body[0]], body[1:]
    else:
        role = "the header" if header else "data, so there is no header"
        notes.append(f"The table's first row is taken as {role}.")
    matrix = without_margins(values, header, words)
    if len(everything) > len(lines) and separator and not matrix.indexed:
        start = above[-1][0] if header else 0
        matrix = replace(matrix, empty_rows=_empty_rows(everything[start:], body, separator))
    return replace(matrix, open_ended=open_ended, notes=notes + matrix.notes)


def _layout_notes(
    path: Path, other_lines: int, header: list[str] | None, body: list[Line], separator: str | None
) -> list[str]:
    notes = ["A spreadsheet's first sheet is read."] if path.suffix.lower() in SPREADSHEETS else []
    if passed := other_lines - (1 if header else 0):
        notes.append(f"Lines passed over as titles, units, comments or totals: {passed}.")
    may_have_commas = (
        text for _, text in body if "," in text and (separator != "," or '"' in text)
    )
    cells = (cell for text in islice(may_have_commas, 3) for cell in split(text, separator))
    if any("," in cell and number(cell) is not None for cell in cells):
        notes.append("Commas in numbers are taken as decimal marks.")
    return notes


def _refuse_triangle(lines: list[Line], separator: str | None) -> None:
    """Rows that each have one number more, or one less, than the row before."""

    def count(line: Line) -> int:
        numbers = map(number, split(line[1], separator))
        return sum(n is not None and not np.isnan(n) for n in numbers)

    if len(lines) < FEWEST_NODES + 1 or count(lines[-1]) == count(lines[-2]):
        return
    steps = np.diff([count(line) for line in lines[-FEWEST_NODES - 2 :]])[-FEWEST_NODES:]
    if set(steps.tolist()) in ({1}, {-1}):
        raise InputError(f"it is one triangle of a connectivity matrix; {WAY_OUT}")


def _is_data(line: str, separator: str | None) -> bool:
    """Mostly numbers, after a few cells of text."""
    cells = [cell for cell in split(line, separator) if cell]
    if COMMENT.match(line) or all(number(cell) is None for cell in cells[: 8 if separator else 3]):
        return False
    return 2 * sum(number(cell) is not None for cell in cells[:40]) > len(cells[:40])


def _has_named_corner(first: list[str], second: list[str]) -> bool:
    """Whether the first row is a header such as time,0,1,2: a word stands above a number."""
    if first == ["", "0"]:  # as pandas heads a vector
        return True
    margins = [*zip(first[:8], second, strict=False), (first[-1], second[-1])]
    if not any(number(above) is None and number(below) is not None for above, below in margins):
        return False
    numbers = np.array([n for cell in first if cell and (n := number(cell)) is not None])
    return are_labels(numbers) or is_counter(numbers)


def _empty_rows(lines: list[Line], body: list[Line], separator: str) -> list[int]:
    """The places of rows that hold only separators, as pandas writes a frame of NaN."""
    filled, width = {at for at, _ in body}, body[0][1].count(separator) + 1
    rows = [
        at in filled
        for at, text in lines
        if at in filled or (not is_filled(text) and text.count(separator) + 1 == width)
    ]
    return [place for place, has_values in enumerate(rows) if not has_values]


def _plain_numbers(lines: list[str], separator: str | None) -> np.ndarray:
    """Read as one long column, pandas parses three times faster than it or NumPy reads a table."""
    import pandas as pd

    if separator is None:
        lines, separator = [" ".join(line.split()) for line in lines], " "
    counts = {line.count(separator) + 1 for line in lines}
    if (
        len(counts) > 1
        or any("\t" in line for line in lines if separator != "\t")
        or lines[0].rstrip(" ").endswith(separator)
    ):
        raise ValueError("not a plain table")
    cells = "\n".join([*lines, ""]).replace(separator, "\n").encode()
    shape = len(lines), counts.pop()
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


def _numbers(
    body: list[Line], separator: str | None, named_last: bool
) -> tuple[np.ndarray, dict[int, list[str]]]:
    """The numbers, and the cells of each column that holds text (NaN among the numbers)."""
    with suppress(ValueError):  # quotes, decimal commas, row names and faults go cell by cell
        return _plain_numbers([text for _, text in body], separator), {}
    rows = [split(text, separator) for _, text in body]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    for (at, _), row in zip(body, rows, strict=True):
        if len(row) < width or any(row[width:]):
            raise InputError(f"line {at} has {len(row)} values, and the others have {width}")
    columns = list(zip(*rows, strict=False))
    if not any(columns[-1]) and not named_last:  # a separator ends each line
        columns.pop()
    values, words = np.full((len(rows), len(columns)), np.nan), {}
    for i, cells in enumerate(columns):
        numbers = [number(cell) for cell in cells]
        if None not in numbers:
            values[:, i] = numbers
        elif all(n is None or np.isnan(n) for n in numbers[1:]):
            words[i] = list(cells)
        else:
            at = numbers.index(None)
            raise InputError(f"line {body[at][0]} has {cells[at]!r} for a number")
    _refuse_ambiguous_commas(
        [c for i, cells in enumerate(columns) if i not in words for c in cells]
    )
    return values, words


def _refuse_ambiguous_commas(cells: list[str]) -> None:
    example = next((cell for cell in cells if "," in cell), None)
    if example and (
        any("." in cell for cell in cells)
        or all(THOUSANDS.fullmatch(cell) or cell.lower() in NO_VALUE for cell in cells)
    ):
        raise InputError(
            f"the comma in {example!r} may mark decimals or thousands; save it with decimal "
            "points and without grouping"
        )


def _header(
    above: list[Line], separator: str | None, first_row: list[str]
) -> tuple[list[str] | None, Line | None]:
    """The line above the numbers that names most columns; the others are titles or units.

    The line is returned too if it is one name short, as R writes it above row names.
    """
    width, filled = len(first_row), len(first_row) - (not first_row[-1])
    candidates: list[tuple[list[str], Line | None]] = []
    for at, text in reversed(above):
        cells = [cell.lstrip("#").strip() for cell in split(text.removeprefix("# "), separator)]
        while cells and not cells[-1]:
            cells.pop()
        named, corner = sum(map(bool, cells)), [""] * (filled - len(cells))
        if corner and text.startswith("# "):
            continue
        if filled - 1 <= len(cells) <= width and named >= max(2, filled - 2):
            candidates.append(((corner + cells + [""])[:width], (at, text) if corner else None))
        elif separator and named > max(3, width / 2) and not candidates:
            raise InputError(f"line {at} names {len(cells)} columns, and the rows have {width}")
    return max(candidates, key=lambda c: (len(set(c[0])), not c[1]), default=(None, None))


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
