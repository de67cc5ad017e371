"""A whole study of 1,000 correlation matrices of 400 regions, from files to a report.

    python -m benchmarks.studies.matrices [npy] [tsv]

Each matrix comes from 300 simulated frames, so it is singular, and the cases' planted regions are
coupled. `counterbold run` reads a file for each person with an empty cache, and takes its defaults.
The temporary folder needs 3 GB.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import counterbold as cb
from benchmarks.report import ATLAS
from benchmarks.scale import measure_run
from benchmarks.support.timing import (
    DATA,
    Verdicts,
    require_data,
    sized,
)

PEOPLE, FRAMES, PLANTED = sized((1000, 300, 20), (40, 30, 3))
SITES = 5


def write_study(folder, names, formats):
    """Write the table, and the matrices in a subfolder for each format. Return what was planted."""
    cohort, truth = cb.simulate(
        people=PEOPLE, regions=len(names), frames=FRAMES, planted=PLANTED, size=0.4
    )
    for scan in cohort:
        matrix = np.corrcoef(scan.array.T)
        for ending in formats:
            path = folder / ending / f"{scan.participant}_task-rest_relmat.{ending}"
            path.parent.mkdir(exist_ok=True)
            if ending == "npy":
                np.save(path, matrix)
            else:
                np.savetxt(path, matrix, "%.6f", "\t", header="\t".join(names), comments="")
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"participant_id": cohort.participants, "group": cohort.labels})
    table["site"] = [f"site{number}" for number in rng.integers(SITES, size=PEOPLE)]
    table["mean_fd"] = rng.gamma(4, 0.04, PEOPLE).round(3)
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return {names[i] for i in truth.regions}


def run_study(folder, ending):
    """Return the study's metrics, its seconds and its peak memory in GB."""
    out = folder / f"study-{ending}"
    labels = ["--participants", folder / "participants.tsv", "--label", "group"]
    arguments = ["run", folder / ending, *labels, "--atlas", DATA / ATLAS, "--out", out]
    with mock.patch.dict(os.environ, COUNTERBOLD_CACHE=str(folder / f"cache-{ending}")):
        times, peak = measure_run(arguments)
    return json.loads((out / "metrics.json").read_text()), sum(times.values()), peak


def main():
    require_data()
    verdicts = Verdicts()
    formats = sys.argv[1:] or ["npy", "tsv"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        planted = write_study(folder, cb.load_atlas(DATA / ATLAS).names, formats)
        for ending in formats:
            metrics, seconds, peak = run_study(folder, ending)
            significant = set(metrics["significant_regions"])
            note = f"peak memory {peak:.1f} GB"
            verdicts.check(f"From {ending} files to the report, s", seconds, at_most=60, note=note)
            note = f"balanced accuracy {metrics['balanced_accuracy']:.2f}"
            verdicts.check("  Share flipped", metrics["flip_rate"], at_least=0.95, note=note)
            verdicts.check("  Planted regions found", len(significant & planted), at_least=PLANTED)
            verdicts.check("  Other regions found", len(significant - planted), at_most=1)
    verdicts.exit()


if __name__ == "__main__":
    main()
