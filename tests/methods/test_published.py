"""Published networks of connectivity flip, and their edits lie where the effect was planted."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import counterbold as cb
from tests.support.models import depends_on_rounding
from tests.support.published import RECIPES, as_matrices, planted

SHAPE = {"people": 100, "regions": 12, "frames": 48, "planted": 4, "size": 1.5}
EPOCHS = {"GCN": 30, "covariates": 30}  # these learn slowly, and cost little


@cache
def study():
    series, truth = planted(0, **SHAPE)
    regions = {series.regions[i] for i in truth.regions}
    return series.split(0.3), as_matrices(series).split(0.3), regions


@pytest.mark.parametrize("name", RECIPES)
@depends_on_rounding
def test_a_network_flips_by_its_own_answer_and_the_planted_regions_are_found(name):
    recipe = replace(RECIPES[name], learning_rate=2e-3)
    series, matrices, regions = study()
    train, test = series if recipe.takes_series else matrices
    network = recipe.train(train, epochs=EPOCHS.get(name, 12))
    classifier = cb.Classifier(network, train.classes, **recipe.options)
    result = cb.explainer().fit(train, classifier).explain(test)

    logits = recipe.answers(network, [e.counterfactual for e in result], [s.info for s in test])
    decisions = np.array(train.classes)[logits.argmax(1)]
    assert np.mean([e.predicted == e.label for e in result]) > 0.85
    assert np.mean(decisions == [e.target for e in result]) >= 0.95
    summary = cb.summarize(result, permutations=199)
    assert set(summary.regions.query("significant").region) == regions
