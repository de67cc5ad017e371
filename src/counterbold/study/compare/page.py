"""A comparison as tables in Markdown, TSV and LaTeX, as figures, and as a page."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from counterbold.io.writing.export import as_tsv
from counterbold.report.figures import INK, WIDTH, address, plain, reach, saved, short
from counterbold.report.page import templates
from counterbold.study.compare.comparison import Comparison

COLUMNS = {  # their headings and decimals
    "scans": ("Scans", 0),
    "flip_rate": ("Flipped", 2),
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
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
}
LATEX |= {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}", "–": "--"}
LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def printed(comparison: Comparison) -> pd.DataFrame:
    """Text cells. A star marks a difference from the reference at Holm's p < 0.05."""
    table, tests = comparison.table, comparison.tests
    stars = set(tests[tests.p_holm < 0.05][["atlas", "method", "metric"]].itertuples(index=False))

    def cell(row: pd.Series, name: str, digits: int) -> str:
        sd = row.get(f"{name}_sd", np.nan) if name != "ms_per_scan" else np.nan
        text = "–" if pd.isna(row[name]) else f"{row[name]:.{digits}f}"
        return (
            text
            + f" ± {sd:.{digits}f}" * pd.notna(sd)
            + "*" * ((row.atlas, row.method, name) in stars)
        )

    cells = {"Atlas": table.atlas} if table.atlas.nunique() > 1 else {}
    cells |= {"Method": table.method}
    for name, (heading, digits) in COLUMNS.items():
        if name in table:
            cells[heading] = table.apply(cell, axis=1, args=(name, digits))
    return pd.DataFrame(cells)


def _rows(cells: pd.DataFrame) -> list[list[str]]:
    return [
        [" ".join(str(cell).split()) for cell in row] for row in (cells.columns, *cells.to_numpy())
    ]


def markdown(cells: pd.DataFrame) -> str:
    head, *body = (
        [re.sub(r"([\\|*`<>\[\]])", r"\\\1", cell) for cell in row] for row in _rows(cells)
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))


def latex(cells: pd.DataFrame) -> str:
    """It needs booktabs."""
    head, *body = (
        " & ".join(cell.translate(str.maketrans(LATEX)) for cell in row) + r" \\"
        for row in _rows(cells)
    )
    lines = [rf"\begin{{tabular}}{{{'l' * cells.shape[1]}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*lines, *("{}" + row for row in body), r"\bottomrule", r"\end{tabular}", ""])


def transfer_figure(table: pd.DataFrame) -> Figure:
    """Close and convincing is at the top left."""
    atlases = list(table.groupby("atlas", sort=False))
    figure = Figure(figsize=(WIDTH, 4.6 * len(atlases)), layout="constrained")
    for axes, (atlas, rows) in zip(
        figure.subplots(len(atlases), squeeze=False)[:, 0], atlases, strict=True
    ):
        rows = rows.reindex(
            columns=["method", "proximity", "transfer", "proximity_sd", "transfer_sd"]
        )
        rows = rows.dropna(subset=["proximity", "transfer"]).fillna(0)
        for i, row in enumerate(rows.itertuples()):
            style = {
                "fmt": "osD^v"[i // 10 % 5],
                "elinewidth": 0.6,
                "label": " " + short(row.method),
            }
            axes.errorbar(
                row.proximity,
                row.transfer,
                row.transfer_sd,
                min(row.proximity_sd, 0.9 * row.proximity),
                **style,
            )
            if len(row.method) <= 12:
                axes.annotate(
                    short(row.method),
                    (row.proximity, row.transfer),
                    (5, 5),
                    textcoords="offset points",
                    fontsize=8,
                )
        plain(axes).set(xlabel="Proximity", ylabel="Transfer", ylim=(-0.03, 1.08))
        axes.set_title(short(atlas) if atlases[1:] else "")
        if len(rows):
            axes.set_xscale("log")
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return figure


def maps_figure(example: dict[str, np.ndarray], series: bool) -> Figure:
    """One scan, and each method's map of it on a scale of its own."""
    columns = min(6, len(example))
    rows = -(-len(example) // columns)
    figure = Figure(figsize=(WIDTH, 1.9 * rows), layout="constrained")
    for place, (name, values) in enumerate(example.items(), 1):
        axes, end = figure.add_subplot(rows, columns, place), reach(values, 99.8)
        if values.ndim == 1:
            axes.plot(values, color=INK, linewidth=0.6)
        else:
            axes.imshow(
                values.T if series else values, "RdBu_r", vmin=-end, vmax=end, aspect="auto"
            )
        axes.set_title(f"{short(name, 26)}\n±{end:.2g}", fontsize=8)
        axes.set(xticks=[], yticks=[])
    return figure


def comparison_files(comparison: Comparison) -> Iterator[tuple[str, str | bytes]]:
    cells = printed(comparison)
    tables = {
        name: getattr(comparison, name)
        for name in ("table", "tests", "scans", "subsets", "attributions")
    }
    yield from ((f"{name}.tsv", as_tsv(table)) for name, table in tables.items() if len(table))
    yield "table.md", markdown(cells)
    yield "table.tex", latex(cells)
    figures = {"transfer": transfer_figure(comparison.table)}
    figures |= {"maps": maps_figure(comparison.example, comparison.facts["kind"] == "series")}
    yield from ((f"{name}.svg", saved(figure, "svg")) for name, figure in figures.items())
    pictures = {(name,): address(figure) for name, figure in figures.items()}
    page = templates().get_template("comparison.html")
    yield (
        "report.html",
        page.render(
            cells=cells.replace("± ", "±\xa0", regex=True),  # an SD may go below its mean
            units="people" if comparison.scans.participant.nunique() > 1 else "runs",
            tables=tables,
            pictures=pictures,
            reference=comparison.reference,
            facts=comparison.facts,
        ),
    )
