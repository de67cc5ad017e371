"""Finds the sites that a scan's folders and name mention."""

import re

from counterbold.io.names.identifiers import tokens
from counterbold.io.names.people import WORD
from counterbold.io.subjects.participants import Participants
from counterbold.io.subjects.rows import RowIndices

MARKED_SITE = re.compile(
    r"(?<![^\W_])(?:site|cent(?:er|re))(?:[-_ ]([^\W_]+)|(\d+|[a-z])(?![^\W_]))", re.IGNORECASE
)
MOST_WORDS = 3  # in a site's name


def site_key(name: str) -> str:
    """Return a key that is equal for all spellings of a site, such as NYU, nyu and site-NYU."""
    if marked := MARKED_SITE.fullmatch(name):
        name = marked[1] or marked[2]
    return "".join(tokens(name))


def marked_sites(address: str) -> set[str]:
    """Return the keys of the sites that follow "site" or "centre", as in site-1 and siteA."""
    return {site_key(match[0]) for match in MARKED_SITE.finditer(address)}


class TableSites:
    """The sites of a participants table, which the addresses of scans may mention."""

    def __init__(self, participants: Participants) -> None:
        columns = participants.roles.columns("site")
        self._identifiers = participants.rows.identifiers
        self._by_row = [
            {site_key(row[column]) for column in columns if row[column]}
            for row in participants.cleaned_rows
        ]
        self._all = set[str]().union(*self._by_row)

    def mentioned_in(self, address: str) -> set[str]:
        """Return the keys of the table's sites in an address.

        A number or a single letter counts only if it is marked as a site.
        """
        if not self._all:
            return set()
        words = WORD.findall(address)
        phrases = {
            site_key(" ".join(words[start : start + length]))
            for start in range(len(words))
            for length in range(1, MOST_WORDS + 1)
        }
        names = {phrase for phrase in phrases if len(phrase) > 1 and not phrase.isdigit()}
        return (names | marked_sites(address)) & self._all

    def agreeing(self, indices: RowIndices, address: str) -> RowIndices:
        """Of one person's rows, drop those that give another site than the address does."""
        if not indices:
            return indices
        identifier = self._identifiers[min(indices)]
        sites = self.mentioned_in(address) - self.mentioned_in(identifier)
        if not sites:
            return indices
        return frozenset(i for i in indices if not self._by_row[i] or self._by_row[i] & sites)
