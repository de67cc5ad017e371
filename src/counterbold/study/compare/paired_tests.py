"""Methods side by side: means over folds, and tests over people."""

import numpy as np
import pandas as pd

from counterbold.evaluation.intervals import signed_rank_p
from counterbold.evaluation.metrics import DISTANCES

PER_SCAN = ("flip_rate", *DISTANCES, "transfer", "region_auc", "ms_per_scan")
TESTED = (*DISTANCES, "transfer")
KEYS = ["atlas", "method"]


def counted(scans: pd.DataFrame) -> pd.DataFrame:
    """Failures count against the flip rate and transfer; distances are of flipped scans only."""
    tried = scans[scans.status != "already_target"]
    flipped = tried.status == "flipped"
    kept = {
        name: tried[name].where(flipped) for name in (*DISTANCES, "region_auc") if name in tried
    }
    return tried.assign(flip_rate=flipped.astype(float), **kept)


def over_folds(scans: pd.DataFrame) -> pd.DataFrame:
    """A row per atlas and method, with each figure's mean over the folds and, in `_sd`, its SD."""
    scans = counted(scans)
    names = [name for name in PER_SCAN if name in scans and scans[name].notna().any()]
    folds = scans.groupby([*KEYS, "fold"], sort=False)[names].mean().groupby(KEYS, sort=False)
    sizes = scans.groupby(KEYS, sort=False).agg(folds=("fold", "nunique"), scans=("scan", "size"))
    figures = folds.mean().join(folds.std().add_suffix("_sd"))
    return sizes.join(figures[[name + end for name in names for end in ("", "_sd")]]).reset_index()


def holm(p: pd.Series) -> pd.Series:
    rising = p.sort_values()
    return (rising * np.arange(len(p), 0, -1)).cummax().clip(upper=1)


def against(scans: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Wilcoxon's signed-rank test of each person's mean, against the reference's on the same scans.

    Five folds could never reach p < 0.05, so the people are pooled. In a one-person study the
    runs are. Holm's correction is over the methods.
    """
    scans, rows = counted(scans), []
    for (atlas, method), own in scans[scans.method != reference].groupby(KEYS, sort=False):
        theirs = scans[(scans.method == reference) & (scans.atlas == atlas)]
        paired = own.merge(theirs, on=["scan", "target", "unit"], suffixes=("", "_reference"))
        for name in TESTED:
            gaps = (paired[name] - paired[f"{name}_reference"]).groupby(paired.unit).mean().dropna()
            if len(gaps):
                p = signed_rank_p(gaps)
                rows.append((atlas, method, reference, name, len(gaps), gaps.mean(), p))
    table = pd.DataFrame(
        rows, columns=[*KEYS, "reference", "metric", "n_people", "difference", "p"]
    )
    return table.assign(
        p_holm=table.groupby(["atlas", "metric"]).p.transform(lambda p: holm(p)[p.index])
    )
