"""The simulated causes, and some more of kinds that no family of features was written for."""

from dataclasses import replace
from unittest import mock

import numpy as np

import counterbold as cb
from counterbold.simulation.causes import DESIGNS, Design, plant_causes
from counterbold.simulation.evidence import BandPower, Evidence, Lag, Signal
from counterbold.simulation.signals import slow_signals


class EitherLag(Lag):
    """Half of the set leads in some cases and trails in others. In controls it does both."""

    def present(self, rng, frames, count):
        return Signal(super().present(rng, frames, count).values[:: rng.choice([-1, 1])])

    def absent(self, rng, frames, count):
        leads, trails = (Lag().present(rng, frames, count).values for _ in range(2))
        return Signal((leads + trails[::-1]) / np.sqrt(2))

    def read(self, z, kind, regions):
        return super().read(z, kind, regions).abs()


class SharedEnvelope(Evidence):
    """The regions' unrelated signals swell and fade together. In controls they are steady."""

    feature = "peaks"

    def present(self, rng, frames, count):
        envelope = np.exp(slow_signals(rng, frames, 1))
        return Signal(envelope / np.sqrt(np.mean(envelope**2)) * self.absent(rng, frames, count)[0])

    def absent(self, rng, frames, count):
        return Signal(rng.standard_normal((frames, count)))

    def read(self, z, kind, regions):
        return z[..., regions].square().mean(2).std(1)


class Smoothness(Evidence):
    """Each region has a slow signal of its own. In controls it is white."""

    feature = "bands"

    def present(self, rng, frames, count):
        return Signal(slow_signals(rng, frames, count))

    def absent(self, rng, frames, count):
        return Signal(rng.standard_normal((frames, count)))

    def read(self, z, kind, regions):
        return (z[:, 1:, regions] * z[:, :-1, regions]).mean((1, 2))


FURTHER_DESIGNS = {
    "either_lag": Design(evidence=EitherLag()),
    "shared_envelope": Design(evidence=SharedEnvelope()),
    "smoothness": Design(evidence=Smoothness()),
    "exactly_one_band": Design(2, "exactly_one", BandPower()),
    "one_of_three_lags": Design(3, "maximum", Lag()),
}
CAUSES = [*DESIGNS, *FURTHER_DESIGNS]


def simulate(cause, seed=0, size=None, planted=None, base=None, **shape):
    """Do as `cb.simulate` does, for any of `CAUSES`."""
    base = base or cb.simulate("none", seed=seed, **shape)[0]
    with mock.patch.dict(DESIGNS, FURTHER_DESIGNS):
        return plant_causes(cause, base, planted, size, np.random.default_rng([seed, 1]))


def with_shuffled_labels(cohort, seed=0):
    """The same scans, whose causes then have nothing to do with the label."""
    labels = np.random.default_rng(seed).permutation(cohort.labels).tolist()
    return cohort.subset(replace(s, label=k) for s, k in zip(cohort, labels, strict=True))


def caused_by_site(cohort, seed=0):
    """The cause marks a site, where four in five are cases. Elsewhere one in five is."""
    is_swapped = np.random.default_rng(seed).random(len(cohort)) < 0.2
    other = {"case": "control", "control": "case"}
    labels = [other[k] if swap else k for k, swap in zip(cohort.labels, is_swapped, strict=True)]
    sites = ["north" if label == "case" else "south" for label in cohort.labels]
    arrays = [scan.array for scan in cohort]
    return cb.Cohort.from_arrays(arrays, labels, cohort.participants, info={"site": sites})


def explained(cohort, truth, method="anchored"):
    """Explain the exact model on a fifth of the people."""
    train, test = cohort.split()
    return cb.explainer(method, device="cpu").fit(train, truth.classifier()).explain(test)


def findings(result):
    """The significant regions' positions, each with the kinds of feature that are named for it."""
    rows = cb.summarize(result).regions.query("significant and measure == 'magnitude'")
    return {int(region) - 1: set(named.feature) for region, named in rows.groupby("region")}
