"""ABIDE Preprocessed (Di Martino et al. 2014; Craddock et al. 2013), through nilearn's fetcher."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from counterbold.data.cohort import Cohort
from counterbold.io.load import load
from counterbold.io.writing.export import write_table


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
    folder: in place of nilearn's; it also gets a participants.tsv. Other options go to `load`.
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
    participants = pd.DataFrame(table | {"mean_fd": found.get("func_mean_fd")})
    if not (root / "participants.tsv").exists() and folder and people is None:
        with suppress(OSError):  # a shared copy may be read-only
            write_table(participants, root / "participants.tsv")
    # The fetcher's own arrays have lost the header that labels their columns.
    series = root / "ABIDE_pcp/cpac/filt_noglobal"
    files = [series / f"{name}_{derivative}.1D" for name in found.FILE_ID]
    return load(files, participants, label, **options)
