"""The commands do not import heavy packages that they have no use for, at the start or later."""

import subprocess
import sys

import pytest

from tests.support.studies import write_study

PROGRAM = """
import sys
from counterbold.cli import app
app(standalone_mode=False)
print(*sys.modules)
"""
NOT_FOR_A_DEFAULT_STUDY = {
    "captum",
    "counterbold.methods.diffusion",
    "counterbold.methods.generative",
    "h5py",
    "lightning_fabric",
    "matplotlib.pyplot",
    "nilearn",
    "skops",
    "submitit",
    "sympy",
    "torch._dynamo",
}
NOT_FOR_A_STORED_STUDY = NOT_FOR_A_DEFAULT_STUDY | {
    "counterbold.io.load",
    "joblib",
    "scipy.cluster",
    "scipy.ndimage",
    "scipy.optimize",  # places the labels beside a brain, and this study has no atlas
    "scipy.spatial",
    "scipy.stats",
    "sklearn",
}


def imported_by(*arguments):
    words = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
    return set(subprocess.check_output(words, text=True).splitlines()[-1].split())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A study's folder, and the modules that its run imported."""
    folder = tmp_path_factory.mktemp("imports")
    return folder / "out", imported_by("run", *write_study(folder), "--out", folder / "out")


def test_run_imports_only_its_own_method(finished):
    _, modules = finished
    assert "counterbold.methods.anchored" in modules
    assert not modules & NOT_FOR_A_DEFAULT_STUDY


def test_report_neither_reads_scans_nor_fits_a_judge(finished):
    out, _ = finished
    before = [(out / name).read_text() for name in ("scans.tsv", "metrics.json")]
    assert not imported_by("report", out) & NOT_FOR_A_STORED_STUDY
    assert [(out / name).read_text() for name in ("scans.tsv", "metrics.json")] == before


def test_export_neither_reads_scans_nor_fits_a_judge(finished, tmp_path):
    out, _ = finished
    assert not imported_by("export", out, "--out", tmp_path / "export") & NOT_FOR_A_STORED_STUDY
    assert (tmp_path / "export/tables/scans.tsv").read_text() == (out / "scans.tsv").read_text()
