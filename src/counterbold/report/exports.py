"""`export`: test a result, and write it as a folder of tables, maps, figures and scans."""

from collections.abc import Iterable
from pathlib import Path

from counterbold.controls.challenge import ControlOptions
from counterbold.errors import chosen_from
from counterbold.explain.explainer import Result
from counterbold.io.atlases.loading import AtlasLike
from counterbold.io.parsing.sources import Source
from counterbold.report.files import FIGURE_FORMATS, write_folder
from counterbold.report.preparation import prepare_content
from counterbold.stats.summary import Summary

PARTS = ("report", "tables", "maps", *FIGURE_FORMATS, "counterfactuals")
DEFAULT_PARTS = ("report", "tables", "maps", "svg", "counterfactuals")


def export(
    result: Result,
    folder: str | Path,
    parts: str | Iterable[str] = DEFAULT_PARTS,
    *,
    controls: ControlOptions = "cheap",
    summary: Summary | None = None,
    surfaces: Iterable[Source] | None = None,
    group_only: bool = False,
    label_name: str | None = None,
    label_units: str | None = None,
    reference_atlas: AtlasLike | None = None,
) -> list[Path]:
    """Test a result, run its controls, and write files for a paper, a viewer or another program.

    Args:
        result: The explanations, from `Explainer.explain` or `load_result`.
        folder: A new or empty folder, or an earlier export, which is then replaced. Files that
            you changed or added there are kept.
        parts: Which of "report", "tables", "maps", "svg", "pdf", "png" and "counterfactuals" to
            write, as a list or separated by commas. The default is all but "pdf" and "png".
        controls: The controls to run: "cheap", "all", "none", or names, as for `challenge`. Any
            that were run on this result before are written too.
        summary: The value of `summarize` for this result, to use another null or task contrast.
        surfaces: A mesh file for each hemisphere, for a surface atlas that is not on fsaverage.
        group_only: Leave out single scans, names, and means of fewer than three people.
        label_name: What the model predicts, such as "age", if no table's column names it.
        label_units: The units of a regressor's label, such as "years", for the page's text.
        reference_atlas: An atlas with named regions, as for `load_atlas`, to take anatomical names
            from in place of AAL3.

    Returns:
        The paths of the files that were written.

    Examples:
        >>> train, test = cb.simulate(people=20, regions=8, frames=32)[0].split()
        >>> model = cb.train_classifier(train, "connectivity")
        >>> result = cb.explainer().fit(train, model).explain(test)
        >>> paths = cb.export(result, "exported", "tables", controls="none")
        >>> "regions.tsv" in [path.name for path in paths]
        True
    """
    names = part_names(parts)
    shows_group = set(names) != {"counterfactuals"}
    content = prepare_content(
        result,
        summary,
        controls,
        surfaces,
        with_tests=shows_group,
        label_name=label_name,
        label_units=label_units,
        reference_atlas=reference_atlas,
    )
    if group_only:
        content = content.for_sharing()
    return write_folder(content, Path(folder), names)


def part_names(parts: str | Iterable[str]) -> list[str]:
    """List the parts of an export that a user chose, and refuse unknown ones."""
    return chosen_from("part", parts, PARTS)
