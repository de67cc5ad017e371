"""Panels of a finding's thresholded map: on a brain, as a circle of regions, or for each target."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.splits import round_robin
from counterbold.errors import counted, listed
from counterbold.report.brains.glass import GlassPane
from counterbold.report.brains.panes import Line, Overlay, Pane, draw_panes
from counterbold.report.brains.surface import SurfacePane
from counterbold.report.content import Content
from counterbold.report.directions import Pool
from counterbold.report.figures.circle import draw_circle
from counterbold.report.figures.panel import (
    SIGNIFICANT,
    THRESHOLD,
    Panel,
    capitalised,
    labels_of,
    sample_in_words,
    short_label,
)
from counterbold.report.layout import Box
from counterbold.report.leading import largest_connections, leading_changes
from counterbold.report.style import SIZES, THRESHOLDED, colour_limit, line_height
from counterbold.report.text.finding import Finding

MOST_LABELS = 8
MOST_LINES = 30
MOST_NODES = 18  # on a circle
MOST_TARGETS = 8
LARGEST_REGIONS = 10  # that are shown if none is significant
LARGEST_SHARE = 0.02  # likewise, of voxels or vertices


@dataclass(frozen=True, eq=False)
class ThresholdedMap:
    """What a finding's figures show: its significant changes or, without any, its largest."""

    content: Content
    finding: Finding

    @cached_property
    def pool(self) -> Pool:
        """The scans behind it."""
        return Pool(self.content.summary, self.finding.directions)

    @property
    def is_of_coupling(self) -> bool:
        """Whether the finding is about connections."""
        return self.finding.measure == "connectivity"

    def of_coupling(self) -> "ThresholdedMap":
        """Give the map of the same scans' connections, whatever the finding is about."""
        if self.is_of_coupling:
            return self
        changes = leading_changes(self.pool, "connections", "mean")
        finding = replace(
            self.finding,
            measure="connectivity",
            unit=self.content.summary.unit,
            effect=largest_connections(self.pool),
            significant=np.any(self.pool.regions("connectivity", "significant"), axis=0),
            changes=tuple(changes),
        )
        return ThresholdedMap(self.content, finding)

    @cached_property
    def is_significant(self) -> bool:
        """Whether there is any significant region or connection to show."""
        has_connections = self.is_of_coupling and self.pool.significant_connections.any()
        return bool(self.finding.significant.any() or has_connections)

    @property
    def bar_label(self) -> str:
        """The quantity that the colours stand for, with its unit."""
        quantity = "Change in coupling" if self.is_of_coupling else self.finding.quantity
        return f"{quantity} ({self.finding.unit})"

    @cached_property
    def named(self) -> list[int]:
        """The elements that the words name, taken from each change and its partners in turn."""
        groups = [group for c in self.finding.changes for group in (*c.sets, c.partners)]
        return list(dict.fromkeys(round_robin(map(list, groups))))

    @cached_property
    def leading(self) -> list[int]:
        """The named elements, and then the other coloured ones, the most changed first."""
        sizes = np.nan_to_num(np.abs(self.overlay.values))
        coloured = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
        if self.content.summary.anatomy.is_dense:  # where the next voxel is in the same place
            return self.named or coloured[:1]
        return list(dict.fromkeys(self.named + coloured))

    @property
    def rises_first(self) -> list[int]:
        """The leading elements: the coloured ones first, and among them those that rise."""
        values = self.overlay.values
        return sorted(self.leading, key=lambda e: (np.isnan(values[e]), values[e] < 0))

    @cached_property
    def overlay(self) -> Overlay:
        """The colours and lines."""
        effect = self.finding.effect
        is_coloured = self.finding.significant.copy()
        if not self.is_significant:
            is_dense = self.content.summary.anatomy.is_dense
            n_shown = math.ceil(LARGEST_SHARE * len(effect)) if is_dense else LARGEST_REGIONS
            is_coloured[np.argsort(-np.abs(effect))[:n_shown]] = True
            is_coloured[self.named] = True
        values = np.where(is_coloured, effect, np.nan)
        lines = self._lines()
        grey = [element for element in self.named if not is_coloured[element]]
        coloured_lines = [line.effect for line in lines if not line.is_grey]
        scale = self.scale_to(colour_limit(np.r_[values, coloured_lines]))
        return Overlay(values, scale, grey, lines)

    def scale_to(self, limit: float) -> ScalarMappable:
        """Give the colour scale that ends at this size."""
        if self.finding.measure == "magnitude":
            return ScalarMappable(Normalize(0, limit), SIZES)
        return ScalarMappable(Normalize(-limit, limit), THRESHOLDED)

    def _lines(self) -> list[Line]:
        """The connections that the words name, and the largest of the other significant ones."""
        if not self.is_of_coupling:
            return []
        first, second = edge_regions(len(self.finding.effect))
        effect = self.pool.effect("connections")
        significant = np.flatnonzero(self.pool.significant_connections)
        largest = significant[np.argsort(-np.abs(effect[significant]))[:MOST_LINES]]
        lines = [Line(int(first[i]), int(second[i]), effect[i]) for i in largest]
        named = [c for c in self.finding.connections if not c.is_significant]
        lines += [Line(c.first, c.second, c.effect, is_grey=self.is_significant) for c in named]
        return list(dict.fromkeys(lines))[:MOST_LINES]

    @cached_property
    def panes(self) -> list[Pane]:
        """The views to draw it in; none if they would miss most of the leading places."""
        brains = self.content.brains
        has_lines = self.overlay.lines and brains.has_coordinates
        panes = brains.glass_panes if has_lines else brains.panes
        leading = self.leading[:MOST_LABELS]
        n_seen = sum(any(pane.locate(e) is not None for pane in panes) for e in leading)
        return panes if 2 * n_seen >= len(leading) else []

    @property
    def has_grey(self) -> bool:
        """Whether anything is drawn that is not significant, beside what is."""
        return bool(self.overlay.grey) or any(line.is_grey for line in self.overlay.lines)

    @property
    def note(self) -> str:
        """The threshold, short enough to stand on the figure."""
        if not self.is_significant:
            verdict = "None is significant" if self.finding.is_tested else "None could be tested"
            return f"The largest changes. {verdict}."
        return f"Colour: {THRESHOLD}." + (" Grey: not significant." if self.has_grey else "")

    @property
    def threshold(self) -> str:
        """The threshold, for a caption."""
        if not self.finding.is_tested:
            return "The changes could not be tested, so the largest are shown."
        if not self.is_significant:
            return f"No change is {SIGNIFICANT}, so the largest are shown. They may be chance."
        sentence = f"Coloured changes are {SIGNIFICANT}"
        if len(self.finding.directions) > 1:
            sentence += " for at least one source class"
        if self.has_grey:
            sentence += "; grey ones are among the leading changes, but not significant"
        return sentence + "."

    @property
    def what_is_shown(self) -> str:
        """The start of a caption: the direction, the sample and the meaning of the colours."""
        finding = self.finding
        sample = sample_in_words(self.pool.explanations)
        return f"Mean counterfactual edit, {finding.title} ({sample}). {self.colours}"

    @property
    def colours(self) -> str:
        """What the colours mean, as a sentence."""
        unit = self.finding.unit
        if self.finding.measure == "magnitude":
            return f"Colour is the size of the change (root mean square, {unit})."
        if self.is_of_coupling:
            return (
                f"Red is a rise in coupling and blue a fall ({unit}); a region has the colour of "
                "its most changed connection."
            )
        return f"Red is a rise in activation and blue a fall ({unit})."

    def places_by_sign(self, elements: Iterable[int]) -> str:
        """Say where it rises and falls, as in "rises in A and B, and falls in C"."""
        places: dict[str, dict[str, None]] = {}
        for element in elements:
            verb = "changes"
            if self.finding.measure != "magnitude":
                sign = self.finding.elements.get(element) or self.finding.effect[element]
                verb = "rises" if sign > 0 else "falls"
            label = short_label(element, self.content.summary)
            if element in self.overlay.grey:
                label += " (not significant)"
            places.setdefault(verb, {})[label] = None
        clauses = [f"{verb} in {listed(list(labels))}" for verb, labels in places.items()]
        return ", and ".join(clauses) or "does not change"

    def alt(self, picture: str, elements: Iterable[int]) -> str:
        """Describe a picture of it, in which these elements are labelled."""
        subject = {"connectivity": "Coupling", "activation": "Activation"}
        return (
            f"{picture} of the mean edit, {self.finding.title}. "
            f"{subject.get(self.finding.measure, 'The signal')} {self.places_by_sign(elements)}. "
            f"{self.note}"
        )

    def draw_key(self, box: Box) -> Box:
        """Put the colour bar and the threshold at the bottom, and return what is left above."""
        return box.colour_bar(self.overlay.scale, self.bar_label, self.note)


def distinct_labels(elements: Iterable[int], content: Content) -> dict[int, str]:
    """Label the first few elements by their anatomy, passing over any whose label is taken."""
    labels: dict[int, str] = {}
    for element in elements:
        label = short_label(element, content.summary)
        if label not in labels.values():
            labels[element] = label
        if len(labels) == MOST_LABELS:
            break
    return labels


def views_in_words(panes: Sequence[Pane]) -> str:
    """Say, for a caption, what kind of picture the panes are."""
    if isinstance(panes[0], SurfacePane):
        return "The cortex is shown from both sides." if len(panes) >= 4 else "The cortex is flat."
    if isinstance(panes[0], GlassPane):
        return (
            "The glass brain is seen from the left, the right, behind and above; each line of "
            "sight shows its largest change."
        )
    return "The data are shown on their own grid, with the largest change along each line of sight."


def brain_panel(shown: ThresholdedMap) -> Panel | None:
    """The map on a brain, with its leading places labelled; None without a brain to draw on."""
    if not shown.panes:
        return None
    labels = distinct_labels(shown.leading, shown.content)
    caption = [shown.what_is_shown, shown.threshold, views_in_words(shown.panes)]
    if shown.overlay.lines and isinstance(shown.panes[0], GlassPane):
        caption.append(f"Lines are the {_connections_in_words(shown.overlay.lines)}.")

    def draw(box: Box) -> None:
        draw_panes(shown.draw_key(box), shown.panes, shown.overlay, labels)

    title = capitalised(shown.finding.title)
    return Panel(title, " ".join(caption), shown.alt("Brain map", labels), draw)


def circle_panel(shown: ThresholdedMap) -> Panel | None:
    """The leading connections between regions on a circle; None if there are none."""
    nodes: set[int] = set()
    lines = []
    for line in shown.overlay.lines:
        if len(nodes | {line.first, line.second}) <= MOST_NODES:
            nodes |= {line.first, line.second}
            lines.append(line)
    if not lines:
        return None
    nodes.update([e for e in shown.named if e not in nodes][: MOST_NODES - len(nodes)])
    summary = shown.content.summary
    labels = dict(zip(sorted(nodes), labels_of(sorted(nodes), summary), strict=True))
    overlay = replace(shown.overlay, lines=lines)

    def draw(box: Box) -> None:
        draw_circle(shown.draw_key(box), overlay, labels, shown.content.brains.coordinates)

    caption = (
        f"{shown.what_is_shown} Curves are the {_connections_in_words(lines)}. {shown.threshold}"
    )
    alt = shown.alt("Circle of connections", [e for e in shown.leading if e in nodes][:MOST_LABELS])
    return Panel(capitalised(shown.finding.title), caption, alt, draw)


def _connections_in_words(lines: Sequence[Line]) -> str:
    return counted(len(lines), "leading connection")


def comparable(maps: Sequence[ThresholdedMap]) -> list[ThresholdedMap]:
    """Choose the first few targets' maps that can share the colour bar of the first."""
    return [m for m in maps if m.finding.measure == maps[0].finding.measure][:MOST_TARGETS]


def targets_panel(maps: Sequence[ThresholdedMap]) -> Panel | None:
    """A small map for each target, with its leading place; None without a brain to draw on."""
    first = maps[0]
    if not first.panes:
        return None
    drawn = comparable(maps)
    # Beside significant maps, the largest changes of the others would pass for findings.
    coloured = [m for m in drawn if m.is_significant == first.is_significant]
    scale = first.scale_to(max(m.overlay.scale.get_clim()[1] for m in coloured))
    note = f"Colour: {THRESHOLD}." if first.is_significant else first.note
    if len(drawn) < len(maps):
        note += f" {len(drawn)} of {len(maps)} classes."

    def draw(box: Box) -> None:
        rest = box.colour_bar(scale, first.bar_label, note)
        n_rows = math.ceil(len(drawn) / 4)
        n_columns = math.ceil(len(drawn) / n_rows)
        cells = [c for row in rest.rows([1] * n_rows, 4) for c in row.columns([1] * n_columns, 6)]
        for shown, cell in zip(drawn, cells, strict=False):
            cell = cell.heading(shown.finding.target, bold=True, ha="center")
            cell, strip = cell.split_bottom(2 * line_height())
            overlay = Overlay(np.full(len(shown.finding.effect), np.nan), scale)
            words = "nothing significant"
            if shown in coloured:
                lines = [line for line in shown.overlay.lines if not line.is_grey]
                overlay = Overlay(shown.overlay.values, scale, lines=lines)
                words = _leading_place(shown)
            draw_panes(cell, first.panes, overlay)
            strip.heading(words, 2, ha="center")

    samples = [f"{m.finding.target}, {sample_in_words(m.pool.explanations)}" for m in drawn]
    threshold = first.threshold
    if first.is_significant:
        threshold = f"Coloured changes are {SIGNIFICANT} for at least one source class."
    caption = (
        f"Mean counterfactual edit towards each class, from all the others ({'; '.join(samples)}). "
        f"{first.colours} {threshold} Below each map is its leading place (↑ rises, ↓ falls). "
        f"{views_in_words(first.panes)}"
    )
    leads = [f"towards {m.finding.target}, {m.places_by_sign(m.rises_first[:1])}" for m in coloured]
    alt = f"A brain map for each target class. The edit, {'; '.join(leads)}. {note}"
    return Panel("Changes towards each class", caption, alt, draw)


def _leading_place(shown: ThresholdedMap) -> str:
    for element in shown.rises_first:
        label = short_label(element, shown.content.summary)
        if shown.finding.measure == "magnitude":
            return label
        return f"{'↑' if shown.finding.effect[element] > 0 else '↓'} {label}"
    return "no change"
