"""Figures, ticks and warnings that must agree with each other."""

import json
import re
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import counterbold as cb
from counterbold.controls.challenge import verdicts_of
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.places import place_names
from counterbold.evaluation import intervals
from tests.support.frauds import confounded, explained, outcomes
from tests.support.pages import all_text, visible_text
from tests.support.studies import write_study


def report_text(result, controls="cheap"):
    return visible_text(cb.report(result, controls=controls).html)


@pytest.mark.parametrize("hits", [0, 27, 40])
def test_a_share_of_independent_scans_has_wilsons_interval(hits):
    share = intervals.share(np.arange(40) < hits, np.arange(40))
    expected = stats.binomtest(hits, 40).proportion_ci(method="wilson")
    assert (share.low, share.high) == pytest.approx(expected, abs=0.003)
    assert share.count == f"{hits} of 40"


def test_repeating_everyones_scans_narrows_no_interval():
    values = np.random.default_rng(0).random((2, 40))
    people = np.arange(40)
    for estimate in (
        lambda k: intervals.share(np.ones(40 * k), people.repeat(k)),
        lambda k: intervals.share(values[0].repeat(k) > 0.3, people.repeat(k)),
        lambda k: intervals.mean(values[0].repeat(k), people.repeat(k)),
        lambda k: intervals.correlation(*values.repeat(k, 1), people.repeat(k)),
    ):
        assert estimate(10).low == pytest.approx(estimate(1).low, abs=0.03)


def test_the_balanced_accuracys_interval_covers_the_truth_with_families_and_a_rare_class():
    rng = np.random.default_rng(0)
    families = np.arange(30).repeat(4)
    covered = 0
    for _ in range(400):
        hits = rng.random(120) < rng.beta(2, 0.5, 30)[families]
        share = intervals.share(hits, families, families < 8)
        covered += share.low <= 0.8 <= share.high
    assert covered >= 368


def map_cohort(people=120, seed=0, size=1.5, info=None):
    rng = np.random.default_rng(seed)
    labels = np.arange(people) % 2
    x = rng.standard_normal((people, 12)) + size * labels[:, None] * (np.arange(12) < 3)
    names = [f"person{7000 + i}" for i in range(people)]
    return cb.Cohort.from_arrays(x, np.array([*"ab"])[labels], names, kind="map", info=info)


def logits(x):
    score = x[:, :3].sum(1) - 2.25
    return torch.stack([-score, score], 1)


def explain_users_model(cohort, model, people=None):
    train, test = cohort.split(0.4)
    model.people = people(train, test) if people else None
    return cb.explainer().fit(train, model).explain(test)


def test_scans_without_an_answer_count_as_wrong_everywhere():
    model = cb.Classifier(lambda x: logits(x).where(x[:, 5:6] < 1, torch.nan), [*"ab"])
    result = explain_users_model(map_cohort(), model)
    recalls = [np.mean([e.predicted == k for e in result if e.label == k]) for k in "ab"]
    assert cb.challenge(result, "accuracy").value[0] == pytest.approx(np.mean(recalls))
    text = report_text(result, "accuracy")
    unanswered = sum(e.predicted is None for e in result)
    assert f"{np.mean(recalls):.2f} balanced accuracy on 48 scans" in text
    assert unanswered and f"no answer for {unanswered} scans" in text


def test_the_tick_for_accuracy_and_the_warning_of_chance_exclude_each_other():
    ticks = set()
    for size in (0, 0.4, 0.6, 1.5):
        result = explained(map_cohort(size=size), "attack", 0.4)
        is_ticked = outcomes(result, "accuracy")["accuracy"] == "passed"
        assert is_ticked != ("not clearly above chance" in report_text(result, "none"))
        ticks.add(is_ticked)
    assert ticks == {False, True}


@pytest.mark.parametrize(
    ("people", "warning"),
    [
        (lambda train, test: train.people, None),
        (None, "trained on these people is unknown"),
        (lambda train, test: [*train.people, *test.people[:5]], "trained on 5 of these people"),
    ],
)
def test_only_people_whom_the_model_never_saw_are_called_held_out(people, warning):
    model = cb.Classifier(logits, [*"ab"])
    result = explain_users_model(map_cohort(), model, people)
    page = cb.report(result, controls="accuracy,judge").html
    text = visible_text(page)
    assert bool(re.search("held-out|(was|were) held out|Neither the", text)) == (warning is None)
    n_unseen = len({e.participant for e in result} - set(model.people)) if people else 0
    assert all_text(page).count("This scan was held out") == n_unseen
    assert (warning or "48 held-out scans") in text
    expected = "inconclusive" if people and warning else "passed"
    assert set(outcomes(result, "accuracy,judge").values()) == {expected}
    assert ("this assumes that the model" in text) == (people is None)


def test_a_model_that_memorised_unknown_people_gets_a_tick_only_by_the_judges_chance():
    ticks = 0
    for seed in range(10):
        cohort = map_cohort(seed=seed, size=0)
        memory = KNeighborsClassifier(1).fit([scan.array for scan in cohort], cohort.labels)
        result = explain_users_model(cohort, cb.Classifier(memory), None)
        assert all(e.predicted == e.label for e in result)
        ticks += outcomes(result, "accuracy")["accuracy"] == "passed"
    assert ticks <= 1


def test_a_relative_in_the_training_set_is_an_overlap():
    cohort = map_cohort(info={"family": np.arange(120) % 60 + 1})
    train, test = cohort[:70], cohort[70:]
    result = cb.explainer("attack").fit(train, cb.train_classifier(train)).explain(test)
    assert cb.evaluate(result).trained_on.all()


def test_the_command_line_says_when_the_overlap_is_unknown(tmp_path, monkeypatch, capsys):
    (tmp_path / "model.py").write_text(
        "from tests.support.models import Coupling\ndef make():\n    return Coupling([0, 1])\n"
    )
    study = [*write_study(tmp_path), "--classifier", f"{tmp_path / 'model.py'}:make"]
    study += ["--classes", "control,case", "--out", tmp_path / "out", "--controls", "accuracy"]
    with pytest.raises(SystemExit):
        cb.cli.app(["run", *map(str, study)])
    assert "may have been trained on these people" in capsys.readouterr().out
    assert json.loads((tmp_path / "out/metrics.json").read_text())["held_out"] is False


def twins(seed=0):
    """Nearly identical, with a label for each pair that the scans say nothing about."""
    rng = np.random.default_rng(seed)
    pair = np.arange(160) // 2
    x = rng.standard_normal((80, 40))[pair] + 0.1 * rng.standard_normal((160, 40))
    return x, np.array([*"ab"])[pair % 2], pair + 1


def test_the_judge_and_the_probe_do_not_learn_from_a_twin():
    x, labels, families = twins()
    result = explained(
        cb.Cohort.from_arrays(x, labels, kind="map", info={"family": families}), test=0.5
    )
    table = cb.evaluate(result)
    assert table.unit.nunique() == 40
    assert (table.judged == table.label).mean() < 0.7 and cb.probe(result, real=True)["auc"] < 0.7
    strangers = cb.evaluate(list(result))
    assert (strangers.judged == strangers.label).mean() > 0.85


def test_a_stored_study_remembers_its_families(command, tmp_path):
    study = write_study(tmp_path)
    out = tmp_path / "out"
    people = pd.read_csv(tmp_path / "people.csv").sort_values("group")
    people.assign(family=np.arange(20) // 2 + 1).to_csv(tmp_path / "people.csv", index=False)
    options = ["--test", 0.6, "--method", "attack", "--controls", "none", "--out", out]
    assert command("run", *study, *options)[0] == 0
    files = [out / "metrics.json", out / "scans.tsv"]
    with_data = [path.read_text() for path in files]
    shutil.rmtree(study[0])
    assert command("report", out)[0] == 0
    assert [path.read_text() for path in files] == with_data
    assert "12 people in 6 families" in (out / "report.html").read_text()


@pytest.mark.parametrize("seed", range(3))
def test_a_confound_is_found_in_a_model_that_memorised_its_training_scans(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(150) % 2
    motion = 0.5 + 0.2 * labels + 0.15 * rng.standard_normal(150)
    x = rng.standard_normal((150, 400)) + 2 * motion[:, None] * (np.arange(400) < 60)
    train, test = cb.Cohort.from_arrays(x, labels, kind="map", info={"mean_fd": motion}).split(0.1)
    machine = Ridge(1e-6).fit([scan.array for scan in train], 2.0 * np.array(train.labels, int) - 1)
    weight = torch.tensor(machine.coef_).float()

    def model(x):
        score = x @ weight + float(machine.intercept_)
        return torch.stack([-score, score], 1)

    result = cb.explainer("attack").fit(train, cb.Classifier(model, [0, 1])).explain(test)
    row = cb.challenge(result, "confounds").iloc[0]
    assert row.outcome == "failed" and "150 people" in row.verdict


def test_a_model_that_gives_only_its_training_labels_back_earns_no_pass():
    train, test = confounded("motion", True, people=160, regions=24, frames=64).split()
    features = FunctionTransformer(lambda scans: [np.corrcoef(x.T).ravel() for x in scans])
    pipeline = make_pipeline(features, KNeighborsClassifier(1))
    model = cb.Classifier(pipeline.fit(np.stack([scan.array for scan in train]), train.labels))
    outcome_of = outcomes(
        cb.explainer().fit(train, model).explain(test), "confounds,nuisance_shift"
    )
    assert outcome_of["confounds"] != "passed" and outcome_of["nuisance_shift"] == "failed"


def test_blocks_of_unequal_length_are_no_confound():
    rng = np.random.default_rng(0)
    blocks = [rng.standard_normal((6 + 4 * (i % 2), 6)) + i % 2 * np.eye(6)[0] for i in range(192)]
    people = np.arange(192) // 8
    info = {"mean_fd": rng.random(24).repeat(8)}
    cohort = cb.Cohort.from_arrays(blocks, [*"ab"] * 96, people, standardize=False, info=info)
    scans = [replace(scan, run=scan.participant) for scan in cohort]
    result = explained(cohort.subset(scans), "attack", 0.3)
    assert outcomes(result, "confounds") == {"confounds": "passed"}
    assert list(verdicts_of(result)["confounds"].details.covariate) == ["motion"]


def explain_regressor(method, labels_from=lambda ages: ages):
    rng = np.random.default_rng(0)
    ages = rng.uniform(20, 60, 200)
    x = rng.standard_normal((200, 60)) + (ages[:, None] - 40) / 10 * (np.arange(60) < 10)
    train, test = cb.Cohort.from_arrays(x, labels_from(ages), kind="map").split(0.5)
    weight = torch.zeros(60)
    weight[:10] = 0.9
    if method == "attack":  # it also reads an element that hardly varies
        weight[-1] = 100
        x[:, -1] /= 100
        train, test = cb.Cohort.from_arrays(x, ages, kind="map").split(0.5)
    model = cb.Regressor(lambda x: 40 + x @ weight)
    model.people = train.people
    targets = np.array(model.predict(test)) + 8
    return cb.explainer(method).fit(train, model).explain(test, targets, tolerance=0.5)


def test_a_regressor_is_judged_in_its_own_units():
    result = explain_regressor("anchored")
    table = cb.challenge(result, "accuracy,judge,attack").set_index("control")
    assert list(table.outcome[:2]) == ["passed", "passed"]
    errors = [abs(e.predicted - float(e.label)) for e in result]
    assert table.value["accuracy"] == pytest.approx(np.mean(errors))
    assert 5 < table.value["judge"] < 9
    assert f"{np.mean(errors):.3g} mean absolute error on 100 held-out scans" in report_text(
        result, "none"
    )


def test_a_regressor_of_nothing_and_a_trick_on_a_regressor_fail():
    unrelated = explain_regressor("anchored", np.random.default_rng(1).permutation)
    assert outcomes(unrelated, "accuracy,judge") == {"accuracy": "failed", "judge": "inconclusive"}
    assert set(outcomes(explain_regressor("attack"), "judge,attack").values()) == {"failed"}


def test_what_is_shared_quotes_no_error_and_names_no_file(tmp_path):
    broken = []

    def model(x):
        if broken:
            raise RuntimeError("cannot open /data/person7003/scan.nii")
        return logits(x)

    result = explain_users_model(map_cohort(), cb.Classifier(model, [*"ab"]))
    result = replace(result, anatomy=Anatomy(source="person7001_dseg.nii"))
    assert len(cb.summarize(result).regions)
    broken.append(True)
    files = cb.export(result, tmp_path / "shared", "report,tables", group_only=True)
    assert not [path for path in files if "person7" in path.read_text()]
    assert "person7" not in all_text((tmp_path / "shared/report.html").read_text())
    assert "cannot open /data/person7003" in cb.report(result).html


def test_voxels_outside_mni_space_are_given_by_their_indices():
    mask = np.zeros((3, 4, 2), bool)
    mask[1, 2, 0] = mask[2, 3, 1] = True
    voxels = nib.cifti2.BrainModelAxis.from_mask(mask, affine=np.eye(4))
    vertices = nib.cifti2.BrainModelAxis.from_surface([7], 20, "cortex_left")
    assert place_names(["3", "1", "2"], Anatomy.of(None, voxels + vertices)) == [
        "vertex 7 (cortex left)",
        "voxel [1, 2, 0]",
        "voxel [2, 3, 1]",
    ]
