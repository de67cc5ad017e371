"""The tests of all pairs of classes in a cohort, as group statistics that can be stored."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.keys import unordered_key
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.differences.comparison import Account, Comparison, PermutationTest
from counterbold.differences.nuisances import Adjust, Nuisances
from counterbold.differences.units import with_labels
from counterbold.differences.views import NullDraws, Pair, View
from counterbold.features.feature_set import FeatureSet
from counterbold.runtime.jobs import run_jobs
from counterbold.runtime.seeds import generator

PERMUTATIONS = 199


@dataclass(frozen=True)
class PermutationOptions:
    """All that a test depends on, apart from the scans."""

    features: FeatureSet
    ignores_time: bool | None  # whether the model does; None if that is unknown
    classes: Sequence[str]  # empty for a regressor
    seed: int
    permutations: int = PERMUTATIONS
    adjust: Adjust = None

    @property
    def key(self) -> str:
        """A fingerprint of the options. It leaves out the length, which the tested scans set."""
        measures = self.features.network_of, self.features.contrast, self.features.block_means
        test = bool(self.ignores_time), self.seed, self.permutations, self.adjust
        return store.fingerprint([measures, sorted(self.classes), test])

    def set_up(self, cohort: Cohort) -> PermutationTest:
        """Set the test up for this cohort's nuisances and its longest scan."""
        features = replace(self.features, frames=max(scan.frames for scan in cohort))
        return PermutationTest(
            nuisances=Nuisances.of(cohort, self.adjust),
            features=features,
            uses_time=not self.ignores_time,
            is_regression=not self.classes,
            permutations=self.permutations,
            seed=self.seed,
        )


@dataclass(frozen=True)
class Differences:
    """The comparisons of some pairs of classes, and keys to the options and scans behind them."""

    comparisons: dict[Pair, Comparison]
    options_key: str
    scans_key: str
    people: int  # as `count_labelled_people` counts them
    ignores_time: bool | None

    @classmethod
    def of(
        cls, cohort: Cohort, options: PermutationOptions, pairs: Sequence[Pair]
    ) -> "Differences":
        """Run the test for each of these pairs of classes."""
        compare = partial(options.set_up(cohort).compare, cohort)
        comparisons = run_jobs("Shuffling the labels", compare, pairs, size=lambda _: 1)
        return cls(
            dict(zip(pairs, comparisons, strict=True)),
            options.key,
            unordered_key(cohort),
            count_labelled_people(cohort, options.classes),
            options.ignores_time,
        )

    def covers(self, options: PermutationOptions, pairs: Sequence[Pair]) -> bool:
        """Tell whether it was made with these options, and holds all these pairs."""
        return self.options_key == options.key and self.comparisons.keys() >= set(pairs)

    def to_record(self) -> store.Record:
        arrays: dict[str, np.ndarray] = {}
        for i, comparison in enumerate(self.comparisons.values()):
            for j, draws in enumerate(comparison.draws.values()):
                arrays |= draws.to_arrays(f"{i}.{j}")
        comparisons = [
            {"pair": pair, "account": asdict(comparison.account), "views": list(comparison.draws)}
            for pair, comparison in self.comparisons.items()
        ]
        return store.Record.of_arrays(vars(self) | {"comparisons": comparisons}, arrays)

    @classmethod
    def from_record(cls, record: store.Record) -> "Differences":
        arrays = record.arrays
        comparisons = {}
        for i, entry in enumerate(record.settings["comparisons"]):
            draws = {
                View(*view): NullDraws.from_arrays(arrays, f"{i}.{j}")
                for j, view in enumerate(entry["views"])
            }
            comparisons[tuple(entry["pair"])] = Comparison(Account(**entry["account"]), draws)
        values: dict[str, Any] = record.settings | {"comparisons": comparisons}
        return cls(**values)


def distinct_scans(cohorts: Sequence[Cohort]) -> Cohort:
    """Join cohorts so that no scan occurs twice. An image is replaced by the map behind it."""
    scans = {scan.digest: scan.drawn_from or scan for cohort in cohorts for scan in cohort}
    return cohorts[-1].subset(scans.values())


def count_labelled_people(cohort: Cohort, classes: Sequence[str]) -> int:
    """Count the people, or one person's runs, whose label the test can use."""
    return len(set(with_labels(cohort, classes or None).people_or_runs))


def ignores_time(model: Model, scans: Sequence[Scan]) -> bool | None:
    """Tell whether shuffling the frames leaves the model's scores as they are.

    For scans without time the answer is None.
    """
    scans = subsample(scans, 6)
    if not scans[0].kind.has_time:
        return None

    def shuffle_frames(scan: Scan) -> Scan:
        order = torch.randperm(scan.frames, generator=generator("frames")).numpy()
        return replace(scan, source=scan.array[order])

    before = model.scores(scans)
    after = model.scores([shuffle_frames(scan) for scan in scans])
    scale = (before - before.mean(0)).abs().max() + 0.01 * before.abs().max()
    return bool((after - before).abs().max() <= 0.01 * scale)
