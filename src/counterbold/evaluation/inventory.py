"""What a cohort holds, before any training."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from counterbold.data.cohort import Cohort
from counterbold.data.columns.roles import ROLES
from counterbold.data.exclusions import describe_exclusions
from counterbold.data.kinds import KINDS
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.splits import are_continuous
from counterbold.errors import counted, format_names, format_shape
from counterbold.io.tables.text import number

MOST_MISSING_LISTED = 1000  # regions
EXPECTED_ROLES = ("site", "motion", "family")  # the text also says if these have no column
FORM_NAMES = {
    "square": "square",
    "upper": "upper triangle",
    "lower": "lower triangle",
    "lower_vector": "vector of the lower triangle",
    "upper_vector": "vector of the upper triangle",
}


def inventory(cohort: Cohort, continuous: bool | None = None) -> dict[str, Any]:
    """Describe a cohort as `counterbold inspect` does, to check that it was read as you meant.

    Args:
        cohort: What `load` returned, or any other cohort.
        continuous: Whether the labels are measurements, and not classes. By default that is told
            from their values.

    Returns:
        A dictionary of JSON values.

        - Size: "kind", "scans", "participants", "runs", "regions", the regions' "shape", whether
          they are voxels or vertices ("dense"), and "frames" (the shortest and the longest scan).
        - Matrices only: their "measure", their "form" and what is on their "diagonal".
        - Timing: "tr" (each distinct one, in seconds) and "scans_without_tr".
        - Anatomy: the "atlas", and its "networks" with their numbers of regions.
        - Gaps: "missing_regions" (how many scans lack each), "scans_with_missing_regions",
          "censored_frames" and "scans_with_censored_frames". "missingness_by_class_p" tests
          whether lacking a region depends on the class; it is None if there is nothing to test.
        - Labels: "classes" with their numbers of scans, and the columns that have "roles". A
          continuous label has no classes, but a "label_range" (least, median and greatest).
        - Reading: "copies" (groups of identical scans), "notes", and the files "excluded".

    Examples:
        >>> cohort, _ = cb.simulate(people=10, regions=8, frames=40)
        >>> cb.inventory(cohort)["classes"]
        {'case': 5, 'control': 5}
    """
    lengths = [scan.frames for scan in cohort]
    lacking = sum((scan.missing.ravel() for scan in cohort), np.zeros(len(cohort.regions), int))
    n_listed = min(np.count_nonzero(lacking), MOST_MISSING_LISTED)
    commonest = np.argsort(-lacking, kind="stable")[:n_listed]
    atlas = cohort.atlas
    if continuous is None:
        continuous = are_continuous(cohort.labels)
    return {
        "kind": cohort.kind,
        **_matrix_fields(cohort),
        "scans": len(cohort),
        "participants": len(cohort.people),
        "runs": len({scan.run or scan.name for scan in cohort}),
        "regions": len(cohort.regions),
        "shape": list(cohort[0].missing.shape),
        "dense": cohort.space is not None,
        "frames": [min(lengths), max(lengths)] if cohort.scan_kind.has_time else [1, 1],
        "tr": sorted({round(scan.tr, 3) for scan in cohort if scan.tr}),
        "scans_without_tr": sum(not scan.tr for scan in cohort),
        "atlas": atlas and atlas.source,
        "networks": dict(Counter(filter(None, atlas.networks if atlas else []))),
        "scans_with_missing_regions": sum(bool(scan.missing.any()) for scan in cohort),
        "missing_regions": {cohort.regions[i]: int(lacking[i]) for i in commonest},
        "missingness_by_class_p": None if continuous else _missingness_p(cohort),
        "censored_frames": sum(int(scan.censored.sum()) + scan.removed_frames for scan in cohort),
        "scans_with_censored_frames": sum(
            bool(scan.censored.any() or scan.removed_frames) for scan in cohort
        ),
        **_label_fields(cohort, continuous),
        "roles": {role: cohort.roles.columns(role) for role in ROLES},
        "copies": _copies(cohort),
        "notes": list(cohort.notes),
        "excluded": [asdict(exclusion) for exclusion in cohort.excluded],
    }


def _matrix_fields(cohort: Cohort) -> dict[str, str]:
    kind = cohort.scan_kind
    if not isinstance(kind, Matrix):
        return {}
    return {"measure": kind.measure, "form": kind.form, "diagonal": kind.diagonal or "none"}


def _label_fields(cohort: Cohort, continuous: bool) -> dict[str, Any]:
    labels = [label for label in cohort.labels if label]
    numbers = [value for label in labels if (value := number(label)) is not None]
    if continuous and numbers:
        return {"classes": {}, "label_range": np.quantile(numbers, [0, 0.5, 1]).tolist()}
    return {"classes": dict(sorted(Counter(labels).items()))}


def _copies(cohort: Cohort) -> list[list[str]]:
    """Groups of scans that hold the same data."""
    names_by_digest = defaultdict(list)
    for scan in cohort:
        names_by_digest[scan.digest].append(scan.name)
    return [names for names in names_by_digest.values() if len(names) > 1]


def _missingness_p(cohort: Cohort) -> float | None:
    """Chi-squared test of whether a person's lacking a region depends on their class."""
    lacks: dict[tuple[str, str | None], bool] = defaultdict(bool)
    for scan in cohort:
        lacks[scan.participant, scan.label] |= bool(scan.missing.any())
    counts = Counter((label, lacking) for (_, label), lacking in lacks.items())
    table = np.array(
        [[counts[label, lacking] for lacking in (False, True)] for label in cohort.classes]
    )
    if len(table) < 2 or not table.sum(0).all():
        return None
    from scipy.special import chdtrc

    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    return float(chdtrc(len(table) - 1, ((table - expected) ** 2 / expected).sum()))


def as_text(summary: dict[str, Any]) -> str:
    """Write an `inventory` as the lines that `counterbold inspect` prints."""

    def with_counts(name: str) -> str:
        return format_names((f"{key} ({count})" for key, count in summary[name].items()), 12)

    def in_scans(what: str) -> str:
        return f"in {summary[f'scans_with_{what}']} of {counted(summary['scans'], 'scan')}"

    kind = KINDS[summary["kind"]]
    heading = "Series" if kind.has_time else kind.noun.split()[-1].capitalize()
    rows = {
        heading: str(summary["scans"]),
        "People": str(summary["participants"]),
        "Runs": str(summary["runs"]),
        "Voxels/vertices" if summary["dense"] else "Regions": format_shape(summary["shape"]),
        "Atlas": summary["atlas"],
        "Networks": with_counts("networks"),
        "Classes": with_counts("classes"),
    }
    if "label_range" in summary:
        rows["Label"] = "{0:.4g} to {2:.4g}, median {1:.4g}".format(*summary["label_range"])
    if "measure" in summary:
        rows["Measure"] = summary["measure"]
        rows["Form"] = f"{FORM_NAMES[summary['form']]}; diagonal: {summary['diagonal']}"
    for role, columns in summary["roles"].items():
        if columns or role in EXPECTED_ROLES:
            rows[f"{role.capitalize()} column"] = format_names(columns) or "none"
    if kind.has_time:
        trs = [f"{tr:g} s" for tr in summary["tr"]]
        if summary["scans_without_tr"]:
            trs.append(f"unknown for {summary['scans_without_tr']}")
        rows["Frames"] = " to ".join(map(str, sorted(set(summary["frames"]))))
        rows["TR"] = format_names(trs, 12)
        rows["Censored frames"] = f"{summary['censored_frames']}, {in_scans('censored_frames')}"
    missing = "Missing values" if summary["dense"] else "Missing regions"
    rows[missing] = in_scans("missing_regions")
    if summary["missing_regions"] and not summary["dense"]:  # voxels have no names
        rows[missing] += f": {with_counts('missing_regions')}"
    if (p := summary["missingness_by_class_p"]) is not None:
        warning = "; a classifier could use this" if p < 0.05 else ""
        rows["Missing by class"] = f"p = {p:.2g}{warning}"
    rows["Identical scans"] = format_names(" = ".join(names) for names in summary["copies"])
    lines = [f"{name:<18}{value}" for name, value in rows.items() if value]
    lines.append(f"{'Left out':<18}{len(summary['excluded'])}")
    lines += [f"  {line}" for line in describe_exclusions(summary["excluded"])]
    if summary["notes"]:
        lines += ["Notes", *(f"  {note}" for note in summary["notes"])]
    return "\n".join(lines)
