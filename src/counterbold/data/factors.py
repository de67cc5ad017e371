"""What an edit did to each factor of a scan, as plain data and in words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.places import has_anatomy, listed_labels, places_in_words
from counterbold.errors import counted

OTHER = "other"  # evidence that no family describes; its regions differ from scan to scan
PHRASES = {  # by family of features; the regions follow
    "connections": "coupling among",
    "lags": "lead and lag among",
    "bands": "band power in",
    "dynamics": "coupling that comes and goes among",
    "peaks": "peaks of activity in",
    "pattern": "the pattern of activity in",
    "activation": "activation in",
    OTHER: "the model's response to other evidence in",
}
NAMED_REGIONS = 8  # in a description without anatomy
NAMED_AREAS = 3  # in one with anatomy
NO_ANATOMY = Anatomy()
WORDS = ("description", "feature", "regions", "is_group")
NUMBERS = (
    "value",
    "typical",
    "spread",
    "typical_low",
    "typical_high",
    "after",
    "share",
    "share_low",
    "share_high",
    "personal",
    "repeats",
    "stability",
)


@dataclass(frozen=True, kw_only=True)
class FactorChange:
    """One factor in one scan: a few regions and one kind of feature that vary together."""

    number: int  # its position among the factors of the fit
    feature: str  # the name of its family, such as "connections"
    regions: tuple[int, ...]  # positions, the most involved first
    is_group: bool  # whether it is the one direction that stands for diffuse evidence
    value: float  # in the original
    typical: float  # in the target class
    spread: float | None = None  # the standard deviation around `typical`
    typical_low: float | None = None  # an interval over resampled training people
    typical_high: float | None = None
    after: float  # in the counterfactual
    share: float  # in the model's change of mind
    share_low: float | None = None
    share_high: float | None = None
    personal: float | None = (
        None  # the share of its change that is this person's, and not the group's
    )
    repeats: float | None = None  # the reliability of `value` between halves of a scan
    stability: float | None = None  # the share of resamples in which the factor is found again
    is_changed: bool
    detail: str = ""  # of the feature, such as a band's frequencies

    @property
    def change(self) -> str:
        """Which way the edit moved it: "rises" or "falls"."""
        return "rises" if self.after > self.value else "falls"

    def in_words(self, names: Sequence[str], anatomy: Anatomy | None) -> dict[str, Any]:
        """Give the columns `WORDS`. Without names, regions are numbered from 1."""
        regions = tuple(names[i] if len(names) else str(i + 1) for i in self.regions)
        anatomy = anatomy or NO_ANATOMY
        phrase = phrase_for(self.feature, is_pair=len(regions) == 2 and not self.is_group)
        unnamed = "each person's own regions" if self.feature == OTHER else "many regions"
        if self.is_group:  # its value is a score towards the target, and rises whatever they do
            description = f"likeness to the target in {phrase} many regions"
            if regions:
                description += f" (led by {_leaders(regions, anatomy)})"
        else:
            description = f"{phrase} {_listed(regions, anatomy) if regions else unnamed}"
        if self.detail:
            description += f" ({self.detail})"
        return dict(zip(WORDS, (description, self.feature, regions, self.is_group), strict=True))

    def in_numbers(self) -> dict[str, float | None]:
        """Give the columns `NUMBERS`."""
        return {name: getattr(self, name) for name in NUMBERS}


def phrase_for(feature: str, is_pair: bool = False) -> str:
    """Put a family of features into words that regions can follow, or exactly two of them."""
    phrase = PHRASES.get(feature, f"the {feature} of")
    return phrase.replace("among", "between") if is_pair else phrase


def factor_table(
    changes: Iterable[FactorChange], names: Sequence[str], anatomy: Anatomy | None
) -> pd.DataFrame:
    """Tabulate the factors that one edit changed, the largest share first."""
    rows = factor_rows(changes, names, anatomy)
    table = pd.DataFrame(rows, columns=["factor", *WORDS, "change", *NUMBERS])
    return table.astype({"factor": int, "is_group": bool} | dict.fromkeys(NUMBERS, float))


def factor_rows(
    changes: Iterable[FactorChange], names: Sequence[str], anatomy: Anatomy | None
) -> list[dict[str, Any]]:
    """Give the rows of `factor_table`."""
    changed = sorted((c for c in changes if c.is_changed), key=lambda c: -c.share)
    return [
        {"factor": c.number, **c.in_words(names, anatomy), "change": c.change, **c.in_numbers()}
        for c in changed
    ]


def _leaders(regions: Sequence[str], anatomy: Anatomy) -> str:
    if has_anatomy(regions, anatomy):
        return places_in_words(regions, anatomy, NAMED_AREAS, count_others=False)
    return listed_labels(regions, anatomy, NAMED_REGIONS)


def _listed(regions: Sequence[str], anatomy: Anatomy) -> str:
    """Such as "A, B and C", "regions 3, 4 and 7", or "5 regions of both thalami and ..."."""
    if not has_anatomy(regions, anatomy):
        return listed_labels(regions, anatomy, NAMED_REGIONS)
    if len(regions) <= NAMED_AREAS:
        return listed_labels(regions, anatomy, NAMED_AREAS)
    if anatomy.is_dense:
        return places_in_words(regions, anatomy, NAMED_AREAS)
    areas = places_in_words(regions, anatomy, NAMED_AREAS, count_others=False)
    is_whole = areas == places_in_words(regions, anatomy, NAMED_AREAS)
    return f"{counted(len(regions), 'region')} {'of' if is_whole else 'led by'} {areas}"
