"""Figures and the HTML page."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from counterbold.controls.analyses import Analyses
    from counterbold.explain.result import Result


def report(result: "Result", path: str | Path, analyses: "Analyses | None" = None) -> Path:
    """Write one self-contained HTML page. `analyses`, from `analyse`, are all run and drawn."""
    from counterbold.controls.findings import Findings
    from counterbold.controls.judge import evaluate
    from counterbold.report.page import render
    from counterbold.store import write_atomically

    write_atomically(
        Path(path),
        render(result, evaluate(result), {}, Findings().add(analyses) if analyses else None),
    )
    return Path(path)
