"""Explanations take little room on disk, and read back bit for bit."""

import pickle
import shutil

import numpy as np
import pytest

import counterbold as cb
from counterbold.data import limits
from counterbold.data.changes import apply_change, encode_change
from counterbold.data.explanation import load_explanations

ODD_VALUES = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 1e-45, -3e38], np.float32)


@pytest.mark.parametrize("shape", [(1,), (13,), (37, 11), (5, 3, 7)])
@pytest.mark.parametrize("share", [0, 0.1, 0.79, 0.9, 1])
def test_any_change_is_rebuilt_bit_for_bit(shape, share):
    rng = np.random.default_rng(0)
    original, other = rng.integers(2**32, size=(2, *shape), dtype=np.uint32).view(np.float32)
    original.flat[::3] = rng.choice(ODD_VALUES, original.flat[::3].shape)
    other.flat[::2] = rng.choice(ODD_VALUES, other.flat[::2].shape)
    counterfactual = np.where(rng.random(shape) < share, other, original)
    untouched = original.tobytes()
    for old, new in (original, counterfactual), (original.T, counterfactual.T):
        rebuilt = apply_change(old, encode_change(old, new))
        assert rebuilt.shape == new.shape and rebuilt.tobytes() == new.tobytes()
        assert not np.shares_memory(rebuilt, old)
    assert original.tobytes() == untouched


def test_other_numbers_than_float32_are_kept_whole():
    original, counterfactual = np.zeros(3, np.float32), np.array([0.1, 0.2, 0.3])
    rebuilt = apply_change(original, encode_change(original, counterfactual))
    assert rebuilt.tobytes() == counterfactual.tobytes()


@pytest.mark.parametrize(("n_regions", "most"), [(0, 0.032), (10, 0.132), (100, 0.83)])
def test_a_change_takes_room_by_what_it_changed(n_regions, most):
    original, noise = np.random.default_rng(0).standard_normal((2, 200, 100), np.float32)
    counterfactual = original.copy()
    counterfactual[:, :n_regions] += 0.1 * noise[:, :n_regions]
    change = encode_change(original, counterfactual)
    assert sum(x.nbytes for x in change.values()) <= most * original.nbytes


@pytest.fixture(scope="module")
def explain():
    """A function that explains two maps with gaps towards both other classes, into a folder."""
    rng = np.random.default_rng(0)
    maps = rng.standard_normal((60, 27), np.float32)
    for position, scan in enumerate(maps):
        scan[3 * (position % 3) :][:3] += 3
    maps[0, 20] = np.nan
    cohort = cb.Cohort.from_arrays(maps, [*"abc"] * 20, kind="map")
    explainer = cb.explainer().fit(cohort[2:], cb.train_classifier(cohort[2:], "pattern"))
    return lambda folder: explainer.explain(cohort[:2], "all", folder=folder)


def contents(explanations):
    ways = [way for e in explanations for way in (e, *e.alternatives)]
    arrays = [x for e in ways for x in (e.original, e.counterfactual, e.missing, e.censored)]
    return [(x.dtype, x.shape, x.tobytes()) for x in arrays]


def originals_in(folder):
    return sorted(path for path in folder.iterdir() if "_to-" not in path.name)


@pytest.mark.parametrize("resident", [limits.RESIDENT_BYTES, 0])
def test_all_targets_share_one_original(explain, resident, tmp_path, monkeypatch):
    expected = explain(None)
    monkeypatch.setattr(limits, "RESIDENT_BYTES", resident)
    result = explain(tmp_path)
    assert len(result) == 4 and len(originals_in(tmp_path)) == 2
    loaded = load_explanations(result.files)
    for explanations in result, loaded, pickle.loads(pickle.dumps(loaded)):
        assert contents(explanations) == contents(expected)


def test_alternatives_share_it_too(explain, tmp_path):
    first, second, *_ = explain(None)
    both, path = first.altered(alternatives=[second]), tmp_path / "both.json"
    both.save(path)
    assert (
        sum(file.read_bytes().count(first.original.tobytes()) for file in tmp_path.iterdir()) == 1
    )
    for stored in cb.Explanation.load(path), both.left_in(path):
        assert contents([stored]) == contents([both])


@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_lost_original_is_named_and_made_again(explain, fault, tmp_path):
    result = explain(tmp_path)
    files = sorted(tmp_path.iterdir())
    original = originals_in(tmp_path)[0]
    if fault == "missing":
        original.unlink()
    else:
        original.write_bytes(original.read_bytes()[:-20] + bytes(range(20)))
    with pytest.raises(cb.InputError, match=f"{original.name} is {fault}"):
        load_explanations(result.files)
    assert contents(load_explanations(explain(tmp_path).files)) == contents(result)
    assert sorted(tmp_path.iterdir()) == files


def test_a_series_left_on_disk_is_measured_without_reading_it(tmp_path):
    cohort, _ = cb.simulate(people=20, regions=6, frames=32)
    explainer = cb.explainer("attack").fit(cohort[1:], cb.train_classifier(cohort[1:]))
    result = explainer.explain(cohort[:1], folder=tmp_path)
    on_disk = result[0].left_in(result.files[0])
    shutil.rmtree(tmp_path)
    rms = np.sqrt(np.mean(result[0].difference ** 2, 0)) / result[0].original.std(0)
    assert rms.any()
    np.testing.assert_allclose(on_disk.region_change(), rms, rtol=1e-4)
    np.testing.assert_allclose(on_disk.size.mean_by_frame, result[0].difference.mean(1), rtol=1e-4)
