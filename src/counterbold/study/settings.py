"""What a study was asked to do. Light to import, since the command line is built from it."""

from dataclasses import dataclass, field
from typing import Any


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


@dataclass(frozen=True)
class Machine:
    """May differ when a study continues."""

    device: str = "auto"
    precision: str = "auto"
