"""Queries find a black box's weights, with no more calls than that needs."""

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.classifiers.builtin.linear import Features
from counterbold.data.units import Units
from counterbold.features.axes import FeatureAxes
from counterbold.methods.anchored.group.graph_queries import slopes_of_edges
from counterbold.methods.anchored.group.queries import Question, sensitivities_from_queries
from counterbold.methods.anchored.group.sparse_weights import fit_sparse
from counterbold.methods.space import EditSpace
from tests.support.matrices import cohort_of, matrices, smallest_eigenvalue
from tests.support.models import Counted


def spaces(cohort, model):
    model.prepare(cohort)
    units = Units.of(cohort)
    return [EditSpace.of([scan], model, units, False) for scan in cohort]


@pytest.mark.parametrize("seed", range(3))
def test_few_weights_among_many_features_are_found_exactly(seed):
    generator = torch.Generator().manual_seed(seed)
    moved = torch.randn(200, 3000, generator=generator) * torch.logspace(-1, 1, 3000)
    weight = torch.zeros(3000)
    weight[::300] = torch.randn(10, generator=generator)
    sparse = fit_sparse(moved, moved @ weight)
    assert sparse.quality > 0.999
    assert torch.equal(sparse.weight != 0, weight != 0)
    torch.testing.assert_close(sparse.weight, weight, atol=1e-3, rtol=0)


def test_neither_many_weights_nor_silence_pass_for_few_weights():
    generator = torch.Generator().manual_seed(0)
    moved = torch.randn(200, 1000, generator=generator)
    assert fit_sparse(moved, moved @ torch.randn(1000, generator=generator)).quality < 0.5
    assert fit_sparse(moved, torch.zeros(200)).quality == 0


def test_twelve_classes_with_scores_share_one_set_of_queries():
    maps = np.random.default_rng(0).normal(size=(40, 30))
    cohort = cb.Cohort.from_arrays(maps, None, range(40), kind="map")
    function = Counted(lambda x: x[:, :12])
    scans = spaces(cohort, cb.Classifier(function, range(12), output="logits"))
    questions = [Question(scans, lambda y, k=k: y[:, k], torch.ones(30)) for k in range(12)]
    features = Features(FeatureAxes(cohort.scan_kind, 30, 1), ["pattern"])
    sensitivities = sensitivities_from_queries(questions, features, torch.Generator())
    assert [s.pattern.nonzero().tolist() for s in sensitivities] == [[[0, k]] for k in range(12)]
    assert function.calls < 3000


def test_bare_decisions_show_both_sides_of_a_contrast_though_only_one_differs():
    maps = np.random.default_rng(0).normal(size=(40, 30))
    cohort = cb.Cohort.from_arrays(maps, None, range(40), kind="map")
    function = Counted(lambda x: (x[:, 0] > x[:, 1]).astype(int))
    scans = spaces(cohort, cb.Classifier(function, ["low", "high"]))
    question = Question(scans, lambda y: y[:, 1] - y[:, 0], torch.eye(30)[0])
    features = Features(FeatureAxes(cohort.scan_kind, 30, 1), ["pattern"])
    (sensitivity,) = sensitivities_from_queries([question], features, torch.Generator())
    weights = sensitivity.pattern[0] / sensitivity.pattern[0, 0]
    assert weights.tolist() == pytest.approx([1, -1, *[0] * 28], abs=0.2)


def test_bare_decisions_show_the_subnetwork_that_a_rule_of_graphs_reads():
    upper = np.triu(np.random.default_rng(0).random((40, 30, 30)) < 0.2, 1)
    cohort = cb.Cohort.from_arrays(upper | upper.swapaxes(1, 2), None, range(40), kind="matrix")
    function = Counted(lambda x: (x[:, :8, :8].sum((1, 2)) > 11).astype(int))
    scans = spaces(cohort, cb.Classifier(function, ["few", "many"]))
    slopes = slopes_of_edges(scans, lambda y: y[:, 1] - y[:, 0], torch.Generator())
    is_read = np.triu_indices(30, 1)[1] < 8
    assert slopes[is_read].min() > slopes[~is_read].abs().max()


@pytest.mark.parametrize("change", [-0.1, 0.1])
def test_a_black_box_of_three_edges_is_edited_in_those_alone(change):
    x = matrices("partial")
    read = [1, 2, 7], [5, 3, 9]
    model = cb.Regressor(Counted(lambda x: x[:, *read] @ [2.0, -1.0, 0.5]))
    cohort = cohort_of(x)
    for explanation in cb.explainer().fit(cohort, model).explain(cohort[:8], change=change):
        assert explanation.status == "flipped"
        squares = np.triu(explanation.difference) ** 2
        assert squares[read].sum() > 0.99 * squares.sum()
        assert smallest_eigenvalue(explanation.counterfactual, "partial") > 0


def test_making_a_move_of_few_edges_valid_changes_no_others():
    r = np.eye(4)
    r[0, 1] = r[1, 0] = 0.9
    cohort = cb.Cohort.from_arrays([r, r], kind="matrix", measure="correlation")
    z = torch.tensor(cohort[0].encoded)[None]
    constraint = cohort.scan_kind.constraint(z, torch.ones_like(z, dtype=bool), False)
    move = torch.tensor([0.1, 0, 0, 0, 0, 0.3])  # the first edge has no room for this
    valid = (constraint.project(z + move) - z).flatten()
    assert torch.equal(valid != 0, move != 0)
    assert float(valid[0]) == pytest.approx(0.08, abs=1e-5)  # which leaves an eigenvalue of 0.02
    assert float(valid @ move) == pytest.approx(0.1, rel=1e-4)
