"""A user's model behind one interface. The model is never moved, converted or changed."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.calling import (
    as_logits,
    call_estimator,
    call_module,
    failures,
    is_estimator,
)
from counterbold.data.cohort import Cohort
from counterbold.data.measures import balanced_accuracy
from counterbold.data.scan import Scan
from counterbold.data.splits import at_most
from counterbold.data.windows import cut, equal_length_batches
from counterbold.errors import (
    InputError,
    ModelFailure,
    dimensions,
    require_choice,
    some,
)
from counterbold.runtime.memory import in_halves

if TYPE_CHECKING:
    from counterbold.classifiers.folds import Folds

LAYOUTS = ("frames,regions", "regions,frames")
SAMPLE = 200  # scans, to estimate an accuracy from


class Model(ABC):
    """What classifiers and regressors share. Scans come as (batch, frames, regions), or as maps."""

    classes: list[str]  # none for a regressor
    people: Sequence[str] | None = None  # whom it was trained on, if known
    regions: Sequence[str] | None = None
    reopen: Callable[[], Any] | None = None  # loads the model, if it came from a file

    def __init__(self, model: Any, layout: str, window: int | None) -> None:
        require_choice("layout", layout, LAYOUTS)
        if not (callable(model) or is_estimator(model)):
            raise InputError(
                "Expected a PyTorch module, a callable or a scikit-learn estimator, not "
                f"{type(model).__name__}."
            )
        self.layout, self.window = layout, window
        self._take(model)

    def _take(self, model: Any) -> None:
        self.model = model
        # Some steps of a pipeline change as they transform, as nilearn's ConnectivityMeasure does.
        self._estimator = copy.deepcopy(model) if hasattr(model, "get_params") else model

    def __getstate__(self) -> dict[str, Any]:
        """A job loads the model from its file, since not every kind can be pickled."""
        return vars(self) | {"_estimator": None, "model": None if self.reopen else self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take(self.reopen() if self.reopen else self.model)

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

    @abstractmethod
    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        """(batch,): positive where the target is reached."""

    @abstractmethod
    def decision(self, logits: Tensor) -> str | float:
        """What one scan's outputs say."""

    @abstractmethod
    def _read(self, output: Tensor, x: Tensor) -> Tensor:
        """The model's (batch, outputs) as logits, or as one prediction."""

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

    def attached(self, loss: Callable[..., Tensor], x: Tensor, hidden: bool = False) -> Tensor:
        """A loss of the logits that trains whatever made x, and never the model."""
        values = []

        def noted(*outputs: Tensor) -> Tensor:
            values.append(loss(*outputs))
            return values[0]

        with torch.autocast(x.device.type, enabled=False):
            gradient = self.gradient_of(noted, x, hidden)
        return values[0].detach() + (gradient * (x - x.detach())).sum()

    def gives_gradients(self, x: Tensor) -> bool:
        """Found by trying, on scans that it is known to take."""
        if is_estimator(self.model):
            return False
        try:
            return bool(self.gradient_of(lambda logits: logits[:, -1], x).isfinite().any())
        except ModelFailure:
            return False

    def scores(self, scans: Sequence[Scan]) -> Tensor:
        """Logits of scans of any lengths."""
        logits = torch.empty(len(scans), len(self.classes) or 1)
        for batch in equal_length_batches([scan.cost for scan in scans], 4096):
            rows = in_halves(self._scores, [scans[i] for i in batch])
            logits[batch] = torch.stack(rows)
        return logits

    def _scores(self, scans: Sequence[Scan]) -> list[Tensor]:
        x = torch.from_numpy(np.stack([scan.array for scan in scans]))
        with self.explaining_errors(scans[0].name, x):
            return list(self.logits(x))

    def predict(self, cohort: Cohort) -> list[Any]:
        self.check_regions(cohort)
        return [self.decision(logits) for logits in self.scores(cohort)]

    def accuracy(self, cohort: Cohort) -> float | None:
        """Balanced, on a sample of the scans whose labels are among its classes."""
        known = cohort.subset(at_most([s for s in cohort if s.label in self.classes], SAMPLE))
        return balanced_accuracy(known.labels, self.predict(known)) if known.classes[1:] else None

    def is_below_chance(self, accuracy: float | None) -> bool:
        return accuracy is not None and accuracy < 0.7 / len(self.classes)

    def check(self, cohort: Cohort, gradients: bool = False) -> None:
        """Try the model on the shortest and the longest scan, before any long work."""
        self.check_regions(cohort)
        by_length = sorted(cohort, key=lambda scan: scan.frames)
        for scan in dict.fromkeys(by_length[:1] + by_length[-1:]):
            x = torch.tensor(scan.array)[None]
            with self.explaining_errors(scan.name, x):
                alone, again, in_company = map(self.logits, (x, x, torch.cat([x, x.flip(-1)])))
            tolerance = 0.02 * float(alone.nan_to_num().abs().max()) + 1e-4
            if not torch.allclose(alone, again, atol=tolerance / 100, equal_nan=True):
                raise InputError(
                    "The model gives two answers for one scan. Turn its dropout and sampling off; "
                    "an exported model must be exported after .eval()."
                )
            if not torch.allclose(alone, in_company[:1], atol=tolerance, equal_nan=True):
                raise InputError("The model's answer for a scan depends on the rest of its batch.")
            if gradients and not self.gives_gradients(x):
                raise InputError(
                    "The model gives no gradient, which this method needs; use 'anchored'."
                )

    def check_regions(self, cohort: Cohort) -> None:
        if self.regions:
            cohort.require_regions(self.regions, "classifier")

    @contextmanager
    def explaining_errors(self, name: str, x: Tensor) -> Iterator[None]:
        try:
            yield
        except ModelFailure as error:
            hint = (
                f"Is its layout {self.layout!r}? If it takes a fixed length, give its window; if "
                "it takes another shape, wrap it in one that reshapes."
            )
            raise ModelFailure(
                f"The model fails on {name} (a batch of {len(x)}, each {dimensions(x.shape[1:])}). "
                f"{hint} If it was exported, its batch size must be dynamic. It said: {error.said}",
                error.said,
            ) from error.__cause__

    def forward(self, x: Tensor) -> Tensor:
        """`logits`, differentiable if the model is."""
        if self.window is None or x.ndim != 3:
            return self._read(self._output(x), x).to(x)
        if x.shape[1] < self.window:
            raise InputError(
                f"A scan has {x.shape[1]} frames; the model's window is {self.window}."
            )
        pieces = cut(x, self.window)
        return self._read(self._output(pieces), pieces).unflatten(0, (len(x), -1)).mean(1).to(x)

    def _output(self, x: Tensor) -> Tensor:
        given = x.mT if self.layout == "regions,frames" and x.ndim == 3 else x
        with failures():
            if is_estimator(self.model):
                output = call_estimator(self._estimator, given, len(self.classes))
            else:
                output = call_module(self.model, given)
        widths = {len(self.classes) or 1, *([1] if len(self.classes) == 2 else [])}
        shapes = [(len(x), width) for width in widths] + [(len(x),)] * (1 in widths)
        squeezed = len(x) == 1 and output.ndim < 2 and output.numel() in widths
        if output.shape not in shapes and not squeezed:
            raise InputError(
                f"The model must return shape {(len(x), max(widths))} for "
                f"{some(self.classes) or 'its prediction'}; it returned {tuple(output.shape)}."
            )
        return (output if output.is_floating_point() else output.float()).reshape(len(x), -1)


class Classifier(Model):
    """A PyTorch module, a callable or a scikit-learn estimator.

    classes: their names, in the order of its outputs; an estimator's own by default.
    layout: "regions,frames" if the model takes (batch, regions, frames).
    window: the frames that it takes, if fixed. Its logits are averaged over sliding windows.
    """

    def __init__(
        self,
        model: Any,
        classes: Iterable[object] | None = None,
        layout: str = "frames,regions",
        window: int | None = None,
    ) -> None:
        super().__init__(model, layout, window)
        own = [str(name) for name in getattr(model, "classes_", ())]
        self.classes = own if classes is None else [str(name) for name in classes]
        if set(own) == set(self.classes):  # an estimator knows its own order best
            self.classes = own
        if len(set(self.classes)) < max(2, len(self.classes)):
            raise InputError(
                f"Expected a fitted model and two or more classes, not {self.classes}."
            )
        self._one_probability: bool | None = None

    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        own = target.clone()[:, None]
        return logits.gather(1, own)[:, 0] - logits.scatter(1, own, -math.inf).amax(1)

    def decision(self, logits: Tensor) -> str:
        return self.classes[int(logits.argmax())]

    def index(self, name: object) -> int:
        if str(name) not in self.classes:
            raise InputError(f"Unknown class {name!r}; the classifier has {some(self.classes)}.")
        return self.classes.index(str(name))

    def _read(self, output: Tensor, x: Tensor) -> Tensor:
        if is_estimator(self.model):
            return output
        if output.shape[1] == 1 and self._one_probability is None:
            self._one_probability = self._stays_within_0_and_1(x)
        return as_logits(output, bool(self._one_probability))

    def _stays_within_0_and_1(self, x: Tensor) -> bool:
        """A logit leaves that range for some input, such as noise or one signal in all regions."""
        noise = torch.randn(16, *x.shape[1:], generator=torch.Generator().manual_seed(0)).to(x)
        shared = noise + 3 * noise[..., :1]
        with torch.no_grad():
            outputs = torch.cat([self._output(y) for y in (x.detach(), noise, shared, 30 * noise)])
        return not ((outputs < 0) | (outputs > 1)).any()


class Regressor(Model):
    """A model of one number. Its target is a pair: a value, and the tolerance around it."""

    def __init__(
        self, model: Any, layout: str = "frames,regions", window: int | None = None
    ) -> None:
        super().__init__(model, layout, window)
        self.classes = []

    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        return target[:, 1] - (logits[:, 0] - target[:, 0]).abs()

    def decision(self, logits: Tensor) -> float:
        return float(logits[0])

    def _read(self, output: Tensor, x: Tensor) -> Tensor:
        return output
