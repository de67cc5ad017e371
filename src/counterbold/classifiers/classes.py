"""Matching a model's classes to a cohort's labels."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from counterbold.data.accuracy import balanced_accuracy, is_clear_gain
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, format_names

# Another order of the classes must gain this much balanced accuracy, and so many standard errors.
LEAST_GAIN = 0.1
CLEAR_T = 3.0
DEEP_MARGIN = 3.0  # standard deviations, beyond which a scan is far from the boundary
FEWEST_SCANS = 12  # to estimate that standard deviation from
NAMING_ADVICE = "name its outputs in order with classes= (--classes)"


def class_name(value: object) -> str:
    """Turn a label of any type, including bytes, into text."""
    return value.decode() if isinstance(value, bytes) else str(value)


def as_number(name: object) -> float | None:
    """Read a class's name as a finite number, with true as 1 and false as 0; else return None."""
    text = class_name(name).strip().casefold()
    try:
        number = float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def class_key(name: object) -> float | str:
    """Return a key for comparing classes by value, which is equal for 1, 1.0, "01" and True."""
    number = as_number(name)
    return class_name(name).strip() if number is None else number


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Sort labels as a label encoder does: numbers by value, and text alphabetically."""
    labels = list(labels)
    are_numbers = all(as_number(label) is not None for label in labels)
    return sorted(labels, key=lambda label: class_key(label) if are_numbers else label)


def find_class(name: object, names: Sequence[str]) -> str | None:
    """Find `name` among `names`: spelt the same, or else the only one equal in value or case."""
    if class_name(name) in names:
        return class_name(name)
    folded = str(class_key(name)).casefold()
    matches = [other for other in names if str(class_key(other)).casefold() == folded]
    return matches[0] if len(matches) == 1 else None


def match_spelling(classes: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Respell the classes as the labels spell them, unless two would then merge."""
    names = [find_class(name, labels) or name for name in classes]
    return names if len(set(names)) == len(names) else list(classes)


def require_no_partial_match(classes: Sequence[str], labels: Sequence[str]) -> None:
    """Refuse classes and labels that overlap while each has names that the other lacks.

    A cohort may lack classes, or have more. Both at once means another coding, or a typo.
    """
    shared = set(classes) & set(labels)
    if shared and shared != set(classes) and shared != set(labels):
        raise InputError(
            f"The model has the classes {format_names(classes)} and the labels are "
            f"{format_names(labels)}, which match only in part; {NAMING_ADVICE}, or leave out the "
            "scans of other classes."
        )


def require_near_boundary(classes: Sequence[str], logits: Tensor) -> None:
    """Refuse a model that puts scans of several classes all deep inside one class.

    That is the sign of scans in other units than it was trained on. logits: (scans, classes).
    """
    logits = logits[logits.isfinite().all(1)]
    decided = logits.argmax(1).unique()
    if len(logits) < FEWEST_SCANS or len(decided) > 1:
        return
    best, second = logits.topk(2).values.T
    margins = best - second
    if margins.min() > DEEP_MARGIN * margins.std():
        raise InputError(
            f"The model puts every scan deep inside the class {classes[int(decided)]}, whatever "
            "its label. Are the scans scaled as those that it was trained on? If they were not "
            "z-scored, use standardize=False (--no-standardize). Give a nilearn decoder itself, "
            "and not a function around it."
        )


def verify_class_order(
    classes: list[str], users_order: Sequence[str], cohort: Cohort, logits: Tensor, least_t: float
) -> list[str]:
    """Return the classes, or the user's order of them if the labels clearly favour that.

    Any other order that they favour is an error. logits: (scans, classes), of labelled scans.
    """
    answered = ~logits.isnan().any(1)
    cohort = cohort.where(answered.tolist())
    decided = logits[answered].argmax(1).tolist()
    labels = [str(label) for label in cohort.labels]
    if not labels:
        return classes
    order = better_order(classes, labels, decided, cohort.independent_groups, least_t)
    if not order:
        return classes
    if order == match_spelling(users_order, order):
        return order
    now, better = (
        balanced_accuracy(labels, [names[k] for k in decided]) for names in (classes, order)
    )
    raise InputError(
        f"With the classes {format_names(classes, 20)} the model's balanced accuracy is {now:.2f}, "
        f"and with {format_names(order, 20)} it is {better:.2f}; give their order with --classes "
        "(classes=), or correct the labels."
    )


def better_order(
    classes: Sequence[str],
    labels: Sequence[str],
    decided: Sequence[int],
    groups: Sequence[str],
    least_t: float = CLEAR_T,
) -> list[str] | None:
    """Find other names for the outputs that fit the labels clearly better, or return None.

    The order is chosen on half of the groups and scored on the others, so that the best of many
    orders does not win by chance. decided: the position of each scan's highest output.
    """
    from scipy.optimize import linear_sum_assignment

    names = [*classes, *sorted(set(labels) - set(classes))]
    truth = np.array([names.index(label) for label in labels])
    outputs = np.array(decided)
    weights = 1 / np.bincount(truth)[truth] / min(len(classes), len(set(labels)))
    group = np.unique(groups, return_inverse=True)[1]
    # Deal the groups out in the order of their labels, so that both halves hold each class.
    rank = np.argsort(np.lexsort((np.arange(group.max() + 1), np.bincount(group, truth))))
    half = rank[group] % 2

    def best_order(rows: np.ndarray) -> np.ndarray:
        hits = 1e-9 * np.eye(len(classes), len(names))  # a tie keeps the given order
        np.add.at(hits, (outputs[rows], truth[rows]), weights[rows])
        return linear_sum_assignment(hits, maximize=True)[1]

    renamed = np.where(half, best_order(half == 0)[outputs], best_order(half == 1)[outputs])
    change_in_hits = (renamed == truth).astype(int) - (outputs == truth).astype(int)
    if not is_clear_gain(weights * change_in_hits, groups, least_t, LEAST_GAIN):
        return None
    order = [names[k] for k in best_order(half >= 0)]
    return None if order == list(classes) else order
