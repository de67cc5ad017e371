"""Scoring each method's explanations, and collecting the scores into a comparison."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.errors import InputError
from counterbold.evaluation.frechet import MOST_SCANS, Fid, fmri_distances
from counterbold.evaluation.judge import Decide, fit_judges, judge_table
from counterbold.evaluation.known_causes import SCORES, score
from counterbold.evaluation.probe import probe
from counterbold.methods.attribution import region_sizes
from counterbold.runtime.jobs import run_jobs
from counterbold.study.compare.comparison import Comparison
from counterbold.study.compare.entries import Entry
from counterbold.study.compare.method_runs import Fold, MethodRun
from counterbold.study.compare.paired_tests import KEYS, mean_scores, paired_tests
from counterbold.study.compare.protocol import Turn

MOST_NETWORKS = 30  # to probe one by one

Row = dict[str, Any]


@dataclass
class Scores:
    """The rows of a comparison's tables, which grow by one atlas at a time."""

    scan_tables: list[pd.DataFrame] = field(default_factory=list)
    pooled_rows: list[Row] = field(default_factory=list)  # the metrics that pool all folds
    subset_rows: list[Row] = field(default_factory=list)
    attribution_rows: list[Row] = field(default_factory=list)
    example: dict[str, np.ndarray] = field(default_factory=dict)  # one scan, and the maps of it
    facts: dict[str, Any] = field(default_factory=dict)

    def add_methods(
        self,
        atlas: str,
        folds: Sequence[Fold],
        turns: Sequence[Sequence[Turn]],
        entries: Sequence[Entry],
        planted: Collection[str],
        fid: Fid | None,
    ) -> None:
        """Run what is not stored yet, fold by fold, and score it.

        turns: of each fold. An explanation's `fold` becomes its turn's number among them all.
        """
        run_jobs("Comparing", lambda fold: [fold.run(entry) for entry in entries], folds)
        is_planted = _planted_mask(folds[0].train, planted)
        has_one_person = len(folds[0].train.people) == 1
        is_first_atlas = not self.scan_tables
        fold_of_turn = [k for k, of_fold in enumerate(turns) for _ in of_fold]
        independent = [turn.independent for turn in chain(*turns)]
        turn_of = {
            (fold_of_turn[number], scan.name): number
            for number, turn in enumerate(chain(*turns))
            for scan in turn.test
        }
        judges: dict[int, Decide] = {}  # all methods share them
        for entry in entries:
            runs = [fold.method_run(entry) for fold in folds]
            explanations = [
                e.altered(fold=turn_of[k, e.scan])
                for k, run in enumerate(runs)
                for e in run.explanations
            ]
            for number in {e.fold for e in explanations} - judges.keys():
                in_turn = [e for e in explanations if e.fold == number]
                judges |= fit_judges(in_turn, independent[number])
            keys = {"atlas": atlas, "method": entry.name}
            table = _scan_table(explanations, judges, fold_of_turn, is_planted, has_one_person)
            if folds[0].truth:
                table[list(SCORES)] = score(explanations, folds[0].truth)[list(SCORES)]
            self.scan_tables.append(pd.concat([pd.DataFrame(keys, table.index), table], axis=1))
            pooled = _pooled_metrics(explanations, runs, fid)
            self.pooled_rows.append(keys | pooled | _probe_scores(explanations, independent))
            self.subset_rows += [keys | row for row in _probe_networks(explanations, independent)]
            self.facts.setdefault("hardware", runs[0].hardware)
            if is_first_atlas:
                self._add_example(entry.name, explanations, folds[0].example_scan)

    def add_attributions(
        self, atlas: str, folds: Sequence[Fold], names: Sequence[str], planted: Collection[str]
    ) -> None:
        """Compute the attribution maps that are not stored yet, and score them."""
        is_planted = _planted_mask(folds[0].train, planted)
        for name in names:
            runs = [fold.attribution_run(name) for fold in folds]
            needs_centring = name == "rise"  # its maps are positive everywhere
            row = {
                "atlas": atlas,
                "method": name,
                "scans": sum(len(run.scans) for run in runs),
                "ms_per_scan": 1000 * float(np.mean([run.seconds_per_scan for run in runs])),
            }
            if is_planted is not None and not folds[0].train.projection:
                sizes = [
                    region_sizes([values], run.scans[i : i + 1], centred=needs_centring)
                    for run in runs
                    for i, values in enumerate(run.maps)
                ]
                row["region_auc"] = float(np.mean([_auc(is_planted, size) for size in sizes]))
            self.attribution_rows.append(row)
            scan_names = [scan.name for scan in runs[0].scans]
            example = runs[0].maps[scan_names.index(folds[0].example_scan)]
            if needs_centring:
                example = example - np.median(example)
            self.example.setdefault(name, _drawable(example, folds[0].test.scan_kind))

    def to_comparison(self, reference: str) -> Comparison:
        """Average the scores, and test each method against the reference."""
        scans = pd.concat(self.scan_tables, ignore_index=True)
        return Comparison(
            reference=reference,
            table=mean_scores(scans).merge(pd.DataFrame(self.pooled_rows), on=KEYS),
            tests=paired_tests(scans, reference),
            scans=scans,
            subsets=pd.DataFrame(self.subset_rows),
            attributions=pd.DataFrame(self.attribution_rows),
            example=self.example,
            facts=self.facts,
        )

    def _add_example(self, method: str, explanations: list[Explanation], scan: str) -> None:
        example = next(e for e in explanations if e.scan == scan)
        self.facts.setdefault("example", f"{scan}, from {example.predicted} to {example.target}")
        arrays = {"scan": example.original, method: example.difference}
        self.example |= {name: _drawable(array, example.kind) for name, array in arrays.items()}


def _drawable(array: np.ndarray, kind: Kind) -> np.ndarray:
    """A matrix may be a vector, or have an infinite diagonal."""
    return kind.square(array) if isinstance(kind, Matrix) else array


def _planted_mask(cohort: Cohort, planted: Collection[str]) -> np.ndarray | None:
    names = (cohort.projection or cohort).regions
    return np.isin(names, list(planted)) if planted else None


def _auc(is_planted: np.ndarray, sizes: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(is_planted, np.nan_to_num(sizes)))


def _scan_table(
    explanations: list[Explanation],
    judges: dict[int, Decide],
    fold_of_turn: Sequence[int],
    is_planted: np.ndarray | None,
    has_one_person: bool,
) -> pd.DataFrame:
    if has_one_person:
        units = [e.run or e.scan for e in explanations]
    else:
        units = [e.participant for e in explanations]
    table = judge_table(explanations, judges).assign(
        fold=[fold_of_turn[e.fold] + 1 for e in explanations],
        unit=units,
        ms_per_scan=[1000 * (e.seconds or 0) for e in explanations],
    )
    if is_planted is not None:
        changes = (e.in_source().region_change() for e in explanations)
        table["region_auc"] = [_auc(is_planted, change) for change in changes]
    return table


def _pooled_metrics(explanations: list[Explanation], runs: list[MethodRun], fid: Fid | None) -> Row:
    by_fold = pd.DataFrame([run.measurements for run in runs])
    metrics = by_fold.mean().to_dict()
    metrics["strength"] = by_fold.strength.median()
    metrics["frechet_scans"] = min(MOST_SCANS, sum(e.status == "flipped" for e in explanations))
    metrics |= fmri_distances(explanations)
    if fid:
        metrics |= fid(explanations)
    return metrics


def _probe_scores(
    explanations: list[Explanation], independent: Sequence[Cohort], regions: Any = None
) -> Row:
    try:
        scores = probe(explanations, regions=regions, tested=independent)
    except InputError:  # too few scans
        return {}
    return {f"probe_{name}": value for name, value in scores.items()}


def _probe_networks(
    explanations: list[Explanation], independent: Sequence[Cohort]
) -> Iterator[Row]:
    """Regions without a network, such as a subcortical atlas's, are a subset of their own."""
    networks = np.array([name or "no network" for name in independent[0].anatomy.networks])
    names = list(dict.fromkeys(networks.tolist()))
    if not 1 < len(names) <= MOST_NETWORKS:
        return
    # Networks are made of regions, so images go back to the maps that they were drawn from.
    explanations = [e.in_source() for e in explanations]
    cohorts = [cohort.subset(scan.drawn_from or scan for scan in cohort) for cohort in independent]
    for name in names:
        is_member = networks == name
        if is_member.sum() > 1:
            scores = _probe_scores(explanations, cohorts, is_member)
            yield {"subset": name, "regions": int(is_member.sum())} | scores
