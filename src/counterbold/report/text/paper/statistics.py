"""Methods: how the edits were measured, averaged and tested."""

from counterbold.evaluation import metrics
from counterbold.report.content import Content
from counterbold.stats.significance import ALPHA


def metric_sentences(content: Content) -> list[str]:
    """Say how the model and the edits were scored, and where the intervals come from."""
    terms = content.terms
    if terms.is_regressor:
        judge = (
            f"a ridge regression that was fitted to the true labels of other {terms.people}, and "
            "measured how far its prediction moved towards the target"
        )
    else:
        judge = (
            f"a support vector machine that was fitted to the true labels of other {terms.people}, "
            "and counted how often it too changed to the target class (transfer)"
        )
    units = terms.people
    if metrics.units(content.scans).nunique() < content.scans.participant.nunique():
        units = "families"
    judging = f"To see whether edits only trick the model, we showed them to a second one, {judge}."
    if content.scans.judged.isna().all():
        judging = "No second model could be fitted to check the edits."
    return [
        "We measured an edit's size as its proximity (100 times the mean squared change, in "
        "standard deviations of the original) and its sparsity (the percentage of values that "
        "changed by more than one standard deviation; Bedel and Çukur, 2023).",
        judging,
        f"The 95% intervals of these figures treat {units} as the independent units: t intervals "
        "for means, and Wilson's for proportions (Wilson, 1927), at the effective sample size "
        "(Korn and Graubard, 1998).",
    ]


def inference_sentences(content: Content) -> list[str]:
    """Say how the changes were averaged, and what it took to be significant."""
    summary = content.summary
    null = summary.null
    if not summary.changes.directions:
        return ["No scan reached its target, so no change was averaged or tested."]
    sentences = _averaging_sentences(content)
    if null.draws:
        sentences += _significance_sentences(content)
    if len(summary.clusters):
        sentences.append(
            "Significant neighbours of one sign (voxels that shared a face or an edge) were "
            "reported as a cluster; its extent was not tested."
        )
    return [*sentences, null.description, *_adjustment_sentences(content)]


def _averaging_sentences(content: Content) -> list[str]:
    summary = content.summary
    direction = "each pair of predicted class and target"
    if content.terms.is_regressor:
        direction = "raised and for lowered predictions"
    averaging = "within each person and then over people, with 95% t intervals"
    if content.terms.has_one_person:
        averaging = "over the person's scans"
    sentences = [
        f"The edits that reached their target were averaged {averaging}, separately for "
        f"{direction}."
    ]
    if len(summary.onset_marks):
        sentences.append("They were also averaged by the time since each event's onset.")
    if summary.unit:
        sentences.append(f"The unit of a change in a connection is {summary.unit}.")
    if summary.contrast:
        sentences.append(
            f"Activation was the slope on the task contrast ({summary.contrast}), convolved with a "
            "double-gamma haemodynamic response."
        )
    return sentences


def _significance_sentences(content: Content) -> list[str]:
    null = content.summary.null
    difference = "the true classes had to differ there"
    refitted = "a nearest-mean classifier"
    if content.terms.is_regressor:
        difference = "the real scans had to follow the label there"
        refitted = "a linear model of each feature's slope"
    if null.name == "refit":
        refitted = "the model and the method"
    sentences = [
        "One model edits all scans alike, so a narrow interval is no evidence of an effect.",
        f"A change therefore had to pass two permutation tests at p ≤ {ALPHA} to be significant.",
        f"First, {difference}, in the direction of the edit, in a maximum-statistic test that "
        "controls the family-wise error (Nichols and Holmes, 2002).",
        "Second, the change, relative to the size of the whole mean edit, had to exceed that for "
        f"{refitted} fitted to permuted labels, with correction for the number of changes that "
        "passed the first test (Šidák, 1967).",
    ]
    if any(view.family == "activation" for _, view in null.draws):
        sentences.append(
            "In that test, a change in activation of at least half the largest counted as the "
            "largest did, since regions that change together lower each other's relative size."
        )
    if content.terms.kind.has_connections:
        sentences.append(
            "Regions, connections and any other table were each corrected as a family of their own."
        )
    return sentences


def _adjustment_sentences(content: Content) -> list[str]:
    if not content.summary.null.adjusted:
        return []
    return [
        "The nuisance variables were regressed out of the labels and the features, with "
        "B-splines of their ranks for continuous ones.",
        "The labels' residuals were then permuted (Smith's procedure; Winkler et al., 2014) in "
        "exchangeability blocks (Winkler et al., 2015), with a statistic that is robust to unequal "
        "variances.",
    ]


def factor_sentences(content: Content) -> list[str]:
    """Say how the factors were summarized, and how subtypes were looked for."""
    factors = content.summary.factors
    if factors.empty:
        return []
    sentences = [
        "Each edit was described by the factors that it moved, and by each factor's share of the "
        "change in the model's score. For this, the strongest parts of the group factor counted as "
        "factors too. These shares are descriptive, and were not tested."
    ]
    if content.has_people_for_subtypes and not factors.is_group.all():
        sentences.append(
            "To look for subtypes, people were clustered by k-means on their original scans' "
            "factors. Clusters counted only if they were well separated, came out alike in two "
            "halves of the people, were not explained by a nuisance variable, and needed different "
            "edits."
        )
    return sentences
