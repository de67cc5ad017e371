"""Which cells of a column are one value, typed in different ways."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
GENOTYPE = re.compile(r"(([a-z])[/|]?\2)+")  # aa, a/a, aabb
ABBREVIATIONS = frozenset("mfynlr")  # male, female, yes, no, left, right
MIN_CLASS_SIZE = 3  # a rarer spelling of a single letter is taken for a typing slip


def exact_number(cell: str) -> Decimal | None:
    """Parse a cell as a number, or return None. Unlike floats, long identifiers stay distinct."""
    cell = cell.strip().replace("−", "-")
    return Decimal(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else None


@lru_cache(maxsize=1 << 16)
def group_key(cell: str) -> str:
    """Normalise a site or a family, so that UCLA_1 equals "ucla 1", and 7 equals 7.0."""
    if (number := exact_number(cell)) is not None:
        return f"{number.normalize():f}"
    text = unicodedata.normalize("NFKC", cell).casefold()
    return " ".join(re.findall(r"[^\s_.-]+", text)) or text


def label_key(label: str) -> Decimal | str:
    """Normalise a label, so that Adult equals "adult.", 1 equals 1.0, and accents compare equal."""
    text = _tidy(label)
    number = exact_number(text)
    return text.casefold() if number is None else number


def commonest_spellings(texts: Iterable[str], key: Callable[[str], Hashable]) -> dict[str, str]:
    """Map each text to the commonest text with the same key. The first one wins a tie."""
    texts_by_key = defaultdict(list)
    for text, _ in Counter(texts).most_common():
        texts_by_key[key(text)].append(text)
    return {text: spellings[0] for spellings in texts_by_key.values() for text in spellings}


def usual_spellings(labels: Iterable[str], declared: Collection[str] = ()) -> dict[str, str]:
    """Map each label to the commonest spelling of its class.

    Labels that differ in letter case are one class, unless the case has a meaning or both are
    among the `declared` classes.
    """
    labels = list(labels)
    spellings_by_key = defaultdict(list)
    for label in filter(None, labels):
        spellings_by_key[label_key(label)].append(_tidy(label))
    is_only_class = len(spellings_by_key) == 1
    case_sensitive = set()
    for key, spellings in spellings_by_key.items():
        are_declared = len(set(spellings).intersection(declared)) > 1
        if are_declared or _case_has_meaning(key, spellings, is_only_class):
            case_sensitive.add(key)

    def class_key(label: str) -> Hashable:
        key = label_key(label)
        return _tidy(label) if key in case_sensitive else key

    return commonest_spellings(labels, class_key)


def _case_has_meaning(key: Decimal | str, spellings: Sequence[str], is_only_class: bool) -> bool:
    """It has in the genotypes AA, Aa and aa, and in the conditions A and a."""
    if not isinstance(key, str):
        return False
    if GENOTYPE.fullmatch(key):
        return True
    if len(key) > 1 or key in ABBREVIATIONS:
        return False
    return is_only_class or min(Counter(spellings).values()) >= MIN_CLASS_SIZE


def _tidy(label: str) -> str:
    """Normalise the encoding and the spaces, and drop a final full stop. The case stays."""
    text = " ".join(unicodedata.normalize("NFKC", label).split())
    return text.removesuffix(".") or text
