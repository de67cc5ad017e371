"""Attribution and perturbation maps, to show beside the counterfactuals."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.errors import InputError, require_choice
from counterbold.runtime.progress import progress
from counterbold.runtime.seeds import generator

BATCH_FRAMES = 4096


@dataclass(frozen=True)
class Case:
    """One scan, and the output to attribute."""

    model: Model
    scan: Scan
    output: int
    baseline: Tensor  # like x
    noise: torch.Generator

    @property
    def x(self) -> Tensor:
        return torch.tensor(self.scan.array)[None]

    @property
    def batch(self) -> int:
        return max(1, BATCH_FRAMES // self.scan.cost)


def gradient(case: Case) -> Tensor:
    """∇ₓ f_y, with its sign."""
    from captum.attr import Saliency

    return Saliency(case.model.forward).attribute(case.x.requires_grad_(), case.output, abs=False)


def integrated_gradients(case: Case, steps: int = 50) -> Tensor:
    from captum.attr import IntegratedGradients

    return IntegratedGradients(case.model.forward).attribute(
        case.x, case.baseline, case.output, n_steps=steps, internal_batch_size=case.batch
    )


def occlusion(case: Case, frames: int | None = 16, pixels: int = 4) -> Tensor:
    """The fall in f_y as a patch goes to the baseline; patches overlap by half.

    A patch is one region for `frames` (None: throughout), or a square of `pixels`.
    """
    from captum.attr import Occlusion

    shape = case.x.shape[1:]
    size = (frames or shape[0], 1) if case.scan.frames else (pixels,) * 2 if shape[1:] else (1,)
    patch = tuple(map(min, size, shape))
    return Occlusion(case.model.logits).attribute(
        case.x,
        patch,
        tuple(max(1, n // 2) for n in patch),
        case.baseline,
        case.output,
        perturbations_per_eval=case.batch,
    )


def grad_cam(case: Case, layer: str | None = None) -> Tensor:
    """layer: a submodule's name; by default the last convolution, or BolT's last layer.

    A layer whose channels mix the regions gives a map in time only.
    """
    from captum.attr import LayerGradCam

    module, is_tokens = _layer(case.model.model, layer)
    if case.model.inputs.window:
        raise InputError("Grad-CAM cannot follow a model through its windows.")
    found = LayerGradCam(case.model.forward, module)
    x = case.x.requires_grad_()
    if is_tokens or isinstance(module, torch.nn.Linear):
        cam = _token_cam(case, module, x)
    else:
        cam = found.attribute(x, case.output, relu_attributions=True)
    if cam.ndim == 4:  # (1, 1, height, width)
        cam = cam.mT if case.scan.frames and case.model.inputs.layout == "regions,frames" else cam
        return F.interpolate(cam, x.shape[1:], mode="bilinear")[0]
    along = F.interpolate(cam.view(1, 1, -1), x.shape[1], mode="linear")[0]
    return along[..., None].expand_as(x) if x.ndim == 3 else along


def _token_cam(case: Case, module: torch.nn.Module, x: Tensor) -> Tensor:
    """Captum's Grad-CAM expects channels first; these layers have them last."""
    from captum.attr import LayerActivation, LayerGradientXActivation

    activations = LayerActivation(case.model.forward, module).attribute(x)
    gradients = LayerGradientXActivation(case.model.forward, module, multiply_by_inputs=False)
    if activations.ndim != 3:
        raise InputError("Grad-CAM needs a layer that keeps an axis of time or space.")
    frames = slice(case.scan.frames or None)  # any further tokens are not frames
    weights = gradients.attribute(x, case.output)[:, frames].mean(1, keepdim=True)
    return (weights * activations[:, frames]).sum(2).relu()


def _layer(model: Any, name: str | None) -> tuple[torch.nn.Module, bool]:
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
    usual = [
        k
        for k, m in modules.items()
        if isinstance(m, torch.nn.Conv1d | torch.nn.Conv2d) or k.endswith("attention_norm")
    ]
    if name is None and not usual:
        raise InputError(
            "Grad-CAM needs a PyTorch model with convolutions, or the name of a layer."
        )
    require_choice("layer", name or usual[-1], modules)
    module = modules[name or usual[-1]]
    return module, isinstance(module, torch.nn.LayerNorm)


def rise(case: Case, masks: int = 4000, keep: float = 0.5, cell: int = 16) -> Tensor:
    """Σ p_y(x ⊙ m) m / (n q), over coarse masks that are smoothed and shifted along time."""
    x, total = case.x, torch.zeros_like(case.x)
    for count in torch.ones(masks).split(case.batch):
        m = torch.stack([_mask(case, keep, cell) for _ in count])
        scores = case.model.logits(case.baseline.lerp(x, m))
        p = (scores.softmax(1) if case.model.classes else scores)[:, case.output]
        total += torch.tensordot(p, m, 1)
    return total / (masks * keep)


def _mask(case: Case, keep: float, cell: int) -> Tensor:
    shape = case.scan.array.shape
    if len(shape) == 1:
        return (torch.rand(shape, generator=case.noise) < keep).float()
    cells = (cell, 1) if case.scan.frames else (max(1, min(shape) // 7),) * 2
    grid = [n if c == 1 else n // c + 2 for n, c in zip(shape, cells, strict=True)]
    coarse = (torch.rand(1, 1, *grid, generator=case.noise) < keep).float()
    top, left = (int(torch.randint(c, (), generator=case.noise)) for c in cells)
    fine = F.interpolate(coarse, scale_factor=cells, mode="bilinear")[0, 0]
    return fine[top : top + shape[0], left : left + shape[1]]


ATTRIBUTIONS: dict[str, Callable[..., Tensor]] = {
    own.__name__: own for own in (gradient, integrated_gradients, occlusion, grad_cam, rise)
}


class Attributions(list[np.ndarray]):
    """A map for each scan, shaped like it, and 0 where it was not measured."""

    def __init__(self, maps: list[np.ndarray], cohort: Cohort, settings: dict[str, Any]) -> None:
        super().__init__(maps)
        self.cohort, self.settings = cohort, settings

    @property
    def regions(self) -> pd.DataFrame:
        """Each region's mean `magnitude`. Signed sums would cancel for a model of correlations."""
        sizes = region_sizes(self, self.cohort, centred=self.settings["method"] == "rise")
        return pd.DataFrame({"region": self.cohort.regions, "magnitude": sizes})


def region_sizes(maps: Sequence[np.ndarray], cohort: Cohort, centred: bool = False) -> np.ndarray:
    """(regions,): the mean over scans of the RMS over frames. centred: about each map's median."""
    total, count = np.zeros(len(cohort.regions)), np.zeros(len(cohort.regions))
    for values, scan in zip(maps, cohort, strict=True):
        values = (values - centred * np.median(values[scan.valid])) * scan.valid
        total += np.sqrt(np.square(values).reshape(-1, len(total)).mean(0))
        count += ~scan.missing.ravel()
    return total / np.where(count, count, np.nan)


@torch.inference_mode(False)
def attribute(
    method: str,
    classifier: Model | Folds,
    cohort: Cohort,
    target: object = None,
    *,
    baseline: Cohort | None = None,
    seed: int = 0,
    **options: Any,
) -> Attributions:
    """Maps by "gradient", "integrated_gradients", "occlusion", "grad_cam" or "rise".

    target: the class whose logit is attributed; the predicted one by default.
    baseline: real scans to draw one from for each scan; by default zero, or each region's mean.
    """
    require_choice("attribution", method, ATTRIBUTIONS)
    for name in options:
        require_choice(
            f"{method} option", name, list(signature(ATTRIBUTIONS[method]).parameters)[1:]
        )
    folds, maps = Folds.of(classifier), {}
    with (
        progress(f"Attributing by {method}", len(cohort)) as advance,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        for model, places in zip(folds.models, folds.positions(cohort), strict=True):
            scans = cohort.subset(cohort[i] for i in places)
            model.check(scans, gradients=method not in ("occlusion", "rise"))
            for i, scan, logits in zip(places, scans, model.scores(scans), strict=True):
                if target is not None:
                    require_choice("target", str(target), model.classes)
                output = (
                    int(logits.argmax()) if target is None else model.classes.index(str(target))
                )
                noise = generator(seed, scan.digest)
                case = Case(
                    model.bind([scan]), scan, output, _baseline(scan, baseline, noise), noise
                )
                maps[i] = (
                    ATTRIBUTIONS[method](case, **options)[0].detach().float().cpu().numpy()
                    * scan.valid
                )
                advance(1)
    settings = {"method": method, "baseline": "real scans" if baseline else "mean", "seed": seed}
    return Attributions([maps[i] for i in range(len(cohort))], cohort, settings | options)


def _baseline(scan: Scan, real: Cohort | None, noise: torch.Generator) -> Tensor:
    if real is None:
        mean = scan.array[~scan.censored].mean(0) if scan.frames else 0
        return torch.tensor(mean * scan.valid, dtype=torch.float32)[None]
    long_enough = [
        other
        for other in real
        if other.frames >= scan.frames and other.missing.shape == scan.missing.shape
    ]
    if not long_enough:
        raise InputError(f"No baseline scan has the regions and the length of {scan.name}.")
    other = long_enough[int(torch.randint(len(long_enough), (), generator=noise))]
    return torch.tensor(other.array[: len(scan.array)] * scan.valid)[None]
