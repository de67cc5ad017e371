"""The part of the page that shows the CAG paper's analyses."""

from typing import Any

import pandas as pd

from counterbold.evaluation.findings import Findings
from counterbold.evaluation.intervals import signed_rank_p
from counterbold.report.figures.analyses import analysis_figures


def analysis_sections(findings: Findings, n_classes: int, has_time: bool) -> dict[str, Any]:
    """Return what `findings.html` shows of each analysis: an `Illustration` or a table's rows."""
    tables = findings.tables
    sections: dict[str, Any] = dict(analysis_figures(findings, has_time))
    for name in ("class_transfer", "agreement"):
        if name in tables:
            sections[name] = tables[name].to_dict("records")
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
