"""The time in which a loaded explainer answers one window of 128 frames and 400 regions.

    python -m benchmarks.realtime

A time covers z-scoring the raw window, the edit and its scoring, for BolT at the paper's size.
DreaMR's networks are untrained, which changes no pass's time. Its retries are timed at their worst:
at a strength so low that each of them is spent.
"""

import tempfile
import time

import numpy as np

import counterbold as cb
from benchmarks.support.timing import PAPER, Verdicts, sized
from counterbold.runtime.progress import quietly

FRAME_SECONDS = 0.72  # the HCP's repetition time
WINDOWS = sized(30, 2)


def latencies(explainer, windows):
    """Explain the windows one at a time. Returns each one's seconds, and how many flipped."""
    times = []
    flipped = 0
    for window in windows:
        started = time.perf_counter()
        (answer,) = explainer.explain(cb.Cohort.from_arrays([window]))
        times.append(time.perf_counter() - started)
        flipped += answer.status == "flipped"
    return times, flipped


def main():
    verdicts = Verdicts()
    cohort, _ = cb.simulate(people=100 + WINDOWS, regions=sized(400, 10), frames=128)
    train = cohort[:100]
    windows = [1000 + 20 * scan.array for scan in cohort[100:]]
    classifier = cb.train_classifier(
        train, "bolt", preset=PAPER, max_steps=sized(30, 2), device="cpu"
    )
    paper = {"preset": PAPER, "max_steps": 0}
    cases = [
        ("anchored", {}),
        ("dreamr", paper | {"retries": 0}),
        ("dreamr", paper | {"strength": 1e-6, "retries": 1}),
        ("dreamr", paper | {"strength": 1e-6}),
    ]
    for method, options in cases:
        with tempfile.TemporaryDirectory() as folder:
            cb.explainer(method, device="cpu", **options).fit(train, classifier).save(folder)
            explainer = cb.load_explainer(folder, classifier, "cpu")
        (first, *times), flipped = latencies(explainer, windows)
        note = f"median {np.median(times):.3f}; first {first:.3f}; {flipped} of {WINDOWS} flipped"
        name = f"{method}, {explainer.retries} retries: slowest, s"
        verdicts.check(name, max(times), FRAME_SECONDS, note=note)
    verdicts.exit()


if __name__ == "__main__":
    with quietly():
        main()
