"""A table of numbers in a text file, less its title, header and index column."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from counterbold.errors import InputError
from counterbold.io.text import NO_VALUE, Line, find_separator, read_lines, split

INDEX_NAMES = re.compile(
    r"|unnamed: ?0|index|idx|row|t|tr|time\W?(\(?s\)?|points?|stamp)?"
    r"|frames?|vol(ume)?s?|file|sub-brick"
)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})?|0")


@dataclass(frozen=True)
class Matrix:
    values: np.ndarray
    columns: list[str] | None = None
    rows: list[str] | None = None  # only names; a counter is dropped


def read_matrix(path: Path) -> Matrix:
    lines = read_lines(path)
    if not lines:
        raise InputError("it is empty")
    separator = find_separator(lines)
    start = next((i for i, (_, text) in enumerate(lines) if _is_data(text, separator)), None)
    if start is None:
        raise InputError("it holds no rows of numbers")
    body = [line for line in lines[start:] if not line[1].lstrip().startswith("#")]
    above = split(lines[start - 1][1], separator) if start else []
    named_last = len(above) == len(split(body[0][1], separator)) and bool(above[-1])
    values, names = _numbers(body, separator, named_last)
    labelled = len(names[0]) if names else 0  # leading columns of text
    header = _header(lines[:start], separator, labelled + values.shape[1])
    if header is None and _is_numbered_header(values):
        first = ["" if np.isnan(label) else str(int(label)) for label in values[0]]
        header, values, names = (names[0] if names else []) + first, values[1:], names[1:]
    return _without_margins(values, header, names)


def _number(cell: str) -> float | None:
    if cell.lower() in NO_VALUE:
        return np.nan
    try:
        return float(cell.replace(",", ".").replace("−", "-").replace("_", "?"))
    except ValueError:
        return None


def _is_data(line: str, separator: str | None) -> bool:
    """Numbers, after at most two cells of text."""
    cells = split(line, separator)
    words = next((i for i, cell in enumerate(cells) if _number(cell) is not None and cell), None)
    if line.lstrip().startswith("#") or not any(cells):
        return False
    if words is None or any(cells[2:words]):
        return False
    rest = [cell for cell in cells[words:] if cell]
    numbers = sum(_number(cell) is not None for cell in rest)
    return numbers > len(rest) / 2 and numbers > sum(map(bool, cells[:words]))


def _numbers(
    body: list[Line], separator: str | None, named_last: bool
) -> tuple[np.ndarray, list[list[str]]]:
    """The numbers, and each row's leading cells of text if there are any."""
    with suppress(ValueError):  # gaps, quotes, decimal commas and row names go cell by cell
        texts = [text for _, text in body]
        return np.loadtxt(texts, delimiter=separator, ndmin=2, comments=None), []
    rows = [split(text, separator) for _, text in body]
    if not any(row[-1] for row in rows) and not named_last:  # a separator ends each line
        rows = [row[:-1] for row in rows]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    for (number, _), row in zip(body, rows, strict=True):
        if len(row) < width or any(row[width:]):
            raise InputError(f"line {number} has {len(row)} values, and the others have {width}")
    words = 0
    while words < width - 1 and sum(_number(row[words]) is None for row in rows) > len(rows) / 2:
        words += 1
    cells = [cell for row in rows for cell in row[words:width]]
    numbers = [_number(cell) for cell in cells]
    if None in numbers:
        at, column = divmod(numbers.index(None), width - words)
        raise InputError(f"line {body[at][0]} has {rows[at][words + column]!r} for a number")
    _refuse_ambiguous_commas(cells)
    values = np.array(numbers, float).reshape(len(rows), -1)
    return values, [row[:words] for row in rows] if words else []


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


def _header(above: list[Line], separator: str | None, width: int) -> list[str] | None:
    """The last line above the numbers that names every column; the others are titles."""
    for number, text in reversed(above):
        cells = [cell.lstrip("#").strip() for cell in split(text.removeprefix("# "), separator)]
        while len(cells) > width and not cells[-1]:
            cells.pop()
        named = sum(map(bool, cells))
        if len(cells) in (width, width - 1) and named >= max(2, width - 2):
            return [""] * (width - len(cells)) + cells  # R leaves out the corner above row names
        if separator and named > max(3, width / 2):
            raise InputError(f"line {number} names {len(cells)} columns, and the rows have {width}")
    return None


def _is_numbered_header(values: np.ndarray) -> bool:
    """Whether the first row holds distinct labels, such as 0, 1, 2, and not a frame."""
    first = values[0, 1:] if np.isnan(values[0, 0]) else values[0]
    first = first[:-1] if len(first) and np.isnan(first[-1]) else first
    if len(first) < 2 or not ((first >= 0) & (first == first.round())).all():
        return False
    if len(set(first)) < len(first):
        return False
    if first[0] <= 1 and (np.diff(first) == 1).all():
        return True
    # Among whole numbers, a frame differs from labels only by resembling the other frames.
    rest = values[1:, -len(first) :]
    if np.mean(rest == rest.round()) < 0.5:
        return True
    resembles = np.abs(first - np.nanmean(rest, 0)) <= 4 * np.nanstd(rest, 0)
    return bool((np.diff(first) > 0).all() and resembles.mean() < 0.5)


def _is_counter(column: np.ndarray) -> bool:
    """Frame numbers or times: even steps, except where frames were taken out."""
    steps = np.diff(column)
    if len(steps) < 3 or not (steps > 0).all():
        return False
    multiples = steps / steps.min()
    return bool(np.abs(multiples - multiples.round()).max() < 0.02 and np.median(multiples) < 1.5)


def _without_margins(
    values: np.ndarray, header: list[str] | None, names: list[list[str]]
) -> Matrix:
    """Drop empty margins and the index column; text that counts frames is not a name."""
    words = len(names[0]) if names else 0
    corner, header = (header[:words], header[words:]) if header else ([], None)
    if header:
        keep = ~np.isnan(values).all(0) | np.array([bool(name) for name in header])
        values, header = values[:, keep], [name for name, k in zip(header, keep, strict=True) if k]
    named_index = bool(header and INDEX_NAMES.fullmatch(header[0].lower()))
    if values.shape[1] > 1 and (named_index or _is_counter(values[:, 0])):
        values, header = values[:, 1:], header and header[1:]
    counts_frames = any(name and INDEX_NAMES.fullmatch(name.lower()) for name in corner)
    rows = [row[-1] for row in names] if names and not counts_frames else None
    return Matrix(values, header, rows)
