"""Explanations, and the explainer that made them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.explain.targets import Frozen
from counterbold.store import RecordCache

if TYPE_CHECKING:
    from counterbold.explain.explainer import Explainer


@dataclass(frozen=True)
class EditRequest:
    """All that `explain` was asked beside the scans. `Explainer.answer` repeats it."""

    targets: Mapping[str, object] = field(default_factory=dict)  # by scan; None for the runner-up
    frozen: Frozen | None = None  # of an image, its pixels
    tolerance: float | None = None
    fewest_regions: bool = False


@dataclass(frozen=True, repr=False)
class Result(Sequence[Explanation]):
    """A sequence of explanations, which `evaluate`, `summarize`, `challenge` and `report` take.

    Example:
        >>> train, test = cb.simulate(people=40, regions=10, frames=64)[0].split()
        >>> cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
        Result(8 explanations by anchored, 8 flipped)
    """

    explanations: Sequence[Explanation]
    explainer: "Explainer"
    regions: Sequence[str]
    files: Sequence[Path] = ()  # where they are stored, if they are
    source_regions: Sequence[str] = ()  # of the maps, if they were drawn as images
    anatomy: Anatomy = field(default_factory=Anatomy)  # of those maps, or else of the regions
    cohort: Cohort | None = None  # the explained scans, unless read from a study's folder
    request: EditRequest = field(default_factory=EditRequest)
    tested_with: Mapping[str, Any] = field(default_factory=dict)  # a study's options of `summarize`
    checks: RecordCache = field(default_factory=RecordCache, init=False)  # nulls and controls

    @property
    def frozen(self) -> Frozen | None:
        return self.request.frozen

    @property
    def tolerance(self) -> float | None:
        return self.request.tolerance

    def in_source(self) -> "Result":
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
    def __getitem__(self, index: slice) -> "Result": ...
    def __getitem__(self, index: int | slice) -> "Explanation | Result":
        if isinstance(index, slice):
            return replace(self, explanations=self.explanations[index], files=self.files[index])
        return self.explanations[index]

    def __repr__(self) -> str:
        flipped = sum(explanation.status == "flipped" for explanation in self)
        return f"Result({len(self)} explanations by {self.explainer.name}, {flipped} flipped)"
