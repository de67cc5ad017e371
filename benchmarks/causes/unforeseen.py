"""The default method on causes beyond the seven of `cb.simulate`, as a test of its generality.

    python -m benchmarks.causes.unforeseen [--only CAUSE...] [--access HOW...] [--seeds N...]

Each case is a control with a cause added, and each model reads exactly that kind of cause. `inside`
and `recovered` are of the recognised cases, whose target is "control". `closed` is of the model's
own output. `rival` is `inside` for the model's gradient.
"""

import numpy as np
import pandas as pd
import torch

import counterbold as cb
from benchmarks.support.causes import HELD_OUT, parser_for, show
from benchmarks.support.timing import Verdicts, timed
from benchmarks.support.unforeseen import CAUSES, PEOPLE
from counterbold.features.connectivity import connectivity
from counterbold.runtime.progress import quietly


class Study:
    """One cause in a cohort, with the exact model and the truth of each case."""

    def __init__(self, name, seed):
        self.seed = seed
        self.cause = CAUSES[name](np.random.default_rng(seed))
        controls = self.cause.controls()
        scans = [
            self.cause.plant(x) if i % 2 else (x, "control", None) for i, x in enumerate(controls)
        ]
        arrays, labels, masks = zip(*scans, strict=True)
        cohort = cb.Cohort.from_arrays(arrays, labels, range(PEOPLE), kind=self.cause.kind)
        self.masks = dict(zip(cohort.participants, masks, strict=True))
        self.controls = dict(zip(cohort.participants, controls, strict=True))
        self.train, self.test = cohort.split(HELD_OUT, seed)
        x, labels = (
            torch.tensor(np.stack([s.array for s in self.train])),
            np.array(self.train.labels),
        )
        self.function, self.classes = self.cause.model(x, labels)
        margins = self.margin(x)
        self.medians = {name: float(margins[labels == name].median()) for name in set(labels)}

    def margin(self, x):
        """How far the model is from "control"."""
        output = self.function(x)
        return output if output.ndim == 1 else output[:, 1:].amax(1) - output[:, 0]

    def explain(self, access):
        def without_gradient(x):
            return self.function(torch.as_tensor(x).detach()).numpy()

        function = self.function if access == "gradient" else without_gradient
        explainer = cb.explainer("anchored", seed=self.seed)
        cases = self.test.where(label != "control" for label in self.test.labels)
        if self.classes is None:
            explainer.fit(self.train, cb.Regressor(function))
            return explainer.explain(cases, target=self.medians["control"], tolerance=0.5)
        explainer.fit(self.train, cb.Classifier(function, self.classes, output="logits"))
        return explainer.explain(cases, target="control")

    def scores(self, e):
        original, edited = (torch.tensor(x)[None] for x in (e.original, e.counterfactual))
        start, goal = self.medians[e.label], self.medians["control"]
        row = {"flipped": e.status == "flipped"}
        row["closed"] = (float(self.margin(edited)) - start) / (goal - start)
        is_cause = self.masks[e.participant]
        if is_cause is None:
            return row
        (gradient,) = torch.autograd.grad(self.margin(original.requires_grad_()).sum(), original)
        for name, edit in (("inside", e.difference), ("rival", gradient[0].numpy())):
            row[name] = np.square(edit[is_cause]).sum() / max(np.square(edit).sum(), 1e-20)
        scans = original.detach(), edited, torch.tensor(self.controls[e.participant])[None].float()
        before, after, true = map(connectivity, scans) if self.cause.is_coupling else scans
        row["recovered"] = float(1 - (after - true).square().sum() / (before - true).square().sum())
        return row

    def figures(self, access):
        result, seconds = timed(lambda: self.explain(access))
        table = pd.DataFrame(self.scores(e) for e in result if e.status != "already_target")
        table = table.reindex(columns=["flipped", "inside", "rival", "closed", "recovered"])
        means, medians = table.iloc[:, :3].mean(), table.iloc[:, 3:].median()
        return {"recognised": len(table) / len(result), **means, **medians, "seconds": seconds}


def rows_of(name, options):
    """Yield one cause's figures, for each seed and each access to the model."""
    for seed in options.seeds:
        study = Study(name, seed)
        study.test = study.test[: options.scans]
        for access in options.access:
            yield {"cause": name, "access": access} | study.figures(access)


def main():
    parser = parser_for(__doc__, CAUSES)
    accesses = ["gradient", "scores"]
    parser.add_argument("--access", nargs="+", default=accesses, choices=accesses)
    options = parser.parse_args()
    verdicts = Verdicts()
    with quietly():
        table = pd.DataFrame(row for name in options.only for row in rows_of(name, options))
    means = table.groupby(["cause", "access"], sort=False).mean()
    show(means)
    verdicts.check("Flipped, worst", means.flipped.min(), at_least=0.99)
    verdicts.check("Inside, mean over the causes", means.inside.mean(), at_least=0.9)
    verdicts.exit()


if __name__ == "__main__":
    main()
