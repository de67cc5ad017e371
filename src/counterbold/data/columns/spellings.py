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
FEWEST_OF_A_CLASS = 3


def exact_number(cell: str) -> Decimal | None:
    """None for text. Unlike a float, it tells long identifiers apart."""
    cell = cell.strip().replace("−", "-")
    return Decimal(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else None


@lru_cache(maxsize=1 << 16)
def group_key(cell: str) -> str:
    """Equal for the spellings of one site or family: UCLA_1 and "ucla 1", or 7 and 7.0."""
    if (number := exact_number(cell)) is not None:
        return f"{number.normalize():f}"
    text = unicodedata.normalize("NFKC", cell).casefold()
    return " ".join(re.findall(r"[^\s_.-]+", text)) or text


def label_key(label: str) -> Decimal | str:
    """Equal for Adult and "adult.", for 1 and 1.0, and for an accent however it is encoded."""
    text = _as_typed(label)
    number = exact_number(text)
    return text.casefold() if number is None else number


def commonest_spellings(texts: Iterable[str], key: Callable[[str], Hashable]) -> dict[str, str]:
    """For each text, the commonest of those that share its key."""
    alike = defaultdict(list)
    for text, _ in Counter(texts).most_common():
        alike[key(text)].append(text)
    return {text: spellings[0] for spellings in alike.values() for text in spellings}


def usual_spellings(labels: Iterable[str], declared: Collection[str] = ()) -> dict[str, str]:
    """The class of each label. declared: labels that are known to be classes of their own."""
    labels = list(labels)
    by_key = defaultdict(list)
    for label in filter(None, labels):
        by_key[label_key(label)].append(_as_typed(label))
    case_sensitive = {
        key
        for key, spellings in by_key.items()
        if len(set(spellings).intersection(declared)) > 1
        or _case_has_meaning(key, spellings, is_only_class=len(by_key) == 1)
    }

    def class_key(label: str) -> Hashable:
        key = label_key(label)
        return _as_typed(label) if key in case_sensitive else key

    return commonest_spellings(labels, class_key)


def _case_has_meaning(key: Decimal | str, spellings: Sequence[str], is_only_class: bool) -> bool:
    """As it has in the genotypes AA, Aa and aa, and in the conditions A and a."""
    if not isinstance(key, str):
        return False
    if GENOTYPE.fullmatch(key):
        return True
    if len(key) > 1 or key in ABBREVIATIONS:
        return False
    return is_only_class or min(Counter(spellings).values()) >= FEWEST_OF_A_CLASS


def _as_typed(label: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", label).split())
    return text.removesuffix(".") or text
