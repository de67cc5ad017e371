"""The scans that the command `compare` runs on: read from files, or given a known cause."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, format_names, require_choice
from counterbold.io.load import load
from counterbold.simulation.causes import DESIGNS
from counterbold.simulation.studies import simulate
from counterbold.simulation.truth import Truth
from counterbold.study.reading import read_cohort, require_labels
from counterbold.study.settings import Settings

PEOPLE, REGIONS = 500, 32  # of a simulated cohort


def scans_to_compare(
    source: dict[str, Any],
    classifier: str | None,
    atlases: Sequence[str],
    cause: str | None,
    seed: int,
) -> tuple[Cohort | dict[str, Cohort], Truth | None]:
    """Give a cohort, or one for each atlas, and the truth of any cause. source: for `load`."""
    if cause is not None:
        if atlases:
            raise InputError("A --cause lies in the regions of one atlas; leave out --each-atlas.")
        return _with_cause(source, cause, seed)
    if "data" not in source:
        raise InputError("Give the scans to compare the methods on, or a --cause to simulate.")
    require_labels(source)

    def read(**changes: Any) -> Cohort:
        return read_cohort(Settings(source | changes, classifier or "cnn"))

    if not atlases:
        return read(), None
    shared = source.get("atlas", ())
    by_name = {Path(atlas).name: read(atlas=[atlas, *shared]) for atlas in dict.fromkeys(atlases)}
    return by_name, None


def _with_cause(source: dict[str, Any], cause: str, seed: int) -> tuple[Cohort, Truth]:
    require_choice("cause", cause, DESIGNS)
    if "data" in source:
        return simulate(cause, base=load(**source), seed=seed)
    if unused := sorted(source.keys() - {"kind", "cache"}):
        options = format_names([f"--{name}" for name in unused])
        raise InputError(f"There are no scans to read with {options}; give their folder too.")
    return simulate(cause, people=PEOPLE, regions=REGIONS, kind=source.get("kind"), seed=seed)
