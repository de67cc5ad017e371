"""The witness: a linear model of a classifier's own decisions, confined to what it uses.

A deep model saturates and can be fooled locally, so its own margin cannot say when an edit is
complete. The witness can. One rule confines it: a difference between the classes counts as far as
the classifier responds to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.builtin.linear import Features, Linear, fit_ridge
from counterbold.features.axes import FeatureAxes
from counterbold.features.connectivity import edges, from_edges
from counterbold.methods.anchored.sensitivity import Sensitivity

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
        return self.model.to(z.device).of_encoded(z)[:, 0]

    def tensors(self) -> dict[str, Tensor]:
        figures = torch.tensor([self.quality, self.stride], dtype=torch.float64)
        return store.nest("model", self.model.state_dict()) | {
            "gate": self.gate,
            "figures": figures,
        }

    @classmethod
    def restored(cls, features: dict[str, Any] | None, tensors: dict[str, Tensor]) -> "Witness":
        """features: their description, which format 1 lacks."""
        gate, state = tensors["gate"], store.unnest("model", tensors)
        if features is None:
            model = Linear.from_format_1(state, gate.shape[1], "series")
        else:
            model = Linear.restored(features, state)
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
    usage: Sensitivity, slope: Tensor, variance: Tensor, mean: Tensor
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


def family_shares(both: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """From 0 to 1, reached at half of the classifier's strongest response to a family."""
    responses = torch.stack([weight @ difference for weight, difference in both])
    strongest = responses.max()
    return (2 * responses / strongest).clamp(0, 1) if strongest > 0 else torch.ones(len(both))


def feature_gate(weight: Tensor, difference: Tensor) -> Tensor:
    """A feature counts as far as the classifier weighs it in the direction of its difference."""
    along = (weight * difference.sign()).clamp(min=0)
    return saturating(along, along * difference.abs())


def pattern_axes(weight: Tensor, difference: Tensor, frames: int) -> Tensor:
    """(frames, regions): the classifier's own time course in each region, gated as one feature.

    Other evidence may lie in the very same frames and regions, and must not come along.
    """
    weight = weight.view(frames, -1)
    axes = F.normalize(weight, dim=0, eps=1e-30)
    return axes * feature_gate(weight.norm(dim=0), (axes * difference.view_as(axes)).sum(0))


def fit_witness(
    features_of: Callable[[Features], Tensor],
    axes: FeatureAxes,
    y: Tensor,
    weights: Tensor,
    groups: Sequence[str],
    measure_usage: Callable[[Features, Tensor], Sensitivity],
) -> Witness:
    """axes: with the frames that nearly all scans reach. y: (scans,), the model's answers."""
    frames = axes.frames
    features = Features(axes, ["pattern", "connections"] if frames > 1 else ["pattern"])
    usage = measure_usage(features, shrunk(*class_difference(features_of(features), y, weights)))
    gate = saturating(usage.entries, usage.entries.square())
    in_space = gate.mean(0, keepdim=True)
    where = [
        (gate[:frames].flatten() > 0.1).float(),
        edges(in_space.T @ in_space) if frames > 1 else y[:0],
    ]
    if frames > 1:
        in_time = usage.entries.norm(dim=1, keepdim=True)
        features = Features(axes, features.families, saturating(in_time, in_time.square()).square())

    x, share = features_of(features), weights / weights.sum()
    sizes, centre = [len(own) for own in where], share @ x
    both = families(usage, *class_difference(x, y, weights), centre[: sizes[0]].view(frames, -1))
    patterns, links = x.sub_(centre).split(sizes, 1)
    # Each family has an equal say, in any units, until its share is applied.
    spreads = torch.stack([patterns.norm(), links.norm()]).clamp(min=1e-15)
    says = family_shares(both).square() / spreads
    # A classifier that memorised these scans has their noise in its weights, so the quality is
    # measured with no more than a coarse knowledge of where it looks.
    coarse = torch.cat([say * own for say, own in zip(says, where, strict=True)])
    quality = fit_ridge(x * coarse, y[:, None], weights, groups).quality

    courses, scale = says[0] * pattern_axes(*both[0], frames), says[1] * feature_gate(*both[1])
    along = torch.einsum("nep,ep->np", patterns.view(len(x), *courses.shape), courses)
    ridge = fit_ridge(torch.cat([along, links * scale], 1), y[:, None], weights, groups, [PENALTY])
    on_axes, on_links = ridge.weight[:, 0].split([courses.shape[1], len(scale)])
    weight, centred = torch.cat([(courses * on_axes).flatten(), scale * on_links]), y - share @ y
    weight *= float(share @ centred.square()) / (float((share * centred) @ (x @ weight)) or 1)
    bias = share @ y - float(centre.double() @ weight.double())
    return Witness(Linear(features, weight[:, None], bias.view(1)), gate, quality)
