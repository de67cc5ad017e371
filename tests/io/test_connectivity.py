"""Connectivity is never read as a series or cut into maps, nor are series taken for it."""

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.io.arrays.connectivity import connectivity_form
from counterbold.io.recording import Recording
from tests.support import files
from tests.support.files import cells, noise, table

N = 12
NAMES = [f"area{chr(97 + i)}" for i in range(N)]
ABOVE = np.triu(np.ones((N, N), bool), 1)


def correlations(seed=0, n=N):
    return np.corrcoef(
        noise(n, 3, seed=seed) @ noise(3, 60, seed=seed + 1) + noise(n, 60, seed=seed + 2)
    )


def with_diagonal(matrix, value):
    return np.where(np.eye(len(matrix), dtype=bool), value, matrix)


R = correlations()
MATRICES = {
    "plain": R,
    "rounded apart": (R + 1e-3 * noise(N, N)).round(2),
    "NaN diagonal": with_diagonal(R, np.nan),
    "Fisher z": with_diagonal(np.arctanh(with_diagonal(R, 0)), np.inf),
    "covariance": R * np.outer(np.arange(1, N + 1) ** 0.5, np.arange(1, N + 1) ** 0.5),
    "binary": (with_diagonal(R, 0) > 0.4) * 1,
    "a missing region": np.where(np.add.outer(np.eye(N)[3], np.eye(N)[3]), np.nan, R),
    "upper": np.triu(R),
    "lower without diagonal": np.tril(R, -1),
    "upper, the rest empty": np.where(ABOVE, R, np.nan),
    "lower, the rest empty": np.where(ABOVE, np.nan, R),
    "binary triangle": np.triu(np.abs(R) > 0.3, 1) * 1,
    "directed": with_diagonal(noise(N, N), 0),
}
WRITERS = {
    "bare.csv": lambda path, x: pd.DataFrame(x).to_csv(path, header=False, index=False),
    "numbered.csv": lambda path, x: pd.DataFrame(x).to_csv(path),
    "header.tsv": lambda path, x: table(path, x, NAMES),
    "names.csv": lambda path, x: pd.DataFrame(x, NAMES, NAMES).to_csv(path),
    "rows.csv": lambda path, x: pd.DataFrame(x, NAMES).to_csv(path, header=False),
    "spaces.1D": np.savetxt,
    "array.npy": np.save,
    "beside_places.mat": lambda path, x: files.matlab_v5(path, Z=x, xyz=noise(N, 3)),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("form", MATRICES)
def test_a_matrix_is_no_series_and_no_set_of_maps(tmp_path, form, writer):
    WRITERS[writer](tmp_path / f"sub-1_{writer}", MATRICES[form])
    for layout in ("frames,regions", "maps,regions"):
        with pytest.raises(cb.InputError, match="connectivity matrix"):
            cb.load(tmp_path, layout=layout)


STACK = np.stack([correlations(seed) for seed in range(0, 15, 3)])
LOWER, UPPER = np.tril_indices(N, -1), np.triu_indices(N, 1)
OTHER_FORMS = {
    "first axis": STACK,
    "middle axis": STACK.transpose(1, 0, 2),
    "last axis": STACK.transpose(1, 2, 0),
    "sessions too": np.stack([STACK, STACK], 1),
    "end to end": np.vstack(STACK),
    "side by side": np.hstack(STACK),
    "extra columns": np.c_[R, noise(N, 2)],
    "lower triangles": STACK[:, *LOWER],
    "upper triangles in columns, Fisher z": np.arctanh(STACK[:, *UPPER]).T,
    "triangles with the diagonal": STACK[:, *np.tril_indices(N)],
    "whole, unrolled": STACK.reshape(5, -1),
    "list of connections": np.c_[*UPPER, R[UPPER]],
}


@pytest.mark.parametrize("form", OTHER_FORMS)
@pytest.mark.parametrize("write", [files.matlab_v5, files.hdf5])
def test_stacks_and_vectors_are_no_series(tmp_path, form, write):
    name = "all.mat" if write is files.matlab_v5 else "all.h5"
    write(tmp_path / name, data=OTHER_FORMS[form], age=noise(5))
    with pytest.raises(cb.InputError, match=r"it is .*connectivity"):
        cb.load(tmp_path, kind="series")


def test_a_ragged_triangle_and_named_pairs(tmp_path):
    rows = [" ".join(map(str, row[: i + 1])) for i, row in enumerate(R)]
    (tmp_path / "ragged.txt").write_text("\n".join(rows))
    pairs = [f"{NAMES[i]}-{NAMES[j]}" for i, j in zip(*LOWER, strict=True)]
    table(tmp_path / "pairs.csv", noise(9, len(pairs)), pairs)
    for path in tmp_path.glob("*.*"):
        with pytest.raises(cb.InputError, match=r"it is .*connectivity"):
            cb.load(path, kind="series")


def test_a_whole_matrix_may_be_one_map_but_a_stack_is_not_cut_across(tmp_path):
    np.save(tmp_path / "a.npy", STACK.transpose(1, 2, 0))
    with pytest.raises(cb.InputError, match="connectivity matrix for each scan"):
        cb.load(tmp_path, kind="map")
    cohort = cb.load(tmp_path, layout="height,width,maps")
    np.testing.assert_allclose([scan.array for scan in cohort], STACK, rtol=1e-6)
    assert any("need not be symmetric" in note for note in cohort.notes)


def test_the_series_is_read_where_its_matrices_lie_beside_it(tmp_path):
    path = files.matlab_v5(tmp_path / "a.mat", ts=noise(30, N), fc=R, windows=STACK)
    assert cb.load(path, layout="frames,regions")[0].array.shape == (30, N)


@pytest.mark.parametrize("seed", range(4))
def test_no_series_passes_for_connectivity(tmp_path, seed):
    for frames, regions in [
        (4, 4),
        (5, 5),
        (12, 12),
        (13, 12),
        (28, 28),
        (36, 6),
        (120, 45),
        (78, 3),
    ]:
        x = noise(frames, regions, seed=seed)
        padded, coded = x.copy(), x.copy()
        padded[frames // 2 :], padded[:, -1] = 0, 0
        coded[1], coded[:, 1] = -9999, -9999
        smooth = x.cumsum(0) / 10 + noise(frames, 1, seed=9)
        for values in (x, x / 100, x / 5, 1e4 + x, (100 + 5 * x).round(), smooth, padded, coded):
            for oriented in (values, values.T, values[::-1], np.stack([values] * 3)):
                assert not connectivity_form(Recording(tmp_path, "a", oriented)), oriented


def test_real_graphs_and_edges(real_data):
    with pytest.raises(cb.InputError, match="connectivity matrix for each scan"):
        cb.load(real_data / "graphs/autism.npz", kind="series")
    edges = real_data / "rpn/edges.npy"
    for layout in ("regions,frames", "regions,maps"):
        with pytest.raises(cb.InputError, match="unrolled into a vector"):
            cb.load(edges, layout=layout)
    assert len(cb.load(edges, real_data / "rpn/participants.tsv", "site", kind="map")) == 91


RUN = noise(20, 5)
COLUMNS = [column[:, None] for column in RUN.T]


def conn_file(path, **more):
    names = ["Grey Matter", "White Matter", *(f"atlas.{name}" for name in files.NAMES)]
    data = cells([[noise(20, 1), noise(20, 16), *COLUMNS]])
    return files.matlab_v5(path, data=data, names=cells([names]), xyz=cells([noise(7, 3)]), **more)


def test_a_conn_file_is_a_series_for_each_session(tmp_path):
    data = tmp_path / "data"
    conn_file(data / "ROI_Subject001_Condition000.mat", data_sessions=np.repeat([1, 2], [12, 8]))
    conn_file(data / "ROI_Subject001_Condition001.mat")
    cohort = cb.load(data, standardize=False)
    np.testing.assert_allclose(np.vstack([scan.array for scan in cohort]), RUN, rtol=1e-6)
    assert ([scan.frames for scan in cohort], len(cohort.people)) == ([12, 8], 1)
    assert (cohort.regions[0], len(cohort.excluded)) == ("atlas.V1", 1)
    assert any("dropped: Grey Matter, White Matter" in note for note in cohort.notes)
    with pytest.raises(cb.InputError, match="position in CONN's project"):
        cb.load(data, table(tmp_path / "people.tsv", {"id": [3, 1]}))
    rows = {"id": [3], "file": ["ROI_Subject001_Condition000.mat"]}
    assert cb.load(data, table(tmp_path / "people.tsv", rows)).people == ["3"]


STRUCTS = np.array(list(zip(files.NAMES, COLUMNS, strict=True)), [("name", "O"), ("x", "O")])
BY_REGION = {
    "cells": {"x": cells([COLUMNS]), "names": cells([files.NAMES])},
    "structs": {"data": STRUCTS},
    "fields": {"data": {f"ROI{i + 1}": column for i, column in enumerate(COLUMNS)}},
}


@pytest.mark.parametrize("form", BY_REGION)
def test_an_array_for_each_region_is_asked_about(tmp_path, form):
    files.matlab_v5(tmp_path / "sub-1.mat", **BY_REGION[form])
    with pytest.raises(cb.InputError, match="--kind"):
        cb.load(tmp_path)
    (scan,) = cohort = cb.load(tmp_path, kind="series", standardize=False)
    np.testing.assert_allclose(scan.array, RUN, rtol=1e-6)
    assert cohort.regions[0] == ("ROI1" if form == "fields" else "V1")
    assert len(cb.load(tmp_path, kind="map")) == 5


def test_cells_that_are_called_maps_are_maps(tmp_path):
    files.matlab_v5(tmp_path / "sub-1.mat", betas=cells([COLUMNS]))
    assert (cb.load(tmp_path).kind, len(cb.load(tmp_path))) == ("map", 5)
