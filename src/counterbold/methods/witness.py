"""The witness: a linear model of a classifier's own decisions, confined to what it uses.

A deep model saturates and can be fooled locally, so its own margin cannot say when an edit is
complete. The witness can. One rule confines it: a difference between the classes counts as far as
the classifier responds to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.linear import Features, Linear, fit_ridge
from counterbold.data.measures import edges, from_edges
from counterbold.methods.usage import Usage

PENALTY = 10.0  # large, so that it follows the difference between the classes
REACH = 1.15
LOWEST_QUALITY = 0.35


@dataclass(frozen=True)
class Witness:
    model: Linear  # on the training scans, its score rises one to one with the decisions (±1)
    gate: Tensor  # (frames, regions), from 0 to 1: where the classifier looks
    quality: float  # the correlation of such a score with the decisions on other people
    stride: float = 1.0  # the RMS of a typical edit; 0 if the classifier does not heed it

    @property
    def reach(self) -> float:
        """The score of a typical member of the upper class.

        Part of a difference learnt from a finite cohort is noise, which means nothing to any other
        model. Dividing by the quality makes up for that part.
        """
        return REACH / max(self.quality, LOWEST_QUALITY)

    def score(self, z: Tensor) -> Tensor:
        return self.model.to(z.device)(z)[:, 0]

    def tensors(self) -> dict[str, Tensor]:
        figures = torch.tensor([self.quality, self.stride], dtype=torch.float64)
        return store.nest("model", self.model.state_dict()) | {
            "gate": self.gate,
            "figures": figures,
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Witness":
        gate = tensors["gate"]
        model = Linear.from_tensors(store.unnest("model", tensors), gate.shape[1], "series")
        return cls(model, gate, *tensors["figures"].tolist())


def class_difference(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The slope of each feature of x (scans, features) on y, and its sampling variance."""
    share = weights / weights.sum()
    x, y = x - share @ x, y - share @ y
    lever = share * y / (share @ y.square()).clamp(min=1e-30)
    slope = lever @ x
    return slope, lever.square() @ x.addr_(y, slope, alpha=-1).square_()


def shrunk(slope: Tensor, variance: Tensor) -> Tensor:
    """Halved at t = 3, and all but gone where it may be noise."""
    return slope * slope.square() / (slope.square() + 9 * variance).clamp(min=1e-30)


def saturating(weight: Tensor, importance: Tensor) -> Tensor:
    """From 0 to 1, reached at two thirds of the typical weight among the important features."""
    typical = (weight * importance).sum() / importance.sum().clamp(min=1e-30)
    return (1.5 * weight / typical.clamp(min=1e-30)).clamp(max=1)


def families(
    usage: Usage, slope: Tensor, variance: Tensor, mean: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The classifier's weights and the class difference, for patterns and then for connections.

    Regions that follow one time course also correlate. Such connectivity is put down to the
    pattern that causes it. mean: (frames, regions), the pattern midway between the classes.
    """
    (frames, regions), size = mean.shape, mean.numel()
    shift, links, weights = slope[:size].view_as(mean), slope[size:], usage.pattern[:frames]
    if len(links):
        weights = weights + mean @ from_edges(usage.connections, regions) / len(usage.pattern)
        links = links - edges(mean.T @ shift + shift.T @ mean) / len(usage.pattern)
    return [
        (weights.flatten(), shrunk(shift.flatten(), variance[:size])),
        (usage.connections, shrunk(links, variance[size:])),
    ]


def gates(both: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Per feature: how far its family counts, and how far it counts within its family."""
    responses = torch.stack([weight @ difference for weight, difference in both])
    strongest = responses.max()
    shares = (2 * responses / strongest).clamp(0, 1) if strongest > 0 else torch.ones(len(both))
    between, within = [], []
    for (weight, difference), share in zip(both, shares, strict=True):
        along = (weight * difference.sign()).clamp(min=0)
        between.append(share.square().expand_as(along))
        within.append(saturating(along, along * difference.abs()))
    return torch.cat(between), torch.cat(within)


def fit_witness(
    scans: list[Tensor],
    y: Tensor,
    weights: Tensor,
    groups: Sequence[str],
    measure_usage: Callable[[Features, Tensor], Usage],
) -> Witness:
    """scans: each (frames, regions). y: (scans,), the model's decisions or predictions."""
    frames, regions = min(map(len, scans)), scans[0].shape[1]
    features = Features(frames, torch.ones(int(frames > 1), 1))
    usage = measure_usage(features, shrunk(*class_difference(features.of(scans), y, weights)))
    gate = saturating(usage.entries, usage.entries.square())
    where = (gate[:frames].flatten() > 0.1).float()
    if frames > 1:
        in_time, in_space = usage.entries.norm(dim=1, keepdim=True), gate.mean(0, keepdim=True)
        features = Features(frames, saturating(in_time, in_time.square()).square())
        where = torch.cat([where, edges(in_space.T @ in_space)])

    x, share = features.of(scans), weights / weights.sum()
    mean = (share @ x)[: frames * regions].view(frames, regions)
    between, within = gates(families(usage, *class_difference(x, y, weights), mean))
    for family in (slice(mean.numel()), slice(mean.numel(), None)):
        between[family] /= (
            (x[:, family] - x[:, family].mean(0)).norm().clamp(min=1e-15)
        )  # an equal say, in any units
    # A classifier that memorised these scans has their noise in its weights, so the quality is
    # measured with no more than a coarse knowledge of where it looks.
    quality = fit_ridge(x * (between * where), y[:, None], weights, groups).quality
    ridge = fit_ridge(x * (between * within), y[:, None], weights, groups, [PENALTY])
    weight = between * within * ridge.weight[:, 0]
    scores, centred = (x @ weight).double(), y - share @ y
    scale = float(share @ centred.square()) / (float((share * centred).double() @ scores) or 1)
    bias = share @ y - scale * float(share.double() @ scores)
    return Witness(Linear(features, scale * weight[:, None], bias.view(1)), gate, quality)
