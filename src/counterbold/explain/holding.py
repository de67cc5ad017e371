"""Editing while whatever marks some variables in a scan stays as it is."""

from collections.abc import Sequence
from dataclasses import dataclass

from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.explain.attempts import Editor, EditTask
from counterbold.explain.fit import FittedMethod
from counterbold.methods.space import EditSpace


@dataclass(frozen=True)
class Holding:
    """What marks the held variables, for one fold. Jobs receive it, and file names digest it."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str], fit: FittedMethod, explained: Cohort) -> "Holding":
        """Learn what marks these columns of the participants table."""
        raise NotImplementedError

    def restrict(self, space: EditSpace, scans: Sequence[Scan]) -> EditSpace:
        """Narrow the space of these scans to the edits that leave the marks as they are."""
        raise NotImplementedError

    def with_reasons(
        self, editor: Editor, tasks: Sequence[EditTask], explanations: Sequence[Explanation]
    ) -> list[Explanation]:
        """Give a `reason` to the scans of one batch whose decision needs a held variable."""
        raise NotImplementedError
