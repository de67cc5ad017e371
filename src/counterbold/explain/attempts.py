"""Editing scans at one strength after another, and scoring what comes back."""

from collections.abc import Iterator, Sequence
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

    @property
    def free(self) -> np.ndarray:
        """Like the scan's array: the entries that may change."""
        scan = self.scan
        regions = ~scan.missing & ~self.frozen_regions.reshape(scan.missing.shape)
        frames = ~scan.censored & ~np.isin(np.arange(scan.frames), self.frozen_frames)
        return scan.kind.entries(regions, frames)


@dataclass(frozen=True)
class Editor:
    method: Method
    model: Model
    hardware: Hardware
    seed: int
    standardized: bool

    def batches(self, jobs: Sequence[EditTask]) -> Iterator[list[int]]:
        return equal_length_batches([job.scan.cost for job in jobs], self.hardware.batch_frames)

    def try_strengths(
        self, jobs: Sequence[EditTask], strengths: Sequence[float]
    ) -> list[Explanation]:
        """For one batch, keep the first attempt that flips, or else the first that gave numbers."""
        kept = [self._unchanged(job) for job in jobs]
        waiting = [
            i for i, e in enumerate(kept) if e.status == "failed" and e.predicted is not None
        ]
        for strength in strengths:
            if not waiting:
                break
            attempts = halving_on_oom(partial(self._survived, strength), [jobs[i] for i in waiting])
            for i, attempt in zip(waiting, attempts, strict=True):
                if attempt.status == "flipped" or kept[i].status == "failed":
                    kept[i] = attempt
            waiting = [i for i in waiting if kept[i].status != "flipped"]
        return kept

    def once(self, jobs: Sequence[EditTask], strength: float | None) -> list[np.ndarray]:
        """One pass over any number of jobs, whatever the model then says."""
        arrays: dict[int, np.ndarray] = {}
        for batch in self.batches(jobs):
            edited = halving_on_oom(
                lambda own: list(self.edited(own, strength)[0].cpu().numpy()),
                [jobs[i] for i in batch],
            )
            arrays |= dict(zip(batch, edited, strict=True))
        return [arrays[i] for i in range(len(jobs))]

    def edited(self, jobs: Sequence[EditTask], strength: float | None) -> tuple[Tensor, Tensor]:
        """One pass within the constraints, and where it gave numbers; elsewhere the original.

        Without a strength, the pass has the same noise and no guidance.
        """
        device = self.hardware.device
        scans, free = [job.scan for job in jobs], [job.free for job in jobs]
        space = EditSpace.of(scans, self.model, self.method.units, self.standardized, free, device)
        target = torch.tensor([job.goal for job in jobs], device=device)
        generators = [generator(self.seed, job.scan.digest) for job in jobs]
        with torch.no_grad():
            if strength is None:
                source = torch.stack([job.logits for job in jobs]).argmax(1).to(device)
                edited = self.method.reconstruct(space, source, generators)
            else:
                edited = self.method.edit(space, target, strength, generators)
        edited = space.admitted(edited)
        finite = space.kind.encode(edited).isfinite().flatten(1).all(1)
        edited[~finite] = space.x[~finite]
        return edited, finite

    def _survived(self, strength: float, jobs: Sequence[EditTask]) -> list[Explanation]:
        """A model that raises on one scan's edit fails that scan, and no other."""
        try:
            return list(self._attempt(jobs, strength))
        except ModelFailure as error:
            if len(jobs) > 1:
                raise
            say(f"The model fails on an edit of {jobs[0].scan.name}. It said: {error.said}")
            return [self._unchanged(jobs[0])]

    def _attempt(self, jobs: Sequence[EditTask], strength: float) -> Iterator[Explanation]:
        edited, finite = self.edited(jobs, strength)
        logits = self.model.bind([job.scan for job in jobs]).logits(edited).cpu()
        for job, array, scores, usable in zip(jobs, edited.cpu(), logits, finite, strict=True):
            if not (usable and _answered(scores)):
                yield self._unchanged(job)
                continue
            yield replace(
                self._unchanged(job),
                status="flipped" if reached(scores, job.goal) else "not_flipped",
                strength=strength,
                probability_after=_probability(scores, job.goal),
                predicted_after=self.model.decision(scores),
                counterfactual=array.numpy().copy(),
            )

    def _unchanged(self, job: EditTask) -> Explanation:
        scan, goal, answered = job.scan, job.goal, _answered(job.logits)
        predicted = self.model.decision(job.logits) if answered else None
        probability = _probability(job.logits, goal) if answered else None
        return Explanation(
            scan=scan.name,
            participant=scan.participant,
            label=scan.label,
            predicted=predicted,
            target=goal[0] if isinstance(goal, tuple) else self.model.classes[goal],
            status="already_target" if answered and reached(job.logits, goal) else "failed",
            strength=None,
            probability_before=probability,
            probability_after=probability,
            original=(array := scan.array),
            counterfactual=array,
            missing=scan.missing,
            censored=scan.censored,
            run=scan.run,
            scores=dict(zip(self.model.classes or [""], job.logits.tolist(), strict=True)),
            tr=scan.tr,
            events=scan.events,
            unplaced_frames=scan.unplaced_frames,
            predicted_after=predicted,
            kind=scan.kind,
        )


def _answered(logits: Tensor) -> bool:
    return bool(logits.softmax(0).isfinite().all())


def reached(logits: Tensor, goal: Goal) -> bool:
    if isinstance(goal, tuple):
        return abs(float(logits[0]) - goal[0]) <= goal[1]
    return int(logits.argmax()) == goal


def _probability(logits: Tensor, goal: Goal) -> float | None:
    return None if isinstance(goal, tuple) else float(logits.softmax(0)[goal])
