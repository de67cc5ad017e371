"""The one training loop: seeded by step, budgeted, validated, and resumable at any point."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from counterbold import store
from counterbold.errors import InputError, Interrupted, is_out_of_memory, require_choice
from counterbold.runtime.checkpoints import Checkpoints, restore, snapshot, weights_of
from counterbold.runtime.distributed import distributed_group
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import progress, say
from counterbold.runtime.seeds import seeded
from counterbold.runtime.sharding import Shard, sharing

CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 2.0, 0.02  # apart at least; of the time at most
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

    name: str  # seeds the training and names its checkpoint, so changing it changes results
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
    title: str = ""  # shown in progress and errors; by default, the name

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", self.title or self.name)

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
    def __init__(self, options: Training, checkpoints: Checkpoints | None = None) -> None:
        self.options, self.done = options, 0.0  # the share of the present stage, for its losses
        self.hardware, self.team = (
            Hardware.choose(options.device, options.precision),
            distributed_group(),
        )
        self.team.device = self.hardware.device
        settings = [options.preset, options.seed, options.minutes, options.max_steps]
        self.checkpoints = (checkpoints or Checkpoints(None)).of(settings)
        self._pieces = 1  # that this device's share of a batch is computed in

    def preset(self, frames: int) -> str:
        """The preset asked for, or else the one that suits so many training frames here."""
        if self.options.preset:
            return self.options.preset
        with self.checkpoints.reserved("preset") as stored:
            large = self.hardware.device.type == "cuda" and frames >= PAPER_FRAMES
            chosen = stored or store.Record({"preset": "paper" if large else "compact"})
            self.checkpoints.write("preset", chosen)
        return str(chosen.settings["preset"])

    def run(self, stage: Stage) -> History:
        """Train `stage.model` in place, and leave it frozen and in evaluation mode."""
        history = History(0, finished=True)
        if self.options.max_steps != 0:
            with torch.enable_grad(), self.checkpoints.reserved(stage.name) as stored:
                history = self._train(stage, stored)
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

    def _train(self, stage: Stage, stored: store.Record | None) -> History:
        model = stage.model.requires_grad_(True)
        optimizer = stage.optimizer(model.parameters())
        if stored:
            history, best = History(**stored.settings), store.unnest("best", stored.tensors)
            if not history.finished:
                restore(model, optimizer, stored.tensors)
        else:
            history, best = self._start(stage), weights_of(model)

        def checkpoint() -> float:
            """Returns when the next is due."""
            started, kept = time.monotonic(), store.nest("best", best)
            kept |= {} if history.finished else snapshot(model, optimizer)
            self.checkpoints.write(stage.name, store.Record(asdict(history), kept))
            took = time.monotonic() - started
            return started + max(CHECKPOINT_SECONDS, took / CHECKPOINT_SHARE)

        budgeted = self.options.minutes and not stored
        save_at = checkpoint() if budgeted else time.monotonic() + CHECKPOINT_SECONDS
        with progress(stage.title, history.steps, history.step) as advance:
            while not history.finished:
                history.note(self.step(stage, optimizer, history.step, history.steps))
                history.step += 1
                history.finished = history.step == history.steps
                due = history.finished or history.step % history.validate_every == 0
                if due and self._review(stage, history):
                    best = weights_of(model)
                if history.finished or time.monotonic() >= save_at:
                    save_at = checkpoint()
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
        return History(self.team.agreed(max(1, steps)), first_error=error, best_error=error)

    def _backward(self, stage: Stage, step: int) -> dict[str, float]:
        """The gradient of the whole batch, on every device, clipped."""
        terms = self._within_memory(stage, step)
        weights = [weight for weight in stage.model.parameters() if weight.grad is not None]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        self.team.add_up([*gradients, *terms.values()])
        if not (norm := nn.utils.get_total_norm(gradients)).isfinite():
            raise _diverged(stage, f"the gradient of step {step}")
        if norm > stage.clip:
            nn.utils.clip_grads_with_norm_(weights, stage.clip, norm)
        return {name: term.item() for name, term in terms.items() if name}

    def _within_memory(self, stage: Stage, step: int) -> dict[str, Tensor]:
        """This device's part of the gradient, in as many pieces as its memory needs."""
        while True:
            first, count = self.team.rank * self._pieces, self.team.size * self._pieces
            shares = [Shard(first + i, count) for i in range(self._pieces)]
            stage.model.train().zero_grad()
            try:
                parts = [self._accumulate(stage, step, share) for share in shares]
                return {name: torch.stack([own[name] for own in parts]).sum() for name in parts[0]}
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if count >= shares[0].batch:
                    raise Interrupted(
                        f"{stage.title} does not fit into the memory of {self.hardware.device}. "
                        "Use the compact preset, a shorter window or another device."
                    ) from None
            self._pieces *= 2
            say(f"{stage.title}: memory is short, so each batch is taken in {self._pieces} pieces.")

    def _accumulate(self, stage: Stage, step: int, share: Shard) -> dict[str, Tensor]:
        with seeded(self.hardware.device, self.options.seed, stage.name, step), sharing(share):
            with self.hardware.autocast(stage.width):
                loss = stage.turns[step % len(stage.turns)]()
            named = loss if isinstance(loss, dict) else {"": loss}
            terms = share.weight * torch.stack([term.float() for term in named.values()])
            terms.sum().backward()
        return dict(zip(named, terms.detach(), strict=True))

    def _validate(self, stage: Stage) -> float | None:
        with self.validating(stage):
            error = self.team.agreed(stage.error() if stage.error else None)
        if not math.isfinite(error or 0):
            raise _diverged(stage, "its validation error")
        return error

    def _review(self, stage: Stage, history: History) -> bool:
        """Whether the present weights are the best so far; ends a stage that has stalled."""
        if not all(weight.isfinite().all() for weight in stage.model.parameters()):
            raise _diverged(stage, "a weight")
        error = self._validate(stage)
        if error is None or history.best_error is None or error < history.best_error:
            history.best_error, history.best_step = error, history.step
        stalled = (history.step - history.best_step) // history.validate_every
        history.finished |= stalled >= (stage.patience or math.inf)
        return history.best_step == history.step


def _diverged(stage: Stage, what: str) -> Interrupted:
    return Interrupted(
        f"{stage.title} diverged: {what} is not finite. Try precision 'float32' or a lower rate, "
        "and check that the classifier gives numbers for edited scans."
    )
