"""What was asked of an explainer, and the explanations that it gave."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self, overload

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.cohort import Cohort, Simulation
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError
from counterbold.explain.targets import Frozen
from counterbold.store import RecordCache


@dataclass(frozen=True)
class EditRequest:
    """All that `explain` was asked beside the scans. `Explainer.explain_again` repeats it."""

    targets: Mapping[str, object] = field(default_factory=dict)  # by scan; None for the runner-up
    frozen: Frozen | None = None  # of an image, its pixels
    tolerance: float | None = None
    fewest_regions: bool = False
    fewest_connections: bool = False
    hold: tuple[str, ...] = ()  # columns of the participants table
    alternatives: int = 0  # at most so many, beside the best explanation

    @classmethod
    def of_questions(cls, arguments: Mapping[str, Any]) -> "EditRequest":
        """Take the questions from among the arguments of `explain`, without any targets."""
        return cls(
            fewest_regions=arguments.get("fewest_regions", False),
            fewest_connections=arguments.get("fewest_connections", False),
            hold=tuple(arguments.get("hold", ())),
            alternatives=arguments.get("alternatives", 0),
        )

    def require_possible(self, cohort: Cohort) -> None:
        """Refuse questions that do not go together, or that these scans cannot answer."""
        if not isinstance(self.alternatives, Integral) or self.alternatives < 0:
            raise InputError(f"alternatives is a count, such as 3, not {self.alternatives!r}.")
        if not self.fewest_connections:
            return
        if self.fewest_regions or self.alternatives:
            other = "fewest_regions" if self.fewest_regions else "alternatives"
            raise InputError(f"Ask for fewest_connections or for {other}, and not both.")
        if self.hold:
            raise InputError(
                "Holding a variable adjusts every connection that marks it, so ask for "
                "fewest_connections or for hold, and not both. Regions can be frozen instead."
            )
        if cohort and not cohort.scan_kind.has_connections:
            raise InputError(
                f"fewest_connections needs series or matrices, and these scans are "
                f"{cohort.scan_kind.noun}. Use fewest_regions."
            )


@dataclass(frozen=True, repr=False)
class Explanations(Sequence[Explanation]):
    """A sequence of explanations, with the scans and the request that they answer."""

    explanations: Sequence[Explanation]
    regions: Sequence[str]
    files: Sequence[Path] = ()  # where they are stored, if they are
    source_regions: Sequence[str] = ()  # of the maps, if they were drawn as images
    anatomy: Anatomy = field(default_factory=Anatomy)  # of those maps, or else of the regions
    cohort: Cohort | None = None  # the explained scans, unless read from a study's folder
    request: EditRequest = field(default_factory=EditRequest)
    tested_with: Mapping[str, Any] = field(default_factory=dict)  # a study's options of `summarize`
    simulation: Simulation | None = None  # the cohort's mark, if it was simulated
    checks: RecordCache = field(default_factory=RecordCache, init=False)  # nulls and controls

    def __post_init__(self) -> None:
        names = self.source_regions or self.regions
        vars(self)["anatomy"] = self.anatomy.with_names(names)
        for explanation in self.explanations:
            explanation.place_in(self.anatomy, names)

    @property
    def frozen(self) -> Frozen | None:
        return self.request.frozen

    @property
    def tolerance(self) -> float | None:
        return self.request.tolerance

    def with_anatomy(self, anatomy: Anatomy) -> Self:
        """Give a copy whose regions are named by this anatomy. It shares the arrays and checks."""
        explanations = [copy(explanation) for explanation in self]
        for explanation in explanations:
            vars(explanation)["alternatives"] = list(map(copy, explanation.alternatives))
        result = replace(self, explanations=explanations, anatomy=anatomy)
        vars(result)["checks"] = self.checks
        return result

    def in_source(self) -> Self:
        """Give the result on the maps that the images were drawn from, if they were."""
        if not self.source_regions:
            return self
        explanations = [e.in_source() for e in self]
        return replace(
            self, explanations=explanations, regions=self.source_regions, source_regions=()
        )

    def __len__(self) -> int:
        return len(self.explanations)

    @overload
    def __getitem__(self, index: int) -> Explanation: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> "Explanation | Self":
        if isinstance(index, slice):
            return replace(self, explanations=self.explanations[index], files=self.files[index])
        return self.explanations[index]
