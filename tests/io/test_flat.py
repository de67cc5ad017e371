"""Maps drawn as flat images, and edits of those projected back to the maps."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import BrainModelAxis
from nilearn import datasets

import counterbold as cb
from counterbold.data.brain.atlas import CORTEX, Atlas, Region, Surface
from counterbold.io.flatmaps.surfaces import meshes_for

AFFINE = np.array([[-6.0, 0, 0, 90], [0, 6, 0, -126], [0, 0, 6, -72], [0, 0, 0, 1]])
GRID = (31, 37, 31)


@pytest.fixture(scope="module")
def vertex_coordinates():
    """(20484, 3): where fsaverage5's vertices lie in the brain."""
    pial = datasets.load_fsaverage()["pial"].parts
    return np.vstack([pial[side].coordinates for side in ("left", "right")])


def on_vertices(maps, vertices=10242):
    left, right = (
        BrainModelAxis.from_surface(np.arange(vertices), vertices, s) for s in CORTEX.values()
    )
    return replace(cb.Cohort.from_arrays(maps, kind="map"), space=left + right)


def on_voxels(mask):
    """Three maps: each voxel's x, y and z."""
    space = BrainModelAxis.from_mask(mask, affine=AFFINE)
    return replace(
        cb.Cohort.from_arrays(nib.affines.apply_affine(AFFINE, space.voxel).T, kind="map"),
        space=space,
    )


@pytest.fixture(scope="module")
def parcelled(vertex_coordinates):
    """Maps on 40 regions. In cases, the fourth region is raised."""
    rng = np.random.default_rng(0)
    halves = np.split(vertex_coordinates, 2)
    labels = [
        np.linalg.norm(h[:, None] - h[rng.choice(len(h), 20)], axis=2).argmin(1) for h in halves
    ]
    parts = tuple(Surface(labels[i] + 20 * i + 1, s) for i, s in enumerate(CORTEX.values()))
    names = [f"r{i}" for i in range(40)]
    y = np.arange(120) % 2
    atlas = Atlas(tuple(Region(i + 1, n, "LR"[i // 20]) for i, n in enumerate(names)), parts)
    maps = rng.standard_normal((120, 40)) + 4 * np.outer(y, np.arange(40) == 3)
    maps[0, 7] = np.nan
    cohort = cb.Cohort.from_arrays(maps, np.where(y, "case", "control"), kind="map", regions=names)
    return replace(cohort, atlas=atlas)


@pytest.mark.parametrize("source", ["vertices", "voxels"])
def test_left_is_left_the_top_is_up_and_the_back_is_in_the_middle(vertex_coordinates, source):
    cohort = (
        on_vertices(vertex_coordinates.T)
        if source == "vertices"
        else on_voxels(np.ones(GRID, bool))
    )
    x, y, z = (scan.with_gaps for scan in cb.flatten(cohort))
    assert x.shape == (50, 140) and 0.5 < np.isfinite(x).mean() < 0.7
    assert np.nanmean(x[:, :70]) < -25 and np.nanmean(x[:, 70:]) > 25
    assert np.nanmean(z[:15]) > np.nanmean(z[35:]) + 30
    assert np.nanmean(y[:, 50:90]) < np.nanmean(y[:, np.r_[:20, 120:140]]) - 60


def test_regions_come_back_as_they_were_and_gaps_stay_gaps(parcelled):
    flat = cb.flatten(parcelled, size=(30, 81))
    gapped, whole = flat[:2]
    np.testing.assert_allclose(
        flat.projection.back_project(whole.array, whole.valid), parcelled[1].array, atol=0.01
    )
    lost = gapped.missing & whole.valid
    assert lost.any() and flat.projection.pixels_covered_by(np.arange(40) == 7)[lost.ravel()].all()
    ones = flat.projection.draw(np.where(np.arange(40) == 7, np.nan, 1))
    np.testing.assert_allclose(ones[gapped.valid], 1)


def test_a_change_of_the_image_can_be_made_on_vertices(vertex_coordinates):
    flat = cb.flatten(on_vertices(vertex_coordinates.T), size=(20, 56))
    change = np.nan_to_num(flat.projection.draw(np.random.default_rng(0).standard_normal(20484)))
    redrawn = flat.projection.draw(flat.projection.back_project(change, flat[0].valid))
    assert np.sqrt(np.nanmean((redrawn - change) ** 2)) < 0.02 * change[flat[0].valid].std()


def test_finer_fsaverage_meshes_are_drawn_and_others_refused(vertex_coordinates):
    fine = np.pad(
        vertex_coordinates.T.reshape(3, 2, -1), ((0, 0), (0, 0), (0, 40962 - 10242))
    ).reshape(3, -1)
    assert np.allclose(
        *(
            cb.flatten(c)[0].array
            for c in (on_vertices(fine, 40962), on_vertices(vertex_coordinates.T))
        )
    )
    with pytest.raises(
        cb.InputError, match="32,492 vertices a hemisphere, and fsaverage5 has 10,242"
    ):
        cb.flatten(on_vertices(np.eye(1, 2 * 32492), 32492))
    with pytest.raises(cb.InputError, match="atlas that has a geometry"):
        cb.flatten(cb.Cohort.from_arrays(np.eye(3), kind="map"))


def test_only_drawing_asks_for_flat_surfaces():
    with pytest.raises(cb.InputError, match="that mesh's flat surfaces"):
        cb.flatten(on_vertices(np.eye(1, 24), 12))
    cortex = [Surface(np.ones(n), s) for n, s in zip((10242, 12), CORTEX.values(), strict=True)]
    with pytest.raises(cb.InputError, match="that mesh's surfaces"):
        meshes_for(cortex, None)


def test_a_small_volume_is_drawn_in_slices():
    mask = np.zeros(GRID, bool)
    mask[10:20, 8:14, 4:8] = True  # about where the cerebellum is
    flat = cb.flatten(on_voxels(mask))
    x, y, z = (scan.array for scan in flat)
    assert x.shape == (12, 20) and flat.projection.weights.sum(0).all()
    assert (np.diff(x[0, :10]) == 6).all() and (np.diff(y[:6, 0]) == -6).all()
    assert z[::6, ::10].tolist() == [[-48, -42], [-36, -30]]


def test_explanations_go_back_to_the_regions(parcelled, tmp_path):
    train, test = cb.flatten(parcelled, size=(24, 64)).split(0.25)
    explainer = cb.explainer(device="cpu").fit(train, cb.train_classifier(train))
    result = explainer.explain(test, freeze_regions=["r5"], folder=tmp_path)
    assert cb.evaluate(result).survives.mean() == 1
    assert set(cb.summarize(result).ranking.groupby("source").region.first()) == {"r3"}
    back = cb.Explanation.load(result.files[0]).in_source()
    assert np.array_equal(back.original, test[0].drawn_from.array)
    assert back.difference[5] == 0 and abs(back.difference[3]) > 1
    left = explainer.explain(test, only_network="L").in_source()
    assert not any(e.difference[20:].any() for e in left)


def test_a_flip_by_texture_within_a_region_does_not_survive(parcelled):
    flat = cb.flatten(parcelled, size=(24, 64))
    pure = np.flatnonzero(flat.projection.weights[:, [3]].toarray() > 0.999)[:2]
    texture = cb.Classifier(lambda x: x.flatten(1)[:, pure].diff() - 0.1, ["control", "case"])
    table = cb.evaluate(cb.explainer("attack").fit(flat, texture).explain(flat[:4]))
    assert set(table.status) == {"flipped"} and table.survives.sum() == 0


def test_the_command_line_draws_trains_and_analyses(command, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(40) % 2
    maps = rng.standard_normal((*GRID, 40)).astype(np.float32)
    maps[22:28, 14:22, 16:22] += 3 * labels
    nib.save(nib.Nifti1Image(maps, AFFINE), tmp_path / "maps.nii")
    nib.save(nib.Nifti1Image(np.ones(GRID, np.int8), AFFINE), tmp_path / "mask.nii")
    table = {
        "participant_id": [f"sub-{i}" for i in range(40)],
        "group": np.where(labels, "=b", "a"),
    }
    pd.DataFrame(table).to_csv(tmp_path / "people.csv", index=False)
    out = tmp_path / "out"
    arguments = ["--label", "group", "--mask", tmp_path / "mask.nii"]
    arguments += ["--method", "cag", "--classifier", "cnn", "--max-steps", 12, "--size", 16, 40]
    arguments += ["--participants", tmp_path / "people.csv", "--out", out]
    assert command("run", tmp_path / "maps.nii", *arguments)[0] == 0
    result = cb.load_result(out)
    assert (result[0].original.shape, result.in_source()[0].original.shape) == (
        (16, 40),
        (np.prod(GRID),),
    )
    assert (out / "analyses/confusion.tsv").read_text().startswith("label\t'=b\ta")
    assert command("analyse", out, "--only", "class_transfer", "--replicates", 2)[0] == 0
    page = (out / "report.html").read_text()
    assert all(
        f"<h3>{title}" in page for title in ("Injection", "Replicates", "Percentile", "Training")
    )
    assert "Unknown analysis 'x'" in command("analyse", out, "--only", "x")[1]


def test_a_right_hand_movement_lies_in_the_left_of_the_image(real_data):
    atlases = real_data / "atlases"
    atlas = next(atlases.glob("glasser/*.dlabel.nii"))
    maps = real_data / "hcp/task_betas.npy", real_data / "hcp/task_betas.tsv", "condition"
    cohort = cb.load(*maps, atlas=atlas, columns=atlas)
    flat = cb.flatten(cohort, surfaces=sorted(atlases.glob("fsLR32k/*.flat.*"), reverse=True))
    right, left = (
        sum(s.array for s in flat if s.label == f"{side}_hand") for side in ("right", "left")
    )
    assert (right - left).max(0).argmax() < 70 < (right - left).min(0).argmin()
    with pytest.raises(cb.InputError, match="not a flat surface"):
        cb.flatten(cohort, surfaces=atlases.glob("fsLR32k/*inflated*"))


def test_maps_that_wait_on_disk_are_drawn_on_demand(parcelled):
    on_disk = parcelled.subset([replace(parcelled[0], source=lambda: parcelled[0].array)])
    (on_demand,), (at_once,) = (
        cb.flatten(maps, size=(20, 56)) for maps in (on_disk, parcelled[:1])
    )
    assert callable(on_demand.source) and np.array_equal(on_demand.array, at_once.array)
