"""A comparison's statistics: means over folds, and paired tests over people."""

import numpy as np
import pandas as pd

from counterbold.evaluation.intervals import signed_rank_p
from counterbold.evaluation.known_causes import SCORES
from counterbold.evaluation.metrics import DISTANCES

AVERAGED_METRICS = ("flip_rate", *SCORES, *DISTANCES, "transfer", "region_auc", "ms_per_scan")
TESTED_METRICS = (*DISTANCES, "transfer", *SCORES)
KEYS = ["atlas", "method"]


def means_over_folds(scans: pd.DataFrame) -> pd.DataFrame:
    """Return a row per atlas and method: each metric's mean over the folds, and its SD in `_sd`."""
    scans = _attempts(scans)
    names = [name for name in AVERAGED_METRICS if name in scans and scans[name].notna().any()]
    folds = scans.groupby([*KEYS, "fold"], sort=False)[names].mean().groupby(KEYS, sort=False)
    sizes = scans.groupby(KEYS, sort=False).agg(folds=("fold", "nunique"), scans=("scan", "size"))
    metrics = folds.mean().join(folds.std().add_suffix("_sd"))
    columns = [column for name in names for column in (name, f"{name}_sd")]
    return sizes.join(metrics[columns]).reset_index()


def paired_tests(scans: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Test each method against the reference on the same scans, with Wilcoxon's signed-rank test.

    Five folds could never reach p < 0.05, so the test pairs each person's mean over all folds (in
    a one-person study, each run's). Holm's correction is over the methods.
    """
    scans = _attempts(scans)
    rows = []
    for (atlas, method), of_method in scans[scans.method != reference].groupby(KEYS, sort=False):
        of_reference = scans[(scans.method == reference) & (scans.atlas == atlas)]
        paired = of_method.merge(of_reference, on=["scan", "target", "unit"], suffixes=("", "_ref"))
        for metric in (name for name in TESTED_METRICS if name in scans):
            by_scan = paired[metric] - paired[f"{metric}_ref"]
            by_person = by_scan.groupby(paired.unit).mean().dropna()
            if len(by_person):
                p = signed_rank_p(by_person)
                rows.append((atlas, method, reference, metric, len(by_person), by_person.mean(), p))
    columns = [*KEYS, "reference", "metric", "n_people", "difference", "p"]
    table = pd.DataFrame(rows, columns=columns)
    table["p_holm"] = table.groupby(["atlas", "metric"]).p.transform(lambda p: holm(p)[p.index])
    return table


def holm(p: pd.Series) -> pd.Series:
    """Apply Holm's step-down correction. The result keeps the index, in order of rising p."""
    return (p.sort_values() * np.arange(len(p), 0, -1)).cummax().clip(upper=1)


def _attempts(scans: pd.DataFrame) -> pd.DataFrame:
    """Failures count against the flip rate and transfer; distances are of flipped scans only."""
    attempts = scans[scans.status != "already_target"]
    is_flipped = attempts.status == "flipped"
    of_flipped = {
        name: attempts[name].where(is_flipped)
        for name in (*DISTANCES, "region_auc")
        if name in attempts
    }
    return attempts.assign(flip_rate=is_flipped.astype(float), **of_flipped)
