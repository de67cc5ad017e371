"""Motion, site, age, length and coverage of each scan, as far as they are known."""

import math
import re
from collections.abc import Mapping

import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.io import text
from counterbold.io.table import column_key

COLUMNS = {  # matched whole, without punctuation
    "motion": r"(func|rest)?(mean|avg|average|median|m)?"
    r"(fd|framewisedisplacement|(head)?motion|(movement)?rel(ative)?rms)"
    r"(mean|avg|median|power|jenkinson|mm)*",
    "site": r"(scan(ning)?)?(site|cent(er|re)|scanner)(id|name)?",
    "age": r"age(atscan|years|inyears|inyrs|months)?",
}


def number(cell: str | None) -> float:
    """NaN for text."""
    found = text.number(cell or "")
    return math.nan if found is None else found


def stated(info: Mapping[str, str], what: str) -> str | None:
    """From the last column that fits: the participants table's come after a pipeline's."""
    found = [v for k, v in info.items() if re.fullmatch(COLUMNS[what], column_key(k))]
    return found[-1] if found else None


def site_of(scan: Scan) -> str | None:
    site = scan.info.get("site") or stated(scan.info, "site")
    return site and site.casefold()  # or NYU and Nyu would be two


def covariates(cohort: Cohort) -> pd.DataFrame:
    """A row per scan, and a column for each that varies."""
    table = pd.DataFrame(
        {
            "motion": number(stated(scan.info, "motion")),
            "site": site_of(scan),
            "age": number(stated(scan.info, "age")),
            "censoring": (scan.censored.sum() + scan.removed_frames)
            / (scan.frames + scan.removed_frames or 1),
            "length": scan.frames,
            "coverage": 1 - scan.missing.mean(),
        }
        for scan in cohort
    )
    return table.loc[:, table.nunique() > 1]
