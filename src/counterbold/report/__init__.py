"""Figures, the HTML page and the exports."""

import html
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from counterbold.evaluation.analyses import Analyses
    from counterbold.explain.result import Result
    from counterbold.stats.summary import Summary


@dataclass(frozen=True)
class Report:
    """Shows itself in a notebook."""

    html: str = field(repr=False)
    path: Path | None = None

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 900px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def report(
    result: "Result",
    path: str | Path | None = None,
    analyses: "Analyses | None" = None,
    *,
    controls: str | Iterable[str] = "cheap",
    summary: "Summary | None" = None,
    surfaces: Iterable[str | Path] | None = None,
    group_only: bool = False,
) -> Report:
    """One self-contained HTML page, written to `path` if there is one.

    analyses: from `analyse`; they are all run and drawn.
    controls: as for `challenge`. Those that were run on the result before are shown too.
    summary: from `summarize`, for another null or contrast.
    surfaces: a mesh for each hemisphere, for a surface atlas that is not on fsaverage.
    group_only: leave out all that is one person's.
    """
    from counterbold.evaluation.findings import Findings
    from counterbold.report.content import Content
    from counterbold.report.page import render
    from counterbold.store import write_atomically

    content = Content.of(result, summary, controls, surfaces)
    content.findings = Findings().add(analyses) if analyses else None
    page = render(content.for_sharing() if group_only else content)
    if path is not None:
        write_atomically(Path(path), page)
    return Report(page, None if path is None else Path(path))
