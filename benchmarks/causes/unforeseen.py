"""The default method on causes that it was not designed on, as a test of its generality.

    python -m benchmarks.causes.unforeseen [--only CAUSE...] [--access HOW...] [--seeds N...]

Each case is a control with a cause added, and each model reads exactly that kind of cause. `inside`
and `recovered` are of the recognised cases, whose target is "control". `closed` is of the model's
own output. `rival` is `inside` for the model's gradient.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

import counterbold as cb
from benchmarks.support.causes import HELD_OUT, parser_for, show
from benchmarks.support.timing import Verdicts, sized, timed
from counterbold.data.kinds.series import Series
from counterbold.features.connectivity import connectivity, edges
from counterbold.runtime.progress import quietly
from counterbold.simulation.evidence import BandPower, Burst, Coupling
from counterbold.simulation.signals import bold_noise, slow_signals, state_noise

PEOPLE, FRAMES, REGIONS = sized(500, 40), 128, 32
IMAGE = (24, 32)
SIZE = 1.2


def standardized(x):
    return (x - x.mean(0)) / x.std(0)


def coupling(x, regions):
    return Coupling().read(x, Series(), regions)


@dataclass
class OneOfSeveral:
    """Each case has one of several sets coupled, and the model adds up their couplings."""

    rng: np.random.Generator
    n_sets = 3
    set_size = 6
    kind = "series"
    is_coupling = True  # whether `recovered` is of the correlations, and not of the values

    def __post_init__(self):
        order = self.rng.permutation(REGIONS)[: self.n_sets * self.set_size]
        self.sets = list(order.reshape(self.n_sets, -1))

    def controls(self):
        return [standardized(x) for x in bold_noise(self.rng, PEOPLE, FRAMES, REGIONS)]

    def signal(self, count):
        return SIZE * slow_signals(self.rng, FRAMES, 1)

    def draw_regions(self):
        return self.sets[self.rng.integers(self.n_sets)]

    def plant(self, x):
        """Make a case of a control. Return it, its label, and the mask of its cause."""
        regions = self.draw_regions()
        return self.added(x, regions, self.signal(len(regions)))

    def added(self, x, regions, signal, label="case"):
        case, is_cause = x.copy(), np.zeros(x.shape, bool)
        case[:, regions] += signal
        is_cause[:, regions] = True
        return standardized(case), label, is_cause

    def read_set(self, x, regions):
        return coupling(x, regions)

    def read_sets(self, x):
        return torch.stack([self.read_set(x, regions) for regions in self.sets], 1)

    def read(self, x):
        return self.read_sets(x).sum(1)

    def model(self, x, labels):
        """Build a function of a batch, with its outputs' names, from the training scans."""
        statistic = self.read(x)
        low, high = (statistic[labels == name].median() for name in ("control", "case"))
        return lambda x: 8 * (self.read(x) - (low + high) / 2) / (high - low), ["control", "case"]


class ByMaximum(OneOfSeveral):
    def read(self, x):
        return self.read_sets(x).amax(1)


class HeavyTails(OneOfSeveral):
    """Each region of one set has spikes of its own. The model reads the kurtosis."""

    is_coupling = False

    def signal(self, count):
        return self.rng.choice([-6, 0, 6], (FRAMES, count), p=[0.01, 0.98, 0.01])

    def read_set(self, x, regions):
        return x[..., regions].pow(4).mean((1, 2)).log()


class Quadratic(OneOfSeveral):
    """Half of one set follows the square of the other half's signal, which no correlation shows."""

    is_coupling = False

    def signal(self, count):
        source = slow_signals(self.rng, FRAMES, 1)
        return SIZE * np.where(np.arange(count) < count // 2, source, standardized(source**2))

    def read_set(self, x, regions):
        first, second = (x[..., half].mean(2) for half in np.split(regions, 2))
        return (first.square() * second).mean(1)


class Envelope(OneOfSeveral):
    """One set's regions grow loud and quiet together. The model reads their squares' coupling."""

    is_coupling = False

    def plant(self, x):
        regions = self.draw_regions()
        gain = np.exp(0.8 * slow_signals(self.rng, FRAMES, 1))
        return self.added(x, regions, (gain - 1) * x[:, regions])

    def read_set(self, x, regions):
        return coupling((x.square() + 0.01).sqrt(), regions)


class PrivateSet(OneOfSeveral):
    """Any six regions are coupled. The model adds up the unusually strong connections."""

    def controls(self):
        controls = super().controls()
        self.usual = edges(connectivity(torch.tensor(np.stack(controls)).float())).mean(0)
        return controls

    def draw_regions(self):
        return self.rng.choice(REGIONS, self.set_size, replace=False)

    def signal(self, count):
        return 1.5 * super().signal(count)

    def read(self, x):
        excess = edges(connectivity(x)) - self.usual
        return F.softplus(excess - 0.5, beta=20).sum(1).log()


class MixedKinds(OneOfSeveral):
    """A case has a coupling, or power in a band, or a burst, each in a set of its own."""

    is_coupling = False
    evidence = (Coupling(), BandPower(), Burst())
    levels = ((0.25, 0.7), (0.05, 0.6), (1.9, 3.2))  # of each measure, without and with its cause

    def plant(self, x):
        number = self.rng.integers(self.n_sets)
        signal = self.evidence[number].present(self.rng, FRAMES, self.set_size)
        return self.added(x, self.sets[number], SIZE * signal.values)

    def read(self, x):
        causes = zip(self.evidence, self.sets, self.levels, strict=True)
        shares = [(e.read(x, Series(), s) - low) / (high - low) for e, s, (low, high) in causes]
        return torch.stack(shares).sum(0)


class Weak(OneOfSeveral):
    """The signal is so weak that cases and controls overlap."""

    def signal(self, count):
        return 0.55 * super().signal(count)


class Rare(OneOfSeveral):
    """One cause is in 6% of the cases and another in 14%. Only those two are scored."""

    def plant(self, x):
        number = self.rng.choice(3, p=[0.8, 0.14, 0.06])
        case, label, is_cause = self.added(x, self.sets[number], self.signal(self.set_size))
        return case, label, is_cause if number else None


class OneOfEight(ByMaximum):
    """Eight sets of four regions cover the brain."""

    n_sets, set_size = 8, 4

    def signal(self, count):
        return 1.3 * super().signal(count)


class OverlappingSets(OneOfSeveral):
    """All three sets have the same three regions, beside five of their own."""

    def __post_init__(self):
        order = self.rng.permutation(REGIONS)
        self.sets = [np.concatenate([order[:3], rest]) for rest in order[3:18].reshape(3, 5)]


class TwoAtOnce(OneOfSeveral):
    """Each case has two of four sets coupled, by separate signals."""

    n_sets = 4

    def plant(self, x):
        first, second = self.rng.choice(self.n_sets, 2, replace=False)
        signals = slow_signals(self.rng, FRAMES, 2).repeat(self.set_size, 1)
        return self.added(x, np.concatenate([self.sets[first], self.sets[second]]), SIZE * signals)


class Opposed(OneOfSeveral):
    """One half of a set goes up when the other goes down."""

    def signal(self, count):
        return super().signal(count) * np.where(np.arange(count) < count // 2, 1, -1)

    def read_set(self, x, regions):
        first, second = np.split(regions, 2)
        return -connectivity(x)[:, first[:, None], second].mean((1, 2))


class Disconnected(OneOfSeveral):
    """Controls have all three sets coupled, and in a case one is drowned in separate signals."""

    def controls(self):
        controls = super().controls()
        for x in controls:
            for regions in self.sets:
                x[:, regions] += super().signal(1)
        return [standardized(x) for x in controls]

    def signal(self, count):
        return 1.5 * slow_signals(self.rng, FRAMES, count)


class InStates(OneOfSeveral):
    """The noise jumps between co-activation patterns."""

    def controls(self):
        return [standardized(x) for x in state_noise(self.rng, PEOPLE, FRAMES, REGIONS)]


class ThreeClasses(OneOfSeveral):
    """There are two illnesses, and each has two causes."""

    n_sets = 4

    def plant(self, x):
        number = self.rng.integers(self.n_sets)
        return self.added(x, self.sets[number], self.signal(1), f"illness {number // 2}")

    def model(self, x, labels):
        usual = self.read_sets(x[labels == "control"]).mean(0)

        def logits(x):
            by_illness = (self.read_sets(x) - usual).unflatten(1, (2, 2)).sum(2)
            return F.pad(18 * (by_illness - 0.22), (1, 0))

        return logits, ["control", "illness 0", "illness 1"]


class Severity(OneOfSeveral):
    """A regressor predicts a graded cause. Cases are edited to the controls' median."""

    def signal(self, count):
        return self.rng.uniform(0.7, 1.5) * super().signal(count)

    def model(self, x, labels):
        return super().model(x, labels)[0], None


class BlobInThreePlaces(OneOfSeveral):
    """Images of smooth noise, with a raised disc in one of three places."""

    kind = "map"
    is_coupling = False
    centres = ((6, 6), (17, 14), (8, 25))

    def controls(self):
        cohort, _ = cb.simulate("blob", people=PEOPLE, shape=IMAGE, size=0, seed=self.rng)
        return [scan.array for scan in cohort]

    def disc(self, centre):
        return np.linalg.norm(np.moveaxis(np.indices(IMAGE), 0, 2) - centre, axis=2) <= 3.5

    def draw_centre(self):
        return self.centres[self.rng.integers(3)]

    def plant(self, x):
        is_cause = self.disc(self.draw_centre())
        return x + 3 * is_cause, "case", is_cause

    def read(self, x):
        return sum(x[:, self.disc(centre)].mean(1) for centre in self.centres)


class BlobAnywhere(BlobInThreePlaces):
    """The disc may lie anywhere. The model reads the soft peak of the smoothed image."""

    def draw_centre(self):
        return self.rng.integers(4, np.array(IMAGE) - 4)

    def read(self, x):
        return (4 * F.avg_pool2d(x[:, None], 5, stride=1)).flatten(1).logsumexp(1)


CAUSES = {
    "heavy_tails": HeavyTails,
    "quadratic": Quadratic,
    "envelope": Envelope,
    "private_set": PrivateSet,
    "mixed_kinds": MixedKinds,
    "weak": Weak,
    "rare": Rare,
    "one_of_eight": OneOfEight,
    "overlapping_sets": OverlappingSets,
    "two_at_once": TwoAtOnce,
    "opposed": Opposed,
    "disconnected": Disconnected,
    "in_states": InStates,
    "three_classes": ThreeClasses,
    "severity": Severity,
    "blob_in_three_places": BlobInThreePlaces,
    "blob_anywhere": BlobAnywhere,
}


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
