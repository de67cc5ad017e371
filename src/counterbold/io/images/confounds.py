"""fMRIPrep's images are not denoised: regress its confounds out, and censor frames."""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np

from counterbold.data.kinds.series import Series
from counterbold.errors import InputError
from counterbold.io.names.bids import BOLD, ending, stem
from counterbold.io.tables.table import column_key
from counterbold.io.tables.text import find_separator, number, read_lines, split

HEADER_LINES = 8  # within which a table's header stands
STRATEGIES = ("scrubbing", "simple", "compcor", "none")


def confound_files(image: Path) -> list[Path]:
    """The tables and their sidecars that lie beside an image, whichever space it is in."""
    run = re.sub(
        r"_(space|res|den|hemi|cohort|echo|part|desc)-[^_]+|(?i:_bold)\..*", "", image.name
    )
    names = (
        f"{run}_desc-confounds_{suffix}.{form}"
        for suffix in ("timeseries", "regressors")
        for form in ("tsv", "json")
    )
    return [path for name in names if (path := image.with_name(name)).exists()]


def without_hash(column: str) -> str:
    """XCP-D's multiverse layout marks every column with the hash of its settings."""
    return re.sub(r"_hash-[^_]+$", "", column)


def mean_displacement(tables: list[Path]) -> float | None:
    """The mean framewise displacement in the first of a pipeline's tables, if it has one."""
    with suppress(ValueError, IndexError, InputError):
        lines = read_lines(tables[0])
        separator = find_separator(lines)
        for place, (_, line) in enumerate(lines[:HEADER_LINES]):
            names = [column_key(without_hash(name)) for name in split(line, separator)]
            if "framewisedisplacement" in names:
                column = names.index("framewisedisplacement")
                values = (number(split(row, separator)[column]) for _, row in lines[place + 1 :])
                return fmean(value for value in values if value is not None and value >= 0)
    return None


def denoise(values: np.ndarray, files: tuple[Path, ...], strategy: str) -> np.ndarray:
    """(frames, regions) without the confounds, and NaN in the censored frames."""
    image = files[0]
    if strategy == "none" or not BOLD.search(image.name):
        return values
    if not confound_files(image):
        if "desc-preproc" in image.name:
            raise InputError("it has no confounds file; to use it as it is, give --confounds none")
        return values
    if "desc-" in image.name and "desc-preproc" not in image.name:
        return values  # another tool's product, which may be denoised already

    from nilearn.interfaces.fmriprep import load_confounds_strategy
    from nilearn.signal import clean

    given = [str(file) for file in files] if ending(image).endswith(".gii") else str(image)
    if ending(image) == ".nii":  # nilearn reads only the name, and takes no other ending
        given = str(image.with_name(f"{stem(image)}.nii.gz"))
    with warnings.catch_warnings(action="ignore"):
        confounds, kept = load_confounds_strategy(given, strategy)
    if len(confounds) != len(values):
        raise InputError(f"it has {len(values)} frames, and its confounds {len(confounds)} rows")
    kept = np.arange(len(values)) if kept is None else kept
    values = Series().without_placeholders(values)  # regression would hide them
    kept = kept[np.isfinite(values[kept]).any(1)]
    if len(kept) <= confounds.shape[1] + 1:
        raise InputError(
            f"censoring leaves {len(kept)} of its {len(values)} frames, too few for "
            f"{confounds.shape[1]} confounds"
        )
    # Regression would turn a constant region into rounding noise.
    present = np.isfinite(values[kept]).all(0) & (np.ptp(values[kept], axis=0) > 0)
    cleaned = np.full(values.shape, np.nan)
    cleaned[np.ix_(kept, present)] = clean(
        np.nan_to_num(values[:, present]),
        confounds=confounds,
        sample_mask=kept,
        detrend=False,
        standardize=None,
        filter=False,
    )
    return cleaned
