"""Finds the words of a scan's address that name its person, by comparison with other scans'."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from counterbold.errors import InputError
from counterbold.io.names.identifiers import REPEAT, Tokens, tokens

SUBJECT = re.compile(
    r"(?<![^\W_])(?:(?:sub|subj|subject)-|(?:sub|subj|subject|participant)[-_ ]?(?=\d))"
    r"([^\W_]+(?:[-+][^\W_]+)*)",
    re.IGNORECASE,
)
# A part of a name whose number is no person's, such as space-MNI152, fold2, 3T or a date.
SETTING = re.compile(
    r"(?<![^\W_])(?:(?:space|atlas|seg|desc|res|den|hemi|feature|stat|reg|hash|echo)-[^\W_]+"
    r"|(?:batch|cohort|study|fold|echo|week|month|tp|timepoint|block|trial)[-_ ]?\d\d?"
    r"|(?:19|20)\d\d-[01]\d-[0-3]\d|rois_[^/]+|\dT|[lr]h|hemi[lr]|cortex(?:left|right))(?![^\W_])"
    r"|(?<=\d\d)[rstv]\d(?![^\W_])",
    re.IGNORECASE,
)
# A word for what a file holds. A number after it is a person's only if no other number is.
CONTENT = re.compile(
    r"bold|func|[rt]?fmri|ts|tc|(time)?series|(roi)?signals?|data|scan|maps?|betas?|con|cope|[tz]stat"
    r"|spmt|rois?|atlas|parc(els)?|schaefer|aal|cc|glasser|gordon|power|shen|difumo|yeo|ica"
)
DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
GROUP = re.compile(r"(control|ctrl|hc|healthy|patient|pat|case)s?|group.?\d\d?", re.IGNORECASE)
WORD = re.compile(r"[^\W_]+")
SITE_OR_WORD = re.compile(r"(?P<site>(?:site|group)[-_ ]?\d\d?(?![^\W_]))|[^\W_]+", re.IGNORECASE)

Item = TypeVar("Item")
WordKey = tuple[str, Tokens]  # a word's slot and its tokens


class Word(NamedTuple):
    """A run of letters and digits in an address."""

    text: str
    start: int
    digits: str  # its first number, as written
    # What pairs it with a word of another address: its leading letters, or else what it follows.
    # That is "bold" for the 1 in both bold1 and bold_1, "#" after a number, and "/2" at the start
    # of the third part of the path.
    slot: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_content(self) -> bool:
        """Whether it says what the file holds, as "bold" and "aal116" do."""
        return bool(CONTENT.fullmatch(self.slot))


@lru_cache(maxsize=1 << 14)
def words_in(address: str) -> tuple[Word, ...]:
    """Return an address's words, apart from those that name a run, a session or a setting.

    The number of a site or group, as in site-1, does not count among a word's `digits`.
    """
    masked = address
    for pattern in (SETTING, REPEAT):
        masked = pattern.sub(lambda match: " " * len(match[0]), masked)
    words: list[Word] = []
    for match in SITE_OR_WORD.finditer(masked):
        letters, digits = re.findall(r"^(\D*)(\d*)", match[0].lower())[0]
        if match["site"]:
            digits = ""
        if letters:
            slot = letters
        elif not words or "/" in address[words[-1].end : match.start()]:
            slot = f"/{address.count('/', 0, match.start())}"
        elif words[-1].digits:
            slot = "#"
        else:
            slot = words[-1].slot
        words.append(Word(match[0], match.start(), digits, slot))
    return tuple(words)


@lru_cache(maxsize=1 << 14)
def subject_in(address: str) -> Word | None:
    """Return the label after the innermost "sub": 01 in sub-01_bold, sub-01-rest and sub01run1."""
    matches = list(SUBJECT.finditer(address))
    if not matches:
        return None
    # Of several in one folder's or file's name, the first counts.
    subject = next(
        match for match in matches if "/" not in address[match.end() : matches[-1].start()]
    )
    label = subject[1]
    words = words_in(label)
    numbers = [word for word in words if word.digits]
    further_numbers = [word for word in numbers[1:] if not word.is_content and len(word.digits) > 1]
    label_words = (numbers[:1] + further_numbers) or words
    if label_words:
        label = label[: label_words[-1].end]
    return Word(label, subject.start(1), digits="", slot="sub")


class _Person(NamedTuple):
    key: Tokens  # what all of this person's addresses share
    exclusive_parts: list[Tokens]  # the parts of the key that nobody else may have
    name: str


class NamingScheme:
    """What varies among a cohort's addresses, and so which of their words can name a person.

    A word that all addresses share, such as an atlas's size, tells no one apart.
    """

    def __init__(self, addresses: Iterable[str]) -> None:
        numbers_by_address, plain_words_by_address = [], []
        digits_by_slot = defaultdict(set)
        for words in map(words_in, addresses):
            numbers = [word for word in words if word.digits]
            if numbers:
                numbers_by_address.append(set(map(_word_key, numbers)))
            plain_words_by_address.append({_word_key(word) for word in words if not word.digits})
            for word in numbers:
                digits_by_slot[word.slot].add(word.digits)
        self._shared_words = _in_all(numbers_by_address) | _in_all(plain_words_by_address)
        self._shared_slots = _in_all([{slot for slot, _ in keys} for keys in numbers_by_address])
        self._varying_slots = set()
        self._counting_slots = set()  # their numbers start at 0 or 1
        self._most_digits: dict[str, int] = defaultdict(int)
        for slot, all_digits in digits_by_slot.items():
            self._most_digits[slot] = max(map(len, all_digits))
            if len(all_digits) > 1:
                self._varying_slots.add(slot)
            if min(map(int, all_digits)) <= 1:
                self._counting_slots.add(slot)

    def varies(self, word: Word) -> bool:
        """Say whether some address lacks this word."""
        return _word_key(word) not in self._shared_words

    def has_shared_prefix(self, word: Word) -> bool:
        """Say whether every address has a number after the same letters, as in S1001 and S1002."""
        return word.slot in self._shared_slots

    def candidates(self, address: str) -> list[Word]:
        """Return the words that may name the person. Several mean that it is not clear which."""
        if subject := subject_in(address):
            return [subject]
        words = words_in(address)
        numbers = [word for word in words if word.digits]
        varying = [word for word in numbers if self.varies(word)]
        # In a study of one person, that person's number is the same in every address.
        constant = [word for word in numbers if not word.is_content and not self.varies(word)]
        only_runs_vary = constant and all(self._counts_runs(constant[0], word) for word in varying)
        if varying and not only_runs_vary:
            first, *later = self._without_site_numbers(varying)
            return [first, *(word for word in later if self._may_also_name_person(first, word))]
        plain = [
            word for word in words if not (word.digits or word.is_content) and self.varies(word)
        ]
        if constant and (not plain or constant[0].start <= plain[0].start):
            return [constant[0], *(word for word in constant[1:] if len(word.digits) > 1)]
        names = [word for word in plain if not GROUP.fullmatch(word.text) and word.slot != "site"]
        return names or plain or numbers[:1]

    def people(self, addresses: Sequence[str]) -> list[str | None]:
        """Name each address's person without a table. An address that names nobody gives None."""
        people = [self._person(address) for address in addresses]
        names_by_key = defaultdict(list)
        first_with_part: dict[Tokens, tuple[Tokens, str]] = {}
        for address, person in zip(addresses, people, strict=True):
            names_by_key[person.key].append(person.name)
            for part in person.exclusive_parts:
                other_key, other_address = first_with_part.setdefault(part, (person.key, address))
                if other_key != person.key:
                    raise InputError(
                        f"The names {other_address} and {address} do not show whether they are one "
                        "person's; give a participants table, or put sub-<label> in the names."
                    )
        shortest_name = {
            key: min(names, key=lambda name: len(tokens(name)))
            for key, names in names_by_key.items()
        }
        return [shortest_name[person.key] or None for person in people]

    def _without_site_numbers(self, numbers: list[Word]) -> list[Word]:
        """Drop the single digits that stand before a serial number, as in UCLA_1_0051201."""
        for i, word in enumerate(numbers):
            if self._most_digits[word.slot] > 1:
                is_serial_number = 3 < len(word.digits.lstrip("0")) < 8 and not word.is_content
                return numbers[i:] if is_serial_number else numbers
        return numbers

    def _counts_runs(self, first: Word, later: Word) -> bool:
        """Whether `later` counts the runs of the person `first`, as in 11/bold_1."""
        is_short_count = later.is_content and self._most_digits[later.slot] < 2
        return is_short_count and not first.is_content and first.start < later.start

    def _may_also_name_person(self, first: Word, later: Word) -> bool:
        """Whether a later number could be the person's too, and not a count of their scans."""
        if later.slot not in self._varying_slots or DATE.fullmatch(later.text):
            return False
        if tokens(later.text) == tokens(first.text) or self._counts_runs(first, later):
            return False
        first_width = self._most_digits[first.slot]
        later_width = self._most_digits[later.slot]
        if first_width < 2:
            return True
        if later_width < 2:
            return False
        is_much_shorter = later_width + 1 < first_width
        is_count = later.slot in self._counting_slots and (later.is_content or is_much_shorter)
        return not is_count

    def _person(self, address: str) -> _Person:
        candidates = self.candidates(address)
        if not candidates:
            return _Person((), [], "")
        first = candidates[0]
        if subject_in(address):
            numbers = [tokens(word.text) for word in words_in(first.text) if word.digits]
            exclusive_parts = numbers[:1] if len(numbers) > 1 else []
            return _Person(tokens(first.text), exclusive_parts, f"sub-{first.text}")
        before = [
            word for word in words_in(address) if word.start < first.start and not word.is_content
        ]
        varying_before = [word for word in before if self.varies(word)]
        group = [word for word in varying_before if GROUP.fullmatch(word.text)]
        # Each site may count from 1, so a small number needs the words before it.
        is_small_number = first.text.isdigit() and int(first.text) < 100
        prefix = varying_before if is_small_number else group
        in_same_name = [word for word in before if "/" not in address[word.end : first.start]]
        name_words = sorted({*prefix, *in_same_name, first}, key=lambda word: word.start)
        stems = [re.sub(r"^(\D*\d+)\D+$", r"\1", word.text) for word in candidates]  # 01 of 01a
        return _Person(
            key=tokens(_join([*prefix, *candidates])),
            exclusive_parts=[tokens(f"{_join(group)} {stem}") for stem in stems],
            name=_join(name_words),
        )


def _word_key(word: Word) -> WordKey:
    return word.slot, tokens(word.text)


def _in_all(sets: list[set[Item]]) -> set[Item]:
    return set.intersection(*sets) if sets else set()


def _join(words: Iterable[Word]) -> str:
    return "_".join(word.text for word in words)
