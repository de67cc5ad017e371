"""Control: do a group difference, a linear pattern, gradients and occlusion rank regions alike?"""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import torch

from counterbold.controls.context import ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.errors import InputError, counted, listed
from counterbold.explain.attempts import EditTask
from counterbold.features.means import pearson
from counterbold.methods.attribution import attribute, region_sizes
from counterbold.stats.simpler.of_result import simpler_maps_of

OCCLUSION = "occlusion"  # a switch among the requested controls: a forward pass per region and scan
OCCLUDED_SCANS = 8
MOST_OCCLUDED_REGIONS = 1000
LEAST_CORRELATION = 0.3
MAP_NAMES = {
    "group_difference": "the group difference",
    "activation_pattern": "Haufe's pattern",
    "gradient": "the model's gradient",
    OCCLUSION: "the occlusion map",
}


def simpler(context: ControlContext) -> Verdict:
    """Check that the regions' changes correlate with at least one simpler map of importance."""
    summary = context.summary
    maps = _simpler_maps(context)
    changes = summary.ranking.groupby("region").shared.mean().reindex(summary.names).to_numpy()
    correlations = {name: pearson(changes, values) for name, values in maps.items()}
    listing = listed(f"{MAP_NAMES[name]} at {r:.2f}" for name, r in correlations.items())
    elements = counted(np.isfinite(changes).sum(), context.terms.element)
    sentence = (
        f"Over {elements}, the edit's size, without its sign, correlated with that of {listing}."
    )
    table = pd.DataFrame({"region": summary.names, "counterfactual": changes} | maps)
    best = max(correlations.values())
    verdict = Verdict.of(best >= LEAST_CORRELATION, sentence, best, table)
    agreeing = [name for name, r in correlations.items() if r >= LEAST_CORRELATION]
    if agreeing == ["gradient"]:
        return verdict.with_doubt("an edit that follows the gradient agrees with it by design")
    return verdict


def describe_simpler(terms: StudyTerms) -> Description:
    """Put `simpler` into words."""
    done = (
        f"The size of the mean edit in each {terms.element} was correlated with simpler maps, as "
        "far as the study allows them: the group difference, Haufe's pattern and the "
        "model's gradient. On request, an occlusion map joins them: how far the model's score "
        f"moves when a {terms.element} is blanked out."
    )
    passes = (
        f"One of the correlations must reach {LEAST_CORRELATION}. If only the gradient's does, it "
        "is inconclusive."
    )
    return Description(done, passes)


def _simpler_maps(context: ControlContext) -> dict[str, np.ndarray]:
    """Compute each map of (regions,) that this study allows."""
    summary = context.summary
    maps = {}
    differences = [
        draws.standardize(draws.real).max(0)
        for (_, view), draws in summary.null.draws.items()
        if view.table == "regions"
    ]
    if differences:
        maps["group_difference"] = np.max(differences, 0)
    maps["activation_pattern"] = _activation_pattern(context)
    if context.result.source_regions:  # the model sees pixels, so its gradients are not of regions
        return maps
    with suppress(InputError):
        context.model.check(context.originals[:1], gradients=True)
        gradients = [_gradient(context, task) for task in context.tasks]
        maps["gradient"] = region_sizes(gradients, context.originals)
    if OCCLUSION in context.requested and len(summary.names) <= MOST_OCCLUDED_REGIONS:
        scans = context.originals[:OCCLUDED_SCANS]
        attributions = attribute("occlusion", context.model, scans, frames=None)
        maps[OCCLUSION] = region_sizes(attributions, scans)
    return maps


def _activation_pattern(context: ControlContext) -> np.ndarray:
    """Compute the RMS, in each region, of its features' covariances with the model's scores."""
    changes = context.summary.changes
    if not changes.directions:
        raise NotApplicable("No scan flipped.")
    covariances = simpler_maps_of(context.result, changes, changes.main_family).covariances
    # Only the differences between the classes' scores mean anything.
    return np.sqrt(changes.features[changes.main_family].by_region(covariances.var(0)))


def _gradient(context: ControlContext, task: EditTask) -> np.ndarray:
    margin = partial(context.model.margin, target=torch.tensor([task.goal]))
    x = torch.tensor(task.scan.array)[None]
    gradient = context.model.bind([task.scan]).gradient_of(margin, x)
    kind = task.scan.kind
    if isinstance(kind, Matrix):  # the model may read either triangle
        gradient = kind.scatter(kind.encode_gradient(gradient)[:, 0], torch.zeros_like(x))
    return gradient[0].numpy()
