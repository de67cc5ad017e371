"""The witness: a linear model of a classifier's own decisions, with one score for each class.

A deep model saturates and can be fooled locally, so its own margin cannot say when an edit is
complete. The witness can. A regressor has two classes, which stand for a low and a high prediction.
"""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.builtin.linear import Features, Linear
from counterbold.data.windows import crop_or_pad
from counterbold.features.axes import FeatureAxes

LEAST_NEED = 0.05  # so that a scan which is past the target in every feature can still move


def shrink(slope: Tensor, variance: Tensor) -> Tensor:
    """Shrink slopes that may be noise: one of three standard errors is halved."""
    return slope * slope.square() / (slope.square() + 9 * variance).clamp(min=1e-30)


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

    def score(self, z: Tensor) -> Tensor:
        """Score points (batch, frames, elements): −1 at the source's mean and 1 at the target's."""
        return (self.features(z.to(self.weight)) * self.weight).sum(1).add(self.bias).to(z)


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
        device = target.device
        source, target = source.cpu(), target.cpu()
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
        limit = self.relative_limit
        return Axis(
            model.features, weight, bias, gate, reach, stride, held, limit, bool(self.uses_prior)
        )

    def needs(self, z: Tensor, source: Tensor, target: Tensor, axis: Axis) -> Tensor | None:
        """Give the probability that each person falls short of the target class in each feature.

        A person's lasting deviation from their class is known only as far as it is reliable.
        Returns (batch, features), or None if nothing is known of it.
        """
        if self.means is None or self.deviations is None or self.reliability is None:
            return None
        x = axis.features(z.to(axis.weight))
        start, end = self.means[source.cpu()].to(x), self.means[target.cpu()].to(x)
        reliability = self.reliability.to(x)
        shortfall = (end - start).abs() - axis.weight.sign() * reliability * (x - start)
        doubt = self.deviations.to(x) * (reliability * (1 - reliability)).sqrt()
        need = torch.special.ndtr(shortfall / doubt.clamp(min=1e-30))
        return need.clamp(min=LEAST_NEED).where(doubt > 0, 1)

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
