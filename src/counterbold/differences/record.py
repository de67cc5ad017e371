"""The comparisons of a cohort's pairs of classes, as group statistics that can be stored."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.keys import unordered_key
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.differences.comparison import Account, Comparison, Question
from counterbold.differences.nuisances import Adjust, Nuisances
from counterbold.differences.units import with_labels
from counterbold.differences.views import NullDraws, Pair
from counterbold.features.feature_set import FeatureSet
from counterbold.runtime.jobs import run_jobs
from counterbold.runtime.seeds import generator

PERMUTATIONS = 199


@dataclass(frozen=True)
class PermutationOptions:
    fields: FeatureSet
    ignores_time: bool | None
    classes: Sequence[str]  # none for a regressor
    seed: int
    permutations: int = PERMUTATIONS
    adjust: Adjust = None

    @property
    def key(self) -> str:
        """Without the scans' length, which the tested scans set."""
        measures = self.fields.network_of, self.fields.contrast, self.fields.block_means
        test = bool(self.ignores_time), self.seed, self.permutations, self.adjust
        return store.fingerprint([measures, sorted(self.classes), test])

    def question(self, cohort: Cohort) -> Question:
        fields = replace(self.fields, frames=max(scan.frames for scan in cohort))
        nuisances, is_regression = Nuisances.of(cohort, self.adjust), not self.classes
        uses_time = not self.ignores_time
        return Question(nuisances, fields, uses_time, is_regression, self.permutations, self.seed)


@dataclass(frozen=True)
class Differences:
    comparisons: dict[Pair, Comparison]
    options_key: str
    scans_key: str
    people: int  # of `labelled_people`
    ignores_time: bool | None

    @classmethod
    def of(
        cls, cohort: Cohort, options: PermutationOptions, pairs: Sequence[Pair]
    ) -> "Differences":
        compare = partial(options.question(cohort).compare, cohort)
        comparisons = run_jobs("Shuffling the labels", compare, pairs, size=lambda _: 1)
        return cls(
            dict(zip(pairs, comparisons, strict=True)),
            options.key,
            unordered_key(cohort),
            labelled_people(cohort, options.classes),
            options.ignores_time,
        )

    def answers(self, options: PermutationOptions, pairs: Sequence[Pair]) -> bool:
        return self.options_key == options.key and self.comparisons.keys() >= set(pairs)

    def to_record(self) -> store.Record:
        arrays = {
            f"{i}.{j}.{name}": x
            for i, comparison in enumerate(self.comparisons.values())
            for j, draws in enumerate(comparison.draws.values())
            for name, x in vars(draws).items()
        }
        comparisons = [
            {"pair": pair, "account": asdict(comparison.account), "views": list(comparison.draws)}
            for pair, comparison in self.comparisons.items()
        ]
        return store.Record.of_arrays(vars(self) | {"comparisons": comparisons}, arrays)

    @classmethod
    def from_record(cls, record: store.Record) -> "Differences":
        arrays, comparisons = record.arrays, {}
        for i, entry in enumerate(record.settings["comparisons"]):
            draws = {
                tuple(view): NullDraws.from_arrays(arrays, f"{i}.{j}")
                for j, view in enumerate(entry["views"])
            }
            comparisons[tuple(entry["pair"])] = Comparison(Account(**entry["account"]), draws)
        values: dict[str, Any] = record.settings | {"comparisons": comparisons}
        return cls(**values)


def each_once(cohorts: Sequence[Cohort]) -> Cohort:
    """Their scans, or the maps behind their images."""
    scans = {scan.digest: scan.drawn_from or scan for cohort in cohorts for scan in cohort}
    return cohorts[-1].subset(scans.values())


def labelled_people(cohort: Cohort, classes: Sequence[str]) -> int:
    """Or one person's runs."""
    return len(set(with_labels(cohort, classes or None).people_or_runs))


def ignores_time(model: Model, scans: Sequence[Scan]) -> bool | None:
    """Whether shuffling the frames leaves its scores as they are; None for maps."""
    scans = subsample(scans, 6)
    if not scans[0].frames:
        return None
    orders = (torch.randperm(scan.frames, generator=generator("frames")).numpy() for scan in scans)
    mixed = [
        replace(scan, source=scan.array[order]) for scan, order in zip(scans, orders, strict=True)
    ]
    before, after = model.scores(scans), model.scores(mixed)
    scale = (before - before.mean(0)).abs().max() + 0.01 * before.abs().max()
    return bool((after - before).abs().max() <= 0.01 * scale)
