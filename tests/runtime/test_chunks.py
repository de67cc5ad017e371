"""A pass in chunks keeps their order, goes on after a kill, and starts jobs only if it is long."""

import os

import pytest
import torch

import counterbold as cb
from counterbold.runtime import chunks
from counterbold.runtime.chunks import (
    count_jobs,
    in_chunks,
    map_chunks,
    map_stored_chunks,
    stack_in_chunks,
)
from counterbold.store import Record


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 10)
    monkeypatch.setattr(chunks, "JOB_VALUES", 20)


def test_chunks_keep_the_order_and_a_large_item_stands_alone():
    divided = in_chunks([4, 6, 1, 30, 2], int)
    assert [chunk.items for chunk in divided] == [[4, 6], [1], [30], [2]]
    assert in_chunks([], int) == []


@pytest.mark.parametrize(
    ("count", "n_values", "expected"), [(8, 39, 0), (8, 60, 3), (2, 60, 2), (1, 600, 0)]
)
def test_each_job_must_have_enough_to_do(count, n_values, expected):
    with cb.jobs(count):
        assert count_jobs(in_chunks([1] * n_values, int)) == expected


def test_a_short_pass_stays_in_this_process():
    with cb.jobs(2):
        processes = map_chunks("Work", lambda _: os.getpid(), in_chunks([10, 10, 10], int))
        assert set(processes) == {os.getpid()}


def test_a_broken_pass_goes_on_in_jobs_and_leaves_nothing(tmp_path):
    def work(items):
        return Record({"items": items, "process": os.getpid()})

    divided, folder = in_chunks([6, 7, 8, 9, 10, 10, 10], int), tmp_path / "pass"
    broken = map_stored_chunks("Work", work, divided, folder)
    next(broken), next(broken)
    broken.close()
    with cb.jobs(2):
        outcomes = [record.settings for record in map_stored_chunks("Work", work, divided, folder)]
    assert [outcome["items"] for outcome in outcomes] == [chunk.items for chunk in divided]
    is_from_here = [outcome["process"] == os.getpid() for outcome in outcomes]
    assert is_from_here == [True] * 2 + [False] * 5
    assert not folder.exists()


def test_rows_are_stacked_in_order_across_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "FEWEST_STACKED_VALUES", 1)
    items = [4, 6, 1, 30, 2]
    rows = stack_in_chunks("Work", lambda item: torch.tensor([item, -item]), items, int)
    assert rows.tolist() == [[item, -item] for item in items]
