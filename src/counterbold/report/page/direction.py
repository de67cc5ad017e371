"""The part of the cohort's page that changes with the direction which the reader chooses."""

from collections.abc import Iterator

import pandas as pd

from counterbold.io.writing.labels import bids_labels
from counterbold.report.content import Content
from counterbold.report.directions import by_frequency
from counterbold.report.page import regions
from counterbold.report.page.connections import Connections, networks_chart, networks_table
from counterbold.report.page.factors import factor_chart, factor_map, factor_table, is_noteworthy
from counterbold.report.page.simpler_maps import add_simpler_maps
from counterbold.report.page.timing import add_timing
from counterbold.report.page.view import View
from counterbold.report.text.finding import direction_finding, findings
from counterbold.report.text.person import target_in_words
from counterbold.stats.summary import Direction

TABLES = ("regions", "clusters", "connections", "networks", "factors")


def ordered_directions(content: Content) -> list[Direction]:
    """List every direction in which any scan flipped, those of the leading finding first."""
    leading = [direction for finding in findings(content) for direction in finding.directions]
    return list(dict.fromkeys([*leading, *by_frequency(content.summary)]))


def direction_views(content: Content, directions: list[Direction]) -> Iterator[View]:
    """Describe each of these directions."""
    tables = {name: getattr(content.summary, name) for name in TABLES}
    positions = {
        name: table.groupby(["source", "target"]).indices for name, table in tables.items()
    }
    file_labels = bids_labels(name for direction in directions for name in direction)
    for direction in directions:
        rows = {name: tables[name].iloc[positions[name].get(direction, [])] for name in TABLES}
        stem = "from-{}_to-{}".format(*map(file_labels.get, direction))
        yield _direction_view(content, direction, rows, stem)


def _direction_view(
    content: Content, direction: Direction, rows: dict[str, pd.DataFrame], file_stem: str
) -> View:
    finding = direction_finding(content, direction)
    view = View("direction", content.labels, file_stem, words={"finding": finding})
    view.words["element"] = content.terms.element
    view.words["test_description"] = content.summary.null.description
    by_measure = dict(iter(rows["regions"].groupby("measure")))
    factors = [row for row in rows["factors"].to_dict("records") if is_noteworthy(row)]
    target = target_in_words(content.summary.changes.directions[direction][0])
    view.add(
        region_map=regions.brain_chart(content, finding, by_measure),
        top_regions=regions.top_regions_chart(content, finding, by_measure),
        regions=regions.regions_table(content, finding, by_measure),
        clusters=regions.clusters_table(content, rows["clusters"]),
        network_chart=networks_chart(content, rows["networks"]),
        networks=networks_table(content, rows["networks"]),
        factor_ranges=factor_chart(factors, target, "Mean before the edit"),
        factor_map=factor_map(content, factors, by_measure["magnitude"].effect.to_numpy(float)),
        factors=factor_table(factors),
    )
    if rows["connections"].effect.notna().any():
        connections = Connections(content, rows["connections"])
        view.add(
            region_connections=connections.of_chosen_region(),
            connectome=connections.connectome(),
            matrix=connections.matrix(),
            connections=connections.table(),
        )
    add_simpler_maps(view, content, direction)
    add_timing(view, content, direction)
    return view
