from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kurtosis

import counterbold as cb
from counterbold.data.kinds.constraints import SameMoments
from counterbold.data.windows import cut_windows, merge_windows, random_crops, window_starts
from counterbold.features.connectivity import connectivity


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def test_scans_of_any_length_are_z_scored_and_the_input_is_left_alone():
    arrays = [900 + 5 * noise(frames, 3) for frames in (20, 33)]
    cohort = cb.Cohort.from_arrays(arrays, labels=np.array([0, 1]))
    assert [scan.array.shape for scan in cohort] == [(20, 3), (33, 3)]
    assert cohort.labels == ["0", "1"]
    np.testing.assert_allclose(cohort[1].array.mean(0), 0, atol=1e-6)
    np.testing.assert_allclose(cohort[1].array.std(0), 1, atol=1e-6)
    assert arrays[0].mean() > 800


@pytest.mark.parametrize("standardize", [True, False])
def test_constant_regions_gaps_and_empty_frames_are_masked(standardize):
    x = noise(30, 5)
    x[:, 0], x[:, 1], x[4, 2], x[7] = 0.1, np.nan, np.inf, np.nan
    scan = cb.Cohort.from_arrays([x], standardize=standardize)[0]
    assert scan.missing.tolist() == [True, True, True, False, False]
    assert np.flatnonzero(scan.censored).tolist() == [7]
    assert not scan.array[~scan.valid].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arrays": []}, "at least one"),
        ({"arrays": [noise(9, 3), noise(9, 4)]}, "Scan 1 .* has 4 regions, not 3"),
        ({"arrays": [noise(9)]}, r"found shape \(9,\)"),
        ({"arrays": [np.ones((9, 3))]}, "every region is constant"),
        ({"arrays": [noise(9, 3)], "labels": "ab"}, "1 scan but 2 values for labels"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    with pytest.raises(cb.InputError, match=message):
        cb.Cohort.from_arrays(**arguments)


@given(st.lists(st.integers(1, 3), min_size=2, max_size=30), st.floats(0.05, 0.95), st.integers())
def test_no_person_is_on_both_sides_whatever_the_order(runs, share, seed):
    people = [person for person, count in enumerate(runs) for _ in range(count)]
    cohort = cb.Cohort.from_arrays(noise(len(people), 5, 2), [p % 2 for p in people], people)
    train, test = cohort.split(share, seed)
    assert train.people and test.people
    assert not set(train.people) & set(test.people)
    assert len(train) + len(test) == len(cohort)
    assert cohort[::-1].split(share, seed)[1].people == test.people


def test_split_is_stratified_and_depends_on_the_seed():
    cohort = cb.Cohort.from_arrays(noise(100, 5, 2), ["a"] * 70 + ["b"] * 30)
    assert Counter(cohort.split(0.2)[1].labels) == {"a": 14, "b": 6}
    assert cohort.split(0.2, seed=1)[1].people != cohort.split(0.2)[1].people


def test_split_by_family_and_by_run():
    cohort = cb.Cohort.from_arrays(noise(12, 5, 2))
    cohort = cohort.subset(replace(s, info={"family": str(i // 3)}) for i, s in enumerate(cohort))
    assert len({scan.info["family"] for scan in cohort.split(0.25, by="family")[1]}) == 1
    with pytest.raises(cb.InputError, match="both sides"):
        cohort.split(by="run")
    alone = cb.Cohort.from_arrays(noise(10, 5, 2), participants=["me"] * 10)
    assert len(alone.split(by="run")[1]) == 2


@given(st.integers(1, 90), st.integers(2, 40))
def test_windows_cover_every_frame_and_merge_back(frames, window):
    x = torch.randn(2, frames, 3)
    torch.testing.assert_close(merge_windows(cut_windows(x, window), frames), x)


def test_windows_are_half_a_window_apart_and_cover_the_tail():
    assert window_starts(300, 128) == [0, 64, 128, 172]
    assert window_starts(78, 128) == [0]


def test_crops_avoid_censored_frames():
    x = noise(100, 3)
    x[[30, 31, 70]] = np.nan
    scan = cb.Cohort.from_arrays([x])[0]
    assert all(random_crops([scan] * 4, 32).all() for _ in range(20))


def test_connectivity_is_pearson():
    x = noise(40, 5)
    np.testing.assert_allclose(connectivity(torch.tensor(x)), np.corrcoef(x.T), atol=1e-12)


def test_matching_moments_z_scores_again_and_leaves_the_rest():
    original = torch.tensor(cb.Cohort.from_arrays([noise(30, 4)])[0].array)[None]
    free = torch.rand(1, 30, 4) < 0.7
    free[..., 0] = False
    matched = SameMoments(original, free).project(3 * torch.randn(1, 30, 4) + 1)
    assert torch.equal(matched[~free], original[~free])
    torch.testing.assert_close(matched.mean(1), torch.zeros(1, 4))
    torch.testing.assert_close(matched.std(1, correction=0), torch.ones(1, 4))


def class_difference(cohort, statistic):
    means = [
        np.mean([statistic(s.array) for s in cohort if s.label == c], 0) for c in cohort.classes
    ]
    return means[0] - means[1]  # case minus control


def test_planted_connectivity_raises_the_planted_connections_only():
    cohort, truth = cb.simulate("connectivity", regions=30, planted=4)
    change = np.triu(class_difference(cohort, lambda x: np.corrcoef(x.T)), 1)
    assert np.argwhere(np.abs(change) > 0.15).tolist() == truth.connections.tolist()


def test_planted_activation_follows_the_task():
    cohort, truth = cb.simulate("activation", regions=30, planted=4)
    response = class_difference(cohort, lambda x: truth.task @ x / len(x))
    assert np.flatnonzero(np.abs(response) > 0.2).tolist() == truth.regions.tolist()


def test_no_effect_means_no_difference():
    cohort, truth = cb.simulate("none", regions=30)
    assert not len(truth.regions)
    assert np.abs(class_difference(cohort, lambda x: np.corrcoef(x.T))).max() < 0.12


def test_state_noise_is_not_gaussian():
    def excess(kind):
        cohort, _ = cb.simulate("none", noise=kind, regions=20)
        return np.abs(kurtosis(np.vstack([scan.array for scan in cohort]))).mean()

    assert excess("bold") < 0.2 < 0.4 < excess("states")


def test_planting_on_real_scans_keeps_lengths_gaps_and_other_regions():
    arrays = [noise(frames, 10, seed=frames) for frames in (40, 50, 60, 70)]
    arrays[0][:, :5] = 0
    base = cb.Cohort.from_arrays(arrays, participants="aabb")
    cohort, truth = cb.simulate("activation", base=base, planted=6)
    assert cohort.labels[0] == cohort.labels[1] != cohort.labels[2]
    for before, after in zip(base, cohort, strict=True):
        changed = np.abs(after.array - before.array).max(0) > 1e-4
        assert set(np.flatnonzero(changed)) == {r for r in truth.regions if not before.missing[r]}


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("filling", [0, -9999, 9999])
def test_frames_that_censor_or_pad_are_gaps(filling, standardize):
    x, gaps = 10000 + 40 * noise(30, 4), [0, 1, 12, 28, 29]
    x[:, 3] = 0
    filled, marked = x.copy(), x.copy()
    filled[gaps], marked[gaps] = filling, np.nan
    scan, expected = cb.Cohort.from_arrays([filled, marked], standardize=standardize)
    assert np.flatnonzero(scan.censored).tolist() == gaps
    np.testing.assert_array_equal(scan.array, expected.array)


def test_zeros_and_nines_among_their_like_are_data():
    thresholded, raw = noise(200, 4).clip(min=0), (10000 + 20 * noise(200, 4)).round()
    assert not thresholded.any(1).all() and (raw == 9999).any()
    assert all(scan.valid.all() for scan in cb.Cohort.from_arrays([thresholded, raw]))


@pytest.mark.parametrize("code", [-9999, -999, 99999, -32768])
def test_missing_value_codes_are_missing(code):
    series, values = noise(30, 4), noise(50).clip(min=0)
    series[7, 2] = values[7] = code
    assert cb.Cohort.from_arrays([series])[0].missing.tolist() == [False, False, True, False]
    assert np.flatnonzero(cb.Cohort.from_arrays([values], kind="map")[0].missing).tolist() == [7]


@pytest.mark.parametrize("form", [np.asarray, np.triu, lambda r: np.where(np.eye(6), np.nan, r)])
def test_matrices_in_memory_are_no_series(form):
    matrix = np.corrcoef(np.random.default_rng(0).standard_normal((6, 30)))
    with pytest.raises(cb.InputError, match="connectivity matrix"):
        cb.Cohort.from_arrays([form(matrix)])


def test_positions_and_masks_select_a_cohort():
    cohort = cb.Cohort.from_arrays(np.eye(4), [0.5, 1.5, 2.5, 3.5], list("abcd"), kind="map")
    assert cohort[np.array([3, 0])].participants == ["d", "a"]
    assert cohort[[False, True, True, False]].participants == ["b", "c"]
    assert cohort[np.int64(1)].participant == "b"
    assert len(cohort[[]]) == 0


def test_a_cohort_with_a_continuous_label_prints_no_classes():
    ages = np.linspace(20.5, 60.5, 30)
    cohort = cb.Cohort.from_arrays(np.eye(30), ages, range(30), kind="map")
    assert (
        repr(cohort) == "Cohort(30 scans, 30 people, 30 regions, labelled by a number, 0 excluded)"
    )
