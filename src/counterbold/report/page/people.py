"""A page for each person: the list of their scans, and a view of each."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.data.factors import factor_rows
from counterbold.errors import natural_order
from counterbold.io.writing.labels import bids_labels
from counterbold.report.content import Content
from counterbold.report.page.charts import Chart
from counterbold.report.page.factors import factor_chart, factor_table
from counterbold.report.page.packing import numbers
from counterbold.report.page.scan import Room, ScanCharts
from counterbold.report.page.tables import Column, ColumnKind, Table
from counterbold.report.page.view import View
from counterbold.report.text import person as words
from counterbold.report.text.changes import capitalized
from counterbold.report.text.finding import label_in_words
from counterbold.stats.personal import FEWEST_OTHERS, ScanChange, scan_changes
from counterbold.stats.summary import Direction

BINS = 20


class Person(NamedTuple):
    """The views of one person's page."""

    overview: View
    scans: list[View]


class People:
    """The explained people of a result, in the order of their names."""

    def __init__(self, content: Content) -> None:
        self.content = content
        by_person = defaultdict(list)
        for e in content.result:
            by_person[e.participant].append(e)
        self.explanations: dict[str, list[Explanation]] = dict(by_person)
        self.names = sorted(by_person, key=lambda name: natural_order(name.casefold()))
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self._rows = dict(zip(content.result, content.scans.to_dict("records"), strict=True))

    def table(self, names: Sequence[str]) -> Table:
        """List these people's explanations, each with a link to its view."""
        numbered = [pair for name in names for pair in enumerate(self.explanations[name])]
        explanations = [e for _, e in numbered]
        links = ["#" + urlencode({"person": e.participant, "scan": i}) for i, e in numbered]

        def cells(attribute: str) -> list[Any]:
            return [getattr(e, attribute) for e in explanations]

        has_classes = not self.content.terms.is_regressor
        kind: ColumnKind = "text" if has_classes else "number"
        sizes = [e.size.rms if e.is_edited else None for e in explanations]
        has_one_each = len(explanations) == len(names)
        columns = [
            Column("Person", cells("participant"), "text", links=links, is_shown=len(names) > 1),
            Column("Scan", cells("scan"), "text", links=links, is_shown=not has_one_each),
            Column("True label", cells("label"), "text"),
            Column("Predicted", cells("predicted"), kind),
            Column("Target", cells("target"), kind),
            Column("Outcome", [words.OUTCOMES[status] for status in cells("status")], "text"),
            Column("Probability of the target, before", cells("probability_before")),
            Column(
                "After the edit",
                cells("probability_after" if has_classes else "predicted_after"),
            ),
            Column("Size of the edit (SD)", sizes),
            Column("Subtype", [self._subtypes.get(e, {}).get("subtype") for e in explanations]),
            Column(
                "Hash of the scan", [e.before.digest for e in explanations], "text", is_shown=False
            ),
        ]
        return Table("Explained scans", columns)

    def page_maker(self, names: Sequence[str]) -> Callable[[str], Person]:
        """Give a function that describes one of these people, as far as one file has room."""
        room = Room.for_each_of(sum(len(self.explanations[name]) for name in names))
        return partial(self._page, room, bids_labels(names))

    def _page(self, room: Room, file_labels: Mapping[str, str], name: str) -> Person:
        content = self.content
        explanations = self.explanations[name]
        overview = View("person", content.labels, file_labels[name])
        overview.words = {"name": name, "explanations": explanations}
        if len(explanations) > 1:
            overview.add(scans=self.table([name]))
        changes = scan_changes(explanations, content.summary.changes, content.family)
        scans = [
            self._scan_view(e, change, room, f"{file_labels[name]}_scan-{number}")
            for number, (e, change) in enumerate(zip(explanations, changes, strict=True), 1)
        ]
        return Person(overview, scans)

    def _scan_view(self, e: Explanation, change: ScanChange, room: Room, file_stem: str) -> View:
        content = self.content
        view = View("scan", content.labels, file_stem)
        factors = _factors(e)
        charts = ScanCharts(content, e, change, room)
        unusual_regions = list(dict.fromkeys(charts.regions_of(charts.unusual).ravel().tolist()))
        view.words = {
            "e": e,
            "finding": words.finding_sentence(content, e, factors, charts.leading),
            "answer": words.answer_sentence(content, e),
            "outcome": words.outcome_sentences(content, e, change),
            "doubts": words.doubts(content, e, self._rows[e], factors),
            "alternatives": [
                capitalized(words.alternative_sentence(other, _factors(other)))
                for other in e.alternatives
            ],
            "asked_for_alternatives": content.result.request.alternatives > 0,
            "differences": words.difference_sentences(
                content, change, unusual_regions, self._subtypes.get(e)
            ),
        }
        view.add(boundary=self._boundary_chart(e))
        if e.is_edited:
            view.add(
                factor_ranges=factor_chart(factors, words.target_in_words(e), "This scan"),
                factors=factor_table(factors),
                brain=charts.brain(),
                changes=charts.table(),
                beside_others=charts.beside_others(),
                **charts.matrices(),
                **charts.over_time(),
            )
        return view

    def _boundary_chart(self, e: Explanation) -> Chart | None:
        """Where the scan lies among other people's: from the boundary, or in a prediction."""
        if e.predicted is None or not e.scores:
            return None
        people, positions = self._positions[e.direction]
        is_other = people != self._numbers[e.participant]
        has_enough = np.count_nonzero(np.bincount(people[is_other])) >= FEWEST_OTHERS
        others = positions[is_other] if has_enough else positions[:0]
        position = _position(e)
        if isinstance(e.target, str):
            title = "How near the boundary"
            caption = words.boundary_sentence(e, position, others)
            x_title = f"The model's score for “{e.target}”, less that of the best other class"
            marks = {"This scan": position, "Boundary": 0.0}
        else:
            title, caption = "The prediction and its target", ""
            units = f" ({self.content.label_units})" if self.content.label_units else ""
            x_title = f"Predicted {label_in_words(self.content)}{units}"
            marks = {"This scan": position, "Target": e.target}
        counts, edges = np.histogram(others, BINS) if len(others) else (np.zeros(0), np.zeros(1))
        spec = {
            "kind": "histogram",
            "name": "Other people's scans",
            "counts": counts.tolist(),
            "centres": numbers((edges[:-1] + edges[1:]) / 2),
            "bin_width": float(np.ptp(edges)) / BINS,
            "marks": [{"label": label, "value": value} for label, value in marks.items()],
            "x_title": x_title,
        }
        summary = f"{x_title}. " + "; ".join(f"{name}: {x:.3g}" for name, x in marks.items())
        return Chart(title, caption, f"{summary}.", spec)

    @cached_property
    def _positions(self) -> dict[Direction, tuple[np.ndarray, np.ndarray]]:
        """For each direction, the numbers of the scans' people and the `_position` of each."""
        groups = defaultdict(list)
        for e in self.content.result:
            if e.predicted is not None and e.scores:
                groups[e.direction].append(e)
        return {
            direction: (
                np.array([self._numbers[e.participant] for e in group]),
                np.array([*map(_position, group)]),
            )
            for direction, group in groups.items()
        }

    @cached_property
    def _subtypes(self) -> dict[Explanation, dict[str, Any]]:
        """The profile of each explanation's subtype, if it has one."""
        summary = self.content.summary
        profiles = {row["subtype"]: row for row in summary.subtype_profiles.to_dict("records")}
        flipped = [e for group in summary.changes.directions.values() for e in group]
        pairs = zip(flipped, summary.subtypes.subtype, strict=True)
        return {e: profiles[number] for e, number in pairs if number}


def _factors(e: Explanation) -> list[dict[str, Any]]:
    return factor_rows(e.factor_changes, e.region_names, e.anatomy)


def _position(e: Explanation) -> float:
    """The target's score less the best other class's, or a regressor's prediction."""
    if not isinstance(e.target, str):
        return float(e.predicted or 0)
    return e.scores[e.target] - max(x for name, x in e.scores.items() if name != e.target)
