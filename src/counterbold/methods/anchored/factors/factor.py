"""One factor: how it is measured in a scan, and in which direction it is moved."""

from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold import store
from counterbold.data.kinds import Kind, kind_from_settings
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.windows import crop_or_pad, nonzero_frames
from counterbold.features import FAMILIES
from counterbold.features.axes import FeatureAxes
from counterbold.features.connectivity import from_edges
from counterbold.features.family import Family, PairFamily
from counterbold.features.lags import leads
from counterbold.methods.anchored.factors.shapes import (
    Dilution,
    SharedSignal,
    at_one_moment,
    filtered,
)
from counterbold.methods.steps import columns


@dataclass(frozen=True, eq=False)
class Factor:
    """A weighted mean of some features of one family. Points are (batch, frames, elements).

    Without time, the features are the elements themselves.
    """

    kind: Kind
    width: int  # the elements of a whole point
    family: str
    elements: Tensor  # the columns of a point that it reads, and that its edit changes
    loadings: Tensor  # (features of those elements,); their absolute values add up to 1
    frame_weights: Tensor | None = None  # (frames, 1): when the model looks
    course: Tensor | None = None  # (frames, 1): the time course of a pattern, with an RMS of 1
    by_lag: Tensor | None = None  # (lags,): the weight of each lag from 1
    gains: Tensor | None = None  # (frequencies,): the amplitude that a band's cause adds
    signal: SharedSignal | None = None  # of a coupling in series
    dilution: Dilution | None = None  # of one in matrices

    def features(self, z: Tensor) -> Tensor:
        """Measure all the family's features among its elements: (batch, features)."""
        return self._features(columns(z, self.elements), self._weights(z))

    def value(self, z: Tensor) -> Tensor:
        """Measure the factor: (batch,)."""
        return self._value(columns(z, self.elements), self._weights(z))

    def gradient(self, z: Tensor) -> Tensor:
        """∇ of the value, in the factor's elements alone: (batch, frames, its elements)."""
        return self.linearised(z)[1]

    def linearised(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Give the `value` and the `gradient` together."""
        with torch.enable_grad():
            x = columns(z, self.elements).detach().requires_grad_()
            value = self._value(x, self._weights(z))
            return value.detach(), torch.autograd.grad(value.sum(), x)[0]

    def nudges(self, z: Tensor, amounts: Tensor) -> Tensor:
        """∇ of weighted sums of its features at one point z: (sums, frames, its elements)."""
        with torch.enable_grad():
            x = columns(z, self.elements).repeat(len(amounts), 1, 1).requires_grad_()
            features = self._features(x, self._weights(z).expand(len(x), -1, -1))
            return torch.autograd.grad(features, x, amounts)[0]

    def direction(
        self, z: Tensor, falls: Tensor | None = None, gradient: Tensor | None = None
    ) -> Tensor:
        """Give the likeliest change that raises the value, shaped as `gradient` is.

        falls: (batch,), the scans that will move against it. gradient: at z. Both if known.
        """
        if self.signal:
            return self._weights(z) * self.signal.direction(z, self.loadings, falls)
        if self.dilution:
            return self.dilution.direction(columns(z, self.elements), self.loadings)
        if gradient is None:
            gradient = self.gradient(z)
        if self.gains is not None:
            return filtered(gradient, self.gains)
        return at_one_moment(gradient) if self.family == "peaks" else gradient

    def alone(self) -> "Factor":
        """Make a copy whose edit changes its own features, and as little else as it can."""
        signal = self.signal and replace(self.signal, added_variance=torch.zeros(()))
        return replace(self, signal=signal)

    def spread_out(self, part: Tensor, z: Tensor) -> Tensor:
        """Give a gradient or direction the shape of z, with zeros in the other elements."""
        return z.new_zeros(len(part), *z.shape[1:]).index_copy_(2, self.elements.to(z.device), part)

    def narrowed(self, loadings: Tensor) -> "Factor":
        """Take new loadings, and keep only the elements that they involve."""
        is_used = self._involvement(loadings) > 0
        loadings = F.normalize(loadings[self._features_among(is_used)], 1, dim=0)
        signal = self.signal and replace(self.signal, unmixing=self.signal.unmixing[:, is_used])
        return replace(self, elements=self.elements[is_used], loadings=loadings, signal=signal)

    def among(self, elements: Tensor) -> Tensor:
        """Mark its features that involve only these elements."""
        return self._features_among(torch.isin(self.elements, elements))

    def within(self, is_kept: Tensor) -> "Factor":
        """Keep the features among some of its elements, unless that leaves none."""
        loadings = self.loadings * self._features_among(is_kept)
        return self.narrowed(loadings) if loadings.any() else self

    def without(self, part: "Factor") -> "Factor | None":
        """Take the features that a narrowed copy has lost, or None if it has them all."""
        is_kept = self.among(part.elements)
        is_kept[is_kept.clone()] = part.loadings != 0
        rest = self.loadings * ~is_kept
        return self.narrowed(rest) if rest.any() else None

    def overlaps(self, other: "Factor") -> bool:
        """Whether moving one can change the other."""
        return bool(torch.isin(self.elements, other.elements).any())

    @cached_property
    def regions(self) -> tuple[int, ...]:
        """The positions of its regions, the most involved first."""
        by_element = np.zeros(self.width)
        by_element[self.elements.numpy()] = self._involvement(self.loadings).numpy()
        by_region = self.kind.sum_by_region(by_element)
        order = np.argsort(-by_region, kind="stable")
        return tuple(order[: np.count_nonzero(by_region)].tolist())

    @cached_property
    def n_regions(self) -> int:
        """The regions of a whole scan."""
        return len(self.kind.sum_by_region(np.zeros(self.width)))

    def _features_among(self, is_kept: Tensor) -> Tensor:
        """Mark the features that involve no other elements than those of a mask."""
        if not self._has_pairs:
            return is_kept.repeat(len(self.loadings) // len(is_kept))
        first, second = map(torch.tensor, edge_regions(len(self.elements)))
        return is_kept[first] & is_kept[second]

    def _involvement(self, loadings: Tensor) -> Tensor:
        """Add up the sizes of each element's loadings."""
        if self._has_pairs:
            return from_edges(loadings.abs(), len(self.elements)).sum(0)
        return loadings.abs().view(-1, len(self.elements)).sum(0)

    @property
    def _has_pairs(self) -> bool:
        return self.kind.has_time and issubclass(FAMILIES[self.family], PairFamily)

    def _weights(self, z: Tensor) -> Tensor:
        """A censored frame is all zeros, and does not count."""
        weights = nonzero_frames(z).to(z)
        if self.frame_weights is None:
            return weights
        return weights * crop_or_pad(self.frame_weights, z.shape[1], self.frame_weights.mean()).to(
            z
        )

    def _features(self, x: Tensor, weights: Tensor) -> Tensor:
        if not self.kind.has_time:
            return x[:, 0]
        if self.course is not None:
            return following(x, weights, self.course)
        if self.by_lag is not None:
            return leads(x, weights, self.by_lag.tolist())
        return self._family(x, weights)

    def _value(self, x: Tensor, weights: Tensor) -> Tensor:
        if not self.kind.has_time or self.course is not None or self.by_lag is not None:
            return self._features(x, weights) @ self.loadings.to(x)
        return self._family.combined(x, weights, self.loadings.to(x))

    @cached_property
    def _family(self) -> Family:
        return FAMILIES[self.family](FeatureAxes(self.kind, len(self.elements), 0))

    def to_record(self) -> store.Record:
        """Pack the factor."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
        settings = {"kind": asdict(self.kind), "width": self.width, "family": self.family}
        for name, shape in ("signal", self.signal), ("dilution", self.dilution):
            tensors |= store.nest(name, vars(shape) if shape else {})
        return store.Record(settings, tensors)

    @classmethod
    def from_record(cls, record: store.Record) -> "Factor":
        """Load what `to_record` packed."""
        kind = kind_from_settings(record.settings["kind"])
        values: dict[str, Any] = {name: x for name, x in record.tensors.items() if "." not in name}
        for name, shape in ("signal", SharedSignal), ("dilution", Dilution):
            if stored := store.unnest(name, record.tensors):
                values[name] = shape(**stored)
        values |= record.settings | {"kind": kind}
        return cls(**values)


def following(x: Tensor, weights: Tensor, course: Tensor) -> Tensor:
    """Regress each region of x on a time course (frames, 1), giving (batch, regions)."""
    course = crop_or_pad(course, x.shape[1]).to(x)
    return (weights * course * x).sum(1) / (weights * course.square()).sum(1).clamp(min=1e-12)
