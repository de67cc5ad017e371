import json
from pathlib import Path

import pytest
import torch

from counterbold import InputError, store


def record(value):
    return store.Record({"value": value}, {"x": torch.full((3,), float(value))})


@pytest.fixture
def path(tmp_path):
    store.save(tmp_path / "a.json", "thing", record(1))
    return tmp_path / "a.json"


def test_a_new_record_replaces_the_old_one(path):
    store.save(path, "thing", record(2))
    assert store.load(path, "thing").tensors["x"].tolist() == [2, 2, 2]
    assert sorted(p.suffix for p in path.parent.iterdir()) == [".json", ".safetensors"]


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
def test_a_failed_write_leaves_the_old_record_whole(path, monkeypatch, suffix):
    rename = Path.replace

    def full_disk(partial, final):
        if final.suffix == suffix:
            raise OSError("No space left on device")
        rename(partial, final)

    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(OSError):
        store.save(path, "thing", record(2))
    old = store.load(path, "thing")
    assert (old.settings, old.tensors["x"].tolist()) == ({"value": 1}, [1, 1, 1])


def test_truncated_arrays_are_noticed(path):
    arrays = next(path.parent.glob("*.safetensors"))
    arrays.write_bytes(arrays.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        store.load(path, "thing")


def test_a_newer_format_is_refused(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        store.load(path, "thing")


def test_a_users_file_is_not_overwritten(path):
    path.write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not a counterbold thing"):
        store.save(path, "thing", record(2))
    assert path.read_text() == '{"mine": 1}'


def never():
    raise AssertionError("The stored record should have been used.")


def test_a_cached_value_is_made_once(tmp_path):
    path = tmp_path / "a.json"
    conversions = {"to_record": record, "from_record": lambda stored: stored.settings["value"]}
    assert store.cached(path, "thing", lambda: 7, **conversions) == 7
    assert store.cached(path, "thing", never, **conversions) == 7
    assert store.cached(None, "thing", lambda: 8, to_record=never) == 8


def test_an_unusable_cached_record_is_replaced(path):
    def is_two(stored):
        return stored.settings["value"] == 2

    store.cached(path, "thing", lambda: record(2), is_usable=is_two)
    assert is_two(store.cached(path, "thing", never, is_usable=is_two))


def test_a_damaged_cached_record_is_made_again_unless_that_is_forbidden(path):
    path.write_text("{")
    with pytest.raises(store.Damaged):
        store.cached(path, "thing", never, remake_damaged=False)
    assert path.read_text() == "{"
    store.cached(path, "thing", lambda: record(2))
    assert store.load(path, "thing").settings == {"value": 2}
