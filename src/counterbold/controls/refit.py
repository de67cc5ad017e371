"""The null that refits everything: the classifier, the method and the edits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from counterbold.analysis.fields import Fields
from counterbold.analysis.significance import BINS, Null, View, counted
from counterbold.analysis.summary import Changes
from counterbold.classifiers.folds import Folds
from counterbold.controls.retraining import Retrain, recipe_of, shuffled
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import Fault, InputError
from counterbold.explain.explainer import Explainer
from counterbold.explain.result import Result
from counterbold.runtime.jobs import jobs, spread
from counterbold.runtime.progress import quietly
from counterbold.runtime.seeds import derive
from counterbold.store import Record, Shelf, fingerprint


def refit_null(
    result: Result, fields: Fields, surrogate: Null, retrain: Retrain | None, shelf: Shelf
) -> Null:
    """The surrogate null, with the shares of whole studies. `shelf` keeps each round as it ends."""
    if not surrogate.draws:
        return surrogate
    if result.cohort is None or result.explainer.classifier is None:
        raise InputError("The refit null needs the data and the model; use `counterbold check`.")
    count = len(next(iter(surrogate.draws.values())).strongest)
    views = list(dict.fromkeys(view for _, view in surrogate.draws))
    rounds = Rounds.of(result, result.cohort, fields, views, retrain, shelf.folder)
    names = {f"round-{number}-{fingerprint(fields.contrast)}": number for number in range(count)}
    waiting = [(name, number) for name, number in names.items() if name not in shelf.records]
    made = spread("Refitting to shuffled labels", rounds.kept, waiting, size=lambda _: 1)
    shelf.records |= {name: record for (name, _), record in zip(waiting, made, strict=True)}
    total = np.sum([shelf.records[name].arrays["shares"] for name in names], 0)
    draws = {
        key: replace(own, shares=total[views.index(key[1])]) for key, own in surrogate.draws.items()
    }
    return replace(surrogate, name="refit", draws=draws)


@dataclass(frozen=True)
class Rounds:
    """All that a job needs for a round, which is not the real explanations."""

    explainer: Explainer
    training: list[Cohort]  # of each fold
    explained: Cohort
    targets: dict[str, float | None]  # by scan; only a regressor's stay as they were
    asked: dict[str, Any]  # the other arguments of `explain`
    fields: Fields
    views: list[View]
    retrain: Retrain | None
    shelf: Shelf

    @classmethod
    def of(
        cls,
        result: Result,
        cohort: Cohort,
        fields: Fields,
        views: list[View],
        retrain: Retrain | None,
        folder: Path | None,
    ) -> "Rounds":
        targets = {e.scan: None if isinstance(e.target, str) else e.target for e in result}
        asked: dict[str, Any] = {"tolerance": result.tolerance}
        if result.frozen and not result.source_regions:
            asked["freeze_regions"], asked["freeze_frames"] = result.frozen
        training = [fit.scans for fit in result.explainer.fits]
        explained = cohort.where(scan.name in targets for scan in cohort)
        shelf = Shelf(folder=folder)  # a job needs none of the other records
        return cls(
            result.explainer, training, explained, targets, asked, fields, views, retrain, shelf
        )

    def kept(self, named: tuple[str, int]) -> Record:
        return self.shelf.get(named[0], partial(self._shares, named[1]))

    def _shares(self, number: int) -> Record:
        with quietly(), jobs(1):
            changes = Changes(self._explanations(number), self.fields)
        shares = np.zeros((len(self.views), BINS), int)
        for direction in changes.directions:
            shares += [counted(changes.share_bins(direction, view)) for view in self.views]
        return Record.of_arrays({}, {"shares": shares})

    def _explanations(self, number: int) -> Iterator[Explanation]:
        explainer, explained = self.explainer, self.explained
        rng = np.random.default_rng(derive(explainer.training.seed, "refit", number))
        for fold, places in enumerate(Folds.of(explainer.classifier).positions(explained)):
            fit, scans = explainer.fits[fold], explained.subset(explained[i] for i in places)
            fit.cohort, real = self.training[fold], fit.method.classifier
            model = recipe_of(real, self.retrain)(shuffled(fit.scans, real, rng))
            try:
                twin = explainer.refitted(fold, model)
            except Fault:
                raise
            except InputError:  # a method may refuse a model that learnt nothing
                continue
            goals = [self.targets[scan.name] for scan in scans]
            yield from twin.explain(scans, goals, **self.asked).in_source()
