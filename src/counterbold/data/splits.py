"""Stratified choice of the groups (people, families, sites) to hold out."""

from collections import defaultdict
from collections.abc import Sequence

from counterbold.errors import InputError, some
from counterbold.store import fingerprint


def held_out_groups(
    groups: Sequence[str], labels: Sequence[str | None], share: float, seed: int
) -> set[str]:
    """A share of the groups, with each stratum in proportion, whatever the order of the scans.

    A group's stratum is the set of labels that it has. Each stratum's groups are shuffled and
    spread evenly over (0, 1), and the lowest places are held out.
    """
    if not 0 < share < 1:
        raise InputError(f"The held-out share must lie between 0 and 1, not {share}.")
    found: dict[str, set[str]] = defaultdict(set)
    for group, label in zip(groups, labels, strict=True):
        found[group].add(str(label))
    if len(found) < 2:
        raise InputError(f"Cannot split: there is only {some(found) or 'nobody'}.")
    strata = defaultdict(list)
    for group in sorted(found, key=lambda group: fingerprint(seed, share, group)):
        strata[frozenset(found[group])].append(group)
    places = {
        group: (rank + 0.5) / len(members)
        for members in strata.values()
        for rank, group in enumerate(members)
    }
    count = min(max(1, round(share * len(found))), len(found) - 1)
    return set(sorted(places, key=places.__getitem__)[:count])


def join_copies(groups: Sequence[str], contents: Sequence[str]) -> list[str]:
    """Merge the groups that hold copies of one scan, so that it cannot fall on both sides."""
    parent: dict[str, str] = {}

    def root(group: str) -> str:
        while parent.setdefault(group, group) != group:
            group = parent[group]
        return group

    holder: dict[str, str] = {}
    for group, content in zip(groups, contents, strict=True):
        first, second = sorted([root(group), root(holder.setdefault(content, group))])
        parent[second] = first
    return [root(group) for group in groups]
