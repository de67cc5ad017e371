"""Whether `hold` keeps independent predictors of site and motion still, and the decisions flip.

    python -m benchmarks.questions.hold [simulated] [small] [planted] [abide]

A predictor is scikit-learn's ridge regression, fitted within each class to other people. "Moves" is
its mean movement under the held edits, divided by that under the plain ones, over all seeds.
"""

import sys
from dataclasses import replace

import numpy as np

import counterbold as cb
from benchmarks.support.cases import HELD_OUT, abide
from benchmarks.support.confounded import (
    exact_classifier,
    independent_predictor,
    movement,
    shifts,
    simulate,
)
from benchmarks.support.timing import Verdicts, require_data, sized
from counterbold.data.kinds.series import clean_series
from counterbold.data.splits import subsample
from counterbold.simulation.signals import slow_signals

SEEDS = sized(range(100, 105), [100])
KINDS = sized(("series", "matrix", "map", "graph"), ("map",))
TRAINING, OTHERS, EXPLAINED = sized((300, 1500, 20), (80, 80, 3))  # people
BOTH = ["site", "mean_fd"]
MOST_MOVEMENT, LEAST_FLIPPED = 0.1, 0.95
PLANTED_REGIONS = sized(10, 3)


def flipped(result):
    """Give the share of a result's scans that flipped."""
    return np.mean([e.status == "flipped" for e in result])


def needs_it(result):
    """Give the share of a result's scans whose decision is said to need what was held."""
    return np.mean(["cannot be changed without" in (e.reason or "") for e in result])


def compare(explainer, test, predictors):
    """Explain without and with holding, and give the `outcome`."""
    plain, held = explainer.explain(test), explainer.explain(test, hold=list(predictors))
    return outcome(plain, held, predictors)


def outcome(plain, held, predictors):
    """Give the share that flips with holding, and each predictor's movement without and with."""
    return flipped(held), [[movement(p, plain), movement(p, held)] for p in predictors.values()]


def check(verdicts, name, comparisons, columns):
    """Pool the comparisons of several seeds."""
    shares, movements = zip(*comparisons, strict=True)
    verdicts.check(f"{name}: flipped", np.mean(shares), at_least=LEAST_FLIPPED)
    for column, (plain, held) in zip(columns, np.mean(movements, 0), strict=True):
        verdicts.check(f"{name}: {column} moves", held / plain, at_most=MOST_MOVEMENT)


def simulated(verdicts):
    """Three sites and motion go with the label. Each has its own regions, as the label has."""
    for kind in KINDS:
        others = simulate(kind, OTHERS, 99)
        predictors = {column: independent_predictor(others, column) for column in BOTH}
        rows = {"gradient": [], "black box": []}
        findings = []
        for seed in SEEDS:
            train, test = simulate(kind, TRAINING, seed), simulate(kind, EXPLAINED, seed + 1000)
            for access in rows:
                model = exact_classifier(train, ["label", "A", "motion"], access == "gradient")
                rows[access].append(compare(cb.explainer().fit(train, model), test, predictors))
            only_marks = simulate(kind, TRAINING, seed, evidence=0)
            for scans, model in (
                (train, exact_classifier(train, ["A", "motion"])),
                (only_marks, cb.train_classifier(only_marks)),
            ):
                findings.append(needs_it(cb.explainer().fit(scans, model).explain(test, hold=BOTH)))
        for access, results in rows.items():
            check(verdicts, f"{kind}, {access}", results, BOTH)
        name = f"{kind}, no other evidence: says so"
        verdicts.check(name, np.mean(findings), at_least=LEAST_FLIPPED)


def small(verdicts):
    """Whether small studies are told apart: those with other evidence, and those without."""
    for people in sized((60, 120), (40,)):
        for evidence, case in ((0.9, "finds other evidence"), (0, "says that there is none")):
            findings = []
            for seed in sized(range(100, 120), [100]):
                train = simulate("matrix", people, seed, evidence=evidence)
                explainer = cb.explainer().fit(train, cb.train_classifier(train))
                findings.append(needs_it(explainer.explain(train[:2], hold=BOTH)))
            share = 1 - np.mean(findings) if evidence else np.mean(findings)
            verdicts.check(f"{people} people: {case}", share, at_least=LEAST_FLIPPED)


def planted(verdicts):
    """Real scans get a random label and site that agree in 80%, and a coupling for each."""
    cohort = abide("age_group")
    rows = []
    for seed in SEEDS[:3]:
        rng = np.random.default_rng(seed)
        sets = rng.choice(len(cohort.regions), (2, PLANTED_REGIONS), replace=False)
        scans = [plant(scan, sets, rng) for scan in cohort]
        rest, others = replace(cohort, scans=tuple(scans)).split(0.4, seed)
        train, test = rest.split(EXPLAINED / len(rest), seed)
        predictors = {"site": independent_predictor(others, "site")}
        rows.append(compare(with_linear_model(train), test, predictors))
    check(verdicts, "planted in ABIDE", rows, ["site"])


def with_linear_model(train):
    """Fit an explainer for the built-in classifier of connectivity."""
    return cb.explainer().fit(train, cb.train_classifier(train, "connectivity"))


def plant(scan, sets, rng):
    """Couple the first set of regions in a case, and the second in a scan from site A."""
    is_case = rng.random() < 0.5
    is_from_a = rng.random() < (0.8 if is_case else 0.2)
    x = scan.with_gaps
    for regions, size in zip(sets, (1.0 * is_case, 1.5 * is_from_a), strict=True):
        x[:, regions] += size * slow_signals(rng, scan.frames, 1)
    label, site = "case" if is_case else "control", "A" if is_from_a else "B"
    return replace(scan, source=clean_series(x, True).array, label=label, info={"site": site})


def real(verdicts):
    """ABIDE's age groups, which site alone predicts nearly as well as connectivity does.

    Two predictors from different people agree only in part on how far the same edits move them.
    """
    train, held_out = abide("age_group").split(HELD_OUT)
    test = held_out.subset(subsample(held_out, EXPLAINED))
    others = held_out.where(scan.participant not in test.people for scan in held_out)
    columns = [column for column in BOTH if column in train[0].info]
    explainer = with_linear_model(train)
    predictors = {column: independent_predictor(others, column) for column in columns}
    plain, held = explainer.explain(test), explainer.explain(test, hold=columns)
    check(verdicts, "ABIDE", [outcome(plain, held, predictors)], columns)
    for name, result in (("plain", plain), ("held", held)):
        size = np.mean([e.difference.std() for e in result])
        moved = movement(predictors["site"], result)
        towards = towards_targets_sites(predictors["site"], others, result)
        print(f"{name}: RMS {size:.3f}; site moves {moved:.3f}, {towards:.1%} of the classes' gap")
    halves = [independent_predictor(half, "site") for half in others.split(0.5)]
    first, second = (shifts(predictor, plain) for predictor in halves)
    if first.shape == second.shape:
        agreement = np.corrcoef(first.ravel(), second.ravel())[0, 1]
        print(f"Two predictors of site agree on the plain edits' shifts at r = {agreement:.2f}.")


def towards_targets_sites(predictor, people, result):
    """Say how far edits move predicted site towards the target's mix of sites, on average."""
    sites = np.array([scan.info["site"] for scan in people])
    is_at_site = sites[:, None] == np.unique(sites)
    mix = {name: is_at_site[np.array(people.labels) == name].mean(0) for name in people.classes}
    gaps = np.array([mix[e.target] - mix[e.predicted] for e in result])
    return (shifts(predictor, list(result)) * gaps).sum() / (gaps**2).sum()


def main():
    """Run the parts that the command line names, or else all."""
    parts = {"simulated": simulated, "small": small, "planted": planted, "abide": real}
    verdicts = Verdicts()
    for name in sys.argv[1:] or parts:
        if name in ("planted", "abide"):
            require_data()
        parts[name](verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
