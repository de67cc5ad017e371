"""A small study as a user's files, and the comparison of two finished ones."""

import numpy as np
import pandas as pd

import counterbold as cb

QUICK = ["--classifier", "bolt", "--method", "dreamr", "--max-steps", "6", "--device", "cpu"]
QUICK += ["--set", "delta_t=256", "--strength", "64"]


def write_study(root):
    """Write 20 people's series and their table, and return the arguments that name them."""
    cohort, _ = cb.simulate(people=20, regions=8, frames=44)
    (root / "scans").mkdir()
    for i, scan in enumerate(cohort):
        np.save(root / "scans" / f"{scan.name}_rest.npy", scan.array[: 40 + i % 3])
    people = {"participant_id": cohort.participants, "group": cohort.labels, "site": "A"}
    pd.DataFrame(people).to_csv(root / "people.csv", index=False)
    return [root / "scans", "--participants", root / "people.csv", "--label", "group"]


def assert_same_study(first, second, tolerance=0.0):
    """Compare the explanations in two studies' folders and, without a tolerance, their tables."""
    for a, b in zip(cb.load_result(first), cb.load_result(second), strict=True):
        assert (a.scan, a.target, a.status) == (b.scan, b.target, b.status)
        np.testing.assert_allclose(a.counterfactual, b.counterfactual, atol=tolerance, rtol=0)
    if tolerance:  # the text of the tables may then differ in its last digits
        return
    tables = ["scans.tsv", "results/tables/regions.tsv", "results/tables/controls.tsv"]
    for name in [*tables, "metrics.json"]:
        assert (first / name).read_text() == (second / name).read_text()
