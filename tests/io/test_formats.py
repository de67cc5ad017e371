"""Whole cohorts, written in each format and read back."""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import counterbold as cb
from counterbold.data import limits
from counterbold.data.kinds import KINDS
from counterbold.io.layout.kinds import SPLITTERS
from counterbold.io.parsing import cache as caching
from tests.support import files
from tests.support.files import noise, table, zscore


def names(x):
    return [f"area_{chr(97 + i)}" for i in range(x.shape[1])]


WRITERS = {
    ".csv": lambda path, x: table(path, x, names(x)),
    ".tsv.gz": lambda path, x: table(path, x, names(x)),
    ".xlsx": lambda path, x: table(path, x, names(x)),
    ".txt": np.savetxt,
    ".1D": np.savetxt,
    ".netts.gz": lambda path, x: np.savetxt(path, x.T),
    ".npy": np.save,
    ".npz": lambda path, x: np.savez(path, series=x, tr=2.0),
    ".mat": lambda path, x: files.matlab_v5(path, tc=x, note="rest"),
    "_v73.mat": lambda path, x: files.matlab_v73(path, tc=x),
    ".h5": lambda path, x: files.hdf5(path, **{"rest/series": x, "tr": 2.0}),
    ".ptseries.nii": lambda path, x: files.ptseries(path, x, names(x)),
}


@pytest.mark.parametrize("ending", WRITERS)
@settings(max_examples=6)
@given(
    st.integers(2, 9),
    st.lists(st.integers(5, 30), min_size=2, max_size=3, unique=True),
    st.integers(-13, 4),
)
def test_a_cohort_survives_each_format(ending, regions, lengths, exponent):
    arrays = [10.0**exponent * noise(frames, regions, seed=frames) for frames in lengths]
    arrays[0][:, 0] = np.nan
    with tempfile.TemporaryDirectory() as folder:
        for i, x in enumerate(arrays):
            WRITERS[ending](Path(folder, f"sub-{i}{ending}"), x)
        cohort = cb.load(folder)
    assert cohort.participants == [f"sub-{i}" for i in range(len(arrays))]
    for scan, x in zip(cohort, arrays, strict=True):
        np.testing.assert_allclose(scan.array, np.nan_to_num(zscore(x)), atol=1e-5)


STACK = noise(3, 20, 6)
CELLS = np.empty(3, object)
CELLS[:] = list(STACK)
ONE_FILE = {
    "all.npy": lambda path: np.save(path, STACK),
    "all.npz": lambda path: np.savez(path, X=STACK, y=np.arange(3)),
    "unnamed.npz": lambda path: np.savez(path, *STACK),
    "named.npz": lambda path: np.savez(path, **{f"sub-{'bca'[i]}{i}": STACK[i] for i in (2, 0, 1)}),
    "last_axis.mat": lambda path: files.matlab_v5(path, data=STACK.transpose(1, 2, 0)),
    "cells.mat": lambda path: files.matlab_v5(path, data=CELLS),
    "v73.mat": lambda path: files.matlab_v73(path, data=STACK),
    "groups.h5": lambda path: files.hdf5(path, **{f"{'bca'[i]}{i}/ts": STACK[i] for i in range(3)}),
}


@pytest.mark.parametrize("name", ONE_FILE)
def test_a_cohort_in_one_file_gets_its_rows_of_the_table(tmp_path, name):
    ONE_FILE[name](tmp_path / name)
    people = table(tmp_path / "people.xlsx", {"Subject ID": ["b0", "c1", "a2"], "group": [1, 2, 1]})
    cohort = cb.load(tmp_path / name, people, "group", layout="frames,regions")
    scan_of = {scan.participant: scan for scan in cohort}
    for person, label, x in zip(["b0", "c1", "a2"], "121", STACK, strict=True):
        assert scan_of[person].label == label
        np.testing.assert_allclose(scan_of[person].array, zscore(x), atol=1e-6)


def test_an_empty_cell_does_not_shift_the_labels(tmp_path):
    cells = CELLS.copy()
    cells[1] = np.zeros((0, 0))
    people = table(tmp_path / "people.csv", {"id": ["a", "b", "c"]})
    cohort = cb.load(
        files.matlab_v5(tmp_path / "x.mat", data=cells), people, layout="frames,regions"
    )
    assert (cohort.participants, len(cohort.excluded)) == (["a", "c"], 1)


def test_ambiguous_containers_ask(tmp_path):
    both = files.matlab_v5(tmp_path / "a.mat", bold=STACK[0], motion=STACK[1])
    with pytest.raises(cb.InputError, match=r"several arrays, bold \(20 × 6\), motion"):
        cb.load(both)
    assert len(cb.load(both, variable="motion", layout="frames,regions")) == 1
    stack = files.matlab_v5(tmp_path / "stack.mat", data=STACK)
    with pytest.raises(cb.InputError, match="name its axes"):
        cb.load(stack)
    assert cb.load(stack, layout="regions,frames,scans")[0].array.shape == (20, 3)
    people = table(tmp_path / "people.csv", {"id": ["a", "b"]})
    with pytest.raises(cb.InputError, match=r"holds 3 scans, and .* has 2 rows"):
        cb.load(stack, people, layout="scans,frames,regions")


def test_maps_keep_their_units_and_mask_their_gaps(tmp_path):
    maps = 50 * noise(4, 9)
    maps[1, 3], maps[2] = np.nan, np.nan
    rows = table(tmp_path / "rows.tsv", {"participant_id": [*"aabb"], "task": [*"xyxy"]})
    for stored in (maps, maps.T):
        np.save(tmp_path / "maps.npy", stored)
        cohort = cb.load(tmp_path / "maps.npy", rows, "task", kind="map")
        assert (cohort.participants, cohort.labels) == ([*"aab"], [*"xyy"])
        np.testing.assert_allclose(cohort[1].array, np.nan_to_num(maps[1]), rtol=1e-6)
        assert np.flatnonzero(cohort[1].missing).tolist() == [3]
        assert "all NaN" in cohort.excluded[0].reason
    with pytest.raises(cb.InputError, match="BolT takes data of kind 'series'"):
        cb.train_classifier(cb.Cohort.from_arrays(noise(4, 9), "abab", kind="map"), "bolt")


def test_maps_one_to_a_file_and_images(tmp_path):
    for i, task in enumerate(["motor", "faces"]):
        np.savetxt(files.at(tmp_path / f"vectors/sub-1_task-{task}.txt"), noise(7, seed=i))
        np.save(files.at(tmp_path / f"images/sub-1_task-{task}.npy"), noise(5, 7, seed=i))
    vectors = cb.load(tmp_path / "vectors", label="task")
    assert (vectors.kind, vectors.labels) == ("map", ["faces", "motor"])
    np.testing.assert_allclose(vectors[0].array, noise(7, seed=1), rtol=1e-6)
    assert cb.load(tmp_path / "images", kind="map")[0].array.shape == (5, 7)
    np.save(tmp_path / "stack.npy", noise(3, 5, 7))
    assert [s.array.shape for s in cb.load(tmp_path / "stack.npy", kind="map")] == [(5, 7)] * 3


def test_files_that_are_no_scans_are_named_for_what_they_are(tmp_path):
    table(tmp_path / "a.csv", np.corrcoef(noise(5, 20)), [*"vwxyz"])
    table(tmp_path / "b.tsv", noise(9, 2), ["trans_x", "rot_x"])
    table(tmp_path / "c_events.tsv", noise(9, 2), ["onset", "duration"])
    np.save(tmp_path / "d.npy", [np.corrcoef(noise(5, 20))] * 3)
    kinds = {
        "d.npy": "a connectivity matrix",
        "a.csv": "a connectivity matrix",
        "b.tsv": "confounds",
        "c_events.tsv": "an events table",
    }
    for name, what in kinds.items():
        with pytest.raises(cb.InputError, match=f"{name}.* is .*{what}"):
            cb.load(tmp_path / name, kind="series")


@pytest.mark.parametrize("ending", WRITERS)
def test_a_truncated_file_costs_only_itself(tmp_path, ending):
    for i in range(3):
        WRITERS[ending](tmp_path / f"sub-{i}{ending}", noise(20 + i, 6, seed=i))
    broken = tmp_path / f"sub-1{ending}"
    broken.write_bytes(broken.read_bytes()[: broken.stat().st_size * 4 // 9])
    cohort = cb.load(tmp_path)
    assert cohort.participants == ["sub-0", "sub-2"]
    assert [exclusion.file for exclusion in cohort.excluded] == [str(broken)]


def test_input_past_a_limit_is_refused_unread(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("x", (10**6, 10**5), "f4", chunks=True)
    with pytest.raises(cb.InputError, match="400,000,000,000 bytes when unpacked, and the limit"):
        cb.load(tmp_path / "huge.h5")
    np.save(tmp_path / "wide.npy", np.zeros((5, 6000)))
    with pytest.raises(
        cb.InputError, match=r"wide.npy: it has 6,000 regions, and the limit is 5,000"
    ):
        cb.load(tmp_path / "wide.npy", layout="frames,regions")
    monkeypatch.setattr(limits, "TEXT_BYTES", 1 << 20)
    (tmp_path / "bomb.txt.gz").write_bytes(gzip.compress(b"0 " * (1 << 21)))
    with pytest.raises(cb.InputError, match="bytes when unpacked"):
        cb.load(tmp_path / "bomb.txt.gz")


def test_the_cache_is_used_and_never_stale(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(caching, "SETTLED_NS", -(10**9))
    path = table(tmp_path / "a.csv", noise(9, 3), [*"xyz"])
    first = cb.load(path)
    with monkeypatch.context() as patch:
        patch.delattr(caching, "read_scan")
        assert cb.load(path).digest == first.digest
    next(cache.glob("*.npy")).write_bytes(b"damaged")
    assert cb.load(path).digest == first.digest
    table(path, noise(10, 3, seed=1), [*"xyz"])
    assert cb.load(path)[0].frames == 10
    assert len(list(cache.iterdir())) == 2
    cb.load(table(tmp_path / "b.csv", noise(9, 3), [*"xyz"]), cache=False)
    assert len(list(cache.iterdir())) == 2


def test_workers_read_the_same(tmp_path):
    for i in range(3):
        np.savetxt(tmp_path / f"sub-{i}.1D", noise(9, 3, seed=i))
    assert cb.load(tmp_path, jobs=2, cache=False).digest == cb.load(tmp_path, jobs=1).digest


def test_scans_past_the_memory_budget_are_read_on_demand(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    np.save(tmp_path / "all.npy", STACK)
    cohort = cb.load(tmp_path / "all.npy", layout="scans,frames,regions")
    np.testing.assert_allclose(cohort[2].array, zscore(STACK[2]), atol=1e-6)
    np.save(tmp_path / "all.npy", -STACK)
    with pytest.raises(cb.InputError, match="changed after it was loaded"):
        assert cohort[2].array is None


def test_copies_of_a_scan_are_listed_and_never_split(tmp_path):
    cohort = cb.Cohort.from_arrays([noise(9, 3, seed=i // 2) for i in range(10)])
    assert cb.inventory(cohort)["copies"][0] == ["1", "2"]
    train, test = cohort.split(0.5)
    assert not {scan.digest for scan in train} & {scan.digest for scan in test}


def test_two_versions_of_the_readers_share_the_cache(tmp_path, cache):
    """They differ in one comment, in the most deeply nested reader."""
    package = shutil.copytree(Path(cb.__file__).parent, tmp_path / "installed/counterbold")
    path = table(tmp_path / "a.csv", noise(9, 3), [*"xyz"])
    program = f"import counterbold, {caching.__name__} as caching; caching.SETTLED_NS = -10**9"
    program += "; counterbold.load('a.csv')"

    def entries_after_loading():
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        subprocess.run(
            [sys.executable, "-c", program], cwd=path.parent, env=environment, check=True
        )
        return set(cache.glob("*.npy"))

    first = entries_after_loading()
    assert first and entries_after_loading() == first
    nested = max(sorted((package / "io").rglob("*.py")), key=lambda file: len(file.parts))
    nested.write_bytes(nested.read_bytes() + b"# changed\n")
    assert first < entries_after_loading()


def test_every_kind_can_be_read():
    assert SPLITTERS.keys() == KINDS.keys()
