"""Several methods on the same folds, classifiers and scans."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError
from counterbold.evaluation.frechet import MOST_SCANS, Fid, fmri_distances
from counterbold.evaluation.judge import Decide, judged, judges_for
from counterbold.evaluation.probe import probe
from counterbold.methods.attribution import region_sizes
from counterbold.runtime.jobs import run_jobs
from counterbold.study.compare.entries import Entry
from counterbold.study.compare.method_runs import Fold, MethodRun
from counterbold.study.compare.paired_tests import KEYS, against, over_folds

MOST_SUBSETS = 30


@dataclass
class Comparison:
    reference: str  # the method that the others are tested against
    rows: list[pd.DataFrame] = field(default_factory=list, repr=False)
    pooled: list[dict[str, Any]] = field(default_factory=list, repr=False)
    subset_rows: list[dict[str, Any]] = field(default_factory=list, repr=False)
    attribution_rows: list[dict[str, Any]] = field(default_factory=list, repr=False)
    example: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # one scan's maps
    facts: dict[str, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def scans(self) -> pd.DataFrame:
        """A row per atlas, method and explanation, with the columns of `evaluate`."""
        return pd.concat(self.rows, ignore_index=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per atlas and method: means and SDs over folds, and the figures that pool them."""
        return over_folds(self.scans).merge(pd.DataFrame(self.pooled), on=KEYS)

    @cached_property
    def tests(self) -> pd.DataFrame:
        return against(self.scans, self.reference)

    @property
    def subsets(self) -> pd.DataFrame:
        """The probe within each of the atlas's networks."""
        return pd.DataFrame(self.subset_rows)

    @property
    def attributions(self) -> pd.DataFrame:
        return pd.DataFrame(self.attribution_rows)

    def add(
        self,
        atlas: str,
        folds: Sequence[Fold],
        independent: Sequence[Cohort],
        entries: Sequence[Entry],
        planted: Collection[str],
        fid: Fid | None,
    ) -> None:
        """Run what is not stored yet, fold by fold, and score it.

        independent: for each fold, people whom none of its models saw, for the judge and the probe.
        """
        run_jobs("Comparing", lambda fold: [*map(fold.run, entries)], folds)
        cohort, judges = folds[0].train, dict[int, Decide]()
        truth, first = _truth(cohort, planted), not self.rows
        for entry in entries:
            bouts = [fold.bout(entry) for fold in folds]
            explanations = [
                e.altered(fold=k) for k, bout in enumerate(bouts) for e in bout.explanations
            ]
            judges = judges or {
                k: judges_for(bout.explanations, independent[k])[0] for k, bout in enumerate(bouts)
            }
            named = {"atlas": atlas, "method": entry.name}
            self.rows.append(_scored(explanations, judges, truth, len(cohort.people) > 1, named))
            self.pooled.append(
                named | _pooled(explanations, bouts, fid) | _probed(explanations, independent)
            )
            self.subset_rows += [named | row for row in _by_network(explanations, independent)]
            self.facts.setdefault("hardware", bouts[0].hardware)
            if first:
                shown = next(e for e in explanations if e.scan == folds[0].sample(1)[0].name)
                self.facts.setdefault(
                    "example", f"{shown.scan}, from {shown.predicted} to {shown.target}"
                )
                self.example |= {"scan": shown.original, entry.name: shown.difference}

    def add_attributions(
        self, atlas: str, folds: Sequence[Fold], names: Sequence[str], planted: Collection[str]
    ) -> None:
        truth = _truth(folds[0].train, planted)
        for name in names:
            found = [fold.attributions(name) for fold in folds]
            pairs = [
                (scans[i : i + 1], maps[i]) for scans, maps, _ in found for i in range(len(scans))
            ]
            row = {"atlas": atlas, "method": name, "scans": len(pairs)}
            row |= {"ms_per_scan": 1000 * float(np.mean([seconds for _, _, seconds in found]))}
            if truth is not None and not folds[0].train.projection:
                sizes = (region_sizes([own], scan, centred=name == "rise") for scan, own in pairs)
                row |= {"region_auc": float(np.mean([_auc(truth, own) for own in sizes]))}
            self.attribution_rows.append(row)
            shown = next(own for scan, own in pairs if scan[0].name == folds[0].sample(1)[0].name)
            self.example.setdefault(name, shown - (name == "rise") * np.median(shown))


def _truth(cohort: Cohort, planted: Collection[str]) -> np.ndarray | None:
    names = (cohort.projection or cohort).regions
    return np.isin(names, list(planted)) if planted else None


def _auc(truth: np.ndarray, sizes: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(truth, np.nan_to_num(sizes)))


def _scored(
    explanations: list[Explanation],
    judges: dict[int, Decide],
    truth: np.ndarray | None,
    several: bool,
    named: dict[str, str],
) -> pd.DataFrame:
    table = judged(explanations, judges).assign(
        fold=[e.fold + 1 for e in explanations],
        unit=[e.participant if several else e.run or e.scan for e in explanations],
        ms_per_scan=[1000 * (e.seconds or 0) for e in explanations],
    )
    if truth is not None:
        table["region_auc"] = [_auc(truth, e.in_source().region_change()) for e in explanations]
    return pd.concat([pd.DataFrame(named, table.index), table], axis=1)


def _pooled(
    explanations: list[Explanation], bouts: list[MethodRun], fid: Fid | None
) -> dict[str, float]:
    figures = pd.DataFrame([bout.figures for bout in bouts])
    found = figures.mean().to_dict() | {"strength": figures.strength.median()}
    found |= {"frechet_scans": min(MOST_SCANS, sum(e.status == "flipped" for e in explanations))}
    return found | fmri_distances(explanations) | (fid(explanations) if fid else {})


def _probed(
    explanations: list[Explanation], tested: Sequence[Cohort], regions: Any = None
) -> dict[str, float]:
    with suppress(InputError):  # too few scans
        found = probe(explanations, regions=regions, tested=tested)
        return {f"probe_{name}": value for name, value in found.items()}
    return {}


def _by_network(
    explanations: list[Explanation], tested: Sequence[Cohort]
) -> Iterator[dict[str, Any]]:
    """Regions without a network, such as a subcortical atlas's, are a subset of their own."""
    networks = np.array([name or "no network" for name in tested[0].anatomy.networks])
    names, made = list(dict.fromkeys(networks.tolist())), [e.in_source() for e in explanations]
    real = [own.subset(scan.drawn_from or scan for scan in own) for own in tested]
    for name in names if 1 < len(names) <= MOST_SUBSETS else ():
        if (kept := networks == name).sum() > 1:
            yield {"subset": name, "regions": int(kept.sum())} | _probed(made, real, kept)
