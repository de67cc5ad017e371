"""A comparison's statistics: means with their intervals, and paired tests over people."""

import numpy as np
import pandas as pd

from counterbold.evaluation import intervals
from counterbold.evaluation.known_causes import SCORES
from counterbold.evaluation.metrics import DISTANCES

AVERAGED_METRICS = ("flip_rate", *SCORES, *DISTANCES, "transfer", "region_auc", "ms_per_scan")
TESTED_METRICS = (*DISTANCES, "transfer", *SCORES)
SHARES = ("flip_rate", "transfer")
KEYS = ["atlas", "method"]
SAME_EDIT = ["fold", "scan", "target", "unit"]


def mean_scores(scans: pd.DataFrame) -> pd.DataFrame:
    """Return a row per atlas and method, with each metric's mean over the scans.

    `_sd` is the SD of its means in the folds. `_low` and `_high` bound a 95% interval over people.
    """
    scans = _attempts(scans)
    names = [name for name in AVERAGED_METRICS if name in scans and scans[name].notna().any()]
    rows = []
    for (atlas, method), of_method in scans.groupby(KEYS, sort=False):
        row = {"atlas": atlas, "method": method}
        row |= {"folds": of_method.fold.nunique(), "scans": len(of_method)}
        for name in names:
            estimator = intervals.share if name in SHARES else intervals.mean
            estimate = estimator(of_method[name], of_method.unit)
            row[name] = estimate.value
            row[f"{name}_sd"] = of_method.groupby("fold")[name].mean().std()
            row[f"{name}_low"] = estimate.low
            row[f"{name}_high"] = estimate.high
        rows.append(row)
    return pd.DataFrame(rows)


def paired_tests(scans: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Test each method against the reference on the same scans, with Wilcoxon's signed-rank test.

    Five folds could never reach p < 0.05, so the test pairs each person's mean over all folds (in
    a one-person study, each run's). Holm's correction is over the methods.
    """
    scans = _attempts(scans)
    rows = []
    for (atlas, method), of_method in scans[scans.method != reference].groupby(KEYS, sort=False):
        of_reference = scans[(scans.method == reference) & (scans.atlas == atlas)]
        paired = of_method.merge(of_reference, on=SAME_EDIT, suffixes=("", "_ref"))
        for metric in (name for name in TESTED_METRICS if name in scans):
            by_scan = paired[metric] - paired[f"{metric}_ref"]
            by_person = by_scan.groupby(paired.unit).mean().dropna()
            if len(by_person):
                p = intervals.signed_rank_p(by_person)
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
