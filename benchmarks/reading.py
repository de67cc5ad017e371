"""Reading ABIDE, ten times as much, and a full-size image beside nilearn's masker.

python -m benchmarks.reading
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn.maskers import NiftiLabelsMasker

import counterbold as cb
from benchmarks.support.timing import DATA, PROGRAM, Verdicts, require_data, sized

REPEATS = sized(3, 1)


def whole_process(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def load_seconds(folder):
    """With the start of Python and the imports."""
    return whole_process(
        sys.executable, "-c", f"import counterbold; counterbold.load({str(folder)!r})"
    )


def tables(verdicts, scratch):
    abide, tenfold = DATA.resolve() / "abide/timeseries", scratch / "tenfold"
    tenfold.mkdir()
    for copy in range(10):
        for number, file in enumerate(sorted(abide.iterdir())):
            (tenfold / f"sub-{copy}{number:04}_rois_cc200.1D.gz").symlink_to(file)
    first, again = load_seconds(abide), min(load_seconds(abide) for _ in range(REPEATS))
    verdicts.check("713 files (s)", first, 5)
    inspect = whole_process(*PROGRAM, "inspect", abide)
    verdicts.check("713 files, cached (s)", again, 1, note=f"inspect: {inspect:.2f} s")
    for name, base, runs in (("7,130 files", first, 1), ("7,130 files, cached", again, REPEATS)):
        took = min(load_seconds(tenfold) for _ in range(runs))
        verdicts.check(f"{name} ÷ 713", took / base, 10, note=f"{took:.1f} s")


def image(verdicts, scratch):
    atlas = next(DATA.glob("atlases/schaefer/atlas-Schaefer4007_space-MNI152NLin2009*.nii.gz"))
    grid = nib.load(next(DATA.glob("atlases/schaefer/*2mm.nii.gz")))  # another: 91 × 109 × 91
    bold = scratch / "bold.nii"
    noise = np.random.default_rng(0).standard_normal((200, *grid.shape[::-1]), np.float32)
    nib.Nifti1Image(noise.T, grid.affine).to_filename(bold)
    started = time.perf_counter()
    ours = cb.load(bold, atlas=atlas, standardize=False)[0].array
    between = time.perf_counter()
    theirs = NiftiLabelsMasker(atlas, standardize=None, reports=False).fit_transform(bold)
    masker = time.perf_counter() - between
    verdicts.check("Largest difference from nilearn's masker", np.abs(ours - theirs).max(), 1e-5)
    verdicts.check("200 frames at 2 mm (s)", between - started, masker, note="nilearn's masker")


def main():
    require_data()
    verdicts = Verdicts()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["COUNTERBOLD_CACHE"] = str(Path(scratch, "cache"))
        tables(verdicts, Path(scratch))
        image(verdicts, Path(scratch))
    verdicts.exit()


if __name__ == "__main__":
    main()
