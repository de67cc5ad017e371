"""The table of an atlas, as it is written: labels, names, networks and coordinates."""

import re
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from counterbold.data.brain.atlas import Region
from counterbold.data.cohort import unique_names
from counterbold.data.columns.spellings import usual_spellings
from counterbold.errors import InputError, format_names
from counterbold.io.atlases.lookup import read_lookup
from counterbold.io.names.bids import ending, entities, stem
from counterbold.io.tables.table import Table, read_table
from counterbold.io.tables.text import SPREADSHEETS, number, read_lines

LABELS = (
    *("index", "roi label", "roi number", "label id", "id", "region id"),
    *("value", "number", "label", "roi", "code"),
)
NAMES = ("name", "roi name", "region name", "label name", "label", "region", "roi")
NETWORKS = ("network", "network label", "network name", "community yeo", "yeo", "community")
ALIASES = ("cifti label", "code")
NOT_NAMES = r"colou?r|hex|rgb|hemi|side"
TABLES = (".tsv", ".csv", ".txt", ".lut", ".ctab", ".label", ".xml", ".npz", *SPREADSHEETS)
BACKGROUND = r"\?+|unknown|unlabell?ed|background.*|medial.?wall"
# These may name a region too, so they count only at the top of a table.
BACKGROUND_AT_THE_TOP = (
    r"[-*.]+|none|null|void|empty|nothing|air|clear( label)?|no.?(label|region|data)|non.?brain"
    r"|outside.*|not .*|un(classified|assigned|defined|used)|.*(unknown|background|medial.?wall)"
)


@dataclass(frozen=True)
class AtlasTable:
    path: Path
    regions: tuple[Region, ...]  # in the order of their labels, the background included
    notes: tuple[str, ...] = ()


def is_table(path: Path) -> bool:
    return ending(path) in TABLES


def is_background(name: str) -> bool:
    return bool(re.fullmatch(BACKGROUND, name.partition("#")[0], re.IGNORECASE))


def may_be_background(name: str) -> bool:
    at_the_top = re.fullmatch(BACKGROUND_AT_THE_TOP, name.partition("#")[0], re.IGNORECASE)
    return bool(at_the_top) or is_background(name)


def table_beside(image: Path) -> Path | None:
    """The table in an atlas's folder that is named after it."""

    def base(path: Path) -> str:
        return re.sub(r"^tpl-[^_]+_|_(space|res|den|hemi)-[^_]+|_\dmm", "", stem(path)).lower()

    after_image = re.escape(base(image)) + r"([._](roi_)?(labels?|lut|nii|centroid_ras|info))?"
    tables = [path for path in sorted(image.parent.iterdir()) if is_table(path)]
    matches = [path for path in tables if re.fullmatch(after_image, base(path))]
    if name := entities(image.name).get("atlas"):
        matches += [path for path in tables if path.name == f"atlas-{name}_dseg.tsv"]
    return matches[0] if matches else None


def read_atlas_table(path: Path, in_image: Set[int | None] = frozenset()) -> AtlasTable:
    """in_image: the labels to describe, which decide between columns that number the rows."""
    table = read_lookup(path) or read_table(path, expected=(*LABELS, *NAMES))
    table, notes = _without_units(table)
    label_column = _label_column(table, in_image)
    rows = _rows_by_label(table, label_column)
    network_column = table.find(*NETWORKS)
    name_column = _find(table, NAMES, label_column)
    if not name_column and (name_column := _names_by_values(table, network_column)):
        notes.append(f"The regions' names are taken from column {name_column!r} of {path.name}.")
    alias_column, axes = _find(table, ALIASES, label_column), _axes(table)
    used = {label_column, name_column, network_column, alias_column, *axes}
    if unused := [column for column in table.columns if column and column not in used]:
        notes.append(f"Columns of {path.name} that are not used: {format_names(unused)}.")

    def cells(column: str | None) -> list[str]:
        return [row[column] if column else "" for row in rows.values()]

    names = unique_names([name or str(k) for k, name in zip(rows, cells(name_column), strict=True)])
    spelling = usual_spellings(cells(network_column))
    facts = zip(rows, names, cells(network_column), cells(alias_column), strict=True)
    regions = (
        Region(
            label,
            name,
            spelling[network] or None,
            _coordinates(table, rows[label], axes),
            (alias,) if alias else (),
        )
        for label, name, network, alias in facts
    )
    return AtlasTable(path, tuple(regions), tuple(notes))


def _without_units(table: Table) -> tuple[Table, list[str]]:
    """A first row with words above a column of numbers, and no number, gives units."""
    if len(table.rows) < 2:
        return table, []
    first, second, *others = table.rows
    is_over_numbers = any(number(first[c]) is None and _is_finite(second[c]) for c in first)
    if not is_over_numbers or any(map(_is_finite, first.values())):
        return table, []
    note = f"{_line_of(table, first)} is passed over, as a row of units."
    return Table(table.path, table.columns, [second, *others]), [note]


def _label_column(table: Table, in_image: Set[int | None]) -> str:
    """Of those that number the rows, the one with most of the image's labels, else the first."""

    def labels(column: str) -> list[int]:
        return [label for row in table.rows if (label := _whole(row[column])) is not None]

    columns = [column for name in LABELS if (column := table.find(name))]
    columns = [column for column in columns if 2 * len(labels(column)) > len(table.rows)]
    if not columns:
        raise InputError(
            f"{table.path} has no column of whole labels, such as 'index'; its first line gives "
            f"{format_names(map(repr, table.columns))}. Each line of a list needs a label and a "
            "name."
        )

    def merit(column: str) -> tuple[bool, int]:
        distinct = set(labels(column))
        return len(distinct) == len(table.rows), len(distinct & in_image)

    return max(columns, key=merit)


def _rows_by_label(table: Table, column: str) -> dict[int, dict[str, str]]:
    rows: dict[int, dict[str, str]] = {}
    for row in table.rows:
        label = _whole(row[column])
        if label is None:
            raise InputError(
                f"{_line_of(table, row)} has {row[column]!r} under {column!r}, where a whole "
                "label belongs. Correct or delete that line."
            )
        if label in rows:
            raise InputError(f"{table.path} lists label {label} twice in its column {column!r}.")
        rows[label] = row
    return dict(sorted(rows.items()))


def _find(table: Table, names: tuple[str, ...], label_column: str) -> str | None:
    columns = (table.find(name) for name in names)
    return next((column for column in columns if column and column != label_column), None)


def _names_by_values(table: Table, network_column: str | None) -> str | None:
    """The first column of text that tells most regions apart."""
    for column in table.columns:
        if column == network_column or re.search(NOT_NAMES, column, re.IGNORECASE):
            continue
        texts = {row[column] for row in table.rows if number(row[column]) is None}
        if 2 * len(texts) >= len(table.rows):
            return column
    return None


def _axes(table: Table) -> list[str]:
    for names in ("xyz", "RAS"):
        columns = [column for name in names if (column := table.find(name))]
        if len(columns) == 3:
            return columns
    return []


def _coordinates(table: Table, row: dict[str, str], axes: list[str]) -> tuple[float, ...] | None:
    for axis in axes:
        if number(row[axis]) is None:
            raise InputError(
                f"{_line_of(table, row)} has {row[axis]!r} under {axis!r}, where a number belongs."
            )
    xyz = np.array([number(row[axis]) for axis in axes], float)
    return tuple(xyz.tolist()) if axes and np.isfinite(xyz).all() else None


def _whole(cell: str) -> int | None:
    value = number(cell)
    return int(value) if value is not None and value.is_integer() and value >= 0 else None


def _is_finite(cell: str) -> bool:
    value = number(cell)
    return value is not None and bool(np.isfinite(value))


def _line_of(table: Table, row: dict[str, str]) -> str:
    """For messages: the file, and the last line that holds the row's cells in their order."""
    cells = ".*".join(re.escape(cell) for cell in row.values() if cell)
    from_the_end = len(table.rows) - table.rows.index(row)
    lines = read_lines(table.path)
    candidates = lines[: len(lines) - from_the_end + 1]
    numbers = [at for at, text in candidates if re.search(cells, text)]
    return f"{table.path}, line {numbers[-1]}," if numbers else f"A line of {table.path}"
