"""Chooses a table's rows by what is known of a scan: its person, session, run or name."""

from collections import defaultdict
from collections.abc import Mapping

from counterbold.io.names.identifier_index import IdentifierIndex
from counterbold.io.names.identifiers import (
    ID_COLUMNS,
    OCCASIONS,
    is_phase,
    key_of,
    tokens,
    value_key,
)
from counterbold.io.names.people import WORD
from counterbold.io.tables.table import Table, column_key

RowIndices = frozenset[int]


class Rows:
    """Looks up a table's rows by person, session, run, task or any other cell."""

    def __init__(self, table: Table, id_columns: tuple[str, ...] = ID_COLUMNS) -> None:
        self.table = table
        self.all = frozenset(range(len(table.rows)))
        self.identifier = table.find(*id_columns)  # the column's name
        self.identifiers = table.cells(self.identifier) if self.identifier else []
        self.people = IdentifierIndex(filter(None, self.identifiers))
        self.columns = _columns_by_key(table)
        # The table's `value_key` for each session that the scans' names write in another way.
        self.session_spellings: dict[str, str] = {}
        self._by_person = defaultdict(list)
        for i, identifier in enumerate(self.identifiers):
            self._by_person[tokens(identifier)].append(i)
        self._by_column: dict[str, dict[str, RowIndices]] = {}

    def of_person(self, identifier: str | None) -> RowIndices:
        """Return the rows with this identifier, however they spell it."""
        if not identifier:
            return frozenset()
        return frozenset(self._by_person.get(tokens(identifier), ()))

    def has(self, key: str, value: str) -> bool:
        """Say whether the column for a key, such as "task", has this value."""
        if not value or key not in self.columns:
            return False
        return value_key(value) in self._by_value(self.columns[key])

    def keys_in(self, column: str) -> set[str]:
        """Return the `value_key` of each of the column's values."""
        return self._by_value(column).keys() - {""}

    def mentioned_in(self, address: str) -> dict[str, str]:
        """Return the table's session and task that an address has as plain words: P01_motor."""
        words = [word for word in WORD.findall(address) if len(word) > 1 and not word.isdigit()]
        return {key: word for key in ("ses", "task") for word in words if self.has(key, word)}

    def agreeing(self, indices: RowIndices, facts: Mapping[str, str]) -> RowIndices:
        """Keep the rows that agree with a scan's facts. An empty cell agrees with anything.

        A value that no row has is ignored, unless it is a session, day, run or task.
        """
        for key, value in facts.items():
            if key in self.columns and (key in OCCASIONS or self.has(key, value)):
                by_value = self._by_value(self.columns[key])
                wanted = value_key(value)
                if key == "ses":
                    wanted = self.session_spellings.get(wanted, wanted)
                indices &= by_value.get(wanted, frozenset()) | by_value.get("", frozenset())
        return indices

    def with_name(self, indices: RowIndices, name: str) -> RowIndices | None:
        """Keep the rows with a cell that is this name, or some of its words.

        The result is None if no cell of the whole table is.
        """
        phrases = _phrases(name)
        if not phrases:
            return None
        matches = []
        for by_value in map(self._by_value, self.columns.values()):
            longest = next((phrase for phrase in phrases if phrase in by_value), None)
            if longest is not None:
                matches.append(by_value[longest])
        if not matches:
            return None
        # A word such as "left" may stand in several columns, and be meant for only one.
        return indices.intersection(*matches) or indices & frozenset().union(*matches)

    def _by_value(self, column: str) -> dict[str, RowIndices]:
        if column not in self._by_column:
            by_value = defaultdict(list)
            for i, cell in enumerate(self.table.cells(column)):
                by_value[value_key(cell)].append(i)
            self._by_column[column] = {key: frozenset(rows) for key, rows in by_value.items()}
        return self._by_column[column]


def _phrases(name: str) -> list[str]:
    """The `value_key` of each run of words, the longest first.

    Numbers are left out, and so are single letters unless the name is only one word.
    """
    words = WORD.findall(name)
    phrases = [
        value_key(" ".join(words[start : start + length]))
        for length in range(len(words), 0, -1)
        for start in range(len(words) - length + 1)
    ]
    if len(words) > 1:
        phrases = [phrase for phrase in phrases if len(phrase) > 1]
    return [phrase for phrase in phrases if not phrase.isdigit()]


def _columns_by_key(table: Table) -> dict[str, str]:
    """The columns by what they hold. "session" goes before "visit", and "sessions" is a count."""
    named_columns = filter(None, table.columns)
    columns: dict[str, str] = {}
    for column in sorted(named_columns, key=lambda column: not column.lower().startswith("ses")):
        name = column_key(column)
        is_plural = name.endswith("s") and name not in ("ses", "sess")
        columns.setdefault(name if is_plural else key_of(column), column)
    for column in list(columns.values()):
        if table.rows and all(is_phase(row[column]) for row in table.rows):
            columns.setdefault("ses", column)
    columns.pop("sub", None)
    return columns
