"""Who is held out and explained, in one group or in one per fold."""

from counterbold.data.cohort import Cohort
from counterbold.data.columns.spellings import commonest_spellings, group_key
from counterbold.data.splits import fold_numbers, on_several_sides
from counterbold.errors import InputError, format_names
from counterbold.study.settings import Settings

TRAINING = ("train", "training", "val", "valid", "validation")
SEEN = (*TRAINING, "1", "true", "yes")
UNSEEN = ("test", "testing", "holdout", "held-out", "held_out", "heldout", "0", "false", "no")


def partition(cohort: Cohort, settings: Settings, seen: set[str]) -> dict[str, Cohort]:
    """The held-out scans, by the name of their fold. seen: whom a saved prior was trained on."""
    seed = settings.training.get("seed", 0)
    if settings.has_model_per_fold and not settings.split:
        raise InputError("A model per {fold} needs --split: the column of each person's fold.")
    if settings.folds is not None and settings.split:
        raise InputError("Give --folds or --split, not both.")
    if settings.folds is not None:
        groups = cohort.independent_groups
        if not 2 <= settings.folds <= len(set(groups)):
            raise InputError(f"--folds must lie between 2 and {len(set(groups))}.")
        numbers = fold_numbers(groups, settings.folds, cohort.labels, seed)
        held_out = _grouped(cohort, [str(number + 1) for number in numbers])
    elif settings.split and settings.has_model_per_fold:
        held_out = _grouped(cohort, _column(cohort, settings.split))
    elif settings.split:
        held_out = {"": _unseen(cohort, settings.split)}
    else:
        held_out = {"": _at_random(cohort, settings.test, seed, seen)}
    for scans in held_out.values():
        require_unseen(scans, cohort, seen)
    return held_out


def require_unseen(held_out: Cohort, cohort: Cohort, seen: set[str]) -> None:
    """seen: whom a saved prior was trained on."""
    if both := seen.intersection(held_out.people):
        raise InputError(
            f"The saved prior was trained on {format_names(sorted(both))}, who are held out."
        )
    if both := _with_relatives(cohort, seen).intersection(held_out.people):
        raise InputError(
            f"The saved prior was trained on relatives of {format_names(sorted(both))}, or on "
            "copies of their scans, and they are held out."
        )


def _with_relatives(cohort: Cohort, people: set[str]) -> set[str]:
    """And with whoever has a copy of one of their scans."""
    if not people:
        return people
    pairs = list(zip(cohort.participants, cohort.independent_groups, strict=True))
    groups = {group for person, group in pairs if person in people}
    return {person for person, group in pairs if group in groups}


def _grouped(cohort: Cohort, names: list[str]) -> dict[str, Cohort]:
    return {fold: cohort.where(name == fold for name in names) for fold in sorted(set(names))}


def _column(cohort: Cohort, column: str) -> list[str]:
    name = cohort.column_for(column)
    values = [scan.info.get(name, "") for scan in cohort]
    if lacking := [scan.name for scan, value in zip(cohort, values, strict=True) if not value]:
        raise InputError(
            f"--split {column}: the participants table has none for {format_names(lacking)}."
        )
    sides = ["train" if value.lower() in TRAINING else group_key(value) for value in values]
    if torn := on_several_sides(cohort.people_or_runs, sides):
        raise InputError(
            f"--split {column} puts {format_names(torn)}, or copies of a scan, on both sides."
        )
    if torn := on_several_sides(cohort.independent_groups, sides):
        raise InputError(
            f"--split {column} puts the families of {format_names(torn)} (by "
            f"{format_names(cohort.roles.columns('family'))}) on both sides. Give relatives one "
            "value, or take the held-out ones out of the participants table."
        )
    spelling = commonest_spellings(values, group_key)
    return [spelling[value] for value in values]


def _unseen(cohort: Cohort, column: str) -> Cohort:
    values = [value.lower() for value in _column(cohort, column)]
    if set(values) <= set(SEEN) or set(values) <= set(UNSEEN) or set(values) - {*SEEN, *UNSEEN}:
        raise InputError(
            f"--split {column} must mark some people as train and the others as test; it holds "
            f"{format_names(sorted(set(values)))}."
        )
    if set(values) & {"0", "1", "true", "false", "yes", "no"} and "train" not in column.lower():
        raise InputError(
            f"--split {column} does not say which value is for training; write train and test."
        )
    return cohort.where(value in UNSEEN for value in values)


def _at_random(cohort: Cohort, share: float, seed: int, seen: set[str]) -> Cohort:
    _, test = cohort.split(share, seed, "person" if len(cohort.people) > 1 else "run")
    seen = _with_relatives(cohort, seen)
    unseen = cohort.where(person not in seen for person in cohort.participants)
    if not (seen.intersection(test.people) and unseen):
        return test
    share = len(test.people) / len(unseen.people)
    return unseen.split(share, seed)[1] if share < 1 else unseen
