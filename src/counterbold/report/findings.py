"""The analyses' part of the page."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from counterbold.evaluation.findings import Findings
from counterbold.evaluation.intervals import signed_rank_p
from counterbold.report.figures import INK, WIDTH, address, panels_figure


def drawn(findings: Findings, classes: int, series: bool) -> dict[str, Any]:
    tables = findings.tables
    shown: dict[str, Any] = {
        name: panels_figure(titles, arrays.swapaxes(1, 2) if series else arrays, not series)
        for name, (titles, arrays) in findings.pictures.items()
    }
    shown |= {
        k: tables[k].to_dict("records") for k in ("class_transfer", "agreement") if k in tables
    }
    if matrices := [tables[k] for k in ("confusion", "counterfactual_confusion") if k in tables]:
        shown["confusion"] = _confusion_figure(matrices)
    if len(tables.get("loss_curves", ())):
        shown["loss_curves"] = _curves_figure(tables["loss_curves"])
    if "percentile_test" in tables:
        groups = tables["percentile_test"].groupby("cases")
        shown["percentile_test"] = {cases: rows.to_dict("records") for cases, rows in groups}
    if "difference_of_averages" in tables:
        kappa = tables["difference_of_averages"].groupby("cases").kappa
        shown["control"] = kappa.agg(["size", "count", "median"]).reset_index().to_dict("records")
    if "injection_test" in tables:
        shown["injection"] = injection_figures(tables["injection_test"], classes)
    return shown


def injection_figures(table: pd.DataFrame, classes: int) -> dict[str, float]:
    """Means over the textures, and Wilcoxon's signed-rank test of their rates against chance."""
    p = signed_rank_p(table.rate - 1 / classes)
    means = table[["rate", "without", "among_others"]].mean().to_dict()
    return means | {"features": len(table), "sd": table.rate.std(), "chance": 1 / classes, "p": p}


def _confusion_figure(tables: list[pd.DataFrame]) -> str:
    figure = Figure(figsize=(WIDTH, 5), layout="constrained")
    for axes, table in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables, strict=True):
        counts, names = table.iloc[:, 1:].to_numpy(float), [name[:20] for name in table.columns[1:]]
        shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(
            counts if len(names) <= 12 else np.empty((0, 0))
        ):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        real = table.columns[0] == "label"
        axes.set(xlabel="Decision", ylabel="True class" if real else "Target")
        axes.set_title("Real scans" if real else "Counterfactuals")
    return address(figure)


def _curves_figure(curves: pd.DataFrame) -> str:
    terms = list(curves.groupby("term", sort=False))
    rows = -(-len(terms) // 4)
    figure = Figure(figsize=(WIDTH, 2.2 * rows), layout="constrained")
    for place, (term, points) in enumerate(terms, 1):
        axes = figure.add_subplot(rows, 4, place)
        axes.plot(100 * points.done, points.loss, color=INK)
        axes.set_title(term, fontsize=10)
        axes.set_xlabel("% of training")
    return address(figure)
