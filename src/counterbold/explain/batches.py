"""Explaining a cohort batch by batch, in turn or in jobs, keeping what is finished.

The batches depend on the cohort alone, so neither jobs nor an interruption change the rounding.
"""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation, stay_on_disk
from counterbold.data.keys import cohort_key, scan_key
from counterbold.data.scan import Scan
from counterbold.explain.alternatives import with_alternatives
from counterbold.explain.attempts import Editor, EditTask, reached, target_of
from counterbold.explain.fewest.connections import with_fewest_connections
from counterbold.explain.fewest.regions import with_fewest_regions
from counterbold.explain.holding import Holding, Restriction
from counterbold.explain.outcomes.back_projection import with_back_projection
from counterbold.explain.outcomes.factors import with_factors
from counterbold.explain.outcomes.probabilities import with_estimators_probabilities
from counterbold.explain.outcomes.reasons import with_caveat_on_regions, with_reason
from counterbold.explain.result import EditRequest
from counterbold.explain.state import ExplainerState
from counterbold.explain.strength import retry_strengths
from counterbold.explain.targets import Frozen, plan_edits
from counterbold.runtime.forks import forking
from counterbold.runtime.jobs import run_jobs, shared_folder

USUAL_ALTERNATIVES = 3  # to estimate a result's size; few scans have more


class StoredExplanation(NamedTuple):
    """An explanation, and where it is stored, if it is."""

    explanation: Explanation
    path: Path | None = None


@dataclass(frozen=True)
class Batch:
    """Scans of one fold and one length."""

    fold: int
    places: list[int]  # in the cohort
    scans: list[Scan]
    targets: list[object]

    def plan(
        self, model: Model, tolerance: float | None, frozen: Frozen
    ) -> tuple[list[int], list[EditTask]]:
        """List its edits, and the place of each one's scan. A scan on disk is read only once."""
        scans = [scan.in_memory() for scan in self.scans]
        plans = plan_edits(scans, model, self.targets, tolerance, frozen)
        places = [place for place, plan in zip(self.places, plans, strict=True) for _ in plan]
        return places, [task for plan in plans for task in plan]


@dataclass(frozen=True)
class BatchRunner:
    """All that a job needs to explain a batch."""

    explainer: ExplainerState
    empty_cohort: Cohort  # the explained one, without its scans
    request: EditRequest  # the batches have its targets
    frozen: Frozen
    holdings: Sequence[Holding]  # one for each fold, if anything is held
    folder: Path | None = None
    fold_keys: Sequence[str] = ()  # for each fold, a digest of the method and the model
    leaves_on_disk: bool = False

    def run(self, batches: list[Batch], folder: str | Path | None) -> list[StoredExplanation]:
        """Explain in cohort order. A result too large for memory gets a folder if it has none."""
        n_values = sum(self._values_in(batch) for batch in batches)
        is_large = stay_on_disk(n_values)
        scratch = shared_folder() if is_large and folder is None else None
        runner = self._storing_in(scratch.name if scratch else folder, is_large)
        methods = [fit.method for fit in self.explainer.fits]
        with forking(all(method.may_fork(method.classifier) for method in methods)):
            by_batch = run_jobs(
                "Explaining", runner._run_batch, batches, size=_count_scans, n_values=n_values
            )
        scan_at = {i: scan for b in batches for i, scan in zip(b.places, b.scans, strict=True)}
        in_order = sorted(chain(*by_batch), key=itemgetter(0))
        for place, answer in in_order:
            answer.explanation.share_original(scan_at[place])
        answers = [answer for _, answer in in_order]
        if scratch is None:
            return answers
        return [StoredExplanation(answer.explanation.keeping(scratch)) for answer in answers]

    def _values_in(self, batch: Batch) -> int:
        other_classes = max(1, len(self.explainer.fits[0].info.classes) - 1)
        counts = [other_classes if str(target) == "all" else 1 for target in batch.targets]
        values = sum(scan.size * count for scan, count in zip(batch.scans, counts, strict=True))
        return values * (1 + min(self.request.alternatives, USUAL_ALTERNATIVES))

    def _storing_in(self, folder: str | Path | None, leaves_on_disk: bool) -> "BatchRunner":
        if folder is None:
            return self
        keys = [self._fold_key(fold) for fold in range(len(self.explainer.fits))]
        folder = Path(folder).absolute()
        return replace(self, folder=folder, fold_keys=keys, leaves_on_disk=leaves_on_disk)

    def _run_batch(self, batch: Batch) -> list[tuple[int, StoredExplanation]]:
        method = self.explainer.fits[batch.fold].method
        places, tasks = batch.plan(method.classifier, self.request.tolerance, self.frozen)
        answers: list[StoredExplanation] = []
        for rows in self._editor(batch.fold).batches(tasks):
            answers += self._stored_or_new(batch.fold, [tasks[i] for i in rows])
        return list(zip(places, answers, strict=True))

    def _stored_or_new(self, fold: int, tasks: list[EditTask]) -> list[StoredExplanation]:
        """If any is lacking, all are made again, so that the batch's rounding is the same."""
        if self.folder is None:
            return [StoredExplanation(explanation) for explanation in self._explain(fold, tasks)]
        model = self.explainer.fits[fold].method.classifier
        paths = [self.folder / self._file_name(fold, task) for task in tasks]
        stored = [_find(path, task, model) for path, task in zip(paths, tasks, strict=True)]
        new = [] if all(stored) else self._explain(fold, tasks)
        answers = []
        for i, path in enumerate(paths):
            explanation = stored[i]
            if explanation is None:
                explanation = new[i]
                explanation.save(path)
            if self.leaves_on_disk:
                explanation = explanation.left_in(path, tasks[i].scan.digest)
            answers.append(StoredExplanation(explanation, path))
        return answers

    def _editor(self, fold: int) -> Editor:
        editor = self.explainer.editor(self.explainer.fits[fold].method, self.empty_cohort)
        if self.holdings:
            return replace(editor, restrict=Restriction(self.holdings[fold]))
        return editor

    def _explain(self, fold: int, tasks: list[EditTask]) -> list[Explanation]:
        editor = self._editor(fold)
        one_way = partial(self._one_way, fold)
        explanations = one_way(editor, tasks)
        if most := self.request.alternatives:
            return with_alternatives(one_way, editor, tasks, explanations, most)
        return explanations

    def _one_way(self, fold: int, editor: Editor, tasks: Sequence[EditTask]) -> list[Explanation]:
        """Find the best edits, or those of the editor's rank, and describe them."""
        started = time.perf_counter()
        if self.holdings:
            explanations = self.holdings[fold].search(editor, tasks, partial(self._search, fold))
        else:
            explanations = self._search(fold, editor, tasks)
        if not self.request.fewest_connections:  # that search spares the model's calls
            explanations = with_factors(editor, tasks, explanations)
        seconds = (time.perf_counter() - started) / len(tasks)
        explanations = with_estimators_probabilities(explanations, editor.model)
        if projection := self.empty_cohort.projection:
            explanations = with_back_projection(explanations, tasks, projection, editor.model)
        if self.request.fewest_regions:
            explanations = list(map(with_caveat_on_regions, explanations))
        explanations = list(map(with_reason, explanations, tasks))
        return [replace(e, fold=fold, seconds=seconds) for e in explanations]

    def _search(self, fold: int, editor: Editor, tasks: Sequence[EditTask]) -> list[Explanation]:
        if self.request.fewest_connections:
            return with_fewest_connections(editor, tasks)
        explanations = editor.try_strengths(tasks, self._strengths(fold))
        if self.request.fewest_regions:
            holding = self.holdings[fold] if self.holdings else None
            return with_fewest_regions(editor, tasks, explanations, holding)
        return explanations

    def _strengths(self, fold: int) -> Sequence[float]:
        """A strength that was tuned for another model says nothing, so then all are tried."""
        explainer = self.explainer
        fit = explainer.fits[fold]
        grid = fit.method.strength_grid
        if grid and explainer.retries and explainer.strength is None and fit.model_has_changed:
            return grid
        return retry_strengths(fit.info.strength, explainer.retries, both_ways=bool(grid))

    def _fold_key(self, fold: int) -> str:
        fit = self.explainer.fits[fold]
        fit.attach(fit.method.classifier)  # it may have changed in place
        record = fit.to_record()
        model = [
            fit.method.classifier.classes,
            fit.current_signature and asdict(fit.current_signature),
        ]
        weights = [record.tensors[name].cpu().numpy() for name in sorted(record.tensors)]
        question = replace(self.request, targets={}, frozen=None, tolerance=None)  # each task's
        holding = self.holdings[fold] if self.holdings else None
        request = self.explainer.options(), fold, question, holding, cohort_key(self.empty_cohort)
        return store.fingerprint([store.release(), request, record.settings, model, weights])

    def _file_name(self, fold: int, task: EditTask) -> str:
        """Name the file for all that an explanation depends on, so that none is ever stale."""
        model = self.explainer.fits[fold].method.classifier
        target = target_of(task.goal, model)
        scan = scan_key(task.scan), model.inputs.covariates.cells(task.scan)
        key = store.fingerprint([self.fold_keys[fold], scan, task.goal, task.free])
        return f"{store.safe_name(f'{task.scan.name}_to-{target}')}_{key}.json"


def _count_scans(batch: Batch) -> int:
    return len(batch.scans)


def _find(path: Path, task: EditTask, model: Model) -> Explanation | None:
    """Load a stored explanation, if the model still says what it holds."""
    record = store.find(path, "explanation")
    if record is None:
        return None
    stored = Explanation.from_record(record)
    if stored.status == "failed":  # its cause may have passed
        return None
    if not np.allclose([*stored.scores.values()], task.logits, 0.01, 1e-3):
        return None
    ways = [stored, *stored.alternatives]
    for way, logits in zip(ways, model.confirmed_scores([e.after for e in ways]), strict=True):
        if reached(logits, task.goal) != (way.status != "not_flipped"):
            return None
    return stored
