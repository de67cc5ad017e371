"""Time and memory of a study of 300 smooth maps of 200,000 voxels, from NIfTI files to a report.

    python -m benchmarks.volumes.whole_brain FOLDER

It runs `counterbold run` with the defaults, without a mask and with an empty cache. The maps lie
on MNI's 2 mm grid and have a FWHM of 8 mm. FOLDER needs 1 GB.
"""

import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

from benchmarks.scale import measure_run
from benchmarks.support.timing import Verdicts, command, sized, timed
from tests.support.whole_brain import maps

MOST_SECONDS, MOST_GIGABYTES = 60, 3
MOST_REPORT_SECONDS = 4
PEOPLE = sized(300, 20)
SHAPE, MARGIN = sized(((91, 109, 91), 12), ((10, 12, 10), 1))  # in voxels, around the brain


def main():
    verdicts = Verdicts()
    folder = Path(sys.argv[1]) / "whole-brain"
    maps.write(folder, PEOPLE, SHAPE, fwhm=4, radius=sized(7, 2), size=2, margin=MARGIN)
    data = [folder / "contrasts", "--participants", folder / "contrasts.tsv", "--label", "group"]
    with patch.dict(os.environ, COUNTERBOLD_CACHE=str(folder / "cache")):
        times, peak = measure_run(["run", *data, "--out", folder / "out"])
    name = f"{PEOPLE} maps of {maps.ellipsoid(SHAPE, MARGIN).sum():,} voxels"
    stages = ", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in times.items())
    verdicts.check(f"{name}, s", sum(times.values()), MOST_SECONDS, note=stages)
    verdicts.check(f"{name}, GB", peak, MOST_GIGABYTES)
    _, seconds = timed(lambda: command("report", folder / "out"))
    verdicts.check("Its report again, with the tables and maps, s", seconds, MOST_REPORT_SECONDS)
    shutil.rmtree(folder)
    verdicts.exit()


if __name__ == "__main__":
    main()
