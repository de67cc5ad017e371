"""The user's reference atlas, from the command line and from Python."""

import nibabel as nib
import pandas as pd

import counterbold as cb
from tests.data.test_anatomy import AFFINE, LANDMARKS, spheres
from tests.support.studies import write_study


def write_atlases(root):
    """Eight unnamed regions, and a reference that names the first two."""
    centres = [[point] for point in LANDMARKS.values()]
    nib.save(nib.Nifti1Image(spheres(*centres[:8]).labels, AFFINE), root / "parcels.nii.gz")
    nib.save(nib.Nifti1Image(spheres(*centres[:2]).labels, AFFINE), root / "nuclei.nii.gz")
    (root / "nuclei.tsv").write_text("index\tname\n1\tLeft Pulvinar\n2\tRight Pulvinar\n")
    return root / "parcels.nii.gz", root / "nuclei.nii.gz"


def first_anatomy(folder):
    return pd.read_csv(folder / "tables/dseg.tsv", sep="\t").anatomy[0]


def test_a_study_remembers_its_reference(tmp_path, command):
    parcels, nuclei = write_atlases(tmp_path)
    out = tmp_path / "study"
    run = ["run", *write_study(tmp_path), "--atlas", parcels, "--controls", "none", "--out", out]
    code, message = command(*run, "--reference-atlas", parcels)
    assert code == 1 and "has no names" in message and not (out / "settings.json").exists()

    assert command(*run, "--reference-atlas", nuclei)[0] == 0
    assert first_anatomy(out / "results") == "left Pulvinar"
    nuclei.rename(tmp_path / "moved")
    assert cb.summarize(cb.load_result(out)).places.label[1] == "R Pulvinar (2)"
    (tmp_path / "moved").rename(nuclei)

    assert command("report", out, "--reference-atlas", "default")[0] == 0
    assert first_anatomy(out / "results") == "left thalamus"
    export = ["export", out, "--parts", "tables", "--out", tmp_path / "shared"]
    assert command(*export, "--reference-atlas", nuclei)[0] == 0
    assert first_anatomy(tmp_path / "shared") == "left Pulvinar"

    result = cb.load_result(out)
    summary = cb.summarize(result, reference_atlas=nuclei)
    for options in {"summary": summary}, {"reference_atlas": nuclei}:
        cb.export(result, tmp_path / "python", "tables", controls="none", **options)
        assert first_anatomy(tmp_path / "python") == "left Pulvinar"
    assert cb.summarize(result).places.anatomy[0] == "left thalamus"
    assert result[0].anatomy.reference is None
