"""Tables of clusters, against nilearn's and against planted effects."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import BrainModelAxis
from nilearn.reporting import get_clusters_table
from scipy import ndimage

import counterbold as cb
from counterbold.data.brain.anatomy import Anatomy
from counterbold.io.flatmaps.surfaces import meshes_for
from counterbold.stats.clusters import COLUMNS, cluster_table

AFFINE = np.array([[-2.0, 0, 0, 30], [0, 2, 0, -40], [0, 0, 3, -9], [0, 0, 0, 1]])


def findings(effect, threshold=0):
    columns = {"source": "a", "target": "b", "measure": "activation", "effect": effect}
    names = np.arange(1, len(effect) + 1).astype(str)
    tests = {"p_corrected": 0.01 / (1 + abs(effect)), "significant": abs(effect) > threshold}
    return pd.DataFrame(columns | tests | {"region": names})


def clusters_of(volume, threshold=0):
    mask = np.ones(volume.shape, bool)
    mask[0] = False
    anatomy = Anatomy.of(None, BrainModelAxis.from_mask(mask, affine=AFFINE))
    return cluster_table(findings(volume[mask], threshold), anatomy)


def test_peaks_and_volumes_are_nilearns():
    volume = np.zeros((30, 30, 20))
    volume[8, 8, 5], volume[22, 20, 12], volume[8, 22, 14] = 300, -500, 200
    volume = ndimage.gaussian_filter(volume, 2)
    theirs = get_clusters_table(nib.Nifti1Image(volume, AFFINE), 1, two_sided=True)
    theirs = theirs.sort_values("Cluster Size (mm3)", ascending=False)
    ours = clusters_of(volume, 1)
    assert ours.sign.tolist() == ["decrease", "increase", "increase"]
    np.testing.assert_allclose(
        ours[["x", "y", "z", "peak_effect", "volume_mm3"]],
        theirs[["X", "Y", "Z", "Peak Stat", "Cluster Size (mm3)"]].astype(float),
        rtol=1e-5,
    )


def test_signs_stay_apart_and_only_distant_peaks_are_listed():
    volume = np.zeros((14, 5, 5))
    volume[1:10, 2, 2] = [9, 1, 8, 1, 1, 1, 7, 2, -3]
    rise, fall = clusters_of(volume).itertuples()
    assert (rise.cluster, rise.n_voxels, rise.x, rise.mean_effect) == (1, 8, 28, 3.75)
    assert (rise.p_corrected, rise.subpeaks) == (0.001, "(16, -36, -3)")
    assert (fall.n_voxels, fall.peak_effect, fall.subpeaks) == (1, -3, "")


def test_without_findings_or_voxels_the_table_is_empty():
    for table in clusters_of(np.zeros((3, 3, 3))), cluster_table(findings(np.ones(4)), Anatomy()):
        assert table.empty and list(table) == list(COLUMNS)


def test_vertices_are_clustered_along_the_mesh():
    left, right = (
        BrainModelAxis.from_surface(np.arange(100, 10242), 10242, side)
        for side in ("CortexLeft", "CortexRight")
    )
    anatomy = Anatomy.of(None, left + right)
    faces = meshes_for(list(anatomy.parts), None)[1].faces
    effect = np.zeros((2, 10242))
    effect[1, faces[(faces == 5000).any(1)]] = 1
    effect[1, 5000], effect[0, 700] = 2, -1
    table = cluster_table(findings(effect[:, 100:].ravel()), anatomy)
    assert table[["structure", "n_vertices", "peak_vertex"]].to_numpy().tolist() == [
        ["CortexRight", 7, 5000],
        ["CortexLeft", 1, 700],
    ]


def test_an_effect_planted_in_real_contrasts_is_the_largest_cluster(real_data, tmp_path):
    centre = np.array([-41.25, 20.6, 27])
    for i, file in enumerate(sorted((real_data / "reappraisal").glob("*.nii.gz"))):
        image = nib.load(file)
        points = nib.affines.apply_affine(
            image.affine, np.indices(image.shape).transpose(1, 2, 3, 0)
        )
        blob = 12 * np.exp(-np.square(points - centre).sum(-1) / (2 * 7**2))
        values = image.get_fdata()
        if i % 2:
            values = np.where(values == 0, 0, values + blob)
        name = f"sub-{i:02}_contrast.nii"
        nib.save(nib.Nifti1Image(values, image.affine), tmp_path / name)
    people = pd.DataFrame({"participant_id": [f"sub-{i:02}" for i in range(30)]})
    cohort = cb.load(tmp_path, people.assign(group=["a", "b"] * 15), "group")
    train, test = cohort.split(test=0.3)
    result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
    table = cb.summarize(result).clusters
    largest = table[table.cluster == 1].set_index("target")
    assert largest.sign.to_dict() == {"a": "decrease", "b": "increase"}
    assert np.linalg.norm(largest[["x", "y", "z"]] - centre, axis=1) == pytest.approx(0, abs=6)
