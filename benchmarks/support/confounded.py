"""Simulated studies in which site and motion go with the label, and leave marks of their own."""

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import counterbold as cb
from counterbold.data.splits import are_continuous
from counterbold.features.connectivity import connectivity, edges
from counterbold.simulation.signals import bold_noise, slow_signals

CLASSES = ["case", "control"]
REGIONS = 30
# Each set has a region in most networks.
SETS = {name: np.arange(i, REGIONS, 5) for i, name in enumerate(["label", "A", "B", "motion"])}
SITE_CHANCES = {True: [0.65, 0.2, 0.15], False: [0.15, 0.2, 0.65]}  # A, B and C, for a case or not


def simulate(kind, people, seed, evidence=0.9, mark=1.1, frames=128, score=False):
    """Make a cohort of "series", "map", "matrix" or "graph" in which each of `SETS` has a cause.

    evidence, mark: the size of the label's effect, and of the sites' and motion's.
    score: label each scan with a number, in place of a class.
    """
    rng = np.random.default_rng(seed)
    severity = rng.random(people) if score else np.arange(people) % 2
    sites = np.array([rng.choice(list("ABC"), p=SITE_CHANCES[bool(s > 0.5)]) for s in severity])
    motion = 0.4 * severity + 0.6 * rng.random(people)
    sizes = {"label": evidence * severity, "motion": mark * motion}
    sizes |= {site: mark * (sites == site) for site in "AB"}
    if kind == "map":
        x = bold_noise(rng, people, 8, REGIONS)[:, 0]
        for name, regions in SETS.items():
            x[:, regions] += 2 * sizes[name][:, None]
    else:
        x = bold_noise(rng, people, frames, REGIONS)
        for name, regions in SETS.items():
            x[:, :, regions] += (sizes[name] * slow_signals(rng, frames, people)).T[..., None]
    if kind in ("matrix", "graph"):
        x = connectivity(torch.tensor(x)).numpy()
    if kind == "graph":
        x = (x > 0.3) * (1 - np.eye(REGIONS))
    labels = severity if score else np.where(severity, "case", "control")
    ids = [f"sub-{seed}x{i}" for i in range(people)]
    info = {"site": sites, "mean_fd": (0.4 * motion + rng.normal(0.2, 0.04, people)).round(4)}
    kind = "matrix" if kind == "graph" else kind
    return cb.Cohort.from_arrays(x, labels, ids, kind=kind, info=info)


def level(x, kind, name):
    """Measure one of `SETS` in a batch of arrays: its mean value, or its mean connection."""
    regions = SETS[name]
    if kind == "map":
        return x[:, regions].mean(1)
    block = connectivity(x[..., regions]) if kind == "series" else x[:, regions][:, :, regions]
    return edges(block).mean(1)


def exact_classifier(train, names, has_gradient=True):
    """Build a classifier that adds up the levels of some of `SETS`, and reads nothing else.

    The label's set counts twice, so that it can outweigh the others before its correlations end.
    """
    kind = train.kind

    def total(x):
        return sum(level(x, kind, name) * (2 if name == "label" else 1) for name in names)

    totals = total(torch.tensor(np.stack([scan.array for scan in train])))
    middle, spread = float(totals.mean()), float(totals.std())

    def model(x):
        rise = 2 * (total(x if has_gradient else x.detach()) - middle) / spread
        return torch.stack([rise, -rise], 1)

    return cb.Classifier(model, CLASSES)


def features(scans):
    """Tabulate the scans' connections, or the values of maps."""
    if scans[0].kind.has_time:
        return np.stack([edges(connectivity(torch.tensor(s.array))).numpy() for s in scans])
    return np.stack([scan.encoded[0] for scan in scans])


def within_classes(x, labels):
    """Centre (scans, k) within each class or, for numbers, take out their linear effect."""
    if not are_continuous(labels):
        basis = np.array(labels)[:, None] == np.unique(labels)
    else:
        basis = np.vander(np.array(labels, float), 2)
    return x - basis @ (np.linalg.pinv(basis.astype(float)) @ x)


def independent_predictor(people, column, model="ridge"):
    """Fit scikit-learn's "ridge" or "forest" to a column, within each class of other people."""
    people = people.where(column in scan.info for scan in people)
    values = np.array([scan.info[column] for scan in people])
    if column == "site":
        y = (values[:, None] == np.unique(values)).astype(float)
    else:
        y = rankdata(values.astype(float))[:, None]
    x = features(people)
    x = within_classes(x, people.labels) + x.mean(0)
    y = within_classes(y, people.labels).squeeze()
    if model == "forest":
        return RandomForestRegressor(60, max_features="sqrt", random_state=0).fit(x, y)
    ridge = RidgeCV(x.shape[1] * np.logspace(-2, 1, 7))
    return make_pipeline(StandardScaler(), ridge).fit(x, y)


def shifts(predictor, explanations):
    """Give (edits, outputs): how far each edit moves a predictor."""
    before = predictor.predict(features([e.before for e in explanations]))
    after = predictor.predict(features([e.after for e in explanations]))
    return (after - before).reshape(len(explanations), -1)


def movement(predictor, result):
    """Average how far the flipped edits move a predictor, whichever way."""
    flipped = [e for e in result if e.status == "flipped"]
    return np.linalg.norm(shifts(predictor, flipped), axis=1).mean() if flipped else np.nan
