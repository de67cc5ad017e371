"""The DreaMR paper's comparison and its ablations, at a size for two cores.

python -m benchmarks.comparison FOLDER multitask|planted|ablations [FOLDS] [--fid]

FOLDER gets a comparison of that name. Given again, it continues or adds folds.
"""

import sys
from pathlib import Path

import counterbold as cb
from benchmarks.support.cases import multitask
from benchmarks.support.timing import require_data, sized
from counterbold.study.compare.page import format_table, to_markdown

METHODS = (
    "anchored anchored:strength=0.25 dreamr diffscm:tune=8 dvce:tune=8 dime:tune=4,scans=6 dive "
    "latentshift dartagnan cag swap attack chexplain"
)
METHODS = sized(METHODS, METHODS.replace("dime:", "dime:tau=2,").replace("dvce:", "dvce:tau=2,"))
MINUTES = {"multitask": 1.5, "planted": 1.5, "ablations": 1.0}
SIMULATED = sized({}, {"people": 30, "regions": 10, "frames": 16})
SHORTCUTS = sized({}, {"max_steps": 0, "retries": 0, "scans": 2})


def small_study(name):
    """Return the multitask data or else the simulation, and the regions that were planted in it."""
    if name == "multitask":
        require_data()
        return multitask(), []
    cohort, truth = cb.simulate("connectivity", **SIMULATED)
    return cohort, [cohort.regions[i] for i in truth.regions]


def main():
    folder, name, *folds = (argument for argument in sys.argv[1:] if argument != "--fid")
    cohort, planted = small_study(name)
    default_folds = 2 if name == "ablations" else 5
    comparison = cb.compare(
        cohort,
        Path(folder) / name,
        "ablations" if name == "ablations" else METHODS,
        folds=int(folds[0]) if folds else default_folds,
        attributions="all" if name == "planted" else (),
        planted=planted,
        fid="--fid" in sys.argv,
        minutes=MINUTES[name],
        **SHORTCUTS,
    )
    print(
        to_markdown(format_table(comparison)), comparison.facts, comparison.attributions, sep="\n"
    )


if __name__ == "__main__":
    main()
