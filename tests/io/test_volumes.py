"""3D maps without a mask, and counterfactuals as images and files in their source's form."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import BrainModelAxis, ScalarAxis

import counterbold as cb
from counterbold.io.writing.export import counterfactual_files
from tests.support import matrices
from tests.support.files import cifti, gifti, noise

AFFINE = np.array([[-3.0, 0, 0, 12], [0, 3, 0, -9], [0, 0, 4, -8], [0, 0, 0, 1]])
BRAIN = np.pad(np.ones((6, 5, 4), bool), 1)
PEOPLE = pd.DataFrame(
    {"participant_id": [f"sub-{i:02}" for i in range(20)], "group": ["a", "b"] * 10}
)


def values_of(*shape):
    """Twenty maps, of which every second is higher."""
    x = noise(20, *shape).astype(np.float32)
    x[1::2] += 1
    return x


def volumes(background=0):
    return np.where(BRAIN, values_of(*BRAIN.shape), np.float32(background))


def save(folder, maps):
    folder.mkdir(exist_ok=True)
    for i, volume in enumerate(maps):
        image = nib.Nifti1Image(volume, AFFINE)
        image.set_sform(AFFINE, 4)
        image.set_qform(AFFINE + np.eye(4, k=3), 1)
        image.to_filename(folder / f"sub-{i:02}_con.nii.gz")
    return folder


def explained(cohort):
    train, test = cohort.split()
    return cb.explainer().fit(train, cb.train_classifier(train)).explain(test)


def exported(result, folder):
    for name, content in counterfactual_files(result.in_source(), list(result.regions)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def assert_reads_back(result, folder, **options):
    scans = {scan.participant: scan for scan in cb.load(exported(result, folder), **options)}
    assert len(scans) == len(result)
    for e in result:
        np.testing.assert_array_equal(scans[e.participant].with_gaps, e.after.with_gaps)


@pytest.mark.parametrize("background", [0, np.nan, -9999])
@pytest.mark.parametrize("is_4d", [False, True])
def test_a_small_field_of_view_costs_the_others_nothing(tmp_path, background, is_4d):
    maps = volumes(background)
    maps[0, :, :, 2:] = background
    cohort = cb.load(save(tmp_path, maps[..., None] if is_4d else maps), PEOPLE, "group")
    assert np.array_equal(cohort.space.voxel, np.argwhere(BRAIN))
    assert [scan.missing.sum() for scan in cohort] == [90] + [0] * 19
    assert np.array_equal(cohort[1].array, maps[1][BRAIN])
    assert any("120 of the grid's 336 voxels" in note for note in cohort.notes)


def test_scaled_integers_have_the_mask_of_the_numbers_that_they_store(tmp_path):
    maps = volumes()
    maps[0, :, :, 2:] = 0
    for i, volume in enumerate(maps):
        nib.Nifti1Image(volume, AFFINE, dtype=np.int16).to_filename(tmp_path / f"sub-{i:02}.nii")
    assert nib.load(tmp_path / "sub-01.nii").get_fdata().all()
    cohort = cb.load(tmp_path)
    assert np.array_equal(cohort.space.voxel, np.argwhere(BRAIN))
    assert cohort[0].missing.sum() == 90


def test_the_zeros_of_thresholded_maps_are_data(tmp_path):
    maps = volumes()
    maps[maps < 1.5] = 0
    cohort = cb.load(save(tmp_path, maps))
    assert np.array_equal(cohort.space.voxel, np.argwhere(maps.any(0)))
    assert not any(scan.missing.any() for scan in cohort)


def test_a_stack_without_a_background_keeps_the_whole_grid(tmp_path):
    maps = values_of(4, 3, 2)
    cohort = cb.load(save(tmp_path, [np.moveaxis(maps, 0, 3)]), kind="map")
    assert np.array_equal([scan.array for scan in cohort], maps.reshape(20, -1))


def test_odd_files_are_named_and_do_not_shape_the_mask(tmp_path):
    save(tmp_path, [noise(5, 5, 5), *volumes()[:5]])
    (tmp_path / "sub-01_con.nii.gz").write_bytes(b"broken")
    cohort = cb.load(tmp_path)
    assert (len(cohort), len(cohort.regions)) == (4, 120)
    assert "sub-00" in cohort.excluded[0].file and "voxel grid" in cohort.excluded[0].reason


def test_maps_that_share_no_grid_are_refused(tmp_path):
    with pytest.raises(cb.InputError, match=r"grid of .*sub-01_con.* Resample"):
        cb.load(save(tmp_path, [noise(5, 5, size) for size in (3, 4, 5)]))


@pytest.mark.parametrize("background", [0, np.nan])
def test_an_image_is_like_its_source(tmp_path, background):
    maps = volumes(background)
    maps[np.arange(20), 1 + np.arange(20) % 6, 2, 2] = background
    result = explained(cb.load(save(tmp_path / "maps", maps), PEOPLE, "group"))
    for e in result[1:]:
        source = nib.load(tmp_path / f"maps/{e.scan}.nii.gz")
        original, edited, change = map(e.to_image, ["original", "counterfactual", "difference"])
        np.testing.assert_array_equal(original.dataobj, source.dataobj)
        np.testing.assert_array_equal(edited.dataobj - original.dataobj, change.dataobj)
        assert np.array_equal(e.to_image(fill=0).dataobj[BRAIN], e.counterfactual)
        for form in ("get_sform", "get_qform"):
            np.testing.assert_equal(getattr(edited, form)(True), getattr(source, form)(True))
    assert_reads_back(result, tmp_path / "export")


def test_a_stored_study_gives_and_exports_images(tmp_path, command):
    maps = volumes(np.nan)
    PEOPLE.to_csv(tmp_path / "people.csv", index=False)
    options = "--participants", tmp_path / "people.csv", "--label", "group"
    code, line = command("run", save(tmp_path / "maps", maps), *options, "--out", tmp_path / "out")
    assert not code, line
    result = cb.load_result(tmp_path / "out")
    image = result[0].to_image("original")
    np.testing.assert_array_equal(image.dataobj, maps[int(result[0].scan[4:6])])
    assert image.header["qform_code"] == 1
    paths = cb.export(result, tmp_path / "export", "counterfactuals")
    assert {path.suffix for path in paths} == {".gz", ".json"}


def test_cifti_keeps_its_grayordinates_in_their_order(tmp_path):
    axis = (
        BrainModelAxis("ThalamusLeft", [[2, 1, 0], [0, 1, 1]], None, AFFINE, (3, 2, 2))
        + BrainModelAxis.from_surface(np.array([5, 1, 2, 7]), 12, "CortexRight")
        + BrainModelAxis("BrainStem", [[1, 1, 0], [0, 0, 0]], None, AFFINE, (3, 2, 2))
    )
    for i, row in enumerate(values_of(1, 8)):
        cifti(tmp_path / f"maps/sub-{i:02}.dscalar.nii", row, axis, ScalarAxis(["beta"]))
    result = explained(cb.load(tmp_path / "maps", PEOPLE, "group"))
    image = result[0].to_image()
    assert image.header.get_axis(1) == axis
    assert np.array_equal(image.dataobj[0], result[0].counterfactual)
    assert_reads_back(result, tmp_path / "export")


def test_gifti_comes_back_by_hemisphere(tmp_path):
    for i, pair in enumerate(values_of(2, 1, 12)):
        for side, row in zip("LR", pair, strict=True):
            gifti(tmp_path / f"maps/sub-{i:02}_hemi-{side}_beta.func.gii", row)
    result = explained(cb.load(tmp_path / "maps", PEOPLE, "group"))
    e = result[0]
    assert np.array_equal(np.hstack(e.to_image().agg_data()), e.counterfactual)
    assert np.array_equal(e.to_image(hemisphere="R").agg_data(), e.counterfactual[12:])
    assert_reads_back(result, tmp_path / "export")


def test_regions_are_painted_on_their_atlas(tmp_path):
    labels = BRAIN * np.arange(0, 80, 10, dtype=np.int32)[:, None, None]
    atlas = nib.Nifti1Image(labels, AFFINE)
    e = explained(cb.load(save(tmp_path, volumes()), PEOPLE, "group", atlas=atlas))[0]
    assert np.array_equal(e.to_image().dataobj, np.r_[0, e.counterfactual][labels // 10])


def test_what_has_no_image_is_refused():
    with pytest.raises(cb.InputError, match="Only maps"):
        explained(cb.simulate(people=20, regions=6, frames=32)[0])[0].to_image()
    with pytest.raises(cb.InputError, match="Nothing says where"):
        explained(cb.Cohort.from_arrays(values_of(9), PEOPLE.group, kind="map"))[0].to_image()


@pytest.mark.parametrize("form", matrices.FORMS)
@pytest.mark.parametrize("measure", ["fisher_z", "covariance"])
def test_a_matrix_is_exported_in_its_own_form(tmp_path, measure, form):
    arrays = matrices.FORMS[form](matrices.matrices(measure))
    result = explained(matrices.cohort_of(arrays, measure=measure))[:3]
    assert_reads_back(result, tmp_path)
    for e in result:
        (file,) = tmp_path.glob(f"*{e.participant[-3:]}/func/*_relmat.tsv")
        table = pd.read_csv(file, sep="\t", header=None if form == "vector" else 0)
        np.testing.assert_array_equal(table.to_numpy(np.float32).squeeze(), e.counterfactual)
        assert form == "vector" or list(table) == list(result.regions)
