"""The few lines that a finished study prints."""

from pathlib import Path
from typing import Any

import typer

from counterbold.errors import counted, format_names

IN_LABEL_UNITS = ("mean_absolute_error", "baseline_error", "change", "judge_change")


def print_summary(metrics: dict[str, Any], out: Path) -> None:
    """Print the main figures of metrics.json, the finding, and where the report is."""
    for name, value in metrics.items():
        if isinstance(value, float) and not name.endswith(("_low", "_high")):
            units = metrics.get("units") if name in IN_LABEL_UNITS else None
            figure = f"{value:.3f} {units}" if units else f"{value:.3f}"
            typer.echo(f"{name:<28}{figure}{_interval_text(metrics, name)}")
    if recalls := metrics.get("judge_recall"):  # the most that transfer can be expected to reach
        by_class = (f"{name} {x:.2f}" for name, x in recalls.items() if x is not None)
        typer.echo(f"{'judge_recall':<28}{format_names(by_class)}  (on real scans)")
    if metrics["unanswered"]:
        typer.echo(f"{'scans without an answer':<28}{metrics['unanswered']}")
    n_significant = len(metrics["significant_regions"])
    if "significant_clusters" in metrics:
        clusters = metrics["significant_clusters"]
        elements = counted(n_significant, "voxel or vertex", "voxels or vertices")
        typer.echo(f"{'significant clusters':<28}{clusters}  (of all directions; {elements})")
    else:
        typer.echo(f"{'significant regions':<28}{n_significant}")
    if "significant_connections" in metrics:
        typer.echo(f"{'significant connections':<28}{metrics['significant_connections']}")
    if "subtypes" in metrics:
        typer.echo(f"{'subtypes':<28}{metrics['subtypes'] or 'none'}")
    for outcome in ("passed", "inconclusive", "failed"):
        names = [name for name, result in metrics["controls"].items() if result == outcome]
        if names:
            typer.echo(f"{f'controls, {outcome}':<28}{', '.join(names)}")
    for sentence in metrics.get("changes_in_words", ()):
        typer.echo(sentence)
    if not metrics["held_out"]:
        typer.echo(
            "The model may have been trained on these people, so its accuracy and the judge's "
            "agreement may be too high. --split names the column that says whom it saw."
        )
    sentences = [metrics["simulation"], *metrics["headline"], metrics["trust"]["summary"]]
    typer.echo("\n".join(["", *filter(None, sentences), ""]))
    typer.echo(f"Report: {out / 'report.html'}")


def _interval_text(metrics: dict[str, Any], name: str) -> str:
    low, high, scans = (metrics.get(f"{name}_{part}") for part in ("low", "high", "n"))
    if name == "site_only_balanced_accuracy":
        return "  (on the same scans)"
    interval = "" if low is None else f", 95%: {low:.3f} to {high:.3f}"
    return f"  (n = {scans}{interval})" if scans else ""
