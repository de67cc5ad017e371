"""One linear model on patterns and connectivity: reference classifier, witness and probe."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from counterbold.data.moments import as_series
from counterbold.data.splits import fold_numbers
from counterbold.features.connectivity import connectivity, edges
from counterbold.runtime import products

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # relative to a scan's squared length


def crop_or_pad(x: Tensor, frames: int, fill: Tensor | float = 0.0) -> Tensor:
    """Crop or extend (..., frames, n) in time."""
    if x.shape[-2] >= frames:
        return x[..., :frames, :]
    extra = x.new_zeros(*x.shape[:-2], frames - x.shape[-2], x.shape[-1]) + fill
    return torch.cat([x, extra], -2)


class Features(nn.Module):
    """A scan's first `frames` frames, then its connections if `frame_weights` has any."""

    frame_weights: Tensor

    def __init__(self, frames: int, frame_weights: Tensor) -> None:
        """frame_weights: (n, 1), in connectivity. Later frames get their mean."""
        super().__init__()
        self.frames = frames
        self.register_buffer("frame_weights", frame_weights)

    def forward(self, x: Tensor) -> Tensor:
        """(batch, frames, regions) -> (batch, features)."""
        pattern = self.pattern(x).flatten(1)
        if not len(self.frame_weights):
            return pattern
        weights = crop_or_pad(self.frame_weights, x.shape[1], self.frame_weights.mean())
        measured = (x != 0).any(2, keepdim=True)
        return torch.cat([pattern, edges(connectivity(x, weights * measured))], 1)

    def pattern(self, x: Tensor) -> Tensor:
        return crop_or_pad(x, self.frames)


class Response(Features):
    """A task's response times `scale`, then the connections if they are asked for.

    The response is the first `frames` frames or, if that is 0, each region's mean. A frame that is
    censored or past the scan's end counts as that mean, so it says nothing of its own.
    """

    response_frames: Tensor
    scale: Tensor

    def __init__(self, frames: int, connections: bool = False, scale: float = 1.0) -> None:
        super().__init__(frames, torch.ones(1, 1) if connections else torch.ones(0, 1))
        self.register_buffer("response_frames", torch.tensor([frames]))
        self.register_buffer("scale", torch.tensor([scale]))

    def pattern(self, x: Tensor) -> Tensor:
        measured = (x != 0).any(2, keepdim=True)
        mean = x.where(measured, 0).sum(1, keepdim=True) / measured.sum(1, keepdim=True).clamp(
            min=1
        )
        if not self.frames:
            return self.scale * mean
        return self.scale * crop_or_pad(x.where(measured, mean), self.frames, mean)


class Linear(nn.Module):
    weight: Tensor  # (features, outputs)
    bias: Tensor

    def __init__(
        self, features: Features, weight: Tensor, bias: Tensor, kind: str = "series"
    ) -> None:
        super().__init__()
        self.features, self.kind = features, kind
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        # In float64: patterns in raw units can be far larger than their differences.
        exact = torch.float32 if x.device.type == "mps" else torch.float64
        features = self.features(as_series(x, self.kind).to(self.weight))
        return (features.to(exact) @ self.weight.to(exact) + self.bias).to(x)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], regions: int, kind: str) -> "Linear":
        weights = tensors["features.frame_weights"]
        features: Features
        if "features.scale" in tensors:
            frames, scale = tensors["features.response_frames"], tensors["features.scale"]
            features = Response(int(frames), len(weights) > 0, float(scale))
        else:
            connections = regions * (regions - 1) // 2 if len(weights) else 0
            features = Features((len(tensors["weight"]) - connections) // regions, weights)
        return cls(features, tensors["weight"], tensors["bias"], kind)


@dataclass(frozen=True)
class Ridge:
    weight: Tensor  # (features, outputs)
    bias: Tensor
    held_out: Tensor  # (scans, outputs): each scan's outputs from a fit without its group
    quality: float  # their correlation with the targets


def balancing_weights(memberships: Tensor) -> Tensor:
    """Scan weights of mean 1 that give each class of (scans, classes) the same total."""
    weights = (memberships / memberships.sum(0).clamp(min=1e-9)).sum(1)
    return weights / weights.mean()


def fit_ridge(
    x: Tensor,
    y: Tensor,
    weights: Tensor,
    groups: Sequence[str],
    penalties: Sequence[float] = PENALTIES,
) -> Ridge:
    """Weighted ridge regression through the Gram matrix, its penalty chosen by folds of groups.

    The outputs are rescaled to the targets' units, so the penalty only chooses a direction.
    x: (scans, features), which is centred in place. y: (scans, outputs). weights: (scans,).
    """
    share = weights / weights.sum()
    centre, offset = share @ x, share @ y
    x, y, root = x.sub_(centre), (y - offset).double(), weights.double().sqrt()[:, None]
    gram = products.gram(x.T).double()
    unit = float(gram.diagonal().mean()) or 1.0

    def duals(rows: Tensor) -> Tensor:
        """(penalties, rows, outputs)."""
        r = root[rows]
        values, vectors = torch.linalg.eigh(r * gram[rows][:, rows] * r.T)
        shrunk = 1 / (values + unit * torch.tensor(penalties)[:, None])
        return r * (vectors @ (shrunk[..., None] * (vectors.T @ (r * y[rows]))))

    folds = torch.tensor(fold_numbers(groups, 5))
    held_out = y.new_zeros(len(penalties), *y.shape)
    for fold in folds.unique() if len(folds.unique()) > 1 else ():
        held_out[:, folds == fold] = gram[folds == fold][:, folds != fold] @ duals(folds != fold)
    fit = (root * held_out * root * y).sum((1, 2)) / (root * held_out).norm(dim=(1, 2)).clamp(
        min=1e-30
    )
    best = int(fit.argmax())
    dual = duals(torch.ones(len(x), dtype=torch.bool))[best]
    spread = (root * y).norm().clamp(min=1e-30)
    scale = spread / float((root * held_out[best]).norm() or (root * (gram @ dual)).norm() or 1)
    weight = x.T @ (scale * dual).float()
    bias = offset - (centre.double() @ weight.double()).float()
    return Ridge(weight, bias, (scale * held_out[best]).float() + offset, float(fit[best] / spread))
