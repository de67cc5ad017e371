"""The time and size of a report for 800 scans of 400 regions, on Schaefer's atlas.

python -m benchmarks.report [FRAMES]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, require_data, sized, timed

ATLAS = "atlases/schaefer/atlas-Schaefer4007_space-MNI152NLin6Asym_res-2_dseg.nii.gz"


def study(frames):
    """Explain a simulated cohort by the attack. A report's work does not depend on the method."""
    atlas = cb.load_atlas(DATA / ATLAS)
    cohort, _ = cb.simulate(people=sized(1000, 60), regions=len(atlas), frames=frames)
    scans = (
        replace(s, info={"site": str(i % 9), "mean_fd": str(i % 7)}) for i, s in enumerate(cohort)
    )
    train, test = replace(cohort.subset(scans), atlas=atlas, regions=tuple(atlas.names)).split(0.8)
    return (
        cb.explainer("attack").fit(train, cb.train_classifier(train, "connectivity")).explain(test)
    )


def main():
    require_data()
    verdicts = Verdicts()
    result = study(int(sys.argv[1]) if sys.argv[1:] else 200)
    _, permutation_seconds = timed(lambda: cb.summarize(result).null)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        note = f"and {permutation_seconds:.1f} s for the permutations"
        _, seconds = timed(lambda: cb.report(result, path))
        verdicts.check("Report with the cheap controls, s", seconds, at_most=20, note=note)
        verdicts.check("Its size, MB", path.stat().st_size / 1e6, at_most=15)
    verdicts.exit()


if __name__ == "__main__":
    main()
