"""A folder of tables, maps, figures and counterfactuals."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from counterbold.controls.challenge import ControlOptions
from counterbold.errors import chosen_from
from counterbold.explain.result import Result
from counterbold.io.parsing.sources import Source
from counterbold.io.writing.export import (
    as_tsv,
    bids_labels,
    counterfactual_files,
    dataset_description,
)
from counterbold.io.writing.rewriting import Files, replace_export
from counterbold.report.content import Content
from counterbold.report.figures import saved
from counterbold.report.page import render
from counterbold.report.record import methods_paragraph, provenance, references
from counterbold.stats.summary import Summary

TABLES = ("regions", "connections", "networks", "time", "ranking", "hubs")
PARTS = ("report", "tables", "maps", "svg", "pdf", "counterfactuals")
USUAL = ("report", "tables", "maps", "svg", "counterfactuals")


def export(
    result: Result,
    folder: str | Path,
    parts: str | Iterable[str] = USUAL,
    *,
    controls: ControlOptions = "cheap",
    summary: Summary | None = None,
    surfaces: Iterable[Source] | None = None,
    group_only: bool = False,
) -> list[Path]:
    """Write parts of: report, tables, maps, svg, pdf, counterfactuals. Other options as `report`'s.

    The folder must be new, empty, or an earlier export, which is then replaced. Files that you
    changed there are kept.
    """
    names = part_names(parts)
    content = Content.of(result, summary, controls, surfaces)
    return write_folder(content.for_sharing() if group_only else content, Path(folder), names)


def part_names(parts: str | Iterable[str]) -> list[str]:
    return chosen_from("part", parts, PARTS)


def write_folder(content: Content, folder: Path, parts: Collection[str]) -> list[Path]:
    return replace_export(folder, _files(content, parts), for_sharing=content.group_only)


def _files(content: Content, parts: Collection[str]) -> Files:
    yield "dataset_description.json", dataset_description()
    label = bids_labels(
        name for direction in content.summary.changes.directions for name in direction
    )
    if "report" in parts:
        yield "report.html", render(content)
        yield "methods.txt", "\n\n".join([methods_paragraph(content), *references(content)]) + "\n"
        yield (
            "provenance.json",
            json.dumps(provenance(content) | content.result.explainer.describe(), indent=1),
        )
    if "tables" in parts:
        yield from (
            (f"tables/{name}.tsv", as_tsv(table)) for name, table in _tables(content).items()
        )
    if "maps" in parts and content.result.anatomy.parts:
        yield from _maps(content, label)
    for form in (form for form in ("svg", "pdf") if form in parts):
        for (kind, *classes), figure in content.figures.items():
            between = [
                f"{word}-{label[name]}" for word, name in zip(("from", "to"), classes, strict=False)
            ]
            yield f"figures/{'_'.join([*between, kind])}.{form}", saved(figure, form)
    if "counterfactuals" in parts and not content.group_only:
        yield from counterfactual_files(content.result.in_source(), list(content.summary.names))


def _tables(content: Content) -> dict[str, pd.DataFrame]:
    summary, anatomy = content.summary, content.result.anatomy
    tables = {name: table for name in TABLES if len(table := getattr(summary, name))}
    tables |= {"controls": content.controls} | {
        f"control-{k}": own for k, own in content.details.items()
    }
    atlas = {"index": np.arange(1, len(summary.names) + 1), "name": summary.names}
    if anatomy.networks:
        atlas |= {
            "index": np.where(anatomy.labels < 0, np.nan, anatomy.labels),
            "network": np.array(anatomy.networks),
        }
    if len(anatomy.coordinates):
        atlas |= dict(zip("xyz", anatomy.coordinates.T, strict=True))
    return (
        tables
        | {"dseg": pd.DataFrame(atlas)}
        | ({} if content.group_only else {"scans": content.scans})
    )


def _maps(content: Content, label: dict[str, str]) -> Files:
    """Each measure's effect, the same where it is significant, and the top connections' regions."""
    from counterbold.io.writing.maps import map_files

    found = {}
    for (source, target, measure), rows in content.summary.regions.groupby(
        ["source", "target", "measure"]
    ):
        stem = f"from-{label[source]}_to-{label[target]}_meas-{measure}"
        found[f"{stem}_stat-effect"] = rows.effect
        if rows.p_corrected.notna().any():
            found[f"{stem}_stat-significant"] = rows.effect * rows.significant
    for source, rows in content.summary.hubs.groupby("source"):
        found[f"from-{label[source]}_stat-hubs"] = rows.connections
    for stem, values in found.items():
        files = map_files(content.result.anatomy, values.to_numpy(float), stem)
        yield from ((f"maps/{stem}_{ending}", data) for ending, data in files.items())
