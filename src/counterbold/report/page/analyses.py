"""The part of the page that shows the CAG paper's analyses."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from counterbold.evaluation.findings import Findings
from counterbold.evaluation.intervals import signed_rank_p
from counterbold.report.style import BLUE, WIDTH, data_url, panels_figure

MOST_CLASSES_WITH_COUNTS = 12  # in a larger confusion matrix, the numbers would not fit


def analysis_sections(findings: Findings, n_classes: int, has_time: bool) -> dict[str, Any]:
    """Return what `findings.html` shows of each analysis: a picture's URL or a table's rows."""
    tables = findings.tables
    sections: dict[str, Any] = {}
    for name, (titles, arrays) in findings.pictures.items():
        if has_time:
            arrays = arrays.swapaxes(1, 2)  # regions down, frames across
        sections[name] = data_url(panels_figure(titles, arrays, square_pixels=not has_time))
    for name in ("class_transfer", "agreement"):
        if name in tables:
            sections[name] = tables[name].to_dict("records")
    matrices = [tables[k] for k in ("confusion", "counterfactual_confusion") if k in tables]
    if matrices:
        sections["confusion"] = data_url(_confusion_figure(matrices))
    if len(tables.get("loss_curves", ())):
        sections["loss_curves"] = data_url(_loss_figure(tables["loss_curves"]))
    if "percentile_test" in tables:
        groups = tables["percentile_test"].groupby("cases")
        sections["percentile_test"] = {cases: rows.to_dict("records") for cases, rows in groups}
    if "difference_of_averages" in tables:
        factors = tables["difference_of_averages"].groupby("cases").kappa
        counts = factors.agg(["size", "count", "median"]).reset_index()
        sections["difference_of_averages"] = counts.to_dict("records")
    if "injection_test" in tables:
        sections["injection"] = summarize_injections(tables["injection_test"], n_classes)
    return sections


def summarize_injections(table: pd.DataFrame, n_classes: int) -> dict[str, float]:
    """Average the injection test over its textures, and test their rates against chance.

    `p` is from Wilcoxon's signed-rank test.
    """
    chance = 1 / n_classes
    means = table[["rate", "without", "among_others"]].mean().to_dict()
    p = signed_rank_p(table.rate - chance)
    return means | {"features": len(table), "sd": table.rate.std(), "chance": chance, "p": p}


def _confusion_figure(tables: list[pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(WIDTH, 5), layout="constrained")
    for axes, table in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables, strict=True):
        counts = table.iloc[:, 1:].to_numpy(float)
        names = [name[:20] for name in table.columns[1:]]
        shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        if len(names) <= MOST_CLASSES_WITH_COUNTS:
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        if table.columns[0] == "label":
            axes.set(title="Real scans", xlabel="Decision", ylabel="True class")
        else:
            axes.set(title="Counterfactuals", xlabel="Decision", ylabel="Target")
    return figure


def _loss_figure(curves: pd.DataFrame) -> Figure:
    terms = list(curves.groupby("term", sort=False))
    rows = math.ceil(len(terms) / 4)
    figure = Figure(figsize=(WIDTH, 2.2 * rows), layout="constrained")
    for position, (term, points) in enumerate(terms, 1):
        axes = figure.add_subplot(rows, 4, position)
        axes.plot(100 * points.done, points.loss, color=BLUE)
        axes.set_title(term, fontsize=10)
        axes.set_xlabel("% of training")
    return figure
