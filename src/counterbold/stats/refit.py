"""The null that refits everything: the classifier, the method and the edits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from counterbold.classifiers.folds import Folds
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.differences.nuisances import Adjust
from counterbold.differences.views import BINS, View, histogram
from counterbold.errors import InputError, Interrupted
from counterbold.explain.explainer import Explainer, Result
from counterbold.explain.result import EditRequest
from counterbold.features.feature_set import FeatureSet
from counterbold.runtime.jobs import jobs, run_jobs
from counterbold.runtime.progress import quietly
from counterbold.runtime.seeds import derive_seed
from counterbold.stats.changes import Changes
from counterbold.stats.retraining import Retrain, retrainer_for, shuffle_labels_for
from counterbold.stats.significance import Null
from counterbold.store import Record, RecordCache, fingerprint


def refit_null(
    result: Result,
    features: FeatureSet,
    surrogate: Null,
    adjust: Adjust,
    retrain: Retrain | None,
    cache: RecordCache,
) -> Null:
    """Replace the surrogate's shares by those of whole studies that are fitted to shuffled labels.

    The first test stays as it is. Each round is saved in `cache` as soon as it ends.
    """
    if not surrogate.draws:
        return surrogate
    if result.cohort is None or result.explainer.classifier is None:
        raise InputError("The refit null needs the data and the model; use `counterbold check`.")
    count = len(next(iter(surrogate.draws.values())).strongest)
    views = list(dict.fromkeys(view for _, view in surrogate.draws))
    explained_names = {e.scan for e in result}
    refitter = _Refitter(
        explainer=result.explainer,
        training=[fit.scans for fit in result.explainer.fits],
        explained=result.cohort.where(scan.name in explained_names for scan in result.cohort),
        request=replace(result.request, alternatives=0),
        features=features,
        views=views,
        adjust=adjust,
        retrain=retrain,
        cache=RecordCache(folder=cache.folder),  # a job needs none of the other records
    )
    key = fingerprint(features.contrast, adjust)
    rounds = [_Round(f"round-{number}-{key}", number) for number in range(count)]
    waiting = [round_ for round_ in rounds if round_.name not in cache.records]
    records = run_jobs("Refitting to shuffled labels", refitter.run, waiting, size=lambda _: 1)
    cache.records |= {round_.name: record for round_, record in zip(waiting, records, strict=True)}
    shares = np.sum([cache.records[round_.name].arrays["shares"] for round_ in rounds], 0)
    draws = {
        (pair, view): replace(surrogate_draws, shares=shares[views.index(view)])
        for (pair, view), surrogate_draws in surrogate.draws.items()
    }
    return replace(surrogate, name="refit", draws=draws)


class _Round(NamedTuple):
    name: str  # of its record
    number: int


@dataclass(frozen=True)
class _Refitter:
    """All that a job needs for a round. It leaves out the real explanations, which are large."""

    explainer: Explainer
    training: list[Cohort]  # of each fold
    explained: Cohort
    request: EditRequest
    features: FeatureSet
    views: list[View]
    adjust: Adjust
    retrain: Retrain | None
    cache: RecordCache

    def run(self, round_: _Round) -> Record:
        """Repeat the study with one shuffle of the labels, unless its histograms are cached."""
        return self.cache.get(round_.name, partial(self._shares, round_.number))

    def _shares(self, number: int) -> Record:
        with quietly(), jobs(1):
            changes = Changes(self._explanations(number), self.features)
        shares = np.zeros((len(self.views), BINS), int)
        for direction in changes.directions:
            shares += [histogram(changes.share_bins(direction, view)) for view in self.views]
        return Record.of_arrays({}, {"shares": shares})

    def _explanations(self, number: int) -> Iterator[Explanation]:
        explainer, explained = self.explainer, self.explained
        rng = np.random.default_rng(derive_seed(explainer.training.seed, "refit", number))
        for fold, positions in enumerate(Folds.of(explainer.classifier).positions(explained)):
            fit = explainer.fits[fold]
            fit.cohort = self.training[fold]
            real_model = fit.method.classifier
            scans = explained.subset(explained[i] for i in positions)
            train = retrainer_for(real_model, self.retrain)
            model = train(shuffle_labels_for(fit.scans, real_model, rng, self.adjust))
            try:
                refitted = explainer.refitted(fold, model)
            except Interrupted:
                raise
            except InputError:  # a method may refuse a model that learnt nothing
                continue
            yield from refitted.explain_again(scans, self.request).in_source()
