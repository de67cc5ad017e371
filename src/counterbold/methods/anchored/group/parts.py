"""Split the group factor into a few parts that can be named, and a remainder.

A part is a block of connections between two sets of regions, a set of regions with one time course,
or a set of a map's elements. Its value is its features' mean, in their own units.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.features.axes import FeatureAxes
from counterbold.features.connectivity import edges, from_edges
from counterbold.methods.anchored.group.answers import Answers
from counterbold.methods.anchored.group.repeats import Repeats
from counterbold.methods.anchored.group.weights import Weights
from counterbold.methods.anchored.group.witness import Witness

MOST_PARTS = 5
MOST_REGIONS = 8  # in each set
MOST_ELEMENTS = 0.01  # the share of a large map in one part
LEAST_SHARE = 0.05  # of the largest part's weight
SEEDS = 6  # regions from which a block is grown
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
        repeats: Repeats | None,
        generator: torch.Generator,
    ) -> "Parts":
        """Find the parts in the witness's main family, and resample the people of x."""
        main = fitted.main
        weights, gates, x_main = fitted.weights[:, main], fitted.gates[:, main], x[:, main]
        in_connections = main.start > 0 or (axes.kind.has_connections and axes.frames == 1)
        search = _Search(axes, in_connections)
        n_distinct = 1 if len(weights) == 2 else len(weights)
        in_main, regions, classes = search.parts(weights[-n_distinct:])
        classes += len(weights) - n_distinct
        readouts = torch.zeros(len(in_main), x.shape[1])
        readouts[:, main] = in_main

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
            others = search.parts(weights[searched] + rates[:, None] * gates[searched] * shift)[1]
            cosines = F.normalize(regions.sign(), dim=1) @ F.normalize(others.sign(), dim=1).T
            times_found += (cosines >= SAME_PART).any(1)

        reliability = torch.full((len(readouts) + 1,), torch.nan)
        if repeats:
            reliability = F.pad(repeats.of_sums(in_main), (0, 1))
            reliability[-1] = repeats.of_sums(weights).mean()
        return cls(
            readouts,
            regions,
            typical.contiguous(),
            answers.spreads(values),
            errors,
            share_ranges.contiguous(),
            reliability,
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


@dataclass(frozen=True)
class _Search:
    """Looks for parts in the weights of one family."""

    axes: FeatureAxes
    in_connections: bool

    def parts(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Take the heaviest part out of the weights (classes, features), again and again.

        Returns their readouts, their regions' involvement, and the row that each came from.
        """
        weights = weights.clone()
        n_regions = (
            self.axes.regions if self.in_connections else weights.shape[1] // self.axes.frames
        )
        readouts = torch.zeros(MOST_PARTS, weights.shape[1])
        regions = torch.zeros(MOST_PARTS, n_regions)
        rows: list[int] = []
        heaviest = 0.0
        for i in range(MOST_PARTS):
            row = int(weights.square().sum(1).argmax())
            readout = self._readout(weights[row])
            in_part = weights[row].where(readout != 0, 0)
            mass = float(in_part.square().sum())
            heaviest = max(heaviest, mass)
            if mass <= LEAST_SHARE * heaviest:
                break
            readouts[i], regions[i] = readout, self._by_region(in_part.abs())
            weights[:, readout != 0] = 0
            rows.append(row)
        return readouts[: len(rows)], regions[: len(rows)], torch.tensor(rows, dtype=torch.long)

    def _readout(self, weight: Tensor) -> Tensor:
        if self.in_connections:
            n_edges = len(edge_regions(self.axes.regions)[0])
            block = edges(_block(from_edges(weight[:n_edges], self.axes.regions)))
            return F.pad(block / block.sum().clamp(min=1), (0, len(weight) - n_edges))
        by_frame = weight.view(self.axes.frames, -1)
        course = F.normalize(by_frame[:, by_frame.norm(dim=0).argmax()], dim=0)
        most = max(MOST_REGIONS, int(MOST_ELEMENTS * by_frame.shape[1]))
        members = _best_set(course @ by_frame, most)
        if len(by_frame) == 1:
            return members / members.sum()
        course = F.normalize(by_frame @ members, dim=0) / len(by_frame) ** 0.5
        if course.sum() < 0:  # so that the value rises where a block's activity does
            course = -course
        return torch.outer(course, members / members.sum()).flatten()

    def _by_region(self, sizes: Tensor) -> Tensor:
        if not self.in_connections:
            return sizes.view(self.axes.frames, -1).sum(0)
        n_edges = len(edge_regions(self.axes.regions)[0])
        return from_edges(sizes[:n_edges], self.axes.regions).sum(0)


def _interval(resampled: Tensor) -> Tensor:
    """Take the two ends of the middle 95% of (resamples, ...)."""
    tail = len(resampled) // 40
    return resampled.sort(0).values[[tail, -1 - tail]]


def _best_set(values: Tensor, most: int) -> Tensor:
    """Mark with 1 the set in each row of `values` that has the largest sum ÷ √size."""
    best, places = values.topk(min(most, values.shape[-1]))
    sizes = torch.arange(1, best.shape[-1] + 1)
    size = sizes[(best.cumsum(-1) / sizes.sqrt()).argmax(-1, keepdim=True)]
    return torch.zeros_like(values).scatter_(-1, places, (sizes <= size).float())


def _block(matrix: Tensor) -> Tensor:
    """Mark with 1 the connections between two sets of regions that have large weights of one sign.

    Each set is chosen to suit the other in turn. The two may share regions.
    """
    signed = torch.stack([matrix, -matrix])
    strengths = signed.topk(min(MOST_REGIONS, len(matrix))).values.clamp(min=0).sum(2)
    seeds = strengths.topk(min(SEEDS, len(matrix))).indices
    first = second = F.one_hot(seeds, len(matrix)).float()  # (signs, seeds, regions)
    for _ in range(5):
        first, second = second, _best_set(second @ signed, MOST_REGIONS)
    shared = first * second  # whose connections must count once
    sums = (first @ signed * second - shared @ signed * shared / 2).sum(2)
    counts = first.sum(2) * second.sum(2) - shared.sum(2) * (shared.sum(2) + 1) / 2
    best = (sums / counts.clamp(min=1).sqrt()).argmax()
    block = torch.outer(first.flatten(0, 1)[best], second.flatten(0, 1)[best])
    return torch.maximum(block, block.T).where(matrix != 0, 0)
