"""The templates of the pages, and how they write numbers."""

import math
from numbers import Integral, Real

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined

from counterbold.errors import counted


def templates(*other_loaders: BaseLoader) -> Environment:
    """Return the report's templates and any others.

    They escape all text that they are given, and fail on a name that they are not given.
    """
    loader = ChoiceLoader([*other_loaders, PackageLoader("counterbold.report")])
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    environment.filters["number"] = _format_cell
    environment.filters["counted"] = counted
    return environment


def _format_cell(value: object, spec: str = ".2f") -> str:
    """Format any cell of a table. A missing value becomes a dash."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Integral) and spec.endswith("g"):  # a count is never rounded
        return str(value)
    if isinstance(value, Real) and not math.isnan(value):
        return format(value, spec)
    return "–"
