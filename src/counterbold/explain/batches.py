"""Explaining a cohort batch by batch, in turn or in jobs, keeping what is finished.

The batches depend on the cohort alone, so neither jobs nor an interruption change the rounding.
"""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation, stay_on_disk
from counterbold.data.keys import cohort_key, scan_key
from counterbold.data.scan import Scan
from counterbold.explain.attempts import EditTask, reached
from counterbold.explain.back_projection import with_way_back
from counterbold.explain.fewest import with_fewest_regions
from counterbold.explain.probabilities import with_own_probabilities
from counterbold.explain.strength import retry_ladder
from counterbold.explain.targets import Frozen, plan_edits
from counterbold.runtime.jobs import run_jobs, shared_folder

if TYPE_CHECKING:
    from counterbold.explain.explainer import Explainer

Answer = tuple[Explanation, Path | None]  # and where it is stored


@dataclass(frozen=True)
class Batch:
    """Scans of one fold and one length."""

    fold: int
    places: list[int]  # in the cohort
    scans: list[Scan]
    targets: list[object]

    def planned(
        self, model: Model, tolerance: float | None, frozen: Frozen
    ) -> tuple[list[int], list[EditTask]]:
        """Its jobs, and the place of each one's scan. Scans on disk are read once for them all."""
        scans = [scan.in_memory() for scan in self.scans]
        plans = plan_edits(scans, model, self.targets, tolerance, frozen)
        places = [place for place, own in zip(self.places, plans, strict=True) for _ in own]
        return places, [job for plan in plans for job in plan]


@dataclass(frozen=True)
class Request:
    explainer: "Explainer"
    like: Cohort  # without its scans
    tolerance: float | None
    frozen: Frozen
    fewest: bool
    folder: Path | None = None
    makers: Sequence[str] = ()  # for each fold, a digest of the method and the model
    on_disk: bool = False

    def answered(self, batches: list[Batch], folder: str | Path | None) -> list[Answer]:
        """In cohort order. A result too large for memory gets a temporary folder if it has none."""
        others = max(1, len(self.explainer.fits[0].fitted.classes) - 1)
        pairs = (pair for batch in batches for pair in zip(batch.scans, batch.targets, strict=True))
        large = stay_on_disk(sum(s.size * (others if str(to) == "all" else 1) for s, to in pairs))
        scratch = shared_folder() if large and folder is None else None
        request = self._stored_in(scratch.name if scratch else folder, large)
        found = run_jobs("Explaining", request._answers, batches, size=lambda own: len(own.scans))
        answers = [
            own for _, own in sorted((row for own in found for row in own), key=itemgetter(0))
        ]
        if scratch is None:
            return answers
        return [(explanation.keeping(scratch), None) for explanation, _ in answers]

    def _stored_in(self, folder: str | Path | None, on_disk: bool) -> "Request":
        if folder is None:
            return self
        makers = [self._maker(fold) for fold in range(len(self.explainer.fits))]
        return replace(self, folder=Path(folder).absolute(), makers=makers, on_disk=on_disk)

    def _answers(self, batch: Batch) -> list[tuple[int, Answer]]:
        method = self.explainer.fits[batch.fold].method
        places, jobs = batch.planned(method.classifier, self.tolerance, self.frozen)
        answers: list[Answer] = []
        for rows in self.explainer.editor(method, self.like).batches(jobs):
            answers += self._kept(batch.fold, [jobs[i] for i in rows])
        return list(zip(places, answers, strict=True))

    def _kept(self, fold: int, jobs: list[EditTask]) -> list[Answer]:
        if self.folder is None:
            return [(explanation, None) for explanation in self._explained(fold, jobs)]
        paths = [self.folder / self._name(fold, job) for job in jobs]
        records = (store.find(path, "explanation") for path in paths)
        stored = [Explanation.from_record(record) if record else None for record in records]
        model = self.explainer.fits[fold].method.classifier
        found = [
            e if e and _holds(e, job, model) else None for e, job in zip(stored, jobs, strict=True)
        ]
        for i, made in enumerate(() if all(found) else self._explained(fold, jobs)):
            if not found[i]:
                made.save(paths[i])
                found[i] = made
        pairs = zip(filter(None, found), paths, strict=True)
        return [(e.left_in(path) if self.on_disk else e, path) for e, path in pairs]

    def _explained(self, fold: int, jobs: list[EditTask]) -> list[Explanation]:
        editor = self.explainer.editor(self.explainer.fits[fold].method, self.like)
        started = time.perf_counter()
        explanations = editor.try_strengths(jobs, self._strengths(fold))
        if self.fewest:
            explanations = with_fewest_regions(editor, jobs, explanations)
        seconds = (time.perf_counter() - started) / len(jobs)
        explanations = with_own_probabilities(explanations, editor.model)
        if self.like.projection:
            explanations = with_way_back(explanations, jobs, self.like.projection, editor.model)
        return [replace(e, fold=fold, seconds=seconds) for e in explanations]

    def _strengths(self, fold: int) -> Sequence[float]:
        """A strength tuned for another classifier says nothing: climb the whole ladder then."""
        asked, fit = self.explainer, self.explainer.fits[fold]
        ladder = fit.method.strength_grid
        if ladder and asked.retries and asked.strength is None and fit.serves_another:
            return ladder
        return retry_ladder(fit.fitted.strength, asked.retries, both_ways=bool(ladder))

    def _maker(self, fold: int) -> str:
        fit = self.explainer.fits[fold]
        fit.attach(fit.method.classifier)  # it may have changed in place
        record = fit.to_record()
        model = [fit.method.classifier.classes, fit.present and asdict(fit.present)]
        weights = [record.tensors[name].cpu().numpy() for name in sorted(record.tensors)]
        request = self.explainer.options(), fold, self.fewest, cohort_key(self.like)
        return store.fingerprint([store.release(), request, record.settings, model, weights])

    def _name(self, fold: int, job: EditTask) -> str:
        """For all that an explanation depends on, so that a stale one is never found."""
        classes = self.explainer.fits[fold].method.classifier.classes
        target = job.goal[0] if isinstance(job.goal, tuple) else classes[job.goal]
        key = store.fingerprint([self.makers[fold], scan_key(job.scan), job.goal, job.free])
        return f"{store.safe_name(f'{job.scan.name}_to-{target}')}_{key}.json"


def _holds(stored: Explanation, job: EditTask, model: Model) -> bool:
    """Whether the model still says what is stored. A failure's cause may have passed."""
    if stored.status == "failed" or not np.allclose(
        [*stored.scores.values()], job.logits, 0.01, 1e-3
    ):
        return False
    (after,) = model.scores([stored.after])
    return reached(after, job.goal) == (stored.status != "not_flipped")
