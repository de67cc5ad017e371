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
from counterbold.runtime.sharding import Shard, using_shard

CHECKPOINT_SECONDS = 2.0  # the shortest time between two checkpoints
CHECKPOINT_SHARE = 0.02  # the largest share of the time that writing them may take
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
    width: int  # of the network; it decides the precision
    loss: Loss | Sequence[Loss]  # several take turns, a step each
    steps: int
    rate: Callable[[float], float]  # the learning rate, given the share of training done
    optimizer: Callable[..., torch.optim.Optimizer] = ADAMW  # called with the weights
    clip: float = 1.0  # the gradient's largest norm
    error: Callable[[], float] | None = None  # on validation data; the best weights are kept
    patience: int | None = None  # stop after this many validations without a gain
    good_enough: float = 0.0  # a first error below this leaves nothing to learn
    budget_share: float = 1.0  # of `Training.minutes`
    title: str = ""  # shown in progress and errors; by default, the name

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", self.title or self.name)

    @property
    def turns(self) -> Sequence[Loss]:
        """The losses in the order in which they take steps."""
        return [self.loss] if callable(self.loss) else self.loss


@dataclass
class History:
    """How far a stage has come, with its validation errors and loss curves. It is stored."""

    steps: int
    step: int = 0
    best_step: int = 0
    first_error: float | None = None
    best_error: float | None = None
    errors: list[float] = field(default_factory=list)  # of each validation after the first
    finished: bool = False
    curves: dict[str, list[list[float]]] = field(default_factory=dict)  # sums and counts

    def record_terms(self, terms: dict[str, float]) -> None:
        """Add the present step's loss terms to their curves."""
        for name, value in terms.items():
            points = self.curves.setdefault(name, [[0.0, 0] for _ in range(CURVE_POINTS)])
            point = points[self.step * CURVE_POINTS // self.steps]
            point[0] += value
            point[1] += 1

    def mean_curves(self) -> dict[str, list[float]]:
        """Return each term's means over equal parts of the training."""
        return {
            name: [round(total / count, 5) for total, count in points if count]
            for name, points in self.curves.items()
        }

    @property
    def validate_every(self) -> int:
        """The number of steps between two validations."""
        return max(25, math.ceil(self.steps / 10))


class Trainer:
    """Trains stages on the chosen hardware, continuing from checkpoints where there are any."""

    def __init__(self, options: Training, checkpoints: Checkpoints | None = None) -> None:
        self.options = options
        self.done = 0.0  # the share of the present stage that is done, which a loss may read
        self.hardware = Hardware.choose(options.device, options.precision)
        self.group = distributed_group()
        self.group.device = self.hardware.device
        settings = [options.preset, options.seed, options.minutes, options.max_steps]
        self.checkpoints = (checkpoints or Checkpoints(None)).of(settings)
        self._pieces = 1  # shards of each batch on this device; doubled when memory is short

    def preset(self, frames: int) -> str:
        """Return the preset that was asked for, or else one that suits so many training frames.

        The automatic choice is stored, so that continuing on other hardware does not change it.
        """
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
        """Enter evaluation mode with fixed batches and noise, so that errors can be compared."""
        stage.model.eval()
        same_noise = seeded(self.hardware.device, self.options.seed, "validation")
        with same_noise, torch.no_grad(), self.hardware.autocast(stage.width):
            yield

    def step(
        self, stage: Stage, optimizer: torch.optim.Optimizer, step: int, steps: int
    ) -> dict[str, float]:
        """Take step number `step` of `steps`, and return the loss's named terms."""
        self.done = step / steps
        optimizer.param_groups[0]["lr"] = stage.rate(self.done)
        terms = self._backward(stage, step)
        optimizer.step()
        return terms

    def _train(self, stage: Stage, stored: store.Record | None) -> History:
        model = stage.model.requires_grad_(True)
        optimizer = stage.optimizer(model.parameters())
        if stored:
            history = History(**stored.settings)
            best = store.unnest("best", stored.tensors)
            if not history.finished:
                restore(model, optimizer, stored.tensors)
        else:
            history = self._start(stage)
            best = weights_of(model)

        def checkpoint() -> float:
            """Write a checkpoint, and return the time at which the next is due."""
            started = time.monotonic()
            tensors = store.nest("best", best)
            if not history.finished:
                tensors |= snapshot(model, optimizer)
            self.checkpoints.write(stage.name, store.Record(asdict(history), tensors))
            seconds = time.monotonic() - started
            return started + max(CHECKPOINT_SECONDS, seconds / CHECKPOINT_SHARE)

        # Steps that come from a budget are stored at once: another machine would count others.
        has_new_budget = self.options.minutes and not stored
        save_at = checkpoint() if has_new_budget else time.monotonic() + CHECKPOINT_SECONDS
        with progress(stage.title, history.steps, history.step) as advance:
            while not history.finished:
                history.record_terms(self.step(stage, optimizer, history.step, history.steps))
                history.step += 1
                history.finished = history.step == history.steps
                if history.finished or history.step % history.validate_every == 0:
                    self._record_validation(stage, history)
                    if history.best_step == history.step:
                        best = weights_of(model)
                if history.finished or time.monotonic() >= save_at:
                    save_at = checkpoint()
                advance(1)
        model.load_state_dict(best)
        return history

    def _start(self, stage: Stage) -> History:
        """Measure the first validation error, and decide on the number of steps."""
        started = time.perf_counter()
        error = self._validate(stage)
        validation_seconds = time.perf_counter() - started
        if error is not None and error < stage.good_enough:
            return History(0, first_error=error, best_error=error, finished=True)
        steps = min(stage.steps, self.options.max_steps or stage.steps)
        if self.options.minutes:
            budget = 60 * self.options.minutes * stage.budget_share
            step_seconds = self._time_step(stage)
            setup_seconds = 2 * validation_seconds + 2 * step_seconds
            per_step = 1.1 * step_seconds + validation_seconds / History(steps).validate_every
            steps = min(steps, int((budget - setup_seconds) / per_step))
        return History(self.group.broadcast(max(1, steps)), first_error=error, best_error=error)

    def _time_step(self, stage: Stage) -> float:
        """Return the mean seconds of a gradient, without changing the weights."""
        for _ in range(2):  # the first round warms up
            started = time.perf_counter()
            for turn in range(len(stage.turns)):
                self._backward(stage, turn)
        return (time.perf_counter() - started) / len(stage.turns)

    def _backward(self, stage: Stage, step: int) -> dict[str, float]:
        """Leave the whole batch's clipped gradient on every device, and return the loss's terms."""
        terms = self._backward_in_pieces(stage, step)
        gradients = [weight.grad for weight in stage.model.parameters() if weight.grad is not None]
        self.group.all_reduce([*gradients, *terms.values()])
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        if not norm.isfinite():
            raise _divergence_error(stage, f"the gradient of step {step}")
        if norm > stage.clip:
            nn.utils.clip_grad_norm_(stage.model.parameters(), stage.clip)
        return {name: term.item() for name, term in terms.items() if name}

    def _backward_in_pieces(self, stage: Stage, step: int) -> dict[str, Tensor]:
        """Compute this device's part of the gradient, in as many pieces as its memory needs."""
        while True:
            first = self.group.rank * self._pieces
            count = self.group.size * self._pieces
            shards = [Shard(first + i, count) for i in range(self._pieces)]
            stage.model.train().zero_grad()
            try:
                parts = [self._accumulate(stage, step, shard) for shard in shards]
                return {
                    name: torch.stack([part[name] for part in parts]).sum() for name in parts[0]
                }
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if count >= shards[0].batch:
                    raise Interrupted(
                        f"{stage.title} does not fit into the memory of {self.hardware.device}. "
                        "Use the compact preset, a shorter window or another device."
                    ) from None
            self._pieces *= 2
            say(f"{stage.title}: memory is short, so each batch is taken in {self._pieces} pieces.")

    def _accumulate(self, stage: Stage, step: int, shard: Shard) -> dict[str, Tensor]:
        with seeded(self.hardware.device, self.options.seed, stage.name, step), using_shard(shard):
            with self.hardware.autocast(stage.width):
                loss = stage.turns[step % len(stage.turns)]()
            named = loss if isinstance(loss, dict) else {"": loss}
            terms = shard.weight * torch.stack([term.float() for term in named.values()])
            terms.sum().backward()
        return dict(zip(named, terms.detach(), strict=True))

    def _validate(self, stage: Stage) -> float | None:
        with self.validating(stage):
            error = self.group.broadcast(stage.error() if stage.error else None)
        if not math.isfinite(error or 0):
            raise _divergence_error(stage, "its validation error")
        return error

    def _record_validation(self, stage: Stage, history: History) -> None:
        """Validate the present weights. Note if they are the best, or end a stalled stage."""
        if not all(weight.isfinite().all() for weight in stage.model.parameters()):
            raise _divergence_error(stage, "a weight")
        error = self._validate(stage)
        if error is not None:
            history.errors.append(error)
        if error is None or history.best_error is None or error < history.best_error:
            history.best_error, history.best_step = error, history.step
        validations_without_gain = (history.step - history.best_step) // history.validate_every
        if stage.patience and validations_without_gain >= stage.patience:
            history.finished = True


def _divergence_error(stage: Stage, what: str) -> Interrupted:
    return Interrupted(
        f"{stage.title} diverged: {what} is not finite. Try precision 'float32' or a lower rate, "
        "and check that the classifier gives numbers for edited scans."
    )
