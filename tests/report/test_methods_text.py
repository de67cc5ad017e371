"""The report's words on the controls, the methods and the record hold for every kind of study."""

import re
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import counterbold as cb
from counterbold.classifiers.builtin.reference import LINEAR_MODELS
from counterbold.controls import identity
from counterbold.controls.challenge import CONTROLS
from counterbold.methods import METHODS
from counterbold.report.preparation import prepare_content
from counterbold.report.text import record
from counterbold.report.text.controls import control_entries, control_tables, nuisances_moved
from counterbold.report.text.glossary import glossary
from counterbold.report.text.methods import CHECKS, methods_text, references
from counterbold.report.text.paper.references import REFERENCES
from counterbold.report.text.paper.study import FEATURES
from counterbold.report.text.record import record_entries
from counterbold.report.text.results import results_text
from counterbold.study.checking import content_of
from tests.support.frauds import confounded, explained
from tests.support.kinds import cohort_of

ONE_IN_THE_PLURAL = re.compile(
    r"(?<![\d.,])\b1 (?:[a-z-]+ )?"
    r"(?:scans|people|edits|counterfactuals|attacks|runs|regions|frames|files|folds|explanations)\b"
)
RAW_VALUE = re.compile(r"\b(?:True|False|None|nan)\b|\['|[{}]|\b(?!mean_fd)[a-z]+_[a-z_]+\b")
CITATION = re.compile(r"\w+(?: et al\.| and \w+)?, (?:19|20)\d\d")


def content_for(result, controls="cheap", **options):
    return prepare_content(result, None, controls, None, **options)


def all_text(content):
    entries = control_entries(content)
    tables = control_tables(content)
    return [
        *(text for e in entries for text in (e.title, e.question, e.done, e.passes, e.found)),
        *(text for t in tables for text in (t.title, t.note, *t.table.columns)),
        nuisances_moved(content),
        *(text for pair in glossary(content).items() for text in pair),
        *(text for pair in record_entries(content).items() for text in pair),
        *methods_text(content),
        *results_text(content),
    ]


def page_text(result):
    without_code = re.sub(r"(?s)<(script|style).*?</\1>", "", cb.report(result).html)
    return " ".join(re.sub(r"<[^>]*>", "", without_code).split())


def require_plain_words(content):
    for text in all_text(content):
        assert not RAW_VALUE.search(text) and not ONE_IN_THE_PLURAL.search(text), text
    methods = " ".join(methods_text(content))
    assert not re.search("anchored|surrogate|witness|retries", methods)
    assert {REFERENCES[cited] for cited in CITATION.findall(methods)} == set(references(content))


@pytest.fixture(scope="module")
def study():
    cohort, _ = cb.simulate(people=40, regions=10, frames=48, planted=3, size=1.5)
    train, test = cohort.split(0.25)
    return cb.explainer().fit(train, cb.train_classifier(train)), test


@pytest.fixture(scope="module")
def result(study):
    explainer, test = study
    return explainer.explain(test)


def test_every_control_method_setting_and_linear_model_has_its_words():
    assert list(CHECKS) == list(CONTROLS)
    assert {family.name for family in LINEAR_MODELS.values()} <= set(FEATURES)
    for method in METHODS.values():
        assert {field.name for field in fields(method.Settings)} <= set(record.HEADINGS)
        assert set(CITATION.findall(method.description)) <= set(REFERENCES)


def test_the_criteria_follow_the_constants_that_decide(result, monkeypatch):
    monkeypatch.setattr(identity, "LEAST_IDENTIFIED", 1.01)
    entries = {entry.name: entry for entry in control_entries(content_for(result[:], "identity"))}
    assert list(entries) == list(CONTROLS)
    assert "101%" in entries["identity"].passes and entries["identity"].outcome == "failed"
    assert (entries["seeds"].outcome, entries["seeds"].found) == (
        "not_run",
        "It was not asked for.",
    )


def test_methods_give_the_split_and_the_model(result):
    content = content_for(result, "all")
    require_plain_words(content)
    text = " ".join(methods_text(content))
    assert text.startswith("This study is simulated")
    assert "from 40 people" in text and "10 scans from 10 people. These were held out" in text
    assert "ridge classifier on the Pearson correlations" in text
    assert "fitted to 30 other people" in text and "Haufe et al., 2014" in text
    assert record_entries(content)["The model responds to the group factor"] == "yes"
    assert [table.name for table in control_tables(content)] == ["planted"]


def test_methods_admit_that_people_were_not_held_out(study):
    explainer, _ = study
    text = methods_text(content_for(explainer.explain(explainer.fits[0].cohort[:4]), "none"))[0]
    assert "were among the model's training data" in text and "4 of whom we also explained" in text
    assert "held out" not in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"freeze_regions": [0], "freeze_frames": [0]}, "leave 1 of the 10 regions and 1 frame "),
        ({"fewest_regions": True}, "the fewest at the top"),
        ({"fewest_connections": True}, "the fewest connections"),
        ({"alternatives": 1}, "up to 1 alternative:"),
        ({"target": "case"}, "The target class was case."),
    ],
)
def test_methods_say_what_was_asked_for(study, result, options, words):
    explainer, test = study
    assert words in " ".join(
        methods_text(content_for(explainer.explain(test[:2], **options), "none"))
    )
    assert words not in " ".join(methods_text(content_for(result, "none")))


def test_one_scan_is_counted_in_the_singular(result):
    content = content_for(result[:1])
    require_plain_words(content)
    assert "We explained 1 scan from 1 person." in methods_text(content)[0]
    assert not ONE_IN_THE_PLURAL.findall(f"{result[:1]!r} {result.cohort[:1]!r}")
    assert not ONE_IN_THE_PLURAL.findall(page_text(result[:1]))


def test_an_export_holds_the_text_for_a_paper(result, tmp_path):
    cb.export(result, tmp_path, parts=["report"])
    content = content_for(result)
    paragraphs = (tmp_path / "methods.txt").read_text("utf-8").strip().split("\n\n")
    assert paragraphs == [*methods_text(content), *references(content)]
    assert (tmp_path / "results.txt").read_text("utf-8").startswith(results_text(content)[0])


def test_a_study_of_one_person_speaks_of_runs():
    cohort, _ = cb.simulate(people=24, regions=8, frames=48, planted=3, size=1.5)
    runs = cohort.subset(replace(scan, participant="p", run=scan.name) for scan in cohort)
    train, test = runs.split(0.25, by="run")
    result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
    content = content_for(result)
    require_plain_words(content)
    assert "from 1 person" in methods_text(content)[0] and " runs." in methods_text(content)[0]
    assert glossary(content)["held out"].startswith("A run is held out")
    assert not ONE_IN_THE_PLURAL.findall(page_text(result))


def test_a_regressor_is_described_without_classes():
    maps = np.random.default_rng(0).normal(size=(60, 8))
    cohort = cb.Cohort.from_arrays(maps, 40 + 10 * maps[:, 0], range(60), kind="map")
    train, test = cohort.split(0.3)
    result = cb.explainer().fit(train, cb.train_regressor(train)).explain(test, change=-5)
    content = content_for(result, label_units="years")
    require_plain_words(content)
    assert "prediction minus 5 years, and counted as reached within 0.5 years" in " ".join(
        methods_text(content)
    )
    entries = [entry for entry in control_entries(content) if entry.name != "planted"]
    assert entries[0].done.endswith("Errors are in years.")
    texts = [*methods_text(content), *glossary(content).values(), *map(str, entries)]
    assert not [text for text in texts if re.search(r"\bclass|transfer", text, re.IGNORECASE)]


def test_matrices_and_scans_that_did_not_flip():
    cohort = cohort_of("matrix", 24, 6)
    train, test = cohort.split(0.25)
    classifier = cb.train_classifier(train)
    result = cb.explainer("attack").fit(train, classifier).explain(test, classifier.predict(test))
    content = content_for(result)
    require_plain_words(content)
    text = " ".join(methods_text(content))
    assert "connectivity matrices (covariances) of 6 regions" in text
    assert "no change was averaged or tested" in text and "Nichols" not in text


def test_the_nuisance_that_the_edits_move_is_named_with_its_direction():
    cohort = confounded("motion", learnt=True, people=100, regions=12, frames=64)
    content = content_for(explained(cohort), "confounds,nuisance_shift")
    require_plain_words(content)
    towards_cases = "control → case make scans look as if head motion were greater"
    towards_controls = "case → control make scans look as if head motion were smaller"
    assert towards_cases in nuisances_moved(content) or towards_controls in nuisances_moved(content)
    confounds, shifts = control_tables(content)
    assert confounds.table["Nuisance"][0] == shifts.table["Nuisance"][0] == "head motion"


def test_the_record_shows_the_trials_and_the_denoisers_errors(fitted, planted):
    content = content_for(fitted.explain(planted[1][:2]), "none")
    require_plain_words(content)
    entries = record_entries(content)
    description = fitted.describe()
    trial, stage = description["trials"][0], description["training"][0]
    assert entries["Validation scans that flipped, by strength"].startswith(
        f"{trial['flip_rate']:.0%} at {trial['strength']:g}"
    )
    errors = entries["Denoiser 1: squared error on validation scans"]
    assert f"{stage['best_error']:.4f}" in errors and f"{stage['gaussian_error']:.4f}" in errors
    assert "It is not known whether the model had been trained" in methods_text(content)[0]


@pytest.mark.parametrize("name", ["blocks", "drawn", "folds", "maps"])
def test_a_study_of_format_1_is_described_without_its_data(name):
    content = content_of(Path(__file__).parents[1] / "stored/format-1-full/studies" / name)
    require_plain_words(content)
    assert "searched for factors" not in " ".join(methods_text(content))
    entries = [entry for entry in control_entries(content) if entry.outcome != "not_run"]
    assert all("An earlier release" in entry.found for entry in entries)
