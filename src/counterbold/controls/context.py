"""The work that several controls share, such as editing a sample of the scans again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from counterbold.classifiers.model import Model
from counterbold.controls.description import StudyTerms
from counterbold.controls.population import Population
from counterbold.controls.verdict import NotApplicable
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.data.splits import subsample
from counterbold.evaluation import intervals
from counterbold.evaluation.crossfit import as_cohorts
from counterbold.evaluation.judge import (
    Decide,
    fit_judges,
    judge_table,
    measure_edits,
    measure_in_chunks,
    tabulate,
)
from counterbold.evaluation.metrics import is_held_out
from counterbold.evaluation.people import People
from counterbold.evaluation.validity import ValidEdits
from counterbold.explain.attempts import EditTask
from counterbold.explain.explainer import Explainer, Result
from counterbold.explain.fit import FittedMethod
from counterbold.explain.holding import Holding
from counterbold.explain.targets import frozen_in, plan_edits
from counterbold.runtime.seeds import derive_seed
from counterbold.stats.retraining import Retrain
from counterbold.stats.summary import Summary
from counterbold.store import Record

MOST_SAMPLE_SCANS = 32
FEWEST_SAMPLE_SCANS = 12  # however large they are
SAMPLE_VALUES = 1 << 22  # at most, in the sample's scans together
SAMPLE_IN_WORDS = f"up to {MOST_SAMPLE_SCANS} flipped scans"
EDITS_RECORD = "edits"  # what `measure_edits` gave for a large result


@dataclass
class ControlContext:
    """A result under test, and whatever the controls compute from it, each thing once.

    Controls that edit scans again do so for the *sample*: a few flipped scans of one fold.
    A control that cannot be run raises an InputError that says why.
    """

    result: Result
    summary: Summary
    retrain: Retrain | None = None
    requested: Sequence[str] = ()  # from `control_names`
    families: Sequence[str] = ()  # whose mean changes are measured in the same pass as `table`

    def forget(self, name: str) -> None:
        """Free a cached property's memory. It is computed again if it is asked for again."""
        vars(self).pop(name, None)

    @cached_property
    def judges(self) -> dict[int, Decide]:
        return fit_judges(self.result)

    @cached_property
    def terms(self) -> StudyTerms:
        return StudyTerms.of(self.result)

    @cached_property
    def people(self) -> People:
        return People.of(self.result)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table that `cb.evaluate` gives for the whole result."""
        if not self.summary.changes.are_large:
            return self.evaluate(self.result)
        measures = self.result.checks.get(EDITS_RECORD, self._measure_edits).settings["edits"]
        return self.people.annotate(tabulate(self.result, measures))

    def _measure_edits(self) -> Record:
        """Read a large result only once, for this table and for the summary's mean changes."""
        measures = {}
        if not self.result.source_regions:  # or the summary is of other arrays
            work = partial(measure_edits, self.judges)
            measures = self.summary.changes.measure_beside(work, self.families)
        others = [e for e in self.result if e not in measures]
        measures.update(zip(others, measure_in_chunks(self.judges, others), strict=True))
        return Record({"edits": [measures[e] for e in self.result]})

    def evaluate(self, explanations: Sequence[Explanation]) -> pd.DataFrame:
        """Evaluate any edits of the result's scans, with the result's judges."""
        return self.people.annotate(judge_table(explanations, self.judges))

    @property
    def is_held_out(self) -> bool:
        """Whether it is known that the model saw none of the explained people, nor relatives."""
        return is_held_out(self.table)

    @cached_property
    def population(self) -> Population:
        return Population.of(self.result, self.summary.changes)

    @cached_property
    def flipped(self) -> list[Explanation]:
        """The explanations that reached their target; there is at least one."""
        flipped = [e for e in self.result if e.status == "flipped"]
        if not flipped:
            raise NotApplicable("No scan flipped.")
        return flipped

    @cached_property
    def fold(self) -> int:
        """The sample's fold, which is the one with the most flipped scans."""
        return Counter(e.fold for e in self.flipped).most_common(1)[0][0]

    @cached_property
    def sample(self) -> list[Explanation]:
        in_fold = [e for e in self.flipped if e.fold == self.fold]
        n_scans = SAMPLE_VALUES // in_fold[0].original.size
        if in_fold[0].kind.has_bounds:  # each edit is projected, which about doubles its cost
            n_scans //= 2
        n_scans = max(FEWEST_SAMPLE_SCANS, n_scans)
        return subsample(in_fold, min(MOST_SAMPLE_SCANS, n_scans))

    @property
    def sample_units(self) -> list[str]:
        """The independent unit (family, person or run) of each scan in the sample."""
        return [self.people.unit[e.scan] for e in self.sample]

    def share(self, values: ArrayLike) -> intervals.Estimate:
        """Estimate how often something holds, from a truth value for each scan in the sample."""
        return intervals.share(values, self.sample_units)

    @cached_property
    def originals(self) -> Cohort:
        """The sample's scans before any edit."""
        fitted = self.fit.info
        originals = as_cohorts(self.sample)[0]
        return replace(originals, regions=tuple(fitted.regions), standardized=fitted.standardized)

    @property
    def fit(self) -> FittedMethod:
        """The method as it was fitted in the sample's fold."""
        return self.result.explainer.fits[self.fold]

    @property
    def model(self) -> Model:
        """The model of the sample's fold."""
        return self.model_of(self.fold)

    def model_of(self, fold: int) -> Model:
        if self.result.explainer.classifier is None:
            raise NotApplicable("It needs the model, which was not loaded.")
        return self.result.explainer.fits[fold].method.classifier

    @cached_property
    def tasks(self) -> list[EditTask]:
        """For each scan in the sample, the task of editing it towards its target again."""
        targets: list[object] = [e.target for e in self.sample]
        frozen = self.result.frozen or frozen_in(self.originals)
        plans = plan_edits(self.originals, self.model, targets, self.result.tolerance, frozen)
        return [plan[0] for plan in plans]

    def rng(self, name: str) -> np.random.Generator:
        """Make a generator that depends only on the study's seed and on this name."""
        return np.random.default_rng(derive_seed(self.result.explainer.training.seed, name))

    def edit_sample(
        self, explainer: Explainer | None = None, factor: float | None = 1.0
    ) -> list[np.ndarray]:
        """Edit each scan in the sample once, and return the edited arrays.

        Args:
            explainer: A refitted explainer, to use in place of the result's.
            factor: A multiple of the fitted strength, or None to switch guidance off.
        """
        fit = explainer.fits[0] if explainer else self.fit
        tasks = self.tasks  # this refuses a result whose model was not loaded
        editor = (explainer or self.result.explainer).editor(fit.method, self.originals)
        if factor is None:
            return editor.once(tasks, None)
        if self.result.request.hold:
            editor = replace(editor, restrict=self._holding.restrict)
        return editor.once(tasks, factor * fit.info.strength)

    @cached_property
    def _holding(self) -> Holding:
        """What the result's edits held, so that they are compared with edits that hold it too."""
        return Holding.of(self.result.request.hold, self.fit, self.originals)

    @cached_property
    def reconstructions(self) -> list[np.ndarray]:
        """What the method makes of the sample with the same noise, but without guidance."""
        return self.edit_sample(factor=None)

    def guided_changes(
        self, explainer: Explainer | None = None, factor: float = 1.0
    ) -> list[np.ndarray]:
        """Compute what guidance adds to each reconstruction; see `edit_sample`."""
        unguided = self.edit_sample(explainer, None) if explainer else self.reconstructions
        guided = self.edit_sample(explainer, factor)
        return list(map(self.originals.scan_kind.difference, guided, unguided))

    def with_changes(self, changes: Sequence[np.ndarray]) -> list[Explanation]:
        """Copy the sample, with each original plus its change as the counterfactual."""
        pairs = zip(self.sample, changes, strict=True)
        return self.with_arrays([e.original + change for e, change in pairs])

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> list[Explanation]:
        """Copy the sample, with these arrays as its counterfactuals."""
        return [replace(e, counterfactual=x) for e, x in zip(self.sample, arrays, strict=True)]

    def made_valid(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Bring arrays that a control built for the sample within their kind's bounds, if any."""
        if not self.originals.scan_kind.has_bounds:
            return arrays
        return [make_valid(x) for make_valid, x in zip(self._valid_edits, arrays, strict=True)]

    @cached_property
    def _valid_edits(self) -> list[ValidEdits]:
        return [ValidEdits(scan) for scan in self.originals]

    def scores(self, arrays: Sequence[np.ndarray]) -> torch.Tensor:
        """Compute the model's (scans, outputs) for edited arrays of the sample."""
        return self.model.scores([e.after for e in self.with_arrays(arrays)])
