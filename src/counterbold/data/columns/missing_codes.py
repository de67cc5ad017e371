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
from counterbold.errors import InputError, counted

BLANKS = frozenset({"", "n/a", "nan"})  # certainly missing, so no note mentions them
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
MIN_SCALE_VALUES = 10  # distinct numbers, from which a column is a scale and not a set of classes
# How often a possible code occurs, as a share of the median class's size.
SHARE_OF_A_CLASS = 0.75  # from here on it is a class
SHARE_IN_DOUBT = 0.5  # from here on the user is asked

ClassSizes = Counter[Decimal | str]  # by `label_key`


def missing_codes(name: str, cells: Sequence[str], levels: Mapping[str, str]) -> set[str]:
    """Find the cells that stand for a missing value in the column called `name`.

    `levels` describes each value that the data's BIDS dictionary lists, and overrules any guess.
    """
    counts = Counter(cells)
    role = role_by_name(name)
    codes = _word_codes(counts) | _number_codes(counts)
    if role not in ("family", "age", "sex", "motion"):
        codes -= _numbered_groups(codes, counts)
    if role in ("site", "scanner", "family"):
        codes |= {cell for cell in counts if cell.casefold() in NO_GROUP}
    if role == "family":
        codes |= _placeholder_families(counts)
    return _apply_dictionary(codes, counts, name, levels) | _blanks(counts)


def missing_labels(
    name: str, cells: Sequence[str], levels: Mapping[str, str], people: Sequence[str]
) -> set[str]:
    """Find the cells that stand for a missing label, as `missing_codes` does for other columns.

    A possible code stays a class if it is about as common as the other classes, or if most people
    have it beside another label, as they have the conditions of a task. `people` has each cell's
    person.
    """
    counts = Counter(cell for cell in cells if cell.casefold() not in BLANKS)
    candidates = _word_codes(counts) | _number_codes(counts) | _words_among_measurements(counts)
    class_sizes = Counter(label_key(cell) for cell in counts.elements() if cell not in candidates)
    people_by_cell = defaultdict(set)
    for person, cell in zip(people, cells, strict=True):
        people_by_cell[cell].add(person)
    labelled_people = set().union(*(people_by_cell[cell] for cell in counts.keys() - candidates))
    declared = set(map(label_key, levels))

    def is_class(code: str) -> bool:
        if counts[code] < 2 or label_key(code) in declared or _is_surely_code(code, class_sizes):
            return False
        number = _code_number(code)
        if not class_sizes:
            return number is not None
        if len(class_sizes) == 1:  # a study needs a second class
            return True
        is_condition = len(people_by_cell[code] & labelled_people) > len(labelled_people) / 2
        if is_condition:
            return True
        share = _share_of_median_class(code, counts[code], class_sizes)
        is_negative = number is not None and number < 0
        if share >= SHARE_OF_A_CLASS and not is_negative:
            return True
        if share >= SHARE_IN_DOUBT and not levels:
            raise InputError(
                f"In {name}, {code!r} occurs {counted(counts[code], 'time')}, and may be a class "
                "or a code for a missing label. If it is a class, rename it, or list it under "
                "Levels in a JSON file beside the participants table. If it is not, write n/a in "
                "its place."
            )
        return False

    codes = {code for code in sorted(candidates) if not is_class(code)}
    return _apply_dictionary(codes, counts, name, levels) | _blanks(set(cells))


def looks_like_code(cell: str) -> bool:
    """Whether a cell, taken alone, is written as codes for missing values are."""
    is_word_code = cell.casefold() == "none" or bool(WORD_CODE.fullmatch(cell))
    return is_word_code or _code_number(cell) is not None


def _is_surely_code(code: str, class_sizes: ClassSizes) -> bool:
    """-9999 and "pending" always are. Beside two classes, so are -99 and a number among words."""
    number = _code_number(code)
    if number is None:
        return bool(WORD_CODE.fullmatch(code)) and not MAYBE_A_CLASS.fullmatch(code)
    if abs(number) >= 999:
        return True
    if len(class_sizes) < 2:
        return False
    return number <= -99 or all(isinstance(label, str) for label in class_sizes)


def _share_of_median_class(code: str, count: int, class_sizes: ClassSizes) -> float:
    """It is 0 on a scale, where a code is easily as common as any one value."""
    median_size = median_low(class_sizes.values())
    are_numbers = all(isinstance(label, Decimal) for label in class_sizes)
    is_scale = are_numbers and len(class_sizes) >= MIN_SCALE_VALUES
    if median_size < 2 or (is_scale and looks_like_code(code)):
        return 0
    return count / median_size


def _numbered_groups(codes: set[str], counts: Counter[str]) -> set[str]:
    """Find the codes that are as common as other values, such as site 9 beside sites 1 and 2."""
    small_numbers = [code for code in codes if 0 < (_code_number(code) or 0) < 999]
    if not small_numbers:
        return set()
    groups = counts.keys() - codes - _blanks(counts)
    if not groups:
        return set()
    sizes = Counter(label_key(cell) for cell in counts.elements() if cell in groups)
    return {
        code
        for code in small_numbers
        if not _is_surely_code(code, sizes)
        and _share_of_median_class(code, counts[code], sizes) >= SHARE_OF_A_CLASS
    }


def _code_number(cell: str) -> Decimal | None:
    """Return a cell's number if it has a code's digits, however a spreadsheet formats it."""
    number = exact_number(THOUSANDS.sub("", cell))
    if number is None or not NUMBER_CODE.fullmatch(f"{number.normalize():f}"):
        return None
    return number


def _blanks(cells: Collection[str]) -> set[str]:
    return {cell for cell in cells if cell.casefold() in BLANKS}


def _word_codes(cells: Collection[str]) -> set[str]:
    """A word is no code beside its counterpart, as "-" is not beside "+"."""
    codes = set(filter(WORD_CODE.fullmatch, cells))
    if not codes:
        return set()
    values = {cell.casefold() for cell in cells}
    return {code for code in codes if COUNTERPARTS.get(code.casefold()) not in values}


def _number_codes(cells: Collection[str]) -> set[str]:
    candidates = {cell: number for cell in cells if (number := _code_number(cell))}
    if not candidates:
        return set()
    others = [cell for cell in cells if cell not in candidates and not WORD_CODE.fullmatch(cell)]
    values = {number for number in map(exact_number, others) if number is not None}
    others_are_words = not values and any(other.casefold() not in BLANKS for other in others)
    if others_are_words:
        return set(candidates)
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
    value_range = highest - lowest
    if code <= -999:
        return code < lowest
    if code == -1:
        return lowest > 0 and len(values) >= MIN_SCALE_VALUES / 2
    is_symmetric_coding = values == {0, -code}  # such as -9, 0 and 9
    if abs(code) < 99 and (len(values) < 2 or is_symmetric_coding):
        return False
    if code < 0:
        return lowest >= 0 or lowest - code > value_range
    if code < 99:
        return values <= {0, 1, 2, 3}
    return code > 2 * highest and code - highest > value_range


def _words_among_measurements(cells: Collection[str]) -> set[str]:
    numbers = [cell for cell in cells if exact_number(cell) is not None]
    words = {cell for cell in cells if not re.search(r"\d", cell)}
    is_scale = len(numbers) >= max(MIN_SCALE_VALUES, 4 * len(words))
    return words if is_scale else set()


def _placeholder_families(counts: Counter[str]) -> set[str]:
    """Find the 0 or -1 of everyone without relatives: a family far larger than any other."""
    placeholders = {cell for cell in counts if exact_number(cell) in (0, -1)}
    family_sizes = [counts[cell] for cell in counts.keys() - placeholders - _blanks(counts)]
    is_flag = len(family_sizes) == 1
    if is_flag:
        return set()
    largest_plausible = max(LARGE_FAMILY, 3 * max(family_sizes, default=0))
    return {cell for cell in placeholders if counts[cell] > largest_plausible}


def _apply_dictionary(
    codes: set[str], cells: Collection[str], name: str, levels: Mapping[str, str]
) -> set[str]:
    """Let the dictionary overrule the guessed codes, for each value that it describes."""
    if not levels:
        return codes
    means_missing = {label_key(level): _says_missing(text, name) for level, text in levels.items()}
    lists_the_classes = list(means_missing.values()).count(False) > 1
    if lists_the_classes:  # so an unlisted value that looks like a code is not one more class
        codes = codes | set(filter(looks_like_code, cells))
    return {cell for cell in cells if means_missing.get(label_key(cell), cell in codes)}


def _says_missing(description: str, name: str) -> bool:
    """True of "Diagnosis not available" and "missing (scanner fault)", not of "unknown faces"."""
    text = FILLERS.sub("", description.casefold())
    text = re.sub(rf"\b{re.escape(name.casefold())}\b", "", text)
    phrases = re.split(r"[,;:()]|(?<!\bn)/| or ", text)
    return any(WORD_CODE.fullmatch(" ".join(phrase.split()).rstrip(".")) for phrase in phrases)
