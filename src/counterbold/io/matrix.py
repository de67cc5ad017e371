"""A table of numbers in a text file, less its title, header and index column."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from counterbold.errors import InputError
from counterbold.io.text import NO_VALUE, Line, find_separator, number, read_lines, split

INDEX_NAMES = re.compile(
    r"|unnamed: ?0|index|idx|row|t|tr|time\W?(\(?s\)?|points?|stamp)?"
    r"|frames?|vol(ume)?s?|file|sub-brick"
)
COMMENT = re.compile(r"\s*#(?!n/a|div/0!|num!|value!)", re.IGNORECASE)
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
    body = [line for line in lines[start:] if not COMMENT.match(line[1])]
    first = split(body[0][1], separator)
    header = _header(lines[:start], separator, first)
    values, words = _numbers(body, separator, named_last=bool(header and header[-1]))
    if header is None and _is_numbered_header(np.delete(values, list(words), 1)):
        header = [cell.removesuffix(".0") for cell in first]
        values, words = values[1:], {column: cells[1:] for column, cells in words.items()}
    return _without_margins(values, header, words)


def _is_data(line: str, separator: str | None) -> bool:
    """Mostly numbers, after at most two cells of text."""
    cells = [cell for cell in split(line, separator) if cell]
    if COMMENT.match(line) or all(number(cell) is None for cell in cells[:3]):
        return False
    return 2 * sum(number(cell) is not None for cell in cells[:40]) > len(cells[:40])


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


def _header(above: list[Line], separator: str | None, first_row: list[str]) -> list[str] | None:
    """The line above the numbers that names most columns; the others are titles or units."""
    width, filled = len(first_row), len(first_row) - (not first_row[-1])
    candidates = []
    for at, text in reversed(above):
        cells = [cell.lstrip("#").strip() for cell in split(text.removeprefix("# "), separator)]
        while cells and not cells[-1]:
            cells.pop()
        named = sum(map(bool, cells))
        if filled - 1 <= len(cells) <= width and named >= max(2, filled - 2):
            corner = [""] * (filled - len(cells))  # R leaves it out above row names
            candidates.append((corner + cells + [""])[:width])
        elif separator and named > max(3, width / 2) and not candidates:
            raise InputError(f"line {at} names {len(cells)} columns, and the rows have {width}")
    return max(candidates, key=lambda cells: len(set(cells)), default=None)


def _is_numbered_header(values: np.ndarray) -> bool:
    """Whether the first row holds distinct labels, such as 0, 1, 2, and not a frame."""
    first = values[0, 1:] if np.isnan(values[0, 0]) else values[0]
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
    values: np.ndarray, header: list[str] | None, words: dict[int, list[str]]
) -> Matrix:
    """Drop columns of text, nameless empty ones and the index. Leading text names the rows."""
    names = header[: values.shape[1]] if header else ["?"] * values.shape[1]
    empty = np.isnan(values).all(0)
    kept = [i for i, name in enumerate(names) if i not in words and (name or not empty[i])]
    leading = [i for i in words if not kept or i < kept[0]]
    if kept[1:] and (
        INDEX_NAMES.fullmatch(names[kept[0]].lower()) or _is_counter(values[:, kept[0]])
    ):
        kept.pop(0)
    counts_frames = any(names[i] and INDEX_NAMES.fullmatch(names[i].lower()) for i in leading)
    rows = words[leading[-1]] if leading and not counts_frames else None
    return Matrix(values[:, kept], header and [names[i] for i in kept], rows)
