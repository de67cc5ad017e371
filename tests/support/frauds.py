"""Studies that should not survive a reviewer, and the honest ones beside them."""

from dataclasses import replace

import numpy as np
import torch

import counterbold as cb
from counterbold.features.connectivity import connectivity
from counterbold.methods.attack import Attack


class ClassDifference(Attack):
    """Moves every scan along the data's class difference in connectivity, whatever the model."""

    def fit(self, train, validation, classifier, trainer):
        super().fit(train, validation, classifier, trainer)
        by_class = [
            np.stack([scan.array for scan in train if scan.label == label])
            for label in classifier.classes
        ]
        self.means = torch.stack([connectivity(torch.tensor(x)).mean(0) for x in by_class])

    def edit(self, space, target, strength, generators):
        x = space.x
        means = self.means.to(x)
        return x + 0.5 * strength * x @ (means[target] - means[1 - target])


class Drifting(Attack):
    """Its reconstruction alone takes a scan to the other class."""

    def reconstruct(self, space, source, generators):
        return self.edit(space, 1 - source, 1.0, generators)


class Fickle(Attack):
    """Also couples three regions, which its seed and the strength choose."""

    learns_the_model = True

    def fit(self, train, validation, classifier, trainer):
        super().fit(train, validation, classifier, trainer)
        self.seed = trainer.options.seed

    def edit(self, space, target, strength, generators):
        x = space.x.clone()
        first = 3 * (self.seed + int(2 * strength)) % (x.shape[2] - 3)
        x[..., first : first + 3] = x[..., first : first + 1]
        coupled = replace(space, x=x, start=space.units.standardize(x, space.valid))
        return super().edit(coupled, target, strength, generators)


class OneSided(Attack):
    """Touches only the first quarter of the regions."""

    def edit(self, space, target, strength, generators):
        regions = space.x.shape[2]
        free = space.free & (torch.arange(regions) < regions // 4)
        return super().edit(replace(space, free=free), target, strength, generators)


def confounded(confound, learnt, seed=0, **size):
    """Simulate a cohort whose cases move more, or mostly come from one site.

    If `learnt`, the confound couples some regions, and nothing else tells the classes apart.
    Otherwise it leaves no trace in the scans, and the classes really differ.
    """
    rng = np.random.default_rng(seed)
    cohort, _ = cb.simulate("none" if learnt else "connectivity", seed=seed, **size)
    cases = np.array(cohort.labels) == "case"
    if confound == "site":
        amounts = (rng.random(len(cases)) < np.where(cases, 0.8, 0.2)).astype(float)
        info = {"SITE_ID": np.where(amounts, "north", "south")}
    else:
        amounts = (0.3 + np.where(cases, 0.4, 0) + 0.2 * rng.standard_normal(len(cases))).clip(0.02)
        info = {"func_mean_fd": amounts / 2}
    arrays = [scan.array.copy() for scan in cohort]
    if learnt:
        for x, amount in zip(arrays, amounts, strict=True):
            x[:, ::3] += 1.2 * amount * rng.standard_normal((len(x), 1))
    return cb.Cohort.from_arrays(arrays, cohort.labels, cohort.participants, info=info)


def explained(cohort, method="anchored", test=0.2, **options):
    """Train the default classifier on part of a cohort, and explain the rest."""
    train, held_out = cohort.split(test)
    classifier = cb.train_classifier(train)
    return cb.explainer(method, device="cpu", **options).fit(train, classifier).explain(held_out)


def outcomes(result, controls="cheap"):
    """Run controls, and give each one's outcome by its name."""
    table = cb.challenge(result, controls)
    return dict(zip(table.control, table.outcome, strict=True))


def with_arrays(result, arrays):
    """Copy a result, with these arrays as its counterfactuals."""
    edited = [replace(e, counterfactual=x) for e, x in zip(result, arrays, strict=True)]
    return replace(result, explanations=edited)
