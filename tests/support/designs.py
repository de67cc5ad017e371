"""Cohorts whose labels go with a nuisance, and with nothing else unless an effect is planted."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.signal import lfilter
from sklearn.linear_model import RidgeCV

import counterbold as cb
from counterbold.differences.record import PermutationOptions
from counterbold.differences.views import REGRESSION
from counterbold.features.connectivity import connectivity, edges
from counterbold.features.feature_set import FeatureSet
from counterbold.stats.significance import ALPHA, Null

REGIONS, FRAMES = 16, 60
MOVING, PLANTED = [0, 1, 2, 3, 4], [9, 10, 13, 14]
ROWS = {
    "motion": {"motion": "linear"},
    "site and scanner": {"sites": ("SITE_ID", "scanner")},
    "acquisition_site": {"sites": ("acquisition_site",)},
    "length": {"length": True},
    "twins": {"relatives": 2},
    "siblings, sites, motion": {"relatives": 3, "sites": ("site",), "motion": "linear"},
}
# The size of the artefact, from the mean framewise displacement in millimetres.
ARTEFACTS = {
    "linear": lambda fd: 5 * fd,
    "square": lambda fd: 20 * fd**2,
    "step": lambda fd: np.where(fd > 0.22, 1.5, 0.0),
    "valley": lambda fd: 2 * np.abs(np.log(fd / 0.15)),
    "wave": lambda fd: 1 + np.sin(25 * fd),
}


@dataclass(frozen=True)
class Study:
    """The design of a simulated cohort: which nuisances go with its label, and how strongly."""

    kind: str = "series"
    regressor: bool = False
    unequal: bool = False  # a quarter are cases, whose families are also larger
    motion: str | None = None  # of `ARTEFACTS`
    sites: tuple[str, ...] = ()  # the columns
    length: bool = False  # for maps, the coverage
    relatives: int = 1  # in a family; if unequal, on average
    people: int = 120
    tie: float = 1.25  # between label and motion, in standard deviations
    unknown: float = 0.0  # the share of people without a value of motion or site
    effect: float = 0.0

    def cohort(self, seed):
        rng = np.random.default_rng(seed)
        family, score = self._families(rng)
        n = len(family)
        labels = np.round(50 + 10 * score, 2) if self.regressor else score.astype(int)
        centred_label = 0.5 * score if self.regressor else score - 0.5  # the label, at about ±0.5
        fd = np.exp(-1.65 + 0.4 * (self.tie * centred_label + rng.standard_normal(n)))
        is_northern = rng.random(n) < 1 / (1 + np.exp(-2.8 * centred_label))  # 80% or 20%
        site = (is_northern.astype(int) + 2 * rng.integers(2, size=n))[family.searchsorted(family)]
        frames = (
            np.exp(4.3 - 0.7 * centred_label + 0.35 * rng.standard_normal(n))
            .clip(20, 300)
            .astype(int)
        )

        shape = (REGIONS, REGIONS) if self.kind == "series" else (REGIONS,)
        traits = 0.5 * rng.standard_normal((n, *shape))
        if self.relatives > 1:
            traits = 0.5 * traits + rng.standard_normal((n, *shape))[family]
        if self.sites:
            traits += rng.standard_normal((4, *shape))[site]
        artefact = ARTEFACTS[self.motion](fd) if self.motion else np.zeros(n)
        signal = self.effect * (centred_label + 0.5)
        make = self._series if self.kind == "series" else self._map
        scans = [
            make(rng, *person) for person in zip(traits, artefact, signal, frames, strict=True)
        ]

        info = {"family": family + 1} if self.relatives > 1 else {}
        if self.motion:
            info["mean_fd"] = np.where(rng.random(n) < self.unknown, np.nan, fd)
        for column in self.sites:
            names = [f"m{s // 2}" if column == "scanner" else f"s{s}" for s in site]
            info[column] = np.where(rng.random(n) < self.unknown, "", names)
        return cb.Cohort.from_arrays(scans, labels, range(n), kind=self.kind, info=info)

    def _families(self, rng):
        """Each person's family, and their class or standard score, which relatives mostly share."""
        count = self.people
        is_case = np.arange(count) % (4 if self.unequal else 2) == 0
        scores = rng.standard_normal(count) if self.regressor else is_case.astype(float)
        if self.regressor and self.unequal:
            scores = rng.exponential(size=count) - 1
        sizes = np.full(count, self.relatives)
        if self.unequal and self.relatives > 1:
            sizes = 1 + rng.poisson((self.relatives - 1) * np.where(scores > 0.5, 1.5, 0.7))
        family = np.repeat(np.arange(count), sizes)[:count]
        is_discordant = (rng.random(count) < 0.2) & (self.relatives > 2)
        return family, np.where(is_discordant, rng.permutation(scores), scores[family])

    def _series(self, rng, trait, artefact, signal, frames):
        frames = frames if self.length else FRAMES
        autocorrelation = 0.9 if self.length else 0.5
        noise = lfilter(
            [1], [1, -autocorrelation], rng.standard_normal((frames + 20, REGIONS + 1)), 0
        )[20:]
        networks = np.eye(REGIONS) + 0.35 * np.kron(np.eye(4), np.ones((4, 4)))
        x = noise[:, 1:] @ (networks + 0.25 * trait)
        x[:, MOVING] += artefact * rng.standard_normal((frames, 1))
        x[:, PLANTED] += (
            np.sqrt(max(0, signal + self.effect / 2)) * noise[:, :1] * x.std() / noise.std()
        )
        return x

    def _map(self, rng, trait, artefact, signal, frames):
        """A map of few frames is noisier and biased, and lacks more of its last regions."""
        noise = np.sqrt(FRAMES / frames) if self.length else 0.5 + 0.5 * artefact
        x = np.r_[trait + noise * rng.standard_normal(REGIONS), rng.standard_normal(REGIONS)]
        x[MOVING] += 1.5 * artefact
        x[PLANTED] += signal
        if self.length:
            x[MOVING] += 2 * noise
            x[len(x) - round(8 * noise) :] = np.nan
        return x


def null_of(cohort, regressor=False, seed=0, ignores_time=True, **options):
    """The test of the classes alone, which needs neither a model nor an explainer."""
    classes = [] if regressor else cohort.classes
    pair = REGRESSION if regressor else tuple(classes)
    features = FeatureSet.of_scans(cohort, (), ())
    test = PermutationOptions(features, ignores_time, classes, seed, **options).set_up(cohort)
    comparison = test.compare(cohort, pair)
    draws = {(pair, view): view_draws for view, view_draws in comparison.draws.items()}
    return Null("surrogate", comparison.account.obstacle, ignores_time, draws)


def differing(null):
    """The regions that pass the first test. No others can be significant."""
    return {
        int(region)
        for pair, view in null.draws
        if view.table == "regions"
        for region in np.flatnonzero(null.p_of_differences(pair, view).min(0) <= ALPHA)
    }


def false_alarms(study, seeds):
    """How many cohorts have a finding, and how many could not be tested."""
    nulls = [null_of(study.cohort(seed), study.regressor, seed) for seed in seeds]
    return sum(bool(differing(null)) for null in nulls), sum(not null.draws for null in nulls)


def explained(cohort, regressor=False):
    """A whole study under the defaults. The regressor is a ridge on the connections or the map."""
    train, test = cohort.split()
    if not regressor:
        return cb.explainer(device="cpu").fit(train, cb.train_classifier(train)).explain(test)

    def features(x):
        return edges(connectivity(x)) if cohort.kind == "series" else x

    x = torch.cat([features(torch.tensor(scan.array)[None]) for scan in train])
    y = np.array(train.labels, float)
    ridge = RidgeCV(np.logspace(-2, 4, 7)).fit(x.numpy(), y)
    weights = torch.tensor(ridge.coef_).float()
    model = cb.Regressor(lambda x: features(x) @ weights + float(ridge.intercept_))
    return cb.explainer(device="cpu").fit(train, model).explain(test, y.mean(), tolerance=1.0)
