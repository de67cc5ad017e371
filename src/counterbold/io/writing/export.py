"""Tables and counterfactuals for other programs."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.io.names.bids import entities
from counterbold.io.writing.outputs import NOT_REAL
from counterbold.store import write_atomically

FORMULA = re.compile(r"\s*(=|@|[+-](?![\d.]+$))|[\t\r]")
KEPT_ENTITIES = ("ses", "task", "acq", "dir", "run", "space", "atlas")


def inert(text: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{text}" if isinstance(text, str) and FORMULA.match(text) else text


def as_tsv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude=["number", "bool"])
    risky = {
        name: {x: inert(x) for x in own.dropna().unique() if inert(x) != x}
        for name, own in texts.items()
    }
    table = table.replace({name: own for name, own in risky.items() if own}).rename(columns=inert)
    return table.to_csv(
        sep="\t", index=False, na_rep="n/a", float_format="%.6g", lineterminator="\n"
    )


def write_table(table: pd.DataFrame, path: Path) -> None:
    write_atomically(path, as_tsv(table))


def labels_for(names: Iterable[str]) -> dict[str, str]:
    """Users' names as BIDS labels: letters and digits, numbered where they would then coincide."""
    labels, taken = {}, set()
    for name in sorted(set(names), key=lambda name: (not name.isalnum(), name)):
        label = base = re.sub(r"[^A-Za-z0-9]", "", name)[:40] or "x"
        count = 1
        while label.lower() in taken:  # some file systems ignore case
            count += 1
            label = f"{base}{count}"
        taken.add(label.lower())
        labels[name] = label
    return labels


def description() -> str:
    made_by = [{"Name": "counterbold", "Version": version("counterbold")}]
    about = {
        "Name": "Counterfactual explanations",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
    }
    return json.dumps(about | {"GeneratedBy": made_by}, indent=1)


def counterfactual_files(
    explanations: Sequence[Explanation], regions: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """BIDS-style paths, and their text: a table and a sidecar for each counterfactual."""
    made = [e for e in explanations if e.is_edited]
    people = labels_for(e.participant for e in made)
    plain = labels_for(e.participant.removeprefix("sub-") for e in made)
    people = (
        {k: plain[k.removeprefix("sub-")] for k in people} if len(plain) == len(people) else people
    )
    targets = labels_for(e.direction[1] for e in made)
    stems = [_stem(e, people[e.participant]) for e in made]
    keys = [(stem.lower(), e.direction[1]) for stem, e in zip(stems, made, strict=True)]
    totals, seen = Counter(keys), Counter[tuple[str, str]]()
    for e, stem, key in zip(made, stems, keys, strict=True):
        seen[key] += 1
        target = targets[e.direction[1]]
        name = f"{stem}{f'_split-{seen[key]}' * (totals[key] > 1)}_desc-to{target}"
        name += f"_{e.kind.file_suffix}"
        yield f"{name}.tsv", _values(e.after.with_gaps.reshape(-1, len(regions)), regions)
        yield f"{name}.json", json.dumps(_sidecar(e), indent=1)


def _stem(e: Explanation, person: str) -> str:
    known = entities(e.scan)
    own = [f"{key}-{known[key][:20]}" for key in KEPT_ENTITIES if key in known]
    folders = [f"sub-{person}", *(part for part in own if part.startswith("ses-")), "func"]
    return "/".join([*folders, "_".join([f"sub-{person}", *own])])


def _values(array: np.ndarray, regions: Sequence[str]) -> str:
    """Nine digits give a float32 back exactly."""
    row = "\t".join(["%.9g"] * array.shape[1]) + "\n"
    body = "".join(row % tuple(own) for own in array.tolist()).replace("nan", "n/a")
    return as_tsv(pd.DataFrame(columns=list(regions))) + body


def _sidecar(e: Explanation) -> dict[str, object]:
    known = {
        "Description": NOT_REAL,
        "Sources": [e.scan],
        "Participant": e.participant,
        "Label": e.label,
        "Predicted": e.predicted,
        "Target": e.target,
        "Status": e.status,
        "Strength": e.strength,
        "RepetitionTime": e.tr,
    }
    return {name: value for name, value in known.items() if value is not None}
