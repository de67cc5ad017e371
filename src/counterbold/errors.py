"""The error that a user can fix, and helpers for wording it."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral, Real
from typing import get_args, get_type_hints

LONGEST_COMPARED = 200  # characters of a misspelt name
EXTRAS = {  # the package that each extra of pyproject.toml installs
    "attribution": "captum",
    "devices": "lightning-fabric",
    "fid": "timm",
    "graph": "torch-geometric",
    "skops": "skops",
    "vgg16": "huggingface-hub",
}


class InputError(ValueError):
    """Bad data, settings or models. The message is one line: the file, the cause and the fix.

    It is a `ValueError`.

    Examples:
        >>> try:
        ...     cb.explainer("unknown")
        ... except cb.InputError as error:
        ...     print(str(error).split(";")[0])
        Unknown method 'unknown'
    """


class Interrupted(InputError):
    """Work broke off but might succeed another time, so nothing may be concluded from it."""


class ModelFailure(Interrupted):
    """A user's model raised an error, whose own message is in `said`."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


@contextmanager
def naming_file(path: object) -> Iterator[None]:
    """Turn any error inside the block into an `InputError` that names the file being read.

    Each library raises its own type of error for a broken file.
    """
    try:
        yield
    except Exception as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}.") from error


def require_extra(extra: str, purpose: str) -> None:
    """Refuse work that needs an optional package, unless that is installed."""
    package = EXTRAS[extra]
    if not find_spec(package.replace("-", "_")):
        raise InputError(f'{purpose} needs the extra "{extra}"; run pip install {package}.')


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means that a device's memory ran out."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    # On the CPU and on MPS, torch says so only in the message.
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)


def format_names(names: Iterable[object], most: int = 6) -> str:
    """List the first few names, and say how many more there are."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def listed(names: Iterable[object], conjunction: str = "and") -> str:
    """List names as prose does, such as "motion, site and age"."""
    words = list(map(str, names))
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Write a count with its noun, such as "1 scan" or "1,200 people"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def format_direction(source: str, target: str) -> str:
    """Write "A → B" so that it reads that way even between names that run from right to left."""
    has_right_to_left = any(unicodedata.bidirectional(c) in ("R", "AL") for c in source + target)
    mark = "\N{LEFT-TO-RIGHT MARK}" if has_right_to_left else ""
    return f"{source} {mark}→ {target}"


def natural_order(name: str) -> list[str | int]:
    """Give a key that sorts names as a reader would, with 2 before 10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def format_shape(shape: Iterable[int]) -> str:
    """Write a shape as in "120 × 400"."""
    return " × ".join(map(str, shape))


def require_choice(what: str, value: object, choices: Collection[object]) -> None:
    """Raise an `InputError` that lists the choices, unless `value` is one of them."""
    if value not in choices:
        raise InputError(
            f"Unknown {what} {value!r}; choose from {format_names(choices, 20)}."
            + did_you_mean(value, choices)
        )


def did_you_mean(name: object, choices: Iterable[object]) -> str:
    """Suggest the choice that is spelt most like `name`, as a sentence to append; or give ""."""
    by_spelling = {str(choice).casefold(): str(choice) for choice in choices}
    spelling = str(name)[:LONGEST_COMPARED].casefold()
    nearest = [by_spelling[match] for match in get_close_matches(spelling, by_spelling, 1)]
    return f" Did you mean {nearest[0]!r}?" if nearest and nearest != [name] else ""


def split_names(names: str | Iterable[str] | None) -> list[str]:
    """Return a list of names, from a collection of them or from a text such as "a,b,c"."""
    if not names:
        return []
    if isinstance(names, str):
        names = names.split(",")
    return [name.strip() for name in names]


def chosen_from(
    what: str, names: str | Iterable[str] | None, choices: Collection[str]
) -> list[str]:
    """Split `names` as `split_names` does, and require that each is one of the choices."""
    # An empty text is refused, since it is often an unset shell variable.
    chosen = [""] if names == "" else split_names(names)
    for name in chosen:
        require_choice(what, name, choices)
    return chosen


def require_types(settings: type, options: Mapping[str, object]) -> None:
    """Check the options that are fields of the dataclass `settings` against their annotations."""
    number_types = {int: Integral, float: Real}  # these admit NumPy's numbers too
    for name, hint in get_type_hints(settings).items():
        allowed = tuple(number_types.get(kind, kind) for kind in get_args(hint) or [hint])
        if name in options and not isinstance(options[name], allowed):
            expected = getattr(hint, "__name__", hint)
            raise InputError(f"{name} must be {expected}, not {options[name]!r}.")
