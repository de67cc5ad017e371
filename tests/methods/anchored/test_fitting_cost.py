"""A fit does no work twice, holds no table twice, and its shortcuts change no result."""

from collections import Counter

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.data.kinds.series import Series
from counterbold.data.windows import cut_windows
from counterbold.features.axes import FeatureAxes
from counterbold.methods.anchored.group.answers import Answers
from counterbold.methods.anchored.group.part_search import Search
from counterbold.methods.anchored.group.repeats import Repeats
from counterbold.priors.gaussian import GaussianPrior
from tests.support.scans import CLASSES


def noise(people, frames, regions):
    arrays = np.random.default_rng(0).normal(size=(people, frames, regions))
    return cb.Cohort.from_arrays(arrays, [CLASSES[i % 2] for i in range(people)], range(people))


def test_a_fit_scores_each_scan_once_and_forgets_the_scores(monkeypatch):
    cohort = noise(30, 20, 4)
    model = cb.train_classifier(cohort, "connectivity")
    asked, ask = Counter(), type(model)._scores
    monkeypatch.setattr(
        type(model), "_scores", lambda self, scans: asked.update(scans) or ask(self, scans)
    )
    cb.explainer().fit(cohort, model)
    assert asked == dict.fromkeys(cohort, 1)
    before = model.scores(cohort)
    model.model.bias += 1
    torch.testing.assert_close(model.scores(cohort), before + 1)


def test_short_series_of_many_regions_are_scored_a_few_at_a_time():
    sizes = []
    model = cb.Regressor(lambda x: sizes.append(len(x)) or x[:, 0, 0])
    cohort = noise(12, 10, 1000)
    assert model.scores(cohort)[:, 0].tolist() == [scan.array[0, 0] for scan in cohort]
    assert max(sizes) == 4


def test_the_prior_of_whole_series_is_that_of_their_windows():
    series = [torch.randn(frames, 3) * torch.tensor([1, 2, 4]) for frames in (2500, 45, 16, 9)]
    windows = [window for x in series for window in cut_windows(x[None], 16)]
    whole, cut = (GaussianPrior.fit(x, 16, torch.device("cpu")) for x in (series, windows))
    torch.testing.assert_close(whole.variances, cut.variances, rtol=1e-3, atol=0)


def test_reliability_is_the_correlation_within_classes():
    classes = torch.arange(60) % 3
    lasting = 5 * torch.randn(3, 40)[classes] + torch.randn(60, 40)
    pairs = lasting[:, None] + torch.randn(60, 2, 40)
    answers = Answers.of(torch.eye(3)[classes], list(map(str, range(60))))
    repeats = Repeats(list(range(60)), lambda row: pairs[row].clone(), answers, are_halves=False)
    importance, weights = torch.rand(40), torch.randn(1, 40)
    reliability = repeats.reliability(importance, weights)
    means = torch.stack([pairs[classes == k].mean(0) for k in range(3)])
    deviations = (pairs - means[classes]).transpose(0, 1)
    pooled, summed = (deviations * importance).flatten(1), deviations @ weights[0]
    assert reliability.of_features == pytest.approx(float(pooled.corrcoef()[0, 1]), abs=1e-4)
    assert reliability.of_sums.item() == pytest.approx(float(summed.corrcoef()[0, 1]), abs=1e-4)


@pytest.mark.parametrize("rounding", [-1e-6, 1e-6])
def test_rounding_does_not_decide_the_sign_of_a_course_without_a_mean(rounding):
    weights = torch.zeros(4, 3)
    weights[:, 1] = torch.tensor([-1, 3, -1, -1]) + rounding
    (part,) = Search(FeatureAxes(Series(), 3, 4), False, 12).parts(weights.view(1, -1))
    assert part.readout.sign().tolist() == [-1, 1, -1, -1]
