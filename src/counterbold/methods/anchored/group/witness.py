"""The witness: a linear model of a classifier's own decisions, with one score for each class.

A deep model saturates and can be fooled locally, so its own margin cannot say when an edit is
complete. The witness can. A regressor has two classes, which stand for a low and a high prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.builtin.linear import Features, Linear
from counterbold.data.windows import crop_or_pad
from counterbold.features.axes import FeatureAxes
from counterbold.methods.anchored.group.sums import Point, WeightedSum

LEAST_NEED = 0.05  # so that a scan which is past the target in every feature can still move
KEPT_AXES = 2  # an edit asks for its own many times, and two classes have two


def shrink(slope: Tensor, variance: Tensor) -> Tensor:
    """Shrink slopes that may be noise: one of three standard errors is halved."""
    return slope * slope.square() / (slope.square() + 9 * variance).clamp(min=1e-30)


class Needs(NamedTuple):
    """The probability that a person falls short of the target class in a feature x: Φ(a − bx).

    A person's lasting deviation from their class is known only as far as it is reliable.
    """

    span: slice  # of the features; nothing is known of those outside it
    a: Tensor  # (batch, features of the span)
    b: Tensor

    def of(self, features: Tensor) -> Tensor:
        """Compute it for (batch, features). It is 1 where nothing is known."""
        needs = torch.ones_like(features)
        # Φ(s) = ½ + ½ erf(s / √2), in place, since there may be millions.
        shortfall = (
            needs[:, self.span].copy_(self.a).addcmul_(self.b, features[:, self.span], value=-1)
        )
        shortfall.div_(2**0.5).erf_().add_(1).div_(2).clamp_(min=LEAST_NEED)
        return needs


@dataclass(frozen=True)
class Axis:
    """For each scan of a batch, the line from its source class to its target class."""

    features: Features
    weight: Tensor  # (batch, features)
    bias: Tensor  # (batch,)
    gate: Tensor  # (batch, frames, elements), from 0 to 1: where the model looks
    reach: Tensor  # (batch,): the score to aim for
    stride: Tensor  # (batch,): the RMS of a typical edit
    held: Tensor  # (kinds, batch, features): the evidence that the model ignores
    relative_limit: Tensor | None  # the longest edit, in standard deviations of the map
    uses_prior: bool  # whether steps are multiplied by the prior's covariance
    needs: Needs | None  # if a person's features were measured twice

    def score(self, z: Tensor) -> Tensor:
        """Score points (batch, frames, elements): −1 at the source's mean and 1 at the target's."""
        value, _ = self.sum.at(Point(self.features, z))
        return value + self.bias.to(z)

    @cached_property
    def sum(self) -> WeightedSum:
        """The score, less its bias."""
        return WeightedSum.of(self.features, self.weight)

    @cached_property
    def held_sums(self) -> list[WeightedSum]:
        """Each kind of held evidence, with weights as long as the score's."""
        weights = F.normalize(self.held, dim=2) * self.weight.norm(dim=1, keepdim=True)
        return [WeightedSum.of(self.features, weight) for weight in weights]

    def needed_sum(self, z: Tensor) -> WeightedSum | None:
        """Weight each feature of the score by how far these points need it, if that is known."""
        if self.needs is None:
            return None
        needs = self.needs.of(self.features(z.to(self.weight)))
        return WeightedSum.of(self.features, needs.mul_(self.weight))


@dataclass(frozen=True)
class Witness:
    """A linear stand-in for the model. Its tables are indexed by two classes."""

    model: Linear  # gives (batch, classes)
    gates: Tensor  # (classes, frames, elements), from 0 to 1: where the model looks
    centres: Tensor  # [j, k]: score k of class j's mean scan
    quality: Tensor  # [j, k]: how well such a score tells j from k in other people, as r
    reaches: Tensor  # [j, k]: the score to aim for on the axis from k to j
    spreads: Tensor  # [j, k]: class j's standard deviation on the axis from k
    stride: Tensor  # (): a typical edit's RMS times its weights' length; 0 if the model ignores it
    levels: Tensor  # (2,): a regressor's predictions at its two classes
    uses_prior: Tensor  # (): whether its steps are multiplied by the prior's covariance
    held: Tensor  # (kinds, classes, features): the evidence that the model ignores
    relative_limit: Tensor | None = None  # (): for maps with diffuse evidence
    # These three are there if a person's features were measured twice.
    means: Tensor | None = None  # (classes, features)
    deviations: Tensor | None = None  # (features,): the standard deviation within a class
    reliability: Tensor | None = None  # (features,): the share of that variance which repeats

    def between(self, source: Tensor, target: Tensor) -> Axis:
        """Lay out the axis for each pair of classes (batch,), on their device."""
        return self._kept_axes(tuple(source.tolist()), tuple(target.tolist()), target.device)

    @cached_property
    def _kept_axes(self) -> Callable[..., Axis]:
        return lru_cache(KEPT_AXES)(self._axis)

    def _axis(
        self, sources: tuple[int, ...], targets: tuple[int, ...], device: torch.device
    ) -> Axis:
        source, target = torch.tensor(sources), torch.tensor(targets)
        model = self.model.to(device)
        at_source = self.centres[source, target] - self.centres[source, source]
        at_target = self.centres[target, target] - self.centres[target, source]
        gap = at_target - at_source
        scale = torch.where(gap > 0, 2 / gap, 0).to(device)
        middle = ((at_source + at_target) / 2).to(device)
        weight = scale[:, None] * (model.weight.T[target] - model.weight.T[source])
        bias = scale * (model.bias[target] - model.bias[source] - middle)
        gate = torch.maximum(self.gates[source], self.gates[target]).to(device)
        reach = self.reaches[target, source].to(device)
        stride = torch.where(scale > 0, float(self.stride) / weight.norm(dim=1), 0)
        held = (self.held[:, target] - self.held[:, source]).to(device)
        limit, uses_prior = self.relative_limit, bool(self.uses_prior)
        needs = self._needs(source, target, weight)
        return Axis(
            model.features, weight, bias, gate, reach, stride, held, limit, uses_prior, needs
        )

    def _needs(self, source: Tensor, target: Tensor, weight: Tensor) -> Needs | None:
        if self.means is None or self.deviations is None or self.reliability is None:
            return None
        span = self._reliable_span
        means = self.means[:, span]
        start, end = means[source].to(weight), means[target].to(weight)
        reliability = self.reliability[span].to(weight)
        doubt = self.deviations[span].to(weight) * (reliability * (1 - reliability)).sqrt()
        precision = (1 / doubt).where(doubt > 0, 0)
        b = weight[:, span].sign() * reliability * precision
        a = (end - start).abs() * precision + b * start
        return Needs(span, a.where(doubt > 0, torch.inf), b)

    @cached_property
    def _reliable_span(self) -> slice:
        """Of a series' two families, only one is measured twice."""
        if self.reliability is None or not self.reliability.any():
            return slice(0)
        first, last = self.reliability.nonzero()[[0, -1], 0].tolist()
        return slice(first, last + 1)

    def tensors(self) -> dict[str, Tensor]:
        """Name all that `restore` needs beside the features' description."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        tensors = {name: x for name, x in values.items() if isinstance(x, Tensor)}
        return tensors | store.nest("model", self.model.state_dict())

    @classmethod
    def restore(cls, features: dict[str, Any], tensors: dict[str, Tensor]) -> "Witness":
        """Rebuild a witness from its features' description and its `tensors`."""
        model = Linear.from_settings(features, store.unnest("model", tensors))
        return cls(model, **{name: x for name, x in tensors.items() if "." not in name})

    @classmethod
    def from_format_1(cls, record: store.Record) -> "Witness":
        """Merge format 1's witnesses, one for each pair of classes, into one.

        A class's score is the mean of its pairs' scores, so two classes keep their very edits.
        """
        pairs = [(lower, max(upper, 1)) for lower, upper in record.settings["pairs"]]
        stored = [
            store.unnest(f"witness.{a}.{b}", record.tensors) for a, b in record.settings["pairs"]
        ]
        elements = stored[0]["gate"].shape[1]
        models = [
            Linear.from_format_1(store.unnest("model", tensors), elements, "series")
            for tensors in stored
        ]
        model = _stacked(models)
        n_classes = 1 + max(upper for _, upper in pairs)
        signs = torch.zeros(len(pairs), n_classes)
        quality = torch.ones(n_classes, n_classes)
        qualities, strides = torch.stack([tensors["figures"] for tensors in stored]).float().T
        for row, (lower, upper) in enumerate(pairs):
            signs[row, lower], signs[row, upper] = -1, 1
            quality[lower, upper] = quality[upper, lower] = qualities[row]
        frames = min(len(tensors["gate"]) for tensors in stored)
        pair_gates = torch.stack([tensors["gate"][:frames] for tensors in stored])
        is_heeded = strides > 0
        stride = (strides * model.weight.norm(dim=0))[is_heeded].mean().nan_to_num()
        mixing = signs / n_classes
        return cls(
            Linear(model.features, model.weight @ mixing, model.bias.float() @ mixing),
            gates=torch.stack([pair_gates[column != 0].amax(0) for column in signs.T]),
            centres=torch.eye(n_classes),
            quality=quality,
            reaches=1.15 / quality.clamp(min=0.35),
            spreads=(quality.clamp(0.1, 1) ** -2 - 1).sqrt(),
            stride=stride,
            levels=torch.tensor([-1.0, 1.0]),
            uses_prior=torch.tensor(True),
            held=torch.zeros(0, n_classes, len(model.weight)),
        )


def _stacked(models: list[Linear]) -> Linear:
    """Make one model with an output for each of these, whose patterns may differ in length."""
    first = models[0].features
    regions = first.axes.regions
    frames = max(model.features.axes.frames for model in models)
    columns = []
    for model in models:
        size = model.features.axes.frames * regions
        pattern = crop_or_pad(model.weight[:size].view(-1, regions), frames)
        columns.append(torch.cat([pattern.flatten(), model.weight[size:, 0]]))
    length = min(len(model.features.frame_weights) for model in models)
    frame_weights = torch.stack([model.features.frame_weights[:length] for model in models])
    axes = FeatureAxes(first.axes.kind, regions, frames)
    features = Features(axes, first.families, frame_weights.mean(0))
    return Linear(features, torch.stack(columns, 1), torch.cat([model.bias for model in models]))
