"""ABIDE Preprocessed (Di Martino et al. 2014; Craddock et al. 2013), through nilearn's fetcher."""

from pathlib import Path
from typing import Any

from counterbold.data.cohort import Cohort
from counterbold.io.cache import cache_folder
from counterbold.io.export import write_table
from counterbold.io.load import load


def fetch_abide(
    label: str | None = "diagnosis",
    *,
    parcellation: str = "cc200",
    people: int | None = None,
    folder: str | Path | None = None,
    **options: Any,
) -> Cohort:
    """Download C-PAC's band-passed series that passed quality checks, once, and load them.

    label: "diagnosis", "age_group" (adult from 18), "sex" or "site".
    parcellation: "cc200", "cc400", "aal", "ho", "ez", "tt" or "dosenbach160".
    folder: nilearn's data folder. Other options go to `load`.
    """
    import pandas as pd
    from nilearn.datasets import fetch_abide_pcp, get_data_dirs

    root, derivative = Path(folder or get_data_dirs()[0]), f"rois_{parcellation}"
    found = fetch_abide_pcp(
        root, people, band_pass_filtering=True, derivatives=[derivative]
    ).phenotypic
    table = {
        "participant_id": found.FILE_ID,
        "diagnosis": found.DX_GROUP.map({1: "autism", 2: "control"}),
        "age": found.AGE_AT_SCAN,
        "age_group": (found.AGE_AT_SCAN >= 18).map({True: "adult", False: "minor"}),
        "sex": found.SEX.map({1: "M", 2: "F"}),
        "site": found.SITE_ID,
    }
    participants = cache_folder(use_cache=False) / "abide_participants.tsv"
    write_table(pd.DataFrame(table), participants)
    # The fetcher's own arrays have lost the header that labels their columns.
    series = root / "ABIDE_pcp/cpac/filt_noglobal"
    files = [series / f"{name}_{derivative}.1D" for name in found.FILE_ID]
    return load(files, participants, label, **options)
