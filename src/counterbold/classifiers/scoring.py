"""Computing a model's logits for a batch of scans, and their gradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.calling import Arguments, as_model_failure
from counterbold.classifiers.inputs import Inputs
from counterbold.classifiers.outputs import Output, as_logits
from counterbold.classifiers.probing import Probe, batch_of
from counterbold.classifiers.randomness import Call
from counterbold.classifiers.tensor_model import Setup, TensorModel
from counterbold.data.scan import Scan
from counterbold.data.windows import scan_batches
from counterbold.errors import (
    ModelFailure,
    format_names,
    format_shape,
)
from counterbold.runtime.memory import halving_on_oom


class Scorer(ABC):
    """A model as a function from scans to logits. Subclasses add checks and decisions.

    A batch x is (batch, ...): the arrays of scans of one shape, such as (batch, frames, regions).
    """

    classes: list[str]  # empty for a regressor
    reopen: Callable[[], Any] | None = None  # loads the model, if it came from a file
    context: Tensor | None = None  # (scans, k): what it takes beside the scans that it is bound to
    _remembered: dict[tuple[str, ...], dict[Scan, Tensor]] | None = None  # by order of classes

    def __init__(self, model: Any, inputs: Inputs | None = None) -> None:
        self.inputs = inputs or Inputs()
        self.setup = Setup()
        self.model = model

    @property
    def model(self) -> Any:
        """The module, function or estimator, as the user gave it."""
        return self._tensor_model.model

    @model.setter
    def model(self, model: Any) -> None:
        self._tensor_model = TensorModel(model, lambda: self.classes, self.setup, self.inputs)
        self._was_probed = False

    def __getstate__(self) -> dict[str, Any]:
        """Leave out a model that a job can load from its file, since not all can be pickled."""
        return vars(self) | {"_tensor_model": None if self.reopen else self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.model = self.reopen() if self.reopen else state["_tensor_model"]

    def with_inputs(self, inputs: Inputs) -> Self:
        """Have this model take what another takes, with all that those inputs have learnt."""
        self.inputs = self._tensor_model.inputs = inputs
        return self

    def bind(self, scans: Sequence[Scan]) -> Self:
        """Return the model as it answers for these scans, and for edits of them.

        A batch then holds the same number of arrays for each scan, in the scans' order.
        """
        return self.with_context(self.inputs.context(scans))

    def for_rows(self, rows: Tensor | slice) -> Self:
        """Narrow a bound model to some of its scans."""
        if self.context is None:
            return self
        index = rows if isinstance(rows, slice) else rows.cpu()
        return self.with_context(self.context[index])

    def with_context(self, context: Tensor | None) -> Self:
        """Bind the model to covariates that are coded already: (scans, k)."""
        if context is None:
            return self
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), context=context)
        return bound

    def _covariates_for(self, rows: int) -> Tensor | None:
        """Give each of so many arrays or windows its scan's covariates."""
        if not self.inputs.covariates:
            return None
        if self.context is None or rows % len(self.context):
            raise RuntimeError("A model with covariates must be bound to the scans of its batch.")
        return self.context.repeat_interleave(rows // len(self.context), 0)

    def _arguments(self, x: Tensor) -> Arguments:
        windows = self.inputs(x)
        return Arguments(windows, self._covariates_for(len(windows)))

    def _probe_of(self, x: Tensor) -> Probe:
        return Probe(x.detach(), self._covariates_for(len(x)), self.inputs)

    def _bound_batch(self, scans: Sequence[Scan], size: int) -> tuple[Self, Tensor]:
        """Stack a batch to try the model on, and bind the model to it."""
        x = batch_of(scans, size)
        return self.bind([scans[i % len(scans)] for i in range(len(x))]), x

    @abstractmethod
    def _output_converter(self, x: Tensor) -> Callable[[Output], Tensor]:
        """Return the function from the model's output to logits, or to one prediction.

        x: a batch of scans, in case the model has to be tried first.
        """

    def forward(self, x: Tensor) -> Tensor:
        """Compute `logits`, with a gradient if it has one. Windows and draws are averaged."""
        if self.setup.draws:
            return torch.stack([*map(self.setup.draws.average, self._seeded_calls(x))])
        logits = self._logits_of(self._arguments(x), self._output_converter(x))
        return logits.unflatten(0, (len(x), -1)).mean(1).to(x)

    def _logits_of(self, windows: Arguments, to_logits: Callable[[Output], Tensor]) -> Tensor:
        needs_gradient = windows.x.requires_grad and torch.is_grad_enabled()
        if not (self._tensor_model.steps and needs_gradient):
            return to_logits(self._tensor_model(windows))
        scores = self._tensor_model.translated_scores(windows)
        return as_logits(scores) if self.classes else scores

    def _seeded_calls(self, x: Tensor) -> list[Call]:
        """For each scan, make the function that asks a random model about copies of it."""
        tensor_model = self._tensor_model
        windows = self._arguments(x)
        with tensor_model.seeded(0):  # finding out how to call it must use up none of the draws
            tensor_model.find_convention(windows)
            to_logits = self._output_converter(x)

        def call(scan: Arguments, copies: int, seed: int) -> Tensor:
            with tensor_model.seeded(seed):
                logits = self._logits_of(scan.repeated_to(copies * len(scan)), to_logits)
            return logits.mean(0).to(x)

        return [partial(call, scan) for scan in windows.split(len(windows) // len(x))]

    def logits(self, x: Tensor) -> Tensor:
        """Compute (batch, classes), or a regressor's (batch, 1), without a gradient."""
        with torch.no_grad():
            return self.forward(x)

    def scores(self, scans: Sequence[Scan]) -> Tensor:
        """Compute the logits of scans of any lengths: (scans, classes), or (scans, 1)."""
        answers: dict[Scan, Tensor] = {}
        if self._remembered is not None:
            answers = self._remembered.setdefault(tuple(self.classes), answers)
        new = [scan for scan in scans if scan not in answers]
        for positions in scan_batches(new):
            batch = [new[i] for i in positions]
            answers.update(zip(batch, halving_on_oom(self._scores, batch), strict=True))
        logits = torch.empty(len(scans), len(self.classes) or 1)
        for row, scan in enumerate(scans):
            logits[row] = answers[scan]
        return logits

    @contextmanager
    def remembering_scores(self) -> Iterator[None]:
        """Have `scores` ask about each scan only once, for a time in which nothing else changes."""
        self._remembered = {}
        try:
            yield
        finally:
            self._remembered = None

    def _scores(self, scans: Sequence[Scan]) -> list[Tensor]:
        x = torch.from_numpy(np.stack([scan.array for scan in scans]))
        with self.explaining_errors(scans[0].name, x):
            return list(self.bind(scans).logits(x))

    @contextmanager
    def explaining_errors(self, name: str, x: Tensor) -> Iterator[None]:
        """Add the scan's name, the batch's shape and advice to any failure of the model."""
        try:
            yield
        except ModelFailure as error:
            raise ModelFailure(
                f"The model fails on {name} (a batch of {len(x)}, each "
                f"{format_shape(x.shape[1:])}). {self._advice()} It said: {error.said}",
                error.said,
            ) from error.__cause__

    def _advice(self) -> str:
        inputs = self.inputs
        if inputs.gives_arrays:
            advice = (
                f"Is its layout {inputs.layout!r}? If it takes a fixed length, give its "
                "window; if it takes another shape, wrap it in one that reshapes."
            )
            if inputs.kind.has_time:
                advice += " If it takes connectivity, give input= (--input)."
        else:
            given = inputs.kind if inputs.name == "arrays" else f"input={inputs.name!r}"
            advice = f"It is given {given}; if it takes another form, wrap it in one that converts."
        if inputs.covariates:
            advice += f" It also gets the covariates {format_names(inputs.covariates.names)}."
        return advice

    def with_hidden(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the logits and the hidden features, which are (batch, features).

        Those are the input of the model's last linear layer, or x itself if it has none or is
        random.
        """
        modules = self.model.modules() if isinstance(self.model, torch.nn.Module) else ()
        linear_layers = [module for module in modules if type(module) is torch.nn.Linear]
        if self.setup.draws:
            linear_layers = []
        layer_inputs = [x]
        hooks = [
            layer.register_forward_pre_hook(lambda _, args: layer_inputs.append(args[0]))
            for layer in linear_layers[-1:]
        ]
        try:
            logits = self.forward(x)
        finally:
            for hook in hooks:
                hook.remove()
        hidden = layer_inputs[-1] if len(layer_inputs[-1]) % len(x) == 0 else x
        hidden = hidden.reshape(len(x), -1).to(x)
        return (logits, hidden) if x.requires_grad else (logits.detach(), hidden.detach())

    def gradient_of(self, score: Callable[..., Tensor], x: Tensor, hidden: bool = False) -> Tensor:
        """Differentiate `score(logits)`, which is (batch,), with respect to x.

        hidden: call `score(logits, hidden_features)` instead; see `with_hidden`.
        """
        with torch.inference_mode(False), torch.enable_grad():
            x = x.detach().clone().requires_grad_()
            outputs = self.with_hidden(x) if hidden else (self.forward(x),)
            total = score(*outputs).sum()
            with as_model_failure():
                return torch.autograd.grad(total, x)[0]

    def input_loss(self, loss: Callable[..., Tensor], x: Tensor, hidden: bool = False) -> Tensor:
        """Compute a loss of the logits whose gradient reaches whatever made x, not the model."""
        values = []

        def record_loss(*outputs: Tensor) -> Tensor:
            values.append(loss(*outputs))
            return values[0]

        with torch.autocast(x.device.type, enabled=False):
            gradient = self.gradient_of(record_loss, x, hidden)
        # This has the loss's value, and its gradient with respect to x alone.
        return values[0].detach() + (gradient * (x - x.detach())).sum()

    def gives_gradients(self, scans: Sequence[Scan]) -> bool:
        """Whether the model has a gradient, judged by trying it on these scans."""
        return self._gradient_if_any(scans, 2) is not None

    def _gradient_if_any(self, scans: Sequence[Scan], size: int) -> Tensor | None:
        def score(logits: Tensor) -> Tensor:
            """Unequal weights, since one logit may be constant, and so may their sum."""
            return logits @ torch.arange(1, logits.shape[1] + 1).to(logits).square()

        model, x = self._bound_batch(scans, size)
        try:
            gradient = model.gradient_of(score, x)
        except ModelFailure:
            return None
        return gradient if gradient.isfinite().any() else None
