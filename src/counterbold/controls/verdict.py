"""What a control says."""

from dataclasses import dataclass, replace

import pandas as pd

from counterbold.errors import InputError
from counterbold.store import Record


class NotApplicable(InputError):
    """A control does not suit this study. The reason names nobody, and quotes no other error."""


@dataclass(frozen=True)
class Verdict:
    outcome: str  # passed, failed, inconclusive or not_run
    sentence: str
    value: float | None = None  # the figure that decided it
    details: pd.DataFrame | None = None
    null_key: str | None = None  # of the contrast and the permutations, if it depends on them
    quotes_error: bool = False  # whose text may name a person or a file
    is_outdated: bool = False  # stored in format 1, when the rules were more lenient

    @classmethod
    def of(
        cls, passed: bool | None, sentence: str, value: float, details: pd.DataFrame | None = None
    ) -> "Verdict":
        outcome = "inconclusive" if passed is None else "passed" if passed else "failed"
        return cls(outcome, sentence, float(value), details)

    @classmethod
    def of_error(cls, error: InputError) -> "Verdict":
        return cls("not_run", str(error), quotes_error=not isinstance(error, NotApplicable))

    def doubted(self, reason: str) -> "Verdict":
        """With the reason added to its sentence, and no longer passed."""
        outcome = "inconclusive" if self.outcome == "passed" else self.outcome
        return replace(self, outcome=outcome, sentence=f"{self.sentence[:-1]}; {reason}.")

    def assuming(self, assumption: str) -> "Verdict":
        return replace(self, sentence=f"{self.sentence[:-1]}; this assumes that {assumption}.")

    def for_sharing(self) -> "Verdict":
        if not self.quotes_error:
            return self
        return replace(self, sentence="It could not be run; the full report says why.")

    def to_record(self) -> Record:
        details = None if self.details is None else self.details.to_dict("list")
        return Record(vars(self) | {"details": details})

    @classmethod
    def from_record(cls, record: Record) -> "Verdict":
        stored = dict(record.settings)
        stored["details"] = stored["details"] and pd.DataFrame(stored["details"])
        if record.version == 1:
            stored |= {"is_outdated": True, "quotes_error": stored["outcome"] == "not_run"}
        return cls(**stored)
