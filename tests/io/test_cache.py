"""The cache is private, and has a limit that spares what is being read."""

import os
import subprocess
import sys

import numpy as np
import pytest

import counterbold as cb
from counterbold.data import limits
from counterbold.io.parsing import cache as caching
from counterbold.io.parsing import eviction
from counterbold.runtime import chunks
from tests.support.files import noise

ENTRY_BYTES = 128 + 8 * 100 * 10


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Four scans, and room for two."""
    monkeypatch.setattr(caching, "SETTLED_NS", -(10**9))
    paths = [tmp_path / f"sub-{i}.1D" for i in range(4)]
    for seed, path in enumerate(paths):
        np.savetxt(path, noise(100, 10, seed=seed))
    monkeypatch.setenv(eviction.LIMIT_VARIABLE, str(2.5 * ENTRY_BYTES / 1e9))
    return paths


def cached_arrays(cache):
    return set(cache.glob("*.npy"))


def test_entries_are_private_in_an_open_folder_as_older_ones_become(files, cache):
    cache.chmod(0o755)
    older = [cache / f"{'a' * 16}.{'b' * 16}.0.npy", cache / f"{'a' * 16}.json"]
    for path in (*older, cache / "mine.npy"):
        path.write_text("x")
        path.chmod(0o644)
    cb.load(files[0])
    assert len(cached_arrays(cache)) == 3
    assert [path.name for path in cache.iterdir() if path.stat().st_mode & 0o077] == ["mine.npy"]


def test_those_unused_for_longest_make_way(files, cache):
    cb.load(files[0])
    (first,) = cached_arrays(cache)
    cb.load(files[1])
    (second,) = cached_arrays(cache) - {first}
    for seconds, path in enumerate((first, second)):
        os.utime(path, (seconds, seconds))
    cb.load(files[0])
    cb.load(files[2])
    assert first.exists() and not second.exists() and len(list(cache.iterdir())) == 4


def test_a_cohort_on_disk_keeps_its_entries_while_it_lives(files, cache, monkeypatch):
    expected = cb.load(files[:3], cache=False)
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    cohort = cb.load(files[:3])
    np.savetxt(files[0], noise(100, 10, seed=9))
    cb.load(files[0])
    cb.load(files[3])
    for scan, same in zip(cohort, expected, strict=True):
        np.testing.assert_array_equal(scan.array, same.array)
    del cohort, scan
    assert len(cached_arrays(cache)) == 2


def test_another_process_keeps_its_entries_until_it_is_killed(files, cache):
    program = (
        "import sys, counterbold.data.limits as limits, counterbold as cb;"
        "limits.RESIDENT_BYTES = 0; cohort = cb.load(sys.argv[1:]); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, *files[:3]], **pipes) as study:
        study.stdout.readline()
        in_use = cached_arrays(cache)
        cb.load(files[3])
        assert len(in_use) == 3 and cached_arrays(cache) == in_use
        study.kill()
    cb.load(files[3])
    assert len(cached_arrays(cache)) == 2 and not list(cache.glob(".*"))


def test_a_lease_from_another_machine_holds_until_no_job_could_still_run(files, cache, monkeypatch):
    cb.load(files[0])
    (array,) = cached_arrays(cache)
    lease = cache / f".{'0' * 16}.{'1' * 16}.lease"
    lease.write_text(" ".join(array.name.split(".")[:2]))
    monkeypatch.setenv(eviction.LIMIT_VARIABLE, "0")
    cb.load(files[1])
    assert cached_arrays(cache) == {array}
    os.utime(lease, (0, 0))
    cb.load(files[1])
    assert not list(cache.iterdir())


def test_a_limit_must_be_a_number(files, monkeypatch):
    monkeypatch.setenv(eviction.LIMIT_VARIABLE, "20 GB")
    with pytest.raises(cb.InputError, match="COUNTERBOLD_CACHE_GB must be a number"):
        cb.load(files[0])


def test_jobs_fill_the_cache_and_a_broken_file_is_still_named(files, cache, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1)
    monkeypatch.setattr(chunks, "JOB_VALUES", 1)
    files[0].write_bytes(b"\0\1")
    alone = cb.load(files, cache=False)
    read_scan, parsed_here = caching.read_scan, []

    def noting(files, options):
        parsed_here.extend(files)
        return read_scan(files, options)

    monkeypatch.setattr(caching, "read_scan", noting)
    with cb.jobs(2):
        spread = cb.load(files)
    assert parsed_here == files[:1]
    assert spread.digest == alone.digest
    assert len(spread.excluded) == 1 and spread.excluded == alone.excluded
