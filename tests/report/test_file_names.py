"""Exported files are named recognisably and safely, whatever the script of the user's names."""

import json
import re
import unicodedata
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.data.brain.atlas import Atlas, Region, Volume
from counterbold.io.writing.labels import bids_labels
from counterbold.io.writing.outputs import Outputs
from tests.support.frauds import explained


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("young adult (18-25)", "youngadult1825"),
        ("../=", "x"),
        ("a" * 300, "a" * 40),
        ("больной", "больной"),
        ("患者 组", "患者组"),
        ("患" * 300, "患" * 13),
        ("contrôle", "controle"),
        ("contro\u0302le", "controle"),
        ("больнои\u0306", "больной"),
        ("रोगी", "रोगी"),
        ("환자", "환자"),
        ("Ａ／Ｂ", "AB"),
        ("pain 🔥", "painFire"),
        ("❄\ufe0f", "Snowflake"),
        ("a\u202eb\udcff\n", "ab"),
    ],
)
def test_a_label_keeps_what_a_reader_recognises(name, label):
    assert bids_labels([name]) == {name: label}


def test_ascii_names_keep_their_labels_beside_any_other():
    labels = bids_labels(["a_b", "ab", "AB", "àb"])
    assert labels == {"AB": "AB", "ab": "ab2", "a_b": "ab3", "àb": "ab4"}


def test_labels_differ_even_where_case_and_normalisation_do_not_count():
    alphabet = [*"aAßẞsSςσΣéиИйЙ患🔥/._- \u0301\u0306\u0327\u200d\u1100\u1161가ﬁ", "ss", "2"]
    rng = np.random.default_rng(0)
    names = {"".join(rng.choice(alphabet, rng.integers(1, 4))) for _ in range(3000)}
    labels = bids_labels(names).values()
    as_a_disk_sees_them = {unicodedata.normalize("NFD", label).casefold() for label in labels}
    assert len(as_a_disk_sees_them) == len(names)
    assert not any(re.search(r"[/._\-\s]", label) for label in labels)


def test_an_export_in_other_scripts_says_what_its_labels_stand_for(tmp_path):
    folder, shared = tmp_path / "export", tmp_path / "shared"
    cohort, _ = cb.simulate("activation", people=24, regions=20, frames=24, planted=4, size=1.5)
    classes = {"case": "больные люди", "control": "对照组"}
    scans = (
        replace(scan, label=classes[scan.label], participant=f"Иван {scan.participant}")
        for scan in cohort
    )
    regions = tuple(Region(label, name) for label, name in enumerate(cohort.regions, 1))
    atlas = Atlas(regions, (Volume(np.arange(1, 21).reshape(5, 2, 2), np.eye(4)),))
    result = explained(replace(cohort.subset(scans), atlas=atlas), "attack", 0.4)
    for _ in range(2):  # the second replaces the first
        cb.export(result, folder, parts=["maps", "counterfactuals"], controls="none")
    assert not (folder / "kept").exists()
    stem = "from-больныелюди_to-对照组_meas-activation_stat-effect"
    assert nib.load(folder / f"maps/{stem}_statmap.nii.gz").shape == (5, 2, 2)

    table = pd.read_csv(folder / "tables/labels.tsv", sep="\t")
    names = dict(zip(table.label, table.name, strict=True))
    assert names["from-больныелюди"] == names["desc-toбольныелюди"] == "больные люди"
    files = list(folder.glob("sub-Иван*/func/*.tsv"))
    assert len(files) == len(result)
    for file in files:
        sidecar = file.with_suffix(".json")
        assert names[file.parents[1].name] == json.loads(sidecar.read_text())["Participant"]
        sidecar.unlink()
        assert Outputs().is_counterfactual(file)

    cb.export(result, shared, parts=["maps"], controls="none", group_only=True)
    assert "Иван" not in (shared / "tables/labels.tsv").read_text("utf-8")
