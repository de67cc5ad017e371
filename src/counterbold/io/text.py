"""Delimited text as people save it: lines, separators and cells."""

import csv
import gzip
import json
import re
from collections import Counter
from pathlib import Path

from counterbold.errors import InputError

MOST_BYTES = 1 << 30  # of one text file, unpacked
NO_VALUE = frozenset({"", "n/a", "na", "nan", "null", "#n/a", "#div/0!", "#num!", "#value!"})

Line = tuple[int, str]  # its number in the file, from 1, and its text


def read_lines(path: Path) -> list[Line]:
    """The lines that hold more than separators."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise InputError(f"it unpacks to more than {MOST_BYTES >> 30} GiB, the limit for text")
    try:
        text = content.decode(json.detect_encoding(content))  # UTF-8, -16 or -32, marked or not
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8; save it as UTF-8 text") from None
    lines = enumerate(text.replace("\xa0", " ").splitlines(), 1)
    return [(number, line) for number, line in lines if line.strip(' \t,;|"\x1a')]


def find_separator(lines: list[Line]) -> str | None:
    """The separator of most lines; None stands for runs of spaces."""

    def of(line: str) -> str | None:
        bare = re.sub(r'"[^"]*"', "x", line[:2000]).strip()
        if re.search(r"\d,\d+ +[-+]?\d+,\d", bare) and not re.search("[\t;|]", bare):
            return None  # decimal commas between spaces
        return next((mark for mark in "\t;|," if mark in bare), None)

    sample = lines[len(lines) // 2 :: len(lines) // 16 + 1]
    return Counter(of(line) for _, line in sample).most_common(1)[0][0]


def split(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    text = line if separator else line.strip()
    cells = next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True))
    return [cell.strip() for cell in cells]
