import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import counterbold as cb
from counterbold.methods.attribution import ATTRIBUTIONS
from tests.support.scans import CLASSES, ragged


@pytest.fixture(scope="module")
def linear(planted):
    """It ignores the first region and the last 32 frames."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(1280, 2))
    weight = model[1].weight.data.view(2, 64, 20)
    weight[..., 0] = weight[:, 32:] = 0
    return cb.Classifier(model, CLASSES), weight.numpy(), planted[1][:2]


def test_the_gradient_of_a_linear_model_is_its_weights(linear):
    classifier, weight, scans = linear
    np.testing.assert_allclose(cb.attribute("gradient", classifier, scans, "case"), [weight[1]] * 2)
    assert all(p.grad is None for p in classifier.model.parameters())


def test_integrated_gradients_sum_to_the_change_from_the_baseline(planted):
    train, test, _, _ = planted
    classifier = cb.Classifier(
        nn.Sequential(nn.Flatten(), nn.Linear(1280, 9), nn.Tanh(), nn.Linear(9, 2)), CLASSES
    )
    for baseline, start in ((None, 0 * train[0].array), (train[:1], train[0].array)):
        (attribution,) = cb.attribute(
            "integrated_gradients", classifier, test[:1], "case", baseline=baseline
        )
        low, high = classifier.logits(torch.tensor(np.stack([start, test[0].array])))[:, 1]
        assert attribution.sum() == pytest.approx(float(high - low), abs=1e-4)


def test_occlusion_is_zero_on_patches_that_the_model_ignores(linear):
    classifier, weight, scans = linear
    attribution = cb.attribute("occlusion", classifier, scans, "case")[0]
    assert np.abs(attribution[:, 0]).max() < 1e-6 and np.abs(attribution[40:]).max() < 1e-6
    assert attribution[0, 1] == pytest.approx((weight[1] * scans[0].array)[:16, 1].sum(), abs=1e-5)


def test_rise_is_flat_for_a_constant_model(planted):
    constant = cb.Classifier(lambda x: torch.zeros(len(x), 2), CLASSES)
    np.testing.assert_allclose(cb.attribute("rise", constant, planted[1][:1])[0], 0.5, atol=0.04)


def test_grad_cam_is_not_negative_and_follows_time_only(planted):
    conv = nn.Sequential(
        nn.Conv1d(20, 4, 3, padding=1), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 2)
    )
    for classifier in (
        cb.Classifier(conv, CLASSES, "regions,frames"),
        cb.train_classifier(planted[0], "bolt", max_steps=2),
    ):
        attribution = np.array(cb.attribute("grad_cam", classifier, planted[1][:4]))
        assert (
            attribution.min() >= 0
            and attribution.max() > 0
            and (attribution == attribution[..., :1]).all()
        )
    with pytest.raises(cb.InputError, match="name of a layer"):
        cb.attribute("grad_cam", planted[3], planted[1])


@pytest.mark.parametrize("method", sorted(set(ATTRIBUTIONS) - {"grad_cam"}))
def test_planted_regions_rank_first_and_gaps_get_nothing(planted, method):
    _, test, truth, classifier = planted
    cases = test.where(label == "case" for label in test.labels)[:3]
    sizes = cb.attribute(method, classifier, cases).regions.magnitude
    assert roc_auc_score(np.isin(range(20), truth.regions), sizes) == 1
    scans = ragged()[1:4]
    for scan, attribution in zip(scans, cb.attribute(method, classifier, scans), strict=True):
        assert attribution.shape == scan.array.shape and not attribution[~scan.valid].any()


def test_grad_cam_follows_the_rows_of_a_map_through_a_linear_layer():
    model = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Flatten(), nn.Linear(3, 2, bias=False))
    for weight in model.parameters():
        nn.init.ones_(weight)
    maps = cb.Cohort.from_arrays([[[1, 2], [0, -1], [4, 1]]], kind="map")
    (attribution,) = cb.attribute("grad_cam", cb.Classifier(model, CLASSES), maps, layer="0")
    assert attribution.tolist() == [[3, 3], [0, 0], [5, 5]]
