"""Users' names, in any script, as labels for BIDS-style file names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import pandas as pd

MOST_BYTES = 40  # of a label, before any number; file systems limit a whole name to 255
LATIN_ACCENTS = re.compile("(?<=[A-Za-z])[\u0300-\u036f]+")
VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f]")  # invisible marks, as after an emoji


def bids_labels(names: Iterable[str]) -> dict[str, str]:
    """Map users' names to labels of letters and digits, numbered where they would coincide."""
    labels = {}
    taken = set()
    # A name that is a valid label already has the first claim to it.
    for name in sorted(set(names), key=lambda name: (not name.isascii(), not name.isalnum(), name)):
        base = _letters_and_digits(name).encode()[:MOST_BYTES].decode(errors="ignore") or "x"
        label = base
        count = 1
        while label.casefold() in taken:  # some file systems ignore case
            count += 1
            label = f"{base}{count}"
        taken.add(label.casefold())
        labels[name] = label
    return labels


def label_table(labels_by_entity: Mapping[str, Mapping[str, str]]) -> pd.DataFrame:
    """Tabulate the `name` behind each `label`, unless the two are the same.

    labels_by_entity: by what stands before them in a file name, such as "sub-".
    """
    rows = [
        (f"{entity}{label}", name)
        for entity, labels in labels_by_entity.items()
        for name, label in sorted(labels.items())
        if name not in (label, f"{entity}{label}")
    ]
    return pd.DataFrame(rows, columns=["label", "name"])


def _letters_and_digits(name: str) -> str:
    """Keep those of every script. Latin letters lose their accents, and emoji become words."""
    decomposed = unicodedata.normalize("NFKD", VARIATION_SELECTORS.sub("", name))
    composed = unicodedata.normalize("NFC", LATIN_ACCENTS.sub("", decomposed))
    # Letters that a dropped character kept apart may compose now.
    return unicodedata.normalize("NFC", "".join(map(_spelled, composed)))


def _spelled(character: str) -> str:
    category = unicodedata.category(character)
    if category == "So":  # a symbol, such as an emoji
        return re.sub(r"\W", "", unicodedata.name(character, "").title())
    is_kept = category[0] in "LNM"  # many scripts write their vowels as marks
    return character if is_kept else ""
