"""Trying a model before it is used: what its output means, and whether it is repeatable."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.calling import Arguments
from counterbold.classifiers.estimators import SCORING_METHODS
from counterbold.classifiers.inputs import Inputs
from counterbold.classifiers.outputs import (
    LEAST_PROBABILITY,
    LEAST_VOTE_SHARE,
    Output,
    OutputFormat,
    infer_output_type,
    label_numbers,
    last_operation_of,
)
from counterbold.classifiers.tensor_model import TensorModel
from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.scan import Scan
from counterbold.errors import InputError, ModelFailure, format_names

FORMAT_SCANS = 8  # from whose outputs the format is detected
TOLERANCE = 0.02  # as a share of how far the outputs for different scans lie apart
MOST_VALUES = 1 << 22  # in a batch of more than two scans
STRONG_CORRELATION = 0.9
SEEDS = 24  # to try a random model with
CLEAR_ERRORS = 6.0  # standard errors, by which its answers must differ to count


@dataclass(frozen=True)
class Probe:
    """A few scans to try a model on."""

    x: Tensor  # their arrays
    covariates: Tensor | None
    inputs: Inputs

    def arguments(self, x: Tensor | None = None) -> Arguments:
        """Convert the scans, or any arrays in their place. Each gives only its first window."""
        x = self.x if x is None else x
        if x.ndim == 3 and self.inputs.window:
            x = x[:, : self.inputs.window]
        if self.covariates is None:
            return Arguments(self.inputs(x))
        return Arguments(self.inputs(x), self.covariates[torch.arange(len(x)) % len(self.x)])

    def among_others(self, unchanged: Tensor) -> Arguments:
        """Convert the scans, after scrambling those that a (batch,) mask does not keep."""
        others = scrambled(self.x, self.inputs.kind)
        mixed = self.arguments(self.x.where(unchanged.view(-1, *[1] * (self.x.ndim - 1)), others))
        if self.covariates is None:
            return mixed
        covariates = self.covariates.where(unchanged[:, None], self.covariates.roll(1, 0))
        return replace(mixed, covariates=covariates)


def batch_of(scans: Sequence[Scan], size: int) -> Tensor:
    """Stack `size` different scans, cut to the shortest. Scrambled ones make up any shortfall."""
    size = max(2, min(size, MOST_VALUES // scans[0].size))
    arrays = [scan.array for scan in scans[:size]]
    length = min(map(len, arrays))
    x = torch.from_numpy(np.stack([array[:length] for array in arrays]))
    while len(x) < size:
        x = torch.cat([x, scrambled(x, scans[0].kind, shift=len(x))])
    return x[:size]


def scrambled(x: Tensor, kind: Kind, shift: int = 0) -> Tensor:
    """Rearrange each scan's values, to make other valid scans of the same scale."""
    if not isinstance(kind, Matrix):
        return x.flip(-1).roll(1, 1).roll(shift, -1)
    order = np.roll(np.arange(kind.regions)[::-1], 1 + shift)
    return kind.decode(kind.encode(x)[..., kind.source_elements(order)], x)


def extreme_inputs(x: Tensor, kind: Kind) -> list[Tensor]:
    """Make batches of noise, of one signal in all regions, and of large values."""
    count = max(2, min(16, MOST_VALUES // x[0].numel()))
    generator = torch.Generator().manual_seed(0)
    if isinstance(kind, Matrix):
        noise = kind.noise(x.shape[1:], 0, 1, generator).to(x)
        return [noise, _two_camps(x[:1], kind, count, generator)]
    noise = torch.randn(count, *x.shape[1:], generator=generator).to(x)
    return [noise, noise + 3 * noise[..., :1], 30 * noise]


def _two_camps(like: Tensor, kind: Matrix, count: int, generator: torch.Generator) -> Tensor:
    """Make valid matrices whose regions are strongly coupled in two opposed camps, or in one."""
    camps = torch.randint(2, (count, 1, kind.regions), generator=generator)
    camps[0] = 0
    first, second = edge_regions(kind.regions)
    are_together = (camps[..., first] == camps[..., second]).to(like)
    largest = kind.encode(like).abs().max()
    r = STRONG_CORRELATION * (2 * are_together - 1)
    by_measure = {"binary": are_together, "weights": largest * are_together, "partial": -r}
    elements = by_measure.get(kind.measure, r)
    if kind.edits_diagonal:
        elements = largest * torch.cat([elements, torch.ones_like(camps).to(like)], 2)
    return kind.decode(elements, like)


def detect_output_format(model: TensorModel, probe: Probe, output_type: str | None) -> OutputFormat:
    """Work out what a classifier returns, from its output for scans and, in doubt, extreme inputs.

    output_type: one of OUTPUT_TYPES, if the user has said which.
    """
    x = probe.x
    classes = model.classes()
    last_step = model.steps[-1] if model.steps else None

    @cache
    def with_extremes() -> Output:
        outputs = [real]
        for extreme in extreme_inputs(x, probe.inputs.kind):
            with suppress(ModelFailure), torch.no_grad():
                outputs.append(model(probe.arguments(extreme)))
        return Output.concatenate(outputs)

    def last_operation() -> str:
        with suppress(ModelFailure), torch.inference_mode(False), torch.enable_grad():
            return last_operation_of(model(probe.arguments(x[:1].clone().requires_grad_())).values)
        return ""

    with torch.no_grad():
        real = model(probe.arguments(x[:FORMAT_SCANS]))
    is_declared = output_type is not None or hasattr(last_step, "decision_function")
    if not output_type:
        output_type = (
            "logits" if is_declared else infer_output_type(real, with_extremes, last_operation)
        )
    floor = LEAST_PROBABILITY if last_step is None else LEAST_VOTE_SHARE
    output_format = OutputFormat(output_type, least_probability=floor)

    if real.values.shape[1] == 1:
        if output_type == "labels":
            return replace(
                output_format, labels=_numbers_of_classes(with_extremes().values, classes)
            )
        only_predicts = last_step is not None and not any(
            hasattr(last_step, name) for name in SCORING_METHODS
        )
        if only_predicts and output_type == "logits" and not is_declared:
            raise InputError(_NOT_CLASSES)
        if len(classes) > 2:
            raise InputError(
                f"The model must return shape {(len(x), len(classes))} for "
                f"{format_names(classes)}, or labels; it returned one number for each scan."
            )
    if real.predicted is not None and real.predicted.shape[1] == 1:
        predicted = with_extremes().predicted
        if predicted is not None:
            return replace(output_format, labels=label_numbers(predicted, classes))
    return output_format


def _numbers_of_classes(labels: Tensor, classes: list[str]) -> tuple[float, ...]:
    if numbers := label_numbers(labels, classes):
        return numbers
    returned = format_names((f"{value:g}" for value in labels.unique().tolist()), 6)
    raise InputError(
        f"The model returns {returned}, and its classes are {format_names(classes)}. If these are "
        "labels, give them as its classes (--classes); else say what they are: output= "
        "(--model-output)."
    )


def is_random(model: TensorModel, probe: Probe) -> bool:
    """Whether a model draws random numbers, and its output depends on them."""
    scans = probe.arguments()
    with model.seeded(0) as has_drawn:
        first = model(scans).values.cpu().double()
        if not has_drawn():
            return False
    rounding = 1e-6 * float(first.nan_to_num(0, 0, 0).abs().max())
    others = (_seeded_answers(model, scans, seed) for seed in range(1, SEEDS))
    return not all(other.allclose(first, 0, rounding, equal_nan=True) for other in others)


def _seeded_answers(model: TensorModel, batch: Arguments, seed: int) -> Tensor:
    with model.seeded(seed):
        return model(batch).values.cpu().double()


def require_independent_draws(model: TensorModel, probe: Probe) -> None:
    """Refuse a random model that a seed does not fix, or whose average depends on the batch."""
    scans = probe.arguments()
    with model.seeded(0):
        expected, agree = _first_answers(model, scans)
    if not agree(_seeded_answers(model, scans, 0), expected):
        raise InputError(_IS_RANDOM)
    is_even = torch.arange(len(scans)) % 2 == 0
    for unchanged in (is_even, ~is_even):
        mixed = probe.among_others(unchanged)
        if agree(_seeded_answers(model, mixed, 0)[unchanged], expected[unchanged]):
            continue
        # The other scans may only have shifted which numbers these ones draw.
        pairs = [[_seeded_answers(model, b, seed) for b in (mixed, scans)] for seed in range(SEEDS)]
        changes = torch.stack([among_others - plain for among_others, plain in pairs])[:, unchanged]
        excess = changes.mean(0).abs() - CLEAR_ERRORS * changes.std(0) / SEEDS**0.5
        if not agree(excess.clamp(min=0).nan_to_num(), torch.zeros_like(excess)):
            raise InputError(_DEPENDS_ON_BATCH)


def require_independent_answers(model: TensorModel, probe: Probe, thorough: bool) -> None:
    """Refuse a model whose output for a scan varies between calls, or depends on the batch.

    Half of the scans are given again, in another order and among other scans.
    thorough: do so for both halves, and also give each scan alone.
    """

    def answers(batch: Arguments) -> Tensor:
        return model(batch).values.cpu().double()

    scans = probe.arguments()
    expected, agree = _first_answers(model, scans)
    positions = torch.arange(len(scans))
    is_even = positions % 2 == 0
    halves = [is_even, ~is_even] if thorough else [is_even]
    for unchanged in halves:
        mixed = probe.among_others(unchanged)[positions.flip(0)]
        if not agree(answers(mixed).flip(0)[unchanged], expected[unchanged]):
            raise InputError(_DEPENDS_ON_BATCH if agree(answers(scans), expected) else _IS_RANDOM)

    def agree_alone() -> bool:
        return agree(torch.cat([answers(scan) for scan in scans.split(1)]), expected)

    if thorough and not agree_alone():
        model.caller.avoid_lone_scans()  # a `squeeze` inside may take the batch's axis away
        if not agree_alone():
            raise InputError(_DEPENDS_ON_BATCH)


def _first_answers(
    model: TensorModel, scans: Arguments
) -> tuple[Tensor, Callable[[Tensor, Tensor], bool]]:
    """Return the scans' outputs, and a test of whether two outputs differ only by rounding."""
    values = model(scans).values
    dtypes = {values.dtype, *(weight.dtype for weight in model.caller.components.weights)}
    rounding = max(2e-4, 4 * max(torch.finfo(dtype).eps for dtype in dtypes))
    values = values.cpu().double()
    finite = values[values.isfinite().all(1)]
    if not len(finite):
        return values, lambda *_: True
    spread = (finite.amax(0) - finite.amin(0)).max()
    tolerance = float(TOLERANCE * spread + rounding * finite.abs().max()) + 1e-6
    return values, lambda a, b: torch.allclose(a, b, 0, tolerance, equal_nan=True)


_NOT_CLASSES = (
    "The model's predictions are neither classes nor probabilities. If it is a regressor, give a "
    "target value and a tolerance (--tolerance; in Python, counterbold.Regressor). If they are "
    "logits, say so with output= (--model-output)."
)
_IS_RANDOM = (
    "The model gives two answers for one scan, even with the same seed. Let it keep no state "
    "between calls, and draw any random numbers from the global generator or one that it holds."
)
_DEPENDS_ON_BATCH = (
    "The model's answer for a scan depends on the rest of its batch. Look for a scaler or a "
    "softmax over the batch, a recurrent or attention layer without batch_first=True, or "
    "BatchNorm that was traced or exported before .eval()."
)
