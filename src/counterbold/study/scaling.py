"""Whether a user's model was trained on z-scored series, which nothing in its file need say."""

import numpy as np

from counterbold.classifiers.model import SAMPLE, Model
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.errors import InputError, ModelFailure
from counterbold.io.load import load
from counterbold.runtime.progress import quietly
from counterbold.study.settings import Settings

TRIAL_SCANS = 4
LEAST_T = 2.0  # standard errors, by which the files' own units must decide more scans rightly


def require_best_scaling(settings: Settings, model: Model, cohort: Cohort) -> None:
    """Unless a scaling was asked for, refuse z-scores if the files' units fit clearly better."""
    scaled = cohort.subset(subsample([s for s in cohort if s.label in model.classes], SAMPLE))
    if "standardize" in settings.source or cohort.kind != "series" or not scaled.classes[1:]:
        return
    with quietly():
        by_name = {scan.name: scan for scan in load(**settings.source, standardize=False)}
    unscaled = cohort.subset(by_name.get(scan.name, scan) for scan in scaled)
    try:
        first, second = (model.scores(scans[:TRIAL_SCANS]) for scans in (scaled, unscaled))
        if first.allclose(second, rtol=0.01, atol=1e-3):
            return
        decisions = [[*map(model.decision, model.scores(scans))] for scans in (scaled, unscaled)]
    except ModelFailure:  # so it does not take the files' units
        return
    hits = np.array(decisions, object) == np.array(scaled.labels, object)
    gains = np.bincount(
        np.unique(scaled.independent_groups, return_inverse=True)[1], hits[1] * 1 - hits[0]
    )
    if gains.sum() > LEAST_T * np.sqrt(np.square(gains).sum()):
        z_scored, as_stored = (balanced_accuracy(scaled.labels, decided) for decided in decisions)
        raise InputError(
            f"The balanced accuracy of {settings.classifier} is {z_scored:.2f} on z-scored series "
            f"and {as_stored:.2f} on the files' own values. Give --no-standardize if it was "
            "trained on those, or else --standardize run."
        )
