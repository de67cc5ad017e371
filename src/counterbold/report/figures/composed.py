"""The figure beside the finding, and the main figure for a paper."""

from dataclasses import replace
from itertools import chain
from string import ascii_lowercase

from matplotlib.figure import Figure

from counterbold.report.content import Content
from counterbold.report.figures.evidence import (
    comparison_panel,
    factors_panel,
    onsets_panel,
    output_panel,
)
from counterbold.report.figures.intervals import leading_panel, regions_panel, targets_table_panel
from counterbold.report.figures.maps import (
    brain_panel,
    circle_panel,
    comparable,
    targets_panel,
)
from counterbold.report.figures.matrices import networks_panel
from counterbold.report.figures.panel import (
    PAGE_WIDTH,
    PAPER_TYPE,
    SIGNIFICANT,
    Illustration,
    Panel,
)
from counterbold.report.figures.thresholding import ThresholdedMap, thresholded_maps
from counterbold.report.layout import Box
from counterbold.report.style import styled
from counterbold.report.text.finding import (
    are_mirrored,
    direction_finding,
    has_many_classes,
)
from counterbold.report.text.setting import is_simulated

HEADLINE_SIZE = (331, 266)  # points; at 370 pixels wide, its type is 10 pixels high
HEADLINE_TYPE = 9
MAIN_TITLE = "What would have to change in the scans for the model to answer otherwise."
MOST_PANELS = 6
MAP_HEIGHT, ROW_HEIGHT = 205, 150  # points, of the first row and of the others
TARGETS_HEIGHT = 230  # of a first row that has a map for each target
ROW_GAP, COLUMN_GAP = 12, 18


def headline_figure(content: Content) -> Illustration | None:
    """Draw the one thresholded, labelled figure of what was found; None if no scan flipped."""
    maps = thresholded_maps(content)
    panel = _map_panel(maps) if maps else None
    if panel is None:
        return None
    return _marked_if_simulated(panel.alone(*HEADLINE_SIZE, HEADLINE_TYPE), content)


def main_figure(content: Content) -> Illustration | None:
    """Compose up to six lettered panels, 180 mm wide; None if no scan flipped."""
    maps = thresholded_maps(content)
    rows = _rows_of_panels(maps) if maps else []
    if not rows:
        return None
    lettered = list(zip(ascii_lowercase, chain(*rows), strict=False))
    caption = " ".join(f"({letter}) {panel.caption}" for letter, panel in lettered)
    start, test, rest = caption.partition(SIGNIFICANT)  # which is spelt out only once
    caption = f"{MAIN_TITLE} {start}{test}{rest.replace(SIGNIFICANT, 'significant')}"
    alt = " ".join(f"Panel {letter}: {panel.alt}" for letter, panel in lettered)
    return _marked_if_simulated(Illustration(_composed(rows), caption, alt), content)


def _composed(rows: list[list[Panel]]) -> Figure:
    heights = [MAP_HEIGHT if len(rows[0]) > 1 else TARGETS_HEIGHT, *[ROW_HEIGHT] * (len(rows) - 1)]
    with styled(PAPER_TYPE):
        page = Box.page(PAGE_WIDTH, sum(heights) + ROW_GAP * (len(rows) - 1))
        boxes = []
        for row, strip in zip(rows, page.rows(heights, ROW_GAP), strict=True):
            boxes += strip.columns([panel.width for panel in row], COLUMN_GAP)
        for letter, panel, box in zip(ascii_lowercase, chain(*rows), boxes, strict=False):
            box.write(box.left, box.top + 4, [letter], weight="bold", fontsize=8)
            below = box.inset(left=10).heading(panel.title, 2, bold=True)
            panel.draw(box.inset(top=below.top - box.top + 5))
    return page.figure


def _marked_if_simulated(illustration: Illustration, content: Content) -> Illustration:
    if not is_simulated(content):
        return illustration
    return replace(illustration, caption=f"{illustration.caption} The data are simulated.")


def _shows_targets(maps: list[ThresholdedMap]) -> bool:
    """Whether there are many classes, with maps that can stand side by side."""
    return has_many_classes(maps[0].content.summary) and len(comparable(maps)[0]) > 1


def _map_panel(maps: list[ThresholdedMap]) -> Panel | None:
    """The best picture of where the changes lie."""
    first = maps[0]
    if _shows_targets(maps):
        return targets_panel(maps) or targets_table_panel(maps)
    if panel := brain_panel(first) or circle_panel(first):
        return panel
    panel = leading_panel(first)
    return replace(panel, title=first.title) if panel else None


def _rows_of_panels(maps: list[ThresholdedMap]) -> list[list[Panel]]:
    """Choose what the study has most to say with, and deal it into rows."""
    first = maps[0]
    content = first.content
    of_one_direction = first
    if has_many_classes(content.summary):  # intervals and factors are not pooled over sources
        finding = direction_finding(content, first.finding.direction)
        of_one_direction = ThresholdedMap(content, finding)
    brains = None
    if _shows_targets(maps):
        brains = targets_panel(maps)
        panels = [targets_table_panel(maps), None if brains else leading_panel(of_one_direction)]
    else:
        panels = [brain_panel(first) or circle_panel(first), leading_panel(of_one_direction)]
        for second in maps[1:2]:
            if second.finding.is_significant and not are_mirrored(first.finding, second.finding):
                panels.insert(1, _map_panel([second]))
    finding = of_one_direction.finding
    if of_one_direction.is_of_coupling:
        panels.append(networks_panel(content, finding) or regions_panel(content, finding))
    panels += [
        onsets_panel(content, finding),
        factors_panel(content, finding),
        comparison_panel(content, finding),
        output_panel(content, [shown.finding for shown in maps]),
    ]
    rows = [[brains]] if brains else []
    chosen = list(filter(None, panels))[: MOST_PANELS - len(rows)]
    while chosen:
        count = 3 if len(chosen) == 3 else 2
        rows.append(chosen[:count])
        chosen = chosen[count:]
    return rows
