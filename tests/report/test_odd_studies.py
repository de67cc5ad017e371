"""The page claims no test, interval or second model that a study did not have."""

import numpy as np
import pytest

import counterbold as cb
from tests.support.pages import all_text, unpacked, visible_text


@pytest.fixture(scope="module")
def one_person():
    labels = np.arange(48) % 2
    x = np.random.default_rng(0).standard_normal((48, 8))
    x[:, :2] += 3 * labels[:, None]
    runs = {"run": np.arange(48) // 4}
    cohort = cb.Cohort.from_arrays(x, labels, ["sub-1"] * 48, kind="map", info=runs)
    train, test = cohort.split(0.4, by="run")
    return cb.explainer().fit(train, cb.train_classifier(train)).explain(test)


def test_one_persons_study_claims_nothing_about_other_people(one_person):
    text = all_text(cb.report(one_person, controls="none").html)
    assert "one person's means" in text and "Means over people" not in text
    assert "trained on other runs" in text and "trained on other people" not in text
    assert "too few people to look for subtypes" in text and "No subtypes were found" not in text
    assert "clearly disagreed" not in text


def test_what_was_not_tested_is_not_called_insignificant():
    cohort, truth = cb.simulate(people=40, regions=8, frames=48, size=1.5)
    train, test = cb.Cohort.from_arrays([scan.array for scan in cohort]).split()
    result = cb.explainer("attack").fit(train, truth.classifier()).explain(test)
    page = cb.report(result, controls="none").html
    text = all_text(page)
    assert "None was tested" in text and "None is significant" not in text
    assert "(not significant)" not in text
    assert unpacked(page)["direction-0"]["charts"]["top_regions"]["legend"][1] == "Not tested"


def test_the_methods_tell_of_a_second_model_only_if_there_was_one(one_person):
    for result, has_judge in (one_person, True), (one_person[:1], False):
        text = visible_text(cb.report(result, controls="none").html)
        assert ("we showed them to a second one" in text) == has_judge
        assert ("No second model could be fitted" in text) != has_judge


def test_every_table_and_picture_of_the_analyses_can_be_downloaded():
    train, test = cb.simulate("activation", people=40, regions=8, kind="map", size=2)[0].split()
    explainer = cb.explainer().fit(train, cb.train_classifier(train))
    analyses = cb.analyse(explainer, test, train)
    page = cb.report(explainer.explain(test), analyses=analyses, controls="none").html
    tables = unpacked(page)["cohort-data"]["tables"]
    for name in "class_transfer", "percentile_test", "difference_of_averages", "injection_test":
        assert f'data-table="{name}"' in page and name in tables
    for name in "confusion", "why_not", "exaggeration":
        assert f'data-picture="{name}"' in page
    columns = {
        column["heading"]: column["values"] for column in tables["class_transfer"]["columns"]
    }
    assert columns["Reached the target"] == analyses.class_transfer().assigned.tolist()
