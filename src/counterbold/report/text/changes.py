"""Putting one change into words of anatomy, as in "coupling between the thalami and the insula"."""

from collections.abc import Sequence

from counterbold.data.brain.places import places_in_words
from counterbold.report.leading import Change
from counterbold.stats.summary import Summary

NAMED_AREAS = 3  # in one list
NAMED_LABELS = 5  # likewise, of regions whose anatomy is unknown
SUBJECTS = {  # by family of features; the regions follow
    "activation": "activation in",
    "variance": "variance in",
    "pattern": "the time course of",
    "peaks": "the height of brief peaks in",
    "troughs": "the depth of brief dips in",
    "connections": "coupling",
    "dynamics": "the fluctuation over time in coupling",
    "lags": "the lead in time",
}
VERBS = {1: "rise", -1: "fall", 0: "rise in some people and fall in others"}
PAST_VERBS = {1: "rose", -1: "fell", 0: "rose in some people and fell in others"}


def subject_of(change: Change, summary: Summary) -> str:
    """Say what changes and where."""
    if change.evidence == "bands":
        return f"{_power(change, summary)} in {places_of(change.regions, summary)}"
    subject = SUBJECTS[change.evidence]
    if subject.endswith((" in", " of")):
        return f"{subject} {places_of(change.regions, summary)}"
    if len(change.sets) > 1:
        sets = "; ".join(places_of(regions, summary, 2) for regions in change.sets)
        return f"{subject} within {len(change.sets)} sets of regions ({sets})"
    if not change.partners:
        return f"{subject} {_among(change.regions, summary)}"
    places, partners = (places_of(side, summary, 2) for side in (change.regions, change.partners))
    if change.evidence == "lags":
        return f"{subject} of {places} over {partners}"
    if places == partners:
        return f"{subject} within {places}"
    if " and " in places + partners:
        return f"{subject} of {places} with {partners}"
    return f"{subject} between {places} and {partners}"


def verb_of(change: Change, is_past: bool = False) -> str:
    """Say which way it goes."""
    if change.evidence == "pattern":
        return "changed" if is_past else "change"
    return (PAST_VERBS if is_past else VERBS)[change.sign]


def places_of(regions: Sequence[int], summary: Summary, most: int = NAMED_AREAS) -> str:
    """Name the areas in which the first of these regions lie."""
    if not summary.anatomy.parts:
        most = max(most, NAMED_LABELS)
    return places_in_words(list(summary.names[list(regions)]), summary.anatomy, most)


def joined(phrases: Sequence[str]) -> str:
    """Join phrases as in "A, B and C"."""
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last


def _among(regions: Sequence[int], summary: Summary) -> str:
    places = places_of(regions, summary)
    if len(regions) == 2 and " and " in places:
        return f"between {places}"
    return f"among {places}" if " and " in places else f"within {places}"


def _power(change: Change, summary: Summary) -> str:
    if change.band is None:
        return "band power"
    low, high = change.band
    tr, *other_trs = {e.tr for flipped in summary.changes.directions.values() for e in flipped}
    if tr and not other_trs:
        return f"power at {low / tr:.2g} to {high / tr:.2g} Hz"
    return f"power at {low:.2g} to {high:.2g} cycles a frame"
