"""What a cohort holds, before any training."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from counterbold.data.cohort import Cohort
from counterbold.data.columns.roles import ROLES
from counterbold.errors import format_names, format_shape


def inventory(cohort: Cohort) -> dict[str, Any]:
    """People, runs, lengths, TR, gaps, classes, roles, notes and exclusions, as JSON values."""
    lengths = [scan.frames for scan in cohort]
    lacking = sum((scan.missing.ravel() for scan in cohort), np.zeros(len(cohort.regions), int))
    commonest = np.argsort(-lacking, kind="stable")[: min(np.count_nonzero(lacking), 1000)]
    atlas = cohort.atlas
    return {
        "kind": cohort.kind,
        "scans": len(cohort),
        "participants": len(cohort.people),
        "runs": len({scan.run or scan.name for scan in cohort}),
        "regions": len(cohort.regions),
        "shape": list(cohort[0].missing.shape),
        "frames": [min(lengths), max(lengths)] if cohort.kind == "series" else [1, 1],
        "tr": sorted({round(scan.tr, 3) for scan in cohort if scan.tr}),
        "scans_without_tr": sum(not scan.tr for scan in cohort),
        "atlas": atlas and atlas.source,
        "networks": dict(Counter(filter(None, atlas.networks if atlas else []))),
        "scans_with_missing_regions": sum(bool(scan.missing.any()) for scan in cohort),
        "missing_regions": {cohort.regions[i]: int(lacking[i]) for i in commonest},
        "missingness_by_class_p": missingness_p(cohort),
        "censored_frames": sum(int(scan.censored.sum()) + scan.removed_frames for scan in cohort),
        "scans_with_censored_frames": sum(
            bool(s.censored.any() or s.removed_frames) for s in cohort
        ),
        "classes": dict(sorted(Counter(label for label in cohort.labels if label).items())),
        "roles": {role: cohort.roles.columns(role) for role in ROLES},
        "copies": copies(cohort),
        "notes": list(cohort.notes),
        "excluded": [asdict(exclusion) for exclusion in cohort.excluded],
    }


def copies(cohort: Cohort) -> list[list[str]]:
    """Groups of scans that hold the same data."""
    holders = defaultdict(list)
    for scan in cohort:
        holders[scan.digest].append(scan.name)
    return [names for names in holders.values() if len(names) > 1]


def missingness_p(cohort: Cohort) -> float | None:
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
    def counted(name: str) -> str:
        return format_names((f"{key} ({count})" for key, count in summary[name].items()), 12)

    def in_scans(what: str) -> str:
        return f"in {summary[f'scans_with_{what}']} of {summary['scans']} scans"

    is_series, p = summary["kind"] == "series", summary["missingness_by_class_p"]
    rows = {
        "Series" if is_series else "Maps": str(summary["scans"]),
        "People": str(summary["participants"]),
        "Runs": str(summary["runs"]),
        "Regions": format_shape(summary["shape"]),
        "Atlas": summary["atlas"],
        "Networks": counted("networks"),
        "Classes": counted("classes"),
    }
    for role, columns in summary["roles"].items():
        is_expected = role in ("site", "motion", "family")
        rows[f"{role.capitalize()} column"] = format_names(columns) or (
            "none" if is_expected else ""
        )
    if is_series:
        rows["Frames"] = " to ".join(map(str, sorted(set(summary["frames"]))))
        unknown = (
            [f"unknown for {summary['scans_without_tr']}"] if summary["scans_without_tr"] else []
        )
        rows["TR"] = format_names([*(f"{tr:g} s" for tr in summary["tr"]), *unknown], 12)
        rows["Censored frames"] = f"{summary['censored_frames']}, {in_scans('censored_frames')}"
    rows["Missing regions"] = f"{in_scans('missing_regions')}: {counted('missing_regions')}".strip(
        ": "
    )
    if p is not None:
        warning = "; a classifier could use this" if p < 0.05 else ""
        rows["Missing by class"] = f"p = {p:.2g}{warning}"
    rows["Identical scans"] = format_names(" = ".join(names) for names in summary["copies"])
    lines = [f"{name:<18}{value}" for name, value in rows.items() if value]
    lines.append(f"{'Left out':<18}{len(summary['excluded'])}")
    lines += [f"  {entry['file']}: {entry['reason']}" for entry in summary["excluded"]]
    if summary["notes"]:
        lines += ["Notes", *(f"  {note}" for note in summary["notes"])]
    return "\n".join(lines)
