"""Applies the part of `select` that chooses scans by a column of their table or events."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from counterbold.data.columns.spellings import group_key
from counterbold.data.scan import Scan
from counterbold.errors import InputError, counted, did_you_mean, format_names, listed
from counterbold.io.discovery.selection import Selection, value_in, values_of
from counterbold.io.names.bids import entity_key
from counterbold.io.names.variants import Variants
from counterbold.io.tables.table import column_key


@dataclass(frozen=True)
class ColumnSelection:
    """The values to keep, by the name of their column."""

    values: Mapping[str, list[str]]
    label: str | None  # the column of the labels, which the events may hold

    @classmethod
    def of(
        cls,
        select: Selection,
        columns: Collection[str],
        label: str | None,
        files: Sequence[Path],
        variants: Variants,
    ) -> "ColumnSelection":
        """Take the keys that name one of the columns, and no entity of the files."""
        known = set(map(column_key, filter(None, [*columns, label])))
        values = {
            key: values_of(value)
            for key, value in select.items()
            if column_key(key) in known
            and not any(value_in(file, entity_key(key), variants) for file in files)
        }
        return cls(values, label)

    def apply(self, scans: Sequence[Scan]) -> tuple[list[Scan], list[str]]:
        """Return the scans that have one of the values in each column, and a note on each."""
        kept, notes = list(scans), []
        for column, values in self.values.items():
            cells = [self._cell(scan, column) for scan in kept]
            _require_present(column, values, cells)
            wanted = set(map(group_key, values))
            kept = [scan for scan, x in zip(kept, cells, strict=True) if group_key(x) in wanted]
            notes.append(
                f"Of {counted(len(cells), 'scan')}, only the {len(kept):,} whose {column} is "
                f"{listed(values, 'or')} are used (--select)."
            )
        return kept, notes

    def _cell(self, scan: Scan, column: str) -> str:
        key = column_key(column)
        if self.label and key == column_key(self.label):
            return scan.label or ""
        return next((cell for name, cell in scan.info.items() if column_key(name) == key), "")


def _require_present(column: str, values: Sequence[str], cells: Sequence[str]) -> None:
    """A misspelt value would otherwise drop its class or site without a word."""
    present = sorted(set(filter(None, cells)))
    for value in values:
        if group_key(value) not in map(group_key, present):
            raise InputError(
                f"No scan has the {column} {value!r} that --select (select=) asks for; they have "
                f"{format_names(present, 12) or 'none'}." + did_you_mean(value, present)
            )
