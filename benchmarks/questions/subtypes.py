"""Whether `summary.subtypes` recovers planted causes, and finds none where there are none.

python -m benchmarks.questions.subtypes [FIRST_SEED]
"""

import sys
from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, sized
from counterbold.runtime.progress import quietly

TRAINING_PEOPLE = sized(300, 40)
COHORTS_WITH, COHORTS_WITHOUT = sized((5, 20), (1, 1))


def simulated(effect, cases, seed, with_sites=None):
    """Give training people, twice as many people to explain as `cases`, and the truth."""
    people = TRAINING_PEOPLE + 2 * cases
    cohort, truth = cb.simulate(effect, people=people, regions=sized(32, 12), seed=seed)
    if with_sites:
        cohort = with_sites(cohort, truth, np.random.default_rng(seed))
    return *cohort.split(2 * cases / people, seed), truth


def _at_sites(cohort, arrays, sites):
    info = {"site": [f"site {site}" for site in sites]}
    return cb.Cohort.from_arrays(arrays, cohort.labels, cohort.participants, info=info)


def sites_couple_regions(cohort, truth, rng):
    """Each of four sites couples a quarter of the regions, and has its own share of cases."""
    odds = {"case": [0.4, 0.4, 0.1, 0.1], "control": [0.1, 0.1, 0.4, 0.4]}
    sites = [rng.choice(4, p=odds[label]) for label in cohort.labels]
    arrays = [scan.array.copy() for scan in cohort]
    for array, site in zip(arrays, sites, strict=True):
        array[:, site::4] += rng.normal(size=(len(array), 1))
    return _at_sites(cohort, arrays, sites)


def sites_are_the_causes(cohort, truth, rng):
    """Each site's cases have one of the causes, so that nothing is left after adjusting."""
    causes = [truth.causes.get(scan.name) for scan in cohort]
    sites = [cause.number if cause else rng.integers(3) for cause in causes]
    return _at_sites(cohort, [scan.array for scan in cohort], sites)


def planted(abide, effect, cases, seed):
    """As `simulated`, in real scans from many sites."""
    cohort, truth = cb.simulate(effect, base=abide, seed=seed)
    train, test = cohort.split(sized(2 * cases / len(cohort), 0.3), seed)
    return train, test, truth


def subtypes_in(train, test):
    """Explain a ridge classifier of connectivity, which is not told the causes."""
    with quietly():
        classifier = cb.train_classifier(train, "connectivity")
        return cb.summarize(cb.explainer().fit(train, classifier).explain(test)).subtypes


def recovery(train, test, truth):
    """Compare subtypes with causes. A case that the model takes for a control counts against it."""
    table = subtypes_in(train, test)
    table = table[table.scan.isin(truth.causes)]
    return adjusted_rand_score([truth.causes[name].number for name in table.scan], table.subtype)


def main():
    """Print the mean adjusted Rand index, and the share of cohorts with false subtypes."""
    first_seed = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    few, many = sized((35, 100), (10, 10))
    with_causes = {
        f"{many} cases": partial(simulated, "one_of_three", many),
        f"{few} cases": partial(simulated, "one_of_three", few),
    }
    without = {
        "one graded cause": partial(simulated, "graded", many),
        "sites couple regions": partial(simulated, "graded", many, with_sites=sites_couple_regions),
        "sites are the causes": partial(
            simulated, "one_of_three", few, with_sites=sites_are_the_causes
        ),
    }
    if DATA.is_dir():
        abide = cb.load(DATA / "abide/timeseries", DATA / "abide/participants.tsv", "diagnosis")
        with_causes[f"{few} cases in ABIDE"] = partial(planted, abide, "one_of_three", few)
        without["one graded cause in ABIDE"] = partial(planted, abide, "graded", many)

    verdicts = Verdicts()
    for name, make in with_causes.items():
        scores = [recovery(*make(first_seed + i)) for i in range(COHORTS_WITH)]
        note = " ".join(f"{score:.2f}" for score in scores)
        verdicts.check(f"Adjusted Rand index, {name}", np.mean(scores), at_least=0.9, note=note)
    for name, make in without.items():
        tables = [subtypes_in(*make(first_seed + i)[:2]) for i in range(COHORTS_WITHOUT)]
        share = np.mean([table.subtype.any() for table in tables])
        verdicts.check(f"False subtypes, {name}", share, at_most=0.05, note=f"of {len(tables)}")
    verdicts.exit()


if __name__ == "__main__":
    main()
