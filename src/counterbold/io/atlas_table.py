"""The table of an atlas: labels, names, networks and coordinates."""

import re
from collections.abc import Set
from pathlib import Path

import numpy as np

from counterbold.data.atlas import Region
from counterbold.data.cohort import unique_names
from counterbold.errors import InputError
from counterbold.io.bids import ending, entities, stem
from counterbold.io.identifiers import usual_spellings
from counterbold.io.lookup import read_lookup
from counterbold.io.table import Table, read_table
from counterbold.io.text import SPREADSHEETS, number

LABELS = (
    "index",
    "roi label",
    "roi number",
    "label id",
    "id",
    "region id",
    "value",
    "number",
    "label",
    "roi",
)
NAMES = ("name", "roi name", "region name", "label name", "label", "region", "roi")
NETWORKS = ("network", "network label", "network name", "community yeo", "yeo", "community")


def is_table(path: Path) -> bool:
    return ending(path) in (
        ".tsv",
        ".csv",
        ".txt",
        ".lut",
        ".ctab",
        ".label",
        ".xml",
        *SPREADSHEETS,
    )


def table_beside(image: Path) -> Path | None:
    """The one table in an atlas's folder that is named after it."""

    def base(path: Path) -> str:
        return re.sub(r"_(space|res|den|hemi)-[^_]+|_\dmm", "", stem(path)).lower()

    after = re.compile(
        re.escape(base(image)) + r"([._](roi_)?(labels?|lut|nii|centroid_ras|info))?"
    )
    tables = [path for path in sorted(image.parent.iterdir()) if is_table(path)]
    found = [path for path in tables if after.fullmatch(base(path))]
    name = entities(image.name).get("atlas")
    found = found or [path for path in tables if name and path.name == f"atlas-{name}_dseg.tsv"]
    return found[0] if found else None


def read_regions(path: Path, in_image: Set[int | None] = frozenset()) -> tuple[Region, ...]:
    """In the order of their labels. Label 0 is the background.

    in_image: the labels to describe, which decide between AAL's two numberings.
    """
    table = read_lookup(path) or read_table(path, expected=(*LABELS, *NAMES))
    label = next((c for name in LABELS if (c := table.find(name)) and _is_whole(table, c)), None)
    if (code := table.find("code")) and label and _is_whole(table, code):
        label = max(
            label, code, key=lambda c: sum(number(row[c]) in in_image for row in table.rows)
        )
    if label is None:
        raise InputError(f"{path} has no column of whole labels, such as 'index'.")
    name = next((c for name in NAMES if (c := table.find(name)) and c != label), None)
    network, alias = table.find(*NETWORKS), table.find("cifti label", *["code"] * (label != code))
    axes = next((cs for xyz in ("xyz", "RAS") if all(cs := [table.find(a) for a in xyz])), [])
    rows = {int(number(row[label]) or 0): row for row in table.rows}
    if len(rows) < len(table.rows):
        raise InputError(f"{path} lists a label twice in its column {label!r}.")
    if (
        0 in rows
        and name
        and not re.search(r"^$|^\?|unknown|background|none|wall|clear", rows[0][name].lower())
    ):
        raise InputError(
            f"{path} gives label 0 to {rows[0][name]!r}, but 0 is the background of an atlas; "
            "number its regions as the image does."
        )
    rows.pop(0, None)
    labels = sorted(rows)
    names = unique_names([(name and rows[k][name]) or str(k) for k in labels])
    spelling = usual_spellings(rows[k][network] for k in labels if network)

    def region(k: int, name: str) -> Region:
        row = rows[k]
        numbers = [number(row[axis or ""]) for axis in axes]
        if None in numbers:
            raise InputError(f"{path} has a coordinate of label {k} that is no number.")
        xyz = np.array(numbers, float)
        place = tuple(xyz.tolist()) if len(xyz) and np.isfinite(xyz).all() else None
        aliases = (row[alias],) if alias and row[alias] else ()
        return Region(k, name, (network and spelling[row[network]]) or None, place, aliases)

    return tuple(map(region, labels, names))


def _is_whole(table: Table, column: str) -> bool:
    return all(re.fullmatch(r"\d+(\.0+)?", row[column]) for row in table.rows)
