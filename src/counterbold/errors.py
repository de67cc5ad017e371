"""The error that a user can fix, and helpers for wording it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import get_args, get_type_hints


class InputError(ValueError):
    """Bad data, settings or models. The message is one line: the file, the cause and the fix."""


class Interrupted(InputError):
    """Work broke off that might succeed another time, so nothing may be concluded from it."""


class ModelFailure(Interrupted):
    """A user's model raised an error."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


@contextmanager
def naming_file(path: object) -> Iterator[None]:
    """Name the file in any error from reading it; each library has its own for a broken one."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}.") from error


def is_out_of_memory(error: BaseException) -> bool:
    """torch says so in words only, on the CPU and on MPS."""
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or (
        type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, RuntimeError) and any(own in str(error) for own in words))
    )


def format_names(names: Iterable[object], most: int = 6) -> str:
    """The first few names, and how many more there are."""
    split_names = [str(name) for name in names]
    more = f" and {len(split_names) - most} more" if len(split_names) > most else ""
    return ", ".join(split_names[:most]) + more


def format_shape(shape: Iterable[int]) -> str:
    return " × ".join(map(str, shape))


def require_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}; choose from {format_names(choices, 20)}.")


def split_names(given: str | Iterable[str] | None) -> list[str]:
    """Names, given as such or as a,b,c."""
    names = given.split(",") if given and isinstance(given, str) else given or ()
    return [name.strip() for name in names]


def chosen_from(
    what: str, given: str | Iterable[str] | None, choices: Collection[str]
) -> list[str]:
    names = [""] if given == "" else split_names(given)  # an unset shell variable chooses nothing
    for name in names:
        require_choice(what, name, choices)
    return names


def require_types(settings: type, options: Mapping[str, object]) -> None:
    """Check the options that are fields of the dataclass `settings` against their annotations."""
    for name, hint in get_type_hints(settings).items():
        kinds = [{int: Integral, float: Real}.get(kind, kind) for kind in get_args(hint) or [hint]]
        if name in options and not isinstance(options[name], tuple(kinds)):
            expected = getattr(hint, "__name__", hint)
            raise InputError(f"{name} must be {expected}, not {options[name]!r}.")
