"""The cells of a column that stand for a missing value, such as -9999, "pending" or a full stop.

A number is a code only where it lies apart from the column's other values.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from counterbold.data.roles import LARGE_FAMILY, role_by_name
from counterbold.data.spellings import exact_number, label_key

BLANKS = frozenset({"", "n/a", "nan"})  # no guess, and so in no note
_NOT_THERE = (
    r"n[./ ]?a\.?|n[./]d\.?|<na>|#[\w/]+[!?]?|pending|tb[acd]|unk|no[ _]?(data|answer|response)"
    r"|not[ _-]?(yet )?(available|applicable|assessed|collected|recorded|reported|known|done"
    r"|provided|specified|measured|tested|answered)"
    r"|(declined?|refused?|prefer(red)? not) to (answer|say|state)"
)
_MAYBE_A_CLASS = r"unknown|missing|null|refused|(don['’]?t|do not) know"
WORD_CODE = re.compile(rf"{_NOT_THERE}|{_MAYBE_A_CLASS}|[.?*_–—-]+", re.IGNORECASE)
MAYBE_A_CLASS = re.compile(rf"(?!NULL)(?i:{_MAYBE_A_CLASS})")
NUMBER_CODE = re.compile(r"-?(9+|9+[5-8]|77+|88+|555+|666+|99+\.9+)|-[178]")
THOUSANDS = re.compile(r"(?<=9)[, ](?=999)")
COUNTERPARTS = {"na": "pa", "-": "+", "--": "++"}  # negative affect, and a negative test
NO_GROUP = frozenset({"none", "unrelated", "singleton"})
FILLERS = re.compile(r"\b(data|values?|code|information|status|diagnosis|is|was|for)\b")
FEWEST_OF_A_SCALE = 10  # different numbers


def missing_codes(name: str, cells: Sequence[str], levels: Mapping[str, str]) -> set[str]:
    """levels: the description of each value that the data's dictionary lists."""
    counts, role = Counter(cells), role_by_name(name)
    codes = _word_codes(counts) | _number_codes(counts)
    if role in ("site", "scanner", "family"):
        codes |= {cell for cell in counts if cell.casefold() in NO_GROUP}
    if role == "family":
        codes |= _placeholder_families(counts)
    return _as_declared(codes, counts, name, levels) | _blanks(counts)


def missing_labels(
    name: str, cells: Sequence[str], levels: Mapping[str, str], people: Sequence[str]
) -> set[str]:
    """As `missing_codes`, but what the design shows to be a class stays one."""
    counts = Counter(cell for cell in cells if cell.casefold() not in BLANKS)
    codes = _word_codes(counts) | _number_codes(counts) | _words_among_measurements(counts)
    n_classes = len({label_key(cell) for cell in counts if cell not in codes})

    def is_class(code: str) -> bool:
        if (number := _code_number(code)) is not None:
            return n_classes < 2 and abs(number) < 999 and counts[code] > 1
        if not MAYBE_A_CLASS.fullmatch(code):
            return False
        holders = {person for person, cell in zip(people, cells, strict=True) if cell == code}
        is_condition = n_classes > 0 and holders == set(people)
        return is_condition or (n_classes == 1 and counts[code] > 1)

    codes = {code for code in codes if not is_class(code)}
    return _as_declared(codes, counts, name, levels) | _blanks(set(cells))


def looks_like_code(cell: str) -> bool:
    is_none = cell.casefold() == "none"
    return is_none or bool(WORD_CODE.fullmatch(cell)) or _code_number(cell) is not None


def _code_number(cell: str) -> Decimal | None:
    """The number, if it has a code's digits, however a spreadsheet formats it."""
    number = exact_number(THOUSANDS.sub("", cell))
    is_code = number is not None and NUMBER_CODE.fullmatch(f"{number.normalize():f}")
    return number if is_code else None


def _blanks(cells: Collection[str]) -> set[str]:
    return {cell for cell in cells if cell.casefold() in BLANKS}


def _word_codes(cells: Collection[str]) -> set[str]:
    codes = set(filter(WORD_CODE.fullmatch, cells))
    present = {cell.casefold() for cell in cells} if codes else set()
    return {code for code in codes if COUNTERPARTS.get(code.casefold()) not in present}


def _number_codes(cells: Collection[str]) -> set[str]:
    candidates = {cell: number for cell in cells if (number := _code_number(cell))}
    if not candidates:
        return set()
    others = [cell for cell in cells if cell not in candidates and not WORD_CODE.fullmatch(cell)]
    values = {number for number in map(exact_number, others) if number is not None}
    if not values and any(other.casefold() not in BLANKS for other in others):
        return set(candidates)  # in a column of words
    codes = set()
    # From the smallest on, so that a real 99 widens the range against which 999 is judged.
    for cell in sorted(candidates, key=lambda cell: abs(candidates[cell])):
        if _lies_apart(candidates[cell], values):
            codes.add(cell)
        else:
            values.add(candidates[cell])
    return codes


def _lies_apart(code: Decimal, values: set[Decimal]) -> bool:
    """The shorter a code, the likelier it is a real value, and the more evidence it needs."""
    if not values:
        return code <= -99 or code >= 999
    lowest, highest = min(values), max(values)
    if code <= -999:
        return code < lowest
    if code == -1:
        return lowest > 0 and len(values) >= FEWEST_OF_A_SCALE / 2
    if abs(code) < 99 and (len(values) < 2 or values == {0, -code}):
        return False
    if code < 0:
        return lowest >= 0 or lowest - code > highest - lowest
    if code < 99:
        return values <= {0, 1, 2, 3}
    return code > 2 * highest and code - highest > highest - lowest


def _words_among_measurements(counts: Counter[str]) -> set[str]:
    numbers = [cell for cell in counts if exact_number(cell) is not None]
    words = {cell for cell in counts if not re.search(r"\d", cell)}
    is_scale = len(numbers) >= max(FEWEST_OF_A_SCALE, 4 * len(words))
    return words if is_scale else set()


def _placeholder_families(counts: Counter[str]) -> set[str]:
    """0 or -1 for everyone without relatives: a family far larger than any other."""
    placeholders = {cell for cell in counts if exact_number(cell) in (0, -1)}
    sizes = [counts[cell] for cell in counts.keys() - placeholders - _blanks(counts)]
    largest = max(LARGE_FAMILY, 3 * max(sizes, default=0))
    is_flag = len(sizes) == 1
    return set() if is_flag else {cell for cell in placeholders if counts[cell] > largest}


def _as_declared(
    codes: set[str], cells: Collection[str], name: str, levels: Mapping[str, str]
) -> set[str]:
    """The dictionary overrules every guess. Where it lists the classes, no code is one more."""
    if not levels:
        return codes
    means_missing = {label_key(level): _says_missing(text, name) for level, text in levels.items()}
    if list(means_missing.values()).count(False) > 1:
        codes = codes | set(filter(looks_like_code, cells))
    return {cell for cell in cells if means_missing.get(label_key(cell), cell in codes)}


def _says_missing(description: str, name: str) -> bool:
    """As "Diagnosis not available" and "missing (scanner fault)" do, and "unknown faces" not."""
    text = FILLERS.sub("", description.casefold())
    text = re.sub(rf"\b{re.escape(name.casefold())}\b", "", text)
    phrases = re.split(r"[,;:()]|(?<!\bn)/| or ", text)
    return any(WORD_CODE.fullmatch(" ".join(phrase.split()).rstrip(".")) for phrase in phrases)
