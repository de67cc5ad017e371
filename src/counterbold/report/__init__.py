"""The report on a result: figures, an HTML page and exported files.

`report` and `export` first run the tests and controls (`preparation`). All other modules here only
read that outcome, from a `Content`. The package imports this file at once, so it must stay light.
"""

import html
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from counterbold.evaluation.analyses import Analyses
    from counterbold.explain.explainer import Result
    from counterbold.io.atlases.loading import AtlasLike
    from counterbold.stats.summary import Summary


@dataclass(frozen=True)
class Report:
    """The page that `report` returns. A notebook displays it.

    Args:
        html: The whole page, with its images and script inside it.
        path: The file that it was written to, or None.

    Examples:
        >>> train, test = cb.simulate(people=20, regions=8, frames=32)[0].split()
        >>> model = cb.train_classifier(train, "connectivity")
        >>> page = cb.report(cb.explainer().fit(train, model).explain(test), controls="none")
        >>> page.html.startswith("<!DOCTYPE html>"), page.path
        (True, None)
    """

    html: str = field(repr=False)
    path: Path | None = None

    def _repr_html_(self) -> str:
        attributes = (
            'title="counterbold report" sandbox="allow-scripts allow-downloads" '
            'style="width: 100%; height: 900px; border: 0"'
        )
        return f'<iframe {attributes} srcdoc="{html.escape(self.html)}"></iframe>'


def report(
    result: "Result",
    path: str | Path | None = None,
    analyses: "Analyses | None" = None,
    *,
    person: str | None = None,
    controls: str | Iterable[str] = "cheap",
    summary: "Summary | None" = None,
    surfaces: Iterable[str | Path] | None = None,
    group_only: bool = False,
    label_name: str | None = None,
    label_units: str | None = None,
    reference_atlas: "AtlasLike | None" = None,
) -> Report:
    """Test a result, run its controls, and describe it on one HTML page that opens offline.

    Args:
        result: The explanations, from `Explainer.explain` or `load_result`.
        path: The file to write. With None, the page is only returned.
        analyses: The value of `analyse`. All its analyses are run and added to the page.
        person: An explained person, as in `Explanation.participant`, to write that person's page
            in place of the cohort's. It runs no controls, since they are about the cohort.
        controls: The controls to run: "cheap", "all", "none", or names, as for `challenge`. Any
            that were run on this result before are shown too.
        summary: The value of `summarize` for this result, to use another null or task contrast.
        surfaces: A mesh file for each hemisphere, for a surface atlas that is not on fsaverage.
        group_only: Leave out single scans, names, and means of fewer than three people.
        label_name: What the model predicts, such as "age", if no table's column names it.
        label_units: The units of a regressor's label, such as "years", for the page's text.
        reference_atlas: An atlas with named regions, as for `load_atlas`, to take anatomical names
            from in place of AAL3.

    Returns:
        A `Report`, with the page in `html`. A notebook displays it.

    Examples:
        >>> train, test = cb.simulate(people=20, regions=8, frames=32)[0].split()
        >>> model = cb.train_classifier(train, "connectivity")
        >>> result = cb.explainer().fit(train, model).explain(test)
        >>> cb.report(result, "report.html", controls="accuracy").path.name
        'report.html'
        >>> cb.report(result, "person.html", person=result[0].participant).path.name
        'person.html'
    """
    from counterbold.errors import InputError
    from counterbold.report.page.rendering import render, render_person, require_person
    from counterbold.report.preparation import prepare_content
    from counterbold.store import write_atomically

    if person is not None:
        if group_only:
            raise InputError("A person's page cannot be group-only; ask for one or the other.")
        require_person(str(person), result)
        controls = "none"
    content = prepare_content(
        result,
        summary,
        controls,
        surfaces,
        analyses,
        label_name=label_name,
        label_units=label_units,
        reference_atlas=reference_atlas,
    )
    if group_only:
        content = content.for_sharing()
    page = render(content) if person is None else render_person(content, str(person))
    if path is None:
        return Report(page)
    write_atomically(Path(path), page)
    return Report(page, Path(path))
