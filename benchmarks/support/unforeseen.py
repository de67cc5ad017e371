"""Causes beyond those of `simulate`: how each is planted, and the model that reads it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

import counterbold as cb
from benchmarks.support.timing import sized
from counterbold.data.kinds.series import Series
from counterbold.features.connectivity import connectivity, edges
from counterbold.simulation.evidence import BandPower, Burst, Coupling
from counterbold.simulation.signals import bold_noise, slow_signals, state_noise, task_response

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


class SlowLead(OneOfSeveral):
    """Half of one set leads the other by five frames, beyond what correlations show."""

    is_coupling = False

    def signal(self, count):
        source = slow_signals(self.rng, FRAMES + 5, 1)
        return SIZE * np.where(np.arange(count) < count // 2, source[5:], source[:-5])

    def read_set(self, x, regions):
        first, second = (x[..., half].mean(2) for half in np.split(regions, 2))
        return (first[:, :-5] * second[:, 5:]).mean(1)


class OneOfThreeTones(OneOfSeveral):
    """The same regions oscillate at one of three frequencies, each in a phase of its own."""

    is_coupling = False
    n_sets = 1
    cycles = (19, 33, 50)  # in a scan

    def signal(self, count):
        angles = 2 * np.pi * self.rng.choice(self.cycles) * np.arange(FRAMES)[:, None] / FRAMES
        return np.cos(angles + self.rng.uniform(0, 2 * np.pi, count))

    def read_set(self, x, regions):
        spectrum = torch.fft.rfft(x[..., regions], dim=1)[:, list(self.cycles)] / FRAMES
        return torch.view_as_real(spectrum).square().sum((1, 3)).mean(1)


class OneOfThreePeriods(OneOfSeveral):
    """The same regions are coupled in the first, the middle or the last third of the scan."""

    is_coupling = False
    n_sets = 1

    def plant(self, x):
        is_during = np.arange(FRAMES)[:, None] * 3 // FRAMES == self.rng.integers(3)
        case, label, is_cause = self.added(x, self.sets[0], 1.5 * self.signal(1) * is_during)
        return case, label, is_cause & is_during

    def read(self, x):
        thirds = x.tensor_split(3, 1)
        return torch.stack([coupling(third, self.sets[0]) for third in thirds]).amax(0)


class Hub(OneOfSeveral):
    """One of three regions takes on the signals of five others, which stay as they are."""

    def plant(self, x):
        hub, *others = self.draw_regions()
        case, label, is_cause = self.added(x, [hub], x[:, others].sum(1, keepdims=True))
        is_cause[:, others] = True
        return case, label, is_cause

    def read_set(self, x, regions):
        return connectivity(x[..., regions])[:, 0, 1:].mean(1)


class OneOfThreeResponses(OneOfSeveral):
    """One of three sets follows a task."""

    is_coupling = False
    task = task_response(FRAMES)[:, None]

    def signal(self, count):
        return 0.8 * self.task

    def read_set(self, x, regions):
        return (x[..., regions] * torch.tensor(self.task).to(x)).mean((1, 2))


class Dips(OneOfSeveral):
    """One of three sets falls together, one to three times, for five frames."""

    is_coupling = False

    def plant(self, x):
        signal = np.zeros((FRAMES, 1))
        for start in self.rng.integers(FRAMES - 5, size=self.rng.integers(1, 4)):
            signal[start : start + 5] = -3.5
        case, label, is_cause = self.added(x, self.draw_regions(), signal)
        return case, label, is_cause & (signal != 0)

    def read(self, x):
        means = torch.cat([x[..., regions].mean(2) for regions in self.sets], 1)
        return (-4 * means).logsumexp(1)


class WithDecoy(OneOfSeveral):
    """Every case also has a fourth set coupled, more strongly, which the model does not read."""

    n_sets = 4

    def __post_init__(self):
        super().__post_init__()
        *self.sets, self.decoy = self.sets
        self.n_sets = 3

    def plant(self, x):
        x[:, self.decoy] += 1.5 * self.signal(1)  # in the true counterfactual too
        x[:] = standardized(x)
        return super().plant(x)


class Unequal(OneOfSeveral):
    """The sets have three, six and twelve regions, whose loadings differ threefold."""

    def __post_init__(self):
        self.sets = np.split(self.rng.permutation(REGIONS)[:21], [3, 9])

    def signal(self, count):
        return super().signal(count) * np.linspace(0.55, 1.65, count)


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
    "slow_lead": SlowLead,
    "three_tones": OneOfThreeTones,
    "three_periods": OneOfThreePeriods,
    "hub": Hub,
    "three_responses": OneOfThreeResponses,
    "dips": Dips,
    "with_decoy": WithDecoy,
    "unequal": Unequal,
    "blob_in_three_places": BlobInThreePlaces,
    "blob_anywhere": BlobAnywhere,
}
