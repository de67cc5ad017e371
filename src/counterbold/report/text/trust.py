"""How far to trust the finding, and why: a level, the cautions and a few key figures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from counterbold.controls.covariates import list_covariates
from counterbold.data.exclusions import count_exclusions
from counterbold.errors import counted, listed
from counterbold.evaluation import metrics
from counterbold.evaluation.intervals import Estimate
from counterbold.evaluation.regression import in_units
from counterbold.report.content import Content
from counterbold.report.factors import common_sentences
from counterbold.report.text.finding import findings, tested_places
from counterbold.report.text.listing import decimals_for
from counterbold.report.text.setting import (
    count_labels,
    count_seen_by_explainer,
    count_seen_by_model,
    model_noun,
)

SITE_MARGIN = 0.05  # in balanced accuracy, within which the site does as well as the model
FEW_PEOPLE = 10
LEAST_FLIP_RATE = 0.5
SAID_REASONS = 2
OPENINGS = {  # by level, the gravest first
    "poor": "Do not rely on this",
    "unchecked": "This is unchecked",
    "limited": "Read this with care",
    "good": "This holds up well",
}
FAILURES = {  # by control: the level that its failure allows, and what it means
    "accuracy": ("poor", "the model is not clearly above chance"),
    "attack": ("poor", "the edits do no better than an adversarial trick"),
    "guidance_off": ("poor", "the edits may be the method's own noise"),
    "randomised": ("poor", "a randomised model gets much the same edits"),
    "shuffled_labels": ("poor", "a model of shuffled labels gets much the same edits"),
    "planted": ("poor", "the method does not recover an effect planted in these data"),
    "confounds": ("limited", "{} may be a confound"),
    "nuisance_shift": ("limited", "{} may be a confound"),
    "judge": ("limited", "a second model seldom follows the edits"),
    "realism": ("limited", "the edited scans do not look like real ones"),
    "top_regions": ("limited", "the most changed regions do not carry the decision"),
    "halves": ("limited", "other training scans give other edits"),
    "folds": ("limited", "the folds give different edits"),
    "seeds": ("limited", "another random seed gives other edits"),
}
OPEN_QUESTIONS = {  # by control: what it means if that is inconclusive
    "judge": "it is unclear whether a second model follows the edits",
    "attack": "the edits may be no better than an adversarial trick",
    "confounds": "a confound cannot be ruled out",
    "nuisance_shift": "a confound cannot be ruled out",
}
OF_LIKENESS = {"judge", "realism"}  # if both fail, nothing shows that edits resemble the target
NEEDED_CONTROLS = ("accuracy", "judge", "attack", "confounds")  # for the level "good"


class KeyFigure(NamedTuple):
    """A number with its unit, its interval if it has one, and what it is."""

    value: str
    interval: str
    what: str


@dataclass(frozen=True)
class Trust:
    """All that the first screen says about how far its finding holds."""

    level: str  # one of `OPENINGS`
    summary: str
    cautions: list[str]  # the gravest first
    figures: list[KeyFigure]


class _Concern(NamedTuple):
    level: str  # the best that it allows
    reason: str = ""  # a clause of the summary
    caution: str = ""


def trust(content: Content) -> Trust:
    """Judge a study by its own numbers: its gravest concern sets the level."""
    concerns = [
        *_about_the_model(content),
        *_about_the_finding(content),
        *_about_failed_controls(content),
        *_about_the_people(content),
        *_about_open_questions(content),
        *_notes(content),
    ]
    concerns.sort(key=lambda concern: list(OPENINGS).index(concern.level))
    level = concerns[0].level if concerns else "good"
    reasons = list(dict.fromkeys(c.reason for c in concerns if c.reason and c.level == level))
    if level == "good":
        reasons = [f"the {model_noun(content)} beats chance on held-out scans"]
        reasons.append("a second model follows the edits")
    summary = f"{OPENINGS[level]}: {', and '.join(reasons[:SAID_REASONS])}."
    if tally := tally_of_controls(content):
        summary += f" {tally}"
    cautions = [concern.caution for concern in concerns if concern.caution]
    return Trust(level, summary, cautions, _key_figures(content))


def tally_of_controls(content: Content) -> str:
    """Count the controls' outcomes in a sentence; "" if none was run."""
    counts = content.controls.outcome.value_counts()
    n_run = len(content.controls) - counts.get("not_run", 0)
    if not n_run:
        return ""
    outcomes = [f"{counts.get('passed', 0)} passed", f"{counts.get('failed', 'none')} failed"]
    if n_open := counts.get("inconclusive", 0):
        outcomes.append(f"{n_open} {'was' if n_open == 1 else 'were'} inconclusive")
    return f"Of {counted(n_run, 'control')} run, {listed(outcomes)}."


def site_accuracy(content: Content) -> Estimate:
    """Estimate the balanced accuracy of guessing each scan's class from its site alone."""
    scans = metrics.labelled_scans(content.scans)
    if content.terms.is_regressor or scans.empty:
        return Estimate()
    if content.site_guesses:
        with_guesses = scans.assign(by_site=scans.scan.map(content.site_guesses))
        return metrics.balanced_accuracy(with_guesses, "by_site")
    return Estimate(content.study.get("site_only_balanced_accuracy") or np.nan, scans=len(scans))


def edit_size(proximity: Estimate) -> Estimate:
    """Turn proximity, 100 × the mean squared change, into an RMS in standard deviations."""
    value, low, high = np.sqrt([proximity.value, proximity.low, proximity.high]) / 10
    return replace(proximity, value=value, low=low, high=high)


def _about_the_model(content: Content) -> Iterator[_Concern]:
    model, table = model_noun(content), content.scans
    if count_labels(content) < 2:
        yield _Concern("limited", f"these scans cannot show how accurate the {model} is")
    elif content.is_at_chance:
        caution = (
            f"The {model} is not clearly above chance on these scans, so what it uses may say "
            "nothing about the labels."
        )
        if (n_units := metrics.units(table).nunique()) < FEW_PEOPLE:
            people = content.terms.people
            caution += f" So few {people} ({n_units}) cannot show much; --folds explains them all."
        yield _Concern("poor", FAILURES["accuracy"][1], caution)
    elif _may_be_site(content):
        caution = (
            "The site alone predicts the label about as well as the classifier does. The changes "
            "may describe differences between sites."
        )
        yield _Concern("poor", "the site alone does as well as the classifier", caution)
    if n_unanswered := metrics.labelled_scans(table).predicted.isna().sum():
        counted_as = "given the median label" if content.terms.is_regressor else "wrong"
        caution = (
            f"The {model} gives no answer for {counted(n_unanswered, 'scan')}. Such a scan counts "
            f"as {counted_as}, and as not flipped."
        )
        yield _Concern("good", caution=caution)


def _may_be_site(content: Content) -> bool:
    site = site_accuracy(content)
    confounds = content.verdicts.get("confounds")
    is_cleared = confounds is not None and confounds.outcome == "passed"
    if not site.is_known or is_cleared or site.low <= 1 / count_labels(content):
        return False
    accuracy = metrics.accuracy_estimates(content.scans)["balanced_accuracy"]
    return site.value > accuracy.value - SITE_MARGIN


def _about_the_finding(content: Content) -> Iterator[_Concern]:
    ordered = findings(content)
    if not ordered:
        is_unedited = (content.scans.status == "already_target").all()
        yield _Concern(
            "poor", "no scan was edited" if is_unedited else "no edit reached its target"
        )
        return
    if not any(finding.is_tested for finding in ordered):
        caution = content.summary.null.description
        yield _Concern("unchecked", "the changes could not be tested", caution)
    elif not ordered[0].is_significant:
        yield _Concern("poor", f"no {tested_places(content)} changes significantly")
    if metrics.edit_estimates(content.scans)["flip_rate"].value < LEAST_FLIP_RATE:
        yield _Concern("limited", "most edits did not reach their target")


def _about_failed_controls(content: Content) -> Iterator[_Concern]:
    failed = content.controls[content.controls.outcome == "failed"]
    verdicts = dict(zip(failed.control, failed.verdict, strict=True))
    for name in [name for name in (FAILURES | verdicts) if name in verdicts]:
        title, _ = content.control_words[name]
        level, reason = FAILURES.get(name, ("limited", f"the {title} control failed"))
        reason = reason.format(_nuisances_behind(content, name))
        if name in OF_LIKENESS and verdicts.keys() >= OF_LIKENESS:
            level = "poor"
        yield _Concern(level, reason, f"The {title} control failed. {verdicts[name]}")


def _nuisances_behind(content: Content, control: str) -> str:
    """Name the nuisance that is clearest in a control's table, if it has such a table."""
    table = content.details.get(control)
    column = {"confounds": "score", "nuisance_shift": "shift"}.get(control)
    if table is None or column not in table or "judged" not in table:
        return "a nuisance"
    p = table.p_score if control == "confounds" else table.p
    rows = table.assign(p=p, size=-table[column].abs())[table.judged]
    return list_covariates(rows.sort_values(["p", "size"]).covariate[:1]) or "a nuisance"


def _about_the_people(content: Content) -> Iterator[_Concern]:
    model, terms = model_noun(content), content.terms
    overrated = "its accuracy and the second model's agreement"
    n_seen = count_seen_by_model(content.scans)
    if n_seen is None:
        caution = (
            f"Whether the {model} was trained on these {terms.people} is unknown, so {overrated} "
            "may be too high. Name its training people with --split, or in Python with people=."
        )
        yield _Concern("limited", f"the {model} may have been trained on these scans", caution)
    elif n_seen:
        whom = f"{n_seen:,} of these people, or on their relatives"
        if terms.has_one_person:
            whom = "some of these runs"
        caution = f"The {model} was trained on {whom}, so {overrated} are too high."
        yield _Concern("limited", f"these {terms.people} were not held out", caution)
    if n_seen := count_seen_by_explainer(content):
        caution = f"The editing method was trained on {n_seen:,} of these people."
        yield _Concern("limited", "the editing method had seen some of these people", caution)
    flipped = content.scans[content.scans.status == "flipped"]
    if terms.has_one_person:
        caution = (
            "All scans are one person's, so nothing here need hold for anyone else. Intervals are "
            "over runs."
        )
        yield _Concern("limited", "all scans are one person's", caution)
    elif 0 < (n_people := flipped.participant.nunique()) < FEW_PEOPLE:
        yield _Concern("limited", f"the edits are of only {counted(n_people, 'person', 'people')}")


def _about_open_questions(content: Content) -> Iterator[_Concern]:
    outcomes = dict(zip(content.controls.control, content.controls.outcome, strict=True))
    if set(outcomes.values()) == {"not_run"}:
        yield _Concern("unchecked", "no control was run")
        return
    tables = [t for name, t in content.details.items() if name in ("confounds", "nuisance_shift")]
    checked = {name for table in tables for name in table.covariate}
    if tables and (unchecked := [name for name in ("motion", "site") if name not in checked]):
        nuisances = list_covariates(unchecked)
        caution = f"Not checked, since unknown or the same for everyone: {nuisances}."
        if "motion" in unchecked:  # most studies have one site
            yield _Concern("limited", "head motion could not be checked", caution)
        else:
            yield _Concern("good", caution=caution)
    if any(verdict.is_outdated for verdict in content.verdicts.values()):
        caution = (
            "These controls were run by an earlier release, under more lenient rules. "
            "“counterbold check” runs them again."
        )
        yield _Concern("limited", "the controls were run under more lenient rules", caution)
    for name, outcome in outcomes.items():
        title, _ = content.control_words[name]
        if outcome == "inconclusive":
            reason = OPEN_QUESTIONS.get(name, f"the {title} control was inconclusive")
            yield _Concern("limited", reason)
    for name in NEEDED_CONTROLS:
        title, _ = content.control_words[name]
        if outcomes[name] == "not_run":
            yield _Concern("limited", f"the {title} control was not run")


def _notes(content: Content) -> Iterator[_Concern]:
    """Cautions that leave the level as it is."""
    explainer = content.result.explainer
    total = counted(len(content.scans), "edit")
    reasons, caveats = (common_sentences(content, field) for field in ("reason", "caveat"))
    notes = [f"{count:,} of {total} did not flip. For those: {reason}" for reason, count in reasons]
    notes += [f"A caveat on {count:,} of {total}: {caveat}" for caveat, count in caveats]
    notes += explainer.describe().get("model_notes", ())
    if getattr(explainer.classifier, "settings", {}).get("pretrained") is False:
        notes.append("VGG16 was trained without ImageNet's weights, unlike the CAG paper's.")
    if excluded := content.study.get("excluded"):
        notes.append(f"The study leaves out {count_exclusions(excluded)}.")
    return (_Concern("good", caution=note) for note in notes)


def _key_figures(content: Content) -> list[KeyFigure]:
    edits = metrics.edit_estimates(content.scans)
    flips, transfer = edits["flip_rate"], edits["transfer"]
    figures = _accuracy_figures(content)
    if flips.is_known:
        outcome = "reached the target" if content.terms.is_regressor else "changed the answer"
        what = f"of edits {outcome} ({flips.count})"
        if n_at_target := int((content.scans.status == "already_target").sum()):
            what += f"; {counted(n_at_target, 'more scan')} needed none"
        figures.append(_figure(flips, ".0%", what))
    size, flipped_edges = edit_size(edits["proximity"]), edits.get("edges_flipped")
    if flipped_edges and flipped_edges.is_known:
        figures.append(_figure(flipped_edges, None, "edges added or removed, on average"))
    elif size.is_known:
        figures.append(
            _figure(
                size, None, "size of these edits (root mean square, in each scan's own SD)", "SD"
            )
        )
    doubt = "" if content.judge_beats_chance else ", which is not clearly above chance itself"
    if transfer.is_known:
        what = f"also convince a second model ({transfer.count}){doubt}"
        figures.append(_figure(transfer, ".0%", what))
    elif (moved := edits.get("judge_change")) and moved.is_known:
        what = f"by which the edits move a second model{doubt}"
        figures.append(_figure(moved, None, what, content.label_units))
    return figures


def _accuracy_figures(content: Content) -> list[KeyFigure]:
    n_labels = count_labels(content)
    if n_labels < 2:
        return []
    estimates = metrics.accuracy_estimates(content.scans)
    n_scans = len(metrics.labelled_scans(content.scans))
    scans = counted(n_scans, "held-out scan")
    if not metrics.is_held_out(content.scans):
        scans = f"{counted(n_scans, 'scan')} that it may have been trained on"
    if content.terms.is_regressor:
        baseline = in_units(estimates["baseline_error"].value, content.label_units)
        what = f"mean absolute error on {scans}; always giving their median errs by {baseline}"
        return [_figure(estimates["mean_absolute_error"], None, what, content.label_units)]
    what = f"balanced accuracy on {scans}; chance gives {1 / n_labels:.2f}"
    if (site := site_accuracy(content)).is_known:
        what += f", the site alone {site.value:.2f}"
    return [_figure(estimates["balanced_accuracy"], ".2f", what)]


def _figure(estimate: Estimate, form: str | None, what: str, unit: str | None = None) -> KeyFigure:
    form = form or f".{decimals_for(estimate.value)}f"
    return KeyFigure(f"{estimate.value:{form}} {unit or ''}".strip(), estimate.interval(form), what)
