"""Each run counts once: its variants are chosen among, and our own exports are no scans."""

import re
import shutil

import numpy as np
import pytest

import counterbold as cb
from counterbold import store
from counterbold.io.writing.export import dataset_description
from counterbold.io.writing.outputs import LISTING, NOT_REAL
from tests.support import files
from tests.support.files import NAMES, noise, scans, sidecar, table

BIDS = "sub-{0}/func/sub-{0}_task-x_%s_timeseries.tsv"
VARIANTS = [
    (BIDS % "seg-A_desc-denoiseScrubbing.2", BIDS % "seg-A_desc-denoiseScrubbing.5"),
    (BIDS % "seg-A_desc-denoiseFd0.5", BIDS % "seg-A_desc-denoiseFd0.05"),
    (BIDS % "desc-aroma-aggr", BIDS % "desc-aroma-nonaggr"),
    (BIDS % "space-MNIInfant_cohort-1", BIDS % "space-MNIInfant_cohort-2"),
    (BIDS % "space-A_res-1.5", BIDS % "space-A_res-1"),
    (BIDS % "tpl-A", BIDS % "tpl-B"),
    (BIDS % "echo-1", BIDS % "echo-2"),
    (BIDS % "rec-a", BIDS % "rec-b"),
    (BIDS % "atlas-A_unheard-a", BIDS % "atlas-A_unheard-b"),
    (BIDS % "atlas-A", BIDS % "atlas-A_fwhm-6"),
    ("first/" + BIDS % "atlas-A", "second/" + BIDS % "atlas-A"),
    ("xcp_d/" + BIDS % "atlas-A", "xcp_d_gsr/" + BIDS % "atlas-A"),
    ("sub-{}_desc-a.csv", "sub-{}_desc-b.csv"),
    ("P{}_gsr.csv", "P{}_noGSR.csv"),
    ("P{}.csv", "P{}_denoised.csv"),
    ("P{}_run1_echo1.csv", "P{}_run1_echo2.csv"),
    ("simple/P{}.csv", "scrubbing/P{}.csv"),
    ("csv/P{}.csv", "tsv/P{}.tsv"),
    ("cpac/filt_global/A_005{}_rois_cc200.tsv", "cpac/filt_noglobal/A_005{}_rois_cc200.tsv"),
    ("A_005{}_rois_aal.tsv", "A_005{}_rois_ho.tsv"),
    ("Signals_FunImgARCWF/S{}.csv", "Signals_FunImgARglobalCWF/S{}.csv"),
]
REPEATS = [
    *(
        (BIDS % f"{key}-1_atlas-A", BIDS % f"{key}-2_atlas-A")
        for key in ("run", "ses", "acq", "dir", "visit", "cond")
    ),
    ("sub-{}_task-global_timeseries.tsv", "sub-{}_task-simple_timeseries.tsv"),
    ("sub-{}_acq-2mm_timeseries.tsv", "sub-{}_acq-3mm_timeseries.tsv"),
    ("P{}_LR_clean.csv", "P{}_RL_clean.csv"),
    ("P{}_global.csv", "P{}_local.csv"),
    ("denoised_rest/P{}.csv", "denoised_motor/P{}.csv"),
    ("Results/S_FunImgARCWF/P{}.csv", "S2_Results/S2_S_FunImgARCWF/P{}.csv"),
    ("ses-1/" + BIDS % "atlas-A", "ses-2/" + BIDS % "atlas-A"),
    ("faces/P{}.csv", "houses/P{}.csv"),
]


def write(folder, forms):
    for i, form in enumerate(forms):
        for person in (1, 2):
            table(folder / form.format(f"0{person}"), noise(12 + i, 5, seed=person + 2 * i), NAMES)
    return folder


def suggested(folder, **options):
    """The selection that the question offers."""
    with pytest.raises(cb.InputError, match="--select") as question:
        cb.load(folder, **options)
    key, value = re.search(r"--select (\w+)=(\S+)", str(question.value)).groups()
    return {key: value}


@pytest.mark.parametrize("forms", VARIANTS, ids="|".join)
def test_the_question_about_variants_offers_what_settles_it(tmp_path, forms):
    cohort = cb.load(write(tmp_path, forms), select=suggested(tmp_path))
    assert (len(cohort), len(cohort.people), cohort.excluded) == (2, 2, ())
    assert cohort[0].frames == cohort[1].frames


@pytest.mark.parametrize("forms", REPEATS, ids="|".join)
def test_repeats_stay_scans(tmp_path, forms):
    people = table(
        tmp_path / "people.tsv", {"id": ["01", "02"] if "sub" in forms[0] else ["P01", "P02"]}
    )
    assert len(cb.load(write(tmp_path / "data", forms), people)) == 4


@pytest.mark.parametrize(
    "form", ["CC{}0", "site1/CC{}0_T1", "MNI0{}", "preproc_{}", "FD{}", "schaefer_{}00"]
)
def test_people_whose_identifiers_look_like_processing(tmp_path, form):
    assert len(cb.load(scans(tmp_path, *(f"{form.format(i)}.csv" for i in (1, 2, 3))))) == 3


def test_selecting_none_and_a_run_without_the_chosen_variant(tmp_path):
    scans(tmp_path, "P1.csv", "P1_gsr.csv", "P2.csv", "P3_gsr.csv")
    cohort = cb.load(tmp_path, select={"variant": "none"})
    assert [scan.name for scan in cohort] == ["P1", "P2"]
    assert [exclusion.file for exclusion in cohort.excluded] == [str(tmp_path / "P3_gsr.csv")]


def test_an_entity_that_the_user_gives_a_meaning_is_no_variant(tmp_path):
    write(tmp_path, ["sub-{}_task-x_desc-a_timeseries.tsv", "sub-{}_task-x_desc-b_timeseries.tsv"])
    assert cb.load(tmp_path, label="desc").labels == [*"abab"]


def test_on_maps_desc_is_a_condition(tmp_path):
    for i, name in enumerate(["faces", "houses"]):
        np.save(tmp_path / f"sub-1_task-x_desc-{name}_statmap.npy", noise(7, seed=i))
    assert len(cb.load(tmp_path)) == 2


def test_a_file_column_chooses_the_variant(tmp_path):
    write(tmp_path / "data", ["gsr/P{}.csv", "nogsr/P{}.csv"])
    rows = {"id": ["P01", "P02"], "file": ["nogsr/P01.csv", "nogsr/P02.csv"]}
    cohort = cb.load(tmp_path / "data", table(tmp_path / "people.tsv", rows))
    assert [scan.frames for scan in cohort] == [13, 13]


@pytest.mark.parametrize("other", ["mine/P1.csv", "theirs/P1_b.csv", "theirs/P1_copy.tsv"])
def test_variants_under_any_name_are_told_by_their_values(tmp_path, other):
    run = noise(100, 5) + noise(100, 1, seed=1)
    table(tmp_path / "theirs/P1.csv", run, NAMES)
    table(tmp_path / other, run if "copy" in other else run - 0.7 * run.mean(1)[:, None], NAMES)
    table(tmp_path / "theirs/P2.csv", noise(100, 5, seed=2), NAMES)
    assert cb.load(tmp_path, select=suggested(tmp_path)).participants.count("P1") == 1


def test_runs_that_share_only_a_drift_and_a_spike_are_repeats(tmp_path):
    shared = np.linspace(0, 20, 100)[:, None] + 50 * np.eye(100, 1)
    for seed, name in enumerate("ab"):
        table(tmp_path / f"P1_{name}.csv", shared + noise(100, 5, seed=seed), NAMES)
    cohort = cb.load(tmp_path)
    assert len(cohort) == 2
    assert any("P1_a and P1_b, are taken as separate" in note for note in cohort.notes)


def test_variants_inside_one_file(tmp_path):
    arrays = {f"sub-{i}/{way}/ts": noise(9, 4, seed=i) for i in (1, 2) for way in ("gsr", "nogsr")}
    path = files.hdf5(tmp_path / "all.h5", **arrays)
    with pytest.raises(cb.InputError, match=r"variants of one run, gsr, nogsr.*--variable"):
        cb.load(path, layout="frames,regions")
    assert len(cb.load(path, layout="frames,regions", variable="*/gsr/*")) == 2


def export(folder):
    """The files of an export, as the first release wrote them too."""
    name = "sub-01/func/sub-01_task-x_atlas-A_desc-to%s_timeseries"
    written = [f"{name % target}.tsv" for target in "BC"]
    scans(folder, *written, "tables/regions.tsv", "tables/time.tsv")
    for target in "BC":
        sidecar(folder / f"{name % target}.json", Description=NOT_REAL)
    (folder / "dataset_description.json").write_text(dataset_description())
    (folder / LISTING).write_text("\n".join([*written, "tables/regions.tsv", "tables/time.tsv"]))
    return folder


def without(*patterns):
    def damage(folder):
        for path in [path for pattern in patterns for path in folder.rglob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return damage


COPIES = {
    "whole": without(),
    "without hidden files": without(LISTING),
    "without JSON files": without("*.json"),
    "only the people's folders": without(LISTING, "dataset_description.json", "tables"),
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("place", ["", "derivatives/out"])
@pytest.mark.parametrize("pattern", ["", "**/*.tsv"])
def test_an_export_among_the_data_changes_nothing(tmp_path, copy, place, pattern):
    real = cb.load(scans(tmp_path, "sub-01.tsv", "sub-02.tsv", frames=20))
    COPIES[copy](export(tmp_path / place))
    cohort = cb.load(tmp_path / pattern)
    assert (cohort.digest, cohort.excluded) == (real.digest, ())
    assert any("written by counterbold" in note for note in cohort.notes)


def test_an_export_is_read_where_it_is_pointed_at(tmp_path):
    folder = export(tmp_path / "derivatives/out")
    (folder / "notes.txt").write_text("for the revision")
    for data in (folder, folder / "sub-01", folder / "**/*.tsv", list(folder.rglob("sub*.tsv"))):
        cohort = cb.load(data)
        assert len(cohort) == 2
        assert any("not real scans" in note for note in cohort.notes)
    (folder / "notes.txt").unlink()
    with pytest.raises(cb.InputError, match=r"only what counterbold wrote.*give .*out"):
        cb.load(folder.parent)
    shutil.rmtree(folder / "sub-01")
    with pytest.raises(cb.InputError, match="no scans or counterfactuals"):
        cb.load(folder)


@pytest.mark.parametrize("place", ["", "study"])
def test_a_study_among_the_data_changes_nothing(tmp_path, place):
    real = cb.load(scans(tmp_path, "ann.tsv", "bob.tsv", "eve.tsv", frames=20))
    study = scans(tmp_path / place, "scans.tsv", "analyses/agreement.tsv")
    store.save(study / "settings.json", "study", store.Record({}))
    export(study / "results")
    cohort = cb.load(tmp_path)
    assert (cohort.digest, cohort.excluded) == (real.digest, ())
