"""Label lists without a header, as FreeSurfer, FSL, ITK-SNAP, MRIcron and AAL write them."""

import re
from itertools import takewhile
from pathlib import Path
from xml.etree import ElementTree

from counterbold.errors import InputError, about
from counterbold.io.table import Table
from counterbold.io.text import find_separator, number, read_lines, split

COLOUR_WIDTHS = (3, 4)  # red, green, blue and perhaps opacity


def read_lookup(path: Path) -> Table | None:
    """With the columns index, name and perhaps code; None if the file has a header of its own."""
    with about(path):
        rows = _xml_rows(path) if path.suffix.lower() == ".xml" else _text_rows(path)
    if not rows:
        return None
    if not all(row[0].isdigit() for row in rows):  # AAL's: FAG Precentral_L 2001
        rows = [[row[-1], *row[1:-1]] for row in rows]
    before, after = (
        min(len(list(takewhile(_is_number, row[1:][::step]))) for row in rows) for step in (1, -1)
    )
    names = [" ".join(row[1 + before : len(row) - after]) for row in rows]
    if len(set(names)) < len(names) and after - 1 in (0, *COLOUR_WIDTHS) and after != 4:
        after -= 1  # the names themselves end in numbers
        names = [" ".join(row[1 + before : len(row) - after]) for row in rows]
    described = [{"index": row[0], "name": name} for row, name in zip(rows, names, strict=True)]
    if after == 1 and any(names):
        described = [row | {"code": cells[-1]} for row, cells in zip(described, rows, strict=True)]
    return Table(path, list(described[0]), described)


def _is_number(cell: str) -> bool:
    return number(cell) is not None


def _xml_rows(path: Path) -> list[list[str]]:
    labels = ElementTree.fromstring(path.read_bytes()).iter("label")
    rows = [[(label.findtext(tag) or "").strip() for tag in ("index", "name")] for label in labels]
    if not rows or not all(index.isdigit() for index, _ in rows):
        raise InputError("its labels lack the <index> and <name> that AAL's have")
    return rows


def _text_rows(path: Path) -> list[list[str]]:
    lines = read_lines(path)
    if lines and re.fullmatch(r"#?(index|id|label) +(name|label|region) *", lines[0][1], re.I):
        lines = lines[1:]  # names with spaces would not fit under it
    lines = [line for line in lines if not line[1].lstrip().startswith("#")]
    if not lines or _has_commented_header(path):
        return []
    separator = find_separator(lines)
    rows = [split(text, separator) for _, text in lines]
    if separator and (separator != "\t" or all(row[0].isdigit() and row[1:] for row in rows)):
        rows = [_first_name_only(row) for row in rows]
    else:
        rows = [split(text.replace("\t", " "), None) for _, text in lines]
    coded = all(len(row) == 3 and row[2].isdigit() and not _is_number(row[1]) for row in rows)
    return rows if rows[0][0].isdigit() or (coded and rows[0][0].isupper()) else []


def _has_commented_header(path: Path) -> bool:
    return bool(re.match(r"#\w[\w ]*[,\t;]", read_lines(path)[0][1]))


def _first_name_only(cells: list[str]) -> list[str]:
    """Between separators, a name is one cell."""
    texts = [i for i, cell in enumerate(cells) if i and not _is_number(cell)]
    return [cell for cell in cells[: texts[1] if texts[1:] else None] if cell] or [""]
