"""Motion, site, age, length and coverage of each scan, as far as they are known."""

import math

import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.io import text


def number(cell: str | None) -> float:
    """NaN for text."""
    found = text.number(cell or "")
    return math.nan if found is None else found


def covariates(cohort: Cohort) -> pd.DataFrame:
    """A row per scan, and a column for each that varies."""
    table = pd.DataFrame(
        {
            "motion": number(cohort.roles.value(scan.info, "motion")),
            "site": site,
            "age": number(cohort.roles.value(scan.info, "age")),
            "censoring": (scan.censored.sum() + scan.removed_frames)
            / (scan.frames + scan.removed_frames or 1),
            "length": scan.frames,
            "coverage": 1 - scan.missing.mean(),
        }
        for scan, site in zip(cohort, cohort.sites, strict=True)
    )
    return table.loc[:, table.nunique() > 1]
