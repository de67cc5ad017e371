import json
import re
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from jinja2 import UndefinedError
from playwright.sync_api import sync_playwright

import counterbold as cb
from counterbold.data.brain.anatomy import Anatomy
from counterbold.io.writing.export import write_table
from counterbold.io.writing.labels import bids_labels
from counterbold.io.writing.maps import map_files
from counterbold.report.brains import glass
from counterbold.report.page.environment import templates
from counterbold.report.page.rendering import render
from counterbold.report.preparation import prepare_content
from counterbold.study.compare.page import COLUMNS, comparison_files
from counterbold.study.compare.scoring import Scores
from tests.support.pages import all_text, unpacked, visible_text
from tests.support.pages.studies import MARKUP, hostile


@pytest.fixture(scope="module")
def result():
    return hostile()


@pytest.fixture(scope="module")
def exported(result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    files = cb.export(result, folder, "report,tables,maps,svg,pdf,counterfactuals")
    assert all(
        re.fullmatch(r"[\w./-]+", str(path.relative_to(folder))) and ".." not in path.name
        for path in files
    )
    return folder


def comparison_page(people, folds):
    """With every column filled."""
    rows = pd.DataFrame({"scan": range(folds), "fold": range(folds), "participant": people})
    sizes = np.linspace(10, 190, folds)
    rows = rows.assign(atlas="CC200", method="latentshift", status="flipped", transfer=0.5)
    rows = rows.assign(proximity=sizes, sparsity=sizes / 2, fc_proximity=sizes / 9, fc_sparsity=50)
    rows = rows.assign(region_auc=0.5, ms_per_scan=12_000, unit=range(folds))
    pooled = dict.fromkeys(COLUMNS.keys() - {*rows, "scans", "flip_rate"}, 123.4)
    scores = Scores(
        [rows],
        [pooled | {"atlas": "CC200", "method": "latentshift"}],
        example={"scan": np.eye(3)},
        facts={"kind": "series", "folds": folds, "minutes": None, "example": "scan, from a to b"}
        | {"classifier": "connectivity", "balanced_accuracy": 0.8, "rotate": False},
    )
    return dict(comparison_files(scores.to_comparison("latentshift")))["report.html"]


def test_a_template_fails_on_a_name_that_it_is_not_given():
    with pytest.raises(UndefinedError, match="renamed"):
        templates().from_string("{% if model.renamed %}warning{% endif %}").render(model=object())


def test_a_comparison_counts_its_folds_and_names_what_they_divide():
    assert "5 folds, each with 50% of the people" in comparison_page(list("abcde"), 5)
    assert "One fold, with 50% of the runs" in comparison_page("a", 1)


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on the PATH")
def test_a_comparisons_table_fits_a_laptop():
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1200, "height": 800}
        )
        page.set_content(comparison_page(list("abcde"), 5))
        assert page.locator(".compact th").count() == 2 + len(COLUMNS)  # the scores stand apart
        for table in page.locator(".compact .wide").all():
            assert table.evaluate("(e) => e.scrollWidth <= e.clientWidth")


def test_a_page_says_what_it_lacks_and_shows_in_a_notebook(fitted, planted):
    plain = cb.report(fitted.explain(planted[1]), controls="none")
    for words in (
        "not a cause in the brain",
        "ignores the order of the frames",
        "give an atlas",
        "Trust: unchecked",
        "Bedel, H. A., & Çukur",
    ):
        assert words in visible_text(plain.html)
    assert re.fullmatch(r'<iframe [^<>]* srcdoc="[^<>"]*"></iframe>', plain._repr_html_())


def test_a_report_needs_no_flipped_scan(fitted, planted):
    _, test, _, classifier = planted
    result = fitted.explain(test, classifier.predict(test))
    assert "nothing was edited" in cb.report(result).html
    assert "Nothing would have to change" in cb.report(result, person=result[0].participant).html


def test_rendering_runs_no_test_and_no_model(fitted, planted, monkeypatch):
    result = fitted.explain(planted[1])
    content = prepare_content(result, None, "none", None)
    assert "null" in vars(content.summary)  # the permutations have been run
    stored = dict(result.checks.records)
    monkeypatch.setattr(cb.Classifier, "scores", lambda *_: pytest.fail("The model was called."))
    assert "shuffled" in render(content)
    assert result.checks.records.keys() == stored.keys()


def read(path):
    return pd.read_csv(path, sep="\t")


def test_tables_read_back_and_hold_no_formula(exported, result, tmp_path):
    summary = cb.summarize(result)
    for name in ("regions", "connections", "networks", "time"):
        table, original = read(exported / f"tables/{name}.tsv"), getattr(summary, name)
        np.testing.assert_allclose(table.effect, original.effect, rtol=1e-5)
        assert list(table.significant) == list(original.significant)
        assert list(table.source) == ["'" + name for name in original.source]
    for path in exported.rglob("*.tsv"):
        assert not re.search(r'(^|\t)"?=', path.read_text(), re.MULTILINE)
    write_table(pd.DataFrame({"a": ["=1+1", "-1", "-x", "@y"], "b": -1.5}), tmp_path / "t.tsv")
    assert (tmp_path / "t.tsv").read_text().split()[2::2] == ["'=1+1", "-1", "'-x", "'@y"]


def test_maps_read_back_as_the_table(exported, result):
    rows = cb.summarize(result).regions.query("measure == 'activation'")[:20]
    stem = "from-{}_to-{}_meas-activation_stat-effect".format(
        *bids_labels([*rows.source, *rows.target]).values()
    )
    expected = rows.effect.to_numpy()
    volume = nib.load(exported / f"maps/{stem}_statmap.nii.gz")
    np.testing.assert_allclose(volume.get_fdata()[:, 1, 1], np.nan_to_num(expected[:10]), rtol=1e-6)
    assert volume.affine[0].tolist() == [-8, 0, 0, 36]
    right = nib.load(exported / f"maps/{stem}_hemi-R_statmap.func.gii")
    np.testing.assert_allclose(right.agg_data()[:6], [np.nan, *expected[15:]], rtol=1e-6)
    assert right.meta["AnatomicalStructurePrimary"] == "CortexRight"
    dense = cb.load(
        exported / f"maps/{stem}_statmap.dscalar.nii", atlas=result.cohort.atlas, kind="map"
    )
    np.testing.assert_allclose(dense[0].with_gaps, expected, rtol=1e-5)
    for path in exported.glob("maps/*.dscalar.nii"):  # each has its own name, and one header
        image = nib.load(path)
        assert path.name.startswith(image.header.get_axis(0).name[0] + "_statmap")
        assert len(image.nifti_header.extensions) == 1


def test_dense_maps_go_back_to_their_voxels(tmp_path):
    mask = np.arange(24).reshape(2, 3, 4) % 5 > 0
    anatomy = Anatomy.of(None, nib.cifti2.BrainModelAxis.from_mask(mask, affine=np.eye(4)))
    values = np.arange(mask.sum()) + 1.0
    (tmp_path / "a.nii.gz").write_bytes(
        map_files(Anatomy.from_record(anatomy.to_record()), values, "a")["statmap.nii.gz"]
    )
    assert nib.load(tmp_path / "a.nii.gz").get_fdata()[mask].tolist() == values.tolist()


def test_counterfactuals_read_back_exactly_under_bids_names(exported, result):
    files = sorted(exported.glob("sub-*/func/sub-*_task-x_desc-to*_timeseries.tsv"))
    by_name = {e.scan: e for e in result}
    assert len(files) == len(result)
    for path in files:
        sidecar = json.loads(path.with_suffix(".json").read_text())
        assert sidecar["RepetitionTime"] == 1.5
        np.testing.assert_array_equal(
            read(path).to_numpy(np.float32), by_name[sidecar["Sources"][0]].after.with_gaps
        )
    assert (
        json.loads((exported / "dataset_description.json").read_text())["DatasetType"]
        == "derivative"
    )


def test_figures_are_vector_files(exported):
    kinds = {path.stem.rpartition("_")[2] for path in exported.glob("figures/*.svg")}
    assert kinds >= {"brain", "regions", "matrix", "connectome", "hubs", "time", "simpler"}
    assert kinds >= {"finding", "main", "onsets"}
    assert all(
        path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        for path in exported.glob("figures/*.svg")
    )


def test_a_group_only_export_holds_nobody_and_replaces_a_full_one(exported, result, tmp_path):
    shutil.copytree(exported, tmp_path, dirs_exist_ok=True)
    (tmp_path / "mine.txt").write_text("mine")
    pair = [e for e in result if e.target == result[0].target][:2]
    few = replace(result, explanations=[e for e in result if e.target != result[0].target] + pair)
    cb.export(few, tmp_path, "report,tables,counterfactuals", group_only=True)
    assert (tmp_path / "mine.txt").exists() and not list(tmp_path.glob("sub-*"))
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        text = all_text(path.read_text()) if path.suffix == ".html" else path.read_text()
        assert not re.search(r"sub-?\d", text)
    blocks = unpacked((tmp_path / "report.html").read_text())
    assert blocks.keys() == {"study-data", "cohort-data", "direction-0"}
    assert not blocks["study-data"]["people"] and "scans" not in blocks["cohort-data"]["tables"]
    assert read(tmp_path / "tables/regions.tsv").target.nunique() == 1
    with pytest.raises(cb.InputError, match="no group to share"):
        cb.report(replace(result, explanations=pair), group_only=True)


def test_the_contrast_is_named_and_another_results_summary_is_refused(exported, result):
    assert f"task contrast (+1 {MARKUP}" in (exported / "methods.txt").read_text()
    assert f"contrast +1 {MARKUP}" in visible_text((exported / "report.html").read_text())
    with pytest.raises(cb.InputError, match="of another result"):
        cb.report(result[:9], summary=cb.summarize(result))


def test_an_export_refuses_someone_elses_folder(result, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(cb.InputError, match="holds report"):
        cb.export(result, tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_the_glass_brain_puts_a_point_inside_each_outline_and_left_on_the_left():
    left_front = np.array([-40.0, 40, 0])
    assert [bool(view.shows(left_front)) for view in glass.VIEWS] == [True, True, False, True]
    across = [view.project(left_front)[0] - view.project(np.zeros(3))[0] for view in glass.VIEWS]
    assert across == [-40, -40, 40, -40]
    edges = np.array([glass.bounds(view).intervalx for view in glass.VIEWS])
    assert edges.min() >= 0 and edges.max() <= 706
