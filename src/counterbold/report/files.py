"""The files of an export, with their names and contents."""

import json
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from counterbold.io.writing.export import (
    as_tsv,
    counterfactual_files,
    counterfactual_labels,
    dataset_description,
)
from counterbold.io.writing.labels import bids_labels, label_table
from counterbold.io.writing.rewriting import Files, replace_export
from counterbold.report.content import Content
from counterbold.report.factors import factor_tables
from counterbold.report.figures.group import group_figures
from counterbold.report.page.rendering import render
from counterbold.report.style import figure_bytes
from counterbold.report.text.methods import methods_text, references
from counterbold.report.text.record import provenance
from counterbold.report.text.results import results_text
from counterbold.runtime.forks import count_forks, map_in_forks

VALUES_PER_CELL = 8  # of a scan, whose measuring takes as long as writing one cell of a table
FIGURE_FORMATS = ("svg", "pdf", "png")
SUMMARY_TABLES = (
    "regions",
    "connections",
    "networks",
    "clusters",
    "time",
    "onsets",
    "ranking",
    "hubs",
)


def write_folder(content: Content, folder: Path, parts: Collection[str]) -> list[Path]:
    """Write these parts of an export, in place of any earlier one, and return the files' paths."""
    return replace_export(folder, _files(content, parts), for_sharing=content.group_only)


def _files(content: Content, parts: Collection[str]) -> Files:
    directions = content.summary.changes.directions
    file_labels = bids_labels(name for direction in directions for name in direction)
    yield "dataset_description.json", dataset_description()
    if "report" in parts:
        yield from _report_files(content)
    if "tables" in parts:
        yield from _table_files(_tables(content))
    has_maps = "maps" in parts and content.result.anatomy.parts
    if has_maps:
        yield from _map_files(content, file_labels)
    if file_formats := [file_format for file_format in FIGURE_FORMATS if file_format in parts]:
        yield from _figure_files(content, file_labels, file_formats)
    labels_by_entity = {}
    if has_maps or file_formats:
        labels_by_entity = {"from-": file_labels, "to-": file_labels}
    if "counterfactuals" in parts and not content.group_only:
        yield from counterfactual_files(content.result.in_source(), list(content.summary.names))
        labels_by_entity |= counterfactual_labels(content.result)
    if len(labels := label_table(labels_by_entity)):
        yield "tables/labels.tsv", as_tsv(labels)


def _report_files(content: Content) -> Files:
    yield "report.html", render(content)
    yield "methods.txt", "\n\n".join([*methods_text(content), *references(content)]) + "\n"
    yield "results.txt", "\n\n".join(results_text(content)) + "\n"
    record = provenance(content) | content.result.explainer.describe()
    yield "provenance.json", json.dumps(record, indent=1)


def _figure_files(content: Content, file_labels: dict[str, str], file_formats: list[str]) -> Files:
    captions = []
    for (subject, *classes), illustration in group_figures(content):
        named = zip(("from", "to"), classes, strict=False)
        stem = "_".join([*(f"{key}-{file_labels[name]}" for key, name in named if name), subject])
        captions.append(f"{stem}\n{illustration.caption}\n")
        for file_format in file_formats:
            yield f"figures/{stem}.{file_format}", figure_bytes(illustration.figure, file_format)
    if captions:
        yield "figures/captions.txt", "\n".join(captions)


def _table_files(tables: dict[str, pd.DataFrame]) -> Files:
    n_cells = sum(table.size for table in tables.values())
    n_forks = count_forks(len(tables), VALUES_PER_CELL * n_cells)
    texts = map_in_forks(as_tsv, list(tables.values()), n_forks)
    for name, text in zip(tables, texts, strict=True):
        yield f"tables/{name}.tsv", text


def _tables(content: Content) -> dict[str, pd.DataFrame]:
    tables = {name: getattr(content.summary, name) for name in SUMMARY_TABLES}
    tables = {name: table for name, table in tables.items() if len(table)}
    tables |= factor_tables(content)
    if content.comparison:
        tables["simpler-maps"] = content.comparison.whole_table()
    tables["controls"] = content.controls
    tables |= {f"control-{name}": table for name, table in content.details.items()}
    tables["dseg"] = _region_table(content)
    if not content.group_only:
        tables["scans"] = content.scans
    return tables


def _region_table(content: Content) -> pd.DataFrame:
    names = content.summary.names
    anatomy = content.result.anatomy
    table = pd.DataFrame({"index": np.arange(1, len(names) + 1), "name": names})
    if anatomy.networks:
        table["index"] = np.where(anatomy.labels < 0, np.nan, anatomy.labels)
        table["network"] = np.array(anatomy.networks)
    places = content.summary.places
    if len(anatomy.coordinates):
        table[["x", "y", "z"]] = places[["x", "y", "z"]]
    for column in "hemisphere", "anatomy", "system":
        if places[column].notna().any():
            table[column] = places[column]
    return table


def _map_files(content: Content, file_labels: dict[str, str]) -> Files:
    """Each measure's effect, the same where it is significant, and the top connections' regions."""
    from counterbold.io.writing.maps import map_files

    summary = content.summary
    maps = {}
    for (source, target, measure), rows in summary.regions.groupby(["source", "target", "measure"]):
        stem = f"from-{file_labels[source]}_to-{file_labels[target]}_meas-{measure}"
        maps[f"{stem}_stat-effect"] = rows.effect
        if rows.p_corrected.notna().any():
            is_shown = rows.significant | rows.effect.isna()  # a missing region stays missing
            maps[f"{stem}_stat-significant"] = rows.effect.where(is_shown, 0)
    for source, rows in summary.hubs.groupby("source"):
        maps[f"from-{file_labels[source]}_stat-hubs"] = rows.connections
    for stem, values in maps.items():
        for ending, data in map_files(content.result.anatomy, values.to_numpy(float), stem).items():
            yield f"maps/{stem}_{ending}", data
