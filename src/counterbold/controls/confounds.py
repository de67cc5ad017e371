"""Control: does the model read motion, site, length or coverage instead of the label?

A model that learnt a confound follows it among people of one true class as well.
"""

from itertools import combinations

import numpy as np
import pandas as pd

from counterbold.controls.context import ControlContext
from counterbold.controls.covariates import list_covariates
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.population import FEWEST_UNITS, NOT_JUDGED, Population
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.differences.nuisances import plain_name
from counterbold.differences.regression import centre_within
from counterbold.errors import counted
from counterbold.evaluation.crossfit import residuals
from counterbold.features.means import pearson

SIGN_FLIPS = 4999
P_FAILS = 0.01  # corrected for all the tests in the table
P_INCONCLUSIVE = 0.05
LEAST_SHARE = 0.01  # of the variance within classes; a smaller one never fails
LARGE_SHARE = 0.1  # a larger one never passes
INSEPARABLE = 0.85  # the separation of two classes by a covariate that fails on its own
FEWEST_OF_A_CLASS = 6  # scans, to measure that separation
MEMORISED = 0.01  # variance within classes on the training scans, relative to that on the others
LEAST_AGREEMENT = 0.5  # the correlation of a linear surrogate with the model
FEWEST_PEOPLE = 20  # for a pass
LEAST_KNOWLEDGE = f"A pass needs head motion or site, and {FEWEST_PEOPLE} people."

# `label` is the covariate's `_class_separation`, and `score` its `_variance_explained`.
COLUMNS = ["covariate", "judged", "n", "label", "score", "p_score"]


def confounds(context: ControlContext) -> Verdict:
    """Check that, within a true class, the model's score follows no nuisance."""
    population = context.population
    population.require_nuisances()
    scores = _population_scores(context)
    ranks = _ranks_within_classes(population, scores)
    table = _test_covariates(population, ranks, context.rng("confounds"))
    if not table.judged.any():
        raise NotApplicable("The model gave an answer for too few people.")
    verdict = _verdict(table, population.given_label)
    if verdict.outcome != "passed":
        return verdict
    lost_training_scores = np.isnan(ranks).sum() > np.isnan(scores).sum()
    only_repeats_labels = not context.is_held_out and _only_repeat_labels(population, scores)
    if lost_training_scores or only_repeats_labels:
        return verdict.with_doubt(
            "but on its training people the scores may only repeat the labels, which would hide a "
            "confound"
        )
    return verdict


def doubt_if_little_is_known(verdict: Verdict, judged: pd.DataFrame) -> Verdict:
    """Withhold a pass if the judged covariates lack motion and site, or cover few people."""
    if not {"motion", "site"} & set(judged.covariate):
        return verdict.with_doubt("but neither head motion nor site could be tested")
    if judged.n.max() < FEWEST_PEOPLE:
        return verdict.with_doubt("but these people are too few to rule out a confound")
    return verdict


def _population_scores(context: ControlContext) -> np.ndarray:
    """Collect (scans, outputs), with NaN for no answer. The explained scans' are stored already."""
    scans = context.population.scans
    by_digest = {e.before.digest: list(e.scores.values()) for e in context.result}
    if unscored := [scan for scan in scans if scan.digest not in by_digest]:
        answers = context.model_of(0).scores(unscored).tolist()
        by_digest |= {scan.digest: answer for scan, answer in zip(unscored, answers, strict=True)}
    scores = np.array([by_digest[scan.digest] for scan in scans])
    scores[~np.isfinite(scores).all(1)] = np.nan
    if scores.shape[1] > 1:  # only the differences between logits mean anything
        return scores - scores.mean(1, keepdims=True)
    return scores


def _ranks_within_classes(population: Population, scores: np.ndarray) -> np.ndarray:
    """Rank (scans, outputs) from -0.5 to 0.5, after taking out what the label explains.

    Training scans are ranked on their own, because a model pulls their scores to their labels.
    """
    answered = ~np.isnan(scores[:, 0])
    explained = answered & population.is_explained
    training = answered & ~population.is_explained
    groups = [rows for rows in (explained, training) if rows.any()]
    within = np.full_like(scores, np.nan)
    for rows in groups:
        within[rows] = residuals(scores[rows], population.label_basis[rows])
    if len(groups) == 2 and within[training].var() < MEMORISED * within[explained].var():
        within[training] = _surrogate_scores(population, scores, within)[training]
    ranks = np.full_like(scores, np.nan)
    for rows in groups:
        rounded = (within[rows] / (np.nanstd(scores) or 1)).round(6)
        ranks[rows] = pd.DataFrame(rounded).rank(pct=True) - 0.5
    return ranks


def _surrogate_scores(population: Population, scores: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Stand in for a model that memorised its training scans, by a cross-validated linear one.

    The result is (scans, outputs), less what the label explains, as `within` is for the model.
    It is all NaN unless the two agree on the explained scans.
    """
    answered = ~np.isnan(scores[:, 0])
    surrogate = np.full_like(scores, np.nan)
    intercept = np.ones((len(scores), 1))
    for fold, train, smoother in population.smoothers(answered, intercept):
        test = answered & (population.folds == fold)
        surrogate[test] = population.gram[np.ix_(test, train)] @ (smoother @ scores[train])
    surrogate[answered] = residuals(surrogate[answered], population.label_basis[answered])
    explained = population.is_explained
    if pearson(surrogate[explained].ravel(), within[explained].ravel()) >= LEAST_AGREEMENT:
        return surrogate
    return np.full_like(scores, np.nan)


def _only_repeat_labels(population: Population, scores: np.ndarray) -> bool:
    """Whether the scores have next to no spread within a class."""
    answered = ~np.isnan(scores[:, 0])
    within = residuals(scores[answered], population.label_basis[answered])
    return bool(within.var() < MEMORISED * scores[answered].var(0).mean())


def _test_covariates(
    population: Population, ranks: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Make a row of COLUMNS for each covariate.

    Each is tested on everyone, and again on the explained people alone, because overfitted scores
    of the training people could hide it.
    """
    labels = pd.Series(population.scans.labels)
    if population.has_numeric_labels:
        labels = labels.astype(float).rank() > len(labels) / 2
    is_explained = population.is_explained
    basis = np.c_[
        np.where(is_explained[:, None], population.label_basis, 0),
        np.where(is_explained[:, None], 0, population.label_basis),
    ]
    tests = []
    for name, is_known in population.known_nuisances():
        values = population.nuisances[name]
        separation = _class_separation(values[is_known], labels[is_known])
        everyone = is_known & ~np.isnan(ranks[:, 0])
        subsets = [everyone]
        if not is_explained[everyone].all():
            subsets.append(everyone & is_explained)
        for rows in subsets:
            units = population.units[rows]
            if len(set(units)) < FEWEST_UNITS:
                continue
            design = _design_matrix(values[rows])
            share, p = _variance_explained(ranks[rows], design, basis[rows], units, rng)
            n_people = population.count_people(rows)
            tests.append((name, name not in NOT_JUDGED, n_people, separation, share, p))
    return _one_test_each(pd.DataFrame(tests, columns=COLUMNS))


def _design_matrix(values: pd.Series) -> np.ndarray:
    """Encode a covariate as (scans, columns): its ranks, or a column for each category."""
    if pd.api.types.is_numeric_dtype(values):
        return values.rank().to_frame().to_numpy(float)
    return pd.get_dummies(values).to_numpy(float)


def _variance_explained(
    y: np.ndarray,
    design: np.ndarray,
    basis: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Give the share of y's variance that the design explains beyond chance, and its p-value.

    What `basis` explains is first taken out of both. The test flips the sign of each unit's
    residuals, which allows for relatives and unequal spreads. y, design, basis: (scans, columns).
    """
    y = residuals(y, basis)
    axes, singular_values, _ = np.linalg.svd(residuals(design, basis), full_matrices=False)
    products = (axes[:, singular_values > 1e-6, None] * y[:, None]).reshape(len(y), -1)
    by_unit = pd.DataFrame(products).groupby(units).sum().to_numpy()
    observed = np.square(by_unit.sum(0)).sum()
    by_chance = np.square(by_unit).sum()
    explainable = np.square(y).sum() - by_chance
    if explainable < 1e-9:
        return 0.0, 1.0
    signs = 2.0 * rng.integers(2, size=(SIGN_FLIPS, len(by_unit))) - 1
    is_as_large = np.square(signs @ by_unit).sum(1) >= observed * (1 - 1e-9)
    share = max(0.0, float((observed - by_chance) / explainable))
    return share, float((1 + is_as_large.sum()) / (1 + SIGN_FLIPS))


def _class_separation(values: pd.Series, labels: pd.Series) -> float:
    """Say how well a covariate alone tells two classes apart, from 0 to 1, for its best pair."""
    separations = [0.0]
    for first, second in combinations(labels.unique(), 2):
        in_pair = labels.isin([first, second])
        is_second = (labels[in_pair] == second).to_numpy()
        if min(is_second.sum(), (~is_second).sum()) >= FEWEST_OF_A_CLASS:
            separations.append(_pair_separation(values[in_pair], is_second))
    return max(separations)


def _pair_separation(values: pd.Series, is_second: np.ndarray) -> float:
    """Compute Somers' D² for a number, or adjusted R² for categories. Both are 1 for no overlap."""
    if pd.api.types.is_numeric_dtype(values):
        ranks = values.rank().to_numpy()
        return (2 * (ranks[is_second].mean() - ranks[~is_second].mean()) / len(ranks)) ** 2
    degrees_of_freedom = len(values) - values.nunique()
    if not degrees_of_freedom:
        return 0.0
    within_categories = centre_within(is_second.astype(float), pd.factorize(values)[0])
    return 1 - np.square(within_categories).sum() / degrees_of_freedom / is_second.var(ddof=1)


def _one_test_each(tests: pd.DataFrame) -> pd.DataFrame:
    """Apply Bonferroni's correction, and keep one test of each covariate.

    That is its first, unless a later one is significant and has a smaller p-value.
    """
    tests = tests.assign(p_score=(tests.p_score * max(1, tests.judged.sum())).clip(upper=1))
    p = tests.p_score.where(tests.p_score <= P_INCONCLUSIVE, 1).astype(float)
    return tests.loc[p.groupby(tests.covariate, sort=False).idxmin()].reset_index(drop=True)


def _verdict(table: pd.DataFrame, given_label: str) -> Verdict:
    judged = table[table.judged]
    clear = judged[(judged.p_score <= P_FAILS) & (judged.score >= LEAST_SHARE)]
    if len(clear):
        sentence = f"{given_label}, {_describe_shares(clear)}, so the edits may show a confound."
        return Verdict.of(False, sentence, clear.score.max(), table)
    inseparable = judged[judged.label >= INSEPARABLE]
    if len(inseparable):
        sentence = (
            "Two classes can be told apart almost perfectly by "
            f"{list_covariates(inseparable.covariate)} alone, so a confound cannot be ruled out."
        )
        return Verdict.of(False, sentence, inseparable.label.max(), table)
    doubtful = judged[(judged.p_score <= P_INCONCLUSIVE) | (judged.score >= LARGE_SHARE)]
    if len(doubtful):
        shares = _describe_shares(doubtful)
        sentence = f"{given_label}, {shares}, which neither shows nor rules out a confound."
        return Verdict.of(None, sentence, doubtful.score.max(), table)
    people = counted(judged.n.max(), "person", "people")
    sentence = (
        f"{given_label}, the model's score did not clearly follow "
        f"{list_covariates(judged.covariate, 'or')} (at most {judged.score.max():.1%} of its "
        f"variance, in {people})."
    )
    return doubt_if_little_is_known(Verdict.of(True, sentence, judged.score.max(), table), judged)


def _describe_shares(tests: pd.DataFrame) -> str:
    first, *others = tests.sort_values("score", ascending=False).itertuples()
    people = counted(first.n, "person", "people")
    clauses = [
        f"{plain_name(first.covariate)} explains {first.score:.0%} of the variance in the "
        f"model's score (p = {first.p_score:.2g}, {people})"
    ]
    clauses += [
        f"{plain_name(test.covariate)} {test.score:.0%} (p = {test.p_score:.2g})" for test in others
    ]
    return ", and ".join(clauses)


def describe_confounds(terms: StudyTerms) -> Description:
    """Put `confounds` into words."""
    done = (
        f"The model's score was compared with each known nuisance {terms.given_label}, in the "
        f"explained and the training {terms.people}. A model that has learnt a nuisance follows it "
        "there too."
    )
    groups = "the upper from the lower half of the labels"
    if not terms.is_regressor:
        groups = "two classes apart"
    passes = (
        f"No nuisance may explain {LARGE_SHARE:.0%} of the score's variance, or reach "
        f"p ≤ {P_INCONCLUSIVE} after correction. It fails if one explains {LEAST_SHARE:.0%} or "
        f"more at p ≤ {P_FAILS}, or if one alone tells {groups} almost perfectly "
        f"({INSEPARABLE} on a scale from 0 to 1). {LEAST_KNOWLEDGE}"
    )
    return Description(done, passes)
