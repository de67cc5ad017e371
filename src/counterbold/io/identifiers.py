"""Telling from a file's name whose scan it is."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from counterbold.errors import InputError, some

SUBJECT = re.compile(r"(?:^|[_/])sub-([^_./#]+)", re.IGNORECASE)
REPEAT = re.compile(
    r"(?:^|[-_. ])(?:(?:run|ses|session|scan|visit|rest|echo)[-_]?\d+"
    r"|(?:ses|task|acq|dir)-[^_]+|rois_.+|lr|rl)(?=$|[-_. ])",
    re.IGNORECASE,
)

Tokens = tuple[str, ...]


def tokens(text: str) -> Tokens:
    """Runs of letters and of digits, without case, leading zeros or a leading "sub"."""
    bare = re.sub(r"^(\d+)\.0$", r"\1", text.casefold())  # a spreadsheet's 50002.0
    parts = [part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", bare)]
    return tuple(parts[1:] if parts[1:] and parts[0] in ("sub", "subj", "subject") else parts)


def person_in(name: str, path: Path) -> str:
    """The BIDS subject of the file or its folders, or else the name without run and session.

    path: from the folder that holds the data. A name without a number yields to a folder with one.
    """
    for part in (name, *reversed(path.parent.parts)):
        if found := SUBJECT.search(part):
            return f"sub-{found[1]}"
    bare = [REPEAT.sub("", part).strip("-_. ") for part in (name, *reversed(path.parent.parts[1:]))]
    return next((part for part in bare if re.search(r"\d", part)), bare[0] or path.parent.name)


class Roster:
    """The identifiers of a participants table."""

    def __init__(self, identifiers: Iterable[str]) -> None:
        self.exact = set(identifiers)
        self.by_tokens: dict[Tokens, list[str]] = defaultdict(list)
        for identifier in sorted(self.exact):
            self.by_tokens[tokens(identifier)].append(identifier)

    def match(self, name: str, path: Path) -> str | None:
        person = person_in(name, path)
        for written in (name, REPEAT.sub("", name), person, person.removeprefix("sub-")):
            if written in self.exact:
                return written
        found = self.by_tokens.get(tokens(person), [])
        if not found and not re.fullmatch(r"sub-[^_]+", person):
            folders = (REPEAT.sub("", folder) for folder in reversed(path.parent.parts[1:]))
            found = next(filter(None, map(self._within, (person, *folders))), [])
        if len(found) > 1:
            raise InputError(f"{path} matches several participants: {some(found)}.")
        return found[0] if found else None

    def _within(self, name: str) -> list[str]:
        """Identifiers inside a longer name, less those that are only part of another match."""
        words = [tokens(word) for word in re.split(r"[\W_]+", name) if word]
        spans = {
            (i, j): self.by_tokens[key]
            for i in range(len(words))
            for j in range(i + 1, len(words) + 1)
            if (key := sum(words[i:j], ())) in self.by_tokens
        }
        widest = [
            identifiers
            for (i, j), identifiers in spans.items()
            if not any(a <= i and j <= b and (a, b) != (i, j) for a, b in spans)
        ]
        return sorted({identifier for identifiers in widest for identifier in identifiers})
