"""Numbering and describing the subtypes that were found."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.explanation import Explanation
from counterbold.stats.factors import CohortFactors, FactorNumbers
from counterbold.stats.subtypes.search import Subtypes

Direction = tuple[str, str]
Directions = Mapping[Direction, Sequence[Explanation]]  # the flipped explanations
FindSubtypes = Callable[[], dict[Direction, Subtypes]]

PROFILE = ("subtype", "source", "target", "n_people", "description", "separation", "p", "agreement")


class Subtype(NamedTuple):
    """One subtype, with its people's explanations and the evidence for its direction's subtypes."""

    number: int  # from 1, over all directions
    direction: Direction
    explanations: list[Explanation]
    evidence: Subtypes


def each_subtype(
    directions: Directions, by_direction: Mapping[Direction, Subtypes]
) -> list[Subtype]:
    """Number the subtypes, the largest of each direction first."""
    subtypes: list[Subtype] = []
    for direction, explanations in directions.items():
        if evidence := by_direction.get(direction):
            for members in _members(explanations, evidence.labels):
                subtypes.append(Subtype(len(subtypes) + 1, direction, members, evidence))
    return subtypes


def _members(explanations: Sequence[Explanation], labels: list[int]) -> Iterator[list[Explanation]]:
    label_of = dict(zip(sorted({e.participant for e in explanations}), labels, strict=True))
    for label in np.argsort(-np.bincount(labels), kind="stable"):
        yield [e for e in explanations if label_of[e.participant] == label]


def scan_table(directions: Directions, subtypes: Sequence[Subtype]) -> pd.DataFrame:
    """Give each flipped scan's subtype, or 0 if its direction has none."""
    number_of = {e: subtype.number for subtype in subtypes for e in subtype.explanations}
    rows = [(e.scan, number_of.get(e, 0)) for flipped in directions.values() for e in flipped]
    return pd.DataFrame(rows, columns=["scan", "subtype"]).astype({"subtype": int})


def profile_table(
    subtypes: Sequence[Subtype], numbers: FactorNumbers, names: Sequence[str], anatomy: Anatomy
) -> pd.DataFrame:
    """Describe each subtype by the factors that change in most of its people."""
    rows = []
    for number, direction, explanations, evidence in subtypes:
        factors = CohortFactors.of(explanations, numbers)
        table = factors.table(names, anatomy).query("share_of_people > 0.5 and not is_group")
        description = "; ".join(table.description + " " + table.change) or "no factor of their own"
        figures = evidence.separation, evidence.p, evidence.agreement
        rows.append((number, *direction, len(set(factors.people)), description, *figures))
    return pd.DataFrame(rows, columns=PROFILE)
