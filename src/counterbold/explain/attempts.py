"""Editing scans at one strength after another, and scoring what comes back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.adapter import Classifier
from counterbold.data.explanation import Explanation, Status
from counterbold.data.measures import match_moments
from counterbold.data.scan import Scan
from counterbold.data.windows import equal_length_batches
from counterbold.methods.base import Method
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import generator


@dataclass(frozen=True)
class Job:
    """One scan to move to one class."""

    scan: Scan
    logits: Tensor  # (classes,) of the original
    target: int
    frozen_regions: Sequence[int] = ()
    frozen_frames: Sequence[int] = ()

    @property
    def free(self) -> np.ndarray:
        free = self.scan.valid
        free[:, list(self.frozen_regions)] = False
        free[[frame for frame in self.frozen_frames if frame < len(free)]] = False
        return free


@dataclass(frozen=True)
class Editor:
    method: Method
    classifier: Classifier
    hardware: Hardware
    seed: int
    standardized: bool

    def run(
        self, jobs: Sequence[Job], strengths: Sequence[float]
    ) -> Iterator[tuple[int, Explanation]]:
        """Each job's position and explanation, as its batch finishes."""
        lengths = [job.scan.frames for job in jobs]
        for batch in equal_length_batches(lengths, self.hardware.batch_frames):
            yield from zip(batch, self._climb([jobs[i] for i in batch], strengths), strict=True)

    def _climb(self, jobs: list[Job], strengths: Sequence[float]) -> list[Explanation]:
        """Keep the first attempt that flips, or else the first that gave numbers."""
        kept = [self._unchanged(job) for job in jobs]
        waiting = [
            i for i, e in enumerate(kept) if e.status == "failed" and e.predicted is not None
        ]
        for strength in strengths:
            if not waiting:
                break
            attempts = self._attempt([jobs[i] for i in waiting], strength)
            for i, attempt in zip(waiting, attempts, strict=True):
                if attempt.status == "flipped" or kept[i].status == "failed":
                    kept[i] = attempt
            waiting = [i for i in waiting if kept[i].status != "flipped"]
        return kept

    def _attempt(self, jobs: list[Job], strength: float) -> Iterator[Explanation]:
        device = self.hardware.device
        x = torch.tensor(np.stack([job.scan.array for job in jobs]), device=device)
        free = torch.tensor(np.stack([job.free for job in jobs]), device=device)
        target = torch.tensor([job.target for job in jobs], device=device)
        generators = [generator(self.seed, job.scan.digest) for job in jobs]
        with torch.no_grad():
            edited = self.method.edit(x, target, strength, free, generators)
        edited = match_moments(edited, x, free) if self.standardized else edited.where(free, x)
        finite = edited.isfinite().all((1, 2))
        logits = self.classifier.logits(edited.where(finite[:, None, None], x)).cpu()
        for job, array, scores, usable in zip(jobs, edited.cpu(), logits, finite, strict=True):
            if not (usable and _answered(scores)):
                yield self._unchanged(job)
                continue
            yield replace(
                self._unchanged(job),
                status="flipped" if scores.argmax() == job.target else "not_flipped",
                strength=strength,
                probability_after=float(scores.softmax(0)[job.target]),
                counterfactual=array.numpy().copy(),
            )

    def _unchanged(self, job: Job) -> Explanation:
        scan, classes, answered = job.scan, self.classifier.classes, _answered(job.logits)
        predicted = int(job.logits.argmax())
        status: Status = "already_target" if answered and predicted == job.target else "failed"
        probability = float(job.logits.softmax(0)[job.target]) if answered else None
        return Explanation(
            scan=scan.name,
            participant=scan.participant,
            label=scan.label,
            predicted=classes[predicted] if answered else None,
            target=classes[job.target],
            status=status,
            strength=None,
            probability_before=probability,
            probability_after=probability,
            original=scan.array,
            counterfactual=scan.array,
            missing=scan.missing,
            censored=scan.censored,
        )


def _answered(logits: Tensor) -> bool:
    return bool(logits.softmax(0).isfinite().all())
