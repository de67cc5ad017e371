"""A small simulated study, written as a user's files and run through the whole pipeline."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel import gifti
from scipy.cluster.vq import kmeans2

from counterbold.data.explanation import Explanation
from counterbold.errors import InputError, counted
from counterbold.evaluation.known_causes import score
from counterbold.explain.explainer import Result
from counterbold.io.flatmaps.surfaces import depth_points, flat_meshes
from counterbold.io.writing.export import as_tsv
from counterbold.runtime.progress import say
from counterbold.simulation.signals import NETWORKS
from counterbold.simulation.studies import simulate
from counterbold.simulation.truth import Truth
from counterbold.store import write_atomically
from counterbold.study import stages
from counterbold.study.checking import load_result
from counterbold.study.settings import Checks, Machine, Settings

PEOPLE = 240
REGIONS = 40


def demo(out: Path, machine: Machine) -> dict[str, Any]:
    """Run the demo in `out`, compare its findings with the truth, and return its metrics."""
    cohort, truth = simulate("one_of_three", people=PEOPLE, regions=REGIONS, frames=96, planted=5)
    data = (out / "data").resolve()
    rng = np.random.default_rng(0)
    names = _write_atlas(data)
    for scan in cohort:
        series = pd.DataFrame(scan.array.astype(float).round(4), columns=names)
        _write_new(data / "timeseries" / f"{scan.name}.tsv", as_tsv(series).encode())
    table = pd.DataFrame({"participant_id": cohort.participants, "group": cohort.labels})
    table["site"] = rng.choice(["A", "B"], PEOPLE).tolist()
    table["mean_fd"] = rng.gamma(4, 0.04, PEOPLE).round(3)
    _write_new(data / "participants.tsv", as_tsv(table).encode())

    source = {
        "data": str(data / "timeseries"),
        "participants": str(data / "participants.tsv"),
        "label": "group",
        "atlas": [str(data / "atlas.L.label.gii"), str(data / "atlas.tsv")],
    }
    planted = [names[i] for i in truth.regions]
    metrics = stages.run(Settings(source), out, machine, Checks("all"), planted=planted)
    say(_own_causes(load_result(out), truth, names))
    significant = sorted(metrics["significant_regions"])
    say(f"Planted:     {', '.join(sorted(planted))}\nSignificant: {', '.join(significant)}")
    return metrics


def _own_causes(result: Result, truth: Truth, names: list[str]) -> str:
    """Set the first explained case of each cause beside what its edit changed most."""
    scores = score(result, truth).set_index("scan")
    cases = scores.query("label == 'case'").dropna(subset="inside")
    first_by_cause: dict[int, Explanation] = {}
    for e in result:
        if e.scan in cases.index:
            first_by_cause.setdefault(truth.causes[e.scan].number, e)
    lines = [f"Each case has one of {len(truth.sets)} sets of regions coupled. For example:"]
    for number, e in sorted(first_by_cause.items()):
        planted = [names[i] for i in truth.sets[number]]
        most_changed = np.sort(np.argsort(-e.region_change())[: len(planted)])
        changed = [names[i] for i in most_changed]
        lines.append(f"  {e.scan}  planted: {' '.join(planted)}  edited: {' '.join(changed)}")
    share = f"{cases.inside.mean():.0%} of an edit lies in the case's own cause"
    return "\n".join([*lines, f"On average over {counted(len(cases), 'case')}, {share}."])


def _write_atlas(folder: Path) -> list[str]:
    """Write an atlas of made-up patches of fsaverage5's cortex, and return their names."""
    per_side = REGIONS // 2
    rows = []
    for half, (side, mesh) in enumerate(zip("LR", flat_meshes(None), strict=True)):
        first_label = half * per_side + 1
        flat_points = mesh.points[mesh.used].astype(float)
        seeds = flat_points[np.linspace(0, len(flat_points) - 1, per_side).astype(int)]
        _, patches = kmeans2(flat_points, seeds, minit="matrix")
        labels = np.zeros(len(mesh.points), np.int32)
        labels[mesh.used] = first_label + patches
        image = gifti.GiftiImage(darrays=[gifti.GiftiDataArray(labels, "label", encoding="B64BIN")])
        _write_new(folder / f"atlas.{side}.label.gii", image.to_bytes())
        points = depth_points(half)[2]
        for label in range(first_label, first_label + per_side):
            network = f"Network {1 + (label - 1) * NETWORKS // REGIONS}"
            centre = points[labels == label].mean(0).round()
            rows.append((label, f"{side}{label:02}", network, *centre))
    table = pd.DataFrame(rows, columns=["index", "name", "network", "x", "y", "z"])
    _write_new(folder / "atlas.tsv", as_tsv(table).encode())
    return list(table.name)


def _write_new(path: Path, content: bytes) -> None:
    if not path.exists():
        write_atomically(path, content)
    elif path.read_bytes() != content:
        raise InputError(f"{path} exists and is not the demo's; give another --out.")
