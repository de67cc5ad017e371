"""Downloading ABIDE Preprocessed (Di Martino et al. 2014; Craddock et al. 2013) with nilearn."""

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
    """Download ABIDE I's region series, unless they are there already, and load them.

    These are the C-PAC pipeline's band-passed series, without global signal regression, of the
    people who passed ABIDE's quality checks.

    Args:
        label: The class of each scan: "diagnosis", "age_group" (adult from 18), "sex" or "site".
        parcellation: "cc200", "cc400", "aal", "ho", "ez", "tt" or "dosenbach160".
        people: How many people to fetch. None fetches all.
        folder: Where to keep the download, in place of nilearn's data folder. When all people are
            fetched, it also gets a participants.tsv for the command line.
        **options: Passed on to `load`, such as `atlas=`.

    Returns:
        A cohort with one scan of (frames, regions) for each person.

    Examples:
        >>> cohort = cb.fetch_abide("age_group", folder="abide")  # doctest: +SKIP
    """
    import pandas as pd
    from nilearn.datasets import fetch_abide_pcp, get_data_dirs

    root = Path(folder or get_data_dirs()[0])
    derivative = f"rois_{parcellation}"
    download = fetch_abide_pcp(root, people, band_pass_filtering=True, derivatives=[derivative])
    phenotypes = download.phenotypic
    table = {
        "participant_id": phenotypes.FILE_ID,
        "diagnosis": phenotypes.DX_GROUP.map({1: "autism", 2: "control"}),
        "age": phenotypes.AGE_AT_SCAN,
        "age_group": (phenotypes.AGE_AT_SCAN >= 18).map({True: "adult", False: "minor"}),
        "sex": phenotypes.SEX.map({1: "M", 2: "F"}),
        "site": phenotypes.SITE_ID,
    }
    participants = pd.DataFrame(table | {"mean_fd": phenotypes.get("func_mean_fd")})
    if not (root / "participants.tsv").exists() and folder and people is None:
        with suppress(OSError):  # a shared copy may be read-only
            write_table(participants, root / "participants.tsv")
    # The fetcher's own arrays have lost the header that labels their columns.
    series_folder = root / "ABIDE_pcp/cpac/filt_noglobal"
    files = [series_folder / f"{name}_{derivative}.1D" for name in phenotypes.FILE_ID]
    return load(files, participants, label, **options)
