"""Which space a file is in, which files may be laid over one another, and what is drawn on MNI."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

import counterbold as cb
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.spaces import Grid, is_mni_grid, volume_space
from counterbold.io.writing.maps import map_files
from counterbold.report.brains.drawing import Brains
from counterbold.report.brains.glass import GlassPane
from counterbold.report.brains.panes import Overlay, draw_panes
from counterbold.report.layout import Box
from counterbold.report.style import signed_scale
from tests.support.files import at, gifti, noise, table


def make_grid(shape, steps, origin):
    return Grid(shape, nib.affines.from_matvec(np.diag(np.array(steps, float)), origin))


MNI = make_grid((19, 23, 19), (-10, 10, 10), (90, -128, -72))
COARSER_MNI = make_grid((16, 19, 16), (12, 12, 12), (-90, -126, -72))
SCANNER = make_grid((20, 20, 12), (-11, 11, 11), (104.5, -104.5, -60.5))
BLOCK = make_grid((8, 8, 8), (5, 5, 5), (-21, -21, -21))
SLICE = make_grid((8, 6, 1), (-3, 4, 4), (10.5, -10, 0))


def image(path, grid, rows=0, code=2):
    """An atlas of two regions, or `rows` volumes of noise."""
    shape, affine = grid
    halves = 1.0 + (np.indices(shape)[1] >= shape[1] // 2)
    volume = nib.Nifti1Image(noise(*shape, rows) if rows else halves, affine)
    volume.set_sform(affine, code)
    volume.to_filename(at(path))
    return path


@pytest.mark.parametrize(
    ("grid", "is_mni"),
    [
        (make_grid((91, 109, 91), (-2, 2, 2), (90, -126, -72)), True),  # FSL
        (make_grid((79, 95, 79), (-2, 2, 2), (78, -112, -70)), True),  # SPM12
        (make_grid((53, 63, 46), (-3, 3, 3), (78, -112, -50)), True),  # earlier SPM
        (make_grid((97, 115, 97), (2, 2, 2), (-96.5, -132.5, -78.5)), True),  # TemplateFlow
        (make_grid((91, 109, 91), (2, 2, 2), (0, 0, 0)), False),
        (SCANNER, False),
        (SLICE, False),
    ],
)
def test_mni_grids_are_told_from_others(grid, is_mni):
    assert is_mni_grid(grid) == is_mni
    tilt = nib.affines.from_matvec(nib.eulerangles.euler2mat(x=0.05))
    assert not is_mni_grid(Grid(grid.shape, tilt @ grid.affine))


@pytest.mark.parametrize(
    ("name", "is_mni"),
    [
        ("a_space-MNI152NLin6Asym.nii", True),
        ("tpl-MNI152NLin2009cAsym_atlas-A_dseg.nii", True),
        ("ROI_MNI_V4.nii", True),
        ("a_space-MNIInfant_cohort-2.nii", False),
        ("insomnia.nii", False),
        ("sub-MNI_bold.nii", False),
    ],
)
def test_a_name_tells_the_space(name, is_mni):
    assert volume_space(name, SLICE).is_mni == is_mni


@pytest.mark.parametrize(
    ("scan", "scan_grid", "atlas", "atlas_grid", "cause"),
    [
        ("bold", MNI, "a", COARSER_MNI, None),
        ("b_space-MNI152NLin6Asym", SLICE, "a_space-MNI152NLin2009cAsym", MNI, None),
        ("bold", SCANNER, "a_space-MNI152", SCANNER, None),
        ("bold", make_grid((4, 23, 4), (-10, 10, 10), (20, -128, -2)), "a", MNI, None),
        ("sub-1_space-T1w", SCANNER, "sub-1_space-T1w_dseg", BLOCK, None),
        ("bold", MNI, "cropped", BLOCK, None),
        ("bold", SCANNER, "a", MNI, "no known space, and a.nii in space MNI"),
        ("bold", MNI, "a", SCANNER, "a.nii in no known space"),
        ("b_space-T1w", MNI, "a", MNI, "space T1w"),
        ("b_space-MNIPediatricAsym", MNI, "tpl-MNI152NLin6Asym_dseg", MNI, "Pediatric.*MNI152"),
        ("b_space-MNIInfant_cohort-2", MNI, "tpl-MNIInfant_cohort-9", MNI, r"\+2.*\+9"),
        ("sub-2_space-T1w", SCANNER, "sub-1_space-T1w_dseg", SCANNER, "sub-2.*sub-1"),
    ],
)
def test_data_and_atlas_share_a_space(tmp_path, scan, scan_grid, atlas, atlas_grid, cause):
    bold = image(tmp_path / f"{scan}.nii", scan_grid, rows=9)
    labels = image(tmp_path / f"{atlas}.nii", atlas_grid)
    if cause:
        with pytest.raises(cb.InputError, match=cause):
            cb.load(bold, atlas=labels)
    else:
        assert cb.load(bold, atlas=labels)[0].array.shape == (9, 2)


def test_masks_donors_and_joined_atlases_share_it_too(tmp_path):
    bold, atlas = image(tmp_path / "b_space-MNI152.nii", MNI, 9), image(tmp_path / "a.nii", MNI)
    infant = image(tmp_path / "space-MNIInfant.nii", MNI)
    table(infant.with_suffix(".tsv"), {"index": [1, 2], "network": ["a", "b"]})
    for options in (
        {"atlas": atlas, "mask": infant},
        {"mask": infant},
        {"atlas": atlas, "networks": infant},
        {"atlas": [atlas, infant]},
    ):
        with pytest.raises(cb.InputError, match="in space MNIInfant"):
            cb.load(bold, **options)


def test_meshes_of_one_size_are_told_apart(tmp_path):
    labels = np.arange(163_842) % 2 + 1
    fslr = gifti(tmp_path / "a.L.164k_fs_LR.label.gii", [labels])
    annot, colours = tmp_path / "lh.b.annot", np.array([[1, 2, 3, 0], [4, 5, 6, 0], [7, 8, 9, 0]])
    nib.freesurfer.write_annot(annot, labels, colours, ["unknown", "V1", "MT"])
    scan = gifti(tmp_path / "hemi-L_space-fsLR.func.gii", noise(1, len(labels)))
    with pytest.raises(cb.InputError, match=r"fsLR.*fsaverage"):
        cb.load(scan, atlas=annot)
    cohort = cb.load(scan, atlas=fslr)
    assert not Brains.of(cohort.anatomy, (2,), None).meshes
    with pytest.raises(cb.InputError, match="lie on fsLR, and fsaverage5"):
        cb.flatten(cohort)


def maps_on(folder, grid, name="maps", code=2):
    mask = image(folder / "brain.nii", grid, code=code)
    return cb.load(image(folder / f"{name}.nii", grid, 3, code), mask=mask, kind="map")


@pytest.mark.parametrize(
    ("grid", "name", "code", "is_mni"),
    [
        (MNI, "maps", 1, True),
        (SLICE, "maps", 4, True),
        (SLICE, "maps_space-MNI152", 2, True),
        (SLICE, "maps", 1, False),
        (SCANNER, "maps", 2, False),
        (MNI, "maps_space-T1w", 2, False),
    ],
)
def test_only_mni_space_gets_the_template_coordinates_and_header(
    tmp_path, grid, name, code, is_mni
):
    cohort = maps_on(tmp_path, grid, name, code)
    anatomy, values = Anatomy.from_record(cohort.anatomy.to_record()), cohort[0].array
    brains = Brains.of(anatomy, values.shape, None)
    has_outline = isinstance(brains.panes[0], GlassPane)
    header = map_files(anatomy, values, "a")["statmap.nii.gz"]
    (tmp_path / "out.nii.gz").write_bytes(header)
    says_mni = nib.load(tmp_path / "out.nii.gz").header["sform_code"] == 4
    assert [has_outline, says_mni, np.isfinite(anatomy.coordinates).any()] == [is_mni] * 3
    assert ("own grid" in brains.advice) != is_mni


def test_a_masks_name_overrules_a_guess_from_the_grid(tmp_path):
    mask = image(tmp_path / "brain_space-T1w.nii", MNI)
    cohort = cb.load(image(tmp_path / "maps.nii", MNI, 3), mask=mask, kind="map")
    assert cohort.anatomy.space.name == "T1w"
    assert any("drawn on its own grid" in note for note in cohort.notes)


def test_a_volume_on_its_own_grid_has_left_on_the_left(tmp_path):
    anatomy = maps_on(tmp_path, SLICE).anatomy
    page, x = Box.page(100, 100), anatomy.centres[:, 0]
    draw_panes(page, Brains.of(anatomy, (48,), None).panes, Overlay(x, signed_scale(x)))
    (drawn,) = page.canvas.images
    red, _, blue, _ = drawn.get_array().T
    assert red.shape == (8, 6) and (blue[0] > red[0]).all() and (red[-1] > blue[-1]).all()


def test_only_mni_space_is_flattened_onto_the_cortex(tmp_path):
    cohort = maps_on(tmp_path, SCANNER)
    assert cb.flatten(cohort)[0].array.shape == (60, 80)  # its twelve slices
    with pytest.raises(cb.InputError, match="only MNI space"):
        cb.flatten(cohort, onto="surface")


@pytest.mark.parametrize(("grid", "is_mni"), [(MNI, True), (SLICE, False)])
def test_an_anatomy_of_format_1_gets_its_space_from_its_grid(tmp_path, grid, is_mni):
    anatomy = maps_on(tmp_path, grid).anatomy
    record = anatomy.to_record()
    settings = {key: record.settings[key] for key in ("networks", "source", "places")}
    opened = Anatomy.from_record(replace(record, settings=settings, version=1))
    assert opened.space.is_mni == is_mni
    assert np.array_equal(opened.centres, anatomy.centres)
    assert np.array_equal(opened.parts[0].labels, anatomy.parts[0].labels)


def test_voxel_indices_in_a_table_are_not_drawn_as_mni(tmp_path):
    rows = {"index": [1, 2], "x": [40, 120], "y": [90, 160], "z": [70, 100]}
    atlas = cb.load_atlas(table(tmp_path / "regions.tsv", rows))
    assert np.isnan(Anatomy.of(atlas, None).coordinates).all()


def test_haxby_is_in_its_own_space_and_the_other_real_images_in_mni(real_data):
    haxby, cc200 = real_data / "haxby", real_data / "abide/CC200.nii.gz"
    maps = cb.load(haxby / "bold.nii.gz", mask=haxby / "mask.nii.gz", kind="map")
    assert not maps.anatomy.space.is_mni
    with pytest.raises(cb.InputError, match=r"space native.*CC200.nii.gz in space MNI"):
        cb.load(haxby / "bold.nii.gz", atlas=cc200)
    contrasts = cb.load(real_data / "reappraisal/sub-0[12]*", atlas=cc200)
    assert len(contrasts) == 2 and np.isfinite(contrasts.anatomy.coordinates).all()
    assert cb.load_atlas(real_data / "atlases/MIST122.nii.gz").space.is_mni
