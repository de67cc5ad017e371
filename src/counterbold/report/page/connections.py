"""The charts and tables of one direction's connections and networks."""

import numpy as np
import pandas as pd

from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.errors import counted
from counterbold.report.content import Content
from counterbold.report.page.charts import (
    Chart,
    brain_lines,
    interval_chart,
    is_tested,
    largest,
    means_in_words,
    read_out,
    significance_legend,
)
from counterbold.report.page.packing import numbers
from counterbold.report.page.regions import measure_titles
from counterbold.report.page.tables import Column, Table, estimate_column, significance_columns

MOST_ROWS = 160_000  # in all of a page's directions together: two of 400 regions
MOST_MATRIX_REGIONS = 1000
MOST_NETWORKS = 30  # that are drawn
DRAWN_LINES = 40


class Connections:
    """One direction's rows of `summary.connections`, as many as the page has room for."""

    def __init__(self, content: Content, rows: pd.DataFrame) -> None:
        self.content = content
        self.title = f"Change ({content.summary.unit})"
        effect = rows.effect.to_numpy(float)
        most = MOST_ROWS // len(content.summary.changes.directions)
        order = largest(effect, most, rows.significant.to_numpy(bool))
        self.is_whole = len(order) == np.isfinite(effect).sum()
        self.rows = rows.iloc[order]
        self.first, self.second = (ends[order] for ends in edge_regions(len(content.labels)))

    def table(self) -> Table:
        """List them. The matrix and the chosen region's lines are drawn from this table."""
        rows = self.rows
        columns = [
            Column("Region", self.first, "region", key="region_a"),
            Column("Other region", self.second, "region", key="region_b"),
            estimate_column(self.title, rows, key="effect"),
            Column("People", rows.n_people, is_shown=False),
            *significance_columns(rows),
        ]
        if "effect_per_unit" in rows:
            heading = f"Per unit of the prediction ({self.content.label_units or 'its own units'})"
            columns.insert(3, Column(heading, rows.effect_per_unit))
        note = "Significant ones come first, and then those that changed most."
        if not self.is_whole:
            note += f" These are the first {len(rows):,}; exports have all."
        return Table("Connections", columns, note)

    def connectome(self) -> Chart | None:
        """Draw the largest significant changes or, if none is significant, the largest."""
        n_significant = int(self.rows.significant.sum())
        n_lines = min(n_significant or DRAWN_LINES, DRAWN_LINES)
        effect = self.rows.effect.to_numpy(float)[:n_lines]
        lines = brain_lines(np.c_[self.first, self.second][:n_lines], effect)
        if not lines:
            return None
        if n_significant:
            caption = f"{counted(n_significant, 'connection is', 'connections are')} significant"
            caption += f"; the largest {n_lines} are drawn." if n_significant > n_lines else "."
        else:
            verdict = "None is significant" if is_tested(self.rows) else "None was tested"
            caption = f"{verdict}, so these are the largest changes, which may be chance."
        caption += (
            " Point at one for its name. Red is a rise and blue a fall. The widest is a change of "
            f"{np.abs(effect).max():.2g} {self.content.summary.unit}."
        )
        spec = {"kind": "brain", "maps": [], "lines": lines}
        title = "The significant connections" if n_significant else "The largest changes"
        return Chart(title, caption, self._in_words(), spec)

    def matrix(self) -> Chart | None:
        """Draw all of them as regions by regions."""
        if len(self.content.labels) > MOST_MATRIX_REGIONS:
            return None
        caption = "Drag to zoom in, and double-click to zoom out. Grey is not measured"
        caption += "." if self.is_whole else ", or not among the changes that the page holds."
        spec = {"kind": "matrix", "bar_title": self.title}
        return Chart("Every connection", caption, self._in_words(), spec)

    def of_chosen_region(self) -> Chart:
        """Draw the intervals of whichever region the reader chooses."""
        spec = {
            "kind": "regionConnections",
            "x_title": self.title,
            "legend": significance_legend(self.rows),
        }
        caption = "Significant ones come first, and then those that changed most."
        summary = "The mean change in each of the chosen region's leading connections."
        return Chart("The chosen region's connections", caption, summary, spec)

    def _in_words(self) -> str:
        labels = self.content.labels
        pairs = (
            f"{labels[a]} with {labels[b]}" for a, b in zip(self.first, self.second, strict=True)
        )
        return f"{self.title} of connections. {read_out(pairs, self.rows.effect)}."


def matrix_layout(content: Content) -> dict[str, object]:
    """Order a matrix's regions by network, or else by hemisphere, and name the groups."""
    places = content.summary.places
    groups, title = places.network, "Regions, by network"
    if not 1 < groups.nunique() <= MOST_NETWORKS:
        groups, title = places.hemisphere, "Regions, by hemisphere"
    if groups.nunique() < 2:
        at = np.unique(np.linspace(0, len(places) - 1, 8).round().astype(int))
        ticks = {"at": at.tolist(), "labels": [content.labels[i] for i in at]}
        return {"order": list(range(len(places))), "ticks": ticks, "title": "Regions"}
    codes, names = pd.factorize(groups.fillna("other"))
    ends = np.bincount(codes).cumsum()
    middles = ends - np.bincount(codes) / 2 - 0.5
    return {
        "order": codes.argsort(kind="stable").tolist(),
        "ticks": {"at": middles.round().tolist(), "labels": list(names)},
        "borders": (ends[:-1] - 0.5).tolist(),
        "title": title,
    }


def _network_title(content: Content) -> str:
    if content.summary.features.kind.has_connections:
        return f"Mean change ({content.summary.unit})"
    return measure_titles(content)["activation"]


def _leading_first(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.iloc[largest(rows.effect.to_numpy(float), len(rows), rows.significant.to_numpy())]


def networks_table(content: Content, rows: pd.DataFrame) -> Table | None:
    """List one direction's rows of `summary.networks`."""
    if rows.empty:
        return None
    rows = _leading_first(rows)
    columns = [
        Column("Network", rows.network_a, "text"),
        estimate_column(_network_title(content), rows),
        Column("People", rows.n_people, is_shown=False),
        *significance_columns(rows),
    ]
    if content.summary.features.kind.has_connections:
        columns.insert(1, Column("Other network", rows.network_b, "text"))
    note = "Significant ones come first, and then those that changed most."
    return Table("Networks", columns, note)


def networks_chart(content: Content, rows: pd.DataFrame) -> Chart | None:
    """Draw the networks' changes as intervals, or those between networks as a matrix."""
    features = content.summary.features
    names, title = features.network_names, _network_title(content)
    if rows.empty:
        return None
    leading = _leading_first(rows).head(MOST_NETWORKS)
    if not features.kind.has_connections:
        caption = f"Each network is the mean of its regions. {means_in_words(leading)}"
        return interval_chart("Networks", caption, list(leading.network_a), leading, title)
    if len(names) > MOST_NETWORKS:
        return None
    first, second = features.network_pairs
    effect, significant = np.full((2, len(names), len(names)), np.nan)
    effect[first, second] = effect[second, first] = rows.effect
    significant[first, second] = significant[second, first] = rows.significant
    spec = {
        "kind": "heatmap",
        "rows": names,
        "columns": names,
        "values": numbers(effect),
        "significant": (significant > 0).ravel().tolist(),
        "bar_title": title,
        "is_signed": True,
        "x_title": "Network",
        "y_title": "Network",
    }
    pairs = leading.network_a + " with " + leading.network_b
    caption = "The mean over the connections between two networks. A dot marks a significant pair."
    return Chart("Between networks", caption, f"{title}. {read_out(pairs, leading.effect)}.", spec)
