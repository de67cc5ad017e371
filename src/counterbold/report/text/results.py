"""The Results section of a paper, in the past tense."""

import re

import numpy as np

from counterbold.data.factors import OTHER, phrase_for
from counterbold.errors import counted, listed
from counterbold.evaluation import metrics
from counterbold.evaluation.intervals import Estimate
from counterbold.evaluation.regression import in_units
from counterbold.report.content import Content
from counterbold.report.directions import rows_of
from counterbold.report.leading import Change
from counterbold.report.text.changes import capitalized, higher_in, places_of, subject_of, verb_of
from counterbold.report.text.controls import control_entries
from counterbold.report.text.finding import (
    Finding,
    are_mirrored,
    direction_finding,
    findings,
    has_many_classes,
    label_in_words,
    tested_places,
)
from counterbold.report.text.listing import Listing, with_interval
from counterbold.report.text.methods import CHECKS
from counterbold.report.text.onsets import onset_sentence
from counterbold.report.text.setting import (
    count_labels,
    describe_scans,
    held_out_in_words,
    model_noun,
    recovery_in_words,
    simulation_note,
    withheld_in_words,
)
from counterbold.report.text.trust import edit_size, site_accuracy, tally_of_controls
from counterbold.stats.summary import Direction, Summary

LISTED_ROWS = 4  # regions, clusters or connections of one finding
BRIEF_ROWS = 2  # with many classes, or of a change that is not significant
LISTED_FACTORS = 3
LISTED_FINDINGS = 12
PAST_TENSE = {"rises": "rose", "falls": "fell"}
SIGNED_FEATURES = ("connections", "activation", "pattern", "dynamics")  # of factors
MAPS = {"weights": "the model's weights", "haufe": "Haufe's pattern"}


def results_text(content: Content) -> list[str]:
    """Write the paragraphs of a Results section."""
    ordered = findings(content)
    simulation = [simulation_note(content), recovery_in_words(content)]
    paragraphs = [
        [
            *simulation,
            *_about_the_model(content),
            *_about_edits(content),
            withheld_in_words(content),
        ]
    ]
    for number, finding in enumerate(ordered[:LISTED_FINDINGS]):
        is_mirror = len(ordered) == 2 and number == 1 and are_mirrored(*ordered)
        paragraphs.append(_about_finding(content, finding, is_mirror))
    if n_more := len(ordered[LISTED_FINDINGS:]):
        paragraphs[-1].append(f"The tables give {counted(n_more, 'more class', 'more classes')}.")
    if ordered:
        direction = ordered[0].direction
        paragraphs.append([*_about_factors(content, direction), *_about_subtypes(content)])
        paragraphs.append(
            [_about_timing(content, direction), *_about_simpler_maps(content, direction)]
        )
    paragraphs.append(_about_controls(content))
    return [" ".join(filter(None, sentences)) for sentences in paragraphs if any(sentences)]


def _about_the_model(content: Content) -> list[str]:
    sentences = [f"We explained {describe_scans(content)}.", held_out_in_words(content)]
    n_labels = count_labels(content)
    if n_labels < 2:
        return sentences
    estimates = metrics.accuracy_estimates(content.scans)
    if content.terms.is_regressor:
        units = content.label_units
        error = _estimate(estimates["mean_absolute_error"], units)
        baseline = in_units(estimates["baseline_error"].value, units)
        sentences.append(
            f"The predicted {label_in_words(content)} had a mean absolute error of {error}, "
            f"against {baseline} for always giving the median."
        )
        if estimates["correlation"].is_known:
            correlation = _estimate(estimates["correlation"])
            sentences.append(f"Predicted and true values correlated at r = {correlation}.")
    else:
        accuracy = _estimate(estimates["balanced_accuracy"])
        rivals = f"chance gave {1 / n_labels:.2f}"
        if (site := site_accuracy(content)).is_known:
            rivals += f" and the site alone {site.value:.2f}"
        sentences.append(f"The classifier's balanced accuracy was {accuracy}, where {rivals}.")
    if content.is_at_chance:
        sentences.append(f"The {model_noun(content)} was thus not clearly above chance.")
    return sentences


def _about_edits(content: Content) -> list[str]:
    estimates = metrics.edit_estimates(content.scans)
    flips, size = estimates["flip_rate"], edit_size(estimates["proximity"])
    n_at_target = int((content.scans.status == "already_target").sum())
    if not flips.is_known:
        return ["Every scan was at its target already, so none was edited."]
    outcome = "changed the classifier's answer to the target class"
    if content.terms.is_regressor:
        outcome = "brought the prediction to its target"
    n_flipped = round(flips.value * flips.scans)
    share = f"{flips.value:.0%}"
    if np.isfinite(flips.low):
        share += f"; 95% CI {flips.low:.0%} to {flips.high:.0%}"
    sentences = [f"Of {counted(flips.scans, 'edit')}, {n_flipped:,} ({share}) {outcome}."]
    if n_at_target:
        sentences.append(f"{counted(n_at_target, 'more scan')} needed no edit.")
    if size.is_known:
        sentences.append(f"The edits' root mean square size was {_estimate(size, 'SD')}.")
    if n_flipped and not content.terms.is_regressor:
        sentences.append("They were grouped by predicted class, and averaged within each person.")
    return sentences


def _about_finding(content: Content, finding: Finding, is_mirror: bool) -> list[str]:
    summary = content.summary
    listing = Listing(summary, finding)
    start = f"{_heading(content, finding)} ({counted(finding.n_people, 'person', 'people')})"
    significant = [change for change in finding.changes if change.is_significant]
    others = [change for change in finding.changes if not change.is_significant]
    if not significant:
        verdict = "no change could be tested"
        if finding.is_tested:
            verdict = f"no {tested_places(content)} changed significantly"
        largest = "The largest changes, which follow, may be due to chance." if others else ""
        return [f"{start}, {verdict}.", largest, *(_not_significant(listing, c) for c in others)]
    changes = (
        "the changes were largely the reverse" if is_mirror else _changes(summary, significant)
    )
    sentences = [f"{start}, {changes}.", _counts(content, listing)]
    if not is_mirror:
        sentences += _details(content, listing, significant)
    sentences.append(_other_evidence(listing))
    if others and not is_mirror:
        sentences.append(_not_significant(listing, others[0], ", but not significantly"))
    return sentences


def _heading(content: Content, finding: Finding) -> str:
    if has_many_classes(content.summary):
        return f"In the edits from other classes to “{finding.target}”"
    return f"In the edits {_direction(content, finding.direction)}"


def _direction(content: Content, direction: Direction) -> str:
    source, target = direction
    if content.terms.is_regressor:
        return f"towards {target} predicted {label_in_words(content)}"
    return f"from “{source}” to “{target}”"


def _changes(summary: Summary, changes: list[Change]) -> str:
    return ", and ".join(f"{subject_of(c, summary)} {verb_of(c, is_past=True)}" for c in changes)


def _counts(content: Content, listing: Listing) -> str:
    finding = listing.finding
    is_pooled = len(finding.directions) > 1
    n_elements = counted(len(finding.significant), content.terms.element)
    places = f"{finding.significant.sum():,} of {n_elements}"
    if not is_pooled and (n_clusters := len(rows_of(content.summary.clusters, finding.direction))):
        places += f", in {counted(n_clusters, 'cluster')}"
    if n_connections := int(listing.pool.significant_connections.sum()):
        places += f" and in {counted(n_connections, 'connection')}"
    sources = ", from at least one of these classes" if is_pooled else ""
    return f"The change was significant in {places}{sources}."


def _details(content: Content, listing: Listing, changes: list[Change]) -> list[str]:
    """List the significant clusters or regions, and connections, with their numbers."""
    most = BRIEF_ROWS if has_many_classes(content.summary) else LISTED_ROWS
    if clusters := listing.clusters(most):
        noun = "cluster" if len(clusters) == 1 else "largest clusters"
        return [f"The {noun} peaked in {listed(clusters)}."]
    most_of_each = max(1, most // len(changes))
    rows = [row for change in changes for row in listing.regions(change, most_of_each)]
    regions = list(dict.fromkeys(rows))  # a region's connections may both rise and fall
    sentences = [f"It was led by {listed(regions)}."] if regions else []
    if listing.finding.measure == "connectivity":
        connections = listing.significant_connections(most)
        if connections:
            sentences.append(f"Coupling changed significantly {'; '.join(connections)}.")
    return sentences


def _other_evidence(listing: Listing) -> str:
    """Name the regions that are significant only in another kind of evidence than the finding's."""
    features = listing.pool.regions("magnitude", "feature")[0]
    is_significant = listing.pool.regions("magnitude", "significant")[0]
    is_other = is_significant & ~listing.finding.significant
    phrases = []
    for feature in sorted(set(features[is_other]) - {"activation", "pattern"}):
        regions = np.flatnonzero(is_other & (features == feature))
        phrases.append(f"{phrase_for(feature)} {places_of(regions.tolist(), listing.summary)}")
    return f"The edits also significantly changed {listed(phrases)}." if phrases else ""


def _not_significant(listing: Listing, change: Change, verdict: str = "") -> str:
    """Give a change that is not significant, with the numbers of its largest parts."""
    if change.is_unused:
        subject = subject_of(change, listing.summary)
        side = higher_in(change, listing.finding.directions)
        return (
            f"In the real scans, {subject} was significantly {side}, but the edits made little or "
            "no use of that."
        )
    words = _changes(listing.summary, [change])
    if connections := listing.connections(change, BRIEF_ROWS):
        if len(change.connections) == 1 and len({*change.regions, *change.partners}) == 2:
            return f"Coupling {verb_of(change, is_past=True)} {connections[0]}{verdict}."
        largest = "; ".join(connections)
    else:
        largest = f"in {listed(listing.regions(change, BRIEF_ROWS))}"
    return f"{capitalized(words)}{verdict}: most {largest}."


def _about_factors(content: Content, direction: Direction) -> list[str]:
    summary = content.summary
    position_of = {name: position for position, name in enumerate(summary.names)}
    clauses: list[str] = []
    for row in rows_of(summary.factors, direction)[:LISTED_FACTORS].to_dict("records"):
        if clauses and round(row["cohort_share"], 2) <= 0:
            break
        if row["feature"] == OTHER or not row["regions"]:
            subject = row["description"]
        else:
            places = places_of([position_of[name] for name in row["regions"]], summary)
            is_pair = len(row["regions"]) == 2 and places.count(" and ") == 1
            subject = f"{phrase_for(row['feature'], is_pair)} {places}"
            if row["is_group"]:
                subject = f"{phrase_for(row['feature'])} many regions, led by {places},"
        # The sign of any other factor is that of a score, a band or a lead that is not named.
        has_sign = row["feature"] in SIGNED_FEATURES and not row["is_group"]
        verb = PAST_TENSE[row["change"]] if has_sign else "changed"
        people = counted(round(row["n_people"] / row["share_of_people"]), "person", "people")
        in_whom = "" if content.terms.has_one_person else f" in {row['n_people']:,} of {people}"
        clauses.append(f"{subject} {verb}{in_whom} ({row['cohort_share']:.0%})")
    if not clauses:
        return []
    return [
        f"The edits {_direction(content, direction)} were divided into factors, which were not "
        "tested; each one's share of the change in the model's score is in brackets.",
        f"{capitalized('; '.join(clauses))}.",
    ]


def _about_subtypes(content: Content) -> list[str]:
    summary = content.summary
    if summary.subtype_profiles.empty:
        were_sought = len(summary.factors) and content.has_people_for_subtypes
        return ["No subtypes were found."] if were_sought else []
    sentences = []
    for direction, rows in summary.subtype_profiles.groupby(["source", "target"], sort=False):
        first = rows.iloc[0]
        sentences.append(
            f"The people edited {_direction(content, direction)} fell into "
            f"{counted(len(rows), 'subtype')} (separation {first.separation:.1f} SD, "
            f"p = {first.p:.2g})."
        )
        for row in rows.itertuples():
            words = re.sub(
                r"(rises|falls)(?=;|$)", lambda verb: PAST_TENSE[verb[0]], row.description
            )
            people = counted(row.n_people, "person", "people")
            sentences.append(f"Subtype {row.subtype} ({people}): {words}.")
    return sentences


def _about_timing(content: Content, direction: Direction) -> str:
    sentence = onset_sentence(content.summary, direction)
    if not sentence or content.summary.ignores_time:
        return sentence or ""
    sentence = re.sub(r" is (?=largest|about)", " was ", sentence, count=1)
    return f"{capitalized(_direction(content, direction))}, {sentence[0].lower()}{sentence[1:]}"


def _about_simpler_maps(content: Content, direction: Direction) -> list[str]:
    comparison = content.comparison
    if not comparison or not (correlations := comparison.correlations(direction)):
        return []
    names = MAPS | {"difference": f"the {comparison.names.get('difference', '').lower()}"}
    likeness = listed(f"{names[key]} at r = {r:.2f}" for key, r in correlations.items())
    sentences = [f"The mean edit {_direction(content, direction)} correlated with {likeness}."]
    if direction_finding(content, direction).n_people < 2:  # noise cannot be estimated
        return sentences
    disagreements = comparison.table(direction).disagreement
    noun = "connection" if comparison.measure == "connectivity" else content.terms.element
    n_disagreeing = (disagreements != "").sum()
    if not n_disagreeing:  # which may only mean that there are too few people to tell
        return sentences
    places = f"{n_disagreeing:,} of {counted(len(disagreements), noun)}"
    where = comparison.where_they_disagree(direction)
    return [*sentences, f"The maps clearly disagreed at {places}, mostly in {where}."]


def _about_controls(content: Content) -> list[str]:
    entries = control_entries(content)
    sentences = [tally_of_controls(content) or "No control was run."]
    for outcome, verb in ("failed", "failed"), ("inconclusive", "was inconclusive"):
        sentences += [
            f"The check of whether {CHECKS[entry.name]} {verb}. {entry.found}"
            for entry in entries
            if entry.outcome == outcome
        ]
    return sentences


def _estimate(estimate: Estimate, unit: str | None = None) -> str:
    return with_interval(estimate.value, estimate.low, estimate.high, unit)
