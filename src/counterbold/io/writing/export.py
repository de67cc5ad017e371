"""Tables and counterfactuals as TSV text or images, under BIDS-style names."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.scan import Scan
from counterbold.io.names.bids import entities
from counterbold.io.writing.labels import bids_labels
from counterbold.io.writing.outputs import NOT_REAL
from counterbold.store import write_atomically

FORMULA = re.compile(r"\s*(=|@|[+-](?![\d.]+$))|[\t\r]")
NEEDS_QUOTES = re.compile(r'["\t\r\n]')
COPIED_ENTITIES = ("ses", "task", "acq", "dir", "run", "space", "atlas")  # from a scan's name


def as_tsv(table: pd.DataFrame) -> str:
    """Format a table as TSV, with n/a for missing values and no text that runs as a formula."""
    header = _format_cells(table.columns.to_series())
    columns = [_format_cells(column) for _, column in table.items()]
    return "".join("\t".join(row) + "\n" for row in chain([header], zip(*columns, strict=True)))


def _format_cells(column: pd.Series) -> list[str]:
    """Format each distinct value once. pandas's `to_csv` takes several times as long."""
    if column.dtype == object:  # in which 1, 1.0 and True would count as one value
        return [
            "n/a" if is_gap else _as_cell(x)
            for x, is_gap in zip(column, column.isna(), strict=True)
        ]
    codes, values = column.factorize()
    if pd.api.types.is_float_dtype(column):
        cells = ("%.6g\n" * len(values) % tuple(values.tolist())).splitlines()
    else:
        cells = [*map(_as_cell, values.tolist())]
    return np.array([*cells, "n/a"], object)[codes].tolist()  # a missing value has the code -1


def _as_cell(value: object) -> str:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run."""
    is_formula = isinstance(value, str) and FORMULA.match(value)
    cell = f"'{value}" if is_formula else str(value)
    return '"{}"'.format(cell.replace('"', '""')) if NEEDS_QUOTES.search(cell) else cell


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table as `as_tsv` formats it, whole or not at all."""
    write_atomically(path, as_tsv(table))


def dataset_description() -> str:
    """Return the text of an export's dataset_description.json."""
    fields = {
        "Name": "Counterfactual explanations",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "counterbold", "Version": version("counterbold")}],
    }
    return json.dumps(fields, indent=1)


def counterfactual_files(
    explanations: Sequence[Explanation], regions: Sequence[str]
) -> Iterator[tuple[str, str | bytes]]:
    """Yield the BIDS-style path and the content of each edited scan's files and their sidecars."""
    edited = [explanation for explanation in explanations if explanation.is_edited]
    for best, (stem, target) in zip(edited, _file_names(edited), strict=True):
        for rank, explanation in enumerate([best, *best.alternatives]):
            alternative = f"_alt-{rank}" if rank else ""
            name = f"{stem}{alternative}_desc-to{target}"
            sidecar = json.dumps(_sidecar(explanation, regions), indent=1)
            for ending, content in _encode(explanation, regions).items():
                yield f"{name}_{ending}", content
                yield f"{name}_{ending.partition('.')[0]}.json", sidecar


def counterfactual_labels(explanations: Sequence[Explanation]) -> dict[str, dict[str, str]]:
    """Label the people and the targets in `counterfactual_files`, by what stands before them."""
    edited = [explanation for explanation in explanations if explanation.is_edited]
    return {
        "sub-": _subject_labels({e.participant for e in edited}),
        "desc-to": bids_labels(e.direction[1] for e in edited),
    }


def _encode(explanation: Explanation, regions: Sequence[str]) -> Mapping[str, str | bytes]:
    """Give a counterfactual's files, by the end of their names, in the form that the scan had."""
    kind, anatomy = explanation.kind, explanation.anatomy
    if isinstance(kind, Matrix):
        return {f"{kind.file_suffix}.tsv": _format_matrix(explanation.after, regions)}
    values = explanation.after.with_gaps
    if anatomy and anatomy.is_dense and not kind.has_time:
        from counterbold.io.writing.maps import source_files  # it imports nibabel

        return source_files(anatomy, values, "counterfactual")
    return {f"{kind.file_suffix}.tsv": _format_table(values.reshape(-1, len(regions)), regions)}


def _file_names(explanations: Sequence[Explanation]) -> Iterator[tuple[str, str]]:
    """Yield each one's stem, with a `split-` number if they coincide, and its target's label."""
    labels = counterfactual_labels(explanations)
    stems = [_stem(e.scan, labels["sub-"][e.participant]) for e in explanations]
    targets = [e.direction[1] for e in explanations]
    totals = Counter(zip(map(str.lower, stems), targets, strict=True))
    so_far: Counter[tuple[str, str]] = Counter()
    for stem, target in zip(stems, targets, strict=True):
        key = stem.lower(), target
        so_far[key] += 1
        split = f"_split-{so_far[key]}" if totals[key] > 1 else ""
        yield f"{stem}{split}", labels["desc-to"][target]


def _subject_labels(people: set[str]) -> dict[str, str]:
    """Label each person without a leading "sub-", unless only that tells two people apart."""
    labels = bids_labels(person.removeprefix("sub-") for person in people)
    if len(labels) < len(people):
        return bids_labels(people)
    return {person: labels[person.removeprefix("sub-")] for person in people}


def _stem(scan_name: str, subject: str) -> str:
    """Such as sub-01/ses-2/func/sub-01_ses-2_task-rest."""
    in_name = entities(scan_name)
    pairs = [f"{key}-{in_name[key][:20]}" for key in COPIED_ENTITIES if key in in_name]
    session = [pair for pair in pairs if pair.startswith("ses-")]
    file_name = "_".join([f"sub-{subject}", *pairs])
    return "/".join([f"sub-{subject}", *session, "func", file_name])


def _format_matrix(scan: Scan, regions: Sequence[str]) -> str:
    """Format a matrix below its regions' names, or a vector as one bare column.

    A missing region has n/a. An empty triangle, and a diagonal that is no data, are as they came.
    """
    is_data = scan.kind.entries(np.ones_like(scan.missing), scan.censored)
    values = np.where(is_data, scan.with_gaps, scan.array)
    return _format_table(values, regions) if values.ndim == 2 else _format_rows(values[:, None])


def _format_table(values: np.ndarray, regions: Sequence[str]) -> str:
    return as_tsv(pd.DataFrame(columns=list(regions))) + _format_rows(values)


def _format_rows(values: np.ndarray) -> str:
    """Format (rows, columns) values as TSV. Nine digits give a float32 back exactly."""
    row_format = "\t".join(["%.9g"] * values.shape[1]) + "\n"
    return "".join(row_format % tuple(row) for row in values.tolist()).replace("nan", "n/a")


def _sidecar(explanation: Explanation, regions: Sequence[str]) -> dict[str, object]:
    fields: dict[str, object] = {
        "Description": NOT_REAL,
        "Sources": [explanation.scan],
        "Participant": explanation.participant,
        "Label": explanation.label,
        "Predicted": explanation.predicted,
        "Target": explanation.target,
        "Status": explanation.status,
        "Reason": explanation.reason,
        "Caveat": explanation.caveat,
        "Strength": explanation.strength,
        "RepetitionTime": explanation.tr,
    }
    if isinstance(kind := explanation.kind, Matrix):
        fields |= {"Measure": kind.measure, "Form": kind.form, "Regions": list(regions)}
    return {name: value for name, value in fields.items() if value is not None}
