"""How the cost of fitting `anchored` grows with the classes, the regions and the scans.

python -m benchmarks.timing.fitting [classes] [regions] [scans]
"""

import resource
import sys
from dataclasses import dataclass, replace

import numpy as np

import counterbold as cb
from benchmarks.support.timing import Verdicts, gigabytes, sized, timed

FEW, MANY = sized((3, 30), (2, 3))  # classes
SCANS_A_CLASS = sized(20, 8)
FRAMES, REGIONS = sized((100, 60), (20, 10))
NARROW, WIDE = sized((1000, 3000), (10, 30))  # regions
BIOBANK = sized((5000, 1200, 400), (20, 32, 10))  # one of two folds: scans, frames and regions
SIMULATED = sized(50, 10)  # people, from whose scans that fold's are mixed


def cohort_of(kind, n_classes, n_scans, frames=FRAMES, regions=REGIONS):
    """Give each class a tenth of the regions, which share a signal or, in a map, are raised."""
    rng = np.random.default_rng(0)
    marked = [rng.choice(regions, regions // 10, replace=False) for _ in range(n_classes)]
    classes = np.arange(n_scans) % n_classes
    arrays = rng.normal(size=(n_scans, frames, regions))
    for x, k in zip(arrays, classes, strict=True):
        x[:, marked[k]] += 2.5 if kind == "map" else 0.8 * rng.normal(size=(frames, 1))
    measure = None
    if kind == "map":
        arrays = arrays[:, 0]
    elif kind == "matrix":
        arrays, measure = [np.corrcoef(x.T) for x in arrays], "correlation"
    labels = [f"class {k:02}" for k in classes]
    return cb.Cohort.from_arrays(arrays, labels, range(n_scans), kind=kind, measure=measure)


def as_black_box(classifier):
    """Hide a classifier's gradient."""
    return cb.Classifier(lambda x: classifier.logits(x.detach()), classifier.classes)


def seconds_to_fit(cohort, wrap=lambda classifier: classifier):
    """Time the built-in classifier and its explainer together."""
    explainer = cb.explainer(device="cpu")
    return timed(lambda: explainer.fit(cohort, wrap(cb.train_classifier(cohort))))[1]


def check_classes(verdicts):
    """Compare many classes with few: in as many scans in all, and in as many scans a class."""
    for kind in ("series", "matrix", "map"):
        for access, wrap in ("gradient", lambda model: model), ("black box", as_black_box):
            many, few, few_scans = (
                seconds_to_fit(cohort_of(kind, classes, SCANS_A_CLASS * size), wrap)
                for classes, size in ((MANY, MANY), (FEW, MANY), (FEW, FEW))
            )
            name = f"{kind}, {access}: {MANY} ÷ {FEW} classes"
            note = f"{many:.1f} s; {many / few_scans:.1f} if the scans grow with the classes"
            verdicts.check(name, many / few, 10, note=note)


def check_regions(verdicts):
    """Short scans, whose connections far outnumber their values."""
    narrow, wide = (
        seconds_to_fit(cohort_of("series", 2, sized(110, 30), sized(60, 20), regions))
        for regions in (NARROW, WIDE)
    )
    note = f"{narrow:.0f} s and {wide:.0f} s"
    verdicts.check(f"{WIDE} ÷ {NARROW} regions", wide / narrow, (WIDE / NARROW) ** 2, note=note)
    peak = gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    verdicts.check(f"{WIDE} regions, GB", peak, 5)


@dataclass(frozen=True, eq=False)
class Mixed:
    """Stands for a file: it makes a scan from two others each time that it is read."""

    first: np.ndarray
    second: np.ndarray
    shift: int
    digest: str

    def __call__(self):
        return (np.roll(self.first, self.shift, 0) + self.second) * 0.5**0.5


def check_scans(verdicts):
    """One of the two folds of a biobank."""
    n_scans, frames, regions = BIOBANK
    cohort, _ = cb.simulate(people=SIMULATED, frames=frames, regions=regions)
    by_class = [[scan for scan in cohort if scan.label == name] for name in cohort.classes]
    rng = np.random.default_rng(0)
    scans = []
    for i in range(n_scans):
        first, second = (by_class[i % 2][k] for k in rng.permutation(SIMULATED // 2)[:2])
        source = Mixed(first.array, second.array, rng.integers(frames), str(i))
        scans.append(replace(first, name=str(i), participant=str(i), source=source))
    verdicts.check(
        f"{n_scans} scans of {frames} × {regions}, s", seconds_to_fit(cohort.subset(scans)), 35
    )


CHECKS = {"classes": check_classes, "scans": check_scans, "regions": check_regions}


def main():
    verdicts = Verdicts()
    seconds_to_fit(cohort_of("series", 2, 40, 40, 20))  # loads the libraries
    for name in sys.argv[1:] or CHECKS:
        CHECKS[name](verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
