"""False and true findings in simulated cohorts, and what the controls catch. About five minutes.

python -m benchmarks.findings
"""

from collections import Counter
from unittest import mock

import numpy as np

import counterbold as cb
from benchmarks.support.timing import Verdicts, sized
from counterbold.methods import METHODS
from counterbold.runtime.progress import quietly
from tests.support.frauds import ClassDifference, confounded, explained, outcomes

SIZES = {"connectivity": 0.5, "activation": 0.35}  # for an accuracy near 0.85
COHORTS = sized(20, 1)
SHAPE = sized({}, {"people": 60, "regions": 12, "frames": 32})


def significant_rows(result):
    """Return the significant rows of the table of regions."""
    regions = cb.summarize(result).regions
    return regions[regions.significant]


def check_false_alarms(verdicts):
    """Count the cohorts without an effect in which something is significant."""
    alarms = Counter()
    for seed in range(sized(100, 1)):
        summary = cb.summarize(explained(cb.simulate("none", seed=seed, **SHAPE)[0]))
        alarms.update(
            k for k in ("regions", "connections", "time") if getattr(summary, k).significant.any()
        )
        regions = summary.regions[summary.regions.measure == "connectivity"]
        alarms["t"] += bool(((regions.ci_low > 0) | (regions.ci_high < 0)).mean() > 0.05)
    verdicts.check(
        "No effect: cohorts with a finding, of 100",
        alarms["regions"],
        at_most=9,
        note=str(dict(alarms)),
    )


def check_power(verdicts, effect, method):
    """Count the planted regions that a method finds, and the false ones beside them."""
    n_true = n_false = n_by_signed_measure = 0
    accuracies = []
    for seed in range(COHORTS):
        cohort, truth = cb.simulate(effect, size=SIZES[effect], seed=seed, **SHAPE)
        result = explained(cohort, method)
        planted = {cohort.regions[i] for i in truth.regions}
        rows = significant_rows(result)
        n_true += len(planted & set(rows.region))
        n_false += len(set(rows.region) - planted)
        n_by_signed_measure += len(planted & set(rows.region[rows.measure == effect]))
        accuracies.append(np.mean([e.predicted == e.label for e in result]))
    n_planted = 10 * COHORTS
    signed_share = n_by_signed_measure / n_planted
    note = f"accuracy {np.mean(accuracies):.2f}; by the signed measure {signed_share:.3f}"
    verdicts.check(
        f"{effect}, {method}: planted regions found",
        n_true / n_planted,
        at_least=0.9,
        note=note,
    )
    verdicts.check(
        f"{effect}, {method}: false findings", n_false / max(1, n_true + n_false), at_most=0.05
    )


@mock.patch.dict(METHODS, difference=ClassDifference)
def check_controls(verdicts):
    """Count how often the controls fail misleading methods and confounded classifiers."""
    failed = Counter()
    for seed in range(COHORTS):
        cohort = cb.simulate(seed=seed, **SHAPE)[0]
        for method in ("attack", "difference", "anchored"):
            controls = outcomes(explained(cohort, method), "cheap,randomised")
            failed.update(
                f"{method}: {name}" for name, outcome in controls.items() if outcome == "failed"
            )
        for confound in ("motion", "site"):
            for learnt in (True, False):
                controls = outcomes(
                    explained(confounded(confound, learnt, seed, **SHAPE), "attack"), "confounds"
                )
                failed[f"{confound}, {'learnt' if learnt else 'not learnt'}"] += (
                    controls["confounds"] == "failed"
                )
    for name in ("attack: attack", "difference: randomised", "motion, learnt", "site, learnt"):
        verdicts.check(f"Caught, of {COHORTS}: {name}", failed[name], at_least=COHORTS - 2)
    print("All failed controls:", dict(failed))


def main():
    verdicts = Verdicts()
    with quietly():
        check_false_alarms(verdicts)
        for effect in SIZES:
            for method in ("anchored", "attack"):
                check_power(verdicts, effect, method)
        check_controls(verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
