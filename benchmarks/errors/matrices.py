"""False alarms and power of the findings on connectivity matrices, in every measure.

python -m benchmarks.errors.matrices [COHORTS]
"""

import sys

import numpy as np
import pandas as pd
from nilearn.connectome import ConnectivityMeasure
from scipy.stats import binom
from sklearn.covariance import EmpiricalCovariance

import counterbold as cb
from benchmarks.support.timing import Verdicts, sized
from counterbold.runtime.progress import quietly

MEASURES = ("correlation", "fisher_z", "partial", "covariance", "tangent", "binary", "weights")
PEOPLE, REGIONS, FRAMES, PLANTED = 80, 16, 100, 4
NULLS_PER_EFFECT = 5


def matrices(series, measure, rng):
    """Compute (people, regions, regions). Regions and people differ in their amplitudes."""
    amplitudes = rng.lognormal(0, 0.3, REGIONS) * rng.lognormal(0, 0.2, (len(series), 1, 1))
    if measure in ("partial", "covariance", "tangent"):
        kind = "partial correlation" if measure == "partial" else measure
        estimator = ConnectivityMeasure(EmpiricalCovariance(), kind=kind)
        return estimator.fit_transform(list(np.stack(series) * amplitudes))
    r = np.stack([np.corrcoef(x.T) for x in series]) * (1 - np.eye(REGIONS))
    is_strong = r > np.quantile(r, 0.8, axis=(1, 2), keepdims=True).round(6)
    return {"fisher_z": np.arctanh(r), "binary": is_strong, "weights": r * is_strong}.get(
        measure, r
    )


def findings(measure, effect, seed, regression):
    """Simulate and explain one cohort. Returns its summary, and the planted regions' names."""
    rng = np.random.default_rng(seed)
    sizes = {"people": PEOPLE, "regions": REGIONS, "frames": FRAMES, "planted": PLANTED}
    runs, truth = cb.simulate(effect, seed=seed, **sizes)
    arrays = matrices([scan.array for scan in runs], measure, rng)
    labels = runs.labels
    if regression:
        labels = 30 + 10 * (np.array(labels) == "case") + rng.normal(0, 2, PEOPLE)
    cohort = cb.Cohort.from_arrays(
        arrays, labels, runs.participants, kind="matrix", measure=measure
    )
    train, test = cohort.split(0.25, seed)
    model = cb.train_regressor(train) if regression else cb.train_classifier(train)
    request = {"change": 5} if regression else {}
    result = cb.explainer().fit(train, model).explain(test, **request)
    return cb.summarize(result), {cohort.regions[i] for i in truth.regions}


def rates(measure, regression, seeds):
    """Count the null cohorts with any finding, and average the hits in planted ones."""
    nulls = [findings(measure, "none", seed, regression)[0] for seed in seeds]
    hits, misses = [], []
    for seed in seeds[::NULLS_PER_EFFECT]:
        summary, planted = findings(measure, "connectivity", seed, regression)
        significant = set(summary.regions.region[summary.regions.significant])
        hits.append(len(significant & planted) / len(planted))
        misses.append(len(significant - planted))
    return {
        "measure": measure,
        "model": "regressor" if regression else "classifier",
        "nulls": len(nulls),
        "with_a_region": sum(summary.regions.significant.any() for summary in nulls),
        "with_a_connection": sum(summary.connections.significant.any() for summary in nulls),
        "planted_found": np.mean(hits),
        "other_regions": np.mean(misses),
    }


def main():
    count = int(sys.argv[1]) if len(sys.argv) > 1 else sized(50, 1)
    cases = [(measure, False) for measure in MEASURES] + [("correlation", True), ("binary", True)]
    verdicts = Verdicts()
    with quietly():
        rows = [rates(*case, range(i * count, (i + 1) * count)) for i, case in enumerate(cases)]
    table = pd.DataFrame(rows)
    print(table.round(2).to_string(index=False))
    most = binom.ppf(0.99, table.nulls.sum(), 0.05)
    verdicts.check("Null cohorts with a significant region", table.with_a_region.sum(), most)
    verdicts.check("with a significant connection", table.with_a_connection.sum(), most)
    verdicts.check("Share of planted regions found", table.planted_found.mean(), at_least=0.8)
    verdicts.exit()


if __name__ == "__main__":
    main()
