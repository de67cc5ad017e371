"""From what the user asks for to a list of tasks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.adapter import Classifier
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.errors import InputError, counted, did_you_mean, format_names
from counterbold.explain.attempts import EditTask, Goal

Chosen = Iterable[int | str] | slice | None
Frozen = tuple[np.ndarray, list[int]]  # a mask of regions, and frames


@dataclass(frozen=True)
class Change:
    """A regressor's target, counted from whatever it predicts for the scan."""

    amount: float


def changes_as_targets(
    cohort: Cohort, change: Any, target: object, tolerance: float | None
) -> tuple[list[object], float]:
    """Check `change`, and give each scan's target and the tolerance: a tenth of it by default."""
    if target is not None:
        raise InputError("Give a target or a change, and not both.")
    amounts: list[Any] = one_target_each(cohort, change)
    amounts = [amount.item() if hasattr(amount, "item") else amount for amount in amounts]
    for amount in amounts:
        if not (isinstance(amount, Real) and math.isfinite(amount) and amount):
            raise InputError(f"A change is a number other than 0, unlike {amount!r}.")
    smallest = min(map(abs, amounts), default=math.inf)
    if tolerance is not None and tolerance >= smallest:
        raise InputError(
            f"A change of {smallest:g} lies within the tolerance of {tolerance:g}, so nothing "
            "would be edited. Give a smaller tolerance."
        )
    targets: list[object] = [Change(float(amount)) for amount in amounts]
    return targets, smallest / 10 if tolerance is None else tolerance


def one_target_each(cohort: Cohort, target: Any) -> list[object]:
    """Repeat a single target for every scan, or check that there is one for each."""
    targets = list(target) if _is_several(target) else [target] * len(cohort)
    if len(targets) != len(cohort):
        raise InputError(
            f"Got {counted(len(cohort), 'scan')} but {counted(len(targets), 'target')}."
        )
    return targets


def _is_several(target: Any) -> bool:
    if hasattr(target, "ndim"):
        return target.ndim > 0
    return isinstance(target, Iterable) and not isinstance(target, str)


def held_names(hold: Any) -> tuple[str, ...]:
    """Take one column's name or several, each once."""
    if hold is None:
        return ()
    names = list(hold) if _is_several(hold) else [hold]
    for name in names:
        if not isinstance(name, str):
            raise InputError(
                f'hold takes columns of the participants table, such as "site", not {name!r}.'
            )
    return tuple(dict.fromkeys(names))


def frozen_in(
    cohort: Cohort,
    regions: Chosen = None,
    frames: Chosen = None,
    only_network: str | Iterable[str] | None = None,
) -> Frozen:
    """Resolve the user's choices. In an image, the pixels that a frozen region touches freeze."""
    named = cohort.projection or cohort
    frozen = np.zeros(len(named.regions), bool)
    frozen[positions("region", regions, len(frozen), named.regions)] = True
    if only_network is not None:
        frozen |= ~_in_networks(cohort.anatomy.networks, only_network)
    if cohort.projection:
        frozen = cohort.projection.pixels_covered_by(frozen)
    longest = max((scan.frames for scan in cohort), default=0)
    return frozen, positions("frame", frames, longest)


def plan_edits(
    cohort: Sequence[Scan],
    model: Model,
    targets: list[object],
    tolerance: float | None,
    frozen: Frozen,
) -> list[list[EditTask]]:
    """List each scan's tasks, in class order."""
    return [
        [EditTask(scan, logits, goal, *frozen) for goal in _goals(target, tolerance, logits, model)]
        for scan, logits, target in zip(
            cohort, model.confirmed_scores(cohort), targets, strict=True
        )
    ]


def require_targets(targets: Iterable[object], tolerance: float | None, model: Model) -> None:
    """Refuse a target that the model cannot have, before any long work."""
    for target in targets:
        _goals(target, tolerance, torch.zeros(len(model.classes) or 1), model)


def _goals(target: Any, tolerance: float | None, logits: Tensor, model: Model) -> list[Goal]:
    if isinstance(target, Change):
        if isinstance(model, Classifier):
            raise InputError("A change is for regressors; this model is a classifier.")
        target = float(logits[0].nan_to_num(0, 0, 0)) + target.amount
    if not isinstance(model, Classifier):
        target = target.item() if hasattr(target, "item") else target
        if not (isinstance(target, Real) and math.isfinite(target) and (tolerance or 0) > 0):
            raise InputError(
                "A regressor needs a change, or a number as its target and a tolerance above 0, "
                f"not {target!r} and {tolerance}."
            )
        return [(float(target), float(tolerance or 0))]
    if tolerance is not None:
        raise InputError("A tolerance is for regressors; this model is a classifier.")
    ranked = logits.argsort(descending=True, stable=True).tolist()
    if target is None:
        return ranked[1:2]
    if target == "all" and "all" not in model.classes:
        return sorted(ranked[1:])
    return [model.index(target)]


def _in_networks(network_of: Sequence[str | None], networks: str | Iterable[str]) -> np.ndarray:
    in_atlas = {name.casefold(): name for name in network_of if name}
    if not in_atlas:
        raise InputError("only_network needs scans loaded with an atlas that has networks.")
    chosen = [networks] if isinstance(networks, str) else list(networks)
    if unknown := [name for name in chosen if name.casefold() not in in_atlas]:
        raise InputError(
            f"Unknown network {format_names(unknown)}; the atlas has "
            f"{format_names(in_atlas.values(), 30)}." + did_you_mean(unknown[0], in_atlas.values())
        )
    folded = [(name or "").casefold() for name in network_of]
    return np.isin(folded, [name.casefold() for name in chosen])


def positions(what: str, chosen: Chosen, count: int, names: tuple[str, ...] = ()) -> list[int]:
    """Turn positions, names, a slice or a mask into positions from 0 among `count`."""
    items = _as_list(chosen, count)
    are_booleans = all(isinstance(item, bool | np.bool_) for item in items)
    are_zeros_and_ones = len(items) == count > 2 and set(items) <= {0, 1}
    if items and (are_booleans or are_zeros_and_ones):
        if len(items) != count:
            raise InputError(
                f"A mask of {what}s needs {counted(count, 'entry', 'entries')}, not {len(items)}."
            )
        return np.flatnonzero(np.array(items)).tolist()
    position_of: dict[int | str, int] = {i: i for i in range(count)}
    position_of |= {name: i for i, name in enumerate(names)}
    if unknown := [item for item in items if item not in position_of]:
        suggestion = did_you_mean(unknown[0], names) if isinstance(unknown[0], str) else ""
        raise InputError(
            f"Cannot find {what} {format_names(unknown)}: there are {count}, from 0.{suggestion}"
        )
    return [position_of[item] for item in items]


def _as_list(chosen: Chosen, count: int) -> list[Any]:
    if chosen is None:
        return []
    if isinstance(chosen, slice):
        return list(range(count)[chosen])
    if hasattr(chosen, "ndim"):
        return np.asarray(chosen).ravel().tolist()
    return [chosen] if isinstance(chosen, str | int) else list(chosen)
