"""The null that refits everything: the classifier, the method and the edits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from counterbold.classifiers.folds import Folds
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.differences.nuisances import Adjust
from counterbold.differences.views import BINS, View, counted
from counterbold.errors import InputError, Interrupted
from counterbold.explain.explainer import Explainer
from counterbold.explain.result import EditRequest, Result
from counterbold.features.feature_set import FeatureSet
from counterbold.runtime.jobs import jobs, run_jobs
from counterbold.runtime.progress import quietly
from counterbold.runtime.seeds import derive_seed
from counterbold.stats.retraining import Retrain, recipe_of, shuffled
from counterbold.stats.significance import Null
from counterbold.stats.summary import Changes
from counterbold.store import Record, RecordCache, fingerprint


def refit_null(
    result: Result,
    fields: FeatureSet,
    surrogate: Null,
    adjust: Adjust,
    retrain: Retrain | None,
    shelf: RecordCache,
) -> Null:
    """The surrogate null, with the shares of whole studies. `shelf` keeps each round as it ends."""
    if not surrogate.draws:
        return surrogate
    if result.cohort is None or result.explainer.classifier is None:
        raise InputError("The refit null needs the data and the model; use `counterbold check`.")
    count = len(next(iter(surrogate.draws.values())).strongest)
    views = list(dict.fromkeys(view for _, view in surrogate.draws))
    explained = {e.scan for e in result}
    rounds = Rounds(
        explainer=result.explainer,
        training=[fit.scans for fit in result.explainer.fits],
        explained=result.cohort.where(scan.name in explained for scan in result.cohort),
        request=result.request,
        fields=fields,
        views=views,
        adjust=adjust,
        retrain=retrain,
        shelf=RecordCache(folder=shelf.folder),  # a job needs none of the other records
    )
    key = fingerprint(fields.contrast, adjust)
    names = {f"round-{number}-{key}": number for number in range(count)}
    waiting = [(name, number) for name, number in names.items() if name not in shelf.records]
    made = run_jobs("Refitting to shuffled labels", rounds.kept, waiting, size=lambda _: 1)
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
    request: EditRequest
    fields: FeatureSet
    views: list[View]
    adjust: Adjust
    retrain: Retrain | None
    shelf: RecordCache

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
        rng = np.random.default_rng(derive_seed(explainer.training.seed, "refit", number))
        for fold, places in enumerate(Folds.of(explainer.classifier).positions(explained)):
            fit, scans = explainer.fits[fold], explained.subset(explained[i] for i in places)
            fit.cohort, real = self.training[fold], fit.method.classifier
            model = recipe_of(real, self.retrain)(shuffled(fit.scans, real, rng, self.adjust))
            try:
                twin = explainer.refitted(fold, model)
            except Interrupted:
                raise
            except InputError:  # a method may refuse a model that learnt nothing
                continue
            yield from twin.answer(scans, self.request).in_source()
