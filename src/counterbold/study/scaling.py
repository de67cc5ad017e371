"""Checking that a user's model was trained on z-scored series, which its file need not say."""

from counterbold.classifiers.model import ACCURACY_SCANS, Model
from counterbold.data.accuracy import balanced_accuracy, is_clear_gain
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.errors import InputError, ModelFailure
from counterbold.io.load import load
from counterbold.runtime.progress import quietly
from counterbold.study.settings import Settings

FIRST_SCANS = 4  # on which to see whether the scaling matters at all
LEAST_T = 2.0  # standard errors, by which the files' own values must decide more scans rightly


def require_best_scaling(settings: Settings, model: Model, cohort: Cohort) -> None:
    """Refuse to z-score by default if the model is clearly better on the files' own values."""
    if "standardize" in settings.source or not cohort.scan_kind.has_time:
        return
    scaled = cohort.subset(
        subsample([s for s in cohort if s.label in model.classes], ACCURACY_SCANS)
    )
    if len(scaled.classes) < 2:
        return
    with quietly():
        unscaled_by_name = {scan.name: scan for scan in load(**settings.source, standardize=False)}
    unscaled = cohort.subset(unscaled_by_name.get(scan.name, scan) for scan in scaled)
    try:
        if _scores_alike(model, scaled[:FIRST_SCANS], unscaled[:FIRST_SCANS]):
            return
        on_scaled = [model.decision(scores) for scores in model.scores(scaled)]
        on_unscaled = [model.decision(scores) for scores in model.scores(unscaled)]
    except ModelFailure:  # so it does not take the files' own values
        return
    labels = scaled.labels
    gains = [
        int(new == label) - int(old == label)
        for label, old, new in zip(labels, on_scaled, on_unscaled, strict=True)
    ]
    if is_clear_gain(gains, scaled.independent_groups, LEAST_T):
        raise InputError(
            f"The balanced accuracy of {settings.classifier} is "
            f"{balanced_accuracy(labels, on_scaled):.2f} on z-scored series and "
            f"{balanced_accuracy(labels, on_unscaled):.2f} on the files' own values. Give "
            "--no-standardize if it was trained on those, or else --standardize run."
        )


def _scores_alike(model: Model, first: Cohort, second: Cohort) -> bool:
    return model.scores(first).allclose(model.scores(second), rtol=0.01, atol=1e-3)
