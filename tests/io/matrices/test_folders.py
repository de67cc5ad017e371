"""Folders as pipelines and people leave them: series beside matrices, and several measures."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2

import counterbold as cb
from tests.io.matrices.test_forms import NAMES, PEOPLE, N, R, assert_holds, save_each
from tests.support import files
from tests.support.files import cells, noise, sidecar, table
from tests.support.matrices import matrices, with_diagonal

Z = matrices("fisher_z")
SERIES = [noise(40, N, seed=i) for i in range(3)]


def pconn(path, x):
    masks = [cifti2.BrainModelAxis.from_surface([i], N, "CortexLeft") for i in range(N)]
    parcels = cifti2.ParcelsAxis.from_brain_models(list(zip(NAMES, masks, strict=True)))
    nib.Cifti2Image(x, (parcels, parcels)).to_filename(path)


def relmat(path, x):
    pd.DataFrame(x, NAMES, NAMES).to_csv(path, sep="\t", index_label="Node", na_rep="n/a")


def test_xcp_d(tmp_path):
    for run in ("_run-1", ""):  # the second is the concatenation
        start = "{0}/func/{0}_task-rest" + run
        for atlas in ("A", "B"):
            name = f"{start}_space-fsLR_seg-{atlas}"
            save_each(tmp_path, R[:3], name + "_stat-pearsoncorrelation_relmat.tsv", relmat)
            save_each(
                tmp_path, R[:3], name + "_den-91k_stat-pearsoncorrelation_boldmap.pconn.nii", pconn
            )
            save_each(
                tmp_path,
                SERIES,
                name + "_stat-mean_timeseries.tsv",
                lambda p, x: table(p, x, NAMES),
            )
        motion = [{"framewise_displacement": [0.25] * 40}] * 3
        save_each(tmp_path, motion, start + "_motion.tsv", table)
    assert cb.load(tmp_path, atlas="A").kind == "series"
    with pytest.raises(cb.InputError, match="several values of atlas"):
        cb.load(tmp_path, kind="matrix")
    cohort = cb.load(tmp_path, atlas="A", kind="matrix")
    np.testing.assert_allclose([scan.array for scan in cohort], R[:3], atol=1e-6)
    assert (cohort[0].info["mean_fd"], list(cohort.regions)) == ("0.25", NAMES)
    assert ["concatenates" in exclusion.reason for exclusion in cohort.excluded] == [True] * 3
    from_cifti = cb.load(tmp_path / "**/*run-1*seg-A*.pconn.nii")
    assert_holds(from_cifti, R[:3])
    assert list(from_cifti.regions) == NAMES


def test_giga_connectome_with_the_mean_within_each_parcel_on_the_diagonal(tmp_path):
    arrays = with_diagonal(R[:3], np.linspace(0.2, 0.6, N))
    name = "{}_task-rest_seg-A_meas-PearsonCorrelation_desc-denoiseSimple_relmat.tsv"
    save_each(tmp_path, arrays, name, lambda path, x: table(path, x, [*map(str, range(N))]))
    sidecar(
        tmp_path / "sub-01_task-rest_desc-denoiseSimple_timeseries.json",
        MeanFramewiseDisplacement=0.2,
    )
    cohort = cb.load(tmp_path)
    assert_holds(cohort, arrays)
    assert (cohort.measure, cohort[0].info["mean_fd"]) == ("correlation", "0.2")


def test_halfpipe(tmp_path):
    start = "{0}/func/{0}_task-rest_feature-corrMatrix_atlas-A"
    save_each(tmp_path, SERIES, start + "_timeseries.tsv", np.savetxt)
    for measure in ("correlation", "covariance"):
        save_each(tmp_path, matrices(measure)[:3], f"{start}_desc-{measure}_matrix.tsv", np.savetxt)
    assert cb.load(tmp_path).kind == "series"
    with pytest.raises(cb.InputError, match=r"--measure .*correlation or covariance"):
        cb.load(tmp_path, kind="matrix")
    assert_holds(cb.load(tmp_path, measure="covariance"), matrices("covariance")[:3])
    assert_holds(cb.load(tmp_path, kind="matrix", select={"desc": "correlation"}), R[:3])


def test_dpabi(tmp_path):
    contents = {"ROISignals": SERIES, "ROICorrelation": R[:3], "ROICorrelation_FisherZ": Z[:3]}
    for name, arrays in contents.items():
        for i, x in enumerate(arrays, 1):
            files.matlab_v5(tmp_path / f"{name}_Sub_00{i}.mat", **{name: x})
            np.savetxt(tmp_path / f"{name}_Sub_00{i}.txt", x, delimiter="\t")
    people = pd.DataFrame({"participant_id": ["Sub_001", "Sub_002", "Sub_003"]})
    assert cb.load(tmp_path, people).kind == "series"
    assert_holds(cb.load(tmp_path, people, measure="correlation"), R[:3])
    assert_holds(cb.load(tmp_path, people, measure="fisher_z"), Z[:3])
    assert_holds(cb.load(tmp_path, people, kind="matrix", select={"variant": "FisherZ"}), Z[:3])


def test_conn(tmp_path):
    z = with_diagonal(Z[:3], np.nan)
    lists = {"names": cells([NAMES]), "names2": cells([["Grey Matter", *NAMES, "Effect of rest"]])}
    wide = np.concatenate([noise(3, N, 1), z, noise(3, N, 1)], 2)
    stack = files.matlab_v5(
        tmp_path / "resultsROI_Condition001.mat", Z=wide.transpose(1, 2, 0), **lists
    )
    names = [f"resultsROI_Subject00{i}_Condition001.mat" for i in (1, 2, 3)]
    for name, x in zip(names, wide, strict=True):
        files.matlab_v5(tmp_path / name, Z=x, SE=0.1, **lists)
    people = pd.DataFrame({"participant_id": ["p3", "p1", "p2"]})
    for cohort in (cb.load(stack, people), cb.load(tmp_path, people.assign(file=names))):
        assert_holds(cohort, z)
        assert (cohort.participants, cohort.measure) == (["p3", "p1", "p2"], "fisher_z")
        assert list(cohort.regions) == NAMES
    with pytest.raises(cb.InputError, match="position in CONN's project"):
        cb.load(tmp_path, people)


@pytest.mark.parametrize(
    "names",
    [("{}_ts.npy", "{}_fc.npy", "{}_fc_z.npy"), ("ts/{}.npy", "r/{}.npy", "fisherz/{}.npy")],
)
def test_series_beside_their_matrices(tmp_path, names):
    for name, arrays in zip(names, (SERIES, R[:3], Z[:3]), strict=True):
        save_each(tmp_path, arrays, name)
    assert cb.load(tmp_path, layout="frames,regions").kind == "series"
    with pytest.raises(cb.InputError, match="--layout"):  # so they are still taken for series
        cb.load(tmp_path)
    with pytest.raises(cb.InputError, match="--measure"):
        cb.load(tmp_path, kind="matrix")
    assert_holds(cb.load(tmp_path, measure="correlation"), R[:3])
    assert_holds(cb.load(tmp_path, measure="fisher_z"), Z[:3])


def test_series_and_matrices_in_one_file(tmp_path):
    for person, series, r, z in zip(PEOPLE, SERIES, R, Z, strict=False):
        files.matlab_v5(tmp_path / f"{person}.mat", ts=series, R=r, Z=z)
    assert cb.load(tmp_path, layout="frames,regions").kind == "series"
    assert_holds(cb.load(tmp_path, measure="correlation"), R[:3])
    assert_holds(cb.load(tmp_path, measure="fisher_z"), Z[:3])


def test_a_list_of_coordinates_is_passed_over(tmp_path):
    np.savetxt(save_each(tmp_path, R[:3], "{}_matrix.txt", np.savetxt) / "xyz.txt", noise(N, 3))
    assert_holds(cb.load(tmp_path), R[:3])


def test_a_name_settles_what_the_values_leave_open(tmp_path):
    weak_z = with_diagonal(np.arctanh(0.5 * R), 0)
    assert cb.load(save_each(tmp_path / "a", weak_z, "{}_fisherz.npy")).measure == "fisher_z"
    thresholded = np.where(np.abs(R) > 0.3, R, 0)
    assert cb.load(save_each(tmp_path / "b", thresholded, "{}_corr.npy")).measure == "correlation"
    assert cb.load(save_each(tmp_path / "c", Z, "{}_pearson.npy")).measure == "fisher_z"
    for folder in ("partial_sample", "fisher_lab", "tangent_study"):
        assert cb.load(save_each(tmp_path / folder, R)).measure == "correlation"
