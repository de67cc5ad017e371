"""The witness: a linear model of a classifier's own decisions, confined to what it uses.

A deep model saturates and can be fooled locally, so its own margin cannot say when an edit is
complete. The witness can. One rule confines it: a difference between the classes counts as far as
the classifier responds to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.builtin.linear import Features, Linear, fit_ridge
from counterbold.features.axes import FeatureAxes
from counterbold.features.connectivity import edges, from_edges
from counterbold.methods.anchored.group.sensitivity import Sensitivity

PENALTY = 10.0  # large, so that it follows the difference between the classes
REACH = 1.15  # an edit's goal, as a multiple of the score of the class's mean scan
LOWEST_QUALITY = 0.35  # caps how far a poor witness extends an edit


@dataclass(frozen=True)
class Witness:
    """A linear stand-in for the classifier between two classes, which says how far to edit."""

    model: Linear  # on the training scans, its score rises one to one with the decisions (±1)
    gate: Tensor  # (frames, regions), from 0 to 1: where the classifier looks
    quality: float  # the correlation of such a score with the decisions on other people
    stride: float = 1.0  # the RMS of a typical edit; 0 if the classifier does not respond to it

    @property
    def reach(self) -> float:
        """The score of a typical member of the upper class.

        Part of a difference learnt from a finite cohort is noise, which means nothing to any other
        model. Dividing by the quality makes up for that part.
        """
        return REACH / max(self.quality, LOWEST_QUALITY)

    def score(self, z: Tensor) -> Tensor:
        """Score points (batch, frames, regions). It is positive towards the upper class."""
        return self.model.to(z.device).of_encoded(z)[:, 0]

    def tensors(self) -> dict[str, Tensor]:
        figures = torch.tensor([self.quality, self.stride], dtype=torch.float64)
        return store.nest("model", self.model.state_dict()) | {
            "gate": self.gate,
            "figures": figures,
        }

    @classmethod
    def restored(cls, features: dict[str, Any] | None, tensors: dict[str, Tensor]) -> "Witness":
        """Rebuild a witness from `tensors`. features: their description, which format 1 lacks."""
        gate = tensors["gate"]
        state = store.unnest("model", tensors)
        if features is None:
            model = Linear.from_format_1(state, gate.shape[1], "series")
        else:
            model = Linear.from_settings(features, state)
        return cls(model, gate, *tensors["figures"].tolist())


def _class_difference(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Regress each feature of x (scans, features) on y; return slopes and sampling variances."""
    share = weights / weights.sum()
    x, y = x - share @ x, y - share @ y
    lever = share * y / (share @ y.square()).clamp(min=1e-30)
    slope = lever @ x
    return slope, lever.square() @ x.addr_(y, slope, alpha=-1).square_()


def shrink(slope: Tensor, variance: Tensor) -> Tensor:
    """Shrink slopes that may be noise: one of three standard errors is halved."""
    return slope * slope.square() / (slope.square() + 9 * variance).clamp(min=1e-30)


def _saturate(weight: Tensor, importance: Tensor) -> Tensor:
    """Map weights to [0, 1], reaching 1 at two thirds of their importance-weighted mean."""
    typical = (weight * importance).sum() / importance.sum().clamp(min=1e-30)
    return (1.5 * weight / typical.clamp(min=1e-30)).clamp(max=1)


class _Evidence(NamedTuple):
    """For each feature of one family, the classifier's weight and the class difference."""

    weight: Tensor
    difference: Tensor


def _split_evidence(
    sensitivity: Sensitivity, slope: Tensor, variance: Tensor, mean: Tensor
) -> tuple[_Evidence, _Evidence]:
    """Divide the evidence between the pattern and the connections.

    Regions that follow one time course also correlate. Such connectivity is put down to the
    pattern that causes it. mean: (frames, regions), the pattern midway between the classes.
    """
    frames, regions = mean.shape
    size = mean.numel()
    shift = slope[:size].view_as(mean)
    connections = slope[size:]
    weights = sensitivity.pattern[:frames]
    if len(connections):
        longest = len(sensitivity.pattern)
        weights = weights + mean @ from_edges(sensitivity.connections, regions) / longest
        connections = connections - edges(mean.T @ shift + shift.T @ mean) / longest
    return (
        _Evidence(weights.flatten(), shrink(shift.flatten(), variance[:size])),
        _Evidence(sensitivity.connections, shrink(connections, variance[size:])),
    )


def _family_shares(families: Sequence[_Evidence]) -> Tensor:
    """Rate each family from 0 to 1, reaching 1 at half of the classifier's strongest response."""
    responses = torch.stack([family.weight @ family.difference for family in families])
    strongest = responses.max()
    if strongest > 0:
        return (2 * responses / strongest).clamp(0, 1)
    return torch.ones(len(families))


def _feature_gate(weight: Tensor, difference: Tensor) -> Tensor:
    """A feature counts as far as the classifier weighs it in the direction of its difference."""
    along = (weight * difference.sign()).clamp(min=0)
    return _saturate(along, along * difference.abs())


def _pattern_axes(weight: Tensor, difference: Tensor, frames: int) -> Tensor:
    """Gate the classifier's time course in each region as one feature, giving (frames, regions).

    Other evidence may lie in the very same frames and regions, and must not come along.
    """
    weight = weight.view(frames, -1)
    axes = F.normalize(weight, dim=0, eps=1e-30)
    return axes * _feature_gate(weight.norm(dim=0), (axes * difference.view_as(axes)).sum(0))


def fit_witness(
    features_of: Callable[[Features], Tensor],
    axes: FeatureAxes,
    y: Tensor,
    weights: Tensor,
    groups: Sequence[str],
    measure_sensitivity: Callable[[Features, Tensor], Sensitivity],
) -> Witness:
    """Fit a ridge regression to the model's answers, on the features that the model responds to.

    features_of: measures the training scans, as (scans, features).
    axes: with the frames that nearly all scans reach.
    y, weights, groups: each scan's answer from the model, its weight, and its person or run.
    measure_sensitivity: linearises the model, given the features and their class difference.
    """
    frames = axes.frames
    features = Features(axes, ["pattern", "connections"] if frames > 1 else ["pattern"])
    difference = shrink(*_class_difference(features_of(features), y, weights))
    sensitivity = measure_sensitivity(features, difference)
    gate = _saturate(sensitivity.entries, sensitivity.entries.square())
    pattern_mask = (gate[:frames].flatten() > 0.1).float()
    connection_mask = y.new_zeros(0)
    if frames > 1:
        in_space = gate.mean(0, keepdim=True)
        connection_mask = edges(in_space.T @ in_space)
        in_time = sensitivity.entries.norm(dim=1, keepdim=True)
        features = Features(axes, features.families, _saturate(in_time, in_time.square()).square())

    x = features_of(features)
    share = weights / weights.sum()
    centre = share @ x
    mean_pattern = centre[: len(pattern_mask)].view(frames, -1)
    in_pattern, in_connections = _split_evidence(
        sensitivity, *_class_difference(x, y, weights), mean_pattern
    )
    patterns, connections = x.sub_(centre).split([len(pattern_mask), len(connection_mask)], 1)
    # Each family counts equally, whatever its units, until its share is applied.
    spreads = torch.stack([patterns.norm(), connections.norm()]).clamp(min=1e-15)
    shares = _family_shares([in_pattern, in_connections])
    pattern_scale, connection_scale = shares.square() / spreads
    # A classifier that memorised these scans has their noise in its weights, so the quality is
    # measured with no more than a coarse knowledge of where it looks.
    coarse = torch.cat([pattern_scale * pattern_mask, connection_scale * connection_mask])
    quality = fit_ridge(x * coarse, y[:, None], weights, groups).quality

    courses = pattern_scale * _pattern_axes(*in_pattern, frames)
    scale = connection_scale * _feature_gate(*in_connections)
    along = torch.einsum("nep,ep->np", patterns.view(len(x), *courses.shape), courses)
    gated = torch.cat([along, connections * scale], 1)
    ridge = fit_ridge(gated, y[:, None], weights, groups, [PENALTY])
    on_courses, on_connections = ridge.weight[:, 0].split([courses.shape[1], len(scale)])
    weight = torch.cat([(courses * on_courses).flatten(), scale * on_connections])
    # Undo the ridge's shrinkage, so that the score rises one to one with y.
    centred = y - share @ y
    covariance = float((share * centred) @ (x @ weight))
    weight *= float(share @ centred.square()) / (covariance or 1)
    bias = share @ y - float(centre.double() @ weight.double())
    return Witness(Linear(features, weight[:, None], bias.view(1)), gate, quality)
