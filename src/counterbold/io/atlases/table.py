"""Reading the table of an atlas as it is written: labels, names, networks and coordinates."""

import re
from collections.abc import Set
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from counterbold.data.brain.atlas import Region
from counterbold.data.cohort import unique_names
from counterbold.data.columns.spellings import usual_spellings
from counterbold.errors import InputError, format_names
from counterbold.io.atlases.lookup import read_lookup, read_names
from counterbold.io.names.bids import ending, entities, stem
from counterbold.io.tables.table import Table, read_table
from counterbold.io.tables.text import SPREADSHEETS, number, read_lines

LABEL_COLUMNS = (
    *("index", "roi label", "roi number", "label id", "id", "region id"),
    *("value", "number", "label", "roi", "code"),
)
NAME_COLUMNS = ("name", "roi name", "region name", "label name", "label", "region", "roi")
NETWORK_COLUMNS = ("network", "network label", "network name", "community yeo", "yeo", "community")
ALIAS_COLUMNS = ("cifti label", "code")
NOT_NAME_COLUMNS = r"colou?r|hex|rgb|hemi|side"
TABLE_ENDINGS = (".tsv", ".csv", ".txt", ".lut", ".ctab", ".label", ".xml", ".npz", *SPREADSHEETS)
TABLE_SUFFIXES = r"([._](roi_)?(labels?|lut|nii|centroid_ras|info))?"  # after the image's name
BACKGROUND = r"\?+|unknown|unlabell?ed|background.*|medial.?wall"
# These may name a region too, so they count only at the top of a table.
BACKGROUND_AT_THE_TOP = (
    r"[-*.]+|none|null|void|empty|nothing|air|clear( label)?|no.?(label|region|data)|non.?brain"
    r"|outside.*|not .*|un(classified|assigned|defined|used)|.*(unknown|background|medial.?wall)"
)


@dataclass(frozen=True)
class AtlasTable:
    """The rows of an atlas's table, before they are matched to an image's labels."""

    path: Path
    regions: tuple[Region, ...]  # in the order of their labels, the background included
    notes: tuple[str, ...] = ()


def is_table(path: Path) -> bool:
    """Whether a file of an atlas is a table or a list of labels, and not an image."""
    return ending(path) in TABLE_ENDINGS


def is_background(name: str) -> bool:
    """Whether a name, such as "unknown" or "Medial_wall", is never that of a region."""
    return bool(re.fullmatch(BACKGROUND, name.partition("#")[0], re.IGNORECASE))


def may_be_background(name: str) -> bool:
    """Whether a name, such as "none", means the background if a table starts with it."""
    at_the_top = re.fullmatch(BACKGROUND_AT_THE_TOP, name.partition("#")[0], re.IGNORECASE)
    return bool(at_the_top) or is_background(name)


def table_beside(image: Path) -> Path | None:
    """Find the table in an atlas's folder that is named after its image."""
    pattern = re.escape(_base_name(image)) + TABLE_SUFFIXES
    tables = [path for path in sorted(image.parent.iterdir()) if is_table(path)]
    matches = [path for path in tables if re.fullmatch(pattern, _base_name(path))]
    if name := entities(image.name).get("atlas"):
        matches += [path for path in tables if path.name == f"atlas-{name}_dseg.tsv"]
    return matches[0] if matches else None


def read_atlas_table(path: Path, image_labels: Set[int | None] = frozenset()) -> AtlasTable:
    """Read an atlas's table. If several columns number its rows, `image_labels` decide."""
    expected = (*LABEL_COLUMNS, *NAME_COLUMNS)
    table = read_lookup(path) or read_names(path) or read_table(path, expected=expected)
    table, notes = _drop_units_row(table)
    if not image_labels and _has_only_names(table):
        rows_in_order = [row | {"index": str(i)} for i, row in enumerate(table.rows, 1)]
        table = Table(path, ["index", *table.columns], rows_in_order)
        notes.append(f"{path.name} lists only names, so its regions are numbered from 1.")
    label_column = _label_column(table, image_labels)
    rows = _rows_by_label(table, label_column)
    network_column = table.find(*NETWORK_COLUMNS)
    name_column = _find_other_column(table, NAME_COLUMNS, label_column)
    if not name_column:
        name_column = _guess_name_column(table, network_column)
        if name_column:
            notes.append(
                f"The regions' names are taken from column {name_column!r} of {path.name}."
            )
    alias_column = _find_other_column(table, ALIAS_COLUMNS, label_column)
    axes = _coordinate_columns(table)
    used = {label_column, name_column, network_column, alias_column, *axes}
    if unused := [column for column in table.columns if column and column not in used]:
        notes.append(f"Columns of {path.name} that are not used: {format_names(unused)}.")

    names = unique_names([_cell(row, name_column) or str(label) for label, row in rows.items()])
    spelling = usual_spellings(_cell(row, network_column) for row in rows.values())
    regions = []
    for name, (label, row) in zip(names, rows.items(), strict=True):
        network = spelling[_cell(row, network_column)] or None
        alias = _cell(row, alias_column)
        aliases = (alias,) if alias else ()
        regions.append(Region(label, name, network, _coordinates(table, row, axes), aliases))
    return AtlasTable(path, tuple(regions), tuple(notes))


def _base_name(path: Path) -> str:
    """One table serves an atlas in every space and resolution, so those are left out."""
    return re.sub(r"^tpl-[^_]+_|_(space|res|den|hemi)-[^_]+|_\dmm", "", stem(path)).lower()


def _cell(row: dict[str, str], column: str | None) -> str:
    return row[column] if column else ""


def _drop_units_row(table: Table) -> tuple[Table, list[str]]:
    """A first row gives units if it has no number, and has words above a column of numbers."""
    if len(table.rows) < 2:
        return table, []
    first, second = table.rows[:2]
    has_number = any(map(_is_finite, first.values()))
    has_unit = any(number(first[column]) is None and _is_finite(second[column]) for column in first)
    if has_number or not has_unit:
        return table, []
    note = f"{_locate_row(table, first)} is passed over, as a row of units."
    return replace(table, rows=table.rows[1:]), [note]


def _has_only_names(table: Table) -> bool:
    """Whether a table names its regions, and has nothing that may be meant as their labels."""
    if table.find("index") or not table.find(*NAME_COLUMNS):
        return False
    columns = filter(None, map(table.find, LABEL_COLUMNS))
    return not any(_is_finite(cell) for column in columns for cell in table.cells(column))


def _label_column(table: Table, image_labels: Set[int | None]) -> str:
    """Choose the column of labels: one without repeats, then the best fit, then the first."""
    labels_by_column = {}
    for column in filter(None, map(table.find, LABEL_COLUMNS)):
        labels = [label for label in map(_parse_label, table.cells(column)) if label is not None]
        if len(labels) > len(table.rows) / 2:
            labels_by_column[column] = set(labels)
    if not labels_by_column:
        raise InputError(
            f"{table.path} has no column of whole labels, such as 'index'; its first line gives "
            f"{format_names(map(repr, table.columns))}. Each line of a list needs a label and a "
            "name."
        )

    def preference(column: str) -> tuple[bool, int]:
        distinct = labels_by_column[column]
        return len(distinct) == len(table.rows), len(distinct & image_labels)

    return max(labels_by_column, key=preference)


def _rows_by_label(table: Table, column: str) -> dict[int, dict[str, str]]:
    rows: dict[int, dict[str, str]] = {}
    for row in table.rows:
        label = _parse_label(row[column])
        if label is None:
            raise InputError(
                f"{_locate_row(table, row)} has {row[column]!r} under {column!r}, where a whole "
                "label belongs. Correct or delete that line."
            )
        if label in rows:
            raise InputError(f"{table.path} lists label {label} twice in its column {column!r}.")
        rows[label] = row
    return dict(sorted(rows.items()))


def _find_other_column(table: Table, names: tuple[str, ...], label_column: str) -> str | None:
    columns = (table.find(name) for name in names)
    return next((column for column in columns if column and column != label_column), None)


def _guess_name_column(table: Table, network_column: str | None) -> str | None:
    """Find the first column of text that tells most regions apart."""
    for column in table.columns:
        if column == network_column or re.search(NOT_NAME_COLUMNS, column, re.IGNORECASE):
            continue
        texts = {row[column] for row in table.rows if number(row[column]) is None}
        if len(texts) >= len(table.rows) / 2:
            return column
    return None


def _coordinate_columns(table: Table) -> list[str]:
    for names in ("xyz", "RAS"):
        columns = [column for name in names if (column := table.find(name))]
        if len(columns) == 3:
            return columns
    return []


def _coordinates(table: Table, row: dict[str, str], axes: list[str]) -> tuple[float, ...] | None:
    for axis in axes:
        if number(row[axis]) is None:
            raise InputError(
                f"{_locate_row(table, row)} has {row[axis]!r} under {axis!r}, where a number "
                "belongs."
            )
    xyz = np.array([number(row[axis]) for axis in axes], float)
    return tuple(xyz.tolist()) if axes and np.isfinite(xyz).all() else None


def _parse_label(cell: str) -> int | None:
    value = number(cell)
    if value is None or not value.is_integer() or value < 0:
        return None
    return int(value)


def _is_finite(cell: str) -> bool:
    value = number(cell)
    return value is not None and bool(np.isfinite(value))


def _locate_row(table: Table, row: dict[str, str]) -> str:
    """Name the file and the row's line for a message: the last line that has its cells in order."""
    pattern = ".*".join(re.escape(cell) for cell in row.values() if cell)
    from_the_end = len(table.rows) - table.rows.index(row)
    lines = read_lines(table.path)
    candidates = lines[: len(lines) - from_the_end + 1]
    line_numbers = [at for at, text in candidates if re.search(pattern, text)]
    return f"{table.path}, line {line_numbers[-1]}," if line_numbers else f"A line of {table.path}"
