"""The search for subtypes, on factor values with a known answer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from counterbold.stats.subtypes import separation
from counterbold.stats.subtypes.adjusting import Adjuster, nuisance_terms
from counterbold.stats.subtypes.search import find_subtypes

AXES = np.eye(3)


def subtypes(effects, rng, moves=None, sites=None):
    """By default, an edit takes back whatever stands out from the noise."""
    values = effects + rng.normal(size=effects.shape)
    if moves is None:
        moves = np.where(abs(values) > 2, -values, 0)
    table = pd.DataFrame(
        {"site": pd.Categorical(np.zeros(len(values)) if sites is None else sites)}
    )
    terms = nuisance_terms(table).to_numpy()
    return find_subtypes(values, moves, terms, np.arange(len(values)), rng)


@pytest.mark.parametrize("centres", [5 * AXES, np.array([[-4.0], [4.0]])])
@pytest.mark.parametrize("n_sites", [1, 17])
def test_few_people_are_enough_even_at_many_sites(centres, n_sites):
    rng = np.random.default_rng(0)
    causes = np.arange(35) % len(centres)
    answer = subtypes(centres[causes], rng, sites=rng.integers(n_sites, size=35))
    assert adjusted_rand_score(causes, answer.labels) > 0.9


ONE_POPULATION = {
    "one cause that shows in factor after factor": lambda rng, n: (
        20 * rng.random((n, 1)) ** np.array([0.5, 1, 4])
    ),
    "mild and severe cases": lambda rng, n: rng.choice([4, 14], (n, 1)) * np.ones(3),
    "three skewed severities": lambda rng, n: rng.exponential(5, (n, 3)),
    "any mixture of three causes": lambda rng, n: 20 * rng.dirichlet(np.ones(3), n),
    "outliers": lambda rng, n: 2 * rng.standard_t(2, (n, 3)),
}


@pytest.mark.parametrize("name", ONE_POPULATION)
@pytest.mark.parametrize("people", [35, 200])
def test_one_population_has_none(name, people):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        assert subtypes(ONE_POPULATION[name](rng, people), rng) is None


def test_edits_that_differ_in_people_who_do_not_are_no_subtypes():
    rng = np.random.default_rng(0)
    assert subtypes(np.zeros((90, 3)), rng, moves=8 * AXES[np.arange(90) % 3]) is None


def test_sites_are_no_subtypes():
    sites = np.arange(60) % 12
    assert subtypes(8 * AXES[sites % 3], np.random.default_rng(0), sites=sites) is None


def test_the_separation_of_a_uniform_distributions_halves():
    points = np.linspace(0, 1, 400)[:, None]
    labels = separation.cluster(points, 2, 5)
    assert separation.separation(points, labels) == pytest.approx(12**0.5, rel=0.02)


def test_subtypes_show_through_site_effects_that_are_as_large():
    rng = np.random.default_rng(0)
    causes, sites = np.arange(48) % 3, np.arange(48) % 4
    effects = 6 * AXES[causes] + rng.normal(0, 4, (4, 3))[sites]
    answer = subtypes(effects, rng, moves=-6 * AXES[causes], sites=sites)
    assert adjusted_rand_score(causes, answer.labels) == 1


def test_nuisances_explain_what_follows_them_and_not_noise():
    rng = np.random.default_rng(0)
    sites = np.arange(60) % 20
    values = np.c_[rng.normal(size=20)[sites], rng.normal(size=60)]
    of_site, of_noise = Adjuster(np.eye(20)[sites]).explained(values)
    assert of_site > 0.99 and of_noise < 0.1
