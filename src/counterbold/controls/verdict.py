"""The outcome of a control, with the sentence and the figures behind it."""

from dataclasses import dataclass, replace

import pandas as pd

from counterbold.errors import InputError
from counterbold.store import Record


class NotApplicable(InputError):
    """A control does not suit this study. The reason names nobody, and quotes no other error."""


@dataclass(frozen=True)
class Verdict:
    """What one control says about a study."""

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
        """Make the verdict of a control that ran. It is inconclusive if `passed` is None."""
        if passed is None:
            return cls("inconclusive", sentence, float(value), details)
        return cls("passed" if passed else "failed", sentence, float(value), details)

    @classmethod
    def of_error(cls, error: InputError) -> "Verdict":
        """Make the verdict of a control that could not run."""
        return cls("not_run", str(error), quotes_error=not isinstance(error, NotApplicable))

    def with_doubt(self, reason: str) -> "Verdict":
        """Add the reason to the sentence, and make a pass inconclusive."""
        outcome = "inconclusive" if self.outcome == "passed" else self.outcome
        return replace(self, outcome=outcome, sentence=f"{self.sentence[:-1]}; {reason}.")

    def with_assumption(self, assumption: str) -> "Verdict":
        """Add the assumption to the sentence, and leave the outcome as it is."""
        return replace(self, sentence=f"{self.sentence[:-1]}; this assumes that {assumption}.")

    def for_sharing(self) -> "Verdict":
        """Leave out the text of an error, which may name a person or a file."""
        if not self.quotes_error:
            return self
        return replace(self, sentence="It could not be run; the full report says why.")

    def to_record(self) -> Record:
        details = None if self.details is None else self.details.to_dict("list")
        return Record(vars(self) | {"details": details})

    @classmethod
    def from_record(cls, record: Record) -> "Verdict":
        settings = dict(record.settings)
        if settings["details"]:
            settings["details"] = pd.DataFrame(settings["details"])
        if record.version == 1:
            settings |= {"is_outdated": True, "quotes_error": settings["outcome"] == "not_run"}
        return cls(**settings)


def decide(*, passes: bool, fails: bool) -> bool | None:
    """Combine two criteria into `Verdict.of`'s `passed`, which is None if neither is met."""
    if passes:
        return True
    return False if fails else None
