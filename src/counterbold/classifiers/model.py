"""A user's model behind one interface. The model is never moved, converted or changed."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.calling import failures
from counterbold.classifiers.classes import (
    CLEAR_T,
    checked_order,
    require_near_boundary,
    require_no_partial_match,
    spelled_as,
)
from counterbold.classifiers.estimators import ask_estimator
from counterbold.classifiers.inputs import INPUTS, Inputs
from counterbold.classifiers.masker import Masking
from counterbold.classifiers.outputs import Output, as_logits
from counterbold.classifiers.probing import batch_of, require_independent_answers
from counterbold.classifiers.wrapped import Wiring, Wrapped
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.data.windows import equal_length_batches
from counterbold.errors import (
    InputError,
    ModelFailure,
    format_shape,
    is_out_of_memory,
)
from counterbold.runtime.memory import halving_on_oom

if TYPE_CHECKING:
    from counterbold.classifiers.folds import Folds

SAMPLE = 200  # scans, to estimate an accuracy from
PROBED_SCANS = 6

Function = Callable[[Tensor], Tensor]


class Model(ABC):
    """What classifiers and regressors share. Scans come as (batch, frames, regions), or as maps."""

    classes: list[str]  # none for a regressor
    given_classes: Sequence[str] = ()  # by the user, whose order an estimator's own may overrule
    people: Sequence[str] | None = None  # whom it was trained on, if known
    regions: Sequence[str] | None = None
    reopen: Callable[[], Any] | None = None  # loads the model, if it came from a file
    is_ours = False  # then it needs no probing
    is_split_random = False  # the explained people were drawn without regard to its training
    are_labels_checked = False
    context: Tensor | None = None  # (scans, k): what it takes beside the scans that it is bound to

    def __init__(self, model: Any, layout: str, window: int | None) -> None:
        self.inputs = Inputs(INPUTS["arrays"](), layout, window)
        self.wiring = Wiring()
        self.model = model

    @property
    def model(self) -> Any:
        return self._wrapped.model

    @model.setter
    def model(self, model: Any) -> None:
        self._wrapped = Wrapped(model, lambda: self.classes, self.wiring)
        self._was_probed = False

    def __getstate__(self) -> dict[str, Any]:
        """A job loads the model from its file, since not every kind can be pickled."""
        return vars(self) | {"_wrapped": None if self.reopen else self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.model = self.reopen() if self.reopen else state["_wrapped"]

    @classmethod
    def from_folds(
        cls, folds: Iterable[tuple[Any, Iterable[object]]], *given: Any, **options: Any
    ) -> "Folds":
        """One model per fold, each with the people whom it never saw, then this class's options."""
        from counterbold.classifiers.folds import Folds

        folds = list(folds)
        if len({id(model) for model, _ in folds}) < len(folds):
            raise InputError("Several folds hold the same model object; fit a clone in each.")
        wrap: Callable[..., Model] = cls
        return Folds(
            [(m if isinstance(m, Model) else wrap(m, *given, **options), ids) for m, ids in folds]
        )

    def bind(self, scans: Sequence[Scan]) -> Self:
        """Return the model as it answers for these scans, and for edits of them.

        A batch then holds the same number of arrays for each scan, in the scans' order.
        """
        return self._with_context(self.inputs.context(scans))

    def for_rows(self, rows: Tensor | slice) -> Self:
        """Narrow a bound model to some of its scans."""
        if self.context is None:
            return self
        return self._with_context(self.context[rows if isinstance(rows, slice) else rows.cpu()])

    def _with_context(self, context: Tensor | None) -> Self:
        if context is None:
            return self
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), context=context)
        return bound

    @abstractmethod
    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        """(batch,): positive where the target is reached."""

    @abstractmethod
    def decision(self, logits: Tensor) -> str | float | None:
        """What one scan's outputs say; None if they are not numbers."""

    @abstractmethod
    def _reader(self, x: Tensor) -> Callable[[Output], Tensor]:
        """From the model's output to logits, or to one prediction. x: as the model takes it."""

    def logits(self, x: Tensor) -> Tensor:
        """(batch, classes), or a regressor's (batch, 1), in the model's own precision."""
        with torch.no_grad():
            return self.forward(x)

    def with_hidden(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and (batch, features): the input of its last linear layer, or else x."""
        modules = self.model.modules() if isinstance(self.model, torch.nn.Module) else ()
        layers, seen = [m for m in modules if type(m) is torch.nn.Linear], [x]
        hooks = [
            m.register_forward_pre_hook(lambda _, given: seen.append(given[0])) for m in layers[-1:]
        ]
        try:
            logits = self.forward(x)
        finally:
            for hook in hooks:
                hook.remove()
        hidden = seen[-1] if len(seen[-1]) % len(x) == 0 else x
        hidden = hidden.reshape(len(x), -1).to(x)
        return (logits, hidden) if x.requires_grad else (logits.detach(), hidden.detach())

    def gradient_of(self, score: Callable[..., Tensor], x: Tensor, hidden: bool = False) -> Tensor:
        """∇ₓ of a score (batch,) of the logits and, if `hidden`, of those features too."""
        with torch.inference_mode(False), torch.enable_grad():
            x = x.detach().clone().requires_grad_()
            outputs = self.with_hidden(x) if hidden else (self.forward(x),)
            total = score(*outputs).sum()
            with failures():
                return torch.autograd.grad(total, x)[0]

    def input_loss(self, loss: Callable[..., Tensor], x: Tensor, hidden: bool = False) -> Tensor:
        """A loss of the logits that trains whatever made x, and never the model."""
        values = []

        def noted(*outputs: Tensor) -> Tensor:
            values.append(loss(*outputs))
            return values[0]

        with torch.autocast(x.device.type, enabled=False):
            gradient = self.gradient_of(noted, x, hidden)
        return values[0].detach() + (gradient * (x - x.detach())).sum()

    def gives_gradients(self, scans: Sequence[Scan]) -> bool:
        """Found by trying, on scans that it is known to take."""
        return self._gradient_if_any(scans, 2) is not None

    def has_slope(self, scans: Sequence[Scan]) -> bool:
        """Whether it gives a gradient that is not zero everywhere, as a threshold's is."""
        gradient = self._gradient_if_any(scans, 4)
        return gradient is not None and bool(gradient.nan_to_num(0, 0, 0).any())

    def _gradient_if_any(self, scans: Sequence[Scan], size: int) -> Tensor | None:
        def score(logits: Tensor) -> Tensor:
            """Unequal weights, since one logit may be constant, and so may their sum."""
            return logits @ torch.arange(1, logits.shape[1] + 1).to(logits).square()

        try:
            gradient = self.bind(scans[:1]).gradient_of(score, batch_of(scans, size))
        except ModelFailure:
            return None
        return gradient if gradient.isfinite().any() else None

    def in_two_parts(self, x: Tensor) -> tuple[Function, Function] | None:
        """If it is a pipeline whose first steps have a gradient: those, and the rest.

        They lead from scans to (batch, features), and from those to the logits. x: a few scans.
        """
        wrapped, read = self._wrapped, self._reader(self.inputs(x))
        if not wrapped.steps or self.inputs.window:
            return None
        translation = wrapped.translation(self.inputs(x))

        def features(x: Tensor) -> Tensor:
            return translation.features(wrapped.as_given(self.inputs(x)))

        def logits(features: Tensor) -> Tensor:
            with failures(), wrapped.caller.parts.untouched():
                return read(ask_estimator(translation.remaining, features.numpy(), self.classes))

        return (features, logits) if translation.transformers and features(x).ndim == 2 else None

    def scores(self, scans: Sequence[Scan]) -> Tensor:
        """Logits of scans of any lengths."""
        logits = torch.empty(len(scans), len(self.classes) or 1)
        for batch in equal_length_batches([scan.cost for scan in scans], 4096):
            rows = halving_on_oom(self._scores, [scans[i] for i in batch])
            logits[batch] = torch.stack(rows)
        return logits

    def _scores(self, scans: Sequence[Scan]) -> list[Tensor]:
        x = torch.from_numpy(np.stack([scan.array for scan in scans]))
        with self.explaining_errors(scans[0].name, x):
            return list(self.bind(scans).logits(x))

    def predict(self, cohort: Cohort) -> list[Any]:
        """A class or a number for each scan, and None where the model gives NaN."""
        self.prepare(cohort)
        return [self.decision(logits) for logits in self.scores(cohort)]

    def accuracy(self, cohort: Cohort) -> float | None:
        """Balanced, on a sample of the scans whose labels are among its classes."""
        self.prepare(cohort)
        known = cohort.subset(subsample([s for s in cohort if s.label in self.classes], SAMPLE))
        decided = [self.decision(logits) for logits in self.scores(known)]
        return balanced_accuracy(known.labels, decided) if known.classes[1:] else None

    def prepare(self, cohort: Cohort, thorough: bool = False) -> None:
        """Before each use. After the first, one pair of scans shows whether it still behaves."""
        self.check_regions(cohort)
        if self.is_ours or not cohort:
            return
        self.inputs.form.prepare(cohort)
        self._wrapped.meet(cohort)
        mixed = random.Random(0).sample(cohort.scans, len(cohort))  # it may be sorted by class
        by_length = sorted(mixed, key=lambda scan: scan.frames)
        if thorough or not self._was_probed:
            self._probe(by_length, PROBED_SCANS, thorough=True)
            if by_length[-1].frames > by_length[0].frames:
                self._probe(by_length[-1:], 2, thorough=False)
        else:
            self._probe(by_length, 2, thorough=False)
        self._was_probed = True

    def _probe(self, scans: Sequence[Scan], size: int, thorough: bool) -> None:
        """Where not even two scans fit in memory, no answer can depend on a batch."""
        try:
            self._probe_batch(scans[0].name, batch_of(scans, size), thorough)
            return
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if size > 2:
            self._probe(scans, 2, thorough)

    def _probe_batch(self, name: str, x: Tensor, thorough: bool) -> None:
        caller = self._wrapped.caller
        with self.explaining_errors(name, x), torch.no_grad():
            pieces = self.inputs(x)
            first_windows = pieces[:: len(pieces) // len(x)]
            require_independent_answers(caller, self._wrapped.as_given(first_windows), thorough)
            self._reader(first_windows)
        self.wiring.least_batch = caller.least_batch

    def check(self, cohort: Cohort, gradients: bool = False) -> None:
        """Try the model on the shortest scans and on the longest, before any long work."""
        self.prepare(cohort, thorough=True)
        if gradients and cohort and not self.gives_gradients(cohort):
            raise InputError(
                "The model gives no gradient, which this method needs; use 'anchored'."
            )

    def check_labels(self, cohort: Cohort, least_t: float = CLEAR_T) -> None:
        """After `prepare`: refuse classes that the labels belie. The first labels to come decide.

        least_t: the evidence that another order of the classes needs.
        """
        if self.is_ours or self.are_labels_checked or not set(self.classes) & set(cohort.classes):
            return
        require_no_partial_match(self.classes, cohort.classes)
        sample = cohort.subset(subsample([scan for scan in cohort if scan.label], SAMPLE))
        if sample.classes[1:]:
            logits = self.scores(sample)
            if self._is_scaling_in_doubt(sample):
                require_near_boundary(self.classes, logits)
            self.classes = checked_order(self.classes, self.given_classes, sample, logits, least_t)
            self.are_labels_checked = True

    def _is_scaling_in_doubt(self, cohort: Cohort) -> bool:
        """Behind a function a masker is skipped. Z-scoring matters to a model that heeds units."""
        if self._wrapped.hides_masker or not cohort.standardized:
            return self._wrapped.hides_masker
        x = torch.tensor(cohort[0].array)[None]
        try:
            return not self.logits(x).allclose(self.logits(3 * x + 1), 0.01, 0.01)
        except InputError:
            return False

    def frozen(self, masking: Masking | None = None) -> "Model":
        """If it has a masker, a copy whose scaling stays this one, or the present one."""
        masking = masking or self.wiring.masking
        if masking is None or self._wrapped.masker is None:
            return self
        if masking is self.wiring.masking and self.wiring.scalings is None:
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), wiring=replace(self.wiring, masking=masking, scalings=None))
        twin.model = self.model
        return twin

    def by_predict_proba(self) -> "Model | None":
        """The same, scored by `predict_proba` alone, if that is not its scores' softmax anyway."""
        return None

    def is_below_chance(self, accuracy: float | None) -> bool:
        return accuracy is not None and accuracy < 0.7 / len(self.classes)

    def resume(self, classes: list[str], regions: Sequence[str], masking: Masking | None) -> None:
        """Take up what a saved explainer knows of its model, before any scan is at hand."""
        were_given = spelled_as(self.given_classes, classes) == classes
        self.classes = list(classes) if were_given else spelled_as(self.classes, classes)
        self.wiring.regions = regions
        if masking and self.wiring.scalings:
            self.wiring.masking = self.wiring.scalings.of_training = masking

    def check_regions(self, cohort: Cohort) -> None:
        if self.regions:
            cohort.require_regions(self.regions, "classifier")

    @contextmanager
    def explaining_errors(self, name: str, x: Tensor) -> Iterator[None]:
        try:
            yield
        except ModelFailure as error:
            hint = (
                f"Is its layout {self.inputs.layout!r}? If it takes a fixed length, give its "
                "window; if it takes another shape, wrap it in one that reshapes."
            )
            raise ModelFailure(
                f"The model fails on {name} (a batch of {len(x)}, each "
                f"{format_shape(x.shape[1:])}). {hint} It said: {error.said}",
                error.said,
            ) from error.__cause__

    def forward(self, x: Tensor) -> Tensor:
        """`logits`, differentiable if the model is."""
        pieces = self.inputs(x)
        read = self._reader(pieces)
        if self._wrapped.steps and x.requires_grad and torch.is_grad_enabled():
            scores = self._wrapped.translated_scores(pieces)
            logits = as_logits(scores) if self.classes else scores
        else:
            logits = read(self._wrapped(pieces))
        return logits.unflatten(0, (len(x), -1)).mean(1).to(x)
