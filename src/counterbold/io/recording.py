"""What a reader found in a file, before it is oriented, labelled and cleaned."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Recording:
    path: Path
    name: str
    values: np.ndarray  # two axes, as stored
    columns: list[str] | None = None
    rows: list[str] | None = None
    layout: str | None = None  # if the format fixes it
