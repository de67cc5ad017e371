"""Finds files among the scans that are something else, such as a summary or motion parameters."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from counterbold.errors import InputError
from counterbold.io.names.bids import ending, stem
from counterbold.io.names.identifiers import tokens
from counterbold.io.names.people import words_in
from counterbold.io.parsing.formats import describe_suspect
from counterbold.io.recording import Recording


class _NameForm(NamedTuple):
    words: frozenset[str]  # with # in place of their numbers
    ending: str


def oddly_named_files(files: Sequence[Path]) -> set[Path]:
    """Return the files whose names suggest that they are no scans.

    These are named like a sidecar, or are named unlike most files and either add no new person or
    share no word with the usual name.
    """
    odd = set(filter(describe_suspect, files))
    forms = {file: _name_form(file) for file in files if file not in odd}
    if not forms:
        return set()
    counts = Counter(forms.values())
    usual_form, usual_count = counts.most_common(1)[0]
    rare_files = [file for file, form in forms.items() if counts[form] < usual_count]
    if not rare_files:
        return odd
    usual_numbers = set().union(*(_numbers(file) for file in forms if forms[file] == usual_form))
    for file in rare_files:
        if _numbers(file) <= usual_numbers or forms[file].words.isdisjoint(usual_form.words):
            odd.add(file)
    return odd


def _name_form(file: Path) -> _NameForm:
    words = (re.sub(r"\d.*", "#", word.text.lower()) for word in words_in(stem(file)))
    return _NameForm(frozenset(words), ending(file))


def _numbers(file: Path) -> set[tuple]:
    """Each number in the path with all that precede it: 12 is another person at another site."""
    words = words_in(file.parent.as_posix()) + words_in(stem(file))
    numbers = [tokens(word.text) for word in words if word.digits and not word.is_content]
    return {tuple(numbers[: i + 1]) for i in range(len(numbers))}


def find_non_scans(
    recordings: dict[int, Recording], odd: set[Path], arrange: Callable[[list[Recording]], object]
) -> dict[int, str]:
    """Find the recordings from `odd` files that lack the regions of the other scans.

    `arrange` raises an `InputError` if recordings cannot be aligned. The result has the reason for
    leaving each one out, under its key in `recordings`.
    """
    if not odd:
        return {}
    odd_by_structure: dict[tuple, Recording] = {}
    usual_by_structure: dict[tuple, Recording] = {}
    for recording in recordings.values():
        examples = odd_by_structure if recording.path in odd else usual_by_structure
        examples[_structure(recording)] = recording
    usual = list(usual_by_structure.values())

    def fit_with_usual(*others: Recording) -> bool:
        try:
            arrange([*usual, *others])
        except InputError:
            return False
        return True

    if not odd_by_structure or not usual or fit_with_usual(*odd_by_structure.values()):
        return {}
    arrange(usual)  # if the fault lies among the usual files, it stops the reading
    unfit = {key for key, example in odd_by_structure.items() if not fit_with_usual(example)}
    reasons = {}
    for i, recording in recordings.items():
        if recording.path in odd and _structure(recording) in unfit:
            guess = describe_suspect(recording.path) or "another kind of file"
            reasons[i] = f"it lacks the regions of the scans, and its name suggests {guess}"
    return reasons


def _structure(recording: Recording) -> tuple:
    """All that decides whether a recording can be aligned with others."""
    columns = tuple(recording.columns or ())
    rows = tuple(recording.rows or ())
    return recording.shape, columns, rows, recording.layout
