"""The group factor alone, with no clear factors before it."""

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold import store
from counterbold.features.connectivity import connectivity, edges
from counterbold.methods.anchored.factors.fit.fitter import FactorFitter
from counterbold.methods.anchored.group.witness import Witness
from tests.support import twins
from tests.support.scans import CLASSES, counterfactuals, statuses

FIRST, SECOND = [1, 4, 7], [10, 13, 16]


@pytest.fixture(autouse=True)
def no_clear_factors(monkeypatch):
    monkeypatch.setattr(FactorFitter, "fit", lambda self: None)


def fitted(train, model):
    return cb.explainer(device="cpu").fit(train, model)


def diffuse_series(lasting, people=240, regions=20, frames=120):
    """Mix noise by a matrix in which classes differ a little, and people by `lasting`."""
    rng = np.random.default_rng(0)
    effect = 0.012 * rng.standard_normal((regions, regions))
    effect[np.ix_(FIRST, SECOND)] = 0.07
    arrays = []
    for person in range(people):
        of_person = lasting * rng.standard_normal((regions, regions))
        mixing = np.eye(regions) + (effect if person % 2 else -effect) + of_person
        arrays.append(rng.standard_normal((frames, regions)) @ mixing)
    return cb.Cohort.from_arrays(arrays, [CLASSES[i % 2] for i in range(people)]).split(0.25)


def maps_of(n_classes, elements=120, each=12):
    """Give maps whose classes each raise two elements, and a model that reads those."""
    rng = np.random.default_rng(0)
    means = 4 * np.eye(n_classes, elements // 2).repeat(2, 1)
    x = np.tile(means, (each, 1)) + rng.standard_normal((n_classes * each, elements))
    names = [f"c{k:02}" for k in range(n_classes)]
    model = torch.nn.Linear(elements, n_classes, bias=False)
    model.weight.data = torch.tensor(means).float() / 4
    return cb.Cohort.from_arrays(x, names * each, kind="map"), cb.Classifier(model, names)


@pytest.mark.parametrize("build", [twins.exact, twins.decisions_only])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("twin", [t for t in twins.OVERLAPPING_TWINS if t not in ("lags", "bands")])
def test_ignored_evidence_stays_though_it_overlaps_the_used(twin, side, build):
    ratio, flipped = twins.twin_ratio(twin, side, build, seed=100)
    assert ratio <= 0.15 and flipped == 1


def test_sixty_classes_take_no_more_gradients_each_than_six():
    def fit(n_classes):
        cohort, classifier = maps_of(n_classes)
        counts = []
        classifier.model.register_forward_hook(
            lambda _, x, y: counts.append(len(y) if y.requires_grad else 0)
        )
        return fitted(cohort, classifier), sum(counts) / n_classes, cohort

    explainer, each_of_sixty, cohort = fit(60)
    assert each_of_sixty <= fit(6)[1]
    assert len(explainer.describe()["witness_quality"]) == 60
    result = explainer.explain(cohort[:20], target="c59")
    assert statuses(result) == {"flipped"}
    for e in result:
        source = int(e.predicted[1:])
        in_the_two = e.difference[[2 * source, 2 * source + 1, 118, 119]]
        assert np.square(in_the_two).sum() > 0.9 * np.square(e.difference).sum()


@pytest.mark.parametrize(("lasting", "reliability"), [(0.0, 0.0), (0.08, 0.55)])
def test_an_edit_is_as_personal_as_the_halves_of_a_scan_agree(lasting, reliability):
    """A correlation varies by 2 × 0.08² ÷ 1.13² between people, and by 1 / 120 by chance."""
    train, test = diffuse_series(lasting)
    explainer = fitted(train, cb.train_classifier(train, "connectivity"))
    assert explainer.describe()["personal_reliability"] == pytest.approx(reliability, abs=0.1)
    result = [e for e in explainer.explain(test) if e.target == "case"]
    before, after, cases = (
        edges(connectivity(twins.stacked(arrays)))
        for arrays in (
            [e.original for e in result],
            counterfactuals(result),
            [scan.array for scan in train if scan.label == "case"],
        )
    )
    usual = (after - before).mean(0)
    push = (after - before) / usual
    is_edited = usual.abs() > usual.abs().median()
    is_past = (before - cases.mean(0)) * usual > 0
    ratio = push[is_past & is_edited].mean() / push[~is_past & is_edited].mean()
    personal = np.mean([e.factor_changes[-1].personal for e in result])
    if lasting:
        assert ratio < 0.5 and personal > 0.1
    else:
        assert ratio > 0.7 and personal < 0.03


def test_maps_are_personal_only_if_people_have_several():
    rng = np.random.default_rng(0)
    people = rng.standard_normal((60, 1, 40)) + (np.arange(60) % 2)[:, None, None] * 0.6
    x = (people + rng.standard_normal((60, 3, 40))).reshape(180, 40)
    labels = [CLASSES[i // 3 % 2] for i in range(180)]
    model = cb.Classifier(lambda x: x.mean(1) - 0.3, CLASSES)
    repeated = cb.Cohort.from_arrays(x, labels, [str(i // 3) for i in range(180)], kind="map")
    assert fitted(repeated, model).describe()["personal_reliability"] == pytest.approx(0.5, abs=0.1)
    single = cb.Cohort.from_arrays(x, labels, kind="map")
    assert fitted(single, model).describe()["personal_reliability"] is None


@pytest.mark.parametrize("kind", ["series", "matrix"])
def test_the_first_part_is_the_planted_block_in_its_own_units(kind, tmp_path):
    train, test = diffuse_series(0.04)

    def block(arrays):
        x = twins.stacked(arrays)
        return (connectivity(x) if kind == "series" else x)[:, FIRST][:, :, SECOND].mean((1, 2))

    if kind == "matrix":
        train, test = (
            cb.Cohort.from_arrays([np.corrcoef(s.array.T) for s in c], c.labels, kind="matrix")
            for c in (train, test)
        )
    classifier = cb.train_classifier(train, "connectivity")
    fitted(train, classifier).save(tmp_path)
    result = cb.load_explainer(tmp_path, classifier).explain(test)
    decided = classifier.predict(train)
    for e in result[:6]:
        part, *_, remainder = e.factor_changes
        assert (set(part.regions), part.feature) == ({*FIRST, *SECOND}, "connections")
        assert [part.value, part.after] == pytest.approx(
            block([e.original, e.counterfactual]).tolist(), abs=1e-4
        )
        members = block(s.array for s, k in zip(train, decided, strict=True) if k == e.target)
        assert part.typical_low < members.mean() < part.typical_high
        width = 2 * 1.96 * float(members.std()) / len(members) ** 0.5
        assert part.typical_high - part.typical_low == pytest.approx(width, rel=0.35)
        assert part.spread == pytest.approx(float(members.std()), rel=0.15)
        assert part.stability > 0.9 and part.share_low < part.share < part.share_high
        assert remainder.is_group and remainder.value < 0 < remainder.after
        assert sum(change.share for change in e.factor_changes) == pytest.approx(1, abs=1e-4)


def test_format_1s_pairs_of_three_classes_become_one_direction_for_each():
    means, pairs = 2 * torch.eye(3, 5), [(0, 1), (0, 2), (1, 2)]
    tensors = {}
    for lower, upper in pairs:
        stored = {
            "model.weight": (means[upper] - means[lower])[:, None] / 4,
            "model.bias": torch.zeros(1),
            "model.features.frame_weights": torch.zeros(0, 1),
            "gate": (means[upper] + means[lower])[None] / 2,
            "figures": torch.tensor([0.8, 0.5], dtype=torch.float64),
        }
        tensors |= store.nest(f"witness.{lower}.{upper}", stored)
    witness = Witness.from_format_1(store.Record({"pairs": pairs}, tensors, 1))
    source, target = torch.tensor([0, 2, 1]), torch.tensor([1, 0, 2])
    axis = witness.between(source, target)
    torch.testing.assert_close(axis.weight, (means[target] - means[source]) / 4)
    torch.testing.assert_close(axis.score(means[target, None]), torch.ones(3))
    torch.testing.assert_close(axis.stride, torch.full((3,), 0.5))


def test_the_shares_of_a_models_own_weights_do_not_depend_on_the_people():
    maps = np.random.default_rng(0).normal(size=(60, 40))
    maps[:, 0] /= 100  # so that the classes hardly differ where the weight is largest
    cohort = cb.Cohort.from_arrays(maps, participants=range(60), kind="map")
    model = cb.Regressor(lambda x: 3 * x[:, 0] + x[:, 1] - x[:, 2])
    table = fitted(cohort[5:], model).explain(cohort[:5], change=1)[0].factors
    assert len(table)
    np.testing.assert_allclose(table.share_low, table.share, atol=1e-4)
    np.testing.assert_allclose(table.share_high, table.share, atol=1e-4)


def test_a_part_falls_where_a_blocks_activity_falls():
    labels = np.arange(120) % 2
    series = np.random.default_rng(0).normal(size=(120, 12, 20))
    series[np.ix_(labels == 1, range(12), FIRST)] += 0.6
    series[np.ix_(labels == 1, range(12), SECOND)] -= 0.6
    names = [CLASSES[label] for label in labels]
    cohort = cb.Cohort.from_arrays(series, names, range(120), standardize=False)

    def model(x):
        contrast = x[:, :, FIRST].mean((1, 2)) - x[:, :, SECOND].mean((1, 2)) - 0.6
        return torch.stack([-contrast, contrast], 1)

    explainer = fitted(cohort[2:], cb.Classifier(model, CLASSES))
    parts = explainer.explain(cohort[:1], target="case")[0].factor_changes
    changes = {tuple(sorted(part.regions)): part.change for part in parts}
    assert (changes[tuple(FIRST)], changes[tuple(SECOND)]) == ("rises", "falls")
