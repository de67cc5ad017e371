"""Wording what was left out of a cohort. Each entry has a "file" and a "reason"."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from counterbold.errors import counted, format_names

PLACE_IN_FILE = re.compile(r"(.*) \[(.*)\]")  # as in bold.nii.gz [12]
MOST_LISTED_APART = 3  # scans of one file, with one reason


def describe_exclusions(excluded: Sequence[Mapping[str, str]]) -> list[str]:
    """Give a line for each, but a single one for many scans of a file that share a reason."""
    entries = defaultdict(list)
    for entry in excluded:
        match = PLACE_IN_FILE.fullmatch(entry["file"])
        file, place = match.groups() if match else (entry["file"], "")
        entries[file, entry["reason"]].append((entry["file"], place))
    lines = []
    for (file, reason), items in entries.items():
        names, places = zip(*items, strict=True)
        if len(items) > MOST_LISTED_APART:
            names = (f"{counted(len(items), 'scan')} of {file} ({format_names(places)})",)
        lines += [f"{name}: {reason}" for name in names]
    return lines


def count_exclusions(excluded: Sequence[Mapping[str, str]]) -> str:
    """Count them as files, or as scans if any is only a part of its file."""
    has_parts = any(PLACE_IN_FILE.fullmatch(entry["file"]) for entry in excluded)
    return counted(len(excluded), "scan" if has_parts else "file")
