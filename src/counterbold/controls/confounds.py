"""Control: does the classifier read motion, site, length or coverage instead of the label?

A classifier that learnt a confound follows it among people of one true class as well.
"""

from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd

from counterbold.controls.covariates import covariates, number
from counterbold.controls.shuffling import members_of, orders
from counterbold.controls.trial import Trial, Verdict
from counterbold.data.splits import at_most
from counterbold.errors import InputError, some

PERMUTATIONS, LEVEL = 1999, 0.01
LEAST_SHARE = 0.1  # of the variance within classes, for a confound to matter
INSEPARABLE, FEWEST_OF_A_CLASS = 0.85, 6
MOST_PEOPLE, MOST_SCANS = 1000, 100


def _design(values: pd.Series) -> np.ndarray:
    """(units, columns): ranks, or a column for each category."""
    numeric = pd.api.types.is_numeric_dtype(values)
    return (values.rank().to_frame() if numeric else pd.get_dummies(values)).to_numpy(float)


def _within(x: np.ndarray, strata: np.ndarray) -> np.ndarray:
    x = x.astype(float)
    for rows in members_of(strata):
        x[rows] -= x[rows].mean(0)
    return x


def explained(
    y: np.ndarray, design: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """The share of y's variance within strata that a design explains beyond chance, and its p."""
    y = _within(y, strata)
    basis, sizes, _ = np.linalg.svd(_within(design, strata), full_matrices=False)
    shuffles = np.vstack([np.arange(len(y)), orders(strata, PERMUTATIONS, rng)])
    real, *chance = sum(np.square(own[shuffles] @ basis[:, sizes > 1e-8]).sum(1) for own in y.T)  # type: ignore[misc]
    left = np.square(y).sum() - np.mean(chance)
    p = (1 + np.sum(np.array(chance) >= real * (1 - 1e-9))) / (1 + PERMUTATIONS)
    return max(0.0, float((real - np.mean(chance)) / left)) if left > 1e-9 else 0.0, float(p)


def _units(trial: Trial, known: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """A row per person and label, and the model's scores for them."""
    table, several = trial.table, trial.table.participant.nunique() > 1
    scores = pd.DataFrame([e.scores for e in trial.result])
    scores = scores.sub(scores.mean(axis=1), axis=0) if scores.shape[1] > 1 else scores
    rows = table[["label", "proximity"]].assign(unit=table.participant if several else table.scan)
    rows = rows.join(known.loc[table.scan].reset_index(drop=True))[np.isfinite(scores).all(axis=1)]
    keys = [rows.unit, rows.label.fillna("")]
    how = {
        name: "first" if name in ("site", "label") else "mean" for name in rows if name != "unit"
    }
    units = rows.groupby(keys).agg(how).reset_index(drop=True)
    kept = at_most(range(len(units)), MOST_PEOPLE)
    return units.iloc[kept], scores.loc[rows.index].groupby(keys).mean().to_numpy()[kept]


def _between_strata(trial: Trial, values: pd.Series) -> float:
    """The agreement of the edits below and above the median, or in two halves of the sites."""
    values = values.dropna()
    if pd.api.types.is_numeric_dtype(values):
        upper = (
            values > values.median() if values.max() > values.median() else values == values.max()
        )
    else:
        upper = values.isin(values.value_counts().index[::2])
    sides = ([e for e in trial.flipped if upper.get(e.scan) == side] for side in (False, True))
    with suppress(InputError):
        return trial.agreement(*(at_most(own, MOST_SCANS) for own in sides))
    return np.nan


def _tied(values: pd.Series, labels: pd.Series, rng: np.random.Generator) -> float:
    """From 0 to 1: how well a covariate tells apart the two classes that it separates best."""
    found = [0.0]
    for first, second in combinations(labels.unique(), 2):
        both = labels.isin([first, second])
        own, upper = values[both], (labels[both] == second).to_numpy()
        if min(upper.sum(), (~upper).sum()) < FEWEST_OF_A_CLASS:
            continue
        if pd.api.types.is_numeric_dtype(own):  # Somers' D², which is 1 if they do not overlap
            ranks = own.rank().to_numpy()
            found.append((2 * (ranks[upper].mean() - ranks[~upper].mean()) / len(ranks)) ** 2)
        else:
            found.append(explained(upper[:, None], _design(own), np.zeros(len(own), int), rng)[0])
    return max(found)


def _relations(trial: Trial, known: pd.DataFrame) -> pd.DataFrame:
    (units, scores), rng, rows = _units(trial, known), trial.rng("confounds"), []
    labels = units.label.fillna("")
    if not isinstance(trial.result[0].target, str):  # a regressor's labels, in bands
        labels = (
            (labels.map(number).rank(pct=True).fillna(0) * max(1, len(units) // 8))
            .round()
            .astype(str)
        )
    for name in known:
        if (there := units[name].notna().to_numpy()).sum() >= 8:
            design, strata = _design(units[name][there]), pd.factorize(labels[there])[0]
            score, p = explained(scores[there], design, strata, rng)
            change = explained(_design(units.proximity[there]), design, strata, rng)[0]
            label = _tied(units[name][there], labels[there], rng)
            rows.append(
                (name, there.sum(), label, score, p, change, _between_strata(trial, known[name]))
            )
    columns = ["covariate", "n", "label", "score", "p_score", "change", "between_strata"]
    return pd.DataFrame(rows, columns=columns)


def confounds(trial: Trial) -> Verdict:
    if (cohort := trial.result.cohort) is None:
        raise InputError("It needs the data, which were not loaded.")
    table = _relations(trial, covariates(cohort).set_axis([scan.name for scan in cohort]))
    own = table[table.covariate != "age"]
    if own.empty:
        raise InputError("Neither motion nor site is known; add columns such as mean_fd and site.")
    followed = own[(own.p_score <= LEVEL) & (own.score >= LEAST_SHARE)]
    if len(followed):
        worst = followed.loc[followed.score.idxmax()]
        sentence = (
            f"Among people of one class, {worst.covariate} explains {worst.score:.0%} of the "
            f"classifier's score (p = {worst.p_score:.2g}), so the edits may describe that."
        )
        return Verdict.of(False, sentence, worst.score, table)
    if len(tied := own[own.label >= INSEPARABLE]):
        sentence = (
            f"Two classes are all but fixed by {some(tied.covariate)}, so that cannot be ruled out."
        )
        return Verdict.of(False, sentence, tied.label.max(), table)
    unknown = [name for name in ("motion", "site") if name not in set(own.covariate)]
    sentence = (
        f"Within a class, the classifier's score does not clearly follow {some(own.covariate)}"
    )
    sentence += f" (the largest estimate is {own.score.max():.0%} of its variance)"
    sentence += f"; {' and '.join(unknown)} could not be checked." if unknown else "."
    sure = len(unknown) < 2 and not ((own.score >= LEAST_SHARE) & (own.p_score <= 0.1)).any()
    return Verdict.of(True if sure else None, sentence, own.score.max(), table)
