"""Calling torch's private operators, which are faster but may change with any release."""

from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")
# What torch raises if a private name is gone, takes other arguments or lacks a kernel.
PRIVATE_CALL_ERRORS = (ImportError, AttributeError, TypeError, RuntimeError)


def with_fallback(private: Callable[[], Value], plain: Callable[[], Value]) -> Value:
    """Return `private()`, or `plain()` if the private call is missing or fails.

    An error that is not the private call's fault, such as a wrong shape, comes again from `plain`.
    """
    try:
        return private()
    except PRIVATE_CALL_ERRORS:
        pass  # leaving the handler first frees the failed attempt's tensors
    return plain()
