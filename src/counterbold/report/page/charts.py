"""The data of the charts that `scripts/charts.js` and `scripts/brain.js` draw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from counterbold.report.page.packing import numbers, positions
from counterbold.report.page.tables import format_number

Spec = dict[str, Any]
NAMED_IN_ALT = 3  # rows that a chart's alternative text reads out


@dataclass(frozen=True)
class Chart:
    """A chart's words, and the `spec` that the script of the same `kind` draws."""

    title: str
    caption: str
    summary: str  # what it shows, for a reader who cannot see it
    spec: Spec


def read_out(labels: Iterable[str], values: Iterable[float]) -> str:
    """Say the first few labels with their values, for a chart's alternative text."""
    pairs = zip(range(NAMED_IN_ALT), labels, values, strict=False)
    return "; ".join(
        f"{'region ' if label.isdigit() else ''}{label}: {format_number(value)}"
        for _, label, value in pairs
    )


def largest(values: np.ndarray, most: int, first: np.ndarray | None = None) -> np.ndarray:
    """Find the positions of the values of the greatest size, in that order, without the gaps.

    first: a mask of those that come before all others.
    """
    sizes = np.abs(values)
    if first is not None:
        sizes = np.where(first, sizes + np.nanmax(sizes, initial=0), sizes)
    known = np.flatnonzero(np.isfinite(sizes))
    if len(known) > most:
        known = np.sort(known[np.argpartition(-sizes[known], most)[:most]])
    return known[np.argsort(-sizes[known], kind="stable")]


def is_tested(rows: pd.DataFrame) -> bool:
    """Tell whether any of these rows has a corrected p value."""
    return bool(rows.p_corrected.notna().any())


def significance_legend(rows: pd.DataFrame) -> list[str]:
    """Name the filled and the hollow dots of these rows."""
    return ["Significant", "Not significant" if is_tested(rows) else "Not tested"]


def means_in_words(rows: pd.DataFrame, marks: str = "intervals") -> str:
    """Say what a summary's rows are means of. marks: what their intervals are drawn as."""
    if rows.ci_low.isna().all():
        return "These are one person's means, so they have no intervals."
    return f"Means over people, with 95% {marks}."


def interval_chart(
    title: str,
    caption: str,
    labels: Sequence[str],
    rows: pd.DataFrame,
    x_title: str,
    **more: Any,
) -> Chart | None:
    """Draw each row's `effect` between `ci_low` and `ci_high`, filled if it is `significant`."""
    if rows.empty:
        return None
    spec = {
        "kind": "intervals",
        "labels": list(labels),
        "values": numbers(rows.effect),
        "low": numbers(rows.ci_low),
        "high": numbers(rows.ci_high),
        "significant": rows.significant.astype(bool).tolist(),
        "legend": significance_legend(rows),
        "x_title": x_title,
    }
    return Chart(title, caption, f"{x_title}. {read_out(labels, rows.effect)}.", spec | more)


def brain_map(
    title: str,
    values: np.ndarray,
    most: int,
    significant: np.ndarray | None = None,
    is_signed: bool = True,
) -> Spec:
    """Pack one map of (regions,) for a chart of the kind "brain".

    title: of its colour bar. most: how many values the page may hold.
    """
    spec: Spec = {"title": title, "is_signed": is_signed}
    kept: np.ndarray | slice = slice(None)
    if len(values) > most:
        kept = np.sort(largest(values, most, significant))
        spec["elements"] = positions(kept)
    spec["values"] = numbers(values[kept], digits=3)
    if significant is not None and significant.any():
        spec["significant"] = significant[kept].astype(int).tolist()
    return spec


def brain_lines(ends: np.ndarray, values: np.ndarray) -> list[Spec]:
    """Pack connections between the regions at the positions `ends`, (connections, 2)."""
    rows = zip(ends.tolist(), values.tolist(), strict=True)
    return [{"a": a, "b": b, "value": float(f"{value:.3g}")} for (a, b), value in rows if value]
