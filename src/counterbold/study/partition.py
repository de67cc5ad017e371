"""Choosing who is held out and explained, in one group or in one group per fold."""

from collections.abc import Iterable

from counterbold.data.cohort import Cohort
from counterbold.data.columns.spellings import commonest_spellings, group_key
from counterbold.data.splits import fold_numbers, on_several_sides
from counterbold.errors import InputError, format_names
from counterbold.study.settings import Settings

HeldOut = dict[str, list[str]]  # the names of the held-out scans, by the name of their fold
NO_FOLD = ""  # the key of the only held-out group, in a study without folds

# What the column of --split may hold
TRAINING_WORDS = {"train", "training", "val", "valid", "validation"}
TEST_WORDS = {"test", "testing", "holdout", "held-out", "held_out", "heldout"}
YES = {"1", "true", "yes"}
NO = {"0", "false", "no"}


def partition(cohort: Cohort, settings: Settings, prior_people: set[str]) -> dict[str, Cohort]:
    """Return the held-out scans, by the name of their fold.

    prior_people: whom a saved prior was trained on. They cannot be held out.
    """
    if settings.has_model_per_fold and not settings.split:
        raise InputError("A model per {fold} needs --split: the column of each person's fold.")
    if settings.folds is not None and settings.split:
        raise InputError("Give --folds or --split, not both.")
    if settings.folds is not None:
        groups = cohort.independent_groups
        if not 2 <= settings.folds <= len(set(groups)):
            raise InputError(f"--folds must lie between 2 and {len(set(groups))}.")
        numbers = fold_numbers(groups, settings.folds, cohort.labels, settings.seed)
        held_out = _group_by_fold(cohort, [str(number + 1) for number in numbers])
    elif settings.split and settings.has_model_per_fold:
        held_out = _group_by_fold(cohort, _split_column(cohort, settings.split))
    elif settings.split:
        held_out = {NO_FOLD: _marked_as_test(cohort, settings.split)}
    else:
        held_out = {NO_FOLD: _at_random(cohort, settings.test, settings.seed, prior_people)}
    for scans in held_out.values():
        require_unseen(scans, cohort, prior_people)
    return held_out


def scan_names(folds: dict[str, Cohort]) -> HeldOut:
    """Turn the value of `partition` into the form that a study stores."""
    return {fold: [scan.name for scan in scans] for fold, scans in folds.items()}


def is_sound(held_out: HeldOut, cohort: Cohort) -> bool:
    """Whether the cohort has all these scans, and no person or family lies on two sides."""
    fold_of = {name: fold for fold, names in held_out.items() for name in names}
    names = [scan.name for scan in cohort]
    divided = on_several_sides(cohort.independent_groups, [fold_of.get(name) for name in names])
    return fold_of.keys() <= set(names) and not divided


def only_scans(cohort: Cohort, names: Iterable[str]) -> Cohort:
    """Select the scans with these names, in the cohort's order."""
    selected = set(names)
    return cohort.where(scan.name in selected for scan in cohort)


def without_scans(cohort: Cohort, names: Iterable[str]) -> Cohort:
    """Leave out the scans with these names."""
    excluded = set(names)
    return cohort.where(scan.name not in excluded for scan in cohort)


def held_out_scans(cohort: Cohort, held_out: HeldOut) -> Cohort:
    """Select the scans that any fold holds out."""
    return only_scans(cohort, set().union(*held_out.values()))


def training_scans(cohort: Cohort, held_out: HeldOut) -> Cohort:
    """Select the scans to fit the explainer to. With folds that is all: it splits them itself."""
    return without_scans(cohort, held_out.get(NO_FOLD, []))


def require_unseen(held_out: Cohort, cohort: Cohort, prior_people: set[str]) -> None:
    """Refuse to hold out anyone whom a saved prior was trained on, or their relatives."""
    if overlap := prior_people.intersection(held_out.people):
        raise InputError(
            f"The saved prior was trained on {format_names(sorted(overlap))}, who are held out."
        )
    if overlap := cohort.with_relatives(prior_people).intersection(held_out.people):
        raise InputError(
            f"The saved prior was trained on relatives of {format_names(sorted(overlap))}, or on "
            "copies of their scans, and they are held out."
        )


def _group_by_fold(cohort: Cohort, names: list[str]) -> dict[str, Cohort]:
    return {fold: cohort.where(name == fold for name in names) for fold in sorted(set(names))}


def _split_column(cohort: Cohort, column: str) -> list[str]:
    """Each scan's value in the column of --split, which must keep people and families whole."""
    name = cohort.column_for(column)
    values = [scan.info.get(name, "") for scan in cohort]
    if lacking := [scan.name for scan, value in zip(cohort, values, strict=True) if not value]:
        raise InputError(
            f"--split {column}: the participants table has none for {format_names(lacking)}."
        )
    sides = ["train" if value.lower() in TRAINING_WORDS else group_key(value) for value in values]
    if divided := on_several_sides(cohort.people_or_runs, sides):
        raise InputError(
            f"--split {column} puts {format_names(divided)}, or copies of a scan, on both sides."
        )
    if divided := on_several_sides(cohort.independent_groups, sides):
        raise InputError(
            f"--split {column} puts the families of {format_names(divided)} (by "
            f"{format_names(cohort.roles.columns('family'))}) on both sides. Give relatives one "
            "value, or take the held-out ones out of the participants table."
        )
    spelling = commonest_spellings(values, group_key)
    return [spelling[value] for value in values]


def _marked_as_test(cohort: Cohort, column: str) -> Cohort:
    values = [value.lower() for value in _split_column(cohort, column)]
    training_values = set(values) & (TRAINING_WORDS | YES)
    test_values = set(values) & (TEST_WORDS | NO)
    other_values = set(values) - training_values - test_values
    if other_values or not training_values or not test_values:
        raise InputError(
            f"--split {column} must mark some people as train and the others as test; it holds "
            f"{format_names(sorted(set(values)))}."
        )
    if set(values) & (YES | NO) and "train" not in column.lower():
        raise InputError(
            f"--split {column} does not say which value is for training; write train and test."
        )
    return cohort.where(value in test_values for value in values)


def _at_random(cohort: Cohort, share: float, seed: int, prior_people: set[str]) -> Cohort:
    """A random share of the people, drawn again from the rest if a saved prior saw any of them."""
    _, test = cohort.split(share, seed, "person" if len(cohort.people) > 1 else "run")
    excluded = cohort.with_relatives(prior_people)
    eligible = cohort.where(person not in excluded for person in cohort.participants)
    if excluded.isdisjoint(test.people) or not eligible:
        return test
    share = len(test.people) / len(eligible.people)
    return eligible.split(share, seed)[1] if share < 1 else eligible
