"""The options of a study. The command line is built from them, so they import nothing heavy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from counterbold.study.layout import JOBS

CATEGORICAL = "categorical"
CONTINUOUS = "continuous"
LABEL_TYPES = (CATEGORICAL, CONTINUOUS)


@dataclass(frozen=True)
class Settings:
    """What a study reads, trains and explains. They are stored in its folder."""

    source: dict[str, Any]  # the arguments of `load`
    classifier: str = "auto"  # a built-in's name, a file or module:factory
    method: str = "anchored"
    test: float = 0.2  # the share of the people to hold out
    folds: int | None = None
    split: str | None = None  # a column of the participants table
    flatten_args: dict[str, Any] = field(default_factory=dict)  # the arguments of `flatten`
    model: dict[str, Any] = field(default_factory=dict)  # weights, and how to wrap a user's model
    training: dict[str, Any] = field(default_factory=dict)  # preset, seed, minutes, max_steps
    options: dict[str, Any] = field(default_factory=dict)  # of the explainer
    explain_args: dict[str, Any] = field(default_factory=dict)  # the arguments of `explain`
    label_type: str | None = None  # CATEGORICAL or CONTINUOUS; None until the labels are read

    @property
    def has_model_per_fold(self) -> bool:
        """Whether the user gave a pattern of files, with one model for each fold."""
        return "{fold}" in self.classifier + self.model.get("weights", "")

    @property
    def is_regression(self) -> bool:
        """Whether the model predicts a number, and not a class."""
        return self.label_type == CONTINUOUS

    @property
    def seed(self) -> int:
        return self.training.get("seed", 0)


@dataclass(frozen=True)
class Checks:
    """The controls and the permutation test to run. None keeps the study's last choice."""

    controls: str = "cheap"
    null: str | None = None
    permutations: int | None = None
    contrast: dict[str, float] | None = None
    adjust: list[str] | None = None


@dataclass(frozen=True)
class Machine:
    """Where the models run. This may differ when a study continues."""

    device: str = "auto"
    precision: str = "auto"


@dataclass(frozen=True)
class Computing:
    """The machine, and how the work is spread over jobs."""

    machine: Machine
    jobs: dict[str, Any]  # the arguments of `jobs`

    @contextmanager
    def at(self, out: Path) -> Iterator[Machine]:
        """Lock the folder `out`, and spread the work inside this context over the jobs."""
        from counterbold.runtime.jobs import jobs
        from counterbold.study.locking import locked

        with jobs(**self.jobs, folder=out / JOBS), locked(out):
            yield self.machine
