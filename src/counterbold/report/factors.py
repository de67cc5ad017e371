"""The report's tables of factors and subtypes, and what it says of scans that did not flip."""

from collections import defaultdict

import pandas as pd

from counterbold.data.factors import factor_rows
from counterbold.report.content import FEWEST_PEOPLE, Content

LISTED_SENTENCES = 5


def common_sentences(content: Content, field: str) -> list[tuple[str, int]]:
    """List the commonest texts in a field of the explanations, and in how many each stands."""
    people = defaultdict(list)
    for e in content.result:
        if sentence := getattr(e, field):
            people[sentence].append(e.participant)
    fewest = FEWEST_PEOPLE if content.group_only else 1
    counts = [(text, len(names)) for text, names in people.items() if len(set(names)) >= fewest]
    return sorted(counts, key=lambda count: -count[1])[:LISTED_SENTENCES]


def factor_tables(content: Content) -> dict[str, pd.DataFrame]:
    """Give an export's tables of factors and subtypes, by name, leaving out the empty ones."""
    summary = content.summary
    tables = {"factors": summary.factors, "subtype_profiles": summary.subtype_profiles}
    if not content.group_only:
        tables["scan_factors"] = _scan_factors(content)
        if len(summary.factors):
            tables["subtypes"] = summary.subtypes
    return {name: _with_regions_as_text(table) for name, table in tables.items() if len(table)}


def _scan_factors(content: Content) -> pd.DataFrame:
    """Every explanation's `factors`. `alternative` is 0 for the best way."""
    return pd.DataFrame(
        {"scan": e.scan, "target": e.target, "status": way.status, "fold": e.fold}
        | {"alternative": rank}
        | row
        for e in content.result
        for rank, way in enumerate([e, *e.alternatives])
        for row in factor_rows(way.factor_changes, e.region_names, e.anatomy)
    )


def _with_regions_as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(regions=table.regions.map(", ".join)) if "regions" in table else table
