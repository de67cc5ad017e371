"""The part of the page that shows the CAG paper's analyses."""

import pandas as pd

from counterbold.errors import counted
from counterbold.evaluation.intervals import signed_rank_p
from counterbold.report.content import Content
from counterbold.report.figures.analyses import analysis_figures
from counterbold.report.page.tables import Column, Table
from counterbold.report.page.view import View

CASES = {"correct": "Correctly classified", "misclassified": "Misclassified"}


def add_analyses(view: View, content: Content) -> None:
    """Give the cohort's view the tables and pictures that `findings.html` lays out."""
    view.words["has_analyses"] = content.findings is not None
    if content.findings is None:
        return
    view.words["pictures"] = analysis_figures(content.findings, content.result[0].kind.has_time)
    tables = {name: rows for name, rows in content.findings.tables.items() if len(rows)}
    view.add(**{name: show(tables[name]) for name, show in TABLES.items() if name in tables})
    if "injection_test" in tables:
        n_classes = len(content.result.explainer.fits[0].info.classes)
        view.add(injection_test=_injection_table(tables["injection_test"], n_classes))


def _class_transfer_table(rows: pd.DataFrame) -> Table:
    columns = [Column("Target", rows.target, "text"), *_arrival_columns(rows)]
    note = "Every scan is sent to every class, its own too, in one pass without retries."
    return Table("Class transfer", columns, note)


def _percentile_table(rows: pd.DataFrame) -> Table:
    columns = [
        Column("Kind of scan", rows.cases.map(CASES), "text"),
        Column("Percentile", rows.percentile),
        *_arrival_columns(rows),
    ]
    note = (
        "Scans that still reach the target once the changes below a percentile of size are undone. "
        "Correctly classified scans go to another class, and misclassified ones to their own."
    )
    return Table("Percentile test", columns, note, is_whole=True)


def _difference_of_averages_table(rows: pd.DataFrame) -> Table:
    multiples = rows.groupby("cases").kappa
    counts = multiples.agg(scans="size", assigned="count", multiple="median").reset_index()
    columns = [
        Column("Kind of scan", counts.cases.map(CASES), "text"),
        *_arrival_columns(counts),
        Column("Median multiple", counts.multiple),
    ]
    note = (
        "In place of an edit, each scan gets up to five times the difference between the two "
        "classes' mean scans. The median is of the least multiple that reaches the target."
    )
    return Table("Difference of averages", columns, note)


def _arrival_columns(rows: pd.DataFrame) -> list[Column]:
    return [
        Column("Scans", rows.scans),
        Column("Reached the target", rows.assigned),
        Column("Share", rows.assigned / rows.scans, "share"),
    ]


def _replicates_table(rows: pd.DataFrame) -> Table:
    columns = [
        Column("Replicate", rows.replicate),
        Column("Balanced accuracy", rows.balanced_accuracy),
        Column("Reached the target", rows.rate, "share"),
        Column("Correlation with the others' edits", rows.correlation),
    ]
    return Table("Replicates", columns, "The first is this study's. The others were trained anew.")


def _injection_table(rows: pd.DataFrame, n_classes: int) -> Table:
    means = summarize_injections(rows, n_classes)
    columns = [
        Column("With the texture", [means["rate"]], "share"),
        Column("SD over textures", [means["sd"]], "share"),
        Column("Without it", [means["without"]], "share"),
        Column("Chance", [means["chance"]], "share"),
        Column("p against chance", [means["p"]], "p"),
        Column("Of those not in that class", [means["among_others"]], "share"),
    ]
    note = (
        "One scan's texture is added to every scan. These are the shares of scans that are then "
        f"given that scan's class, as means over {counted(len(rows), 'texture')}; p is from "
        "Wilcoxon's test. Where a texture changes decisions, a flip need not reflect biology."
    )
    return Table("Injection test", columns, note)


def summarize_injections(table: pd.DataFrame, n_classes: int) -> dict[str, float]:
    """Average the injection test over its textures, and test their rates against chance.

    `p` is from Wilcoxon's signed-rank test.
    """
    chance = 1 / n_classes
    means = table[["rate", "without", "among_others"]].mean().to_dict()
    p = signed_rank_p(table.rate - chance)
    return means | {"features": len(table), "sd": table.rate.std(), "chance": chance, "p": p}


TABLES = {
    "class_transfer": _class_transfer_table,
    "percentile_test": _percentile_table,
    "difference_of_averages": _difference_of_averages_table,
    "agreement": _replicates_table,
}
