"""Which words of a scan's address name its person, judged against the other scans' addresses.

An address is a file's folders and stem, and the scan's name inside the file, joined by slashes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from counterbold.errors import InputError
from counterbold.io.names.identifiers import REPEAT, Tokens, tokens

SUBJECT = re.compile(
    r"(?<![^\W_])(?:(?:sub|subj|subject)-|(?:sub|subj|subject|participant)[-_ ]?(?=\d))"
    r"([^\W_]+(?:[-+][^\W_]+)*)",
    re.IGNORECASE,
)
SETTING = re.compile(
    r"(?<![^\W_])(?:(?:space|atlas|seg|desc|res|den|hemi|feature|stat|reg|hash|echo)-[^\W_]+"
    r"|(?:batch|cohort|study|fold|echo|week|month|tp|timepoint|block|trial)[-_ ]?\d\d?"
    r"|(?:19|20)\d\d-[01]\d-[0-3]\d|rois_[^/]+|\dT|[lr]h|hemi[lr]|cortex(?:left|right))(?![^\W_])"
    r"|(?<=\d\d)[rstv]\d(?![^\W_])",
    re.IGNORECASE,
)
CONTENT = re.compile(  # what a file holds; a number after it is a person's only if no other is
    r"bold|func|[rt]?fmri|ts|tc|(time)?series|(roi)?signals?|data|scan|maps?|betas?|con|cope|[tz]stat"
    r"|spmt|rois?|atlas|parc(els)?|schaefer|aal|cc|glasser|gordon|power|shen|difumo|yeo|ica"
)
DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
GROUP = re.compile(r"(control|ctrl|hc|healthy|patient|pat|case)s?|group.?\d\d?", re.IGNORECASE)
WORD = re.compile(r"[^\W_]+")
PLACE_OR_WORD = re.compile(r"((?:site|group)[-_ ]?\d\d?(?![^\W_]))|[^\W_]+", re.IGNORECASE)


class Word(NamedTuple):
    text: str
    start: int
    digits: str  # its first number, as written
    slot: str  # its leading letters, or else what it follows: bold for bold1 and bold_1

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_content(self) -> bool:
        return bool(CONTENT.fullmatch(self.slot))


@lru_cache(maxsize=1 << 14)
def words_in(address: str) -> tuple[Word, ...]:
    """Less those that name a run, a session or a setting. A site's number counts as letters."""
    masked = address
    for pattern in (SETTING, REPEAT):
        masked = pattern.sub(lambda found: " " * len(found[0]), masked)
    words: list[Word] = []
    for found in PLACE_OR_WORD.finditer(masked):
        letters, digits = re.findall(r"^(\D*)(\d*)", found[0].lower())[0]
        digits = "" if found[1] else digits
        before = f"/{address.count('/', 0, found.start())}"
        if words and "/" not in address[words[-1].end : found.start()]:
            before = "#" if words[-1].digits else words[-1].slot
        words.append(Word(found[0], found.start(), digits, letters or before))
    return tuple(words)


@lru_cache(maxsize=1 << 14)
def subject_in(address: str) -> Word | None:
    """The label after the innermost "sub": 01 in sub-01_bold, sub-01-rest and sub01run1."""
    marks = list(SUBJECT.finditer(address))
    if not marks:
        return None
    mark = next(m for m in marks if "/" not in address[m.end() : marks[-1].start()])
    words = words_in(mark[1])
    numbers = [word for word in words if word.digits]
    numbers[1:] = [word for word in numbers[1:] if not word.is_content and word.digits[1:]]
    last = numbers or words
    return Word(mark[1][: last[-1].end] if last else mark[1], mark.start(1), "", "sub")


class Names:
    """A word that all addresses share, such as an atlas's size, tells no one apart."""

    def __init__(self, addresses: Iterable[str]) -> None:
        worded = [words_in(address) for address in addresses]
        self.shared: set[tuple[str, Tokens]] = set()
        for numeric in (True, False):
            sets = [{_mark(w) for w in words if bool(w.digits) == numeric} for words in worded]
            sets = list(filter(None, sets)) if numeric else sets
            self.shared |= set.intersection(*sets) if sets else set()
        numbers = defaultdict(set)
        for word in (word for words in worded for word in words if word.digits):
            numbers[word.slot].add(word.digits)
        self.varied = {slot for slot, all_digits in numbers.items() if len(all_digits) > 1}
        self.width = defaultdict(int, {s: max(map(len, found)) for s, found in numbers.items()})
        self.counting = {s for s, all_digits in numbers.items() if min(map(int, all_digits)) <= 1}

    def varies(self, word: Word) -> bool:
        return _mark(word) not in self.shared

    def candidates(self, address: str) -> list[Word]:
        """The words that may name the person; with several, the address leaves it open."""
        if subject := subject_in(address):
            return [subject]
        words = words_in(address)
        numbers = [word for word in words if word.digits]
        varying = [word for word in numbers if self.varies(word)]
        own = [word for word in numbers if not word.is_content and not self.varies(word)]
        if varying and not (own and all(self._counts_runs(own[0], word) for word in varying)):
            first, *later = varying[self._site_counters(varying) :]
            return [first, *(word for word in later if self._rivals(first, word))]
        plain = [w for w in words if not w.digits and not w.is_content and self.varies(w)]
        if own and not (plain and plain[0].start < own[0].start):
            return [own[0], *(word for word in own[1:] if word.digits[1:])]
        named = [word for word in plain if not (GROUP.fullmatch(word.text) or word.slot == "site")]
        return named or plain or numbers[:1]

    def _site_counters(self, numbers: list[Word]) -> int:
        """How many single digits stand before a serial number, as in UCLA_1_0051201."""
        for place, word in enumerate(numbers):
            if self.width[word.slot] > 1:
                return place * (3 < len(word.digits.lstrip("0")) < 8 and not word.is_content)
        return 0

    def _counts_runs(self, first: Word, later: Word) -> bool:
        """As in 11/bold_1."""
        short = later.is_content and self.width[later.slot] < 2
        return short and not first.is_content and first.start < later.start

    def _rivals(self, first: Word, later: Word) -> bool:
        """Whether a later number could be the person's too, and not a count of their scans."""
        width, leading = self.width[later.slot], self.width[first.slot]
        counts = width < 2 or (
            later.slot in self.counting and (later.is_content or width + 1 < leading)
        )
        return not (
            later.slot not in self.varied
            or DATE.fullmatch(later.text)
            or tokens(later.text) == tokens(first.text)
            or (counts and leading > 1)
            or self._counts_runs(first, later)
        )

    def people(self, addresses: Sequence[str]) -> list[str | None]:
        """Without a table. None for an address that names nobody."""
        found = [self._person(address) for address in addresses]
        spellings, owners = defaultdict(list), dict[Tokens, tuple[Tokens, str]]()
        for address, (key, claims, name) in zip(addresses, found, strict=True):
            spellings[key].append(name)
            for claim in claims:
                owner, other = owners.setdefault(claim, (key, address))
                if owner != key:
                    raise InputError(
                        f"The names {other} and {address} do not show whether they are one "
                        "person's; give a participants table, or put sub-<label> in the names."
                    )
        usual = {key: min(names, key=lambda n: len(tokens(n))) for key, names in spellings.items()}
        return [usual[key] or None for key, _, _ in found]

    def _person(self, address: str) -> tuple[Tokens, list[Tokens], str]:
        """What all of a person's addresses share, its parts that no one else may have, a name."""
        own = self.candidates(address)
        if not own:
            return (), [], ""
        first = own[0]
        if subject_in(address):
            numbers = [tokens(word.text) for word in words_in(first.text) if word.digits]
            return tokens(first.text), numbers[:1] if numbers[1:] else [], f"sub-{first.text}"
        before = [w for w in words_in(address) if w.start < first.start and not w.is_content]
        group = [w for w in before if GROUP.fullmatch(w.text) and self.varies(w)]
        recurs = first.text.isdigit() and int(first.text) < 100  # as each site counts from 1
        scope = [w for w in before if self.varies(w)] if recurs else group
        beside = [w for w in before if "/" not in address[w.end : first.start]]
        name = _joined(sorted({*scope, *beside, first}, key=lambda word: word.start))
        bare = [re.sub(r"^(\D*\d+)\D+$", r"\1", word.text) for word in own]  # 01 of 01a
        claims = [tokens(f"{_joined(group)} {number}") for number in bare]
        return tokens(_joined([*scope, *own])), claims, name


def _mark(word: Word) -> tuple[str, Tokens]:
    return word.slot, tokens(word.text)


def _joined(words: Iterable[Word]) -> str:
    return "_".join(word.text for word in words)
