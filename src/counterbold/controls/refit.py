"""The null that refits everything: the classifier, the method and the edits."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from counterbold.analysis.fields import Fields
from counterbold.analysis.significance import BINS, Null, View, counted
from counterbold.analysis.summary import Changes
from counterbold.classifiers.folds import Folds
from counterbold.controls.retraining import Retrain, recipe_of, shuffled
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError
from counterbold.explain.result import Result
from counterbold.runtime.progress import progress, quietly
from counterbold.runtime.seeds import derive
from counterbold.store import Record, fingerprint


def refit_null(result: Result, fields: Fields, surrogate: Null, retrain: Retrain | None) -> Null:
    """The surrogate null, with the shares of whole studies. Each round is kept as it ends."""
    if not surrogate.draws:
        return surrogate
    if result.cohort is None or result.explainer.classifier is None:
        raise InputError("The refit null needs the data and the model; use `counterbold check`.")
    count = len(next(iter(surrogate.draws.values())).strongest)
    views = list(dict.fromkeys(view for _, view in surrogate.draws))
    rounds, total = (
        Rounds(result, result.cohort, fields, views, retrain),
        np.zeros((len(views), BINS), int),
    )
    with progress("Refitting to shuffled labels", count) as advance:
        for number in range(count):
            name = f"round-{number}-{fingerprint(fields.contrast)}"
            total += result.checks.get(name, partial(rounds.shares, number)).arrays["shares"]
            advance(1)
    draws = {
        key: replace(own, shares=total[views.index(key[1])]) for key, own in surrogate.draws.items()
    }
    return replace(surrogate, name="refit", draws=draws)


@dataclass(frozen=True)
class Rounds:
    result: Result
    cohort: Cohort
    fields: Fields
    views: list[View]
    retrain: Retrain | None

    def shares(self, number: int) -> Record:
        with quietly():
            changes = Changes(self._explanations(number), self.fields)
        shares = np.zeros((len(self.views), BINS), int)
        for direction in changes.directions:
            shares += [counted(changes.share_bins(direction, view)) for view in self.views]
        return Record.of_arrays({}, {"shares": shares})

    def _explanations(self, number: int) -> Iterator[Explanation]:
        result, explainer = self.result, self.result.explainer
        rng = np.random.default_rng(derive(explainer.training.seed, "refit", number))
        targets = {e.scan: None if isinstance(e.target, str) else e.target for e in result}
        explained = self.cohort.where(scan.name in targets for scan in self.cohort)
        regions, frames = (
            result.frozen if result.frozen and not result.source_regions else (None, None)
        )
        for fold, places in enumerate(Folds.of(explainer.classifier).positions(explained)):
            fit, scans = explainer.fits[fold], explained.subset(explained[i] for i in places)
            real = fit.method.classifier
            model = recipe_of(real, self.retrain)(shuffled(fit.scans, real, rng))
            with suppress(InputError):  # a method may refuse a model that learnt nothing
                twin, goals = explainer.refitted(fold, model), [targets[s.name] for s in scans]
                yield from twin.explain(
                    scans, goals, regions, frames, tolerance=result.tolerance
                ).in_source()
