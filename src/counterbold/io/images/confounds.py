"""Denoising fMRIPrep's images: regressing out their confounds, and censoring frames."""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from counterbold.data.kinds.series import Series
from counterbold.errors import InputError, counted
from counterbold.io.names.bids import BOLD, ending, stem
from counterbold.io.tables.table import column_key
from counterbold.io.tables.text import find_separator, number, read_lines, split

MAX_HEADER_LINES = 8  # how far down a table's header is looked for
# What an image's name has beyond the name of its run.
NOT_OF_THE_RUN = r"_(space|res|den|hemi|cohort|echo|part|desc)-[^_]+|(?i:_bold)\..*"
STRATEGIES = ("scrubbing", "simple", "compcor", "none")


def confound_files(image: Path) -> list[Path]:
    """Find the confound tables and their sidecars beside an image, whichever space it is in."""
    run = re.sub(NOT_OF_THE_RUN, "", image.name)
    paths = [
        image.with_name(f"{run}_desc-confounds_{suffix}.{extension}")
        for suffix in ("timeseries", "regressors")
        for extension in ("tsv", "json")
    ]
    return [path for path in paths if path.exists()]


def without_hash(column: str) -> str:
    """Remove the hash of settings that XCP-D's multiverse layout adds to a column's name."""
    return re.sub(r"_hash-[^_]+$", "", column)


def mean_displacement(tables: list[Path]) -> float | None:
    """Return the mean framewise displacement in the first of these tables, if it has one."""
    with suppress(ValueError, IndexError, InputError):
        lines = read_lines(tables[0])
        separator = find_separator(lines)
        for index, (_, line) in enumerate(lines[:MAX_HEADER_LINES]):
            names = [column_key(without_hash(name)) for name in split(line, separator)]
            if "framewisedisplacement" in names:
                column = names.index("framewisedisplacement")
                values = (number(split(row, separator)[column]) for _, row in lines[index + 1 :])
                return fmean(value for value in values if value is not None and value >= 0)
    return None


def denoise(values: np.ndarray, files: tuple[Path, ...], strategy: str) -> np.ndarray:
    """Regress the confounds out of the (frames, regions) values that were read from `files`.

    `strategy` is one of nilearn's. Censored frames become NaN. An image that is not fMRIPrep's
    is returned as it is.
    """
    if strategy == "none" or not _needs_denoising(files[0]):
        return values
    from nilearn.signal import clean

    confounds, frames = _load_confounds(files, strategy)
    if len(confounds) != len(values):
        raise InputError(
            f"it has {counted(len(values), 'frame')}, and its confounds "
            f"{counted(len(confounds), 'row')}"
        )
    values = Series().without_placeholders(values)  # regression would hide them
    frames = frames[np.isfinite(values[frames]).any(1)]
    if len(frames) <= confounds.shape[1] + 1:
        raise InputError(
            f"censoring leaves {len(frames)} of its {counted(len(values), 'frame')}, too few for "
            f"{counted(confounds.shape[1], 'confound')}"
        )
    # Regression would turn a constant region into rounding noise.
    has_signal = np.isfinite(values[frames]).all(0) & (np.ptp(values[frames], axis=0) > 0)
    denoised = np.full(values.shape, np.nan)
    denoised[np.ix_(frames, has_signal)] = clean(
        np.nan_to_num(values[:, has_signal]),
        confounds=confounds,
        sample_mask=frames,
        detrend=False,
        standardize=None,
        filter=False,
    )
    return denoised


def _needs_denoising(image: Path) -> bool:
    if not BOLD.search(image.name):
        return False
    has_confounds = bool(confound_files(image))
    if "desc-preproc" in image.name:
        if not has_confounds:
            raise InputError("it has no confounds file; to use it as it is, give --confounds none")
        return True
    # Any other description marks another tool's product, which may be denoised already.
    return has_confounds and "desc-" not in image.name


def _load_confounds(files: tuple[Path, ...], strategy: str) -> tuple[Any, np.ndarray]:
    """Return the (frames, confounds) data frame, and the indices of the uncensored frames."""
    from nilearn.interfaces.fmriprep import load_confounds_strategy

    image = files[0]
    names: str | list[str] = str(image)
    if ending(image).endswith(".gii"):
        names = [str(file) for file in files]
    elif ending(image) == ".nii":  # nilearn reads only the name, and takes no other ending
        names = str(image.with_name(f"{stem(image)}.nii.gz"))
    with warnings.catch_warnings(action="ignore"):
        confounds, frames = load_confounds_strategy(names, strategy)
    return confounds, np.arange(len(confounds)) if frames is None else frames
