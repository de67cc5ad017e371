"""Control: how far do the edits move what marks motion, site, length or coverage in a scan?

Each nuisance is predicted from the scans by a ridge regression fitted to other people. Features
and nuisance are centred within each class, so that the predictor cannot learn the class.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from counterbold.controls.confounds import CLEAR, DOUBTFUL, with_limits
from counterbold.controls.context import ControlContext
from counterbold.controls.population import FEWEST_UNITS, NOT_JUDGED, Population
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.explanation import Explanation
from counterbold.data.splits import subsample
from counterbold.errors import format_names
from counterbold.evaluation.crossfit import residuals
from counterbold.features.means import pearson

MOST_EDITS = 200
LEAST_SHIFT, LARGE_SHIFT = 0.1, 0.3  # standard deviations within a class


@dataclass(frozen=True)
class Predictor:
    """Its outputs are linear in the nuisance's values, whichever nuisance that is."""

    of_scans: np.ndarray  # (scans, scans): from the values to each scan's held-out prediction
    of_edits: np.ndarray  # (edits, scans): to the change in prediction that each edit makes

    @classmethod
    def fit(
        cls, population: Population, rows: np.ndarray, products: np.ndarray, folds: np.ndarray
    ) -> "Predictor":
        """rows: a mask of the scans to fit to. products, folds: of the edits."""
        of_scans, of_edits = np.zeros_like(population.gram), np.zeros_like(products)
        for fold, others, smoother in population.smoothers(rows, population.label_basis):
            tested, edited = np.ix_(population.folds == fold, others), np.ix_(folds == fold, others)
            of_scans[tested] = population.gram[tested] @ smoother
            of_edits[edited] = products[edited] @ smoother
        return cls(of_scans[np.ix_(rows, rows)], of_edits[:, rows])


def _directions(edits: Sequence[Explanation]) -> dict[tuple[str, str], np.ndarray]:
    """For each pair of classes, its commoner direction: 1 for edits along it, −1 against it."""
    signs: dict[tuple[str, str], np.ndarray] = {}
    for (source, target), _ in Counter(e.direction for e in edits).most_common():
        if (target, source) not in signs:
            sign_of = {(source, target): 1, (target, source): -1}
            signs[source, target] = np.array([sign_of.get(e.direction, 0) for e in edits])
    return signs


def _columns(name: str, values: pd.Series, units: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """A number's normal scores, which blunt outliers, or the membership of each larger category."""
    if pd.api.types.is_numeric_dtype(values):
        yield name, ndtri((values.rank().to_numpy() - 0.5) / len(values))
        return
    categories = sorted(values.unique())
    for category in categories[:1] if len(categories) == 2 else categories:
        is_member = (values == category).to_numpy()
        if min(len(set(units[is_member])), len(set(units[~is_member]))) >= FEWEST_UNITS:
            yield f"{name} {category}", is_member.astype(float)


def _shifts(population: Population, edits: Sequence[Explanation]) -> Iterator[dict[str, object]]:
    """A row per nuisance (or site) and pair of classes."""
    products, directions = population.products_with(edits), _directions(edits)
    folds = np.array([population.fold_of[e.before.digest] for e in edits])
    predictors: dict[bytes, Predictor] = {}
    for name, rows in population.known_nuisances():
        if rows.tobytes() not in predictors:
            predictors[rows.tobytes()] = Predictor.fit(population, rows, products, folds)
        predictor, basis = predictors[rows.tobytes()], population.label_basis[rows]
        units = population.units[rows]
        for marker, values in _columns(name, population.nuisances[name][rows], units):
            y = residuals(values, basis)
            if y.std() < 1e-6:  # it is the label
                continue
            y /= y.std()
            predicted = residuals(predictor.of_scans @ y, basis)
            # The slope on other people turns a shrunken prediction into the nuisance's own units.
            slope = max(0.0, predicted @ y) / (predicted @ predicted or 1)
            known = {"covariate": name, "judged": name not in NOT_JUDGED, "marker": marker}
            about = {"n": population.count_people(rows), "predictor_r": pearson(predicted, y)}
            for (source, target), signs in directions.items():
                weights = slope * signs[signs != 0, None] * predictor.of_edits[signs != 0]
                way = {"direction": f"{source} → {target}"}
                yield known | about | way | _mean_shift(weights, y, y - predicted, units)


def _mean_shift(
    weights: np.ndarray, y: np.ndarray, misses: np.ndarray, units: np.ndarray
) -> dict[str, object]:
    """weights: (edits, scans). misses: the predictor's held-out errors.

    One predictor moves alike with all edits, even if it is noise. The standard error is therefore
    mostly the jackknife's, over the people whom it was fitted to.
    """
    moves, by_unit = weights @ y, np.bincount(units, weights.mean(0) * misses)
    shift = moves.mean()
    return {
        "shift": shift,
        "error": np.sqrt(by_unit @ by_unit + moves.var() / len(moves)),
        "freedom": len(set(units)) - 1,
        "agreeing": int((moves * shift > 0).sum()),
        "edits": len(moves),
    }


def _table(rows: pd.DataFrame) -> pd.DataFrame:
    """Each nuisance's clearest shift, with Bonferroni's correction for its rows and the others."""
    n_tests = rows.groupby("covariate").covariate.transform("size")
    n_tests *= rows.covariate[rows.judged].nunique()
    t = (rows["shift"].abs() / rows.error).fillna(0)
    margin = stdtrit(rows.freedom, 1 - DOUBTFUL / 2 / n_tests) * rows.error
    rows = rows.assign(
        ci_low=rows["shift"] - margin,
        ci_high=rows["shift"] + margin,
        p=(2 * n_tests * stdtr(rows.freedom, -t)).clip(upper=1),
    )
    clearest = rows.loc[t.groupby(rows.covariate, sort=False).idxmax()]
    return clearest.drop(columns=["error", "freedom"]).reset_index(drop=True)


def nuisance_shift(trial: ControlContext) -> Verdict:
    population, edits = trial.population, subsample(trial.flipped, MOST_EDITS)
    population.require_nuisances()
    rows = pd.DataFrame(_shifts(population, edits))
    if rows.empty or not rows.judged.any():
        raise NotApplicable("No nuisance varies within a class among enough people.")
    table = _table(rows)
    judged = table[table.judged]
    size = judged["shift"].abs()
    if (is_clear := (judged.p <= CLEAR) & (size >= LEAST_SHIFT)).any():
        return Verdict.of(False, f"{_moves(judged[is_clear])}.", size[is_clear].max(), table)
    if (is_doubtful := (judged.p <= DOUBTFUL) | (size >= LARGE_SHIFT)).any():
        sentence = f"{_moves(judged[is_doubtful])}, which is too little or too uncertain to fail."
        return Verdict.of(None, sentence, size[is_doubtful].max(), table)
    sentence = (
        f"{len(edits)} edits do not clearly move predicted {format_names(judged.covariate)} (at "
        f"most {size.max():.2f} SD, by predictors fitted to {judged.n.max()} people)."
    )
    return with_limits(Verdict.of(True, sentence, size.max(), table), judged)


def _moves(rows: pd.DataFrame) -> str:
    first, *others = rows.sort_values("p").to_dict("records")
    verb = "raise" if first["shift"] > 0 else "lower"
    low, high = sorted(np.sign(first["shift"]) * first[end] for end in ("ci_low", "ci_high"))
    sentence = (
        f"Edits {first['direction']} {verb} predicted {first['marker']} by "
        f"{abs(first['shift']):.2f} SD (95%: {low:.2f} to {high:.2f}; "
        f"{first['agreeing']} of {first['edits']} edits agree)"
    )
    also = format_names(row["covariate"] for row in others)
    return f"{sentence}, and also move {also}" if others else sentence
