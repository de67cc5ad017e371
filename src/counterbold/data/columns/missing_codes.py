"""The cells of a column that stand for a missing value, such as -9999, "pending" or a full stop.

A number is a code only where it lies apart from the column's other values. Some codes, such as 9
and "unknown", are also names of classes; how often they occur, and for whom, tells which.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from statistics import median_low

from counterbold.data.columns.roles import LARGE_FAMILY, role_by_name
from counterbold.data.columns.spellings import exact_number, label_key
from counterbold.errors import InputError

BLANKS = frozenset({"", "n/a", "nan"})  # no guess, and so in no note
_NOT_THERE = (
    r"n[./ ]?a\.?|n[./]d\.?|<na>|#[\w/]+[!?]?|pending|tb[acd]|unk|no[ _]?data"
    r"|not[ _-]?(yet )?(available|applicable|assessed|collected|recorded|done"
    r"|provided|specified|measured|tested|answered)"
    r"|(declined?|refused?|prefer(red)? not) to (answer|say|state)"
)
_MAYBE_A_CLASS = (
    r"unknown|missing|null|refused|(don['’]?t|do not) know|no[ _]?(answer|response)"
    r"|not[ _-]?(yet )?(known|reported)"
)
WORD_CODE = re.compile(rf"{_NOT_THERE}|{_MAYBE_A_CLASS}|[.?*_–—-]+", re.IGNORECASE)
MAYBE_A_CLASS = re.compile(rf"(?!NULL)(?i:{_MAYBE_A_CLASS})")
NUMBER_CODE = re.compile(r"-?(9+|9+[5-8]|77+|88+|555+|666+|99+\.9+)|-[178]")
THOUSANDS = re.compile(r"(?<=9)[, ](?=999)")
COUNTERPARTS = {"na": "pa", "-": "+", "--": "++"}  # negative affect, and a negative test
NO_GROUP = frozenset({"none", "unrelated", "singleton"})
FILLERS = re.compile(r"\b(data|values?|code|information|status|diagnosis|is|was|for)\b")
FEWEST_OF_A_SCALE = 10  # different numbers
# How often a possible code occurs, as a share of the usual class.
AS_COMMON = 0.75
IN_DOUBT = 0.5


def missing_codes(name: str, cells: Sequence[str], levels: Mapping[str, str]) -> set[str]:
    """levels: the description of each value that the data's dictionary lists."""
    counts, role = Counter(cells), role_by_name(name)
    codes = _word_codes(counts) | _number_codes(counts)
    if role not in ("family", "age", "sex", "motion"):
        codes -= _numbered_groups(codes, counts)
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
    class_sizes = Counter(label_key(cell) for cell in counts.elements() if cell not in codes)
    holders = defaultdict(set)
    for person, cell in zip(people, cells, strict=True):
        holders[cell].add(person)
    labelled = set().union(*(holders[cell] for cell in counts.keys() - codes))
    declared = set(map(label_key, levels))

    def is_class(code: str) -> bool:
        if counts[code] < 2 or label_key(code) in declared or _is_beyond_doubt(code, class_sizes):
            return False
        if len(class_sizes) < 2:
            return bool(class_sizes) or _code_number(code) is not None
        is_condition = 2 * len(holders[code] & labelled) > len(labelled)
        share = _share_of_usual_class(code, counts[code], class_sizes)
        is_negative = (_code_number(code) or 0) < 0
        if is_condition or (share >= AS_COMMON and not is_negative):
            return True
        if share >= IN_DOUBT and not levels:
            raise InputError(
                f"In {name}, {code!r} occurs {counts[code]} times, and may be a class or a code "
                "for a missing label. If it is a class, rename it, or list it under Levels in a "
                "JSON file beside the participants table. If it is not, write n/a in its place."
            )
        return False

    codes = {code for code in sorted(codes) if not is_class(code)}
    return _as_declared(codes, counts, name, levels) | _blanks(set(cells))


def _is_beyond_doubt(code: str, class_sizes: Counter[Decimal | str]) -> bool:
    """As -9999 and "pending" are, and -99, or any number among words, beside two classes."""
    number = _code_number(code)
    if number is None:
        return bool(WORD_CODE.fullmatch(code)) and not MAYBE_A_CLASS.fullmatch(code)
    if abs(number) >= 999:
        return True
    are_words = all(isinstance(label, str) for label in class_sizes)
    return len(class_sizes) > 1 and (are_words or number <= -99)


def _share_of_usual_class(code: str, count: int, class_sizes: Counter[Decimal | str]) -> float:
    """0 on a scale, where a code is easily as common as any one value."""
    usual = median_low(class_sizes.values())
    are_numbers = all(isinstance(label, Decimal) for label in class_sizes)
    is_scale = are_numbers and len(class_sizes) >= FEWEST_OF_A_SCALE and looks_like_code(code)
    return 0 if is_scale or usual < 2 else count / usual


def _numbered_groups(codes: set[str], counts: Counter[str]) -> set[str]:
    """Those as common as the other values, such as site 9 beside the sites 1 and 2."""
    numbers = [code for code in codes if 0 < (_code_number(code) or 0) < 999]
    if not numbers:
        return set()
    others = counts.keys() - codes - _blanks(counts)
    sizes = Counter(label_key(cell) for cell in counts.elements() if cell in others)
    return {
        code
        for code in numbers
        if sizes
        and not _is_beyond_doubt(code, sizes)
        and _share_of_usual_class(code, counts[code], sizes) >= AS_COMMON
    }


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
