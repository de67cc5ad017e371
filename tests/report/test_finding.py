"""The words of the first screen and of the Results, against studies whose cause is known."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import counterbold as cb
from counterbold.controls.verdict import Verdict
from counterbold.data.keys import annotated_key
from counterbold.report.directions import commonest_directions
from counterbold.report.preparation import prepare_content
from counterbold.report.text.finding import direction_finding, findings, headline, target_finding
from counterbold.report.text.results import results_text
from counterbold.report.text.setting import is_simulated, setting, simulation_note
from counterbold.report.text.trust import trust
from counterbold.study.checking import content_of
from tests.support.whole_brain import maps

SMALL = {"people": 80, "regions": 16, "frames": 96, "planted": 4}
RAW_VALUES = re.compile(r"\b(nan|None|inf)\b|\de[+-]\d|\b1 (scans|people|regions|edits)|[\[{]")


def content_for(cohort, model=None, controls="none", **request):
    train, test = cohort.split(test=0.4)
    result = cb.explainer().fit(train, model or cb.train_classifier(train)).explain(test, **request)
    return prepare_content(result, None, controls, None)


def all_words(content):
    verdict = trust(content)
    texts = [*headline(content), verdict.summary, *verdict.cautions, *results_text(content)]
    texts += [fact.text for fact in setting(content)]
    texts += [" ".join(figure) for figure in verdict.figures]
    text = "\n".join(texts)
    assert not RAW_VALUES.search(text), text
    assert 1 <= len(headline(content)) <= 2
    return text


def numbers_in(text):
    return {int(number) - 1 for number in re.findall(r"(?<![.\d])\d+(?![.\d])", text)}


@pytest.fixture(scope="module")
def coupled():
    cohort, truth = cb.simulate(**SMALL, size=1.2)
    return content_for(cohort, controls="cheap"), truth


def test_a_planted_coupling_is_named_with_its_sign_in_one_sentence(coupled):
    content, truth = coupled
    (sentence,) = headline(content)
    assert sentence.startswith("For the classifier to answer “case” instead of “control”, coupling")
    assert "would have to rise (and the reverse for “control”)" in sentence
    assert numbers_in(sentence) == set(truth.regions)
    finding = direction_finding(content, ("case", "control"))
    assert finding.elements == dict.fromkeys(truth.regions, -1)
    assert len(finding.connections) == 6 and (finding.effect[truth.regions] < 0).all()


def test_undoing_dilution_is_not_called_a_rise():
    """Where all regions share a signal, a case's own signal dilutes its other correlations."""
    rng = np.random.default_rng(0)
    series = rng.standard_normal((80, 96, 30)) + 1.5 * rng.standard_normal((80, 96, 1))
    base = cb.Cohort.from_arrays(series, participants=range(80))
    cohort, truth = cb.simulate("graded", base=base, planted=3)
    content = content_for(cohort, truth.classifier())
    means = content.summary.regions.query("source == 'case' and measure == 'connectivity'")
    assert (means.effect.to_numpy()[truth.regions] > 0).all()
    finding = direction_finding(content, ("case", "control"))
    assert finding.changes[0].sign == -1 and set(finding.changes[0].regions) == set(truth.regions)
    assert "the scans are real, but their labels were drawn at random" in simulation_note(content)


@pytest.mark.parametrize(
    ("effect", "subject"),
    [
        ("activation", "activation in"),
        ("band_power", "power at 0.1"),
        ("changing_coupling", "the fluctuation over time in coupling among"),
        ("burst", "the height of brief peaks in"),
    ],
)
def test_each_kind_of_evidence_is_named_and_rises_towards_the_cases(effect, subject):
    cohort, truth = cb.simulate(effect, **SMALL | {"frames": 192})
    content = content_for(cohort, truth.classifier())
    sentence = direction_finding(content, ("control", "case")).sentences[0]
    assert f"“control”, {subject}" in sentence and sentence.endswith("would have to rise.")
    regions = content.summary.regions.query("significant and target == 'case'").region
    assert numbers_in(sentence) == numbers_in(" ".join(regions)) <= set(truth.regions)
    all_words(content)


def test_a_lag_says_who_comes_to_lead():
    cohort, truth = cb.simulate("lag", **SMALL)
    finding = direction_finding(content_for(cohort, truth.classifier()), ("control", "case"))
    a, b, c, d = truth.regions + 1
    assert f"lead in time of regions {a} and {b} over regions {c} and {d}" in finding.sentence


def test_several_causes_are_named_apart_with_their_subtypes():
    cohort, truth = cb.simulate("one_of_three", people=200, regions=20, frames=96)
    content = content_for(cohort, truth.classifier())
    (change,) = findings(content)[0].changes
    assert change.sign == -1
    assert set(map(frozenset, change.sets)) == set(map(frozenset, truth.sets))
    assert "“case” fall into 3 subtypes" in headline(content)[1]
    assert "The test found 12 of these 12, and no other." in all_words(content)


def test_chance_is_not_called_a_finding():
    content = content_for(cb.simulate("none", **SMALL, seed=1)[0])
    assert headline(content)[0] == "No region or connection changes significantly."
    assert "may be chance" in headline(content)[1]
    assert trust(content).level == "poor"
    assert "No effect was planted" in all_words(content)


def test_a_significant_change_of_a_model_at_chance_is_doubted(coupled):
    content, _ = coupled
    guessing = content.scans.assign(label=np.resize(["case", "control"], len(content.scans)))
    assert "not clearly above chance" in headline(replace(content, scans=guessing))[1]


def test_every_target_of_many_classes_is_named_and_drawn():
    rng, labels = np.random.default_rng(0), np.arange(280) % 7
    arrays = rng.standard_normal((280, 21)) + 3 * (np.arange(21) // 3 == labels[:, None])
    names = [f"class {'ABCDEFG'[label]}" for label in labels]
    content = content_for(cb.Cohort.from_arrays(arrays, names, range(280), kind="map"))
    assert {target for _, target in commonest_directions(content.summary)} == set(names)
    assert {finding.target for finding in findings(content)} == set(names)
    for label, name in enumerate(sorted(set(names))):
        finding = target_finding(content, name)
        effect, is_significant = finding.effect, finding.significant
        assert set(np.argsort(-effect)[:3]) == {3 * label, 3 * label + 1, 3 * label + 2}
        assert is_significant[effect.argmax()] and f"“{name}”" in " ".join(headline(content))
    assert not is_simulated(content)
    all_words(content)
    all_words(content.for_sharing())


def test_a_regressor_has_its_label_units_and_amount():
    rng = np.random.default_rng(0)
    ages = rng.uniform(20, 70, 100)
    arrays = rng.standard_normal((100, 20)) + np.outer(ages / 10, np.arange(20) < 2)
    train, test = cb.Cohort.from_arrays(arrays, ages, range(100), kind="map").split()
    result = cb.explainer().fit(train, cb.train_regressor(train)).explain(test, change=-5)
    content = prepare_content(result, None, "cheap", None, label_units="years")
    content.study["label"] = "age"
    goal, change = headline(content)[0].split(", ")
    assert goal == "For the predicted age to fall by 5 years"
    assert change == "activation in regions 1 and 2 would have to fall."
    assert trust(content).figures[0].value.endswith(" years")
    all_words(content)


def test_clusters_of_voxels_are_listed_with_their_size(tmp_path):
    maps.write(tmp_path)
    cohort = cb.load(tmp_path / "contrasts", participants=tmp_path / "contrasts.tsv", label="group")
    assert re.search(r"peaked in .*\d+ voxels; .*corrected p = ", all_words(content_for(cohort)))


def test_the_setting_counts_true_classes_among_the_predicted(coupled):
    content, _ = coupled
    facts = dict(setting(content))
    predicted = [e for e in content.result if e.predicted == "case"]
    n_right = sum(e.label == "case" for e in predicted)
    assert f"{n_right} of {len(predicted)} scans predicted “case”" in facts["Groups"]
    assert facts["Held out"].startswith("Neither the classifier nor the editing method was trained")


def test_people_who_were_trained_on_limit_the_trust(coupled):
    result = coupled[0].result
    trained = result.explainer.explain(result.explainer.fits[0].cohort)
    content = prepare_content(trained, None, "accuracy", None)
    assert "The classifier was trained on 48 of these people" in dict(setting(content))["Held out"]
    assert trust(content).level == "limited" and "not held out" in trust(content).summary


@pytest.mark.parametrize(
    ("failed", "level"), [(None, "good"), ("realism", "limited"), ("randomised", "poor")]
)
def test_the_gravest_failure_sets_the_level(coupled, failed, level):
    content, _ = coupled
    outcomes = np.where(content.controls.control == failed, "failed", "passed")
    controls = content.controls.assign(outcome=outcomes, verdict="So it says.")
    verdicts = {name: Verdict("passed", "") for name in controls.control}
    verdict = trust(replace(content, controls=controls, verdicts=verdicts))
    assert verdict.level == level
    assert [caution.endswith("failed. So it says.") for caution in verdict.cautions] == (
        [True] if failed else []
    )


def test_without_controls_nothing_is_trusted(coupled):
    content = prepare_content(replace(coupled[0].result), None, "none", None)
    assert trust(content).level == "unchecked"


def test_one_scan_has_no_accuracy_and_no_flips_have_no_finding(coupled):
    result = coupled[0].result
    text = all_words(prepare_content(result[:1], None, "cheap", None))
    assert "balanced accuracy was" not in text and "from 1 person" in text
    stuck = [e.altered(status="not_flipped", reason="Too weak.") for e in result]
    content = prepare_content(replace(result, explanations=stuck), None, "none", None)
    assert findings(content) == [] and "nothing was found" in headline(content)[0]
    assert trust(content).level == "poor"
    assert "32 of 32 edits did not flip. For those: Too weak." in all_words(content)


def test_a_study_of_the_first_format_is_put_into_words():
    content = content_of(Path(__file__).parents[1] / "stored/format-1")
    assert "earlier release" in all_words(content) and not is_simulated(content)


def test_the_mark_of_a_simulation_lasts_and_changes_no_key(coupled):
    content, truth = coupled
    cohort = content.result.cohort
    assert cohort.simulation.planted == tuple(cohort.regions[i] for i in truth.regions)
    assert replace(cohort[:5], notes=()).simulation == content.result[:1].simulation
    assert annotated_key(replace(cohort, simulation=None)) == annotated_key(cohort)
    assert "the scans and the people are not real" in simulation_note(content.for_sharing())
