"""Matrices come back as they were saved, whatever the format, and bad ones are named."""

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import sym_matrix_to_vec
from scipy import sparse

import counterbold as cb
from counterbold.data import limits
from tests.support import files
from tests.support.files import cells, noise, table
from tests.support.matrices import REGIONS, matrices, with_diagonal

N = REGIONS
NAMES = [f"LH_area_{chr(97 + i)}" for i in range(N)]
PEOPLE = [f"sub-{i:02}" for i in range(1, 15)]
R = matrices("correlation")[: len(PEOPLE)]
LOWER, UPPER = np.tril_indices(N, -1), np.triu_indices(N, 1)


def assert_holds(cohort, expected):
    assert (cohort.kind, len(cohort), cohort.excluded) == ("matrix", len(expected), ())
    np.testing.assert_allclose([scan.array for scan in cohort], expected, atol=1e-6)


def save_each(folder, arrays, name="{}.npy", write=np.save):
    for person, array in zip(PEOPLE, arrays, strict=False):
        write(files.at(folder / name.format(person)), array)
    return folder


def without(region, x):
    gap = np.arange(N) == region
    return np.where(gap | gap[:, None], np.nan, x)


def named_csv(path, x, names=NAMES):
    pd.DataFrame(x, names, names).to_csv(path)


WRITERS = {
    "bare.csv": lambda path, x: pd.DataFrame(x).to_csv(path, header=False, index=False),
    "numbered.csv": lambda path, x: pd.DataFrame(x).to_csv(path),
    "counted.tsv": lambda path, x: pd.DataFrame(x).to_csv(path, sep="\t", index=False),
    "header.tsv": lambda path, x: table(path, x, NAMES),
    "names.csv": named_csv,
    "german.csv": lambda path, x: pd.DataFrame(x, NAMES, NAMES).to_csv(path, sep=";", decimal=","),
    "r.txt": lambda path, x: pd.DataFrame(x, NAMES, NAMES).to_csv(
        path, sep=" ", index_label=False, quoting=2, na_rep="NA"
    ),
    "rows.csv": lambda path, x: pd.DataFrame(x, NAMES).to_csv(path, header=False, na_rep="n/a"),
    "spaces.txt": np.savetxt,
    "array.npy": np.save,
    "places.mat": lambda path, x: files.matlab_v5(path, fc=x, xyz=noise(N, 3)),
}
CONTENTS = {
    "correlation": R,
    "correlation without a diagonal": with_diagonal(R, np.nan),
    "correlation in the upper triangle": np.triu(R, 1),
    "correlation in a triangle of gaps": np.where(np.tri(N, k=-1, dtype=bool), R, np.nan),
    "fisher_z": matrices("fisher_z"),
    "covariance": matrices("covariance"),
    "binary": matrices("binary"),
    "weights that count": (1000 * matrices("weights")).round(),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("content", CONTENTS)
def test_a_file_for_each_person(tmp_path, content, writer):
    arrays = CONTENTS[content][:3]
    cohort = cb.load(save_each(tmp_path, arrays, "{}_" + writer, WRITERS[writer]))
    assert_holds(cohort, arrays)
    assert (cohort.measure, cohort.people) == (content.split()[0], PEOPLE[:3])
    is_named = writer in ("header.tsv", "names.csv", "german.csv", "r.txt", "rows.csv")
    assert cohort.regions[0] == (NAMES[0] if is_named else "1")


@pytest.mark.parametrize("writer", WRITERS)
def test_a_region_without_values_is_missing(tmp_path, writer):
    regions = [0, 5, N - 1]
    save_each(tmp_path, map(without, regions, R), "{}_" + writer, WRITERS[writer])
    cohort = cb.load(tmp_path)
    assert [np.flatnonzero(scan.missing).tolist() for scan in cohort] == [[i] for i in regions]
    assert cohort[0].array[2, 3] == pytest.approx(R[0, 2, 3])


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("named", [False, True])
def test_ragged_text(tmp_path, side, offset, named):
    def write(path, x):
        rows = [
            r[: i + 1 - offset] if side == "lower" else r[i + offset :] for i, r in enumerate(x)
        ]
        lines = [[name] * named + [*map(str, row)] for name, row in zip(NAMES, rows, strict=True)]
        path.write_text("\n".join(map(" ".join, [NAMES] * named + lines)))

    cohort = cb.load(save_each(tmp_path, R[:2], "{}.txt", write))
    np.testing.assert_allclose(cohort[1].encoded[0], R[1][UPPER], atol=1e-6)
    assert cohort.scan_kind.form == side


STACKS = {
    "first.npy": lambda path: np.save(path, R),
    "last.npy": lambda path: np.save(path, R.T),
    "last.mat": lambda path: files.matlab_v5(path, fc=R.T, labels=cells([NAMES]), age=noise(14)),
    "cells.mat": lambda path: files.matlab_v5(path, fc=cells([list(R)]), names=cells([NAMES])),
    "named.npz": lambda path: np.savez(path, x=R, roi_names=NAMES, subjects=PEOPLE),
    "first.h5": lambda path: files.hdf5(path, fc=R),
    "unrolled.npy": lambda path: np.save(path, R.reshape(len(R), -1)),
}


@pytest.mark.parametrize("name", STACKS)
def test_stacks(tmp_path, name):
    STACKS[name](tmp_path / name)
    cohort = cb.load(tmp_path / name, pd.DataFrame({"participant_id": PEOPLE}))
    assert_holds(cohort, R)
    assert cohort.people == PEOPLE
    assert cohort.regions[0] == (NAMES[0] if name.endswith((".mat", ".npz")) else "1")


def test_as_many_scans_as_regions(tmp_path):
    np.save(tmp_path / "all.npy", R[:N].T)
    assert_holds(cb.load(tmp_path, pd.DataFrame({"participant_id": PEOPLE[:N]})), R[:N])


def test_graphs_of_booleans_and_sparse_ones(tmp_path):
    graphs = matrices("binary")[:3]
    assert_holds(cb.load(save_each(tmp_path / "a", graphs > 0)), graphs)
    save_each(
        tmp_path / "b", graphs, "{}.mat", lambda p, x: files.matlab_v5(p, A=sparse.csc_array(x))
    )
    assert_holds(cb.load(tmp_path / "b"), graphs)


@pytest.mark.parametrize("separator", ["-", "_", " -- "])
@pytest.mark.parametrize("order", [LOWER, LOWER[::-1], UPPER, np.tril_indices(N)])
def test_a_table_of_named_edges_keeps_its_order(tmp_path, separator, order):
    z = matrices("tangent")[: len(PEOPLE)]  # whose values do not show their order
    names = [NAMES[i] + separator + NAMES[j] for i, j in zip(*order, strict=True)]
    frame = pd.DataFrame(z[:, *order], columns=names).assign(FIQ=noise(14))
    frame.insert(0, "subject", PEOPLE)
    frame.to_csv(tmp_path / "edges.csv", index=False)
    cohort = cb.load(tmp_path, measure="tangent")
    assert_holds(cohort, z[:, *order])
    assert (list(cohort.regions), cohort.people) == (NAMES, PEOPLE)
    np.testing.assert_allclose(cohort[3].encoded[0, : len(UPPER[0])], z[3][UPPER], atol=1e-6)


def test_edges_in_any_order_follow_the_atlas(tmp_path):
    names = [f"{NAMES[i]}-{NAMES[j]}" for i, j in zip(*UPPER, strict=True)]
    frame = pd.DataFrame(R[:, *UPPER], pd.Index(PEOPLE, name="participant_id"), names)
    atlas = pd.DataFrame({"index": range(1, N + 1), "name": NAMES[::-1]})
    cohort = cb.load(frame.sample(frac=1, axis=1, random_state=0), atlas=atlas)
    assert_holds(cohort, R[:, ::-1, ::-1][:, *LOWER])


def test_vectors_without_names(tmp_path):
    people = pd.DataFrame({"participant_id": PEOPLE})
    np.savetxt(tmp_path / "columns.txt", R[:, *UPPER].T)
    assert_holds(cb.load(tmp_path / "columns.txt", people, kind="matrix"), R[:, *UPPER])
    assert_holds(cb.load(save_each(tmp_path / "each", R[:, *LOWER])), R[:, *LOWER])
    tangent = sym_matrix_to_vec(matrices("tangent")[:14])
    np.save(tmp_path / "x.npy", tangent)
    assert cb.load(tmp_path / "x.npy", people).kind == "map"
    atlas = pd.DataFrame({"index": range(1, N + 1), "name": NAMES})
    cohort = cb.load(tmp_path / "x.npy", people, measure="tangent", atlas=atlas)
    assert_holds(cohort, tangent)
    assert list(cohort.regions) == NAMES


@pytest.mark.parametrize("form", [np.asarray, np.triu])
def test_regions_are_matched_by_name_on_both_axes(tmp_path, form):
    for i, person in enumerate(PEOPLE[:4]):
        order = np.random.default_rng(i).permutation(N)[: N - (i == 3)]
        named_csv(tmp_path / f"{person}.csv", form(R[i][order][:, order]), np.take(NAMES, order))
    networks = ["Vis", "Default"] * (N // 2)
    atlas = pd.DataFrame({"index": range(1, N + 1), "name": NAMES, "network": networks})
    cohort = cb.load(tmp_path, atlas=atlas)
    assert_holds(cohort[:3], form(R[:3]))
    assert np.flatnonzero(cohort[3].missing).tolist() == [*{*range(N)} - {*order}]
    assert [region.network for region in cohort.atlas.regions] == networks


def test_rows_in_another_order_than_the_columns(tmp_path):
    frame = pd.DataFrame(R[0], pd.Index(NAMES, name="region"), NAMES).iloc[::-1]
    frame.to_csv(tmp_path / "first.csv")
    frame.assign(region=frame.index).to_csv(tmp_path / "last.csv", index=False)
    for source in (frame, tmp_path / "first.csv", tmp_path / "last.csv"):
        assert_holds(cb.load(source), R[:1])


def test_a_list_of_connections(tmp_path):
    lists = [np.c_[*UPPER, r[UPPER]] for r in R[:2]]
    assert_holds(cb.load(save_each(tmp_path, lists, "{}.txt", np.savetxt)), with_diagonal(R[:2], 0))


def test_series_are_no_tables_of_edges(tmp_path):
    with pytest.raises(cb.InputError, match=r"sub-01.npy: it is 120 × 12"):
        cb.load(save_each(tmp_path, noise(2, 120, N)), measure="tangent")


def test_columns_name_the_regions_of_a_vector(tmp_path):
    atlas = pd.DataFrame({"index": range(1, N + 1), "name": NAMES})
    save_each(tmp_path, R[:, *UPPER])
    cohort = cb.load(tmp_path, columns=atlas, atlas=atlas.assign(name=NAMES[::-1]))
    assert_holds(cohort, R[:, ::-1, ::-1][:, *UPPER])


def test_a_large_cohort_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 100)
    cohort = cb.load(save_each(tmp_path, R, "{}.csv", named_csv))
    assert callable(cohort[0].source)
    assert_holds(cohort, R)


def changed(x, value, both=True):
    x = x.copy()
    x[1, 2] = value
    x[2, 1] = value if both else x[2, 1]
    return x


FAULTS = {
    "is square": R[0][:, :-2],
    "not symmetric": changed(R[0], -0.99, both=False),
    "out of range": changed(R[0], 1.7),
    "mixed measures": matrices("fisher_z")[0],
    "10 regions": R[0][:10, :10],
    "same form": R[0][LOWER],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("ending", [".npy", ".txt"])
@pytest.mark.parametrize("place", [0, 3])
def test_a_bad_file_is_named(tmp_path, fault, ending, place):
    arrays = [*R[:place], FAULTS[fault], *R[place:4]]
    save_each(tmp_path, arrays, "{}" + ending, np.save if ending == ".npy" else np.savetxt)
    with pytest.raises(cb.InputError, match=rf"^\S*{PEOPLE[place]}{ending}.*{fault}"):
        cb.load(tmp_path)


def test_a_matrix_without_numbers_is_left_out(tmp_path):
    cohort = cb.load(save_each(tmp_path, [np.full((N, N), np.nan), *R[:4]]))
    assert (len(cohort), cohort.excluded[0].file) == (4, str(tmp_path / "sub-01.npy"))


def test_a_measure_is_for_matrices(tmp_path):
    save_each(tmp_path, R[:2])
    with pytest.raises(cb.InputError, match="not for time series"):
        cb.load(tmp_path, kind="series", measure="partial")
    with pytest.raises(cb.InputError, match=r"sub-01.npy: .*only 0 and 1"):
        cb.load(tmp_path, measure="binary")


def test_real_graphs_and_edges(real_data):
    graphs = cb.load(real_data / "graphs/autism.npz")
    assert_holds(graphs, np.load(real_data / "graphs/autism.npz")["graphs"])
    edges = cb.load(real_data / "rpn/edges.npy", real_data / "rpn/participants.tsv", "site")
    assert_holds(edges, np.load(real_data / "rpn/edges.npy"))
    assert (graphs.measure, edges.measure, len(edges.regions)) == ("binary", "partial", 123)
