"""Stratified choice of the groups (people, families, sites) to hold out."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import TypeVar

from counterbold.data.columns.spellings import exact_number
from counterbold.errors import InputError, format_names
from counterbold.store import fingerprint

Item = TypeVar("Item")
MOST_NUMBERED_CLASSES = 10
MOST_BINS, GROUPS_PER_BIN = 10, 10  # of a continuous label


def are_continuous(labels: Sequence[object]) -> bool:
    """Whether labels are measurements such as age, and not names or codes of classes."""
    counts = Counter(exact_number(str(label)) for label in labels if label is not None)
    if None in counts or len(counts) < 3:
        return False
    if len(counts) > counts.total() / 2:
        return True
    if len(counts) <= MOST_NUMBERED_CLASSES:
        return False
    # Many conditions may be numbered too, but then they are about equally common.
    is_numbering = any(set(counts) == set(range(first, first + len(counts))) for first in (0, 1))
    is_balanced = max(counts.values()) <= 2 * min(counts.values())
    return not (is_numbering and is_balanced)


def _as_classes(groups: Sequence[str], labels: Sequence[object]) -> list[str]:
    """Give the labels as text. Continuous ones become quantile bins of each group's mean."""
    if not are_continuous(labels):
        return [str(label) for label in labels]
    values = defaultdict(list)
    for group, label in zip(groups, labels, strict=True):
        if label is not None:
            values[group].append(float(exact_number(str(label)) or 0))
    ranked = sorted(values, key=lambda group: (fmean(values[group]), fingerprint(group)))
    bins = min(MOST_BINS, math.ceil(len(ranked) / GROUPS_PER_BIN))
    bin_of = {group: rank * bins // len(ranked) for rank, group in enumerate(ranked)}
    return [str(bin_of.get(group)) for group in groups]


def held_out_groups(
    groups: Sequence[str], labels: Sequence[str | None], share: float, seed: int
) -> set[str]:
    """Choose a share of the groups, with each stratum in proportion, whatever the scans' order.

    A group's stratum is the set of labels that it has. Each stratum's groups are shuffled and
    spread evenly over (0, 1), and the lowest positions are held out.
    """
    if not 0 < share < 1:
        raise InputError(f"The held-out share must lie between 0 and 1, not {share}.")
    labels_of: dict[str, set[str]] = defaultdict(set)
    for group, label in zip(groups, _as_classes(groups, labels), strict=True):
        labels_of[group].add(label)
    if len(labels_of) < 2:
        raise InputError(f"Cannot split: there is only {format_names(labels_of) or 'nobody'}.")
    strata = defaultdict(list)
    for group in sorted(labels_of, key=lambda group: fingerprint(seed, share, group)):
        strata[frozenset(labels_of[group])].append(group)
    positions = {
        group: (rank + 0.5) / len(members)
        for members in strata.values()
        for rank, group in enumerate(members)
    }
    count = min(max(1, round(share * len(labels_of))), len(labels_of) - 1)
    return set(sorted(positions, key=positions.__getitem__)[:count])


def join_linked(groups: Sequence[str], *links: Sequence[str]) -> list[str]:
    """Merge the groups that share a value of any link, such as a family or a scan's content.

    Each link has a value for each scan; an empty one links nothing.
    """
    parent: dict[str, str] = {}

    def root(group: str) -> str:
        while parent.setdefault(group, group) != group:
            group = parent[group]
        return group

    for values in links:
        holder: dict[str, str] = {}
        for group, value in zip(groups, values, strict=True):
            if value:
                first, second = sorted([root(group), root(holder.setdefault(value, group))])
                parent[second] = first
    return [root(group) for group in groups]


def on_several_sides(groups: Sequence[str], sides: Sequence[object]) -> list[str]:
    """List the groups that a split tears apart. sides: each scan's, such as its fold."""
    sides_of = defaultdict(set)
    for group, side in zip(groups, sides, strict=True):
        sides_of[group].add(side)
    return [group for group in sides_of if len(sides_of[group]) > 1]


def fold_numbers(
    groups: Sequence[str], folds: int, labels: Sequence[object] = (), seed: int = 0
) -> list[int]:
    """Give each scan a fold, with whole groups dealt out in turn, class by class."""
    label_of = dict(zip(groups, _as_classes(groups, labels), strict=False))
    order = sorted(
        set(groups), key=lambda group: (label_of.get(group, ""), fingerprint(seed, group))
    )
    fold_of = {group: position % folds for position, group in enumerate(order)}
    return [fold_of[group] for group in groups]


def subsample(items: Sequence[Item], count: int) -> list[Item]:
    """Take at most `count` items, the same random choice each time, in their order."""
    chosen = random.Random(0).sample(range(len(items)), min(count, len(items)))
    return [items[i] for i in sorted(chosen)]


def round_robin(groups: Iterable[Iterable[Item]]) -> list[Item]:
    """Take each group's first item, then each one's second, and so on."""
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]
