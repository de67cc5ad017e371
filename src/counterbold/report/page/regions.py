"""The charts and tables of one direction's regions, clusters and networks."""

import numpy as np
import pandas as pd

from counterbold.report.content import Content
from counterbold.report.page.charts import (
    Chart,
    brain_map,
    interval_chart,
    largest,
    means_in_words,
    read_out,
)
from counterbold.report.page.tables import Column, Table, estimate_column, significance_columns
from counterbold.report.text.finding import Finding

TOP_REGIONS = 12
MOST_LISTED_VOXELS = 1000
MOST_MAP_VALUES = 1_000_000  # in all of a page's directions together
EVIDENCE = {  # by family of features
    "connections": "coupling",
    "lags": "lead and lag",
    "bands": "band power",
    "dynamics": "changing coupling",
    "pattern": "pattern over time",
}


def measure_titles(content: Content) -> dict[str, str]:
    """Name each measure of `summary.regions`, with its unit."""
    return {
        "activation": f"Change in activation ({content.activation_unit})",
        "connectivity": f"Mean change in its connections ({content.summary.unit})",
        "variance": "Change in variance",
        "magnitude": "Size of the change (SD)",
    }


def brain_chart(content: Content, finding: Finding, rows: dict[str, pd.DataFrame]) -> Chart:
    """Draw the finding's map, or another measure. rows: of `summary.regions`, by measure."""
    most = MOST_MAP_VALUES // (len(content.summary.changes.directions) * len(rows))
    maps = [finding_map(finding, most)]
    for measure, title in measure_titles(content).items():
        if measure in rows and (measure != finding.measure or measure == "connectivity"):
            effect = rows[measure].effect.to_numpy(float)
            significant = rows[measure].significant.to_numpy(bool)
            position = 0 if measure == finding.tested_measure == "connectivity" else len(maps)
            maps.insert(
                position, brain_map(title, effect, most, significant, measure != "magnitude")
            )
    elements = f"{content.terms.element}s"
    caption = f"Click a {content.terms.element} here, in a chart or in a table, to mark it"
    caption += " and draw its largest connections." if content.summary.unit else "."
    if len(finding.effect) > most:
        caption += f" The page holds the {most:,} {elements} that changed most; exports have all."
    spec = {"kind": "brain", "maps": maps, "shows_chosen": True}
    spec["is_of_coupling"] = finding.measure == "connectivity"
    caption = f"{caption} {content.brains.advice}"
    return Chart("Where the edits fall", caption, map_in_words(content, finding), spec)


def finding_map(finding: Finding, most: int) -> dict[str, object]:
    """Pack the map that agrees with a finding's words."""
    title = f"{finding.quantity} ({finding.unit})"
    is_signed = finding.measure != "magnitude"
    return brain_map(title, finding.effect, most, finding.significant, is_signed)


def map_in_words(content: Content, finding: Finding) -> str:
    """Describe a finding's map for a reader who cannot see it."""
    top = largest(finding.effect, 3, finding.significant)
    leading = read_out([content.labels[i] for i in top], finding.effect[top])
    return f"A map of the {finding.quantity.lower()} ({finding.unit}), {finding.title}. {leading}."


def _leading_order(finding: Finding, rows: dict[str, pd.DataFrame], most: int) -> np.ndarray:
    """Order the regions: the significant ones first, and then by the size of their change."""
    effect = rows[finding.tested_measure].effect.to_numpy(float)
    return largest(effect, most, rows["magnitude"].significant.to_numpy(bool))


def top_regions_chart(
    content: Content, finding: Finding, rows: dict[str, pd.DataFrame]
) -> Chart | None:
    """Draw the leading regions' changes with their intervals. Voxels have clusters instead."""
    if content.summary.anatomy.is_dense:
        return None
    measure = finding.tested_measure
    top = _leading_order(finding, rows, TOP_REGIONS)
    simulation = content.result.simulation
    planted = simulation.planted if simulation else ()
    labels = [
        content.labels[i] + (" (planted)" if content.summary.names[i] in planted else "")
        for i in top
    ]
    top_rows = rows[measure].iloc[top]
    caption = means_in_words(top_rows)
    if finding.n_people > 1:
        caption += (
            " One model edits everyone alike, so an interval that excludes zero is not yet a "
            "finding."
        )
    if measure == "magnitude":
        caption += " What is tested is the evidence in a region, and not the size of its change."
    x_title = measure_titles(content)[measure]
    return interval_chart(
        "The leading regions", caption, labels, top_rows, x_title, elements=top.tolist()
    )


def regions_table(content: Content, finding: Finding, rows: dict[str, pd.DataFrame]) -> Table:
    """List every region, or the leading voxels, with where it lies and how it changed."""
    anatomy = content.summary.anatomy
    most = len(content.labels)
    if anatomy.is_dense:
        most = max(TOP_REGIONS, MOST_LISTED_VOXELS // len(content.summary.changes.directions))
    order = _leading_order(finding, rows, most)
    places = content.summary.places.iloc[order]
    tested = rows["magnitude"].iloc[order]
    columns = [
        Column(content.terms.element.capitalize(), order, "region"),
        Column("Name in the data", places.region, "text", is_shown=False),
        Column("Anatomy", places.anatomy, "text"),
        Column("Hemisphere", places.hemisphere, "text", is_shown=not places.anatomy.count()),
        Column("Network", places.network, "text"),
        *(Column(axis, places[axis].round()) for axis in "xyz"),
        *(
            estimate_column(title, rows[measure].iloc[order])
            for measure, title in measure_titles(content).items()
            if measure in rows
        ),
        Column("People", tested.n_people, is_shown=False),
        *significance_columns(tested),
        Column("Clearest evidence", _evidence(tested), "text"),
    ]
    ranked_by = measure_titles(content)[finding.tested_measure]
    note = f"Significant ones come first. Each group is ordered by the size of “{ranked_by}”."
    if tested.p_corrected.notna().any():
        note += " The p value is that of any kind of evidence there."
    if places.x.notna().any():
        note += " Coordinates are in MNI space, in mm."
    if (places.hemisphere == "both").any():
        note += " A region with a half on each side has those of its larger half."
    if len(order) < np.isfinite(finding.effect).sum():
        note += f" These are the first {len(order):,}; exports have all."
    return Table(f"{content.terms.element.capitalize()}s", columns, note)


def _evidence(rows: pd.DataFrame) -> list[str | None]:
    """Name the kind of feature that differs in each significant region."""
    words = [None if pd.isna(name) else EVIDENCE.get(name, name) for name in rows.feature]
    return [
        f"spread of {word}" if word and statistic == "spread" else word
        for word, statistic in zip(words, rows.statistic, strict=True)
    ]


def clusters_table(content: Content, rows: pd.DataFrame) -> Table | None:
    """List one direction's rows of `summary.clusters`."""
    if rows.empty:
        return None
    unit = content.activation_unit
    columns = [
        Column("Cluster", rows.cluster),
        Column("Peak", rows.peak_region.astype(int) - 1, "region"),
        Column("Anatomy", rows.anatomy, "text"),
        Column("Change", rows.sign, "text"),
        Column("Voxels", rows.n_voxels.replace(0, np.nan)),
        Column("Vertices", rows.get("n_vertices", 0 * rows.n_voxels).replace(0, np.nan)),
        Column("Volume (mm³)", rows.volume_mm3.round()),
        *(Column(axis, rows[axis].round()) for axis in "xyz"),
        Column(f"Peak change ({unit})", rows.peak_effect),
        Column(f"Mean change ({unit})", rows.mean_effect),
        Column("Corrected p", rows.p_corrected, "p"),
        Column("Other peaks", rows.subpeaks, "text", is_shown=False),
    ]
    note = (
        "Significant neighbours of one sign, the largest cluster first. Peaks are in mm, in "
        f"{content.summary.anatomy.space.describe()}. A cluster's size is not tested."
    )
    return Table("Clusters", columns, note)
