"""Checking that labels are measurements, which a regressor can learn."""

from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, format_names
from counterbold.io.tables.text import number


def require_numbers(cohort: Cohort, source: str) -> None:
    """Refuse labels that no regressor could learn. source: what the message calls the cohort."""
    if unlabelled := [scan.name for scan in cohort if scan.label is None]:
        raise InputError(f"{source} has no label for {format_names(unlabelled)}.")
    if words := [label for label in cohort.classes if number(label) is None]:
        raise InputError(
            f"{source} has labels that are not numbers ({format_names(words)}). A regressor needs "
            "a measurement, such as age; for categories, train a classifier."
        )
    if len(set(map(number, cohort.classes))) < 2:
        raise InputError(f"{source} has the same label for every scan, so nothing can be learnt.")
