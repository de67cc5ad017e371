"""How well the scanning site alone predicts the label: the bar that a classifier must clear."""

from collections import Counter
from collections.abc import Iterable

from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort


def site_only_accuracy(cohort: Cohort, held_out: Iterable[Cohort]) -> float | None:
    """Compute the balanced accuracy of `guesses_by_site` on each held-out part of a cohort.

    It is None without classes or sites.
    """
    if not cohort.classes or not any(cohort.sites):
        return None
    labels, predicted = [], []
    for test in held_out:
        unseen = set(test)
        train = cohort.where(scan not in unseen for scan in cohort)
        labels += test.labels
        predicted += guesses_by_site(train, test)
    return balanced_accuracy(labels, predicted)


def guesses_by_site(train: Cohort, test: Cohort) -> list[str]:
    """Give each test scan the class that is most over-represented at its site in `train`."""
    totals = Counter(train.labels)
    classes = train.classes
    at_site = Counter(zip(train.sites, train.labels, strict=True))
    return [
        max(classes, key=lambda label: at_site[site, label] / totals[label]) for site in test.sites
    ]
