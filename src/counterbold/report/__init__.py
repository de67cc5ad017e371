"""Figures and the HTML page."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterbold.explain.result import Result


def report(result: "Result", path: str | Path, study: Mapping[str, Any] | None = None) -> Path:
    """Write one self-contained HTML page. `study` adds what `counterbold run` knows of the data."""
    from counterbold.controls.judge import evaluate
    from counterbold.report.page import render
    from counterbold.store import write_atomically

    write_atomically(Path(path), render(result, evaluate(result), study or {}))
    return Path(path)
