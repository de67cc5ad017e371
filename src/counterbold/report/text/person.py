"""What one person's page says of a scan. None of it is a figure of the cohort's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from counterbold.data.brain.places import places_in_words
from counterbold.data.explanation import Explanation
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.errors import counted
from counterbold.evaluation.regression import in_units
from counterbold.report.content import Content
from counterbold.report.text.finding import label_in_words
from counterbold.report.text.setting import limits_in_words
from counterbold.stats.personal import ScanChange

Row = Mapping[str, Any]  # of `Explanation.factors`, or of `Content.scans`

OUTCOMES = {
    "flipped": "reached the target",
    "not_flipped": "did not reach the target",
    "already_target": "was at the target already",
    "failed": "could not be edited",
}
AT_CHANCE = (
    "On the cohort, the model does not clearly do better than chance, so what it responds to here "
    "may mean nothing."
)
LEADING_SHARE = 0.2  # of the model's change of mind, for a factor to be named first
NAMED_FACTORS = 2
FEW_CONNECTIONS = 0.1  # as a share; the size of an edit of so few hides how far each moves
TYPICAL, PARTLY_TYPICAL = 0.7, 0.4  # correlations with the others' mean edit


def target_in_words(e: Explanation) -> str:
    """Name the scans that a factor's typical value is of."""
    return f"“{e.target}”" if isinstance(e.target, str) else "scans at the target"


def answer_sentence(content: Content, e: Explanation) -> str:
    """Say what the model makes of the real scan, and what is true."""
    if e.predicted is None:
        return "The model gives no answer for this scan."
    if isinstance(e.predicted, str):
        answer = f"The classifier takes this scan for “{e.predicted}”"
        if e.label is None:
            return f"{answer}. Its true label is unknown."
        if e.label == e.predicted:
            return f"{answer}, which is its true label."
        return f"{answer}, but its true label is “{e.label}”."
    answer = (
        f"The predicted {label_in_words(content)} is {in_units(e.predicted, content.label_units)}"
    )
    truth = pd.to_numeric(e.label, errors="coerce")
    if pd.isna(truth):
        return f"{answer}. The true value is unknown."
    return f"{answer}, and the true value is {in_units(truth, content.label_units)}."


def finding_sentence(
    content: Content, e: Explanation, factors: Sequence[Row], leading: Mapping[str, np.ndarray]
) -> str:
    """Say what would have to change.

    leading: the largest changes that "rise" and that "fall", as (changes, 1 or 2) regions.
    """
    if isinstance(e.target, str):
        goal = f"answer “{e.target}”"
    else:
        goal = f"predict {in_units(e.target, content.label_units)}"
    if e.status == "already_target":
        return f"Nothing would have to change for the model to {goal}."
    if e.status != "flipped":
        return f"No edit was found that makes the model {goal}."
    requirements = _leading_factors(factors) or _leading_places(content, leading)
    if not requirements:
        return f"A very small edit makes the model {goal}."
    (subject, verb), *others = requirements
    clauses = [f"{subject} would have to {verb}", *(f"{s} to {v}" for s, v in others)]
    return f"For the model to {goal}, {', and '.join(clauses)}."


def _leading_factors(factors: Sequence[Row]) -> list[tuple[str, str]]:
    leading = [row for row in factors if row["share"] >= LEADING_SHARE and not row["is_group"]]
    if leading and leading[0]["feature"] in ("activation", "pattern"):
        return []  # the regions' own changes say that more plainly
    return [(row["description"], row["change"][:-1]) for row in leading[:NAMED_FACTORS]]


def _leading_places(content: Content, leading: Mapping[str, np.ndarray]) -> list[tuple[str, str]]:
    requirements = []
    for verb, ends in leading.items():
        regions = list(dict.fromkeys(ends.ravel().tolist()))
        hub = int(np.bincount(ends.ravel()).argmax())
        subject = f"coupling among {_in_words(content, regions)}"
        if content.family != "connections":
            subject = f"activation in {_in_words(content, regions)}"
        elif len(ends) == 1:
            subject = f"coupling between {_in_words(content, regions)}"
        elif (ends == hub).any(1).all():
            regions.remove(hub)
            subject = f"coupling of {_in_words(content, [hub])} with {_in_words(content, regions)}"
        requirements.append((subject, verb))
    return requirements


def _in_words(content: Content, regions: Sequence[int]) -> str:
    return places_in_words(content.summary.names[list(regions)], content.summary.anatomy)


def outcome_sentences(content: Content, e: Explanation, change: ScanChange) -> list[str]:
    """Say how far the edit moved the model, how large it is, and why it failed if it did."""
    reasons = [e.reason] if e.reason else []
    if not e.is_edited:
        return reasons
    if isinstance(e.target, str):
        if e.probability_before is None or e.probability_after is None:
            return reasons
        before, after = (_probability(p) for p in (e.probability_before, e.probability_after))
        moved = f"the model's probability of “{e.target}” from {before} to {after}"
    else:
        predictions = np.array([e.predicted, e.predicted_after], float)
        before, after = (in_units(value, content.label_units) for value in predictions)
        moved = f"the prediction from {before} to {after}"
    return [f"The edit takes {moved}.", _size_sentence(e, change), *reasons]


def _size_sentence(e: Explanation, change: ScanChange) -> str:
    if isinstance(e.kind, Matrix) and e.kind.is_binary:
        n_added, n_removed = int((change.change > 0).sum()), int((change.change < 0).sum())
        return f"It adds {counted(n_added, 'edge')} and removes {n_removed:,}."
    size = f"It changes the scan by {e.size.rms:.2g} standard deviations (root mean square)"
    n_changed, n_all = np.count_nonzero(np.nan_to_num(change.change)), change.change.size
    if isinstance(e.kind, Matrix) and n_changed < FEW_CONNECTIONS * n_all:
        return f"{size}, all of it in {n_changed:,} of {counted(n_all, 'connection')}."
    return f"{size}."


def _probability(p: float) -> str:
    if p < 0.005:
        return "under 0.01"
    return "over 0.99" if p > 0.995 else f"{p:.2f}"


def boundary_sentence(e: Explanation, margin: float, others: np.ndarray) -> str:
    """Say how near the boundary a scan lies. others: the margins of other people's scans."""
    side = "short of" if margin < 0 else "beyond"
    sentence = f"Its score for “{e.target}” lies {abs(margin):.2g} {side} the boundary."
    if not len(others):
        return sentence
    n_farther = int((np.abs(others) > abs(margin)).sum())
    return (
        f"{sentence} Of {counted(len(others), 'other scan')} that went from “{e.predicted}” "
        f"towards “{e.target}”, {n_farther:,} lay farther from it."
    )


def doubts(content: Content, e: Explanation, row: Row, factors: Sequence[Row]) -> list[str]:
    """Say how sure this explanation is. row: its own in `Content.scans`."""
    sentences = [_held_out(content, row), _second_model(content, e, row), e.caveat]
    if content.is_at_chance:
        sentences.insert(0, AT_CHANCE)
    sentences += limits_in_words(content)
    if e.survives is not None:
        verb = "holds" if e.survives else "does not hold"
        sentences.append(f"The map was edited as an image. Taken back to the map, the flip {verb}.")
    if factors and e.status == "flipped":
        sentences.append(" ".join(_about_the_leading_factor(factors[0])))
    sentences.append("This is one scan, so none of it is a statistical test.")
    return [sentence for sentence in sentences if sentence]


def _held_out(content: Content, row: Row) -> str:
    trained_on = row.get("trained_on", 0)
    if pd.isna(trained_on):
        return "It is unknown whether the model was trained on this scan."
    if trained_on:
        whom = "this run" if content.terms.has_one_person else "this person or a relative"
        return f"The model was trained on {whom}, so it may remember its answer."
    return "This scan was held out: the model was not trained on it."


def _second_model(content: Content, e: Explanation, row: Row) -> str | None:
    if not e.is_edited:
        return None
    if not content.judge_beats_chance:
        return "No second model does clearly better than chance here, so none can check this edit."
    judge = f"A second model, trained on other {content.terms.people},"
    if pd.notna(row.get("judge_change")):
        way = "towards" if row["judge_change"] >= 0 else "away from"
        distance = in_units(abs(row["judge_change"]), content.label_units)
        return f"{judge} moves by {distance} {way} the target."
    if pd.notna(row["transfer"]) and row["transfer"]:
        return f"{judge} changes its answer to “{e.target}” too."
    if pd.notna(row["transfer"]):
        return f"{judge} does not change its answer, so the edit may suit this model alone."
    if row["judged"] == e.target:
        return f"{judge} takes the real scan for “{e.target}” already, so it cannot check the edit."
    return "No second model could check this edit."


def _about_the_leading_factor(factor: Row) -> list[str]:
    sentence = (
        f"The leading factor accounts for {factor['share']:.0%} of the model's change of mind"
    )
    if factor["share_low"] is not None and factor["share_high"] - factor["share_low"] >= 0.01:
        sentence += f" (95%: {factor['share_low']:.0%} to {factor['share_high']:.0%})"
    sentences = [f"{sentence}."]
    if factor["is_group"]:  # it is always found, so its stability says nothing
        return [*sentences, "It stands for evidence that is spread over many regions."]
    if factor["stability"] is not None:
        again = f"{factor['stability']:.0%} of resamples of the training people"
        sentences.append(f"As a pattern in the cohort, it is found again in {again}.")
    if factor["repeats"] is not None:
        r = factor["repeats"]
        sentences.append(f"Over those people, the halves of a scan agree on it at r = {r:.2f}.")
    return sentences


def difference_sentences(
    content: Content, change: ScanChange, unusual_regions: Sequence[int], subtype: Row | None
) -> list[str]:
    """Say how an edit differs from those of the other people in its direction."""
    if not change.others:
        return ["Too few other people went this way for a comparison."]
    r = change.likeness
    likeness = "much like" if r >= TYPICAL else "partly like" if r >= PARTLY_TYPICAL else "unlike"
    sentences = [
        f"This edit is {likeness} the mean edit of the {change.others.people:,} other people who "
        f"went the same way (r = {r:.2f})."
    ]
    if r >= PARTLY_TYPICAL:
        extent = "about" if abs(change.scale - 1) < 0.1 else f"{change.scale:.2g} times"
        sentences.append(f"It goes {extent} as far along that pattern.")
    if len(unusual_regions):
        sentences.append(f"It departs from it most in {_in_words(content, unusual_regions)}.")
    if subtype:
        sentences.append(
            f"This person belongs to subtype {subtype['subtype']}, of "
            f"{counted(subtype['n_people'], 'person', 'people')}: {subtype['description']}."
        )
    return sentences


def alternative_sentence(e: Explanation, factors: Sequence[Row]) -> str:
    """Describe another way to the target by its leading factors."""
    changes = [f"{row['description']} {row['change']}" for row in factors[:NAMED_FACTORS]]
    return f"{', and '.join(changes) or 'another edit'} ({e.size.rms:.2g} SD in all)."
