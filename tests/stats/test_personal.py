"""A person's edit is set beside the mean and spread of exactly the other people's."""

from dataclasses import replace

import numpy as np

import counterbold as cb
from counterbold.stats.personal import scan_changes


def test_the_others_are_everyone_else_who_has_the_feature():
    train, test = cb.simulate(people=60, regions=6, frames=48, size=1.5)[0].split(0.5)
    model = cb.train_classifier(train, "connectivity")
    result = cb.explainer("attack").fit(train, model).explain(test)
    edits = [e for e in result if e.status == "flipped" and e.target == "case"]
    edits[0] = replace(edits[0], missing=np.arange(6) == 2)
    edits[2] = replace(edits[2], participant=edits[1].participant)
    changes = cb.summarize(replace(result, explanations=edits)).changes
    rows = [changes.features.changes("connections", e)["connections"] for e in edits]
    by_person = np.array([rows[0], (rows[1] + rows[2]) / 2, *rows[3:]])

    for person, scans in enumerate([edits[:1], edits[1:3]]):
        others = scan_changes(scans, changes, "connections")[0].others
        expected = np.delete(by_person, person, 0)
        assert others.people == len(expected)
        np.testing.assert_allclose(others.mean, np.nanmean(expected, 0), atol=1e-6)
        features = np.array([9, 1, 4])
        deviations = np.nanstd(expected, 0)[features]
        np.testing.assert_allclose(others.deviation_in(features), deviations, atol=1e-6)
