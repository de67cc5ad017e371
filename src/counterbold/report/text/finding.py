"""What was found: as plain data for the figures, and in a sentence or two of anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from counterbold.differences.views import REGRESSION
from counterbold.errors import counted, format_direction, format_names, listed
from counterbold.evaluation.regression import in_units
from counterbold.report.content import Content
from counterbold.report.directions import Pool, by_frequency
from counterbold.report.leading import (
    LEADING_SHARE,
    Change,
    Connection,
    kind_of_evidence,
    largest_connections,
    leading_changes,
)
from counterbold.report.text.changes import (
    capitalized,
    higher_in,
    places_of,
    subject_of,
    told_apart,
    verb_of,
)
from counterbold.report.text.setting import model_noun
from counterbold.stats.summary import Direction, Summary

NAMED_TARGETS = 8
FEWEST_SCANS = 5  # that went to a target, for the headline to describe it
FIRST_TARGETS = 2  # in the first sentence
BRIEF_REGIONS = 2  # of each target, in a sentence on many


@dataclass(frozen=True)
class Finding:
    """What the edits change in one direction, or on the way from any class to one target."""

    directions: tuple[Direction, ...]  # one, or all that lead to the target, the commonest first
    title: str  # such as "adult → minor" or "towards MOTOR"
    n_people: int
    n_scans: int
    measure: str  # of `summary.regions`: "connectivity", "activation", or unsigned "magnitude"
    tested_measure: str  # likewise, whose rows give the named regions' effects and p values
    quantity: str  # what `effect` is, for a colour bar
    unit: str
    effect: np.ndarray = field(repr=False)  # (elements,); NaN where unknown or withheld
    significant: np.ndarray = field(repr=False)  # (elements,), a mask
    is_tested: bool
    changes: tuple[Change, ...]  # that the words name, the significant ones first
    goal: str  # how its sentence starts, such as "For the classifier to answer “minor”"
    sentences: tuple[str, ...]  # one, or two if some of the changes are not significant

    @property
    def sentence(self) -> str:
        """The finding in words."""
        return " ".join(self.sentences)

    @property
    def direction(self) -> Direction:
        """The only one, or the commonest of those that are pooled."""
        return self.directions[0]

    @property
    def target(self) -> str:
        """The class that the edits lead to; for a regressor, "higher" or "lower"."""
        return self.direction[1]

    @property
    def is_significant(self) -> bool:
        """Whether any of the named changes is."""
        return any(change.is_significant for change in self.changes)

    @property
    def elements(self) -> dict[int, int]:
        """The sign of each named element, by position: 1, -1, or 0 where it has none."""
        signs: dict[int, int] = {}
        for change in self.changes:
            partners_sign = -change.sign if change.evidence == "lags" else change.sign
            for element in change.regions:
                signs.setdefault(element, change.sign)
            for element in change.partners:
                signs.setdefault(element, partners_sign)
            for element in change.deciding:
                signs.setdefault(element, 0)
        return signs

    @property
    def connections(self) -> list[Connection]:
        """The leading connections among the named regions."""
        return [connection for change in self.changes for connection in change.connections]


def findings(content: Content) -> list[Finding]:
    """Give a finding for each direction or, with many classes, each target; the clearest first.

    Of two directions that mirror each other, the one with a rise comes first.
    """
    directions = by_frequency(content.summary)
    if has_many_classes(content.summary):
        targets = dict.fromkeys(target for _, target in directions)
        ordered = [target_finding(content, target) for target in targets]
    else:
        ordered = [direction_finding(content, direction) for direction in directions]
    ordered.sort(key=lambda finding: (not finding.is_significant, -finding.significant.sum()))
    if len(ordered) == 2 and are_mirrored(*ordered):
        ordered.sort(key=lambda finding: -finding.changes[0].sign)
    return ordered


def direction_finding(content: Content, direction: Direction) -> Finding:
    """Describe any direction of `summary.changes.directions`."""
    source, target = direction
    pool = Pool(content.summary, (direction,))
    if isinstance(pool.explanations[0].target, str):
        goal = f"For the classifier to answer “{target}” instead of “{source}”"
        return _finding(content, pool, format_direction(source, target), goal)
    label, amount = label_in_words(content), _amount_asked(pool, content.label_units)
    verb = "rise" if target == "higher" else "fall"
    goal = f"For the predicted {label} to {verb} by {amount}"
    return _finding(content, pool, f"{target} {label}, by {amount}", goal)


def target_finding(content: Content, target: str) -> Finding:
    """Describe the edits that lead to one class, from all the others together."""
    pool = Pool.towards(content.summary, target)
    return _finding(content, pool, f"towards {target}", f"For the classifier to answer “{target}”")


def headline(content: Content) -> list[str]:
    """Say what was found, in a sentence or two."""
    summary = content.summary
    ordered = findings(content)
    if not ordered:
        return [_nothing_flipped(content)]
    first, *others = ordered
    lead, *asides = first.sentences
    if not first.is_significant:
        return [lead, *asides]
    if has_many_classes(summary):
        lead, *asides = _about_targets(summary, ordered)
        notes = _about_chance(content) or _about_subtypes(summary)
        return [" ".join([lead, *asides]), *notes] if notes else [lead, *asides]
    if others and are_mirrored(first, others[0]):
        lead = f"{lead[:-1]} (and the reverse for {_named_target(others[0].direction)})."
    elif others and others[0].is_significant:
        asides = [others[0].sentences[0]]
    return [lead, *(_about_chance(content) or _about_subtypes(summary) or asides)]


def has_many_classes(summary: Summary) -> bool:
    """Tell whether the flipped scans went between more than two classes."""
    return len({name for direction in summary.changes.directions for name in direction}) > 2


def label_in_words(content: Content) -> str:
    """Name what a regressor predicts, as a sentence would."""
    return (content.label or "value").replace("_", " ")


def tested_places(content: Content) -> str:
    """Name what the findings are tested in, such as "region or connection"."""
    terms = content.terms
    return f"{terms.element} or connection" if terms.kind.has_connections else terms.element


def are_mirrored(first: Finding, second: Finding) -> bool:
    """Tell whether two significant findings change much the same regions in opposite ways."""
    if not (first.is_significant and second.is_significant):
        return False
    if first.changes[0].evidence != second.changes[0].evidence:
        return False
    return _is_reversed_in(first, second) and _is_reversed_in(second, first)


def _is_reversed_in(finding: Finding, other: Finding) -> bool:
    change, others_signs = finding.changes[0], other.elements
    n_reversed = sum(others_signs.get(region) == -change.sign for region in change.regions)
    has_as_many_sets = len(change.sets) == len(other.changes[0].sets)
    return bool(change.sign) and has_as_many_sets and n_reversed >= len(change.regions) / 2


def _finding(content: Content, pool: Pool, title: str, goal: str) -> Finding:
    family, statistic = kind_of_evidence(pool)
    changes = [_as_weighed(content, pool, c) for c in leading_changes(pool, family, statistic)]
    changes = told_apart(changes, content.summary)
    has_sign = all(change.sign for change in changes)
    significant = np.asarray(pool.regions("magnitude", "significant").any(0))
    if family == "activation" and has_sign:
        measure, quantity, unit = "activation", "Change in activation", content.activation_unit
        effect = pool.effect("activation")
        if statistic == "mean":
            significant = pool.significant_regions(measure, effect)
    elif family == "connections" and has_sign:
        measure, quantity = "connectivity", "Largest change in a connection"
        effect, unit = largest_connections(pool), content.summary.unit
    else:
        measure, quantity, unit = "magnitude", "Size of the change", "SD"
        effect = pool.effect("magnitude")
    return Finding(
        directions=pool.directions,
        title=title,
        n_people=len({e.participant for e in pool.explanations}),
        n_scans=len(pool.explanations),
        measure=measure,
        tested_measure=_tested_measure(pool, measure, changes),
        quantity=quantity,
        unit=unit,
        effect=effect,
        significant=significant,
        is_tested=pool.is_tested,
        changes=tuple(changes),
        goal=goal,
        sentences=_sentences(content, pool, goal, changes),
    )


def _as_weighed(content: Content, pool: Pool, change: Change) -> Change:
    """Of an unused difference, keep the regions through which it moves the model's score most."""
    comparison = content.comparison
    if not (change.is_unused and comparison and comparison.measure == "activation"):
        return change
    maps = comparison.maps(pool.directions[0])
    if not {"weights", "difference"} <= maps.keys():
        return change
    regions = np.array(change.regions)
    effects = (maps["weights"] * maps["difference"] * comparison.simpler.deviations)[regions]
    order = np.argsort(-effects)
    is_leading = effects[order] > LEADING_SHARE * max(0, effects[order[0]])
    return replace(change, sets=(tuple(regions[order][is_leading].tolist()) or change.regions,))


def _tested_measure(pool: Pool, measure: str, changes: Sequence[Change]) -> str:
    """A region's mean connection stands for it only if that goes the way that the words say."""
    if measure != "connectivity":
        return measure
    mean = pool.effect("coupling")
    is_significant = np.any(pool.regions(measure, "significant"), axis=0)
    for change in changes[:1]:
        regions = list(change.regions)
        is_untold = change.is_significant and not is_significant[regions].any()
        if is_untold or (change.sign * mean[regions] <= 0).any():
            return "magnitude"
    return measure


def _amount_asked(pool: Pool, units: str | None) -> str:
    amounts = np.abs([float(e.target) - float(e.predicted or 0) for e in pool.explanations])
    amount = in_units(amounts.mean(), units)
    return amount if np.allclose(amounts, amounts[0], rtol=1e-3) else f"{amount} on average"


def _sentences(
    content: Content, pool: Pool, goal: str, changes: Sequence[Change]
) -> tuple[str, ...]:
    significant = [change for change in changes if change.is_significant]
    others = [change for change in changes if not change.is_significant]
    if significant:
        lead = f"{goal}, {_requirements(pool.summary, significant)}."
        return (lead, _aside(pool.summary, others[0], pool.directions)) if others else (lead,)
    verdict = "The changes could not be tested."
    if pool.is_tested:
        verdict = f"No {tested_places(content)} changes significantly."
    if not others:
        return (verdict,)
    requirements = _requirements(pool.summary, others)
    doubt = "which the real scans do not confirm" if pool.is_tested else "which is unconfirmed"
    return (
        verdict,
        f"{goal}, {requirements}. That is what the model relies on, {doubt}, so it may be chance.",
    )


def _requirements(summary: Summary, changes: Sequence[Change]) -> str:
    """Such as "activation in A would have to rise, and activation in B to fall"."""
    first, *others = changes
    clauses = [f"{subject_of(first, summary)} would have to {verb_of(first)}"]
    if first.deciding:
        clauses[0] += f", depending on {places_of(first.deciding, summary)}"
    clauses += [f"{subject_of(change, summary)} to {verb_of(change)}" for change in others]
    return ", and ".join(clauses)


def _aside(summary: Summary, change: Change, directions: Sequence[Direction]) -> str:
    """Name a change that is not significant, beside those that are."""
    if change.is_unused:
        difference = f"{subject_of(change, summary)} is {higher_in(change, directions)}"
        return f"In the real scans, {difference}, but the edits make little or no use of that."
    verb = "raise" if change.sign > 0 else "lower"
    target = _named_target(directions[0])
    subject = subject_of(change, summary)
    return f"Towards {target}, the edits also {verb} {subject}, but not significantly."


def _named_target(direction: Direction) -> str:
    """Such as “minor”, in its quotation marks, or "a higher value"."""
    _, target = direction
    return f"a {target} value" if set(direction) == set(REGRESSION) else f"“{target}”"


def _about_targets(summary: Summary, ordered: Sequence[Finding]) -> list[str]:
    """One sentence on the clearest targets, and one on all the others."""
    significant = [finding for finding in ordered if finding.is_significant]
    scarce = [finding for finding in significant if finding.n_scans < FEWEST_SCANS]
    if len(scarce) < len(significant):
        significant = [finding for finding in significant if finding.n_scans >= FEWEST_SCANS]
    else:
        scarce = []
    significant.sort(key=lambda finding: -_rise_or_first(finding).sign)
    first, rest = significant[:FIRST_TARGETS], significant[FIRST_TARGETS:NAMED_TARGETS]
    lead = "; ".join(_target_clauses(summary, first, first[0].goal))
    clauses = _target_clauses(summary, rest, f"for “{rest[0].target}”") if rest else []
    if n_more := len(significant[NAMED_TARGETS:]):
        clauses.append(f"and so on for {counted(n_more, 'more class', 'more classes')}")
    if scarce:
        names = format_names(f"“{finding.target}”" for finding in scarce)
        clauses.append(f"too few scans went to {names} to say")
    if others := [f"“{finding.target}”" for finding in ordered if not finding.is_significant]:
        if len(others) > NAMED_TARGETS:
            others = [f"the other {len(others)} classes"]
        clauses.append(f"no change is significant towards {listed(others)}")
    return [f"{capitalized(text)}." for text in (lead, "; ".join(clauses)) if text]


def _target_clauses(summary: Summary, targets: Sequence[Finding], start: str) -> list[str]:
    first, *later = leading = [_rise_or_first(finding) for finding in targets]
    clauses = [f"{start}, {_briefly(summary, first)} would have to {verb_of(first)}"]
    for finding, previous, change in zip(targets[1:], leading, later, strict=False):
        if change.evidence == previous.evidence == "activation":
            way = "" if change.sign == previous.sign else f"it would have to {verb_of(change)} "
            words = f"{way}in {places_of(change.regions[:BRIEF_REGIONS], summary, 2)}"
        else:
            words = f"{_briefly(summary, change)} to {verb_of(change)}"
        clauses.append(f"for “{finding.target}”, {words}")
    return clauses


def _rise_or_first(finding: Finding) -> Change:
    significant = [change for change in finding.changes if change.is_significant]
    return max(significant, key=lambda change: change.sign)


def _briefly(summary: Summary, change: Change) -> str:
    sets = (change.sets[0][:BRIEF_REGIONS],)
    return subject_of(replace(change, sets=sets, partners=change.partners[:BRIEF_REGIONS]), summary)


def _about_chance(content: Content) -> list[str]:
    if not content.is_at_chance:
        return []
    return [f"But the {model_noun(content)} is not clearly above chance, so this may mean nothing."]


def _about_subtypes(summary: Summary) -> list[str]:
    profiles = summary.subtype_profiles
    if profiles.empty:
        return []
    source = profiles.source.mode()[0]
    n_subtypes = profiles[profiles.source == source].groupby("target").size().max()
    who = "people" if source in REGRESSION else f"people predicted “{source}”"
    return [f"The {who} fall into {counted(n_subtypes, 'subtype')}, which need different changes."]


def _nothing_flipped(content: Content) -> str:
    if (content.scans.status == "already_target").all():
        return "Every scan was at its target already, so nothing was edited and nothing was found."
    if content.terms.is_regressor:
        return "No edit brought the model's prediction to its target, so nothing was found."
    return "No edit changed the classifier's answer to its target, so nothing was found."
