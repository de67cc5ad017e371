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
from counterbold.errors import InputError, naming_file
from counterbold.features.connectivity import correlations, from_edges
from counterbold.features.feature_set import FeatureSet
from counterbold.features.pooling import mean_of_known

INCEPTION, SIZE = "inception_v3.tv_in1k", 299
MOST_SCANS = 1000
Embed = Callable[[Tensor], Tensor]  # grey images from −1 to 1 (batch, 299, 299) -> features


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """‖m_a − m_b‖² + tr(C_a + C_b − 2 (C_a C_b)^½), for (samples, features).

    The last trace is the sum of the singular values of the centred samples' cross product.
    """
    x, y = ((own - own.mean(0)).double() / (len(own) - 1) ** 0.5 for own in (a, b))
    spread = x.square().sum() + y.square().sum() - 2 * torch.linalg.svdvals(x @ y.T).sum()
    return float((a.mean(0) - b.mean(0)).double().square().sum() + spread.clamp(min=0))


def _flipped(explanations: Sequence[Explanation]) -> list[Explanation]:
    found = subsample([e for e in explanations if e.status == "flipped"], MOST_SCANS)
    return found if found[1:] else []


def fmri_distances(explanations: Sequence[Explanation]) -> dict[str, float]:
    """On band powers (or a map's values) and on Fisher z: 100 × the distance per unit variance."""
    if not (own := _flipped(explanations)):
        return {}
    fields, found = FeatureSet.of(own), {}
    families = (
        {"frechet": "spectrum", "fc_frechet": "connections"}
        if fields.frames
        else {"frechet": "activation"}
    )
    for name, family in families.items():
        usable = [e for e in own if family != "spectrum" or not e.unplaced_frames]
        if len(usable) < 2:
            continue
        both = np.array([[fields[family].measure(s) for s in (e.before, e.after)] for e in usable])
        both = np.log(both + 1e-12) if family == "spectrum" else both
        real, made = torch.from_numpy(both - mean_of_known(both[:, 0])).nan_to_num_().unbind(1)
        found[name] = 100 * frechet_distance(real, made) / float(real.var(0).sum().clamp(min=1e-30))
    return found


def inception(weights: str | Path | None = None) -> Embed:
    """weights: a folder or file with timm's; the hub's by default."""
    try:
        import timm
    except ImportError:
        raise InputError('FID needs timm: install counterbold with the extra "fid".') from None
    file = weights and (Path(weights) / "model.safetensors" if Path(weights).is_dir() else weights)
    with naming_file(file or f"{INCEPTION} from the Hugging Face hub"):
        source = {"file": str(file)} if file else None
        model = timm.create_model(
            INCEPTION, pretrained=True, pretrained_cfg_overlay=source, num_classes=0
        ).eval()
    mean, spread = (torch.tensor(model.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))

    @torch.no_grad()
    def embed(images: Tensor) -> Tensor:
        colour = ((images[:, None] + 1) / 2 - mean) / spread
        return model(colour.contiguous(memory_format=torch.channels_last))

    return embed


def rendered(scan: Scan, original: Scan, links: bool) -> Tensor:
    """Regions run down. Grey spans ±3 of the original's standard deviations, or r from −1 to 1."""
    if links:
        image = from_edges(correlations(scan), len(scan.missing)).fill_diagonal_(1)
    else:
        axis = 0 if scan.frames else None
        kept = original.array[~scan.censored] if scan.frames else original.array[scan.valid]
        z = (scan.array - kept.mean(axis)) / (3 * kept.std(axis)).clip(1e-12) * scan.valid
        image = torch.tensor(z.T if scan.frames else np.atleast_2d(z)).float()
    return F.interpolate(
        image.clamp(-1, 1)[None, None], (SIZE, SIZE), mode="bilinear", antialias=True
    )[0, 0]


class Fid:
    """Remembers each image's features, since all methods share their originals."""

    def __init__(self, embed: Embed) -> None:
        self.embed, self.known = embed, dict[tuple[str, bool], Tensor]()

    def __call__(self, explanations: Sequence[Explanation]) -> dict[str, float]:
        if not (own := _flipped(explanations)):
            return {}
        views = {"fid": False} | ({"fc_fid": True} if own[0].kind.has_connections else {})
        pairs = [(e.before, e.before) for e in own], [(e.after, e.before) for e in own]
        return {
            name: frechet_distance(*(self._features(p, links) for p in pairs))
            for name, links in views.items()
        }

    def _features(self, pairs: list[tuple[Scan, Scan]], links: bool) -> Tensor:
        new = [pair for pair in pairs if (pair[0].digest, links) not in self.known]
        for part in (new[i : i + 8] for i in range(0, len(new), 8)):
            features = self.embed(torch.stack([rendered(*pair, links) for pair in part]))
            self.known |= {
                (scan.digest, links): own for (scan, _), own in zip(part, features, strict=True)
            }
        return torch.stack([self.known[scan.digest, links] for scan, _ in pairs])
