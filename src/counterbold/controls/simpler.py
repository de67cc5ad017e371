"""Control: do a group difference, a linear pattern, gradients and occlusion rank regions alike?"""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import torch

from counterbold.controls.context import ControlContext
from counterbold.controls.verdict import Verdict
from counterbold.data.splits import subsample
from counterbold.errors import InputError
from counterbold.explain.attempts import EditTask
from counterbold.features.means import pearson
from counterbold.features.pooling import mean_of_known
from counterbold.methods.attribution import attribute, region_sizes

MOST_SCANS, OCCLUDED_SCANS, MOST_OCCLUDED = 200, 8, 1000
AGREES = 0.3  # correlation


def _activation_pattern(trial: ControlContext) -> np.ndarray:
    """Each feature's covariance with the model's scores, pooled by region."""
    fields, family = trial.summary.fields, trial.summary.changes.main_family
    scans = subsample(list({e.scan: e.in_source() for e in trial.flipped}.values()), MOST_SCANS)
    x = np.stack([fields[family].measure(e.before) for e in scans])
    y = pd.DataFrame([e.scores for e in scans]).to_numpy(np.float32)
    y = y - y.mean(1, keepdims=True) if y.shape[1] > 1 else y
    covariance = torch.from_numpy(x - mean_of_known(x)).nan_to_num_().T @ torch.tensor(
        y - y.mean(0)
    )
    return np.sqrt(fields[family].by_region(covariance.square().mean(1).numpy())) / len(x)


def _gradient(trial: ControlContext, job: EditTask) -> np.ndarray:
    margin = partial(trial.model.margin, target=torch.tensor([job.goal]))
    return (
        trial.model.bind([job.scan])
        .gradient_of(margin, torch.tensor(job.scan.array)[None])[0]
        .numpy()
    )


def _maps(trial: ControlContext) -> dict[str, np.ndarray]:
    summary, found = trial.summary, {}
    differences = [
        d.standard(d.real).max(0)
        for (_, view), d in summary.null.draws.items()
        if view[0] == "regions"
    ]
    if differences:
        found["group_difference"] = np.max(differences, 0)
    found["activation_pattern"] = _activation_pattern(trial)
    if trial.result.source_regions:  # the model sees pixels
        return found
    with suppress(InputError):
        trial.model.check(trial.scans[:1], gradients=True)
        gradients = [_gradient(trial, job) for job in trial.jobs]
        found["gradient"] = region_sizes(gradients, trial.scans)
    if "occlusion" in trial.asked and len(summary.names) <= MOST_OCCLUDED:
        few = trial.scans[:OCCLUDED_SCANS]
        found["occlusion"] = region_sizes(
            attribute("occlusion", trial.model, few, frames=None), few
        )
    return found


def simpler(trial: ControlContext) -> Verdict:
    summary, others = trial.summary, _maps(trial)
    ours = summary.ranking.groupby("region").shared.mean().reindex(summary.names).to_numpy()
    r = {name.replace("_", " "): pearson(ours, own) for name, own in others.items()}
    listed = ", ".join(f"the {name} at {value:.2f}" for name, value in r.items())
    table = pd.DataFrame({"region": summary.names, "counterfactual": ours} | others)
    best = max(r.values())
    sentence = f"The changes of {np.isfinite(ours).sum()} regions correlate with {listed}."
    return Verdict.of(best >= AGREES, sentence, best, table)
