"""The tables that a comparison of methods returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of `compare`. Each table has the columns `atlas` and `method`.

    Args:
        reference: The method that the others are tested against.
        table: A row per atlas and method. It has each metric's mean, its 95% interval over people
            in `NAME_low` and `NAME_high`, and its SD over the folds in `NAME_sd`. It also has the
            metrics of all the scans together, such as `frechet`.
        tests: A row per atlas, method and metric: the mean `difference` from the reference, the
            `p` of Wilcoxon's signed-rank test over people, and Holm's corrected `p_holm`.
        scans: A row per atlas, method and explanation, with the columns of `evaluate`.
        subsets: The probe's scores within each of the atlas's networks. It may be empty.
        attributions: The time and `region_auc` of each attribution method. It may be empty.
        example: One scan (under "scan"), and each method's change to it or attribution map.
        facts: The settings, versions and hardware, and the classifier's and judge's accuracy.

    Examples:
        >>> cohort, _ = cb.simulate(people=30, regions=8, frames=32)
        >>> options = {"classifier": "connectivity", "folds": 1}
        >>> comparison = cb.compare(cohort, "two_methods", "attack swap", **options)
        >>> comparison.reference, set(comparison.tests.method)
        ('attack', {'swap'})
    """

    reference: str
    table: pd.DataFrame = field(repr=False)
    tests: pd.DataFrame = field(repr=False)
    scans: pd.DataFrame = field(repr=False)
    subsets: pd.DataFrame = field(repr=False)
    attributions: pd.DataFrame = field(repr=False)
    example: dict[str, np.ndarray] = field(repr=False)
    facts: dict[str, Any] = field(repr=False)
