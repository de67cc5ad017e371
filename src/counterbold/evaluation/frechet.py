"""Fréchet distances between real scans and counterfactuals, of the series and of connectivity."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.errors import naming_file, require_extra
from counterbold.features.connectivity import correlations, from_edges
from counterbold.features.family import Family
from counterbold.features.feature_set import FeatureSet
from counterbold.features.pooling import mean_of_known

INCEPTION = "inception_v3.tv_in1k"
IMAGE_SIZE = 299
BATCH = 8
MOST_SCANS = 1000
Embed = Callable[[Tensor], Tensor]  # grey images from −1 to 1 (batch, 299, 299) -> features


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """Compute ‖m_a − m_b‖² + tr(C_a + C_b − 2 (C_a C_b)^½), for (samples, features).

    The last trace is the sum of the singular values of the centred samples' cross product.
    """
    x, y = ((sample - sample.mean(0)).double() / (len(sample) - 1) ** 0.5 for sample in (a, b))
    spread = x.square().sum() + y.square().sum() - 2 * torch.linalg.svdvals(x @ y.T).sum()
    return float((a.mean(0) - b.mean(0)).double().square().sum() + spread.clamp(min=0))


def _sample_flipped(explanations: Sequence[Explanation]) -> list[Explanation]:
    return subsample([e for e in explanations if e.status == "flipped"], MOST_SCANS)


def fmri_distances(explanations: Sequence[Explanation]) -> dict[str, float]:
    """Compare the flipped scans with their originals, as 100 × the distance per unit of variance.

    "frechet" is on the log band powers of series, or on the values of maps. "fc_frechet" is on the
    connections, in the unit of the findings. Each needs two flipped scans.
    """
    flipped = _sample_flipped(explanations)
    if len(flipped) < 2:
        return {}
    features = FeatureSet.of(flipped)
    distances = {}
    if features.kind.has_time:
        timed = [e for e in flipped if not e.unplaced_frames]
        if len(timed) >= 2:
            powers = _measure_both(features["spectrum"], timed)
            distances["frechet"] = _relative_distance(np.log(powers + 1e-12))
    elif features.kind.has_activation:
        distances["frechet"] = _relative_distance(_measure_both(features["activation"], flipped))
    if features.kind.has_connections:
        connections = _measure_both(features["connections"], flipped)
        distances["fc_frechet"] = _relative_distance(connections)
    return distances


def _measure_both(family: Family, explanations: list[Explanation]) -> np.ndarray:
    """(explanations, 2, features): of the original, and of the counterfactual."""
    return np.array([[family.measure(e.before), family.measure(e.after)] for e in explanations])


def _relative_distance(values: np.ndarray) -> float:
    """values: from `_measure_both`. A gap counts as the originals' mean."""
    centred = torch.from_numpy(values - mean_of_known(values[:, 0])).nan_to_num_()
    real, edited = centred.unbind(1)
    return 100 * frechet_distance(real, edited) / float(real.var(0).sum().clamp(min=1e-30))


def inception(weights: str | Path | None = None) -> Embed:
    """Load Inception v3 from timm's weights in a folder or file, or else from the hub."""
    require_extra("fid", "FID")
    import timm

    file = weights
    if weights and Path(weights).is_dir():
        file = Path(weights) / "model.safetensors"
    with naming_file(file or f"{INCEPTION} from the Hugging Face hub"):
        source = {"file": str(file)} if file else None
        model = timm.create_model(
            INCEPTION, pretrained=True, pretrained_cfg_overlay=source, num_classes=0
        ).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))

    @torch.no_grad()
    def embed(images: Tensor) -> Tensor:
        colour = ((images[:, None] + 1) / 2 - mean) / std
        return model(colour.contiguous(memory_format=torch.channels_last))

    return embed


def _render(scan: Scan, original: Scan, as_connectivity: bool) -> Tensor:
    """Regions run down. Grey spans ±3 of the original's standard deviations, or r from −1 to 1.

    For other measures of connectivity, it spans ± the original's largest connection.
    """

    def scale(reference: np.ndarray, axis: int | None) -> np.ndarray:
        limit = (3 * reference.std(axis)).clip(1e-12)
        return np.where(scan.valid, (scan.array - reference.mean(axis)) / limit, 0)

    if as_connectivity:
        is_r = scan.kind.has_time or getattr(scan.kind, "measure", None) == "correlation"
        limit = 1.0 if is_r else float(correlations(original).abs().max()) or 1.0
        image = from_edges(correlations(scan) / limit, len(scan.missing)).fill_diagonal_(1)
    elif scan.kind.has_time:
        image = torch.tensor(scale(original.array[~scan.censored], 0).T).float()
    else:
        image = torch.tensor(np.atleast_2d(scale(original.array[scan.valid], None))).float()
    batch = image.clamp(-1, 1)[None, None]
    return F.interpolate(batch, (IMAGE_SIZE, IMAGE_SIZE), mode="bilinear", antialias=True)[0, 0]


class Fid:
    """The Fréchet Inception distance between scans and their counterfactuals, drawn as images.

    It remembers each image's features, since all the methods in a comparison share their originals.
    """

    def __init__(self, embed: Embed) -> None:
        self.embed = embed
        self._cache: dict[tuple[str, bool], Tensor] = {}  # by digest and `as_connectivity`

    def __call__(self, explanations: Sequence[Explanation]) -> dict[str, float]:
        """Compute "fid" on the flipped scans' values, and "fc_fid" on their correlations."""
        flipped = _sample_flipped(explanations)
        if len(flipped) < 2:
            return {}
        distances = {}
        if flipped[0].kind.has_activation:
            distances["fid"] = self._distance(flipped, as_connectivity=False)
        if flipped[0].kind.has_connections:
            distances["fc_fid"] = self._distance(flipped, as_connectivity=True)
        return distances

    def _distance(self, explanations: list[Explanation], as_connectivity: bool) -> float:
        real = self._features([(e.before, e.before) for e in explanations], as_connectivity)
        edited = self._features([(e.after, e.before) for e in explanations], as_connectivity)
        return frechet_distance(real, edited)

    def _features(self, pairs: list[tuple[Scan, Scan]], as_connectivity: bool) -> Tensor:
        """pairs: each a scan to draw, and the original that sets its grey scale."""
        new = [pair for pair in pairs if (pair[0].digest, as_connectivity) not in self._cache]
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            images = torch.stack([_render(*pair, as_connectivity) for pair in batch])
            for (scan, _), features in zip(batch, self.embed(images), strict=True):
                self._cache[scan.digest, as_connectivity] = features
        return torch.stack([self._cache[scan.digest, as_connectivity] for scan, _ in pairs])
