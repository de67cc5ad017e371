"""The one training loop: seeded by step, budgeted, validated, and resumable at any point."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from counterbold import store
from counterbold.errors import InputError, require_choice
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import progress
from counterbold.runtime.seeds import seeded

if TYPE_CHECKING:
    from lightning_fabric import Fabric

CHECKPOINT_SECONDS = 30.0
CURVE_POINTS = 50
ADAMW = partial(torch.optim.AdamW, weight_decay=0.0, fused=True)
PAPER_FRAMES = 500_000  # the paper's networks need a cohort of about HCP's size, and a GPU


@dataclass(frozen=True)
class Training:
    """The options that every trained method and classifier takes."""

    preset: str | None = None
    device: str = "auto"
    precision: str = "auto"
    seed: int = 0
    minutes: float | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        require_choice("preset", self.preset or "compact", ("paper", "compact"))
        if self.minutes is not None and not self.minutes > 0:
            raise InputError(f"minutes must be positive, not {self.minutes}.")
        if self.max_steps is not None and self.max_steps < 0:
            raise InputError(f"max_steps must be 0 or more, not {self.max_steps}.")


Loss = Callable[[], Tensor | dict[str, Tensor]]  # named terms are summed, and kept as curves


@dataclass(frozen=True)
class Stage:
    """One model's training. `loss` draws its batch from torch's global generator."""

    name: str
    model: nn.Module
    width: int  # decides the precision
    loss: Loss | Sequence[Loss]  # several take turns, a step each
    steps: int
    rate: Callable[[float], float]  # of the share of training done
    optimizer: Callable[..., torch.optim.Optimizer] = ADAMW  # of the weights
    clip: float = 1.0  # the gradient's largest norm
    error: Callable[[], float] | None = None  # on validation data; the best weights are kept
    patience: int | None = None  # stop after this many validations without a gain
    good_enough: float = 0.0  # a first error below this leaves nothing to learn
    budget_share: float = 1.0

    @property
    def turns(self) -> Sequence[Loss]:
        return [self.loss] if callable(self.loss) else self.loss


@dataclass
class History:
    steps: int
    step: int = 0
    best_step: int = 0
    first_error: float | None = None
    best_error: float | None = None
    finished: bool = False
    curves: dict[str, list[list[float]]] = field(default_factory=dict)  # sums and counts

    def note(self, terms: dict[str, float]) -> None:
        for name, value in terms.items():
            points = self.curves.setdefault(name, [[0.0, 0] for _ in range(CURVE_POINTS)])
            point = points[self.step * CURVE_POINTS // self.steps]
            point[:] = point[0] + value, point[1] + 1

    def mean_curves(self) -> dict[str, list[float]]:
        """Each term's means over equal parts of the training."""
        return {
            name: [round(total / n, 5) for total, n in own if n]
            for name, own in self.curves.items()
        }

    @property
    def validate_every(self) -> int:
        return max(25, math.ceil(self.steps / 10))


class Trainer:
    def __init__(self, options: Training, checkpoints: Path | None = None, job: str = "") -> None:
        """`job` identifies the data and settings, so that no other job's checkpoint is resumed."""
        self.options, self.done = options, 0.0  # the share of the present stage, for its losses
        self.hardware = Hardware.choose(options.device, options.precision)
        settings = [options.preset, options.seed, options.minutes, options.max_steps]
        self.checkpoints = checkpoints and checkpoints / store.fingerprint(job, settings)

    def preset(self, frames: int) -> str:
        """The preset asked for, or else the one that suits so many training frames here."""
        if self.options.preset:
            return self.options.preset
        if stored := self._read("preset"):
            return str(stored.settings["preset"])
        large = self.hardware.device.type == "cuda" and frames >= PAPER_FRAMES
        preset = "paper" if large else "compact"
        self._write("preset", store.Record({"preset": preset}))
        return preset

    def run(self, stage: Stage) -> History:
        """Train `stage.model` in place, and leave it frozen and in evaluation mode."""
        history = History(0, finished=True)
        if self.options.max_steps != 0:
            with torch.enable_grad():
                history = self._train(stage)
        stage.model.eval().requires_grad_(False).zero_grad()
        return history

    @contextmanager
    def validating(self, stage: Stage) -> Iterator[None]:
        """Every validation draws the same batches and noise, so that errors can be compared."""
        stage.model.eval()
        same_noise = seeded(self.hardware.device, self.options.seed, "validation")
        with same_noise, torch.no_grad(), self.hardware.autocast(stage.width):
            yield

    def step(
        self, stage: Stage, optimizer: torch.optim.Optimizer, step: int, steps: int
    ) -> dict[str, float]:
        """Returns the loss's named terms."""
        self.done = step / steps
        optimizer.param_groups[0]["lr"] = stage.rate(self.done)
        terms = self._backward(stage, step)
        optimizer.step()
        return terms

    def _train(self, stage: Stage) -> History:
        model = stage.model.requires_grad_(True)
        optimizer = stage.optimizer(model.parameters())
        if stored := self._read(stage.name):
            history, best = History(**stored.settings), store.unnest("best", stored.tensors)
            if not history.finished:
                _restore(model, optimizer, stored.tensors)
        else:
            history, best = self._start(stage), _weights(model)

        def checkpoint() -> float:
            state = {} if history.finished else _snapshot(model, optimizer)
            self._write(stage.name, store.Record(asdict(history), state | store.nest("best", best)))
            return time.monotonic()

        saved = checkpoint() if self.options.minutes and not stored else time.monotonic()
        with progress(stage.name, history.steps, history.step) as advance:
            while not history.finished:
                history.note(self.step(stage, optimizer, history.step, history.steps))
                history.step += 1
                history.finished = history.step == history.steps
                due = history.finished or history.step % history.validate_every == 0
                if due and self._review(stage, history):
                    best = _weights(model)
                if history.finished or time.monotonic() > saved + CHECKPOINT_SECONDS:
                    saved = checkpoint()
                advance(1)
        model.load_state_dict(best)
        return history

    def _start(self, stage: Stage) -> History:
        """Resolve the budget into a number of steps."""
        started = time.perf_counter()
        error = self._validate(stage)
        validation_seconds = time.perf_counter() - started
        if error is not None and error < stage.good_enough:
            return History(0, first_error=error, best_error=error, finished=True)
        steps = min(stage.steps, self.options.max_steps or stage.steps)
        if self.options.minutes:
            seconds = 60 * self.options.minutes * stage.budget_share
            for _ in range(2):  # the first round warms up
                started = time.perf_counter()
                for turn in range(len(stage.turns)):
                    self._backward(stage, turn)
            once = (time.perf_counter() - started) / len(stage.turns)
            per_step = 1.1 * once + validation_seconds / History(steps).validate_every
            steps = min(steps, int((seconds - 2 * validation_seconds - 2 * once) / per_step))
        return History(max(1, steps), first_error=error, best_error=error)

    def _backward(self, stage: Stage, step: int) -> dict[str, float]:
        stage.model.train().zero_grad()
        with seeded(self.hardware.device, self.options.seed, stage.name, step):
            with self.hardware.autocast(stage.width):
                loss = stage.turns[step % len(stage.turns)]()
            terms = loss if isinstance(loss, dict) else {}
            self._fabric.backward(
                torch.stack([*terms.values()]).sum() if isinstance(loss, dict) else loss
            )
        weights = [weight for weight in stage.model.parameters() if weight.grad is not None]
        norm = nn.utils.get_total_norm(weight.grad for weight in weights)  # type: ignore[misc]
        if not norm.isfinite():
            raise InputError(f"{stage.name} diverged at step {step}. Try precision 'float32'.")
        if norm > stage.clip:
            nn.utils.clip_grads_with_norm_(weights, stage.clip, norm)
        return {name: term.item() for name, term in terms.items()}

    def _validate(self, stage: Stage) -> float | None:
        with self.validating(stage):
            return stage.error() if stage.error else None

    def _review(self, stage: Stage, history: History) -> bool:
        """Whether the present weights are the best so far; ends a stage that has stalled."""
        error = self._validate(stage)
        if error is None or history.best_error is None or error < history.best_error:
            history.best_error, history.best_step = error, history.step
        stalled = (history.step - history.best_step) // history.validate_every
        history.finished |= stalled >= (stage.patience or math.inf)
        return history.best_step == history.step

    @cached_property
    def _fabric(self) -> "Fabric":
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments import LightningEnvironment

        device = self.hardware.device
        devices = 1 if device.index is None else [device.index]
        # A plain environment, or Fabric would read its processes from a surrounding SLURM job.
        return Fabric(accelerator=device.type, devices=devices, plugins=[LightningEnvironment()])

    def _path(self, name: str) -> Path | None:
        return self.checkpoints and self.checkpoints / f"{store.fingerprint(name)}.json"

    def _read(self, name: str) -> store.Record | None:
        path = self._path(name)
        return store.load(path, "checkpoint") if path and path.exists() else None

    def _write(self, name: str, record: store.Record) -> None:
        if path := self._path(name):
            store.save(path, "checkpoint", record)


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def _snapshot(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    tensors = store.nest("model", model.state_dict())
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= store.nest(f"optimizer.{index}", moments)
    return tensors


def _restore(
    model: nn.Module, optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]
) -> None:
    model.load_state_dict(store.unnest("model", tensors))
    state: dict[str, Any] = optimizer.state_dict()
    for index, weight in enumerate(model.parameters()):
        if moments := store.unnest(f"optimizer.{index}", tensors):
            # A fused optimiser assumes that they are laid out in memory as their weight is.
            like = {k: torch.empty_like(weight).copy_(x) for k, x in moments.items() if x.ndim}
            state["state"][index] = moments | like
    optimizer.load_state_dict(state)
