"""Label lists without a header, as FreeSurfer, FSL, ITK-SNAP, AAL and hcp-utils write them."""

import re
from collections.abc import Iterable
from itertools import dropwhile, takewhile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from counterbold.data import limits
from counterbold.errors import InputError, naming_file
from counterbold.io.tables.data_frames import DataFramePath
from counterbold.io.tables.table import Table
from counterbold.io.tables.text import (
    Line,
    find_separator,
    number,
    read_lines,
    split,
    unpacked_size,
)

# The counts of numbers at the end of a row whose first may belong to the name, as in "Vis 1":
# that number alone, or before red, green, blue and opacity. Four numbers are taken for a colour.
WIDTHS_WITH_A_NUMBERED_NAME = (1, 5)
PLAIN_HEADER = re.compile(r"#?(index|id|label) +(name|label|region) *", re.IGNORECASE)
NAMES_HEADER = re.compile(r"((roi|region|label)[ _]?)?names?|(label|region|roi)s?", re.IGNORECASE)


def read_lookup(path: Path) -> Table | None:
    """Read a list of labels as a table with the columns index, name and perhaps code.

    The result is None if the file is an ordinary table, with a header of its own.
    """
    read_rows = {".xml": _xml_rows, ".npz": _npz_rows}.get(path.suffix.lower(), _text_rows)
    with naming_file(path):
        rows = read_rows(path)
    if not rows:
        return None
    if not _is_label(rows[0][0]):  # AAL's: FAG Precentral_L 2001
        rows = [[row[-1], *row[1:-1]] for row in rows]

    # After its label, a row has a name between columns of numbers, such as a colour's.
    n_before = min(_count_leading_numbers(row[1:]) for row in rows)
    n_after = min(_count_leading_numbers(reversed(row[1:])) for row in rows)
    names = _names_between(rows, n_before, n_after)
    if len(set(names)) < len(names) and n_after in WIDTHS_WITH_A_NUMBERED_NAME:
        n_after -= 1
        names = _names_between(rows, n_before, n_after)

    records = [{"index": row[0], "name": name} for row, name in zip(rows, names, strict=True)]
    if n_after == 1 and any(names):
        for record, row in zip(records, rows, strict=True):
            record["code"] = row[-1]
    return Table(path, list(records[0]), records)


def read_names(path: Path) -> Table | None:
    """Read a file with one name on each line as a table with the column name. Others give None."""
    with naming_file(path):
        lines = [(at, text) for at, text in _written_lines(path) if not text.startswith("#")]
    separator = find_separator(lines) if lines else None
    rows = [split(text, separator or "\t") for _, text in lines]
    if not rows or any(any(others) for _, *others in rows):
        return None
    names = [name for name, *_ in rows]
    if NAMES_HEADER.fullmatch(names[0]):
        names = names[1:]
    elif "name" in names[0].lower().split():  # the header of a table that spaces separate
        return None
    if not names or any(_is_label(name.partition(" ")[0]) for name in names):
        return None
    return Table(path, ["name"], [{"name": name} for name in names])


def _written_lines(path: Path) -> list[Line]:
    """Read the lines, but not the 0, 1, 2 that pandas puts above a frame without a header."""
    lines = read_lines(path)
    if isinstance(path, DataFramePath) and path.header == list(map(str, range(len(path.header)))):
        return lines[1:]
    return lines


def _count_leading_numbers(cells: Iterable[str]) -> int:
    return len(list(takewhile(_is_number, cells)))


def _names_between(rows: list[list[str]], n_before: int, n_after: int) -> list[str]:
    return [" ".join(row[1 + n_before : len(row) - n_after]) for row in rows]


def _is_number(cell: str) -> bool:
    return number(cell) is not None


def _is_label(cell: str) -> bool:
    value = number(cell)
    return value is not None and value.is_integer()


def _npz_rows(path: Path) -> list[list[str]]:
    limits.require_within(unpacked_size(path), limits.TEXT_BYTES, "bytes when unpacked")
    with np.load(path) as arrays:
        if not {"ids", "labels"} <= arrays.keys():
            raise InputError("it is no atlas, as it lacks the arrays 'ids' and 'labels'")
        pairs = zip(arrays["ids"], arrays["labels"], strict=True)
        return [[str(label), str(name)] for label, name in pairs]


def _xml_rows(path: Path) -> list[list[str]]:
    root = ElementTree.fromstring(path.read_bytes())
    # FSL numbers a probabilistic atlas's volumes from 0; its label image has each number plus 1.
    is_probabilistic = root.findtext("header/type", "label").strip().lower() != "label"
    rows = []
    for label in root.iter("label"):
        index = (label.get("index") or label.findtext("index") or "").strip()
        name = (label.findtext("name") or label.text or "").strip()
        if not index.isdigit():
            raise InputError(f"its label {name!r} has no index, as FSL's and AAL's have")
        is_fsl = "index" in label.attrib
        if is_fsl and is_probabilistic:
            index = str(int(index) + 1)
        rows.append([index, name])
    if not rows:
        raise InputError("it has no <label> elements")
    return rows


def _text_rows(path: Path) -> list[list[str]]:
    """Split a list into cells. There are no rows if the file has a header."""
    lines = _written_lines(path)
    if not lines:
        return []
    _, first_line = lines[0]
    has_commented_header = re.match(r"#\w[\w ]*[,\t;]", first_line)
    if has_commented_header:
        return []
    if PLAIN_HEADER.fullmatch(first_line):  # dropped, as names with spaces would not fit under it
        lines = lines[1:]
    lines = [(at, text) for at, text in lines if not text.lstrip().startswith("#")]
    if not lines:
        return []
    rows = _split_lines([text for _, text in lines], find_separator(lines))
    first_cell = rows[0][0]
    is_aal = first_cell.isupper() and all(map(_is_aal_row, rows))
    return rows if _is_label(first_cell) or is_aal else []


def _split_lines(lines: list[str], separator: str | None) -> list[list[str]]:
    if separator:
        lines = list(dropwhile(lambda line: _is_title(line, separator), lines)) or lines
        rows = [split(line, separator) for line in lines]
        # Tabs may only align the columns of a list that is separated by spaces.
        if separator != "\t" or all(len(row) > 1 and _is_label(row[0]) for row in rows):
            return [_up_to_second_text(row) for row in rows]
    return [split(line.replace("\t", " "), None) for line in lines]


def _is_aal_row(cells: list[str]) -> bool:
    """AAL writes an abbreviation, a name and a label."""
    return len(cells) == 3 and cells[2].isdigit() and not _is_number(cells[1])


def _is_title(line: str, separator: str) -> bool:
    """A title has one cell, which does not start with a label."""
    first, *others = split(line, separator)
    return not any(others) and not _is_label(first.partition(" ")[0])


def _up_to_second_text(cells: list[str]) -> list[str]:
    """Between separators a name is one cell, so any later text is not part of it."""
    text_columns = [i for i in range(1, len(cells)) if not _is_number(cells[i])]
    if len(text_columns) > 1:
        cells = cells[: text_columns[1]]
    return [cell for cell in cells if cell] or [""]
