"""Choosing what the figures of a finding colour, join and label, and saying so in words."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.splits import round_robin
from counterbold.errors import listed
from counterbold.report.brains.panes import Line, Overlay, Pane
from counterbold.report.content import Content
from counterbold.report.directions import Pool
from counterbold.report.figures.labels import MOST_LABELS
from counterbold.report.figures.panel import SIGNIFICANT, THRESHOLD, sample_in_words
from counterbold.report.leading import Change, largest_connections, leading_changes
from counterbold.report.style import SIZES, THRESHOLDED, colour_limit
from counterbold.report.text.changes import higher_in
from counterbold.report.text.finding import Finding, findings, has_many_classes

MOST_LINES = 20
GREY_LINES = 6
LARGEST_COUNT = 10  # of the regions or connections, which are shown if none is significant
LARGEST_SHARE = 0.02  # of the elements, if that is more
VERBS = {1: "rises", -1: "falls", 0: "changes"}


class Aside(NamedTuple):
    """A change that is not significant, which the words name beside those that are."""

    change: Change
    words: str  # such as "falls, but not significantly"


def thresholded_maps(content: Content) -> list["ThresholdedMap"]:
    """Give the map of each finding. The first shows what the report's headline says."""
    ordered = findings(content)
    maps = [ThresholdedMap(content, finding) for finding in ordered]
    if not maps or not ordered[0].is_significant or has_many_classes(content.summary):
        return maps
    first = ordered[0]
    for change in [change for change in first.changes if not change.is_significant][:1]:
        words = f"{VERBS[change.sign]}, but not significantly"
        if change.is_unused:
            words = f"is {higher_in(change, first.directions)}, but little used"
        maps[0] = replace(maps[0], aside=Aside(change, words))
    return maps


@dataclass(frozen=True, eq=False)
class ThresholdedMap:
    """A finding's significant changes or, without any, its largest."""

    content: Content
    finding: Finding
    aside: Aside | None = None  # drawn in grey

    @cached_property
    def pool(self) -> Pool:
        """The scans behind it."""
        return Pool(self.content.summary, self.finding.directions)

    @property
    def is_of_coupling(self) -> bool:
        """Whether the finding is about connections."""
        return self.finding.measure == "connectivity"

    @property
    def is_signed(self) -> bool:
        """Whether its colours are rises and falls, and not sizes."""
        return self.finding.measure != "magnitude"

    @cached_property
    def is_significant(self) -> bool:
        """Whether there is any significant region or connection to show."""
        has_connections = self.is_of_coupling and self.pool.significant_connections.any()
        return bool(self.finding.significant.any() or has_connections)

    def of_coupling(self) -> "ThresholdedMap":
        """Give the map of the same scans' connections, whatever the finding is about."""
        if self.is_of_coupling:
            return self
        finding = replace(
            self.finding,
            measure="connectivity",
            unit=self.content.summary.unit,
            effect=largest_connections(self.pool),
            significant=np.any(self.pool.regions("connectivity", "significant"), axis=0),
            changes=tuple(leading_changes(self.pool, "connections", "mean")),
        )
        return ThresholdedMap(self.content, finding)

    @cached_property
    def changes(self) -> list[Change]:
        """The changes that the words name, but for any that are less sure than the others."""
        changes = self.finding.changes
        return [change for change in changes if change.is_significant] or list(changes)

    @cached_property
    def named(self) -> list[int]:
        """The elements of those changes, taken from each of them and its partners in turn."""
        groups = [list(group) for c in self.changes for group in (*c.sets, c.partners, c.deciding)]
        return list(dict.fromkeys(round_robin(groups)))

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
            count = max(LARGEST_COUNT, math.ceil(LARGEST_SHARE * len(effect)))
            is_coloured[np.argsort(-np.abs(effect))[:count]] = True
            is_coloured[self.named] = True
        values = np.where(is_coloured, effect, np.nan)
        lines = self._lines() if self.is_of_coupling else []
        scale = self.scale_to(colour_limit(np.r_[values, [line.effect for line in lines]]))
        if not self.aside:
            return Overlay(values, scale, lines=lines)
        change = self.aside.change
        grey = [element for element in change.regions if not is_coloured[element]]
        if lines:
            lines += [Line(a, b, np.nan) for a, b, *_ in change.connections[:GREY_LINES]]
        return Overlay(values, scale, grey, lines)

    def _lines(self) -> list[Line]:
        """The largest significant connections, and the largest of each named region without one."""
        first, second = edge_regions(len(self.finding.effect))
        effect = self.pool.effect("connections")
        sizes = np.nan_to_num(np.abs(effect))
        count = LARGEST_COUNT
        if self.is_significant:
            sizes, count = sizes * self.pool.significant_connections, MOST_LINES
        largest = np.argsort(-sizes, kind="stable")[: min(count, np.count_nonzero(sizes))]
        lines = [Line(int(first[i]), int(second[i]), effect[i]) for i in largest]
        joined = {end for line in lines for end in (line.first, line.second)}
        for named in (connection for change in self.changes for connection in change.connections):
            if not {named.first, named.second} <= joined:
                is_dashed = self.is_significant and not named.is_significant
                lines.append(Line(named.first, named.second, named.effect, is_dashed))
                joined |= {named.first, named.second}
        return lines

    @property
    def coloured_lines(self) -> list[Line]:
        """The lines, without those of the aside."""
        return [line for line in self.overlay.lines if not line.is_grey]

    def scale_to(self, limit: float) -> ScalarMappable:
        """Give the colour scale that ends at this size."""
        if self.is_signed:
            return ScalarMappable(Normalize(-limit, limit), THRESHOLDED)
        return ScalarMappable(Normalize(0, limit), SIZES)

    @cached_property
    def panes(self) -> list[Pane]:
        """The views to draw it in; none if they would miss most of the leading places."""
        brains = self.content.brains
        has_lines = self.overlay.lines and brains.has_coordinates
        panes = brains.connectome_panes if has_lines else brains.panes
        leading = self.leading[:MOST_LABELS]
        n_seen = sum(any(pane.locate(e) is not None for pane in panes) for e in leading)
        return panes if 2 * n_seen >= len(leading) else []

    @property
    def heading(self) -> str:
        """The start of a title."""
        return "Significant changes" if self.is_significant else "Largest changes"

    @property
    def title(self) -> str:
        """A heading that gives the direction."""
        return f"{self.heading}: {self.finding.title}"

    @property
    def bar_label(self) -> str:
        """The quantity that the colours stand for, with its unit."""
        quantity = "Change in coupling" if self.is_of_coupling else self.finding.quantity
        return f"{quantity} ({self.finding.unit})"

    @property
    def notes(self) -> list[str]:
        """The threshold and what lies below it, short enough to stand on the figure."""
        if not self.is_significant:
            verdict = (
                "No change is significant"
                if self.finding.is_tested
                else "No change could be tested"
            )
            return [f"{verdict}, so the largest are shown."]
        notes = [f"Colour: {THRESHOLD}."]
        if any(line.is_dashed for line in self.overlay.lines):
            notes[0] += " Dashed: not significant."
        if self.aside and self.overlay.grey:
            notes.append(f"Grey {self.aside.words}.")
        return notes

    @property
    def caption(self) -> str:
        """The direction, the sample, the meaning of the colours and the threshold."""
        sample = sample_in_words(self.pool.explanations)
        start = f"Mean counterfactual edit, {self.finding.title} ({sample})."
        return f"{start} {self.colours} {self.threshold}"

    @property
    def colours(self) -> str:
        """What the colours mean, as a sentence."""
        unit = self.finding.unit
        if not self.is_signed:
            return f"Colour is the size of the change (root mean square, {unit})."
        if self.is_of_coupling:
            return (
                f"Red is a rise in coupling and blue a fall ({unit}); a region has the colour of "
                "its most changed connection."
            )
        return f"Red is a rise in activation and blue a fall ({unit})."

    @property
    def threshold(self) -> str:
        """What is shown and what is not, for a caption."""
        if not self.is_significant and not self.finding.is_tested:
            return "The changes could not be tested, so the largest are shown."
        if not self.is_significant:
            return f"No change is {SIGNIFICANT}, so the largest are shown. They may be chance."
        sentence = f"Coloured changes are {SIGNIFICANT}"
        if len(self.finding.directions) > 1:
            sentence += " for at least one source class"
        if any(line.is_dashed for line in self.overlay.lines):
            sentence += ", except for dashed connections"
        if self.aside and self.overlay.grey:
            sentence += f". What is grey {self.aside.words}"
        return sentence + "."

    def places_by_sign(self, labels: dict[int, str]) -> str:
        """Say where it rises and falls, as in "rises in A and B, and falls in C"."""
        places: dict[str, list[str]] = {}
        for element, label in labels.items():
            sign = self.finding.elements.get(element) or (
                -1 if self.finding.effect[element] < 0 else 1
            )
            verb = VERBS[sign if self.is_signed else 0]
            if self.aside and element in self.overlay.grey:
                verb = f"{self.aside.words},"
            places.setdefault(verb, []).append(label)
        clauses = [f"{verb} in {listed(names)}" for verb, names in places.items()]
        return ", and ".join(clauses) or "does not change"

    def alt(self, picture: str, labels: dict[int, str]) -> str:
        """Describe a picture of it, by the labels of its leading elements."""
        subjects = {"connectivity": "Coupling", "activation": "Activation"}
        subject = subjects.get(self.finding.measure, "The signal")
        return (
            f"{picture} of the mean edit, {self.finding.title}. "
            f"{subject} {self.places_by_sign(labels)}. {self.notes[0]}"
        )
