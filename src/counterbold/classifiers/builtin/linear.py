"""Linear models on families of features, and the ridge regression that fits them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from counterbold.data.kinds import KINDS, kind_from_settings
from counterbold.data.splits import fold_numbers
from counterbold.data.windows import crop_or_pad, nonzero_frames
from counterbold.features import FAMILIES
from counterbold.features.axes import FeatureAxes
from counterbold.runtime.products import row_products

FOLDS = 5
BLOCK = 1 << 15  # features that are made float64 at once, so that they stay in the cache
PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # relative to a scan's squared length


class Features(nn.Module):
    """Computes some families of features side by side, as the input of a linear model.

    frame_weights: (frames, 1), how much each frame counts. Later frames get their mean.
    scale: a factor for the first family.
    columns: the positions of the features that are kept, if not all. They are not stored.
    """

    frame_weights: Tensor

    def __init__(
        self,
        axes: FeatureAxes,
        families: Sequence[str],
        frame_weights: Tensor | None = None,
        scale: float = 1.0,
        columns: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.axes = axes
        self.families = list(families)
        self.scale = scale
        self.columns = columns
        self.register_buffer(
            "frame_weights", torch.ones(1, 1) if frame_weights is None else frame_weights
        )

    def forward(self, z: Tensor) -> Tensor:
        """Compute (batch, features) from encoded scans of (batch, frames, elements)."""
        weights = self.weights_of(z)
        first, *others = (FAMILIES[name](self.axes)(z, weights) for name in self.families)
        first = first if self.scale == 1 else self.scale * first
        features = torch.cat([first, *others], 1) if others else first
        return features if self.columns is None else features[:, self.columns]

    def weights_of(self, z: Tensor) -> Tensor:
        """Say how much each frame of encoded scans counts: (batch, frames, 1)."""
        weights = crop_or_pad(self.frame_weights, z.shape[1], self.frame_weights.mean())
        # A model gets no mask, so it tells a censored frame by its zeros.
        return weights * nonzero_frames(z)

    def describe(self) -> dict[str, Any]:
        """Give the settings that `Linear.from_settings` needs beside the tensors."""
        sizes = {"regions": self.axes.regions, "frames": self.axes.frames}
        choice = {"families": self.families, "scale": self.scale}
        return {"kind": asdict(self.axes.kind)} | sizes | choice


class Linear(nn.Module):
    """An affine function of `Features`."""

    weight: Tensor  # (features, outputs)
    bias: Tensor

    def __init__(self, features: Features, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.of_encoded(self.features.axes.kind.encode(x))

    def of_encoded(self, z: Tensor) -> Tensor:
        """Compute (batch, outputs) from encoded scans of (batch, frames, elements)."""
        # In float64: patterns in raw units can be far larger than their differences.
        dtype = torch.float32 if self.weight.is_mps else torch.float64
        features = self.features(z.to(self.weight))
        blocks = zip(features.split(BLOCK, 1), self.weight.split(BLOCK), strict=True)
        return sum((x.to(dtype) @ weight.to(dtype) for x, weight in blocks), self.bias).to(z)

    @classmethod
    def from_settings(cls, settings: dict[str, Any], tensors: dict[str, Tensor]) -> "Linear":
        """Rebuild a model from `Features.describe` and its state."""
        kind = kind_from_settings(settings["kind"])
        axes = FeatureAxes(kind, settings["regions"], settings["frames"])
        frame_weights = tensors["features.frame_weights"]
        features = Features(axes, settings["families"], frame_weights, settings["scale"])
        return cls(features, tensors["weight"], tensors["bias"])

    @classmethod
    def from_format_1(cls, tensors: dict[str, Tensor], regions: int, kind: str) -> "Linear":
        """Rebuild a model of format 1: a pattern, then connections if frames have weights."""
        frame_weights = tensors["features.frame_weights"]
        has_connections = len(frame_weights) > 0
        connections = regions * (regions - 1) // 2 if has_connections else 0
        frames = (len(tensors["weight"]) - connections) // regions
        families = ["pattern"] if frames else []
        if has_connections:
            families.append("connections")
        axes = FeatureAxes(KINDS[kind](), regions, frames)
        features = Features(axes, families, frame_weights if has_connections else None)
        return cls(features, tensors["weight"], tensors["bias"])


@dataclass(frozen=True)
class Ridge:
    """A fitted ridge regression, and how well it did in cross-validation."""

    weight: Tensor  # (features, outputs)
    bias: Tensor
    held_out: Tensor  # (scans, outputs): each scan's outputs from a fit without its group
    quality: float  # their correlation with the targets


def balancing_weights(memberships: Tensor) -> Tensor:
    """Weight the scans so that each class of (scans, classes) has one total, with mean 1."""
    weights = (memberships / memberships.sum(0).clamp(min=1e-9)).sum(1)
    return weights / weights.mean()


def fit_ridge(
    x: Tensor,
    y: Tensor,
    weights: Tensor,
    groups: Sequence[str],
    penalties: Sequence[float] = PENALTIES,
) -> Ridge:
    """Fit a weighted ridge regression, choosing its penalty by cross-validation over groups.

    The outputs are rescaled to the targets' units, so the penalty only chooses a direction.
    x: (scans, features), which is centred in place. y: (scans, outputs). weights: (scans,).
    """
    share = weights / weights.sum()
    centre = share @ x
    x = x.sub_(centre)
    dual = fit_kernel_ridge(row_products(x), y, weights, groups, penalties)
    weight = x.T @ dual.weight
    bias = dual.bias - (centre.double() @ weight.double()).float()
    return replace(dual, weight=weight, bias=bias)


def fit_kernel_ridge(
    gram: Tensor,
    y: Tensor,
    weights: Tensor,
    groups: Sequence[str],
    penalties: Sequence[float] = PENALTIES,
) -> Ridge:
    """Do as `fit_ridge` does, from the products (scans, scans) of centred features.

    The result has a weight for each scan, in place of each feature.
    """
    offset = weights / weights.sum() @ y
    y = (y - offset).double()
    root = weights.double().sqrt()[:, None]
    gram = gram.double()
    unit = float(gram.diagonal().mean()) or 1.0

    def duals(rows: Tensor, penalties: Sequence[float]) -> Tensor:
        """Solve for these rows' dual coefficients: (penalties, rows, outputs)."""
        r = root[rows]
        weighted = gram[rows][:, rows].mul_(r).mul_(r.T)
        solutions = [solve_ridge(weighted, unit * penalty, r * y[rows]) for penalty in penalties]
        return r * torch.stack(solutions)

    folds = torch.tensor(fold_numbers(groups, FOLDS))
    held_out = y.new_zeros(len(penalties), *y.shape)
    if len(folds.unique()) > 1:
        for fold in folds.unique():
            is_test = folds == fold
            held_out[:, is_test] = gram[is_test][:, ~is_test] @ duals(~is_test, penalties)
    lengths = (root * held_out).norm(dim=(1, 2)).clamp(min=1e-30)
    fit = (root * held_out * root * y).sum((1, 2)) / lengths
    best = int(fit.argmax())
    dual = duals(torch.ones(len(y), dtype=torch.bool), [penalties[best]])[0]
    spread = (root * y).norm().clamp(min=1e-30)
    # With one group nothing is held out, and the fitted values give the scale.
    output_spread = (root * held_out[best]).norm() or (root * (gram @ dual)).norm() or 1
    scale = spread / float(output_spread)
    outputs = (scale * held_out[best]).float() + offset
    return Ridge((scale * dual).float(), offset, outputs, float(fit[best] / spread))


def solve_ridge(gram: Tensor, penalty: Tensor | float, y: Tensor) -> Tensor:
    """Solve (gram + diag(penalty)) dual = y, for a positive penalty."""
    lower = gram.clone().T  # it is symmetric, and LAPACK factors this layout without a copy
    lower.diagonal().add_(penalty)
    torch.linalg.cholesky_ex(lower, out=(lower, lower.new_zeros((), dtype=torch.int32)))
    halfway = torch.linalg.solve_triangular(lower, y, upper=False)
    return torch.linalg.solve_triangular(lower.T, halfway, upper=True)
