"""What the controls share: a sample of the flipped scans, ways to edit it again, everyone else."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from counterbold.classifiers.model import Model
from counterbold.controls.population import Population
from counterbold.controls.verdict import NotApplicable
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.data.splits import subsample
from counterbold.evaluation import intervals
from counterbold.evaluation.crossfit import as_cohorts
from counterbold.evaluation.judge import Decide, judged, judges_for
from counterbold.evaluation.metrics import is_held_out
from counterbold.evaluation.people import People
from counterbold.explain.attempts import EditTask
from counterbold.explain.explainer import Explainer
from counterbold.explain.fit import FittedMethod
from counterbold.explain.result import Result
from counterbold.explain.targets import frozen_in, plan_edits
from counterbold.features.feature_set import FeatureSet
from counterbold.features.means import GroupMean, pearson
from counterbold.runtime.seeds import derive_seed
from counterbold.stats.retraining import Retrain
from counterbold.stats.summary import Changes, Summary

SAMPLE, FEWEST, SAMPLE_VALUES = 32, 12, 1 << 22  # scans that are edited again


@dataclass
class ControlContext:
    """A control that cannot be run raises an InputError that says why."""

    result: Result
    summary: Summary
    retrain: Retrain | None = None
    asked: Sequence[str] = field(default=())

    @cached_property
    def judges(self) -> dict[int, Decide]:
        return judges_for(self.result)

    @cached_property
    def people(self) -> People:
        return People.of(self.result)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Of `evaluate`."""
        return self.judged(self.result)

    def judged(self, explanations: Sequence[Explanation]) -> pd.DataFrame:
        return self.people.annotated(judged(explanations, self.judges))

    @property
    def is_held_out(self) -> bool:
        return is_held_out(self.table)

    @cached_property
    def population(self) -> Population:
        return Population.of(self.result, self.summary.changes)

    @cached_property
    def flipped(self) -> list[Explanation]:
        if not (found := [e for e in self.result if e.status == "flipped"]):
            raise NotApplicable("No scan flipped.")
        return found

    @cached_property
    def fold(self) -> int:
        return Counter(e.fold for e in self.flipped).most_common(1)[0][0]

    @cached_property
    def sample(self) -> list[Explanation]:
        own = [e for e in self.flipped if e.fold == self.fold]
        return subsample(own, min(SAMPLE, max(FEWEST, SAMPLE_VALUES // own[0].original.size)))

    @property
    def units(self) -> list[str]:
        """Of the sample."""
        return [self.people.unit[e.scan] for e in self.sample]

    def share(self, values: ArrayLike) -> intervals.Estimate:
        """Of the sample."""
        return intervals.share(values, self.units)

    @cached_property
    def scans(self) -> Cohort:
        """The sample's originals."""
        known = self.fit.fitted
        originals = as_cohorts(self.sample)[0]
        return replace(originals, regions=tuple(known.regions), standardized=known.standardized)

    @property
    def fit(self) -> FittedMethod:
        return self.result.explainer.fits[self.fold]

    @property
    def model(self) -> Model:
        return self.model_of(self.fold)

    def model_of(self, fold: int) -> Model:
        if self.result.explainer.classifier is None:
            raise NotApplicable("It needs the model, which was not loaded.")
        return self.result.explainer.fits[fold].method.classifier

    @cached_property
    def jobs(self) -> list[EditTask]:
        targets: list[object] = [e.target for e in self.sample]
        frozen = self.result.frozen or frozen_in(self.scans)
        plans = plan_edits(self.scans, self.model, targets, self.result.tolerance, frozen)
        return [plan[0] for plan in plans]

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.result.explainer.training.seed, name))

    def edits(
        self, explainer: Explainer | None = None, factor: float | None = 1.0
    ) -> list[np.ndarray]:
        """The sample after one pass, at `factor` times the strength; without guidance for None.

        explainer: a refitted one, in place of the result's own.
        """
        fit = explainer.fits[0] if explainer else self.fit
        jobs = self.jobs
        editor = (explainer or self.result.explainer).editor(fit.method, self.scans)
        return editor.once(jobs, factor and factor * fit.fitted.strength)

    @cached_property
    def unguided(self) -> list[np.ndarray]:
        return self.edits(factor=None)

    def guided_changes(
        self, explainer: Explainer | None = None, factor: float = 1.0
    ) -> list[np.ndarray]:
        """What guidance adds to the reconstruction. Arguments as for `edits`."""
        unguided = self.edits(explainer, None) if explainer else self.unguided
        return [x - y for x, y in zip(self.edits(explainer, factor), unguided, strict=True)]

    def with_changes(self, changes: Sequence[np.ndarray]) -> list[Explanation]:
        pairs = zip(self.sample, changes, strict=True)
        return self.with_arrays([e.original + change for e, change in pairs])

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> list[Explanation]:
        return [replace(e, counterfactual=x) for e, x in zip(self.sample, arrays, strict=True)]

    @cached_property
    def families(self) -> list[str]:
        """Those in which the edits may agree between people."""
        if not self.result[0].kind.has_time:
            return ["activation"]
        families = ["connections"] if self.summary.ignores_time else ["connections", "pattern"]
        return [*families, "activation"] if self.summary.fields.block_means else families

    def agreement(self, first: Sequence[Explanation], second: Sequence[Explanation]) -> float:
        """How the mean changes of two sets of explanations correlate."""
        fields = FeatureSet.of([*first, *second])
        a, b = Changes(first, fields), Changes(second, fields)
        both = [direction for direction in a.directions if direction in b.directions]
        return best_correlation(
            [[(a.mean(d, f), b.mean(d, f)) for d in both] for f in self.families]
        )


def best_correlation(families: list[list[tuple[GroupMean, GroupMean]]]) -> float:
    """Averaged over directions by their people, in the family where it is highest."""
    if not families[0]:
        raise NotApplicable("Too few people flipped in one direction to compare two sets of them.")
    return max(
        float(
            np.average(
                [pearson(a.effect, b.effect) for a, b in own],
                weights=[min(a.count.max(), b.count.max()) + 1e-9 for a, b in own],
            )
        )
        for own in families
    )
