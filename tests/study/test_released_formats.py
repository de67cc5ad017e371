"""What a release stored opens whole. `tests/stored/make.py` makes the `format-N-full` folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold import store
from counterbold.data import limits
from tests.stored import make
from tests.support.scans import counterfactuals

STORED = Path(__file__).parents[1] / "stored"
CONTENTS = {
    path.parent: json.loads(path.read_text())
    for path in sorted(STORED.glob("format-*-full/contents.json"))
}
ROUNDING = {"rtol": 1e-3, "atol": 1e-3}  # between processors


def each(group):
    """Run a test for every release's folder (`root`), and every `name` of that group in it."""
    cases = [
        pytest.param(root, name, id=f"{root.name}-{name}")
        for root, contents in CONTENTS.items()
        for name in contents[group]
    ]
    return pytest.mark.parametrize(("root", "name"), cases)


def expected(root, name):
    with np.load(root / "expected.npz") as arrays:
        return arrays[name]


def read_table(path):
    return pd.read_csv(path, sep="\t")


def assert_table_holds(table, stored):
    """A later release may add columns."""
    pd.testing.assert_frame_equal(table[stored.columns], stored, check_dtype=False, **ROUNDING)


def assert_same_findings(table, stored, are_maps):
    if are_maps:
        # Regions whose activation changes together stand out together, as they did not in 0.1.0.
        assert (table.p_corrected <= stored.p_corrected + 1e-3).all()
        stored = stored.drop(columns=["p_corrected", "significant"])
    assert_table_holds(table, stored)


def working_copy(root, part, tmp_path, monkeypatch):
    """Of a study or a comparison, beside its data, whose paths are relative."""
    shutil.copytree(root / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(root / part, tmp_path / part))


def test_every_released_format_has_its_folder():
    released = {f"format-{version}-full" for version in range(1, store.FORMAT_VERSION)}
    assert released <= {root.name for root in CONTENTS}


@each("classifiers")
def test_a_classifier_gives_the_logits_that_it_gave(root, name):
    data, _ = CONTENTS[root]["classifiers"][name]
    logits = make.logits(make.model(root, name), make.cohort(root, data))
    np.testing.assert_allclose(logits, expected(root, f"classifiers/{name}"), **ROUNDING)


@each("explainers")
def test_an_explainer_and_its_explanations_open_and_it_explains_as_it_did(root, name, tmp_path):
    method, data, model_name = CONTENTS[root]["explainers"][name]
    folder, edits = root / "explainers" / name, expected(root, f"explainers/{name}")
    scans = make.cohort(root, data)[: len(edits)]
    if model_name == "regressor":
        scans = make.without_labels(scans)
    stored = [cb.Explanation.load(path) for path in sorted(folder.glob("counterfactuals/*.json"))]
    assert np.array_equal(counterfactuals(stored), edits)
    assert all(explanation.difference.any() for explanation in stored)

    model = make.model(root, model_name)
    explainer = cb.load_explainer(folder, model, **make.CPU)
    assert explainer.describe()["method"] == method
    explainer.save(tmp_path)  # in today's format
    for loaded in (explainer, cb.load_explainer(tmp_path, model, **make.CPU)):
        result = loaded.explain(scans, **make.request(model_name))
        np.testing.assert_allclose(counterfactuals(result), edits, **ROUNDING)
        assert [(e.target, e.status) for e in result] == [(e.target, e.status) for e in stored]


@each("studies")
def test_a_study_reports_and_exports_without_its_data(root, name, command, tmp_path):
    out = Path(shutil.copytree(root / "studies" / name, tmp_path / "out"))
    result = cb.load_result(out)
    assert np.array_equal(counterfactuals(result), expected(root, f"studies/{name}"))
    scans, metrics = read_table(out / "scans.tsv"), json.loads((out / "metrics.json").read_text())

    assert command("report", out)[0] == 0
    assert_table_holds(read_table(out / "scans.tsv"), scans)
    regions = read_table(root / f"studies/{name}-regions.tsv")
    are_maps = "--kind map" in CONTENTS[root]["studies"][name]
    assert_same_findings(read_table(out / "results/tables/regions.tsv"), regions, are_maps)
    outcomes = json.loads((out / "metrics.json").read_text())["controls"]
    assert metrics["controls"].items() <= outcomes.items()

    assert command("export", out, "--out", tmp_path / "export")[0] == 0
    assert len(list(tmp_path.glob("export/sub-*/**/*.json"))) == len(result)
    has_analyses = (root / "studies" / name / "analyses").exists()
    assert ("Class transfer" in (out / "report.html").read_text()) == has_analyses


@each("studies")
def test_a_study_continues_with_its_own_models(root, name, command, tmp_path, monkeypatch):
    out = working_copy(root, f"studies/{name}", tmp_path, monkeypatch)
    models = {path: path.read_bytes() for path in out.glob("models/**/[ce]*.json")}
    assert command("check", out, "--controls", "none", "--device", "cpu")[0] == 0
    edits = counterfactuals(cb.load_result(out))
    np.testing.assert_allclose(edits, expected(root, f"studies/{name}"), **ROUNDING)
    assert models and models == {path: path.read_bytes() for path in models}


@each("studies")
def test_a_study_opens_with_its_arrays_left_on_disk(root, name, monkeypatch):
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    result = cb.load_result(root / "studies" / name)
    assert np.array_equal(counterfactuals(result), expected(root, f"studies/{name}"))
    assert all(explanation.difference.any() for explanation in result if explanation.is_edited)


@pytest.mark.parametrize("root", CONTENTS, ids=lambda root: root.name)
def test_new_targets_leave_a_folders_explanations_as_they_were(root, tmp_path):
    folder = Path(shutil.copytree(root / "explainers/anchored", tmp_path / "explainer"))
    stored = {path: path.read_bytes() for path in folder.glob("counterfactuals/*")}
    explainer = cb.load_explainer(folder, make.model(root, "connectivity"), **make.CPU)
    for target in make.CLASSES:
        scans = make.cohort(root, "series")[: make.EXPLAINED_SCANS]
        result = explainer.explain(scans, target, folder=folder / "counterfactuals")
        loaded = [cb.Explanation.load(path) for path in result.files]
        assert np.array_equal(counterfactuals(loaded), counterfactuals(result))
    assert stored == {path: path.read_bytes() for path in stored}


@pytest.mark.parametrize("root", CONTENTS, ids=lambda root: root.name)
def test_a_comparisons_models_and_explanations_open(root):
    (fold,) = root.glob("comparison/.work/fold-*")
    classifier, series = cb.load_classifier(fold / "classifier"), make.cohort(root, "series")
    explained = []
    for path in fold.glob("*/explainer.json"):
        explainer = cb.load_explainer(path.parent, classifier, **make.CPU)
        for record in path.parent.glob("counterfactuals/*.json"):
            stored = cb.Explanation.load(record)
            (again,) = explainer.explain(
                series.where(s.participant == stored.participant for s in series)
            )
            np.testing.assert_allclose(again.counterfactual, stored.counterfactual, **ROUNDING)
            explained.append(stored.scan)
    assert sorted(explained) == sorted(read_table(root / "comparison/scans.tsv").scan)


@pytest.mark.parametrize("root", CONTENTS, ids=lambda root: root.name)
def test_comparing_again_loses_nothing(root, command, tmp_path, monkeypatch):
    """Another release trains again, since one table must not mix two protocols."""
    out = working_copy(root, "comparison", tmp_path, monkeypatch)

    def contents():
        """Without the figures, whose elements get new identifiers whenever they are drawn."""
        files = [path for path in out.rglob("[!.]*") if path.is_file()]
        return {path.read_bytes() for path in files if path.suffix != ".svg"}

    before = contents()
    assert command("compare", *CONTENTS[root]["comparison"].split(), "--out", out)[0] == 0
    assert before <= contents()
    methods = read_table(root / "comparison/table.tsv").method
    assert read_table(out / "table.tsv").method.equals(methods)


@pytest.mark.parametrize("version", range(1, store.FORMAT_VERSION + 1))
def test_a_stored_study_of_each_format_opens_whole(command, tmp_path, version):
    out = Path(shutil.copytree(STORED / f"format-{version}", tmp_path / "out"))
    assert json.loads((out / "settings.json").read_text())["format_version"] == version
    result, before = cb.load_result(out), pd.read_csv(out / "scans.tsv", sep="\t")
    assert command("report", out)[0] == 0
    assert "19 times" in cb.summarize(result).null.description and cb.report(result).html
    pd.testing.assert_frame_equal(pd.read_csv(out / "scans.tsv", sep="\t"), before, atol=1e-3)
    scans = cb.Cohort.from_arrays([e.original for e in result])
    for stored, again in zip(result, result.explainer.explain(scans), strict=True):
        np.testing.assert_allclose(again.counterfactual, stored.counterfactual, atol=1e-3)


def test_format_1_keeps_its_stored_null_and_refuses_to_make_another(tmp_path):
    out = Path(shutil.copytree(STORED / "format-1", tmp_path / "out"))
    (path,) = out.glob("checks/*/null-*.json")
    result = cb.load_result(out)
    null = cb.summarize(result).null
    assert null.description == store.load(path, "check").settings["named"][1] and null.draws
    with pytest.raises(cb.InputError, match="train="):
        _ = cb.summarize(result, permutations=99).regions


def test_blocks_of_format_1_have_no_onsets(tmp_path, monkeypatch):
    out = working_copy(STORED / "format-1-full", "studies/blocks", tmp_path, monkeypatch)
    result = cb.load_result(out)
    summary = cb.summarize(result)
    assert result[0].event_spans == [] and summary.onsets.empty and summary.onset_marks.empty


def test_controls_of_an_earlier_release_are_kept_and_marked(tmp_path):
    out = shutil.copytree(STORED / "format-1", tmp_path / "out")
    result = cb.load_result(out)
    page = cb.report(result, controls="none", summary=cb.summarize(result, permutations=19)).html
    assert "run by an earlier release" in page
