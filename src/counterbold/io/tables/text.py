"""Lines, separators and cells of delimited text and spreadsheets, as people save them."""

import csv
import gzip
import json
import re
import zipfile
from collections import Counter
from pathlib import Path

from counterbold.data import limits
from counterbold.errors import InputError
from counterbold.io.tables.data_frames import DATA_FRAME_ENDING, DataFramePath

SPREADSHEETS = (".xlsx", ".xls", ".ods", DATA_FRAME_ENDING)  # tables of cells, not of text
NO_VALUE = frozenset({"", "n/a", "na", "nan", "null", "#n/a", "#div/0!", "#num!", "#value!"})
# A whole cell in quotes. A lone quote is a ditto mark, and opens nothing.
_QUOTED_CELL = re.compile(r'"(?<![^,;\t|\r\n]")(?![,;\t|\r\n])(?:[^"]|"")*+"(?![^,;\t|\r\n])')

Line = tuple[int, str]  # its number in the file, from 1, and its text


def all_lines(path: Path) -> list[Line]:
    """Read every line of a table. A line break within a quoted cell counts as a space."""
    if isinstance(path, DataFramePath):
        return list(enumerate(map("\t".join, path.cells()), 1))
    limits.require_within(unpacked_size(path), limits.TEXT_BYTES, "bytes when unpacked")
    text = _read_first_sheet(path) if path.suffix.lower() in SPREADSHEETS else _read_text(path)
    if '"' in text:
        text = _QUOTED_CELL.sub(lambda cell: " ".join(cell[0].splitlines()), text)
    return list(enumerate(text.replace("\xa0", " ").splitlines(), 1))


def is_filled(line: str) -> bool:
    """Tell whether a line holds more than separators."""
    return bool(line.strip(' \t,;|"\x1a'))


def read_lines(path: Path) -> list[Line]:
    """Read the lines of a table that hold more than separators."""
    return [(line_number, text) for line_number, text in all_lines(path) if is_filled(text)]


def unpacked_size(path: Path) -> int:
    """Return a file's size in bytes or, for a zip archive, the declared size of its members."""
    if path.suffix.lower() in (".xlsx", ".ods", ".npz"):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size


def _read_text(path: Path) -> str:
    content = bytearray()
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while chunk := file.read(1 << 20):
            content += chunk
            limits.require_within(len(content), limits.TEXT_BYTES, "or more bytes when unpacked")
    try:
        return content.decode(json.detect_encoding(content))  # UTF-8, -16 or -32, marked or not
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8; save it as UTF-8 text") from None


def _read_first_sheet(path: Path) -> str:
    """Return a spreadsheet's first sheet as tab-separated text."""
    from python_calamine import CalamineWorkbook

    sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    return "\n".join("\t".join(map(_cell_text, row)) for row in sheet.to_python())


def _cell_text(cell: object) -> str:
    text = str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    return " ".join(text.replace('"', "'").split())


def find_separator(lines: list[Line]) -> str | None:
    """Return the separator of most lines in a table's lower half. None means runs of spaces."""
    sample = lines[len(lines) // 2 :: len(lines) // 16 + 1]
    return Counter(_separator_of(text) for _, text in sample).most_common(1)[0][0]


def _separator_of(line: str) -> str | None:
    unquoted = re.sub(r'"[^"]*"', "x", line[:300]).strip(" ")
    for separator in "\t;|":
        if separator in unquoted:
            return separator
    has_decimal_commas = re.search(r"\d,\d+ +[-+]?\d+,\d", unquoted)
    return "," if "," in unquoted and not has_decimal_commas else None


def split(line: str, separator: str | None) -> list[str]:
    """Split a line into its cells, without their quotes and surrounding spaces."""
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    text = line if separator else line.strip()
    cells = next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True))
    return [cell.strip() for cell in cells]


def number(cell: str) -> float | None:
    """Parse a cell with either decimal mark. The result is NaN for no value, and None for text."""
    if cell.lower() in NO_VALUE:
        return float("nan")
    try:
        # Python would read 1_2 as twelve.
        return float(cell.replace(",", ".").replace("−", "-").replace("_", "?"))
    except ValueError:
        return None
