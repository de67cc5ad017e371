"""Looks up a table's identifiers, by themselves and inside the addresses of scans."""

import re
from collections import defaultdict
from collections.abc import Iterable

from counterbold.errors import InputError, format_names
from counterbold.io.names.identifiers import Tokens, tokens
from counterbold.io.names.people import WORD, NamingScheme, Word, subject_in, words_in

LONG_NUMBER = 4  # digits
SPLIT_NUMBER = re.compile(r"\d[\W_]+\d")


Span = tuple[int, int]  # the start and end of a piece of an address


class IdentifierIndex:
    """A table's identifiers, which can be looked up under other spellings and inside addresses."""

    def __init__(self, identifiers: Iterable[str]) -> None:
        self._by_tokens = {tokens(identifier): identifier for identifier in identifiers}
        self.identifiers = list(self._by_tokens.values())  # one spelling of each
        self._by_label: dict[Tokens | str, set[str]] = defaultdict(set)
        for identifier in self.identifiers:
            for key in _label_keys(identifier):
                self._by_label[key].add(identifier)
        self._forms = set(map(_form, self.identifiers))
        self._most_tokens = max(map(len, self._by_tokens), default=0)
        self._some_lack_digits = any(not re.search(r"\d", name) for name in self.identifiers)

    def resembles(self, word: Word) -> bool:
        """Say whether the word has the same letters and as many digits as some identifier."""
        return bool(word.digits) and _form(word.text) in self._forms

    def find(self, identifier: str) -> str | None:
        """Return the table's spelling of an identifier, if it has one.

        Letter case, leading zeros and a leading "sub" are ignored. Failing that, so is punctuation.
        """
        return self._by_tokens.get(tokens(identifier)) or self.find_without_punctuation(identifier)

    def find_without_punctuation(self, label: str) -> str | None:
        """Return the identifier that matches only without punctuation: NDAR_INV01 for NDARINV01."""
        if tokens(label) in self._by_tokens:
            return None
        if SPLIT_NUMBER.search(label):  # 1_1 may be the first run of 1, and not 11
            return None
        matches = {match for key in _label_keys(label) for match in self._by_label.get(key, ())}
        if len(matches) > 1:
            raise InputError(
                f"Without punctuation, {label} matches several participants: "
                f"{format_names(sorted(matches))}. List their files in a column 'file' of the "
                "table."
            )
        return matches.pop() if matches else None

    def find_in(self, address: str, naming: NamingScheme) -> str | None:
        """Return the identifier that an address holds, if any. Several are an error."""
        candidates = naming.candidates(address)
        words = list(candidates)
        if self._some_lack_digits and not subject_in(address):
            words += [word for word in words_in(address) if not word.digits]
        by_span: dict[Span, str] = {}
        for word in words:
            by_span.update(self._identifiers_around(word, address))
        if not by_span:
            whole_name = self._find_whole_name(address, candidates)
            return whole_name or self._find_number(candidates, naming)
        matches = {by_span[span] for span in by_span if not _is_inside_another(span, by_span)}
        for word in candidates:
            if any(start <= word.start < end for start, end in by_span):
                continue
            by_number = self.find(word.digits) if naming.varies(word) else None
            if by_number:
                matches.add(by_number)  # P01 may be the table's 1, which puts the match in doubt
            elif word == candidates[0] and self.resembles(word):
                matches.add(word.text)  # it may be a person whom the table lacks
        if len(matches) > 1:
            raise InputError(
                f"{address} matches several participants: {format_names(sorted(matches))}. Name "
                "the files sub-<label>, or list them in a column 'file' of the table."
            )
        return matches.pop()

    def _find_whole_name(self, address: str, candidates: list[Word]) -> str | None:
        """An identifier may look like a run or a setting, and so be no candidate."""
        name = address.rpartition("/")[2]
        if subject_in(address) or (candidates and name.isdigit()):
            return None
        return self.find(name)

    def _find_number(self, candidates: list[Word], naming: NamingScheme) -> str | None:
        """Match S51159 to 51159. Short numbers, or prefixes that differ, could be others' too."""
        if len(candidates) != 1:
            return None
        (word,) = candidates
        is_long = len(word.digits.lstrip("0")) >= LONG_NUMBER
        is_prefixed_number = word.text.endswith(word.digits) and naming.has_shared_prefix(word)
        return self.find(word.digits) if is_long and is_prefixed_number else None

    def _identifiers_around(self, word: Word, address: str) -> Iterable[tuple[Span, str]]:
        """The identifiers that consist of the word and its neighbours, and where they stand."""
        starts = [match.start() for match in WORD.finditer(address, 0, word.start)]
        ends = [match.end() for match in WORD.finditer(address, word.end)]
        for start in [*starts, word.start][-self._most_tokens - 1 :]:
            for end in [word.end, *ends][: self._most_tokens]:
                if identifier := self.find(address[start:end]):
                    yield (start, end), identifier


def _is_inside_another(span: Span, spans: Iterable[Span]) -> bool:
    return any(start <= span[0] and span[1] <= end and (start, end) != span for start, end in spans)


def _label_keys(identifier: str) -> set[Tokens | str]:
    """The keys of an identifier as a BIDS label, which has only letters and digits.

    Where that joins two numbers, as in 01_02, the leading zeros count.
    """
    whole = identifier.casefold().removesuffix(".0")
    without_prefix = re.sub(r"^sub[-_]", "", whole)
    labels = {re.sub(r"[\W_]", "", text) for text in (whole, without_prefix)}
    if SPLIT_NUMBER.search(whole):
        return {*labels}
    return {*labels, *map(tokens, labels)}


def _form(identifier: str) -> str:
    """The identifier with # for each digit."""
    return re.sub(r"\d", "#", " ".join(tokens(identifier)))
