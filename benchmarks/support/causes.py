"""The studies with known causes, and how a result is scored on them."""

import argparse
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import counterbold as cb
from benchmarks.support.cases import abide
from benchmarks.support.timing import require_data, sized, timed
from counterbold.features.connectivity import connectivity, correlations, edges

CAUSES = (
    "one_of_three",
    "one_of_three_max",
    "exactly_one",
    "lag",
    "band_power",
    "changing_coupling",
    "burst",
)
PLANTED_IN_ABIDE = "abide"
SHAPE = sized({"people": 500, "regions": 32, "frames": 128}, {"people": 40, "regions": 10})
HELD_OUT = 0.2
REPORTED_SEEDS = sized([100, 101], [100])  # settings are chosen on seeds 0 to 9


@dataclass(frozen=True)
class Study:
    """Scans with known causes, split into those to fit and those to explain."""

    name: str
    seed: int
    train: cb.Cohort
    test: cb.Cohort
    truth: object

    def classifier(self, access="gradient"):
        """Give the exact model or, on real scans, logistic regression of the connections."""
        if self.name != PLANTED_IN_ABIDE:
            return self.truth.classifier(access)
        return logistic_regression(self.train, access)

    def with_fewer_scans(self, count):
        """Keep only the first scans to explain."""
        return replace(self, test=self.test[:count])


@cache
def _real_scans():
    require_data()
    cohort = abide("diagnosis")
    return cohort.subset(scan.in_memory() for scan in cohort)


def make_study(name, seed):
    """Simulate one of `CAUSES`, which may end in ":map" or ":matrix", or plant causes in ABIDE."""
    if name == PLANTED_IN_ABIDE:
        cohort, truth = cb.simulate("one_of_three", base=_real_scans(), seed=seed)
    else:
        effect, _, kind = name.partition(":")
        cohort, truth = cb.simulate(effect, **SHAPE, kind=kind or None, seed=seed)
    return Study(name, seed, *cohort.split(HELD_OUT, seed), truth)


def logistic_regression(train, access):
    """Fit scikit-learn's default to the correlations, and wrap it as `Truth.classifier` does."""
    features = np.stack([correlations(scan) for scan in train])
    fitted = LogisticRegression(max_iter=1000).fit(features, train.labels)
    weights, offset = torch.tensor(fitted.coef_[0]).float(), float(fitted.intercept_[0])

    def logit(x):
        return edges(connectivity(x)) @ weights + offset

    def score(x):
        return logit(torch.as_tensor(x).detach()).numpy()

    if access == "decisions":
        estimator = SimpleNamespace(predict=lambda x: (score(x) > 0).astype(int))
        return cb.Classifier(estimator, fitted.classes_)
    return cb.Classifier(logit if access == "gradient" else score, fitted.classes_, output="logits")


def figures(result, truth):
    """Sum up the scores of the scans that the model recognises, flipped or not."""
    table = cb.score(result, truth)
    recognised = table[table.label == table.predicted]
    return {
        "accuracy": len(recognised) / len(table),
        "flipped": (table.status == "flipped").mean(),
        "inside": recognised.inside.mean(),
        "inside_cases": recognised.query("label == 'case'").inside.mean(),
        "closed": recognised.closed.median(),
        "recovered": recognised.recovered.dropna().median(),
        "proximity": np.mean([e.size.proximity for e in result]),
    }


def anchored_figures(study, classifier):
    """Fit the default method and explain. A refusal counts as nothing flipped."""
    explainer = cb.explainer("anchored", seed=study.seed)
    try:
        result, seconds = timed(lambda: explainer.fit(study.train, classifier).explain(study.test))
    except cb.InputError as error:
        print(f"{study.name} was refused: {error}")
        return {"flipped": 0.0, "inside": 0.0, "closed": 0.0, "recovered": 0.0}
    return figures(result, study.truth) | {"seconds": seconds}


def parser_for(description, parts):
    """Start a command line on which parts, seeds and a number of scans can be chosen."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=list(parts), help=" ".join(parts))
    parser.add_argument("--seeds", nargs="+", type=int, default=REPORTED_SEEDS)
    parser.add_argument("--scans", type=int, help="explain at most so many")
    return parser


def show(table):
    """Print a table of figures."""
    print(table.to_string(float_format="{:.2f}".format, na_rep="–"), flush=True)
