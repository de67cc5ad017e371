"""Activation survives from blocks to the tables, and gaps in time stay gaps."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import counterbold as cb
from counterbold.classifiers.builtin.linear import Features
from counterbold.classifiers.builtin.reference import feature_choices
from counterbold.controls.realism import temporal_statistics
from counterbold.data.kinds.series import Series
from counterbold.features.axes import FeatureAxes
from counterbold.features.feature_set import FeatureSet
from counterbold.priors.directions import Directions
from tests.support.files import noise


def blocks(level=0.0, coupling=0.0, wave=0.0, lengths=(20, 21, 23), standardize=False, count=160):
    """Class b is raised in regions 0 and 1, couples 2 and 3, and follows a wave in 4."""
    arrays = []
    for i in range(count):
        x = noise(lengths[i % len(lengths)], 12, seed=i)
        if i % 2:
            x[:, :2] += level
            x[:, 2:4] += coupling * noise(len(x), 1, seed=count + i)
            x[:, 4] += wave * np.sin(np.arange(len(x)) * np.pi / 5)
        arrays.append(x)
    return cb.Cohort.from_arrays(arrays, "ab" * (count // 2), standardize=standardize)


@pytest.mark.parametrize(
    ("effects", "features"),
    [
        ({"level": 0.6}, "activation"),
        ({"coupling": 2.0}, "connectivity"),
        ({"wave": 2.0, "standardize": True}, "pattern"),
        ({"level": 0.4, "coupling": 1.1, "count": 400}, "activation+connectivity"),
    ],
)
def test_the_default_classifier_finds_the_effect_when_lengths_differ(effects, features, tmp_path):
    train, test = blocks(**effects).split(0.3)
    trained = cb.train_classifier(train)
    trained.save(tmp_path)
    loaded = cb.load_classifier(tmp_path)
    assert loaded.settings["features"] == features
    assert loaded.accuracy(test) > 0.85
    torch.testing.assert_close(loaded.scores(test), trained.scores(test))


def test_an_aborted_scan_does_not_shorten_the_pattern():
    assert feature_choices(blocks(lengths=(5, *[20] * 39)))["pattern"].axes.frames == 20


def test_a_frame_that_was_not_measured_counts_as_the_scans_mean():
    x = torch.tensor([[[10.0], [0.0], [14.0]]])
    assert Features(FeatureAxes(Series(), 1, 4), ["response"])(x).tolist() == [[10, 12, 14, 12]]
    assert Features(FeatureAxes(Series(), 1, 0), ["activation"])(x).tolist() == [[12]]


def test_counterfactuals_change_activation_and_the_tables_show_it():
    train, test = blocks(level=0.8).split(0.4)
    result = cb.explainer(device="cpu").fit(train, cb.train_classifier(train)).explain(test)
    summary = cb.summarize(result)
    rows = summary.regions.query("measure == 'activation' and target == 'b' and significant")
    assert rows.region.tolist() == ["1", "2"] and (rows.effect > 0.3).all()
    assert set(summary.ranking.groupby("source").head(2).region) == {"1", "2"}
    assert cb.evaluate(result).transfer.mean() > 0.8
    assert cb.probe(result)["accuracy"] > 0.8


def smooth(frames, regions, seed=0):
    return lfilter([1], [1, -0.8], noise(frames, regions, seed=seed), axis=0)


def test_frames_across_a_gap_are_not_neighbours():
    x = smooth(400, 60)
    gapped = np.where(np.random.default_rng(0).random((400, 1)) < 0.3, np.nan, x)
    whole, censored = cb.Cohort.from_arrays([x, gapped])
    expected = temporal_statistics(whole.array)
    np.testing.assert_allclose(
        temporal_statistics(censored.array, censored.censored), expected, atol=0.015
    )
    assert temporal_statistics(censored.array[~censored.censored])[4] < expected[4] - 0.04
    powers = [
        FeatureSet(Series(), 60, 400)["spectrum"].measure(scan).reshape(4, 60).mean(1)
        for scan in (censored, whole)
    ]
    np.testing.assert_allclose(*powers, rtol=0.15)


def test_padding_leaves_the_spectrum_as_it_is():
    x = smooth(50, 3)
    plain, padded = cb.Cohort.from_arrays([x, np.pad(x, ((2, 9), (0, 0)))])
    np.testing.assert_allclose(
        *map(FeatureSet(Series(), 3, 61)["spectrum"].measure, (plain, padded)), rtol=1e-4
    )


def test_nothing_relies_on_times_that_are_unknown():
    timed = cb.Cohort.from_arrays([smooth(40, 3, seed) for seed in range(10)], "ab" * 5)
    scrubbed = timed.subset(replace(scan, removed_frames=5) for scan in timed)
    assert list(feature_choices(scrubbed)) == ["connectivity"]
    assert np.isnan(FeatureSet(Series(), 3, 40)["spectrum"].measure(scrubbed[0])).all()
    assert np.isnan(FeatureSet(Series(), 3, 40)["pattern"].measure(scrubbed[0])).all()
    impulse = torch.zeros(1, 40, 3).index_fill(1, torch.tensor([20]), 1)

    def spread_to_next_frame(cohort):
        directions = Directions.fit(cohort, torch.zeros(10))
        return float(directions.along(impulse, impulse)[0, 21].abs().max())

    assert spread_to_next_frame(scrubbed) < 1e-5 < 0.01 < spread_to_next_frame(timed)
