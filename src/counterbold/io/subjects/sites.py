"""The sites that a scan's folders and name mention."""

import re

from counterbold.io.names.identifiers import tokens
from counterbold.io.names.people import WORD
from counterbold.io.subjects.participants import Participants
from counterbold.io.subjects.rows import Places

MARKED_SITE = re.compile(
    r"(?<![^\W_])(?:site|cent(?:er|re))(?:[-_ ]([^\W_]+)|(\d+|[a-z])(?![^\W_]))", re.IGNORECASE
)
LONGEST_NAME = 3  # words


def site_key(name: str) -> str:
    """Equal for NYU, nyu and site-NYU."""
    marked = MARKED_SITE.fullmatch(name)
    return "".join(tokens(marked[1] or marked[2] if marked else name))


class SitesInNames:
    """Those of the participants table."""

    def __init__(self, people: Participants) -> None:
        columns = people.roles.columns("site")
        self._identifiers = people.rows.identifiers
        self._of_row = [{site_key(row[c]) for c in columns if row[c]} for row in people.cleaned]
        self._all = set[str]().union(*self._of_row)

    def mentioned_in(self, address: str) -> set[str]:
        """A number or a letter is a site only after the word, as in site-1 and siteA."""
        if not self._all:
            return set()
        words = WORD.findall(address)
        phrases = {
            site_key(" ".join(words[start : start + length]))
            for start in range(len(words))
            for length in range(1, LONGEST_NAME + 1)
        }
        names = {phrase for phrase in phrases if len(phrase) > 1 and not phrase.isdigit()}
        marked = {site_key(match[0]) for match in MARKED_SITE.finditer(address)}
        return (names | marked) & self._all

    def agreeing(self, places: Places, address: str) -> Places:
        """Of one person's rows, those that are not about another site than the address."""
        if not places:
            return places
        mentioned = self.mentioned_in(address) - self.mentioned_in(self._identifiers[min(places)])
        if not mentioned:
            return places
        return frozenset(i for i in places if not self._of_row[i] or self._of_row[i] & mentioned)
