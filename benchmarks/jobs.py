"""What spreading the work changes in a result, and in its time.

    python -m benchmarks.jobs

Networks train to the end of the compact preset. A difference is the largest in any entry.
"""

import time

import numpy as np

import counterbold as cb
from benchmarks.support.timing import BRIEF, Verdicts, sized
from counterbold.runtime.progress import quietly

WAYS = {"one process": {}, "2 jobs": {"count": 2}} | sized({"2 devices": {"devices": 2}}, {})


def main():
    verdicts, cohort = Verdicts(), cb.simulate(people=100, regions=24, frames=64, noise="states")[0]
    (train, test), training = cohort.split(), {"device": "cpu", **BRIEF}
    linear = cb.train_classifier(train)

    def dreamr():
        options = {"gaussian_start": False, "strength": 16.0, "retries": 0}
        result = cb.explainer("dreamr", **options, **training).fit(train, linear).explain(test)
        return np.stack([e.counterfactual for e in result])

    def bolt():
        return cb.train_classifier(train, "bolt", **training).scores(test).numpy()

    for title, work in {"BolT's logits": bolt, "DreaMR's counterfactuals": dreamr}.items():
        found = []
        for way, options in WAYS.items():
            with cb.jobs(**options), quietly():
                started = time.perf_counter()
                found.append(work())
            note = f"{time.perf_counter() - started:.0f} s"
            verdicts.check(f"{title}, {way}", np.abs(found[-1] - found[0]).max(), 1e-4, note=note)
    verdicts.exit()


if __name__ == "__main__":
    main()
