"""Reading ABIDE, ten times as much, and a full-size image beside nilearn's masker.

python -m benchmarks.reading
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn.maskers import NiftiLabelsMasker

import counterbold as cb
from benchmarks.support.timing import DATA, PROGRAM, Verdicts, require_data, sized, timed

REPEATS = sized(3, 1)


def process_seconds(*command):
    """Time a command from the start of its process to its end."""
    return timed(lambda: subprocess.run(command, check=True, capture_output=True))[1]


def load_seconds(folder):
    """Time `load`, with the start of Python and the imports."""
    return process_seconds(
        sys.executable, "-c", f"import counterbold; counterbold.load({str(folder)!r})"
    )


def check_tables(verdicts, scratch):
    """Time reading ABIDE and ten links to each of its files, with and without the cache."""
    abide = DATA.resolve() / "abide/timeseries"
    tenfold = scratch / "tenfold"
    tenfold.mkdir()
    for copy in range(10):
        for number, file in enumerate(sorted(abide.iterdir())):
            (tenfold / f"sub-{copy}{number:04}_rois_cc200.1D.gz").symlink_to(file)
    first = load_seconds(abide)
    again = min(load_seconds(abide) for _ in range(REPEATS))
    verdicts.check("713 files (s)", first, 5)
    inspect = process_seconds(*PROGRAM, "inspect", abide)
    verdicts.check("713 files, cached (s)", again, 1, note=f"inspect: {inspect:.2f} s")
    for name, base, runs in (("7,130 files", first, 1), ("7,130 files, cached", again, REPEATS)):
        took = min(load_seconds(tenfold) for _ in range(runs))
        verdicts.check(f"{name} ÷ 713", took / base, 10, note=f"{took:.1f} s")


def check_image(verdicts, scratch):
    """Extract regions from an image of noise, and compare with nilearn's masker."""
    atlas = next(DATA.glob("atlases/schaefer/atlas-Schaefer4007_space-MNI152NLin2009*.nii.gz"))
    grid = nib.load(next(DATA.glob("atlases/schaefer/*2mm.nii.gz")))  # another: 91 × 109 × 91
    bold = scratch / "bold.nii"
    noise = np.random.default_rng(0).standard_normal((200, *grid.shape[::-1]), np.float32)
    nib.Nifti1Image(noise.T, grid.affine).to_filename(bold)
    ours, our_seconds = timed(lambda: cb.load(bold, atlas=atlas, standardize=False)[0].array)
    masker = NiftiLabelsMasker(atlas, standardize=None, reports=False)
    theirs, their_seconds = timed(lambda: masker.fit_transform(bold))
    verdicts.check("Largest difference from nilearn's masker", np.abs(ours - theirs).max(), 1e-5)
    verdicts.check("200 frames at 2 mm (s)", our_seconds, their_seconds, note="nilearn's masker")


def main():
    require_data()
    verdicts = Verdicts()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["COUNTERBOLD_CACHE"] = str(Path(scratch, "cache"))
        check_tables(verdicts, Path(scratch))
        check_image(verdicts, Path(scratch))
    verdicts.exit()


if __name__ == "__main__":
    main()
