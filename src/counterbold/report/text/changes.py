"""Putting one change into words of anatomy, as in "coupling between the thalami and the insula"."""

from collections.abc import Sequence
from dataclasses import replace

from counterbold.data.brain.places import has_anatomy, listed_labels, places_in_words
from counterbold.data.splits import round_robin
from counterbold.differences.views import REGRESSION
from counterbold.report.leading import Change
from counterbold.stats.summary import Direction, Summary

NAMED_AREAS = 3  # in one list; two in each of several
SHORT_LABEL = 8  # characters; if no anatomy is known, labels that short are all listed
SUBJECTS = {  # by family of features; the regions follow
    "activation": "activation in",
    "variance": "variance in",
    "pattern": "the time course of",
    "signal": "the signal in",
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
    if change.is_named_by_label:
        names = list(summary.names[list(change.regions[:NAMED_AREAS])])
        return f"{subject} {listed_labels(names, summary.anatomy, NAMED_AREAS)}"
    if subject.endswith((" in", " of")):
        most = NAMED_AREAS if change.is_significant else NAMED_AREAS + 1  # in a second sentence
        return f"{subject} {places_of(change.regions, summary, most)}"
    if change.is_widespread:
        return f"{subject} of {places_of(change.regions, summary)} with other regions"
    if len(change.sets) > 1:
        sets = "; ".join(places_of(regions, summary, 2) for regions in change.sets)
        is_partial = has_anatomy(list(summary.names[list(change.regions)]), summary.anatomy)
        led_by = "led by " if is_partial else ""
        which = "one or another of " if change.is_either else ""
        return f"{subject} within {which}{len(change.sets)} sets of regions ({led_by}{sets})"
    if not change.partners:
        return f"{subject} {_among(change.regions, summary)}"
    # A region may straddle two structures, which would read as two ends of connections.
    sides = change.regions, change.partners
    places, partners = (places_of(side, summary, min(2, len(side))) for side in sides)
    if change.evidence == "lags":
        return f"{subject} of {places} over {partners}"
    if places == partners or _share_an_area(change, summary):
        return f"{subject} {_among(round_robin([change.regions, change.partners]), summary)}"
    if " and " in places + partners:
        return f"{subject} of {places} with {partners}"
    return f"{subject} between {places} and {partners}"


def told_apart(changes: list[Change], summary: Summary) -> list[Change]:
    """Have a rise and a fall in activation named by their labels, if they lead in one area."""
    if len(changes) != 2 or any(change.evidence != "activation" for change in changes):
        return changes
    first, second = (places_of(change.regions, summary, 1) for change in changes)
    if first != second:
        return changes
    return [replace(change, is_named_by_label=True) for change in changes]


def higher_in(change: Change, directions: Sequence[Direction]) -> str:
    """Name the side of a direction on which the real scans lie higher."""
    source, target = direction = directions[0]
    if len(directions) > 1:
        return f"{'higher' if change.sign > 0 else 'lower'} in “{target}”"
    side = target if change.sign > 0 else source
    return (
        f"higher at {side} values" if set(direction) == set(REGRESSION) else f"higher in “{side}”"
    )


def verb_of(change: Change, is_past: bool = False) -> str:
    """Say which way it goes."""
    if change.evidence in ("pattern", "signal"):
        return "changed" if is_past else "change"
    return (PAST_VERBS if is_past else VERBS)[change.sign]


def places_of(regions: Sequence[int], summary: Summary, most: int = NAMED_AREAS) -> str:
    """Name the leading areas in which these regions lie, or else the first of them by label."""
    names = list(summary.names[list(regions)])
    are_short = max(map(len, names)) <= SHORT_LABEL and not summary.anatomy.is_dense
    if are_short and not has_anatomy(names, summary.anatomy):
        names, most = sorted(names, key=lambda name: (len(name), name)), len(names)
    return places_in_words(names, summary.anatomy, most, count_others=False)


def capitalized(text: str) -> str:
    """Start a sentence with this text, leaving the names in it as they are."""
    return text[:1].upper() + text[1:]


def _share_an_area(change: Change, summary: Summary) -> bool:
    """Whether the first regions and the first partners lie in one system, as "visual cortex"."""
    systems = summary.places.system
    of_regions, of_partners = (
        set(systems.iloc[list(side[:2])].dropna()) for side in (change.regions, change.partners)
    )
    return bool(of_regions & of_partners)


def _among(regions: Sequence[int], summary: Summary) -> str:
    places = places_of(regions, summary, min(NAMED_AREAS, len(regions)))
    if len(regions) == 2 and " and " in places and "," not in places:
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
