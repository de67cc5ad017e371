"""How well the scanning site alone predicts the label: the bar that a classifier must clear."""

from collections import Counter

from counterbold.analysis.metrics import balanced_accuracy
from counterbold.data.cohort import Cohort


def site_only_accuracy(train: Cohort, test: Cohort) -> float | None:
    """Balanced accuracy of giving each site the class that is most over-represented there."""
    if not any(scan.info.get("site") for scan in train):
        return None
    totals = Counter(train.labels)
    at_site = Counter((scan.info.get("site"), scan.label) for scan in train)
    predicted = [
        max(train.classes, key=lambda label: at_site[scan.info.get("site"), label] / totals[label])
        for scan in test
    ]
    return balanced_accuracy(test.labels, predicted)
