"""Editing scans at one strength after another, and scoring what comes back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.data.windows import equal_length_batches
from counterbold.errors import ModelFailure
from counterbold.methods.base import Method
from counterbold.methods.space import EditSpace
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.memory import halving_on_oom
from counterbold.runtime.progress import say
from counterbold.runtime.seeds import generator

Goal = int | tuple[float, float]  # a class, or a value and its tolerance


@dataclass(frozen=True, eq=False)
class EditTask:
    """One scan to move to one goal."""

    scan: Scan
    logits: Tensor  # of the original
    goal: Goal
    frozen_regions: np.ndarray  # (regions,) mask
    frozen_frames: Sequence[int]
    memo: dict[str, Tensor] | None = None  # for the method, during one series of retries

    @property
    def free(self) -> np.ndarray:
        """Like the scan's array: the entries that may change."""
        scan = self.scan
        regions = ~scan.missing & ~self.frozen_regions.reshape(scan.missing.shape)
        frames = ~scan.censored & ~np.isin(np.arange(scan.frames), self.frozen_frames)
        return scan.kind.entries(regions, frames)


@dataclass(frozen=True)
class Editor:
    """Runs a fitted method on batches of tasks, and lets the model judge the outcome."""

    method: Method
    model: Model
    hardware: Hardware
    seed: int
    standardized: bool
    restrict: Callable[[EditSpace, Sequence[Scan]], EditSpace] | None = None  # for `hold`
    rank: int = 0  # which of the method's alternatives it takes; 0 is the best way

    def batches(self, tasks: Sequence[EditTask]) -> Iterator[list[int]]:
        """Group the tasks' positions into batches of one length."""
        costs = [self.method.cost_of(task.scan) for task in tasks]
        return equal_length_batches(costs, self.hardware.batch_frames)

    def try_strengths(
        self, tasks: Sequence[EditTask], strengths: Sequence[float]
    ) -> list[Explanation]:
        """Edit one batch, keeping the first attempt that flips, or else the first with numbers."""
        tasks = [replace(task, memo={}) for task in tasks]
        best = [self.unchanged(task) for task in tasks]
        waiting = [
            i for i, e in enumerate(best) if e.status == "failed" and e.predicted is not None
        ]
        for strength in strengths:
            if not waiting:
                break
            attempts = halving_on_oom(
                partial(self._attempt_safely, strength), [tasks[i] for i in waiting]
            )
            for i, attempt in zip(waiting, attempts, strict=True):
                if attempt.status == "flipped" or best[i].status == "failed":
                    best[i] = attempt
            waiting = [i for i in waiting if best[i].status != "flipped"]
            if self.rank:  # a scan that stayed as it was has no such way, at any strength
                waiting = [i for i in waiting if best[i].status == "failed" or _differs(best[i])]
        return best

    def once(self, tasks: Sequence[EditTask], strength: float | None) -> list[np.ndarray]:
        """Edit any number of tasks in one pass, whatever the model then says."""
        arrays: dict[int, np.ndarray] = {}
        for batch in self.batches(tasks):
            edited = halving_on_oom(
                lambda part: list(self.edited(part, strength)[0].cpu().numpy()),
                [tasks[i] for i in batch],
            )
            arrays |= dict(zip(batch, edited, strict=True))
        return [arrays[i] for i in range(len(tasks))]

    def space(self, tasks: Sequence[EditTask]) -> EditSpace:
        """Stack one batch's scans, with all that their edits must keep."""
        scans, free = [task.scan for task in tasks], [task.free for task in tasks]
        units, device = self.method.units, self.hardware.device
        space = EditSpace.of(scans, self.model, units, self.standardized, free, device)
        space = replace(space, memos=[task.memo for task in tasks if task.memo is not None])
        if self.restrict:
            space = self.restrict(space, scans)
        if not self.model.setup.draws:  # no edit may be fitted to the draws that judge it
            space.remember_logits(torch.stack([task.logits for task in tasks]))
        return space

    def target(self, tasks: Sequence[EditTask]) -> Tensor:
        """Stack one batch's goals, as a method takes them."""
        return torch.tensor([task.goal for task in tasks], device=self.hardware.device)

    def edited(self, tasks: Sequence[EditTask], strength: float | None) -> tuple[Tensor, Tensor]:
        """Edit one batch within the constraints, and say which of its edits are finite.

        The others are their originals. Without a strength, the pass has its noise but no guidance.
        """
        space, target = self.space(tasks), self.target(tasks)
        generators = [generator(self.seed, task.scan.digest) for task in tasks]
        with torch.no_grad():
            if strength is None:
                source = torch.stack([task.logits for task in tasks]).argmax(1).to(target.device)
                edited = self.method.reconstruct(space, source, generators)
            elif self.rank:
                edited = self.method.alternative(space, target, strength, generators, self.rank)
            else:
                edited = self.method.edit(space, target, strength, generators)
        has_no_such_way = self.rank and edited.allclose(space.x, atol=1e-6, equal_nan=True)
        edited = space.x.clone() if has_no_such_way else space.constrain_arrays(edited)
        finite = space.kind.encode(edited).abs().amax((1, 2)).isfinite()
        if not finite.all():
            edited[~finite] = space.x[~finite]
        return edited, finite

    def _attempt_safely(self, strength: float, tasks: Sequence[EditTask]) -> list[Explanation]:
        """A model that raises on one scan's edit fails that scan, and no other."""
        try:
            edited, finite = self.edited(tasks, strength)
            attempts = zip(tasks, self.judged(tasks, edited, strength), finite, strict=True)
            return [e if is_finite else self.unchanged(task) for task, e, is_finite in attempts]
        except ModelFailure as error:
            if len(tasks) > 1:
                raise
            say(f"The model fails on an edit of {tasks[0].scan.name}. It said: {error.said}")
            return [self.unchanged(tasks[0])]

    def judged(
        self, tasks: Sequence[EditTask], edited: Tensor, strength: float | None
    ) -> Iterator[Explanation]:
        """Ask the model about one batch's edited arrays, and describe each outcome."""
        model = self.model.bind([task.scan for task in tasks])
        logits, are_sure = model.confirmed_logits(edited, torch.tensor([t.goal for t in tasks]))
        outcomes = zip(tasks, edited.cpu(), logits.cpu(), are_sure, strict=True)
        for task, array, scores, is_sure in outcomes:
            if not _answered(scores):
                yield self.unchanged(task)
                continue
            yield replace(
                self.unchanged(task),
                status="flipped" if is_sure and reached(scores, task.goal) else "not_flipped",
                strength=strength,
                probability_after=_probability(scores, task.goal),
                predicted_after=self.model.decision(scores),
                counterfactual=array.numpy().copy(),
            )

    def unchanged(self, task: EditTask) -> Explanation:
        """Describe the scan before any edit: already at its target, or else failed so far."""
        scan, goal = task.scan, task.goal
        answered = _answered(task.logits)
        array = scan.array
        predicted = self.model.decision(task.logits) if answered else None
        probability = _probability(task.logits, goal) if answered else None
        return Explanation(
            scan=scan.name,
            participant=scan.participant,
            label=scan.label,
            predicted=predicted,
            target=target_of(goal, self.model),
            status="already_target" if answered and reached(task.logits, goal) else "failed",
            strength=None,
            probability_before=probability,
            probability_after=probability,
            original=array,
            counterfactual=array,
            missing=scan.missing,
            censored=scan.censored,
            run=scan.run,
            scores=dict(zip(self.model.classes or [""], task.logits.tolist(), strict=True)),
            tr=scan.tr,
            events=scan.events,
            cut_from=scan.cut_from,
            unplaced_frames=scan.unplaced_frames,
            predicted_after=predicted,
            kind=scan.kind,
            covariates=self.model.inputs.covariates.cells(scan),
        )


def _differs(explanation: Explanation) -> bool:
    return bool(explanation.difference.any())


def _answered(logits: Tensor) -> bool:
    return bool(logits.softmax(0).isfinite().all())


def target_of(goal: Goal, model: Model) -> str | float:
    """Name a goal as the user would: by its class, or by its value."""
    return goal[0] if isinstance(goal, tuple) else model.classes[goal]


def reached(logits: Tensor, goal: Goal) -> bool:
    """Whether one scan's logits choose the class, or lie within the tolerance of the value."""
    if isinstance(goal, tuple):
        return abs(float(logits[0]) - goal[0]) <= goal[1]
    return int(logits.argmax()) == goal


def _probability(logits: Tensor, goal: Goal) -> float | None:
    return None if isinstance(goal, tuple) else float(logits.softmax(0)[goal])
