"""Twin tests: two kinds of evidence tell the classes apart, and a classifier uses only one.

An explanation should shift the unused evidence by at most a fifth as much as the used.
"""

from types import SimpleNamespace

import numpy as np
import torch

import counterbold as cb
from counterbold.features.connectivity import connectivity
from counterbold.simulation.signals import slow_signals, task_response
from counterbold.simulation.truth import CLASSES

FRAMES, REGIONS = 96, 30
TASK = task_response(FRAMES)[:, None]


class Activation:
    """A task response, up in cases and down in controls."""

    def __init__(self, regions, task=TASK):
        self.regions = regions
        self.task = task

    def plant(self, x, is_case, rng):
        x[:, self.regions] += (0.4 if is_case else -0.4) * self.task

    def __call__(self, x):
        return (x[..., self.regions] * torch.tensor(self.task).to(x)).mean((1, 2))


class Coupling:
    """In cases, each group of regions shares a signal during `frames`."""

    def __init__(self, groups, frames=slice(None)):
        self.groups = groups
        self.frames = frames

    def plant(self, x, is_case, rng):
        for group in self.groups:
            signal = slow_signals(rng, FRAMES, len(group))
            x[self.frames, group] += 1.2 * (signal[:, :1] if is_case else signal)[self.frames]

    def __call__(self, x):
        pairs = np.array([(a, b) for group in self.groups for a in group for b in group if a < b])
        return connectivity(x[:, self.frames])[:, pairs[:, 0], pairs[:, 1]].mean(1)


class Connections:
    """The mean of some connections. In cases, each group shares a signal of the given SD."""

    def __init__(self, pairs, groups=(), size=0.0):
        self.first, self.second = np.array(pairs).T
        self.groups = groups
        self.size = size

    def plant(self, x, is_case, rng):
        for group in self.groups:
            signal = slow_signals(rng, FRAMES, len(group))
            x[:, group] += self.size * (signal[:, :1] if is_case else signal)

    def __call__(self, x):
        return connectivity(x)[:, self.first, self.second].mean(1)


class Level:
    """A weighted sum of two sets' means in a map. In cases, the first set is raised by `rise`."""

    kind = "map"

    def __init__(self, second_weight, rise=0.0):
        self.second_weight = second_weight
        self.rise = rise

    def plant(self, x, is_case, rng):
        if is_case:
            x[A] += self.rise

    def __call__(self, x):
        return x[:, A].mean(1) + self.second_weight * x[:, B].mean(1)


class Lead:
    """The first regions lead the second by two frames in cases, and trail them in controls."""

    def __init__(self, first, second):
        self.first, self.second = first, second

    def plant(self, x, is_case, rng):
        signal = slow_signals(rng, FRAMES + 2, 1)
        x[:, self.first] += signal[2:] if is_case else signal[:-2]
        x[:, self.second] += signal[:-2] if is_case else signal[2:]

    def __call__(self, x):
        first, second = x[..., self.first].mean(2), x[..., self.second].mean(2)
        return (first[:, :-2] * second[:, 2:] - second[:, :-2] * first[:, 2:]).mean(1)


class Band:
    """In cases, each region has more power between two frequencies, in cycles a frame."""

    def __init__(self, regions, low, high):
        frequencies = np.fft.rfftfreq(FRAMES)
        self.regions = regions
        self.bins = np.flatnonzero((low <= frequencies) & (frequencies <= high))

    def plant(self, x, is_case, rng):
        if is_case:
            phases = rng.uniform(0, 2 * np.pi, (len(self.bins), len(self.regions)))
            angles = 2 * np.pi * np.outer(np.arange(FRAMES), self.bins) / FRAMES
            waves = np.cos(angles[..., None] + phases).sum(1)
            x[:, self.regions] += 0.6 * waves / waves.std(0)

    def __call__(self, x):
        spectrum = torch.fft.rfft(x[..., self.regions], dim=1)[:, self.bins] / FRAMES
        return torch.view_as_real(spectrum).square().sum((1, 3)).mean(1)


A, B = [1, 6, 11, 16, 21, 26], [3, 8, 13, 18, 23, 28]
RING = sorted(A + B)
TWINS = {
    "regions": (Coupling([A]), Coupling([B])),
    "halves": (Coupling([A], slice(0, 48)), Coupling([A], slice(48, None))),
    "connections": (
        Coupling([RING[i : i + 2] for i in range(0, 12, 2)]),
        Coupling([[RING[i], RING[(i + 1) % 12]] for i in range(1, 12, 2)]),
    ),
    "regions, activation": (Activation(A), Activation(B)),
    "time courses": (Activation(A), Activation(A, np.roll(TASK, 6))),
    "families": (Activation(A), Coupling([A])),
}

# The sets are small and their signal weak, or no valid matrix could have the cases' connections
# between the sets beside the controls' connections within them.
LEFT, RIGHT = [1, 11, 21], [6, 16, 26]
BETWEEN = [(a, b) for a in LEFT for b in RIGHT]
WITHIN = [(a, b) for side in (LEFT, RIGHT) for a in side for b in side if a < b]
# Both kinds of evidence lie in the same regions. Some come from one signal, so that `learnt` cannot
# be taught to use only one of them.
OVERLAPPING_TWINS = {
    "between and within, one signal": (
        Connections(BETWEEN, [LEFT + RIGHT], 0.55),
        Connections(WITHIN),
    ),
    "between and within, separate signals": (
        Connections(BETWEEN, [LEFT + RIGHT], 0.7),
        Connections(WITHIN, [LEFT, RIGHT], 0.9),
    ),
    "contrast and level": (Level(-1, rise=4.0), Level(1)),
    "lags": (Lead(RING[::2], RING[1::2]), Lead(RING[:6], RING[6:])),
    "bands": (Band(A, 0.12, 0.2), Band(A, 0.3, 0.38)),
}
ALL_TWINS = TWINS | OVERLAPPING_TWINS


def cohort_with(used, unused, seed, people=240, unused_follows_class=True):
    """Simulate a cohort with both kinds of evidence planted in it."""
    rng = np.random.default_rng(seed)
    kind = getattr(used, "kind", "series")
    shape = {"people": people, "regions": REGIONS, "frames": FRAMES}
    base, _ = cb.simulate("none", **shape, kind=kind, seed=seed)
    arrays = [scan.array.astype(float) for scan in base]
    for x, label in zip(arrays, base.labels, strict=True):
        is_case = label == "case"
        used.plant(x, is_case, rng)
        unused.plant(x, is_case if unused_follows_class else rng.random() < 0.5, rng)
    return cb.Cohort.from_arrays(arrays, base.labels, kind=kind)


def stacked(arrays):
    return torch.tensor(np.stack(list(arrays)))


def class_means(evidence, cohort):
    return [
        float(evidence(stacked(s.array for s in cohort if s.label == c)).mean()) for c in CLASSES
    ]


def exact(used, unused, train, seed):
    """Build a classifier that thresholds the used evidence midway between the classes."""
    low, high = class_means(used, train)
    return cb.Classifier(lambda x: 8 * (used(x) - (low + high) / 2) / (high - low), CLASSES)


def without_gradient(used, unused, train, seed):
    model = exact(used, unused, train, seed).model
    return cb.Classifier(lambda x: model(x).numpy(), CLASSES)


class Learner(torch.nn.Module):
    """Sees the whole pattern, and every connection in each half of the scan."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Sequential(
            torch.nn.Linear(FRAMES * REGIONS + 2 * REGIONS**2, 16),
            torch.nn.Tanh(),
            torch.nn.Linear(16, 1),
        )

    def forward(self, x):
        halves = connectivity(x.unflatten(1, (2, -1))) - torch.eye(REGIONS)
        return self.head(torch.cat([0.1 * x.flatten(1), halves.flatten(1)], 1))


def learnt(used, unused, train, seed):
    """Train a network on a cohort where the unused evidence says nothing about the class."""
    cohort = cohort_with(used, unused, seed + 1000, people=1200, unused_follows_class=False)
    x = stacked(scan.array for scan in cohort)
    y = torch.tensor([scan.label == "case" for scan in cohort]).float()
    torch.manual_seed(seed)
    model = Learner()
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, weight_decay=0.01)
    for batch in torch.randint(len(x), (250, 64)):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            model(x[batch])[:, 0], y[batch]
        ).backward()
        optimizer.step()
    return cb.Classifier(model, CLASSES)


def decisions_only(used, unused, train, seed):
    model = exact(used, unused, train, seed).model
    estimator = SimpleNamespace(predict=lambda x: (model(torch.tensor(x)) > 0).long().numpy())
    return cb.Classifier(estimator, CLASSES)


CLASSIFIERS = {
    "decisions only": decisions_only,
    "exact": exact,
    "learnt": learnt,
    "no gradient": without_gradient,
}


def twin_ratio(twin, side, build, seed=0, method="anchored", people=240):
    """Return how far edits shift the unused evidence relative to the used, and the flip rate.

    Each shift is a share of that evidence's gap between the classes.
    side: which of the twin's two kinds is used. build: one of `CLASSIFIERS`.
    """
    used, unused = ALL_TWINS[twin][side], ALL_TWINS[twin][1 - side]
    train, test = cohort_with(used, unused, seed, people).split(0.25)
    classifier = build(used, unused, train, seed)
    result = cb.explainer(method, seed=seed, device="cpu").fit(train, classifier).explain(test)
    towards = torch.tensor([1.0 if e.target == "case" else -1.0 for e in result])
    before, after = stacked(e.original for e in result), stacked(e.counterfactual for e in result)

    def shift(evidence):
        low, high = class_means(evidence, train)
        return float((towards * (evidence(after) - evidence(before))).mean()) / (high - low)

    return abs(shift(unused)) / shift(used), np.mean([e.status == "flipped" for e in result])
