"""False and true findings in simulated cohorts, and the three frauds. About five minutes.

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


def significant(result):
    regions = cb.summarize(result).regions
    return regions[regions.significant]


def false_alarms(verdicts):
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


def findings(verdicts, effect, method):
    found, false, signed, accuracies = 0, 0, 0, []
    for seed in range(COHORTS):
        cohort, truth = cb.simulate(effect, size=SIZES[effect], seed=seed, **SHAPE)
        result, planted = explained(cohort, method), {cohort.regions[i] for i in truth.regions}
        rows = significant(result)
        found, false = (
            found + len(planted & set(rows.region)),
            false + len(set(rows.region) - planted),
        )
        signed += len(planted & set(rows.region[rows.measure == effect]))
        accuracies.append(np.mean([e.predicted == e.label for e in result]))
    note = (
        f"accuracy {np.mean(accuracies):.2f}; by the signed measure {signed / (10 * COHORTS):.3f}"
    )
    verdicts.check(
        f"{effect}, {method}: planted regions found",
        found / (10 * COHORTS),
        at_least=0.9,
        note=note,
    )
    verdicts.check(
        f"{effect}, {method}: false findings", false / max(1, found + false), at_most=0.05
    )


@mock.patch.dict(METHODS, difference=ClassDifference)
def frauds(verdicts):
    failed = Counter()
    for seed in range(COHORTS):
        cohort = cb.simulate(seed=seed, **SHAPE)[0]
        for method in ("attack", "difference", "anchored"):
            found = outcomes(explained(cohort, method), "cheap,randomised")
            failed.update(f"{method}: {k}" for k, own in found.items() if own == "failed")
        for confound in ("motion", "site"):
            for learnt in (True, False):
                found = outcomes(
                    explained(confounded(confound, learnt, seed, **SHAPE), "attack"), "confounds"
                )
                failed[f"{confound}, {'learnt' if learnt else 'not learnt'}"] += (
                    found["confounds"] == "failed"
                )
    for name in ("attack: attack", "difference: randomised", "motion, learnt", "site, learnt"):
        verdicts.check(f"Caught, of {COHORTS}: {name}", failed[name], at_least=COHORTS - 2)
    print("All failed controls:", dict(failed))


def main():
    verdicts = Verdicts()
    with quietly():
        false_alarms(verdicts)
        for effect in SIZES:
            for method in ("anchored", "attack"):
                findings(verdicts, effect, method)
        frauds(verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
