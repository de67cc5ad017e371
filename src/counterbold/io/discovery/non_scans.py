"""Files among the scans that may be something else, such as a summary or motion parameters."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from counterbold.errors import InputError
from counterbold.io.names.bids import ending, stem
from counterbold.io.names.identifiers import tokens
from counterbold.io.names.people import words_in
from counterbold.io.parsing.formats import suspected
from counterbold.io.recording import Recording


def odd_files(files: Sequence[Path]) -> set[Path]:
    """Those named like a sidecar, and those named unlike most that add no person of their own."""
    suspects = set(filter(suspected, files))
    forms = {file: _form(file) for file in files if file not in suspects}
    if not forms:
        return set()
    counts = Counter(forms.values())
    usual, most = counts.most_common(1)[0]
    rare = [file for file, form in forms.items() if counts[form] < most]
    numbers = {file: _numbers(file) for file in forms} if rare else {}
    taken = set().union(*(numbers[file] for file in numbers if forms[file] == usual))
    return suspects | {
        file for file in rare if numbers[file] <= taken or not forms[file][0] & usual[0]
    }


def _form(file: Path) -> tuple[frozenset[str], str]:
    """Its words, with the numbers in them made alike."""
    words = (re.sub(r"\d.*", "#", word.text.lower()) for word in words_in(stem(file)))
    return frozenset(words), ending(file)


def _numbers(file: Path) -> set[tuple]:
    """Each with all that precede it, since 12 is another person at another site."""
    words = words_in(file.parent.as_posix()) + words_in(stem(file))
    numbers = [tokens(word.text) for word in words if word.digits and not word.is_content]
    return {tuple(numbers[: i + 1]) for i in range(len(numbers))}


def misfits(
    recordings: dict[int, Recording], odd: set[Path], arrange: Callable[[list[Recording]], object]
) -> dict[int, str]:
    """The odd files' scans that lack the others' regions, by place, with the reason."""
    strange = {_look(r): r for r in recordings.values() if r.path in odd}
    if not strange:
        return {}
    usual = list({_look(r): r for r in recordings.values() if r.path not in odd}.values())

    def fits(*others: Recording) -> bool:
        try:
            arrange([*usual, *others])
        except InputError:
            return False
        return True

    if not usual or fits(*strange.values()):
        return {}
    arrange(usual)  # their own faults stop the reading
    unfit = {look for look, r in strange.items() if not fits(r)}
    return {
        i: f"it lacks the regions of the scans, and its name suggests {_guess(r.path)}"
        for i, r in recordings.items()
        if r.path in odd and _look(r) in unfit
    }


def _guess(file: Path) -> str:
    return suspected(file) or "another kind of file"


def _look(r: Recording) -> tuple:
    return r.shape, tuple(r.columns or ()), tuple(r.rows or ()), r.layout
