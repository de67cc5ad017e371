"""The formats that hold scans, the reader of each, and the names of files that are not scans."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from counterbold.data.brain.atlas import Atlas
from counterbold.errors import InputError
from counterbold.io.arrays.delimited import convert_data_frame, read_numbers
from counterbold.io.arrays.matrix_files import read_pconn
from counterbold.io.arrays.metadata_columns import Matrix
from counterbold.io.arrays.square import match_rows_to_columns, read_square
from counterbold.io.names.bids import ending, stem
from counterbold.io.recording import FRAMES_FIRST, REGIONS_FIRST, Recording
from counterbold.io.tables.data_frames import DataFramePath
from counterbold.io.tables.text import SPREADSHEETS, all_lines

if TYPE_CHECKING:
    from nibabel.cifti2 import BrainModelAxis

ARRAYS = (".npy", ".npz", ".mat", ".h5", ".hdf5")
TABLES = (".tsv", ".csv", ".1d", ".netts", ".txt", *SPREADSHEETS)
PARCELS = (".ptseries.nii", ".pscalar.nii")
PCONN = ".pconn.nii"
VOLUMES = (".nii", ".head")
GIFTI = (".func.gii", ".shape.gii", ".time.gii", ".gii")
DENSE = (".dtseries.nii", ".dscalar.nii", *VOLUMES, *GIFTI)
FORMATS = (*ARRAYS, *TABLES, *PARCELS, PCONN, *DENSE)  # the more exact ones first
AFNI_LAYOUTS = {".1d": FRAMES_FIRST, ".netts": REGIONS_FIRST}

Files = tuple[Path, ...]  # of one scan: a file, or the two hemispheres

CONNECTIVITY = "a connectivity matrix"
OTHER_FILES = {
    r"\.json$": "a JSON sidecar",
    r"(^|_)(participants|sessions)\.|_scans\.tsv|^phenotypic": "a participants table",
    r"(^|_)events\.tsv$": "an events table; give it with --events",
    r"desc-confounds_(timeseries|regressors)\.": "a table of confounds; give its BOLD image",
    r"_outliers\.tsv": "a pipeline's table of censored frames",
    r"_(physio|stim)\.tsv\.gz$": "a recording of physiology or stimuli",
    r"^roi_orderkey": "DPABI's list of labels",
    r"_(dseg|probseg)\.|\.(dlabel\.nii|label\.gii|annot)$": "an atlas; give it with --atlas",
    r"(^|_)mask\.nii": "a mask; give it with --mask",
    r"(?<!\.p)conn\.nii(\.gz)?$": "a connectivity matrix of voxels or vertices; parcellate it",
    r"stat-coverage": "a table of coverage",
    r"_(boldref|sbref|t1w|t2w|xfm)\.|\.surf\.gii$": "an anatomical or reference file",
    r"\.brik(\.gz)?$": "half of an AFNI dataset; give its .HEAD file",
    r"^(readme|changes|license)": "a text about the data",
}
SUSPECTED_FILES = {  # read as scans only if they have the scans' regions
    r"^rp_|[_.-](motion|movement|confounds|regressors|nuisance)\.": "motion or other confounds",
    r"_(design|physio|stim|qc)\.": "a pipeline's sidecar",
    r"_(matrix|correlations)\.": CONNECTIVITY,
}
OTHER_COLUMNS = {
    "a table of confounds": {"trans_x", "rot_x"},
    "an events table": {"onset", "duration"},
}
_ANY_OTHER = re.compile("|".join(OTHER_FILES))


@dataclass(frozen=True)
class ReadOptions:
    """The options that change what is read from a file."""

    variable: str | None = None
    atlas: Atlas | None = None
    space: "BrainModelAxis | None" = None  # the elements to keep of dense data, without an atlas
    mask: Path | None = None
    confounds: str = "scrubbing"
    wants_matrices: bool = False  # rather than the series in the same file
    measure: str | None = None  # chooses among a file's matrices


def describe_non_scan(path: Path) -> str | None:
    """Say in words what a file is, if its name shows that it is not a scan."""
    name = path.name.lower()
    if not _ANY_OTHER.search(name):
        return None
    return next(what for pattern, what in OTHER_FILES.items() if re.search(pattern, name))


def describe_suspect(path: Path) -> str | None:
    """Say in words what a file may be, if its name casts doubt on its being a scan."""
    name = path.name.lower()
    return next(
        (what for pattern, what in SUSPECTED_FILES.items() if re.search(pattern, name)), None
    )


def read_scan(files: Files, options: ReadOptions) -> list[Recording]:
    """Read a file, or a pair of hemispheres, with the reader for its format.

    The libraries behind arrays and images are imported only for their own formats.
    """
    path = files[0]
    if ending(path) in TABLES:
        return [_read_table(path)]
    if ending(path) in ARRAYS:
        from counterbold.io.arrays.named import read_arrays

        return read_arrays(path, options.variable, options.wants_matrices, options.measure)
    if ending(path) == PCONN:
        return [read_pconn(path)]
    from counterbold.io.images import extraction

    if ending(path) in PARCELS:
        return [extraction.read_parcels(path)]
    return [
        extraction.read_dense(files, options.atlas, options.space, options.mask, options.confounds)
    ]


def _read_table(path: Path) -> Recording:
    if isinstance(path, DataFramePath):
        table = convert_data_frame(path)
    else:
        lines = all_lines(path)
        table = read_square(lines, ending(path) in SPREADSHEETS) or read_numbers(path, lines)
    _refuse_other_tables(table)
    table = match_rows_to_columns(table)
    return Recording(
        path=path,
        name=stem(path),
        values=table.values,
        columns=table.columns,
        rows=table.rows,
        labelled=ending(path) in AFNI_LAYOUTS,
        layout=REGIONS_FIRST if table.timed_columns else AFNI_LAYOUTS.get(ending(path)),
        removed_frames=table.skipped_rows,
        empty_rows=table.empty_rows or None,
        open_ended=table.open_ended,
        facts=table.facts,
        titles=table.titles,
        notes=table.notes,
    )


def _refuse_other_tables(table: Matrix) -> None:
    """Refuse a table whose columns show that it holds confounds, events or participants."""
    columns = set(map(str.lower, table.header or ()))
    for what, names in OTHER_COLUMNS.items():
        if names <= columns:
            raise InputError(f"it is {what}")
    facts = set(table.facts or ())
    fewest_regions = 10 if facts & {"age", "sex"} else 2
    if "sub" in facts and table.values.shape[1] < fewest_regions:
        raise InputError("it is a participants table")
