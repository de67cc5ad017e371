"""What a study was asked to do. Light to import, since the command line is built from it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Settings:
    source: dict[str, Any]  # the arguments of `load`
    classifier: str = "bolt"
    method: str = "dreamr"
    test: float = 0.2
    target: str | None = None
    training: dict[str, Any] = field(default_factory=dict)  # preset, seed, minutes, max_steps
    options: dict[str, Any] = field(default_factory=dict)  # of the explainer


@dataclass(frozen=True)
class Machine:
    """May differ when a study continues."""

    device: str = "auto"
    precision: str = "auto"
