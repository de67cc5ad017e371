"""Matching a model's classes to a cohort's labels."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, format_names

CLEAR_T, LEAST_GAIN = 3.0, 0.1  # of another order, in balanced accuracy
DEEP, FEWEST_SCANS = 3.0, 12  # standard deviations of the margin, over so many scans
HOW_TO_NAME = "name its outputs in order with classes= (--classes)"


def class_name(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def as_number(name: object) -> float | None:
    text = class_name(name).strip().casefold()
    try:
        number = float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def class_key(name: object) -> float | str:
    """Equal for 1, 1.0, "01" and True."""
    number = as_number(name)
    return class_name(name).strip() if number is None else number


def in_order(labels: Iterable[str]) -> list[str]:
    """As an encoder of labels sorts them: numbers by value, and text alphabetically."""
    labels = list(labels)
    are_numbers = all(as_number(label) is not None for label in labels)
    return sorted(labels, key=lambda label: class_key(label) if are_numbers else label)


def same_among(name: object, names: Sequence[str]) -> str | None:
    """The one that is spelt like it, or else the only one of its value, in any letter case."""
    if class_name(name) in names:
        return class_name(name)
    folded = str(class_key(name)).casefold()
    matches = [other for other in names if str(class_key(other)).casefold() == folded]
    return matches[0] if len(matches) == 1 else None


def spelled_as(classes: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The classes as the labels spell them, unless two would then merge."""
    names = [same_among(name, labels) or name for name in classes]
    return names if len(set(names)) == len(names) else list(classes)


def require_no_partial_match(classes: Sequence[str], labels: Sequence[str]) -> None:
    """A cohort may lack classes, or have more. Both at once means another coding, or a typo."""
    shared = set(classes) & set(labels)
    if shared and shared != set(classes) and shared != set(labels):
        raise InputError(
            f"The model has the classes {format_names(classes)} and the labels are "
            f"{format_names(labels)}, which match only in part; {HOW_TO_NAME}, or leave out the "
            "scans of other classes."
        )


def require_near_boundary(classes: Sequence[str], logits: Tensor) -> None:
    """Scans of several classes, all deep inside one, are not what the model was trained on."""
    logits = logits[logits.isfinite().all(1)]
    decided = logits.argmax(1).unique()
    if len(logits) < FEWEST_SCANS or len(decided) > 1:
        return
    best, second = logits.topk(2).values.T
    if (best - second).min() > DEEP * (best - second).std():
        raise InputError(
            f"The model puts every scan deep inside the class {classes[int(decided)]}, whatever "
            "its label. Are the scans scaled as those that it was trained on? If they were not "
            "z-scored, use standardize=False (--no-standardize). Give a nilearn decoder itself, "
            "and not a function around it."
        )


def checked_order(
    classes: list[str], given: Sequence[str], cohort: Cohort, logits: Tensor, least_t: float
) -> list[str]:
    """The classes, or the order that the user gave if the labels clearly favour that.

    Any other order that they favour is an error. logits: (scans, classes), of labelled scans.
    """
    answered = ~logits.isnan().any(1)
    cohort, decided = cohort.where(answered.tolist()), logits[answered].argmax(1).tolist()
    labels = [str(label) for label in cohort.labels]
    order = labels and better_order(classes, labels, decided, cohort.independent_groups, least_t)
    if not order:
        return classes
    if order == spelled_as(given, order):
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
    """Other names for the outputs, if the scans' labels clearly fit them better.

    The order is chosen on half of the groups and scored on the others, so that the best of many
    orders does not win by chance. decided: the output that each scan got.
    """
    from scipy.optimize import linear_sum_assignment

    names = [*classes, *sorted(set(labels) - set(classes))]
    truth, outputs = np.array([names.index(label) for label in labels]), np.array(decided)
    weights = 1 / np.bincount(truth)[truth] / min(len(classes), len(set(labels)))
    group = np.unique(groups, return_inverse=True)[1]
    rank = np.argsort(np.lexsort((np.arange(group.max() + 1), np.bincount(group, truth))))
    half = rank[group] % 2

    def best_order(rows: np.ndarray) -> np.ndarray:
        hits = 1e-9 * np.eye(len(classes), len(names))  # a tie keeps the given order
        np.add.at(hits, (outputs[rows], truth[rows]), weights[rows])
        return linear_sum_assignment(hits, maximize=True)[1]

    renamed = np.where(half, best_order(half == 0)[outputs], best_order(half == 1)[outputs])
    gains = np.bincount(group, weights * ((renamed == truth) * 1 - (outputs == truth)))
    standard_error = math.sqrt(np.square(gains).sum())  # if no order were better
    if gains.sum() <= max(LEAST_GAIN, least_t * standard_error):
        return None
    order = [names[k] for k in best_order(half >= 0)]
    return None if order == list(classes) else order
