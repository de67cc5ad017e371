"""Finding a table's identifiers in the addresses of scans."""

import re
from collections import defaultdict
from collections.abc import Iterable

from counterbold.errors import InputError, format_names
from counterbold.io.names.identifiers import Tokens, tokens
from counterbold.io.names.people import WORD, Names, Word, subject_in, words_in

SPLIT_NUMBER = re.compile(r"\d[\W_]+\d")


def _stripped(identifier: str) -> set[Tokens | str]:
    """The keys of an identifier as a BIDS label, which has only letters and digits.

    Where that joins two numbers, as in 01_02, the leading zeros count.
    """
    whole = identifier.casefold().removesuffix(".0")
    labels = {re.sub(r"[\W_]", "", text) for text in (whole, re.sub(r"^sub[-_]", "", whole))}
    if SPLIT_NUMBER.search(whole):
        return {*labels}
    return {*labels, *map(tokens, labels)}


def _form(identifier: str) -> str:
    return re.sub(r"\d", "#", " ".join(tokens(identifier)))


class Roster:
    """The identifiers of a table, to be found in addresses."""

    def __init__(self, identifiers: Iterable[str]) -> None:
        self.known = {tokens(identifier): identifier for identifier in identifiers}
        self._by_stripped: dict[Tokens | str, set[str]] = defaultdict(set)
        for identifier in self.known.values():
            for key in _stripped(identifier):
                self._by_stripped[key].add(identifier)
        self.forms = set(map(_form, self.known.values()))
        self.longest = max(map(len, self.known), default=0)
        self.unnumbered = any(not re.search(r"\d", known) for known in self.known.values())

    def resembles(self, word: Word) -> bool:
        """Whether the word has the letters and as many digits as an identifier."""
        return bool(word.digits) and _form(word.text) in self.forms

    def exactly(self, identifier: str) -> str | None:
        """Up to case, leading zeros and a leading "sub"; failing that, up to punctuation."""
        return self.known.get(tokens(identifier)) or self.without_punctuation(identifier)

    def without_punctuation(self, label: str) -> str | None:
        """The identifier that only this brings to match, as NDAR_INV01 does NDARINV01."""
        if tokens(label) in self.known or SPLIT_NUMBER.search(label):  # 1_1 may be 1's first run
            return None
        matches = {match for key in _stripped(label) for match in self._by_stripped.get(key, ())}
        if len(matches) > 1:
            raise InputError(
                f"Without punctuation, {label} matches several participants: "
                f"{format_names(sorted(matches))}. List their files in a column 'file' of the "
                "table."
            )
        return matches.pop() if matches else None

    def match(self, address: str, names: Names) -> str | None:
        own = names.candidates(address)
        words = own
        if self.unnumbered and not subject_in(address):
            words = [*own, *(word for word in words_in(address) if not word.digits)]
        spans = {span: known for word in words for span, known in self._around(word, address)}
        found = {
            known
            for (i, j), known in spans.items()
            if not any(a <= i and j <= b and (a, b) != (i, j) for a, b in spans)
        }
        if not found:  # an identifier may look like a run or a setting
            return None if subject_in(address) else self._whole_name(address, own)
        for word in (w for w in own if not any(i <= w.start < j for i, j in spans)):
            if names.varies(word) and (known := self.exactly(word.digits)):
                found.add(known)  # P01 may be the table's 1, which puts another number in doubt
            elif word == own[0] and self.resembles(word):
                found.add(word.text)  # it may be a person whom the table lacks
        if len(found) > 1:
            raise InputError(
                f"{address} matches several participants: {format_names(sorted(found))}. Name the "
                "files sub-<label>, or list them in a column 'file' of the table."
            )
        return found.pop()

    def _whole_name(self, address: str, own: list[Word]) -> str | None:
        name = address.rpartition("/")[2]
        return None if own and name.isdigit() else self.exactly(name)

    def _around(self, word: Word, address: str) -> Iterable[tuple[tuple[int, int], str]]:
        """The identifiers that consist of the word and its neighbours, and where they stand."""
        starts = [found.start() for found in WORD.finditer(address, 0, word.start)]
        ends = [found.end() for found in WORD.finditer(address, word.end)]
        for start in [*starts, word.start][-self.longest - 1 :]:
            for end in [word.end, *ends][: self.longest]:
                if known := self.exactly(address[start:end]):
                    yield (start, end), known
