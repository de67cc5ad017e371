"""Delimited text and spreadsheets as people save them: lines, separators and cells."""

import csv
import gzip
import json
import re
import zipfile
from collections import Counter
from pathlib import Path

from counterbold.data import limits
from counterbold.errors import InputError

SPREADSHEETS = (".xlsx", ".xls", ".ods")
NO_VALUE = frozenset({"", "n/a", "na", "nan", "null", "#n/a", "#div/0!", "#num!", "#value!"})
# A whole cell in quotes. A lone one is a ditto mark, and opens nothing.
QUOTED = re.compile(r'"(?<![^,;\t|\r\n]")(?![,;\t|\r\n])(?:[^"]|"")*+"(?![^,;\t|\r\n])')

Line = tuple[int, str]  # its number in the file, from 1, and its text


def all_lines(path: Path) -> list[Line]:
    """A line break within a quoted cell counts as a space."""
    limits.require_within(unpacked_size(path), limits.TEXT_BYTES, "bytes when unpacked")
    text = _sheet_as_text(path) if path.suffix.lower() in SPREADSHEETS else _text(path)
    if '"' in text:
        text = QUOTED.sub(lambda cell: " ".join(cell[0].splitlines()), text)
    return list(enumerate(text.replace("\xa0", " ").splitlines(), 1))


def is_filled(line: str) -> bool:
    """Whether it holds more than separators."""
    return bool(line.strip(' \t,;|"\x1a'))


def read_lines(path: Path) -> list[Line]:
    return [line for line in all_lines(path) if is_filled(line[1])]


def unpacked_size(path: Path) -> int:
    """As a file or an archive declares it."""
    if path.suffix.lower() in (".xlsx", ".ods", ".npz"):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size


def _text(path: Path) -> str:
    content = bytearray()
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while len(content) <= limits.TEXT_BYTES and (part := file.read(1 << 20)):
            content += part
    limits.require_within(len(content), limits.TEXT_BYTES, "or more bytes when unpacked")
    try:
        return content.decode(json.detect_encoding(content))  # UTF-8, -16 or -32, marked or not
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8; save it as UTF-8 text") from None


def _sheet_as_text(path: Path) -> str:
    """The first sheet, tab-separated."""
    from python_calamine import CalamineWorkbook

    def text(cell: object) -> str:
        whole = isinstance(cell, float) and cell.is_integer()
        return " ".join(str(cell).removesuffix(".0" * whole).replace('"', "'").split())

    rows = (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    return "\n".join("\t".join(map(text, row)) for row in rows)


def find_separator(lines: list[Line]) -> str | None:
    """The separator of most lines; None stands for runs of spaces."""

    def of(line: str) -> str | None:
        bare = re.sub(r'"[^"]*"', "x", line[:300]).strip(" ")
        if mark := next((mark for mark in "\t;|" if mark in bare), None):
            return mark
        decimal_commas = re.search(r"\d,\d+ +[-+]?\d+,\d", bare)
        return "," if "," in bare and not decimal_commas else None

    sample = lines[len(lines) // 2 :: len(lines) // 16 + 1]
    return Counter(of(line) for _, line in sample).most_common(1)[0][0]


def split(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    text = line if separator else line.strip()
    cells = next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True))
    return [cell.strip() for cell in cells]


def number(cell: str) -> float | None:
    """A cell's number, with either decimal mark: NaN if it has no value, None if it is text."""
    if cell.lower() in NO_VALUE:
        return float("nan")
    try:
        return float(cell.replace(",", ".").replace("−", "-").replace("_", "?"))
    except ValueError:
        return None
