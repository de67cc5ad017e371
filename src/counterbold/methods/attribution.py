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
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.scan import Scan
from counterbold.errors import InputError, require_choice, require_extra
from counterbold.runtime.progress import progress
from counterbold.runtime.seeds import generator

BATCH_FRAMES = 4096


@dataclass(frozen=True)
class _Case:
    """One scan, and the output y of the model f that is to be attributed."""

    model: Model
    scan: Scan
    output: int
    baseline: Tensor  # like x: what stands in for a part of the scan that is taken away
    noise: torch.Generator

    @property
    def x(self) -> Tensor:
        """The scan's array as a batch of one, with zeros for a matrix's infinite diagonal."""
        return torch.tensor(self.scan.array)[None].nan_to_num_(0, 0, 0)

    def forward(self, x: Tensor) -> Tensor:
        """Call the model, with any such diagonal put back."""
        array = torch.tensor(self.scan.array)
        return self.model.forward(x.where(array.isfinite(), array))

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        return self.forward(x)

    def among(self, regions: Tensor) -> Tensor:
        """Mark the entries of a matrix that join the regions of a mask, as zeros and ones."""
        return torch.tensor(self.scan.kind.entries(regions.numpy(), self.scan.censored)).float()

    @property
    def batch_size(self) -> int:
        return max(1, BATCH_FRAMES // self.scan.cost)


def _gradient(case: _Case) -> Tensor:
    """Compute ∇ₓ f_y, with its sign."""
    from captum.attr import Saliency

    return Saliency(case.forward).attribute(case.x.requires_grad_(), case.output, abs=False)


def _integrated_gradients(case: _Case, steps: int = 50) -> Tensor:
    """Integrate ∇ₓ f_y along the straight line from the baseline to the scan."""
    from captum.attr import IntegratedGradients

    return IntegratedGradients(case.forward).attribute(
        case.x, case.baseline, case.output, n_steps=steps, internal_batch_size=case.batch_size
    )


def _occlusion(case: _Case, frames: int | None = 16, pixels: int = 4) -> Tensor:
    """Measure the fall in f_y as each patch goes to the baseline. Patches overlap by half."""
    from captum.attr import Occlusion

    if isinstance(case.scan.kind, Matrix):
        return _occlusion_of_regions(case)
    shape = case.scan.array.shape
    if case.scan.kind.has_time:
        full_patch = [frames or shape[0], 1]
    elif len(shape) == 2:
        full_patch = [pixels, pixels]
    else:
        full_patch = [1]
    patch = tuple(map(min, full_patch, shape))
    strides = tuple(max(1, side // 2) for side in patch)
    return Occlusion(case.logits).attribute(
        case.x, patch, strides, case.baseline, case.output, perturbations_per_eval=case.batch_size
    )


def _occlusion_of_regions(case: _Case) -> Tensor:
    """Take away each region's connections, which leaves a valid matrix, as one edge may not.

    A connection gets the mean fall in f_y of its two regions.
    """
    x, total = case.x, torch.zeros_like(case.x)
    before = case.logits(x)[0, case.output]
    for left_out in torch.eye(len(case.scan.missing), dtype=torch.bool).split(case.batch_size):
        m = torch.stack([case.among(~region) for region in left_out])
        falls = before - case.logits(case.baseline.lerp(x, m))[:, case.output]
        total += torch.tensordot(falls, 1 - m, 1)
    return total / 2


def _grad_cam(case: _Case, layer: str | None = None) -> Tensor:
    """Compute Grad-CAM at a layer, and stretch it to the scan's shape.

    A layer whose channels mix the regions gives a map in time only.
    """
    from captum.attr import LayerGradCam

    module = _find_layer(case.model.model, layer)
    if case.model.inputs.window:
        raise InputError("Grad-CAM cannot follow a model through its windows.")
    if case.model.inputs.name != "arrays" or case.model.setup.draws:
        raise InputError(
            "Grad-CAM cannot map a layer back through input=, or through the average of a random "
            "model. Use another attribution."
        )
    x = case.x.requires_grad_()
    if isinstance(module, torch.nn.LayerNorm | torch.nn.Linear):
        cam = _token_cam(case, module, x)
    else:
        captum_cam = LayerGradCam(case.forward, module)
        cam = captum_cam.attribute(x, case.output, relu_attributions=True)
    if cam.ndim == 4:  # (1, 1, height, width)
        if case.scan.kind.has_time and case.model.inputs.layout == "regions,frames":
            cam = cam.mT
        return F.interpolate(cam, x.shape[1:], mode="bilinear")[0]
    along_first_axis = F.interpolate(cam.view(1, 1, -1), x.shape[1], mode="linear")[0]
    return along_first_axis[..., None].expand_as(x) if x.ndim == 3 else along_first_axis


def _token_cam(case: _Case, module: torch.nn.Module, x: Tensor) -> Tensor:
    """Compute Grad-CAM at a layer that has its channels last. Captum's expects them first."""
    from captum.attr import LayerActivation, LayerGradientXActivation

    activations = LayerActivation(case.forward, module).attribute(x)
    gradients = LayerGradientXActivation(case.forward, module, multiply_by_inputs=False)
    if activations.ndim != 3:
        raise InputError("Grad-CAM needs a layer that keeps an axis of time or space.")
    frames = slice(case.scan.frames or None)  # any further tokens are not frames
    weights = gradients.attribute(x, case.output)[:, frames].mean(1, keepdim=True)
    return (weights * activations[:, frames]).sum(2).relu()


def _find_layer(model: Any, name: str | None) -> torch.nn.Module:
    """Look a submodule up by name. The default is the last convolution, or BolT's last layer."""
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
    candidates = [
        key
        for key, module in modules.items()
        if isinstance(module, torch.nn.Conv1d | torch.nn.Conv2d) or key.endswith("attention_norm")
    ]
    if name is None and not candidates:
        raise InputError(
            "Grad-CAM needs a PyTorch model with convolutions, or the name of a layer."
        )
    name = name or candidates[-1]
    require_choice("layer", name, modules)
    return modules[name]


def _rise(case: _Case, masks: int = 4000, keep: float = 0.5, cell: int = 16) -> Tensor:
    """Compute Σ p_y(x ⊙ m) m / (n q) over n random masks m that each keep a share q of the scan."""
    x = case.x
    total = torch.zeros_like(x)
    for done in range(0, masks, case.batch_size):
        count = min(case.batch_size, masks - done)
        m = torch.stack([_random_mask(case, keep, cell) for _ in range(count)])
        outputs = case.logits(case.baseline.lerp(x, m))
        if case.model.classes:
            outputs = outputs.softmax(1)
        total += torch.tensordot(outputs[:, case.output], m, 1)
    return total / (masks * keep)


def _random_mask(case: _Case, keep: float, cell: int) -> Tensor:
    """Draw a coarse grid of zeros and ones, enlarge it smoothly, and shift it at random."""
    if isinstance(case.scan.kind, Matrix):  # an edge needs both of its regions
        return case.among(torch.rand(len(case.scan.missing), generator=case.noise) < keep**0.5)
    shape = case.scan.array.shape
    if len(shape) == 1:
        return (torch.rand(shape, generator=case.noise) < keep).float()
    if case.scan.kind.has_time:
        cell_shape = (cell, 1)
    else:
        side = max(1, min(shape) // 7)
        cell_shape = (side, side)
    grid = [n if side == 1 else n // side + 2 for n, side in zip(shape, cell_shape, strict=True)]
    coarse = (torch.rand(1, 1, *grid, generator=case.noise) < keep).float()
    top, left = (int(torch.randint(side, (), generator=case.noise)) for side in cell_shape)
    fine = F.interpolate(coarse, scale_factor=cell_shape, mode="bilinear")[0, 0]
    return fine[top : top + shape[0], left : left + shape[1]]


# A function's arguments after the first are the options that `attribute` accepts for it.
ATTRIBUTIONS: dict[str, Callable[..., Tensor]] = {
    "gradient": _gradient,
    "integrated_gradients": _integrated_gradients,
    "occlusion": _occlusion,
    "grad_cam": _grad_cam,
    "rise": _rise,
}


class Attributions(list[np.ndarray]):
    """A list with one map for each scan, shaped like the scan and 0 where it was not measured."""

    def __init__(self, maps: list[np.ndarray], cohort: Cohort, settings: dict[str, Any]) -> None:
        super().__init__(maps)
        self.cohort = cohort
        self.settings = settings

    @property
    def regions(self) -> pd.DataFrame:
        """A table of each `region` and the mean `magnitude` of its attributions.

        It holds no signed sums, because those cancel for a model of correlations.
        """
        sizes = region_sizes(self, self.cohort, centred=self.settings["method"] == "rise")
        return pd.DataFrame({"region": self.cohort.regions, "magnitude": sizes})


def region_sizes(maps: Sequence[np.ndarray], cohort: Cohort, centred: bool = False) -> np.ndarray:
    """Average each region's RMS attribution over the scans that have it, giving (regions,).

    centred: first subtract each map's median, as RISE's maps need.
    """
    regions, kind = len(cohort.regions), cohort.scan_kind
    total, count = np.zeros(regions), np.zeros(regions)
    for values, scan in zip(maps, cohort, strict=True):
        if centred:
            values = values - np.median(values[scan.valid])
        squares = np.square(kind.encode(np.where(scan.valid, values, 0)[None])[0]).mean(0)
        total += np.sqrt(kind.sum_by_region(squares) / kind.sum_by_region(np.ones(len(squares))))
        count += ~scan.missing.ravel()
    return total / np.where(count, count, np.nan)


@torch.inference_mode(False)
def require_attribution(method: str) -> None:
    """Refuse an unknown attribution method, or one that needs Captum where that is missing."""
    require_choice("attribution", method, ATTRIBUTIONS)
    if method != "rise":
        require_extra("attribution", f"The attribution method {method}")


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
    """Map how much each entry of each scan contributes to the model's output.

    Args:
        method: "gradient", "integrated_gradients", "occlusion", "grad_cam" or "rise".
            Only "occlusion" and "rise" work on a model without gradients.
        classifier: The model, or folds of models. With folds, each scan goes to the model that
            was not trained on it.
        cohort: The scans to map.
        target: The class whose logit is attributed. By default, each scan's predicted class.
        baseline: Real scans, of which one is drawn for each scan to replace the parts that a
            method takes away. By default these become the region's mean, or zero in a map
            or a matrix.
        seed: The seed for drawing baselines and RISE's masks.
        **options: The method's options.
            "integrated_gradients": `steps` (50) from the baseline to the scan.
            "occlusion": a patch is `frames` (16; None for all) of one region in a series, and a
            square with a side of `pixels` (4) in an image. In a matrix it is one region's row.
            "grad_cam": `layer`, a submodule's name. The default is the last convolution, or
            BolT's last layer.
            "rise": the number of `masks` (4000), the share of the scan that each should `keep`
            (0.5), and the frames in a `cell` of a mask (16).

    Returns:
        A list with one array for each scan, shaped like it. Its `regions` is a table of each
        region's mean magnitude.

    Examples:
        >>> cohort, _ = cb.simulate(people=40, regions=10, frames=40)
        >>> train, test = cohort.split(test=0.25)
        >>> maps = cb.attribute("gradient", cb.train_classifier(train), test)
        >>> maps[0].shape
        (40, 10)
        >>> list(maps.regions.columns)
        ['region', 'magnitude']
    """
    require_attribution(method)
    make_map = ATTRIBUTIONS[method]
    option_names = list(signature(make_map).parameters)[1:]
    for name in options:
        require_choice(f"{method} option", name, option_names)
    folds = Folds.of(classifier)
    maps = {}
    with (
        progress(f"Attributing by {method}", len(cohort)) as advance,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        for model, positions in zip(folds.models, folds.positions(cohort), strict=True):
            scans = cohort.subset(cohort[i] for i in positions)
            model.check(scans, gradients=method not in ("occlusion", "rise"))
            for i, scan, logits in zip(positions, scans, model.scores(scans), strict=True):
                output = _choose_output(model, logits, target)
                noise = generator(seed, scan.digest)
                case = _Case(
                    model.bind([scan]), scan, output, _baseline(scan, baseline, noise), noise
                )
                values = make_map(case, **options)[0]
                if isinstance(scan.kind, Matrix) and scan.kind.form == "square":
                    values = (values + values.T) / 2  # the model may read only one triangle
                maps[i] = np.where(scan.valid, values.detach().float().cpu().numpy(), 0)
                advance(1)
    settings = {"method": method, "baseline": "real scans" if baseline else "mean", "seed": seed}
    return Attributions([maps[i] for i in range(len(cohort))], cohort, settings | options)


def _choose_output(model: Model, logits: Tensor, target: object) -> int:
    if target is None:
        return int(logits.argmax())
    require_choice("target", str(target), model.classes)
    return model.classes.index(str(target))


def _baseline(scan: Scan, real_scans: Cohort | None, noise: torch.Generator) -> Tensor:
    """Draw one of the real scans. Without any, take each region's mean, or zero without time."""
    values = _mean_of(scan) if real_scans is None else _drawn_from(real_scans, scan, noise)
    return torch.tensor(np.where(scan.valid, values, scan.array)).float().nan_to_num_(0, 0, 0)[None]


def _mean_of(scan: Scan) -> np.ndarray:
    if scan.kind.has_time:
        return scan.array[~scan.censored].mean(0)
    if not isinstance(scan.kind, Matrix):
        return np.zeros(1)
    x = torch.tensor(scan.array)[None]
    z = scan.kind.encode(x)
    z[..., : scan.kind.n_edges] = 0  # its variances stay, so that it is a valid matrix
    return scan.kind.decode(z, x)[0].numpy()


def _drawn_from(real_scans: Cohort, scan: Scan, noise: torch.Generator) -> np.ndarray:
    candidates = [
        other
        for other in real_scans
        if other.frames >= scan.frames and other.missing.shape == scan.missing.shape
    ]
    if not candidates:
        raise InputError(f"No baseline scan has the regions and the length of {scan.name}.")
    other = candidates[int(torch.randint(len(candidates), (), generator=noise))]
    return other.array[: len(scan.array)]
