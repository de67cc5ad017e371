"""False and true findings where the label goes with site, motion, length or family.

python -m benchmarks.errors.designs [PART ...]

null: the test of the classes alone, which bounds the error of any explainer.
shapes: the same for other nuisances.
studies: whole studies, without an effect and with one.
abide: ABIDE's scans, with random labels that go with their real site and motion.
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, require_data, sized
from counterbold.runtime.progress import quietly
from tests.support.designs import PLANTED, ROWS, Study, differing, explained, false_alarms, null_of

COHORTS, STUDIES = sized(200, 1), sized(5, 1)
MOST_ALARMS = 17  # of 200; a true rate of 5% exceeds it once in 80 times
EFFECTS = {"series": 1.5, "map": 3.0}
SHAPES = {
    "square": Study(motion="square"),
    "step": Study(motion="step"),
    "valley": Study(motion="valley"),
    "wave": Study(motion="wave"),
    "step, maps": Study("map", motion="step"),
    "wave, maps": Study("map", motion="wave"),
    "a close tie to motion": Study(motion="linear", tie=2.5),
    "a close tie, a step, maps": Study("map", motion="step", tie=2.5),
    "a third unknown": Study(motion="linear", sites=("site",), unknown=0.33),
    "40 people": Study(motion="linear", sites=("site",), people=40),
    "600 people, maps": Study("map", motion="step", sites=("site",), people=600),
}


def null(verdicts):
    """Count false findings in each design, for classifiers and regressors, balanced or not."""
    variants = sized(list(product((False, True), repeat=2)), [(True, False)])
    for position, ((name, row), kind) in enumerate(product(ROWS.items(), EFFECTS)):
        studies = [Study(kind, regressor, unequal, **row) for unequal, regressor in variants]
        counts = [
            false_alarms(study, _seeds(4 * position + i, COHORTS))
            for i, study in enumerate(studies)
        ]
        _check_alarms(verdicts, f"{name}, {kind}", counts)


def shapes(verdicts):
    """Count false findings where the nuisance acts in other ways."""
    for position, (name, study) in enumerate(sized(SHAPES, {"step": SHAPES["step"]}).items()):
        _check_alarms(verdicts, name, [false_alarms(study, _seeds(100 + position, COHORTS))])


def _seeds(cell, count):
    """Return seeds that no other cell uses. Those below 10,000 tuned the test, and are left out."""
    return range(10_000 + 1000 * cell, 10_000 + 1000 * cell + count)


def _check_alarms(verdicts, name, counts):
    alarms, untested = zip(*counts, strict=True)
    note = f"{', '.join(map(str, alarms))}; {sum(untested)} untested"
    verdicts.check(f"{name}: findings in {COHORTS}", max(alarms), at_most=MOST_ALARMS, note=note)


def significant_regions(study, seed):
    """Run a whole study, and return the positions of its significant regions."""
    regions = cb.summarize(explained(study.cohort(seed), study.regressor)).regions
    return {int(name) - 1 for name in regions.region[regions.significant]}


def studies(verdicts):
    """Measure the false findings and the power of whole studies."""
    rows = sized(ROWS, {"motion": ROWS["motion"]})
    variants = sized(list(product((False, True), repeat=2)), [(False, False)])
    alarms = []
    for position, ((name, row), kind) in enumerate(product(rows.items(), EFFECTS)):
        runs = [
            (Study(kind, regressor, unequal, **row, people=150), seed)
            for i, (unequal, regressor) in enumerate(variants)
            for seed in _seeds(400 + 4 * position + i, STUDIES)
        ]
        alarms += [bool(significant_regions(study, seed)) for study, seed in runs]
        _check_power(verdicts, f"{name}, {kind}", runs, 150)
        if (name, kind) == ("length", "series"):  # short, slow scans hold few independent frames
            _check_power(verdicts, f"{name}, {kind}, 400 people", runs, 400)
    note = f"{sum(alarms)} of {len(alarms)}"
    verdicts.check("Null studies with a finding", np.mean(alarms), at_most=0.085, note=note)


def _check_power(verdicts, name, runs, people):
    findings = [
        significant_regions(replace(study, effect=EFFECTS[study.kind], people=people), seed)
        for study, seed in runs
    ]
    share = np.mean([len(regions & set(PLANTED)) / len(PLANTED) for regions in findings])
    n_false = sum(len(regions - set(PLANTED)) for regions in findings)
    note = f"in {len(runs)} studies, beside {n_false} false regions"
    verdicts.check(f"{name}: share found", share, at_least=0.9, note=note)


def abide(verdicts):
    """Count false findings on real scans, under random labels that go with site and motion."""
    require_data()
    cohort = cb.load(DATA / "abide/timeseries", DATA / "abide/participants.tsv", "diagnosis")
    sites = np.unique(cohort.sites, return_inverse=True)[1]
    log_fd = pd.Series(np.log([float(scan.info.get("mean_fd", "nan")) for scan in cohort]))
    motion = ((log_fd - log_fd.mean()) / log_fd.std()).fillna(0).to_numpy()
    alarms = {"default": 0, "site alone": 0}
    for seed in _seeds(300, COHORTS):
        rng = np.random.default_rng(seed)
        log_odds = rng.standard_normal(sites.max() + 1)[sites] + motion
        labels = np.where(rng.logistic(size=len(cohort)) < log_odds, "b", "a").tolist()
        relabelled = cohort.subset(replace(s, label=k) for s, k in zip(cohort, labels, strict=True))
        alarms["default"] += bool(differing(null_of(relabelled, seed=seed)))
        if seed % 20 == 0:
            alarms["site alone"] += bool(
                differing(null_of(relabelled, seed=seed, adjust=("site",)))
            )
    note = f"adjusted for site alone: {alarms['site alone']} of {COHORTS // 20}"
    name = f"ABIDE, random labels: findings in {COHORTS}"
    verdicts.check(name, alarms["default"], at_most=MOST_ALARMS, note=note)


PARTS = {part.__name__: part for part in (null, shapes, studies, abide)}


def main():
    verdicts = Verdicts()
    with quietly():
        for name in sys.argv[1:] or PARTS:
            PARTS[name](verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
