"""The figure beside the finding, and the main figure for a paper."""

from dataclasses import replace
from string import ascii_lowercase

from counterbold.report.content import Content
from counterbold.report.figures.evidence import (
    comparison_panel,
    factors_panel,
    onsets_panel,
    output_panel,
)
from counterbold.report.figures.intervals import leading_panel, targets_table_panel
from counterbold.report.figures.maps import (
    ThresholdedMap,
    brain_panel,
    circle_panel,
    targets_panel,
)
from counterbold.report.figures.matrices import networks_panel
from counterbold.report.figures.panel import (
    PAGE_WIDTH,
    PAPER_TYPE,
    Illustration,
    Panel,
    capitalised,
)
from counterbold.report.layout import Box
from counterbold.report.style import styled
from counterbold.report.text.finding import (
    direction_finding,
    findings,
    has_many_classes,
)

HEADLINE_SIZE = (331, 266)  # points; at 370 pixels wide, its type is 10 pixels high
HEADLINE_TYPE = 9
MOST_PANELS = 6
MAP_HEIGHT, ROW_HEIGHT = 205, 145  # points, of the first row and of the others
ROW_GAP, COLUMN_GAP = 12, 18


def headline_figure(content: Content) -> Illustration | None:
    """Draw the one thresholded, labelled figure of what was found; None if no scan flipped."""
    maps = [ThresholdedMap(content, finding) for finding in findings(content)]
    panel = _map_panel(maps) if maps else None
    return panel.alone(*HEADLINE_SIZE, HEADLINE_TYPE) if panel else None


def main_figure(content: Content) -> Illustration | None:
    """Compose up to six lettered panels, 180 mm wide; None if no scan flipped."""
    maps = [ThresholdedMap(content, finding) for finding in findings(content)]
    rows = _rows_of_panels(maps) if maps else []
    if not rows:
        return None
    heights = [MAP_HEIGHT, *[ROW_HEIGHT] * (len(rows) - 1)]
    panels = [panel for row in rows for panel in row]
    with styled(PAPER_TYPE):
        page = Box.page(PAGE_WIDTH, sum(heights) + ROW_GAP * (len(rows) - 1))
        boxes = []
        for row, strip in zip(rows, page.rows(heights, ROW_GAP), strict=True):
            boxes += strip.columns([1] * len(row), COLUMN_GAP)
        for letter, panel, box in zip(ascii_lowercase, panels, boxes, strict=False):
            box.write(box.left, box.top + 4, [letter], weight="bold", fontsize=8)
            below = box.inset(left=10).heading(panel.title, bold=True)
            panel.draw(box.inset(top=below.top - box.top + 5))
    lettered = list(zip(ascii_lowercase, panels, strict=False))
    caption = " ".join(f"({letter}) {panel.caption}" for letter, panel in lettered)
    alt = " ".join(f"Panel {letter}: {panel.alt}" for letter, panel in lettered)
    title = "What would have to change in the scans for the model to answer otherwise."
    return Illustration(page.figure, f"{title} {caption}", alt)


def _map_panel(maps: list[ThresholdedMap]) -> Panel | None:
    """The best picture of where the changes lie."""
    first = maps[0]
    content = first.content
    if len(maps) > 1 and has_many_classes(content.summary):
        return targets_panel(maps) or targets_table_panel(maps, content)
    if panel := brain_panel(first) or circle_panel(first):
        return panel
    panel = leading_panel(first)
    return replace(panel, title=capitalised(first.finding.title)) if panel else None


def _rows_of_panels(maps: list[ThresholdedMap]) -> list[list[Panel]]:
    """Choose what the study has most to say with, and deal it into rows."""
    first = maps[0]
    content = first.content
    if len(maps) > 1 and has_many_classes(content.summary):
        brains, table = targets_panel(maps), targets_table_panel(maps, content)
        first = ThresholdedMap(content, direction_finding(content, first.finding.direction))
        top = [brains] if brains else [table, leading_panel(first)]
        others = [table] if brains else []
    else:
        top = [brain_panel(first) or circle_panel(first), leading_panel(first)]
        others = []
    finding = first.finding
    if first.is_of_coupling:
        circle = circle_panel(first) if first.panes else None
        others.append(networks_panel(content, finding) or circle)
    others += [
        onsets_panel(content, finding.direction),
        factors_panel(content, finding),
        comparison_panel(content, finding),
        output_panel(content, [shown.finding for shown in maps]),
    ]
    rows = [list(filter(None, top))]
    panels = list(filter(None, others))[: MOST_PANELS - len(rows[0])]
    rows += [panels[:2], panels[2:]] if len(panels) > 3 else [panels]
    return [row for row in rows if row]
