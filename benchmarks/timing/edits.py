"""The time that `explain` takes a scan, with the default method and a built-in linear model.

    python -m benchmarks.timing.edits

It includes scoring the edit and describing its factors. Times are of one core, in one thread.
10,000 long scans in 8 minutes leave 40 ms for each. The group factor's products alone take more
than that, so it misses. The limits on ABIDE only guard what has been reached.
"""

import time
from functools import partial

import numpy as np
import torch

import counterbold as cb
from benchmarks.support.cases import abide
from benchmarks.support.timing import DATA, Verdicts, sized

FRAMES, REGIONS = sized((1200, 400), (32, 10))
SHORT_FRAMES, FEW_REGIONS, MANY_REGIONS = sized((60, 1000, 3000), (12, 16, 24))
PEOPLE = sized(80, 24)  # with far fewer, no factor is clear
MIXING = 0.15  # of all regions into each, in the cases of a diffuse study


def with_diffuse_evidence():
    """Simulate a study in which the cases differ a little in every connection."""
    cohort, _ = cb.simulate("none", people=PEOPLE, regions=REGIONS, frames=FRAMES)
    noise = np.random.default_rng(0).standard_normal((REGIONS, REGIONS))
    mixing = np.eye(REGIONS) + MIXING * noise / REGIONS**0.5
    arrays = [scan.array @ mixing if scan.label == "case" else scan.array for scan in cohort]
    return cb.Cohort.from_arrays(arrays, labels=cohort.labels)


def fitted(cohort):
    """Return the default explainer of a cohort, and the scans that it has not seen."""
    train, test = cohort.split()
    return cb.explainer().fit(train, cb.train_classifier(train, "connectivity")), test


def milliseconds(explainer, scans, repeats=2, **request):
    """Give the processor time of one request for each scan, at best. The first run warms up."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    times = []
    for _ in range(sized(1 + repeats, 1)):
        started = time.process_time()
        explainer.explain(scans, **request)
        times.append(time.process_time() - started)
    torch.set_num_threads(threads)
    return 1000 * min(times) / len(scans)


def check_long_scans(verdicts):
    """Time an edit by a clear factor, and one along the group factor."""
    clear, _ = cb.simulate(people=PEOPLE, regions=REGIONS, frames=FRAMES)
    for name, cohort, most in (
        ("A clear factor", clear, 40),
        ("Diffuse", with_diffuse_evidence(), 40),
    ):
        explainer, scans = fitted(cohort)
        note = f"clear factors: {explainer.describe()['factors']}"
        name = f"{name}, {FRAMES} × {REGIONS}, ms"
        verdicts.check(name, milliseconds(explainer, scans), most, note=note)


def check_short_scans(verdicts):
    """Time scans with far more regions than frames."""
    few, many = (
        milliseconds(*fitted(cb.simulate(people=20, regions=regions, frames=SHORT_FRAMES)[0]), 1)
        for regions in (FEW_REGIONS, MANY_REGIONS)
    )
    verdicts.check(f"{SHORT_FRAMES} × {MANY_REGIONS}, ms", many, 400)
    more_features = (MANY_REGIONS / FEW_REGIONS) ** 2
    name = f"The same, times the {few:.0f} ms at {FEW_REGIONS} regions"
    verdicts.check(name, many / few, more_features)


def check_questions(verdicts):
    """Time the other questions on ABIDE. `hold` includes learning what marks the site."""
    explainer, scans = fitted(abide("age_group")[:: sized(3, 1)])
    time_of = partial(milliseconds, explainer, scans[:24], 1)
    verdicts.check("ABIDE, ms", time_of(), 15)
    verdicts.check("ABIDE, fewest regions, ms", time_of(fewest_regions=True), 200)
    held = time_of(hold="site")
    verdicts.check("ABIDE, holding the site, ms", held, 150)
    both = time_of(hold="site", alternatives=2)
    verdicts.check("The same with alternatives, times as long", both / held, 1.3)


def main():
    verdicts = Verdicts()
    check_long_scans(verdicts)
    check_short_scans(verdicts)
    if DATA.is_dir():
        check_questions(verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
