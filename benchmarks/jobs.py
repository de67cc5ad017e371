"""What spreading the work changes in a result, and in its time.

    python -m benchmarks.jobs

Networks train to the end of the compact preset. A difference is the largest in any entry.
"""

import numpy as np

import counterbold as cb
from benchmarks.support.timing import BRIEF, Verdicts, sized, timed
from counterbold.runtime.progress import quietly

WAYS = {"one process": {}, "2 jobs": {"count": 2}} | sized({"2 devices": {"devices": 2}}, {})


def main():
    verdicts = Verdicts()
    cohort = cb.simulate(people=100, regions=24, frames=64, noise="states")[0]
    train, test = cohort.split()
    training = {"device": "cpu", **BRIEF}
    linear = cb.train_classifier(train)

    def dreamr():
        options = {"gaussian_start": False, "strength": 16.0, "retries": 0}
        result = cb.explainer("dreamr", **options, **training).fit(train, linear).explain(test)
        return np.stack([e.counterfactual for e in result])

    def bolt():
        return cb.train_classifier(train, "bolt", **training).scores(test).numpy()

    for title, work in {"BolT's logits": bolt, "DreaMR's counterfactuals": dreamr}.items():
        outputs = []
        for way, options in WAYS.items():
            with cb.jobs(**options), quietly():
                output, seconds = timed(work)
            outputs.append(output)
            difference = np.abs(output - outputs[0]).max()
            verdicts.check(f"{title}, {way}", difference, 1e-4, note=f"{seconds:.0f} s")
    verdicts.exit()


if __name__ == "__main__":
    main()
