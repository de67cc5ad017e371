"""A loaded explainer and a stored study give the findings that they gave before, or refuse."""

import numpy as np
import pytest

import counterbold as cb
from counterbold import store
from tests.support.designs import ROWS, Study
from tests.support.files import table

TABLES = ("regions", "connections", "networks", "time")


def assert_same(first, second, **options):
    expected, actual = (cb.summarize(result, **options) for result in (first, second))
    assert (
        expected.null.description == actual.null.description and expected.regions.significant.any()
    )
    assert all(getattr(expected, name).equals(getattr(actual, name)) for name in TABLES)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    train, test = Study(**ROWS["siblings, sites, motion"], effect=1.5).cohort(0).split()
    classifier, folder = cb.train_classifier(train), tmp_path_factory.mktemp("saved")
    explainer = cb.explainer(device="cpu").fit(train, classifier)
    explainer.save(folder)
    return folder, classifier, train, test, explainer.explain(test)


def test_a_loaded_explainer_gives_the_same_findings_also_once_saved_again(saved, tmp_path):
    folder, classifier, _, test, result = saved
    loaded = cb.load_explainer(folder, classifier, "cpu")
    assert_same(result, loaded.explain(test))
    loaded.save(tmp_path)
    assert_same(result, cb.load_explainer(tmp_path, classifier, "cpu").explain(test))


def test_so_does_one_of_a_task(tmp_path):
    cohort, _ = cb.simulate("activation", people=60, regions=12, frames=48, planted=2)
    train, test = cohort.split()
    classifier = cb.train_classifier(train)
    explainer = cb.explainer(device="cpu").fit(train, classifier)
    explainer.save(tmp_path)
    loaded = cb.load_explainer(tmp_path, classifier, "cpu")
    assert_same(explainer.explain(test), loaded.explain(test))


def test_the_saved_test_has_nothing_for_each_person(saved):
    arrays = store.load(saved[0] / "differences.json", "test").arrays.values()
    assert {x.shape for x in arrays} == {(2, 16), (2, 120), (199,), (2048,)}


@pytest.mark.parametrize("options", [{"adjust": []}, {"permutations": 99}])
def test_other_options_need_the_training_scans(saved, options):
    folder, classifier, train, test, result = saved
    with pytest.raises(cb.InputError, match="train="):
        _ = cb.summarize(cb.load_explainer(folder, classifier).explain(test), **options).regions
    with_scans = cb.load_explainer(folder, classifier, "cpu", train=train)
    assert_same(result, with_scans.explain(test), **options)
    with pytest.raises(cb.InputError, match="not fitted to"):
        cb.load_explainer(folder, classifier, train=test)


def test_explained_people_who_outnumber_the_training_ones_are_tested(tmp_path):
    train, test = Study("map", effect=3.0).cohort(0).split(0.7)
    classifier = cb.train_classifier(train)
    explainer = cb.explainer(device="cpu").fit(train, classifier)
    explainer.save(tmp_path)
    result = explainer.explain(test)
    assert_same(result, cb.load_explainer(tmp_path, classifier, "cpu").explain(test), adjust=[])
    description = cb.summarize(result).null.description
    assert "of 84 people" in description and "the explained scans" in description


def test_a_study_keeps_what_it_was_last_adjusted_for(command, tmp_path):
    cohort, out = Study(motion="linear", people=40, effect=1.5).cohort(0), tmp_path / "out"
    (tmp_path / "data").mkdir()
    rows = ["participant_id,group,mean_fd,age"]
    for scan, age in zip(cohort, np.random.default_rng(0).uniform(20, 60, 40), strict=True):
        table(tmp_path / f"data/sub-{scan.name}_timeseries.tsv", scan.array, [*"abcdefghijklmnop"])
        rows.append(f"sub-{scan.name},{scan.label},{scan.info['mean_fd']},{age:.1f}")
    (tmp_path / "people.csv").write_text("\n".join(rows))
    reading = [tmp_path / "data", "--participants", tmp_path / "people.csv", "--label", "group"]

    def methods(*words):
        assert command(*words, "--controls", "none")[0] == 0
        assert command("report", out)[0] == 0
        return (out / "report.html").read_text()

    assert "allows for head motion and age." in methods(
        "run", *reading, "--out", out, "--adjust", "age"
    )
    assert "allows for head motion and age." in methods("check", out)
    assert "It allows for" not in methods("check", out, "--adjust", "none")
    code, message = command("check", out, "--adjust", "height")
    assert code == 1 and "Cannot adjust for 'height'" in message
    page = methods("check", out, "--adjust", "default")
    assert "allows for head motion." in page and "Winkler, A. M., Ridgway" in page
