"""What a study was asked to do. Light to import, since the command line is built from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

JOBS = ".jobs"  # in a study's folder


@dataclass(frozen=True)
class Settings:
    source: dict[str, Any]  # the arguments of `load`
    classifier: str = "auto"  # a built-in's name, a file or module:factory
    method: str = "anchored"
    test: float = 0.2
    folds: int | None = None
    split: str | None = None  # a column of the participants table
    drawing: dict[str, Any] = field(default_factory=dict)  # the arguments of `flatten`
    model: dict[str, Any] = field(
        default_factory=dict
    )  # a user's: weights, classes, layout, window
    training: dict[str, Any] = field(default_factory=dict)  # preset, seed, minutes, max_steps
    options: dict[str, Any] = field(default_factory=dict)  # of the explainer
    asked: dict[str, Any] = field(default_factory=dict)  # the arguments of `explain`

    @property
    def has_model_per_fold(self) -> bool:
        return "{fold}" in self.classifier + self.model.get("weights", "")


@dataclass(frozen=True)
class Checks:
    """May be added to when a study continues. None keeps what was asked for last."""

    controls: str = "cheap"
    null: str | None = None
    permutations: int | None = None
    contrast: dict[str, float] | None = None
    adjust: list[str] | None = None


@dataclass(frozen=True)
class Machine:
    """May differ when a study continues."""

    device: str = "auto"
    precision: str = "auto"


@dataclass(frozen=True)
class Computing:
    machine: Machine
    jobs: dict[str, Any]  # the arguments of `jobs`

    @contextmanager
    def at(self, out: Path) -> Iterator[Machine]:
        """Hold the folder, and spread the work."""
        from counterbold.runtime.jobs import jobs
        from counterbold.study.folder import locked

        with jobs(**self.jobs, folder=out / JOBS), locked(out):
            yield self.machine
