"""The fewest connections, against optima that are known, and the fewest regions' caveat."""

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.data.kinds.matrices.sparse import Support, room, valid_moves
from counterbold.features.connectivity import connectivity, edges, from_edges
from tests.methods.test_matrices import require_valid
from tests.support.matrices import REGIONS, cohort_of, matrices, study
from tests.support.models import Counted, fewest_flips

UPPER = np.triu_indices(20, 1)
RNG = np.random.default_rng(0)
EDGES = (RNG.random((40, len(UPPER[0]))) < 0.4).astype(float)
WEIGHTS = RNG.choice([0, -1, 0.2], len(UPPER[0]), p=[0.8, 0.12, 0.08])
BIAS = 0.05 - np.median(EDGES @ WEIGHTS).round(1)
GRAPHS = cb.Cohort.from_arrays(
    [from_edges(torch.tensor(row), 20).numpy() for row in EDGES], None, range(40), kind="matrix"
)


def rule(x):
    weights = torch.tensor(WEIGHTS).to(x) if torch.is_tensor(x) else WEIGHTS
    return BIAS + x[:, *UPPER] @ weights


def decisions():
    return cb.Classifier(Counted(lambda x: (rule(x) > 0).astype(int)), ["low", "high"])


def fewest(train, model, test, **options):
    return cb.explainer().fit(train, model).explain(test, fewest_connections=True, **options)


def changed_edges(explanation):
    return [tuple(edge) for edge in np.argwhere(np.triu(explanation.difference)).tolist()]


def correlation_change(explanation):
    before, after = explanation.original, explanation.counterfactual
    measured = ~explanation.censored
    return np.triu(np.corrcoef(after[measured].T) - np.corrcoef(before[measured].T), 1)


@pytest.mark.parametrize("answers", ["gradient", "scores", "decisions"])
def test_a_linear_rule_of_graphs_is_changed_by_the_fewest_flips(answers):
    functions = {"gradient": rule, "scores": Counted(rule)}
    model = decisions()
    if answers in functions:
        model = cb.Classifier(functions[answers], ["low", "high"])
    result = fewest(GRAPHS, model, GRAPHS)
    assert {explanation.status for explanation in result} == {"flipped"}
    counts = [len(changed_edges(explanation)) for explanation in result]
    assert counts == [fewest_flips(row, WEIGHTS, BIAS) for row in EDGES]


def test_the_search_is_the_same_alone_at_any_strength_and_after_loading(tmp_path):
    model = decisions()
    explainer = cb.explainer(strength=5).fit(GRAPHS, model)
    explainer.save(tmp_path)
    model.model.calls = 0
    together = explainer.explain(GRAPHS, fewest_connections=True)
    assert model.model.calls < 40 * len(GRAPHS)
    for other in (cb.load_explainer(tmp_path, model), cb.explainer().fit(GRAPHS, model)):
        for row in (3, 17):
            (alone,) = other.explain(GRAPHS[row : row + 1], fewest_connections=True)
            np.testing.assert_array_equal(alone.counterfactual, together[row].counterfactual)


@pytest.mark.parametrize("with_gradient", [True, False])
def test_a_graph_loses_one_edge_of_each_triangle_that_a_model_looks_for(with_gradient):
    def has_a_triangle(x):
        first, second = (x[:, a, a + 1] * x[:, a, a + 2] * x[:, a + 1, a + 2] for a in (0, 5))
        return first + second - 0.5

    upper = np.triu(np.random.default_rng(0).random((40, 10, 10)) < 0.7, 1)
    cohort = cb.Cohort.from_arrays(upper | upper.swapaxes(1, 2), None, range(40), kind="matrix")
    model = cb.Classifier(
        has_a_triangle if with_gradient else Counted(has_a_triangle), ["no", "yes"]
    )
    for explanation in fewest(cohort, model, cohort, target="no"):
        triangles = has_a_triangle(explanation.original[None])[0] + 0.5
        assert explanation.predicted_after == "no"
        assert len(changed_edges(explanation)) == triangles


@pytest.mark.parametrize("change", [-2.4, 0.4])
def test_a_regressor_of_graphs_lands_with_the_fewest_flips(change):
    for explanation in fewest(GRAPHS, cb.Regressor(rule), GRAPHS[:4], change=change, tolerance=0.1):
        assert explanation.status == "flipped"
        assert len(changed_edges(explanation)) == {-2.4: 4, 0.4: 2}[change]


@pytest.mark.parametrize("measure", [name for name in MEASURES if name != "binary"])
@pytest.mark.parametrize("with_gradient", [True, False])
def test_one_edge_changes_where_one_is_enough_and_only_to_the_tolerance(measure, with_gradient):
    def read(x):
        return x[:, 1, 5] + 0.01 * x[:, 2, 3]

    cohort = cohort_of(matrices(measure))
    model = cb.Regressor(read if with_gradient else Counted(read))
    for explanation in fewest(cohort, model, cohort[:3], change=0.05):
        assert explanation.status == "flipped"
        assert changed_edges(explanation) == [(1, 5)]
        assert explanation.difference[1, 5] == pytest.approx(0.045, rel=0.02)
        require_valid(explanation.counterfactual, explanation.original, measure)


@pytest.mark.parametrize(
    ("measure", "frames"), [*((name, 60) for name in MEASURES), ("correlation", 8), ("fisher_z", 8)]
)
def test_matrices_flip_stay_valid_and_keep_their_frozen_regions(measure, frames):
    train, test = cohort_of(matrices(measure, frames), frames).split()
    frozen = np.setdiff1d(range(REGIONS), study(frames)[1].regions)[:2]
    for explanation in fewest(train, cb.train_classifier(train), test[:4], freeze_regions=frozen):
        assert explanation.status == "flipped"
        assert not explanation.difference[frozen].any()
        require_valid(explanation.counterfactual, explanation.original, measure)
        assert bool(explanation.caveat) == (frames < REGIONS)
        assert len(changed_edges(explanation)) <= 8 or frames < REGIONS
        assert measure == "binary" or explanation.probability_after < 0.6


def test_a_singular_matrix_changes_in_one_row_for_a_model_of_one_edge():
    cohort = cohort_of(matrices("correlation", 8), 8)
    model = cb.Regressor(lambda x: x[:, 1, 5])
    for explanation in fewest(cohort, model, cohort[:4], change=-0.05):
        assert explanation.status == "flipped"
        assert set.intersection(*map(set, changed_edges(explanation))) in ({1}, {5})


@pytest.mark.parametrize("with_gradient", [True, False])
def test_a_series_changes_in_one_correlation_and_in_no_other_region(with_gradient):
    def read(x):
        return connectivity(torch.as_tensor(x))[:, 1, 5]

    cohort = study()[0]
    model = cb.Regressor(read if with_gradient else Counted(read))
    for explanation in fewest(cohort, model, cohort[:3], change=0.2, freeze_frames=[0, 1]):
        change = correlation_change(explanation)
        assert np.argwhere(np.abs(change) > 1e-5).tolist() == [[1, 5]]
        assert change[1, 5] == pytest.approx(0.18, rel=0.02)
        assert np.flatnonzero(explanation.difference.any(0)).tolist() == [1, 5]
        assert not explanation.difference[:2].any()
        np.testing.assert_allclose(explanation.counterfactual.std(0), 1, atol=1e-5)


def test_the_middle_of_three_classes_is_not_overshot():
    def logits(x):
        r = x[:, 1, 5]
        return torch.stack([-r - 0.03, 0 * r, r - 0.03], 1)

    cohort = cohort_of(matrices("tangent"))
    model = cb.Classifier(logits, ["low", "middle", "high"])
    for explanation in fewest(cohort, model, cohort[:12], target="middle"):
        assert explanation.predicted_after == "middle"
        assert changed_edges(explanation) in ([], [(1, 5)])


def test_a_model_that_reads_no_connection_gets_the_usual_edit_with_a_caveat():
    cohort = cohort_of(matrices("covariance"))
    (explanation,) = fewest(cohort, cb.Regressor(lambda x: x[:, 3, 3]), cohort[:1], change=0.5)
    assert "usual edit" in explanation.caveat
    assert explanation.difference[3, 3] == pytest.approx(0.45, rel=0.02)


def test_a_scan_with_nothing_free_is_not_flipped():
    (explanation,) = fewest(GRAPHS, decisions(), GRAPHS[:1], freeze_regions=slice(1, None))
    assert explanation.status == "not_flipped"
    assert not explanation.difference.any()


@pytest.mark.parametrize("other", [{"fewest_regions": True}, {"hold": "site"}])
def test_questions_that_do_not_go_with_it_are_refused(other):
    with pytest.raises(cb.InputError, match=f"{next(iter(other))}, and not both"):
        fewest(GRAPHS, cb.Classifier(rule, ["low", "high"]), GRAPHS, **other)


def test_an_edges_room_ends_where_the_matrix_turns_singular():
    matrix = torch.tensor(matrices("correlation")[0])
    for direction in (-1, 1):
        rooms = room(matrix.inverse(), torch.full_like(edges(matrix), direction))
        moves = direction * rooms * (torch.arange(len(rooms)) == 7)
        assert abs(torch.linalg.eigvalsh(matrix + from_edges(moves, REGIONS))[0]) < 1e-9


def test_edges_that_move_together_share_their_room_by_their_gains():
    """Two edges of one region in the identity matrix are valid within the unit circle."""
    identity = torch.eye(3, dtype=torch.float64)
    wanted, gains = torch.tensor([[100.0, -100.0], [4.0, 3.0]], dtype=torch.float64)
    moves = valid_moves(identity, Support.of(torch.tensor([0, 1]), 3), wanted, gains)
    assert moves.norm() < 1
    assert moves.tolist() == pytest.approx([0.8, -0.6], abs=0.02)


@pytest.mark.parametrize(("read", "has_caveat"), [([2], False), (range(8), True)])
def test_the_fewest_regions_are_called_one_of_several_only_if_others_would_do(read, has_caveat):
    maps = np.random.default_rng(0).normal(size=(60, 12))
    cohort = cb.Cohort.from_arrays(maps, None, range(60), kind="map")
    model = cb.Regressor(lambda x: x[:, list(read)].sum(1))
    result = cb.explainer().fit(cohort, model).explain(cohort[:4], change=0.3, fewest_regions=True)
    for explanation in result:
        assert explanation.status == "flipped"
        assert ("one answer among several" in (explanation.caveat or "")) == has_caveat
