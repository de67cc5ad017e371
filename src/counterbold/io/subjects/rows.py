"""Choosing the rows of a table by what is known of a scan: its person, session, run or name."""

from collections import defaultdict
from collections.abc import Mapping

from counterbold.io.names.identifiers import (
    ID_COLUMNS,
    OCCASIONS,
    is_phase,
    key_of,
    tokens,
    value_key,
)
from counterbold.io.names.people import WORD
from counterbold.io.names.roster import Roster
from counterbold.io.tables.table import Table, column_key

Places = frozenset[int]  # of rows


class Rows:
    def __init__(self, table: Table, id_columns: tuple[str, ...] = ID_COLUMNS) -> None:
        self.table, self.all = table, frozenset(range(len(table.rows)))
        self.identifier = table.find(*id_columns)
        self.identifiers = [row[self.identifier] for row in table.rows] if self.identifier else []
        self._by_person = defaultdict(list)
        for i, identifier in enumerate(self.identifiers):
            self._by_person[tokens(identifier)].append(i)
        self.roster = Roster(filter(None, self.identifiers))
        self.columns = _by_key(table)
        self.sessions: dict[str, str] = {}  # the table's key for those that it writes otherwise
        self._indices: dict[str, dict[str, Places]] = {}

    def of_person(self, identifier: str | None) -> Places:
        return frozenset(self._by_person.get(tokens(identifier), ()) if identifier else ())

    def has(self, key: str, value: str) -> bool:
        return (
            bool(value)
            and key in self.columns
            and value_key(value) in self._index(self.columns[key])
        )

    def mentioned_in(self, address: str) -> dict[str, str]:
        """The table's sessions and tasks that a name has as plain words, as in P01_motor."""
        words = [word for word in WORD.findall(address) if word[1:] and not word.isdigit()]
        return {key: word for key in ("ses", "task") for word in words if self.has(key, word)}

    def agreeing(self, places: Places, facts: Mapping[str, str]) -> Places:
        """An empty cell agrees with anything. Only a session, run or task must be in the table."""
        for key, value in facts.items():
            if key in self.columns and (key in OCCASIONS or self.has(key, value)):
                index = self._index(self.columns[key])
                wanted = value_key(value)
                if key == "ses":
                    wanted = self.sessions.get(wanted, wanted)
                places &= index.get(wanted, frozenset()) | index.get("", frozenset())
        return places

    def called(self, places: Places, name: str) -> Places | None:
        """The rows with a cell that is this name or words of it; None if the table has none."""
        words = WORD.findall(name)
        spans = [
            words[i : i + n] for n in range(len(words), 0, -1) for i in range(len(words) - n + 1)
        ]
        keys = [value_key(" ".join(span)) for span in spans]
        keys = [key for key in keys if not key.isdigit() and (key[1:] or not words[1:])]
        found = [
            index[key]
            for index in map(self._index, self.columns.values() if keys else ())
            for key in [key for key in keys if key in index][:1]
        ]
        if not found:
            return None
        # A word such as "left" may stand in several columns, and be meant for one.
        return places.intersection(*found) or places & frozenset().union(*found)

    def keys_in(self, column: str) -> set[str]:
        """The `value_key` of each of its values."""
        return self._index(column).keys() - {""}

    def _index(self, column: str) -> dict[str, Places]:
        if column not in self._indices:
            places = defaultdict(list)
            for i, row in enumerate(self.table.rows):
                places[value_key(row[column])].append(i)
            self._indices[column] = {key: frozenset(found) for key, found in places.items()}
        return self._indices[column]


def _by_key(table: Table) -> dict[str, str]:
    """The columns by what they hold. "session" goes before "visit", and "sessions" is a count."""
    columns: dict[str, str] = {}
    for column in sorted(
        filter(None, table.columns), key=lambda c: not c.lower().startswith("ses")
    ):
        name = column_key(column)
        is_plural = name.endswith("s") and name not in ("ses", "sess")
        columns.setdefault(name if is_plural else key_of(column), column)
    for column in columns.copy().values():
        if table.rows and all(is_phase(row[column]) for row in table.rows):
            columns.setdefault("ses", column)
    columns.pop("sub", None)
    return columns
