"""True and false findings for each kind of cause, with a model that reads exactly that cause.

python -m benchmarks.errors.causes [PART ...]

power: the share of a cause's regions that are found, and found under the right name.
null: the same scans and models, where the cause goes with nothing, or with the site.
designs: the nuisances of benchmarks.errors.designs, for a model that uses time.
controls: the cheap controls that fail these sound studies.
"""

import sys
from collections import Counter

import numpy as np

from benchmarks.support.timing import Verdicts, sized
from counterbold.runtime.progress import quietly
from tests.support import evidence
from tests.support.designs import ROWS, Study, differing, null_of
from tests.support.frauds import outcomes

CAUSES = sized(evidence.CAUSES, ["lag"])
SHAPE = sized({"people": 300, "regions": 32}, {"people": 50, "regions": 8, "frames": 32})
SEEDS = range(200, sized(203, 201))
NULL_SHAPE = SHAPE | sized({"people": 100, "regions": 16, "frames": 64}, {})
NULL_COHORTS = sized(15, 1)  # for each cause
DESIGN_COHORTS = sized(50, 1)
MOST_ALARMS = 0.085  # as in designs.py: a true rate of 5% rarely exceeds it in 200 cohorts


def power(verdicts):
    """Count the regions of each cause that are found, and the false ones beside them."""
    n_findings = n_false = 0
    for cause in CAUSES:
        is_found, is_named = [], []
        for seed in SEEDS:
            cohort, truth = evidence.simulate(cause, seed, **SHAPE)
            features_of = evidence.findings(evidence.explained(cohort, truth))
            is_found += [region in features_of for region in truth.regions]
            is_named += [features_of.get(region) == {truth.feature} for region in truth.regions]
            n_findings += len(features_of)
            n_false += len(features_of.keys() - set(truth.regions))
        note = f"found under any name: {np.mean(is_found):.2f}"
        verdicts.check(f"{cause}: found and named", np.mean(is_named), at_least=0.9, note=note)
    note = f"{n_false} of {n_findings}"
    verdicts.check("False regions", n_false / max(1, n_findings), at_most=0.05, note=note)


def null(verdicts):
    """Count the cohorts in which any region passes the first test, which bounds every method."""
    relabellings = {"shuffled": evidence.with_shuffled_labels, "by site": evidence.caused_by_site}
    alarms = {name: [] for name in relabellings}
    for position, cause in enumerate(CAUSES * NULL_COHORTS):
        seed = 1000 + position
        cohort, _ = evidence.simulate(cause, seed, **NULL_SHAPE)
        for name, relabel in relabellings.items():
            alarms[name].append(_has_alarm(relabel(cohort, seed), seed))
    for name, outcomes_by_cohort in alarms.items():
        _check_alarms(verdicts, f"Labels: {name}", outcomes_by_cohort)


def designs(verdicts):
    """The same where the label goes with motion, site, length or family."""
    alarms = {}
    for position, (name, row) in enumerate(sized(ROWS, {"motion": ROWS["motion"]}).items()):
        seeds = range(2000 + 100 * position, 2000 + 100 * position + DESIGN_COHORTS)
        alarms[name] = [_has_alarm(Study(unequal=k % 2, **row).cohort(k), k) for k in seeds]
    print({name: sum(of_design) for name, of_design in alarms.items()})
    _check_alarms(verdicts, "Nuisances", np.concatenate(list(alarms.values())))


def _has_alarm(cohort, seed):
    return bool(differing(null_of(cohort, seed=seed, ignores_time=False)))


def _check_alarms(verdicts, name, alarms):
    note = f"{sum(alarms)} of {len(alarms)}"
    verdicts.check(f"{name}: cohorts with a finding", np.mean(alarms), MOST_ALARMS, note=note)


def controls(verdicts):
    """Run the cheap controls on one study of each cause."""
    counts = Counter()
    for cause in CAUSES:
        by_control = outcomes(evidence.explained(*evidence.simulate(cause, SEEDS[0], **SHAPE)))
        counts.update(by_control.values())
        doubts = {name: k for name, k in by_control.items() if k in ("failed", "inconclusive")}
        print(cause, doubts)
    verdicts.check("Controls that fail", counts["failed"], at_most=0, note=str(dict(counts)))


PARTS = {part.__name__: part for part in (power, null, designs, controls)}


def main():
    verdicts = Verdicts()
    with quietly():
        for name in sys.argv[1:] or PARTS:
            PARTS[name](verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
