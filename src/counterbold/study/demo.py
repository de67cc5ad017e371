"""A small simulated study, written as a user's files and run through the whole pipeline."""

from pathlib import Path
from typing import Any

import pandas as pd

from counterbold.analysis.summary import summarize
from counterbold.data.simulation import simulate
from counterbold.errors import InputError
from counterbold.runtime.progress import say
from counterbold.store import write_atomically
from counterbold.study import stages
from counterbold.study.settings import Machine, Settings


def demo(out: Path, machine: Machine) -> dict[str, Any]:
    cohort, truth = simulate("connectivity", people=150, regions=40, frames=96, planted=6)
    names = [f"region{number:0>2}" for number in cohort.regions]
    scans, participants = (out / "data" / name for name in ("timeseries", "participants.tsv"))
    for scan in cohort:
        _write_new(scans / f"{scan.name}.tsv", pd.DataFrame(scan.array, columns=names))
    _write_new(
        participants, pd.DataFrame({"participant_id": cohort.participants, "group": cohort.labels})
    )

    source = {
        "data": str(scans.resolve()),
        "participants": str(participants.resolve()),
        "label": "group",
    }
    planted = [names[i] for i in truth.regions]
    settings = Settings(source)
    metrics = stages.run(settings, out, machine, planted=planted)

    ranking = summarize(stages.load_result(out)).ranking
    found = ranking.groupby("region").shared.mean().nlargest(len(planted)).index
    say(f"Planted:      {', '.join(planted)}\nChanged most: {', '.join(sorted(found))}")
    return metrics


def _write_new(path: Path, table: pd.DataFrame) -> None:
    text = table.to_csv(sep="\t", index=False, float_format="%.4f", lineterminator="\n")
    if not path.exists():
        write_atomically(path, text)
    elif path.read_bytes() != text.encode():
        raise InputError(f"{path} exists and is not the demo's; give another --out.")
