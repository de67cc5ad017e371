"""A user's model behind one interface. The model is never moved, converted or changed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.windows import equal_length_batches
from counterbold.errors import InputError, require_choice, some

LAYOUTS = ("frames,regions", "regions,frames")


class Classifier:
    """A PyTorch module or callable from (batch, frames, regions) to logits.

    classes: their names, in the order of the logits.
    layout: "regions,frames" if the model takes (batch, regions, frames).
    """

    people: Sequence[str] | None = None  # whom it was trained on, if known
    regions: Sequence[str] | None = None

    def __init__(
        self,
        model: Callable[[Tensor], Tensor],
        classes: Iterable[object],
        layout: str = "frames,regions",
    ) -> None:
        require_choice("layout", layout, LAYOUTS)
        if not callable(model):
            raise InputError(
                f"Expected a PyTorch module or a callable, not {type(model).__name__}."
            )
        self.model, self.layout = model, layout
        self.classes = [str(name) for name in classes]
        if len(set(self.classes)) < max(2, len(self.classes)):
            raise InputError(f"Expected two or more distinct classes, not {self.classes}.")

    def logits(self, x: Tensor) -> Tensor:
        """(batch, frames, regions) -> (batch, classes), in the model's own precision."""
        with torch.no_grad():
            return self._forward(x)

    def gradient(self, x: Tensor, target: Tensor) -> Tensor:
        """∇ₓ log p(target | x). x: (batch, frames, regions). target: (batch,)."""
        with torch.inference_mode(False), torch.enable_grad():
            x = x.detach().clone().requires_grad_()
            log_p = self._forward(x).log_softmax(1).gather(1, target.clone()[:, None])
            if not log_p.requires_grad:
                raise InputError(
                    "The classifier gives no gradient, and this method needs one. Remove "
                    "torch.no_grad(), .detach() and .numpy() from its forward pass."
                )
            return torch.autograd.grad(log_p.sum(), x)[0]

    def scores(self, scans: Sequence[Scan]) -> Tensor:
        """Logits of scans of any lengths: (scans, classes)."""
        logits = torch.empty(len(scans), len(self.classes))
        for batch in equal_length_batches([scan.frames for scan in scans], 4096):
            x = torch.from_numpy(np.stack([scans[i].array for i in batch]))
            with self.explaining_errors(scans[batch[0]].name, x):
                logits[batch] = self.logits(x)
        return logits

    def predict(self, cohort: Cohort) -> list[str]:
        self.check_regions(cohort)
        return [self.classes[i] for i in self.scores(cohort).argmax(1).tolist()]

    def index(self, name: object) -> int:
        if str(name) not in self.classes:
            raise InputError(f"Unknown class {name!r}; the classifier has {some(self.classes)}.")
        return self.classes.index(str(name))

    def check(self, cohort: Cohort, gradients: bool = False) -> None:
        """Try the model on the shortest and the longest scan, before any long work."""
        self.check_regions(cohort)
        by_length = sorted(cohort, key=lambda scan: scan.frames)
        for scan in dict.fromkeys(by_length[:1] + by_length[-1:]):
            x = torch.tensor(scan.array)[None]
            with self.explaining_errors(scan.name, x):
                self.gradient(x, torch.tensor([0])) if gradients else self.logits(x)

    def check_regions(self, cohort: Cohort) -> None:
        if self.regions:
            cohort.require_regions(self.regions, "classifier")

    @contextmanager
    def explaining_errors(self, name: str, x: Tensor) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, IndexError, TypeError) as error:
            raise InputError(
                f"The classifier fails on {name}, with {x.shape[1]} frames and {x.shape[2]} "
                f"regions in the layout {self.layout!r}: {' '.join(str(error).split())}"
            ) from error

    def _forward(self, x: Tensor) -> Tensor:
        weights = self.model.parameters() if isinstance(self.model, nn.Module) else iter(())
        like = next(weights, torch.empty(0))
        # A copy, in case the model works in place.
        given = (x.mT if self.layout == "regions,frames" else x).to(
            like.device, like.dtype, copy=True, memory_format=torch.contiguous_format
        )
        with _evaluating(self.model):
            logits = self.model(given)
        expected = (len(x), len(self.classes))
        if not isinstance(logits, Tensor) or logits.shape != expected:
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"The classifier must return logits of shape {expected} for the classes "
                f"{some(self.classes)}; it returned {found}."
            )
        return logits.to(x)


@contextmanager
def _evaluating(model: object) -> Iterator[None]:
    """Evaluation mode for the call; each submodule gets its own mode back."""
    modules = model.modules() if isinstance(model, nn.Module) else ()
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
