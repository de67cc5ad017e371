"""Saying why scans did not flip, if their frozen regions leave no room for an edit."""

from collections.abc import Iterable

import numpy as np
import torch

from counterbold.data.explanation import Explanation
from counterbold.runtime.progress import say


def note_lack_of_room(explanations: Iterable[Explanation], frozen_regions: np.ndarray) -> None:
    """Look at the first scan that did not flip. frozen_regions: a (regions,) mask."""
    stuck = next((e for e in explanations if e.status == "not_flipped"), None)
    if stuck is None or not stuck.kind.has_bounds:
        return
    free = stuck.kind.elements_of(~frozen_regions & ~stuck.missing)
    original = torch.tensor(stuck.before.encoded)[None]
    if stuck.kind.constraint(original, torch.tensor(free)[None, None], False).is_rigid():
        say(
            f"{stuck.scan} did not flip. Its frozen regions all but determine the other "
            "connections, as happens when they outnumber a scan's independent frames, so a valid "
            "matrix can hardly change. Freeze fewer regions, or explain the series with input=."
        )
