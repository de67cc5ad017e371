"""The charts and tables of where and when one scan changed."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.report.content import Content
from counterbold.report.figures.labels import labels_of
from counterbold.report.page.charts import Chart, brain_lines, brain_map, largest, read_out
from counterbold.report.page.packing import numbers
from counterbold.report.page.tables import Column, Table, format_number
from counterbold.report.page.timing import heatmap_over_time
from counterbold.report.text.onsets import ORDER_IS_IGNORED
from counterbold.stats.personal import ScanChange

NAMED_FEATURES = 6  # of the largest changes, which the words are about
UNUSUAL_FEATURES = 6
REGIONS_OVER_TIME = 8
FEWEST_TIMES = 30  # for a picture by region and time
MOST_MARKS = 60


@dataclass(frozen=True)
class Room:
    """How much of each scan a page can hold, so that 1,000 of them take about 5 MB."""

    map_values: int
    rows: int
    times: int
    matrix_values: int

    @classmethod
    def for_each_of(cls, n_scans: int) -> "Room":
        """Share a page's room equally."""
        return cls(
            map_values=max(40, 400_000 // n_scans),
            rows=int(np.clip(10_000 // n_scans, 10, 200)),
            times=int(np.clip(40_000 // n_scans, 20, 2000)),
            matrix_values=400_000 // n_scans,
        )


class ScanCharts:
    """One edited scan. Its features are its connections, or else its regions' activation."""

    def __init__(self, content: Content, e: Explanation, change: ScanChange, room: Room) -> None:
        self.content = content
        self.e = e.in_source()
        self.change = change
        self.room = room
        self.is_of_connections = content.family == "connections"
        # A run without the task's events has no activation.
        self.has_activation = not self.is_of_connections and np.isfinite(change.change).any()
        self.unit = content.summary.unit if self.is_of_connections else content.activation_unit
        if isinstance(e.kind, Matrix) and e.kind.is_binary:  # only a group has shares of people
            self.unit = "1 = an edge"
        top = largest(change.change, room.rows)
        self.top = top[change.change[top] != 0]

    def regions_of(self, features: np.ndarray) -> np.ndarray:
        """Give each feature's region, or the two of a connection: (features, 1 or 2)."""
        if not self.is_of_connections:
            return features[:, None]
        return np.stack([ends[features] for ends in edge_regions(len(self.content.labels))], 1)

    def labels_of(self, features: np.ndarray) -> list[str]:
        """Name features for a reader."""
        labels = self.content.labels
        return [" with ".join(labels[i] for i in regions) for regions in self.regions_of(features)]

    @property
    def leading(self) -> dict[str, np.ndarray]:
        """The `regions_of` the largest changes, by "rise" and "fall", the larger first."""
        sizes = np.abs(self.change.change[self.top])
        n_tied = np.count_nonzero(sizes == sizes.max(initial=0))  # in a graph, all of them
        named = self.top[: max(NAMED_FEATURES, n_tied)]
        verbs = np.where(self.change.change[named] > 0, "rise", "fall")
        return {
            verb: self.regions_of(named[verbs == verb]) for verb in dict.fromkeys(verbs.tolist())
        }

    def brain(self) -> Chart:
        """Draw the change in each region, and the largest changes in connections."""
        top, most = self.top[:20], self.room.map_values
        spec: dict[str, object] = {"kind": "brain"}
        if self.has_activation:
            title = f"Change in activation ({self.unit})"
            spec["maps"] = [brain_map(title, self.change.change, most)]
            caption = "Red is a rise, and blue a fall."
        else:
            sizes = self.e.size.by_region
            spec["maps"] = [brain_map("Size of the change (SD)", sizes, most, is_signed=False)]
            caption = ""
        if self.is_of_connections:
            spec["lines"] = brain_lines(self.regions_of(top), self.change.change[top])
            caption = "Lines are the connections that changed most: red a rise, and blue a fall."
        if len(self.content.labels) > most:
            caption += f" The {most:,} {self.content.terms.element}s that changed most are drawn."
        leading = read_out(self.labels_of(top[:3]), self.change.change[top])
        return Chart(
            "Where it changed", caption, f"The largest changes ({self.unit}). {leading}.", spec
        )

    def table(self) -> Table | None:
        """List the largest changes, beside the others' mean."""
        top, change = self.top, self.change
        if not len(top):
            return None
        headings = ["Region", "Other region"]
        if not self.is_of_connections:
            headings = [self.content.terms.element.capitalize()]
        names = [[self.content.labels[i] for i in ends] for ends in self.regions_of(top).T]
        columns = [Column(h, cells, "text") for h, cells in zip(headings, names, strict=True)]
        columns += [
            Column(f"Before ({self.unit})", change.before[top]),
            Column("After", change.before[top] + change.change[top]),
            Column("Change", change.change[top]),
        ]
        if change.others:
            columns.append(Column("Others' mean change", change.others.mean[top]))
        return Table("The largest changes", columns)

    @cached_property
    def unusual(self) -> np.ndarray:
        """The features that lie farthest from the others' mean edit, scaled to fit this one."""
        if not self.change.others:
            return np.zeros(0, int)
        departures = self.change.change - max(0, self.change.scale) * self.change.others.mean
        features = largest(departures, UNUSUAL_FEATURES)
        return features[departures[features] != 0]

    def beside_others(self) -> Chart | None:
        """Draw the `unusual` changes against the range of the others' changes."""
        others, features = self.change.others, self.unusual
        if not (others and len(features)):
            return None
        labels, values = self.labels_of(features), self.change.change[features]
        means, deviations = others.mean[features], others.deviation_in(features)
        hovers = [
            "{} here; {} ± {} in the others".format(*map(format_number, row))
            for row in zip(values, means, deviations, strict=True)
        ]
        spec = {
            "kind": "ranges",
            "labels": labels,
            "hovers": hovers,
            "values": numbers(values, 3),
            "centres": numbers(means, 3),
            "spreads": numbers(deviations, 3),
            "value_name": "This scan",
            "range_name": "Range of the others' means",
            "x_title": f"Change ({self.unit})",
        }
        caption = (
            "The bands span one and two standard deviations over the other people, each with the "
            "mean of their scans; single scans vary more. These rows were chosen for departing "
            "most, so some would lie outside by chance."
        )
        summary = f"This edit beside the others'. {labels[0]}: {hovers[0]}."
        return Chart("Where it departs most from the others", caption, summary, spec)

    def matrices(self) -> dict[str, Chart]:
        """Draw all connections before and after the edit, and their change, if there is room."""
        before, change = self.change.before, self.change.change
        if not self.is_of_connections or 3 * len(change) > self.room.matrix_values:
            return {}
        limit = float(np.nanmax(np.abs([before, before + change])))
        panels = {
            "original": ("The real scan", before, {"limit": limit}),
            "counterfactual": ("The counterfactual", before + change, {"limit": limit}),
            "change": ("The change", change, {}),
        }
        return {
            f"matrix_{name}": Chart(
                title,
                "",
                f"{title}, as a matrix of all connections ({self.unit}).",
                {"kind": "matrix", "edges": numbers(values, 3), "bar_title": self.unit} | more,
            )
            for name, (title, values, more) in panels.items()
        }

    def over_time(self) -> dict[str, Chart]:
        """Draw the size of a series' change over time and, if there is room, by region too."""
        e = self.e
        if not e.kind.has_time:
            return {}
        n_frames = len(e.censored)
        width = math.ceil(n_frames / self.room.times)  # frames in each point
        frame = e.tr or 1.0
        origin, since = 0.0, "the start of this scan"
        if e.cut_from and e.tr:
            origin, since = e.cut_from.onset, f"the onset of {e.cut_from.label}"
        axis = {
            "start": frame * (width - 1) / 2 - origin,
            "step": frame * width,
            "x_title": f"{'Seconds' if e.tr else 'Frames'} since {since}",
        }
        spans = e.event_spans[:MOST_MARKS]
        marks = [
            {"label": label, "start": start - origin, "end": end - origin}
            for label, start, end in spans
        ]
        sizes = _pooled_size(e.size.by_frame, width)
        curve = {"name": "Size of the edit, over all regions", "y": numbers(sizes, 3)}
        spec = {"kind": "curves", "curves": [curve], "marks": marks, "y_title": "Change (SD)"}
        caption = ORDER_IS_IGNORED if self.content.summary.ignores_time else ""
        if width > 1:
            caption += f" Each point covers {width} frames."
        peak = axis["start"] + axis["step"] * int(np.nanargmax(sizes))  # type: ignore[operator]
        time = f"{peak:.4g} s" if e.tr else f"frame {peak:.4g}"
        summary = f"The size of the edit, which is largest at {time} of this scan."
        charts = {"time": Chart("When it changed", caption, summary, spec | axis)}
        by_region = self.change.change if self.has_activation else e.size.by_region
        top = largest(by_region, REGIONS_OVER_TIME)
        if self.room.times >= min(FEWEST_TIMES, n_frames):
            charts["time_map"] = self._by_region(top, width, axis)
        if width == 1:
            charts["time_course"] = self._time_course(top[0], axis | {"marks": marks})
        return charts

    def _by_region(self, regions: np.ndarray, width: int, axis: dict) -> Chart:
        e, unit = self.e, self.content.activation_unit
        change = e.counterfactual[:, regions] - e.original[:, regions]
        change = np.where(e.censored[:, None], np.nan, change)
        title = f"Change ({unit})"
        if width > 1:  # a mean over frames would cancel a change that swings
            change, title = _pooled_size(change, width), f"Size of the change ({unit})"
        spec = heatmap_over_time(self.content, change.T, regions, axis["start"], axis["step"])
        spec |= {"x_title": axis["x_title"], "bar_title": title, "is_signed": width == 1}
        (label,) = labels_of(regions[:1], self.content.summary)
        summary = f"{title} by region and time, largest in {label}."
        return Chart("By region and time", "The regions that changed most.", summary, spec)

    def _time_course(self, region: int, axis: dict) -> Chart:
        e = self.e
        (label,) = labels_of([region], self.content.summary)
        series = {"The real scan": e.original, "The counterfactual": e.counterfactual}
        curves = [
            {"name": name, "y": numbers(np.where(e.censored, np.nan, x[:, region]), 3)}
            for name, x in series.items()
        ]
        y_title = f"Signal ({self.content.activation_unit})"
        spec = {"kind": "curves", "curves": curves, "y_title": y_title} | axis
        summary = f"The time course of {label}, before and after the edit."
        return Chart(f"The region that changed most: {label}", "", summary, spec)


def _pooled_size(values: np.ndarray, width: int) -> np.ndarray:
    """The RMS of each `width` frames of (frames, ...), without the gaps."""
    starts = np.arange(0, len(values), width)
    squares = np.add.reduceat(np.nan_to_num(values) ** 2, starts)
    counts = np.add.reduceat(np.isfinite(values).astype(int), starts)
    return np.sqrt(squares / np.where(counts > 0, counts, np.nan))
