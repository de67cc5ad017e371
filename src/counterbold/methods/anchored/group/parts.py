"""Split the group factor into a few parts that can be named, and a remainder.

A part is a block of connections between two sets of regions, a set of regions with one time course,
or a set of a map's elements. Its value is its features' mean, in their own units.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.features.axes import FeatureAxes
from counterbold.methods.anchored.group.answers import Answers
from counterbold.methods.anchored.group.part_search import Search
from counterbold.methods.anchored.group.weights import Weights
from counterbold.methods.anchored.group.witness import Witness

RESAMPLES, SEARCHES = 200, 20  # for the intervals, and for finding the parts again
SAME_PART = 0.5  # the least cosine between a part's regions and those of one found in a resample


@dataclass(frozen=True)
class Parts:
    """The parts of a witness. A table's last column is for the witness as a whole."""

    readouts: Tensor  # (parts, features), whose product with the features gives the values
    regions: Tensor  # (parts, regions): how far each is involved
    typical: Tensor  # (3, classes, parts): the mean value, and the ends of its interval
    spreads: Tensor  # (classes, parts)
    errors: Tensor  # (classes,): the standard error of its mean, as a share of its spread
    share_ranges: Tensor  # (2, parts): the ends of the interval, as multiples of the share
    reliability: Tensor  # (parts + 1,), NaN if unknown
    stability: Tensor  # (parts,)
    in_connections: Tensor  # (): whether the parts are blocks of connections

    @classmethod
    def fit(
        cls,
        x: Tensor,
        axes: FeatureAxes,
        answers: Answers,
        fitted: Weights,
        generator: torch.Generator,
    ) -> "Parts":
        """Find the parts in the witness's main family, and resample the people of x."""
        main = fitted.main
        weights, gates, x_main = fitted.weights[:, main], fitted.gates[:, main], x[:, main]
        in_connections = main.start > 0 or (axes.kind.has_connections and axes.frames == 1)
        search = Search(axes, in_connections, x_main.shape[1])
        n_distinct = 1 if len(weights) == 2 else len(weights)
        parts = search.parts(weights[-n_distinct:])
        regions = search.regions_of(parts)
        classes = torch.tensor([part.row for part in parts], dtype=torch.long)
        classes += len(weights) - n_distinct
        readouts = torch.zeros(len(parts), x.shape[1])
        for readout, part in zip(readouts[:, main], parts, strict=True):
            readout[part.features] = part.readout

        values = x @ readouts.T
        scores = x @ fitted.weights.T
        to_slopes, to_means = answers.levers()
        resampled = [answers.levers(counts) for counts in answers.resamples(RESAMPLES, generator)]
        slope_levers, mean_levers = map(torch.stack, zip(*resampled, strict=True))
        typical = torch.cat([(to_means @ values)[None], _interval(mean_levers @ values)])
        score_errors = torch.einsum("bkn,nk->bk", mean_levers, scores).std(0)
        errors = score_errors / answers.spreads(scores).diagonal().clamp(min=1e-30)
        # A part's weights and its move both follow its class difference, so its share is squared.
        of_parts = torch.einsum("bpn,np->bp", slope_levers[:, classes], values)
        of_whole = torch.einsum("bpn,np->bp", slope_levers[:, classes], scores[:, classes])
        ratios = (of_parts / (to_slopes[classes] * values.T).sum(1) / of_whole).nan_to_num(1, 1, 1)
        if not gates.any():  # the witness has the model's own weights, whoever is drawn
            ratios = torch.ones_like(ratios)
        share_ranges = _interval(ratios.clamp(min=0).square())

        # The model's weights stay as they are; only the differences between the classes vary.
        searched = classes.unique()
        gated = gates[searched] * (to_slopes[searched] @ x_main)
        rates = (gated * weights[searched]).sum(1) / gated.square().sum(1).clamp(min=1e-30)
        shifts = (slope_levers[:SEARCHES] - to_slopes)[:, searched] @ x_main
        times_found = torch.zeros(len(regions))
        for shift in shifts if len(regions) else ():
            redrawn = weights[searched] + rates[:, None] * gates[searched] * shift
            others = search.regions_of(search.parts(redrawn))
            cosines = F.normalize(regions.sign(), dim=1) @ F.normalize(others.sign(), dim=1).T
            times_found += (cosines >= SAME_PART).any(1)

        return cls(
            readouts,
            regions,
            typical.contiguous(),
            answers.spreads(values),
            errors,
            share_ranges.contiguous(),
            torch.full((len(readouts) + 1,), torch.nan),
            times_found / SEARCHES,
            torch.tensor(in_connections),
        )

    @classmethod
    def none(cls, witness: Witness) -> "Parts":
        """Leave a witness whole, as one must whose training scans are gone."""
        weight, axes = witness.model.weight, witness.model.features.axes
        n_classes, size = weight.shape[1], axes.frames * axes.regions
        return cls(
            readouts=torch.zeros(0, len(weight)),
            regions=torch.zeros(0, axes.regions),
            typical=torch.zeros(3, n_classes, 0),
            spreads=torch.zeros(n_classes, 0),
            errors=torch.full((n_classes,), torch.nan),
            share_ranges=torch.zeros(2, 0),
            reliability=torch.tensor([torch.nan]),
            stability=torch.zeros(0),
            in_connections=weight[size:].norm() > weight[:size].norm(),
        )


def _interval(resampled: Tensor) -> Tensor:
    """Take the two ends of the middle 95% of (resamples, ...)."""
    tail = len(resampled) // 40
    return resampled.sort(0).values[[tail, -1 - tail]]
