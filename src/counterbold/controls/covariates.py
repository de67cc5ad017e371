"""Tabulate the motion, site, age, length and coverage of each scan, where they are known."""

import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.differences.nuisances import number, scan_nuisances


def covariates(cohort: Cohort) -> pd.DataFrame:
    """Make a table with a row for each scan, and a column for each covariate that varies."""
    table = pd.DataFrame(
        {
            "motion": number(cohort.roles.value(scan.info, "motion")),
            "site": site,
            "age": number(cohort.roles.value(scan.info, "age")),
            **scan_nuisances(scan),
        }
        for scan, site in zip(cohort, cohort.sites, strict=True)
    )
    return table.loc[:, table.nunique() > 1]
