"""Change each input in turn: work that finds stored results must end as fresh work does."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import counterbold as cb
from counterbold import store
from counterbold.classifiers.builtin import convolutional
from counterbold.data.keys import annotated_key, cohort_key, scan_key
from counterbold.data.scan import Scan
from counterbold.data.task import Event
from counterbold.explain.explainer import Explainer
from counterbold.io.parsing import cache as caching
from counterbold.runtime.trainer import Training
from counterbold.study.compare.entries import parse_entries
from counterbold.study.compare.method_runs import Fold
from tests.support.files import nifti, noise, sidecar, table
from tests.support.frauds import explained
from tests.support.models import Coupling
from tests.support.studies import assert_same_study, write_study


@pytest.fixture(scope="module")
def cohort():
    return cb.simulate(people=40, regions=8, frames=32, planted=3, size=1.5)[0]


def with_scans(cohort, change):
    return cohort.subset(replace(scan, **change(scan)) for scan in cohort)


CHANGES = {
    "names": lambda c: with_scans(c, lambda s: {"name": f"{s.name}_run-1"}),
    "people": lambda c: with_scans(c, lambda s: {"participant": f"x{s.participant}"}),
    "labels": lambda c: with_scans(c, lambda s: {"label": s.label.upper()}),
    "values": lambda c: with_scans(c, lambda s: {"source": s.array[::-1].copy()}),
    "runs": lambda c: with_scans(c, lambda s: {"run": "first"}),
    "tr": lambda c: with_scans(c, lambda s: {"tr": 3.0}),
    "events": lambda c: with_scans(c, lambda s: {"tr": 1.0, "events": (Event("cue", 4, 8),)}),
    "censoring": lambda c: with_scans(c, lambda s: {"censored": np.arange(s.frames) == 3}),
    "coverage": lambda c: with_scans(c, lambda s: {"missing": np.arange(8) == 7}),
    "scaling": lambda c: replace(c, standardized=False),
    "regions": lambda c: replace(c, regions=tuple("abcdefgh")),
    "validation": lambda c: replace(c, validation=frozenset(s.name for s in c[:6])),
}


def contents(explanation, folder):
    """All that is stored of it but its time. The text has the checksum of the arrays."""
    replace(explanation, seconds=None).save(folder / "copy.json")
    return (folder / "copy.json").read_text()


@pytest.mark.parametrize(
    "name", [f.name for f in fields(Scan) if f.name not in ("source", "info", "drawn_from")]
)
def test_every_field_of_a_scan_is_in_its_key(cohort, name):
    assert scan_key(replace(cohort[0], **{name: "another"})) != scan_key(cohort[0])


def test_the_participants_table_is_in_the_key_of_the_checks_alone(cohort):
    changed = with_scans(cohort, lambda scan: {"info": {"handedness": "left"}})
    assert cohort_key(changed) == cohort_key(cohort)
    assert annotated_key(changed) != annotated_key(cohort)


def test_the_maps_behind_images_are_in_their_key(cohort):
    images = [replace(cohort[0], drawn_from=behind) for behind in cohort[1:3]]
    assert scan_key(images[0]) != scan_key(images[1])


@pytest.mark.parametrize("change", CHANGES)
def test_checkpoints_and_explanations_follow_the_cohort(cohort, change, tmp_path):
    model = cb.Classifier(Coupling([0, 1, 2]), ["control", "case"])

    def work(scans, folder):
        explainer = cb.explainer("latentshift", max_steps=1, retries=0)
        explainer.fit(scans, model, folder)
        result = explainer.explain(scans[:2], folder=folder)
        return explainer.fits[0].info, [contents(e, tmp_path) for e in result]

    work(cohort, tmp_path / "used")
    changed = CHANGES[change](cohort)
    assert work(changed, tmp_path / "used") == work(changed, tmp_path / "fresh")


def compared(cohort, out, methods="attack", **options):
    options = {"classifier": "connectivity", "folds": 1} | options
    return cb.compare(cohort, out, methods, **options).scans.drop(columns="ms_per_scan")


@pytest.fixture(scope="module")
def used_comparison(cohort, tmp_path_factory):
    compared(cohort, out := tmp_path_factory.mktemp("comparison"))
    return out


@pytest.mark.parametrize("change", ["names", "censoring", "scaling"])
def test_a_comparison_follows_the_cohort(cohort, used_comparison, change, tmp_path):
    changed = CHANGES[change](cohort)
    pd.testing.assert_frame_equal(compared(changed, used_comparison), compared(changed, tmp_path))


def fold_of(cohort, root, **training):
    train, test = cohort.split()
    return Fold(0, train, test, "connectivity", Training(device="cpu", **training), root, "cpu")


def test_each_change_gives_a_fold_its_own_folder(cohort, tmp_path, monkeypatch):
    folders = [fold_of(change(cohort), tmp_path).folder for change in CHANGES.values()]
    options = [{}, {"seed": 1}, {"preset": "paper"}, {"max_steps": 1}, {"precision": "float32"}]
    folders += [fold_of(cohort, tmp_path, **training).folder for training in options]
    monkeypatch.setattr(store, "release", lambda: "another")
    folders.append(fold_of(cohort, tmp_path).folder)
    assert len(set(folders)) == len(folders)


def test_a_row_is_run_with_its_own_precision_and_saved_prior(cohort, tmp_path):
    fold, prior = fold_of(cohort, tmp_path, max_steps=2), tmp_path / "prior"
    quick = "dreamr:delta_t=256,phases=7,strength=8,retries=0,scans=1,gaussian_start=false"

    def edit(more):
        (entry,) = parse_entries(f"{quick},{more}", "series", {})
        return fold.method_run(entry).explanations[0].difference

    edits = [edit("precision=float32"), edit("precision=bfloat16")]
    for seed in (1, 2):
        options = {"delta_t": 256, "gaussian_start": False, "strength": 8.0, "max_steps": 2}
        cb.explainer("dreamr", seed=seed, **options).fit(fold.train, fold.classifier).save(prior)
        edits.append(edit(f"precision=float32,prior={prior}"))
    assert len({store.fingerprint(x) for x in edits}) == 4


@pytest.mark.parametrize(("preset", "priors"), [("compact", 1), ("paper", 3)])
def test_methods_share_a_prior_only_if_they_train_it_alike(cohort, tmp_path, preset, priors):
    fold = fold_of(cohort, tmp_path, preset=preset)
    explainers = [Explainer(name, preset=preset) for name in ("dime", "dvce", "diffscm")]
    assert len({fold._prior_record(explainer) for explainer in explainers}) == priors


def test_vgg16_resumes_no_checkpoint_of_other_starting_weights(tmp_path, monkeypatch):
    class Small(torch.nn.Module):
        def __init__(self, shape, classes):
            super().__init__()
            self.features = torch.nn.Linear(np.prod(shape), classes)

        def forward(self, x):
            return self.features(x.flatten(1))

    monkeypatch.setattr(convolutional, "Vgg16", Small)
    maps = cb.Cohort.from_arrays(noise(20, 4, 4), [0, 1] * 10, kind="map")
    for bias in (0.0, 5.0):
        start = {"features.weight": torch.zeros(2, 16), "features.bias": torch.full((2,), bias)}
        safetensors.torch.save_file(start, weights := tmp_path / "start.safetensors")
        options = {"weights": weights, "max_steps": 1, "checkpoints": tmp_path / "checkpoints"}
        trained = cb.train_classifier(maps, "vgg16", preset="paper", **options).model.features.bias
        assert trained.tolist() == pytest.approx([bias, bias], abs=0.01)


def fixed_model(regions):
    return lambda _: cb.Classifier(Coupling(regions), ["case", "control"])


def test_a_challenge_follows_its_arguments(cohort):
    used = explained(cohort, "attack")
    recipes = [fixed_model([0, 1, 2]), lambda _: used.explainer.classifier, None]
    calls = [("shuffled_labels", retrain) for retrain in recipes]
    calls += [("occlusion", None), ("simpler", None)]
    values = []
    for controls, retrain in calls:
        fresh = cb.challenge(replace(used), controls, retrain)
        pd.testing.assert_frame_equal(cb.challenge(used, controls, retrain), fresh)
        values.append(fresh.value[0])
    assert values[0] != values[1] != values[2]


def test_the_refit_null_follows_retrain(cohort):
    used = explained(cohort, "attack")

    def shares(result, retrain):
        draws = cb.summarize(result, "refit", 19, retrain=retrain).null.draws
        return store.fingerprint([draw.shares for draw in draws.values()])

    recipes = [fixed_model([0, 1, 2]), None, fixed_model([5, 6])]
    fresh = [shares(replace(used), retrain) for retrain in recipes]
    assert [shares(used, retrain) for retrain in recipes] == fresh
    assert len(set(fresh)) == 3


def edit_table(root, **columns):
    pd.read_csv(root / "people.csv").assign(**columns).to_csv(root / "people.csv", index=False)


def write_events(root, onset):
    """The same for everyone."""
    rows = {"onset": [onset], "duration": [12], "trial_type": ["cue"]}
    return table(root / "events.tsv", rows)


STUDY_CHANGES = {
    "sites": lambda root: edit_table(root, site=[*"AAAAAAAAAABBBBBBBBBB"]),
    "motion": lambda root: edit_table(root, mean_fd=np.linspace(0.1, 0.5, 20)),
    "events": lambda root: write_events(root, 20),
    "permutations": lambda root: ["--permutations", 39],
}


@pytest.mark.parametrize("change", STUDY_CHANGES)
def test_a_check_follows_the_tables_and_its_options(command, tmp_path, change):
    study = [*write_study(tmp_path), "--events", write_events(tmp_path, 4), "--tr", 1]
    run = ["run", *study, "--test", 0.4, "--method", "attack", "--controls", "confounds,simpler"]
    assert command(*run, "--out", tmp_path / "used")[0] == 0
    changed = STUDY_CHANGES[change](tmp_path)
    options = changed if isinstance(changed, list) else []
    assert command("check", tmp_path / "used", *run[-2:], *options)[0] == 0
    assert command(*run, *options, "--out", tmp_path / "fresh")[0] == 0
    assert_same_study(tmp_path / "used", tmp_path / "fresh")


def test_a_check_refuses_another_split(command, tmp_path):
    study = [*write_study(tmp_path), "--split", "part", "--method", "attack"]
    edit_table(tmp_path, part=["test"] * 4 + ["train"] * 16)
    assert command("fit", *study, "--out", tmp_path / "out")[0] == 0
    edit_table(tmp_path, part=["test"] * 6 + ["train"] * 14)
    assert "held-out scans" in command("check", tmp_path / "out")[1]


def test_a_study_refuses_other_runs(command, tmp_path):
    np.save(tmp_path / "maps.npy", noise(48, 6) + np.arange(48)[:, None] % 2)
    rows = {"participant_id": "sub-01", "group": [*"ab"] * 24, "run": np.arange(48) // 4}
    study = [tmp_path / "maps.npy", "--participants", table(tmp_path / "people.csv", rows)]
    study += ["--label", "group", "--method", "attack", "--out", tmp_path / "out"]
    assert command("fit", *study)[0] == 0
    edit_table(tmp_path, run=np.arange(48) // 8)
    for again in (["fit", *study], ["check", tmp_path / "out"]):
        assert "runs, relatives" in command(*again)[1]


def test_a_classifiers_checkpoints_follow_its_validation_scans(cohort, tmp_path):
    def scores(scans, folder):
        return cb.train_classifier(scans, "bolt", max_steps=1, checkpoints=folder).scores(cohort)

    scores(cohort, tmp_path)
    changed = CHANGES["validation"](cohort)
    torch.testing.assert_close(scores(changed, tmp_path), scores(changed, None))


BOLD = "sub-01_task-rest_space-MNI152NLin6Asym_bold"
LABELS = np.arange(1, 4).repeat(2).reshape(-1, 1, 1) * np.ones((1, 2, 2), int)
READING_CHANGES = {
    "image": lambda root: nifti(root / f"scans/{BOLD}.nii", noise(6, 2, 2, 12, seed=1), tr=2.0),
    "sidecar": lambda root: sidecar(root / f"scans/{BOLD}.json", RepetitionTime=0.8),
    "inherited sidecar": lambda root: sidecar(root / "scans/task-rest_bold.json", RepetitionTime=3),
    "atlas": lambda root: nifti(root / "atlas.nii", LABELS[::-1]),
    "atlas table": lambda root: table(root / "atlas.tsv", {"index": [1, 2, 3], "name": [*"abc"]}),
    "mask": lambda root: nifti(root / "mask.nii", np.ones_like(LABELS) * [1, 0]),
}


@pytest.mark.parametrize("change", READING_CHANGES)
def test_the_readers_cache_follows_every_file(tmp_path, monkeypatch, change):
    def loaded(**options):
        files = {"atlas": tmp_path / "atlas.nii", "mask": tmp_path / "mask.nii"}
        return annotated_key(cb.load(tmp_path / "scans", **files, **options))

    monkeypatch.setattr(caching, "SETTLED_NS", -(10**9))
    nifti(tmp_path / f"scans/{BOLD}.nii", noise(6, 2, 2, 12), tr=2.0)
    nifti(tmp_path / "atlas.nii", LABELS)
    nifti(tmp_path / "mask.nii", np.ones_like(LABELS))
    before = loaded()
    READING_CHANGES[change](tmp_path)
    assert loaded() == loaded(cache=False) != before


def test_an_atlas_in_another_space_is_refused_despite_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "SETTLED_NS", -(10**9))
    bold = nifti(tmp_path / f"scans/{BOLD}.nii", noise(6, 2, 2, 12), tr=2.0)
    cb.load(bold, atlas=nifti(tmp_path / "space-MNI152NLin6Asym_dseg.nii", LABELS))
    with pytest.raises(cb.InputError, match="space"):
        cb.load(bold, atlas=nifti(tmp_path / "space-T1w_dseg.nii", LABELS))


@pytest.mark.parametrize("source", ["io/nested/reader.py", "data/scan.py"])
def test_the_readers_version_covers_all_their_code(tmp_path, monkeypatch, source):
    monkeypatch.setattr(caching, "__file__", str(tmp_path / "io/parsing/cache.py"))
    (tmp_path / source).parent.mkdir(parents=True)
    versions = set()
    for code in ("a = 1", "a = 2"):
        (tmp_path / source).write_text(code)
        versions.add(caching._readers_version.__wrapped__())
    assert len(versions) == 2


def test_relatives_are_in_a_cohorts_key(cohort):
    families = with_scans(cohort, lambda scan: {"info": {"family_id": f"f{scan.name[:-1]}"}})
    assert cohort_key(families) != cohort_key(cohort)
