"""The time and size of a report for 800 scans of 400 regions, on Schaefer's atlas.

python -m benchmarks.report [FRAMES]
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, require_data, sized

ATLAS = "atlases/schaefer/atlas-Schaefer4007_space-MNI152NLin6Asym_res-2_dseg.nii.gz"


def study(frames):
    """The attack stands in for any method: a report's work does not depend on the edits."""
    atlas = cb.load_atlas(DATA / ATLAS)
    cohort, _ = cb.simulate(people=sized(1000, 60), regions=len(atlas), frames=frames)
    scans = (
        replace(s, info={"site": str(i % 9), "mean_fd": str(i % 7)}) for i, s in enumerate(cohort)
    )
    train, test = replace(cohort.subset(scans), atlas=atlas, regions=tuple(atlas.names)).split(0.8)
    return (
        cb.explainer("attack").fit(train, cb.train_classifier(train, "connectivity")).explain(test)
    )


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main():
    require_data()
    verdicts, result = Verdicts(), study(int(sys.argv[1]) if sys.argv[1:] else 200)
    permutations = timed(lambda: cb.summarize(result).null)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        note = f"and {permutations:.1f} s for the permutations"
        verdicts.check(
            "Report with the cheap controls, s",
            timed(lambda: cb.report(result, path)),
            at_most=20,
            note=note,
        )
        verdicts.check("Its size, MB", path.stat().st_size / 1e6, at_most=15)
    verdicts.exit()


if __name__ == "__main__":
    main()
