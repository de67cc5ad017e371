"""The scales on which networks and methods see a scan."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from counterbold.data.scan import Scan


class Units(NamedTuple):
    """Standard units: each element's mean and standard deviation over the training scans."""

    mean: Tensor  # (elements,)
    std: Tensor

    @classmethod
    def of(cls, scans: Sequence[Scan]) -> "Units":
        """Measure them. Without time, elements in the same units share one standard deviation."""
        kind = scans[0].kind

        def valid(scan: Scan) -> np.ndarray:
            return kind.encode(scan.valid[None])[0]

        count = np.maximum(1, sum(valid(scan).sum(0, dtype=float) for scan in scans))
        mean = sum(scan.encoded.sum(0, dtype=float) for scan in scans) / count
        squares = (((scan.encoded - mean) ** 2 * valid(scan)).sum(0) for scan in scans)
        variance = sum(squares) / count
        if not kind.has_time:
            scales = kind.relative_scales(mean)
            variance = scales**2 * np.average(variance / scales**2, weights=count)
        std = np.sqrt(np.where(variance > 0, variance, 1))
        return cls(torch.tensor(mean).float(), torch.tensor(std).float())

    def to(self, like: Tensor) -> "Units":
        """Move them to a tensor's device and dtype."""
        return Units(self.mean.to(like), self.std.to(like))

    def standardize(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        """Convert encoded scans. An entry that is not `valid` is zero in any units."""
        mean, std = self.to(x)
        z = (x - mean) / std
        return z if valid is None else z * valid

    def standardize_scan(self, scan: Scan) -> Tensor:
        """Convert one scan: (frames, elements), with zeros in its gaps."""
        z = torch.tensor(scan.encoded)
        mean, std = self.to(z)
        z.sub_(mean).div_(std)
        if scan.missing.any() or scan.censored.any():
            z *= torch.tensor(scan.kind.encode(scan.valid[None])[0])
        return z

    def restore(self, z: Tensor) -> Tensor:
        """Undo `standardize`."""
        mean, std = self.to(z)
        return z * std + mean

    def tensors(self) -> dict[str, Tensor]:
        """Name them as records do."""
        return {"mean": self.mean, "spread": self.std}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Units":
        return cls(tensors["mean"], tensors["spread"])


def unit_range(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's minimum and range within the mask, so that (x − low) / span lies in [0, 1]."""
    axes = tuple(range(1, x.ndim))
    low = x.where(mask, torch.inf).amin(axes, keepdim=True).nan_to_num(posinf=0)
    span = x.where(mask, low).amax(axes, keepdim=True) - low
    return low, span.where(span > 0, 1)
