"""Control: does the model read motion, site, length or coverage instead of the label?

A model that learnt a confound follows it among people of one true class as well.
"""

from itertools import combinations

import numpy as np
import pandas as pd

from counterbold.controls.context import ControlContext
from counterbold.controls.population import FEWEST_UNITS, NOT_JUDGED, Population
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.errors import format_names
from counterbold.evaluation.crossfit import residuals
from counterbold.features.means import pearson

FLIPS = 4999
CLEAR, DOUBTFUL = 0.01, 0.05  # p, corrected for all the tests in the table
LEAST_SHARE, LARGE_SHARE = 0.01, 0.1  # of the variance within classes
INSEPARABLE, FEWEST_OF_A_CLASS = 0.85, 6
MEMORISED = 0.01  # variance within classes on the training scans, relative to that on the others
FEWEST_PEOPLE = 20  # to pass on
COLUMNS = ["covariate", "judged", "n", "label", "score", "p_score"]


def _design(values: pd.Series) -> np.ndarray:
    """(scans, columns): ranks, or a column for each category."""
    numeric = pd.api.types.is_numeric_dtype(values)
    return (values.rank().to_frame() if numeric else pd.get_dummies(values)).to_numpy(float)


def explained(
    y: np.ndarray,
    design: np.ndarray,
    basis: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """The share of y's variance beyond `basis` that a design explains beyond chance, and its p.

    Chance flips the sign of each unit's residuals, which allows for relatives and unequal spreads.
    """
    y = residuals(y, basis)
    axes, sizes, _ = np.linalg.svd(residuals(design, basis), full_matrices=False)
    products = (axes[:, sizes > 1e-6, None] * y[:, None]).reshape(len(y), -1)
    terms = pd.DataFrame(products).groupby(units).sum().to_numpy()
    real, chance = np.square(terms.sum(0)).sum(), np.square(terms).sum()
    if (left := np.square(y).sum() - chance) < 1e-9:
        return 0.0, 1.0
    signs = 2.0 * rng.integers(2, size=(FLIPS, len(terms))) - 1
    as_large = np.square(signs @ terms).sum(1) >= real * (1 - 1e-9)
    return max(0.0, float((real - chance) / left)), float((1 + as_large.sum()) / (1 + FLIPS))


def _scores(trial: ControlContext) -> np.ndarray:
    """(scans, outputs): those that were stored for the explained, and the model's for the rest."""
    population = trial.population
    stored = {e.before.digest: list(e.scores.values()) for e in trial.result}
    if others := [scan for scan in population.scans if scan.digest not in stored]:
        answers = trial.model_of(0).scores(others).tolist()
        stored |= {scan.digest: answer for scan, answer in zip(others, answers, strict=True)}
    scores = np.array([stored[scan.digest] for scan in population.scans])
    scores[~np.isfinite(scores).all(1)] = np.nan
    return scores - scores.mean(1, keepdims=True) if scores.shape[1] > 1 else scores


def _within_classes(population: Population, scores: np.ndarray) -> np.ndarray:
    """Centred ranks, apart for the training scans, whose scores a model pulls to their labels."""
    answered = ~np.isnan(scores[:, 0])
    explained, trained = answered & population.is_explained, answered & ~population.is_explained
    within, ranks = np.full_like(scores, np.nan), np.full_like(scores, np.nan)
    groups = [rows for rows in (explained, trained) if rows.any()]
    for rows in groups:
        within[rows] = residuals(scores[rows], population.label_basis[rows])
    if len(groups) == 2 and within[trained].var() < MEMORISED * within[explained].var():
        within[trained] = _imitated(population, scores, within)[trained]
    for rows in groups:
        rounded = (within[rows] / (np.nanstd(scores) or 1)).round(6)
        ranks[rows] = pd.DataFrame(rounded).rank(pct=True) - 0.5
    return ranks


def _imitated(population: Population, scores: np.ndarray, within: np.ndarray) -> np.ndarray:
    """For a model that memorised its training scans: a cross-validated linear copy of its scores.

    NaN unless the copy agrees with the model within the classes of the explained scans.
    """
    answered, copied = ~np.isnan(scores[:, 0]), np.full_like(scores, np.nan)
    for fold, others, smoother in population.smoothers(answered, np.ones((len(scores), 1))):
        tested = answered & (population.folds == fold)
        copied[tested] = population.gram[np.ix_(tested, others)] @ (smoother @ scores[others])
    copied[answered] = residuals(copied[answered], population.label_basis[answered])
    explained = population.is_explained
    agrees = pearson(copied[explained].ravel(), within[explained].ravel()) >= 0.5
    return copied if agrees else np.full_like(scores, np.nan)


def _tied(values: pd.Series, labels: pd.Series) -> float:
    """From 0 to 1: how well a covariate tells apart the two classes that it separates best."""
    separations = [0.0]
    for first, second in combinations(labels.unique(), 2):
        both = labels.isin([first, second])
        pair, upper = values[both], (labels[both] == second).to_numpy()
        if min(upper.sum(), (~upper).sum()) < FEWEST_OF_A_CLASS:
            continue
        if pd.api.types.is_numeric_dtype(pair):  # Somers' D², which is 1 if they do not overlap
            ranks = pair.rank().to_numpy()
            separations.append((2 * (ranks[upper].mean() - ranks[~upper].mean()) / len(ranks)) ** 2)
        elif freedom := len(pair) - pair.nunique():  # adjusted R²
            left = np.square(residuals(upper.astype(float), _design(pair))).sum() / freedom
            separations.append(1 - left / upper.var(ddof=1))
    return max(separations)


def _relations(population: Population, ranks: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Each is tested on everyone, and on the explained alone, lest overfitted scores hide it."""
    labels, basis = pd.Series(population.scans.labels), population.label_basis
    if population.is_numeric:
        labels = labels.astype(float).rank() > len(labels) / 2
    is_explained = population.is_explained
    basis = np.c_[basis * is_explained[:, None], basis * ~is_explained[:, None]]
    rows = []
    for name, is_known in population.known_nuisances():
        values, everyone = population.nuisances[name], is_known & ~np.isnan(ranks[:, 0])
        tied, samples = _tied(values[is_known], labels[is_known]), [everyone]
        if not is_explained[everyone].all():
            samples.append(everyone & is_explained)
        for kept in samples:
            if len(set(units := population.units[kept])) >= FEWEST_UNITS:
                test = explained(ranks[kept], _design(values[kept]), basis[kept], units, rng)
                rows.append(
                    (name, name not in NOT_JUDGED, population.count_people(kept), tied, *test)
                )
    return _one_test_each(pd.DataFrame(rows, columns=COLUMNS))


def _one_test_each(tests: pd.DataFrame) -> pd.DataFrame:
    """Bonferroni-corrected. A covariate's first, unless a later one is clearer and significant."""
    tests = tests.assign(p_score=(tests.p_score * max(1, tests.judged.sum())).clip(upper=1))
    p = tests.p_score.where(tests.p_score <= DOUBTFUL, 1).astype(float)
    return tests.loc[p.groupby(tests.covariate, sort=False).idxmin()].reset_index(drop=True)


def confounds(trial: ControlContext) -> Verdict:
    population = trial.population
    population.require_nuisances()
    scores = _scores(trial)
    ranks = _within_classes(population, scores)
    table = _relations(population, ranks, trial.rng("confounds"))
    if not table.judged.any():
        raise NotApplicable("The model answers for too few people.")
    verdict = _verdict(table)
    has_lost_scores = np.isnan(ranks).sum() > np.isnan(scores).sum()
    is_memorised = has_lost_scores or (not trial.is_held_out and _are_labels(population, scores))
    if is_memorised and verdict.outcome == "passed":
        return verdict.doubted("but where it was trained, its scores may only repeat the labels")
    return verdict


def _are_labels(population: Population, scores: np.ndarray) -> bool:
    answered = ~np.isnan(scores[:, 0])
    within = residuals(scores[answered], population.label_basis[answered])
    return bool(within.var() < MEMORISED * scores[answered].var(0).mean())


def _verdict(table: pd.DataFrame) -> Verdict:
    judged = table[table.judged]
    followed = judged[judged.p_score <= DOUBTFUL]
    clear = followed[(followed.p_score <= CLEAR) & (followed.score >= LEAST_SHARE)]
    if len(clear):
        sentence = f"{_shares(clear)}, so the edits may describe that."
        return Verdict.of(False, sentence, clear.score.max(), table)
    if len(tied := judged[judged.label >= INSEPARABLE]):
        names = format_names(tied.covariate)
        sentence = f"Two classes are all but fixed by {names}, so that cannot be ruled out."
        return Verdict.of(False, sentence, tied.label.max(), table)
    doubtful = judged[(judged.p_score <= DOUBTFUL) | (judged.score >= LARGE_SHARE)]
    if len(doubtful):
        sentence = f"{_shares(doubtful)}, which neither shows nor rules out a confound."
        return Verdict.of(None, sentence, doubtful.score.max(), table)
    sentence = (
        "Within a class, the model's score does not clearly follow "
        f"{format_names(judged.covariate)} (at most {judged.score.max():.1%} of its variance, in "
        f"{judged.n.max()} people)."
    )
    return with_limits(Verdict.of(True, sentence, judged.score.max(), table), judged)


def _shares(rows: pd.DataFrame) -> str:
    first, *others = rows.sort_values("score", ascending=False).itertuples()
    return (
        f"Within a class, {first.covariate} explains {first.score:.0%} of the model's score "
        f"(p = {first.p_score:.2g}, {first.n} people)"
    ) + "".join(f", and {row.covariate} {row.score:.0%} (p = {row.p_score:.2g})" for row in others)


def with_limits(verdict: Verdict, judged: pd.DataFrame) -> Verdict:
    """Finding nothing earns no pass on few people, or without motion and site."""
    if not {"motion", "site"} & set(judged.covariate):
        return verdict.doubted("but neither motion nor site is known")
    if judged.n.max() < FEWEST_PEOPLE:
        return verdict.doubted("but these are too few to rule it out")
    return verdict
