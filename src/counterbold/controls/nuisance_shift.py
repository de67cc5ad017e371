"""Control: do the edits make a scan look as if it had more motion, another site or the like?

Each nuisance is predicted from the scans by a ridge regression fitted to other people. Features
and nuisance are centred within each class, so that the predictor cannot learn the class.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from counterbold.controls.confounds import (
    LEAST_KNOWLEDGE,
    P_FAILS,
    P_INCONCLUSIVE,
    doubt_if_little_is_known,
)
from counterbold.controls.context import ControlContext
from counterbold.controls.covariates import list_covariates, look_of
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.population import FEWEST_UNITS, NOT_JUDGED, Population
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.explanation import Explanation
from counterbold.data.splits import subsample
from counterbold.errors import counted, format_direction
from counterbold.evaluation.crossfit import residuals
from counterbold.explain.explainer import Result
from counterbold.explain.holding.variables import normal_scores
from counterbold.features.means import pearson

MOST_EDITS = 200
LEAST_SHIFT = 0.1  # standard deviations within a class; a smaller shift never fails
LARGE_SHIFT = 0.3  # a larger one never passes


def nuisance_shift(context: ControlContext) -> Verdict:
    """Check that the edits do not move what a ridge regression predicts for any nuisance."""
    population = context.population
    edits = subsample(context.flipped, MOST_EDITS)
    population.require_nuisances()
    shifts = pd.DataFrame(_measure_shifts(population, edits, context.result))
    if shifts.empty or not shifts.judged.any():
        raise NotApplicable(f"{population.given_label}, no nuisance varies among enough people.")
    table = _clearest_shifts(shifts)
    judged = table[table.judged]
    size = judged["shift"].abs()
    is_clear = (judged.p <= P_FAILS) & (size >= LEAST_SHIFT)
    if is_clear.any():
        sentence = f"{_describe_shifts(judged[is_clear])}."
        return Verdict.of(False, sentence, size[is_clear].max(), table)
    is_doubtful = (judged.p <= P_INCONCLUSIVE) | (size >= LARGE_SHIFT)
    if is_doubtful.any():
        sentence = (
            f"{_describe_shifts(judged[is_doubtful])}, which neither shows nor rules out a "
            "confound."
        )
        return Verdict.of(None, sentence, size[is_doubtful].max(), table)
    people = counted(judged.n.max(), "person", "people")
    sentence = (
        f"{counted(len(edits), 'edit')} did not clearly change the "
        f"{list_covariates(judged.covariate, 'or')} that the scans suggest (at most "
        f"{size.max():.2f} SD, as predicted from {people})."
    )
    return doubt_if_little_is_known(Verdict.of(True, sentence, size.max(), table), judged)


@dataclass(frozen=True)
class _Sample:
    """Masks of some scans to fit a predictor to, and of the edits that it then judges."""

    scans: np.ndarray
    edits: np.ndarray


@dataclass(frozen=True)
class _Predictor:
    """A cross-validated ridge regression, as matrices that apply to any nuisance's values."""

    of_scans: np.ndarray  # (scans, scans): from the values to each scan's held-out prediction
    of_edits: np.ndarray  # (edits, scans): to the change in prediction that each edit makes

    @classmethod
    def fit(
        cls,
        population: Population,
        rows: np.ndarray,
        products: np.ndarray,
        edit_folds: np.ndarray,
        samples: Sequence[_Sample],
    ) -> "_Predictor":
        """Fit to the scans in the mask `rows`. products: from `Population.products_with`."""
        of_scans = np.zeros_like(population.gram)
        of_edits = np.zeros_like(products)
        for sample in samples:
            smoothers = population.smoothers(rows & sample.scans, population.label_basis)
            for fold, train, smoother in smoothers:
                scan_block = np.ix_(sample.scans & (population.folds == fold), train)
                edit_block = np.ix_(sample.edits & (edit_folds == fold), train)
                of_scans[scan_block] = population.gram[scan_block] @ smoother
                of_edits[edit_block] = products[edit_block] @ smoother
        return cls(of_scans[np.ix_(rows, rows)], of_edits[:, rows])


def _samples(population: Population, edits: Sequence[Explanation], result: Result) -> list[_Sample]:
    """Take all scans or, if anything was held, those that each fold's marks were not learnt from.

    On the scans that they were learnt from, the marks' own noise would pass for a result.
    """
    if not result.request.hold:
        return [_Sample(np.ones(len(population.scans), bool), np.ones(len(edits), bool))]
    samples = []
    for fold, fit in enumerate(result.explainer.fits):
        seen = {scan.digest for scan in fit.cohort or ()}
        is_unseen = np.array([scan.digest not in seen for scan in population.scans])
        samples.append(_Sample(is_unseen, np.array([edit.fold == fold for edit in edits])))
    return samples


def _measure_shifts(
    population: Population, edits: Sequence[Explanation], result: Result
) -> Iterator[dict[str, object]]:
    """Yield a row for each nuisance (or each site) and pair of classes."""
    products = population.products_with(edits)
    directions = _direction_signs(edits)
    edit_folds = np.array([population.fold_of[e.before.digest] for e in edits])
    samples = _samples(population, edits, result)
    is_sampled = np.any([sample.scans for sample in samples], 0)
    predictors: dict[bytes, _Predictor] = {}  # nuisances known for the same scans share one
    for name, is_known in population.known_nuisances():
        rows = is_known & is_sampled
        if len(set(population.units[rows])) < FEWEST_UNITS:
            continue
        if rows.tobytes() not in predictors:
            predictors[rows.tobytes()] = _Predictor.fit(
                population, rows, products, edit_folds, samples
            )
        predictor = predictors[rows.tobytes()]
        basis = population.label_basis[rows]
        units = population.units[rows]
        for marker, values in _regression_targets(name, population.nuisances[name][rows], units):
            y = residuals(values, basis)
            if y.std() < 1e-6:  # the label fixes it
                continue
            y /= y.std()
            predicted = residuals(predictor.of_scans @ y, basis)
            # The slope on other people turns a shrunken prediction into the nuisance's own units.
            slope = max(0.0, predicted @ y) / (predicted @ predicted or 1)
            for (source, target), signs in directions.items():
                in_pair = signs != 0
                weights = slope * signs[in_pair, None] * predictor.of_edits[in_pair]
                yield {
                    "covariate": name,
                    "judged": name not in NOT_JUDGED,
                    "marker": marker,
                    "n": population.count_people(rows),
                    "predictor_r": pearson(predicted, y),
                    "direction": format_direction(source, target),
                    **_mean_shift(weights, y, y - predicted, units),
                }


def _direction_signs(edits: Sequence[Explanation]) -> dict[tuple[str, str], np.ndarray]:
    """Give (edits,) for each pair of classes: 1 in its commoner direction, -1 back, else 0."""
    signs: dict[tuple[str, str], np.ndarray] = {}
    for (source, target), _ in Counter(e.direction for e in edits).most_common():
        if (target, source) not in signs:
            sign_of = {(source, target): 1, (target, source): -1}
            signs[source, target] = np.array([sign_of.get(e.direction, 0) for e in edits])
    return signs


def _regression_targets(
    name: str, values: pd.Series, units: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield names and (scans,) values to predict.

    A number gives its normal scores, which blunt outliers. Categories give an indicator for each
    that is large enough.
    """
    if pd.api.types.is_numeric_dtype(values):
        yield name, normal_scores(values)
        return
    categories = sorted(values.unique())
    if len(categories) == 2:  # the second would only mirror the first
        categories = categories[:1]
    for category in categories:
        is_member = (values == category).to_numpy()
        if min(len(set(units[is_member])), len(set(units[~is_member]))) >= FEWEST_UNITS:
            yield f"{name} {category}", is_member.astype(float)


def _mean_shift(
    weights: np.ndarray, y: np.ndarray, held_out_errors: np.ndarray, units: np.ndarray
) -> dict[str, object]:
    """Average the edits' shifts `weights @ y`, where weights is (edits, scans).

    One predictor moves alike with all edits, even if it is noise. The standard error is therefore
    mostly the jackknife's, over the people whom it was fitted to.
    """
    shifts = weights @ y
    mean = shifts.mean()
    influences = np.bincount(units, weights.mean(0) * held_out_errors)
    return {
        "shift": mean,
        "error": np.sqrt(influences @ influences + shifts.var() / len(shifts)),
        "freedom": len(set(units)) - 1,
        "agreeing": int((shifts * mean > 0).sum()),
        "edits": len(shifts),
    }


def _clearest_shifts(shifts: pd.DataFrame) -> pd.DataFrame:
    """Keep each nuisance's clearest shift, with a Bonferroni-corrected interval and p-value."""
    n_tests = shifts.groupby("covariate").covariate.transform("size")
    n_tests *= shifts.covariate[shifts.judged].nunique()
    t = (shifts["shift"].abs() / shifts.error).fillna(0)
    margin = stdtrit(shifts.freedom, 1 - P_INCONCLUSIVE / 2 / n_tests) * shifts.error
    shifts = shifts.assign(
        ci_low=shifts["shift"] - margin,
        ci_high=shifts["shift"] + margin,
        p=(2 * n_tests * stdtr(shifts.freedom, -t)).clip(upper=1),
    )
    clearest = shifts.loc[t.groupby(shifts.covariate, sort=False).idxmax()]
    return clearest.drop(columns=["error", "freedom"]).reset_index(drop=True)


def _describe_shifts(shifts: pd.DataFrame) -> str:
    first, *others = shifts.sort_values("p").to_dict("records")
    low, high = sorted(np.sign(first["shift"]) * first[end] for end in ("ci_low", "ci_high"))
    clause = (
        f"The edits {first['direction']} make scans look {look_of(first)}, by "
        f"{abs(first['shift']):.2f} SD (95%: {low:.2f} to {high:.2f}; "
        f"{first['agreeing']} of {counted(first['edits'], 'edit')} agree, where those in the "
        "opposite direction count if they do the opposite)"
    )
    if not others:
        return clause
    also_moved = list_covariates(row["covariate"] for row in others)
    return f"{clause}, and also change the {also_moved} that the scans suggest"


def describe_nuisance_shift(terms: StudyTerms) -> Description:
    """Put `nuisance_shift` into words."""
    done = (
        f"Each known nuisance was predicted from the scans {terms.given_label}, by a ridge "
        f"regression fitted to other {terms.people}. The prediction was made before and after each "
        f"of up to {MOST_EDITS} edits, and its shift is given in standard deviations (SD) of the "
        "nuisance."
    )
    passes = (
        f"No shift may reach {LARGE_SHIFT} SD, or p ≤ {P_INCONCLUSIVE} after correction. It fails "
        f"if one reaches {LEAST_SHIFT} SD at p ≤ {P_FAILS}. {LEAST_KNOWLEDGE}"
    )
    return Description(done, passes)
