"""A small simulated study, written as a user's files and run through the whole pipeline."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel import gifti
from scipy.cluster.vq import kmeans2

from counterbold.data.simulation import NETWORKS, simulate
from counterbold.errors import InputError
from counterbold.io.flatmaps.surfaces import depth_points, flat_meshes
from counterbold.io.writing.export import as_tsv
from counterbold.runtime.progress import say
from counterbold.store import write_atomically
from counterbold.study import stages
from counterbold.study.settings import Checks, Machine, Settings

PEOPLE, REGIONS = 200, 40


def demo(out: Path, machine: Machine) -> dict[str, Any]:
    cohort, truth = simulate("connectivity", people=PEOPLE, regions=REGIONS, frames=96, planted=6)
    data, rng = (out / "data").resolve(), np.random.default_rng(0)
    names = _write_atlas(data)
    for scan in cohort:
        series = pd.DataFrame(scan.array.astype(float).round(4), columns=names)
        _write_new(data / "timeseries" / f"{scan.name}.tsv", as_tsv(series).encode())
    people = {"participant_id": cohort.participants, "group": cohort.labels}
    people |= {"site": rng.choice(["A", "B"], PEOPLE).tolist()}
    table = pd.DataFrame(people).assign(mean_fd=rng.gamma(4, 0.04, PEOPLE).round(3))
    _write_new(data / "participants.tsv", as_tsv(table).encode())

    source = {
        "data": str(data / "timeseries"),
        "participants": str(data / "participants.tsv"),
        "label": "group",
        "atlas": [str(data / "atlas.L.label.gii"), str(data / "atlas.tsv")],
    }
    planted = [names[i] for i in truth.regions]
    metrics = stages.run(Settings(source), out, machine, Checks("all"), planted=planted)
    found = sorted(metrics["significant_regions"])
    say(f"Planted:     {', '.join(sorted(planted))}\nSignificant: {', '.join(found)}")
    return metrics


def _write_atlas(folder: Path) -> list[str]:
    """Made-up patches of fsaverage5's cortex. Returns their names."""
    rows, each = [], REGIONS // 2
    for half, (side, mesh) in enumerate(zip("LR", flat_meshes(None), strict=True)):
        flat, labels = mesh.points[mesh.used].astype(float), np.zeros(len(mesh.points), np.int32)
        seeds = flat[np.linspace(0, len(flat) - 1, each).astype(int)]
        labels[mesh.used] = half * each + 1 + kmeans2(flat, seeds, minit="matrix")[1]
        image = gifti.GiftiImage(darrays=[gifti.GiftiDataArray(labels, "label", encoding="B64BIN")])
        _write_new(folder / f"atlas.{side}.label.gii", image.to_bytes())
        points = depth_points(half)[2]
        for label in range(half * each + 1, (half + 1) * each + 1):
            network = f"Network {1 + (label - 1) * NETWORKS // REGIONS}"
            rows.append(
                (label, f"{side}{label:02}", network, *points[labels == label].mean(0).round())
            )
    table = pd.DataFrame(rows, columns=["index", "name", "network", "x", "y", "z"])
    _write_new(folder / "atlas.tsv", as_tsv(table).encode())
    return list(table.name)


def _write_new(path: Path, content: bytes) -> None:
    if not path.exists():
        write_atomically(path, content)
    elif path.read_bytes() != content:
        raise InputError(f"{path} exists and is not the demo's; give another --out.")
