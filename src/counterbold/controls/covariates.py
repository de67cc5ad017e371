"""Tabulate the motion, site, age, length and coverage of each scan, where they are known."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.differences.nuisances import number, plain_name, scan_nuisances
from counterbold.errors import listed


def list_covariates(names: Iterable[str], conjunction: str = "and") -> str:
    """List covariates in prose, such as "head motion and site"."""
    return listed(map(plain_name, names), conjunction)


def look_of(shift: Mapping[Any, Any]) -> str:
    """Complete "the edits make scans look", for a row of the table of `nuisance_shift`."""
    rises = shift["shift"] > 0
    if shift["marker"] != shift["covariate"]:  # one category, such as a site
        return f"{'more' if rises else 'less'} like those from {shift['marker']}"
    return f"as if {plain_name(shift['covariate'])} were {'greater' if rises else 'smaller'}"


def covariates(cohort: Cohort) -> pd.DataFrame:
    """Make a table with a row for each scan, and a column for each covariate that varies."""
    column = cohort.roles.site_column or ""
    spelling = {
        site: scan.info[column].strip()
        for scan, site in zip(cohort, cohort.sites, strict=True)
        if site
    }
    table = pd.DataFrame(
        {
            "motion": number(cohort.roles.value(scan.info, "motion")),
            "site": spelling.get(site or ""),
            "age": number(cohort.roles.value(scan.info, "age")),
            **scan_nuisances(scan),
        }
        for scan, site in zip(cohort, cohort.sites, strict=True)
    )
    return table.loc[:, table.nunique() > 1]
