"""A comparison as tables in Markdown, TSV and LaTeX, as figures, and as a page."""

import re
from collections.abc import Iterator

import pandas as pd
from jinja2 import PackageLoader

from counterbold.data.kinds import KINDS
from counterbold.evaluation.known_causes import SCORES
from counterbold.io.writing.export import as_tsv
from counterbold.report.figures.panel import Illustration
from counterbold.report.page.environment import templates
from counterbold.report.style import (
    figure_bytes,
)
from counterbold.study.compare.comparison import Comparison
from counterbold.study.compare.figures import (
    maps_figure,
    maps_in_words,
    transfer_figure,
    transfer_in_words,
)

TABLES = ("table", "tests", "scans", "subsets", "attributions")
COLUMNS = {  # their headings and decimals
    "scans": ("Scans", 0),
    "flip_rate": ("Flipped", 2),
    "inside": ("Inside", 2),
    "closed": ("Closed", 2),
    "recovered": ("Recovered", 2),
    "proximity": ("Proximity", 1),
    "sparsity": ("Sparsity", 1),
    "frechet": ("Fréchet", 1),
    "fid": ("FID", 1),
    "fc_proximity": ("FC proximity", 2),
    "fc_sparsity": ("FC sparsity", 1),
    "fc_frechet": ("FC Fréchet", 1),
    "fc_fid": ("FC FID", 1),
    "transfer": ("Transfer", 2),
    "probe_accuracy": ("Probe accuracy", 2),
    "probe_f1": ("Probe F1", 2),
    "region_auc": ("Region AUC", 2),
    "ms_per_scan": ("ms a scan", 0),
    "megabytes": ("MB", 0),
}
HEADINGS = {name: heading for name, (heading, _) in COLUMNS.items()} | {
    "n_people": "Pairs",
    "p": "p",
    "p_holm": "Holm's p",
    "probe_auc": "Probe AUC",
}
LEAST_FLIP_RATE = 0.95  # below which a method's distances come with a caution
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "–": "--",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def format_table(comparison: Comparison) -> pd.DataFrame:
    """Format the main table as text: mean ± SD, starred if it differs from the reference.

    A star needs Holm's p < 0.05.
    """
    table = comparison.table
    significant = comparison.tests[comparison.tests.p_holm < 0.05]
    starred = set(significant[["atlas", "method", "metric"]].itertuples(index=False))

    def cell(row: pd.Series, name: str, digits: int) -> str:
        text = "–" if pd.isna(row[name]) else f"{row[name]:.{digits}f}"
        sd = row.get(f"{name}_sd")
        if pd.notna(sd) and name != "ms_per_scan":
            text += f" ± {sd:.{digits}f}"
        if (row.atlas, row.method, name) in starred:
            text += "*"
        return text

    cells = {"Atlas": table.atlas} if table.atlas.nunique() > 1 else {}
    cells |= {"Method": table.method}
    for name, (heading, digits) in COLUMNS.items():
        if name in table:
            cells[heading] = table.apply(cell, axis=1, args=(name, digits))
    return pd.DataFrame(cells)


def with_interval(row: pd.Series, metric: str) -> str:
    """Write a metric of one row of the main table, such as "0.54 (0.40 to 0.68)"."""
    if pd.isna(row.get(metric)):
        return "–"
    _, digits = COLUMNS[metric]
    value, low, high = (f"{row[metric + end]:.{digits}f}" for end in ("", "_low", "_high"))
    return value if pd.isna(row[f"{metric}_low"]) else f"{value} ({low} to {high})"


def _intervals(table: pd.DataFrame) -> pd.DataFrame:
    metrics = [name for name in COLUMNS if f"{name}_low" in table and name != "ms_per_scan"]
    cells = {name: table.apply(with_interval, axis=1, args=(name,)) for name in metrics}
    return _with_headings(table[["atlas", "method"]].assign(**cells))


def _with_headings(table: pd.DataFrame) -> pd.DataFrame:
    """Name a table's columns and metrics for a reader. A single atlas needs no column."""

    def heading(name: str) -> str:
        return HEADINGS.get(name, name.replace("_", " ").capitalize())

    if "metric" in table:
        table = table.assign(metric=table.metric.map(heading))
    if "atlas" in table and table.atlas.nunique() == 1:
        table = table.drop(columns="atlas")
    return table.rename(columns=heading)


def _rows(cells: pd.DataFrame) -> list[list[str]]:
    return [
        [" ".join(str(cell).split()) for cell in row] for row in (cells.columns, *cells.to_numpy())
    ]


def to_markdown(cells: pd.DataFrame) -> str:
    """Write a table of text in Markdown, with its special characters escaped."""
    head, *body = (
        [re.sub(r"([\\|*`<>\[\]])", r"\\\1", cell) for cell in row] for row in _rows(cells)
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))


def to_latex(cells: pd.DataFrame) -> str:
    """Write a table of text in LaTeX, escaped likewise. It needs the package booktabs."""
    head, *body = (
        " & ".join(cell.translate(str.maketrans(LATEX)) for cell in row) + r" \\"
        for row in _rows(cells)
    )
    lines = [rf"\begin{{tabular}}{{{'l' * cells.shape[1]}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*lines, *("{}" + row for row in body), r"\bottomrule", r"\end{tabular}", ""])


def _illustrations(comparison: Comparison) -> dict[str, Illustration]:
    has_time = KINDS[comparison.facts["kind"]].has_time
    table, example = comparison.table, comparison.example
    about_transfer = (
        "The best methods, close and convincing, are at the top left. Bars are 95% intervals, and "
        "hollow points are a method's other strengths."
    )
    about_maps = (
        "After the scan, each panel is a method's change or an attribution map, on its own scale"
    )
    about_maps += ", with regions down and frames across." if has_time else "."
    return {
        "transfer": Illustration(transfer_figure(table), about_transfer, transfer_in_words(table)),
        "maps": Illustration(maps_figure(example, has_time), about_maps, maps_in_words(example)),
    }


def comparison_files(comparison: Comparison) -> Iterator[tuple[str, str | bytes]]:
    """Yield the name and the content of each file that a comparison writes for its reader."""
    cells = format_table(comparison)
    tables = {name: getattr(comparison, name) for name in TABLES}
    yield from ((f"{name}.tsv", as_tsv(table)) for name, table in tables.items() if len(table))
    yield "table.md", to_markdown(cells)
    yield "table.tex", to_latex(cells)

    pictures = _illustrations(comparison)
    for name, picture in pictures.items():
        yield f"{name}.svg", figure_bytes(picture.figure, "svg")

    template = templates(PackageLoader("counterbold.study.compare", ".")).get_template(
        "comparison.html"
    )
    cells = cells.replace("± ", "±\xa0", regex=True)  # a line may break before the ±, not after
    score_columns = cells.columns.intersection([COLUMNS[name][0] for name in SCORES])
    name_columns = cells.columns.difference(
        [heading for heading, _ in COLUMNS.values()], sort=False
    )
    page = template.render(
        cells=cells.drop(columns=score_columns),
        known_cause=cells[[*name_columns, *score_columns]] if len(score_columns) else None,
        units="people" if comparison.scans.participant.nunique() > 1 else "runs",
        tables={
            name: _with_headings(tables[name]) for name in ("tests", "subsets", "attributions")
        },
        intervals=_intervals(comparison.table),
        seldom_flipped=comparison.table[comparison.table.flip_rate < LEAST_FLIP_RATE],
        pictures=pictures,
        reference=comparison.reference,
        facts=comparison.facts,
    )
    yield "report.html", page
