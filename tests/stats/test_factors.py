"""Factors, alternatives, reasons and subtypes: from the method to tables, files and the page."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import counterbold as cb
from counterbold.data import limits
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.projection import Projection
from counterbold.data.brain.spaces import MNI, Space
from counterbold.data.explanation import Explanation
from counterbold.explain.outcomes import back_projection
from counterbold.explain.outcomes.reasons import with_caveat_on_regions
from counterbold.methods import METHODS
from counterbold.stats.factors import match_folds
from tests.stats import three_regions
from tests.stats.three_regions import NAMES, RAISED
from tests.support.pages import unpacked

CAUSES = np.r_[np.arange(36) % 3, np.full(24, -1)]


@pytest.fixture(autouse=True)
def method(monkeypatch):
    monkeypatch.setitem(METHODS, "three", three_regions.ThreeRegions)


def explained(cohort=None, method="three", **options):
    cohort = cohort or three_regions.cohort(CAUSES)
    return cb.explainer(method).fit(cohort, three_regions.classifier()).explain(cohort, **options)


def test_a_scans_factors_say_what_changed():
    case = explained()[2]
    (row,) = case.factors.itertuples()
    assert (row.description, row.change) == ("activation in thalamus", "falls")
    assert (row.regions, row.value, row.after) == (("thalamus",), case.original[2], 0)


@pytest.mark.parametrize(
    ("changes", "description"),
    [
        ({"regions": (3,), "feature": "variance"}, "the variance of region 4"),
        ({"regions": (2, 0, 1), "feature": "connections"}, "coupling among regions 3, 1 and 2"),
        ({"regions": (2, 0), "feature": "connections"}, "coupling between regions 3 and 1"),
        ({"feature": "bands", "detail": "0.1 Hz"}, "band power in region 1 (0.1 Hz)"),
        ({"regions": (), "is_group": True}, "likeness to the target in activation in many regions"),
        (
            {"regions": tuple(range(10)), "is_group": True},
            "likeness to the target in activation in many regions "
            "(led by regions 1, 2, 3, 4, 5, 6, 7, 8 and 2 more)",
        ),
    ],
)
def test_descriptions(changes, description):
    change = replace(explained()[0].factor_changes[0], **changes)
    assert change.in_words((), None)["description"] == description


def test_a_description_names_one_voxel_of_each_place():
    labels = np.arange(1, 21)
    affine = np.diag([2.0, 2, 2, 1])
    affine[2, 3] = 100  # above the brain, where nothing has a name
    row = Volume(labels.reshape(20, 1, 1), affine)
    anatomy = Anatomy((row,), labels, centres=row.points, space=Space(MNI))
    change = replace(explained()[0].factor_changes[0], regions=(1, 0, 2, 15, 16))
    description = change.in_words((), anatomy)["description"]
    assert description == "activation in MNI (2, 0, 100), MNI (30, 0, 100) and 3 more"


def test_other_methods_give_empty_tables_with_the_same_columns():
    ours, theirs = explained(), explained(method="attack", alternatives=2)
    pd.testing.assert_frame_equal(theirs[0].factors, ours[0].factors[:0], check_dtype=False)
    assert not any(e.alternatives for e in theirs)
    summary = cb.summarize(theirs)
    assert summary.factors.empty and list(summary.factors) == list(cb.summarize(ours).factors)
    assert list(summary.subtypes.subtype) == [0] * sum(e.status == "flipped" for e in theirs)


def test_the_cohorts_factors_count_each_person_once():
    causes = np.array([0, 0, 0, 1, 2, 2, -1, -1, -1, -1])
    result = explained(three_regions.cohort(causes, people=[0, 0, 0, 0, 1, 2, 3, 4, 5, 6]))
    summary = cb.summarize(result)
    cases = summary.factors.query("source == 'case'")
    assert list(cases.factor) == [2, 0, 1] and list(cases.n_people) == [2, 1, 1]
    np.testing.assert_allclose(cases.cohort_share, [2 / 3, 1 / 4, 1 / 12])
    assert cases.value.iloc[1] == pytest.approx(np.mean([e.original[0] for e in result[:3]]))
    assert list(summary.of_at_least(2).factors.query("source == 'case'").factor) == [2]


def test_folds_share_the_factors_that_have_the_same_feature_and_regions():
    first = explained()[0]

    def fold(number, *factors):
        changes = [
            replace(first.factor_changes[0], number=i, regions=regions, feature=feature)
            for i, (feature, regions) in enumerate(factors)
        ]
        return first.altered(fold=number, factor_changes=changes)

    numbers = match_folds(
        [
            fold(0, ("lags", (0, 1, 2)), ("lags", (3, 4, 5))),
            fold(1, ("lags", (5, 4)), ("bands", (0, 1, 2)), ("lags", (2, 6, 7))),
        ]
    )
    assert numbers == {(0, 0): 0, (0, 1): 1, (1, 0): 1, (1, 1): 2, (1, 2): 3}


@pytest.mark.parametrize(("asked", "given"), [(0, 0), (1, 1), (2, 2), (9, 2)])
def test_alternatives_flip_and_differ_and_are_no_more_than_exist(asked, given):
    result = explained(alternatives=asked)
    assert not result[0].alternatives  # a case has one way
    ways = [result[-1], *result[-1].alternatives]
    assert len({way.factors.regions[0] for way in ways}) == len(ways) == 1 + given
    assert all(way.status == "flipped" and way.counterfactual.max() == RAISED for way in ways)


@pytest.mark.parametrize("is_large", [False, True])
def test_factors_and_alternatives_are_stored(is_large, tmp_path, monkeypatch):
    fresh = explained(alternatives=2)[-1]
    if is_large:
        monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    assert not explained(folder=tmp_path)[-1].alternatives
    first, again = (explained(alternatives=2, folder=tmp_path) for _ in range(2))
    assert first[-1].seconds == again[-1].seconds
    for stored in again[-1], Explanation.load(again.files[-1]):
        for a, b in zip([fresh, *fresh.alternatives], [stored, *stored.alternatives], strict=True):
            assert a.factor_changes == b.factor_changes
            np.testing.assert_array_equal(a.difference, b.difference)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alternatives": -1}, "is a count"),
        ({"alternatives": "3"}, "is a count"),
        ({"fewest_connections": True}, "needs series or matrices"),
        ({"fewest_connections": True, "fewest_regions": True}, "not both"),
    ],
)
def test_impossible_questions_are_refused(options, message):
    with pytest.raises(cb.InputError, match=message):
        explained(**options)


def test_a_scan_that_did_not_flip_says_why(capsys):
    result = explained(freeze_regions=["thalamus"], target="control")
    assert {e.status for e in result if e.reason} == {"not_flipped"}
    assert "frozen" in result[2].reason and result[0].reason is None
    assert "12 of 60 did not flip. " in capsys.readouterr().err


def test_the_fewest_regions_outside_stable_factors_carry_a_caveat():
    result = explained(fewest_regions=True)
    assert "another fit" in result[0].caveat and result[1].caveat is None
    minor = [replace(change, share=change.share / 10) for change in result[1].factor_changes]
    assert (
        with_caveat_on_regions(result[1].altered(factor_changes=minor)).caveat == result[0].caveat
    )
    wider = [replace(change, regions=(*change.regions, 5)) for change in result[1].factor_changes]
    assert "part of" in with_caveat_on_regions(result[1].altered(factor_changes=wider)).caveat


def test_three_causes_are_subtypes_and_the_controls_ways_to_them_are_not():
    summary = cb.summarize(explained())
    assert list(summary.subtypes) == ["scan", "subtype"]
    assert adjusted_rand_score(CAUSES, summary.subtypes.subtype) == 1
    assert set(summary.subtypes.subtype[CAUSES < 0]) == {0}
    assert set(summary.subtype_profiles.description) == {
        f"activation in {name} falls" for name in NAMES[:3]
    }
    assert summary.of_at_least(3).subtypes.empty


def test_causes_that_follow_the_site_are_subtypes_only_without_adjustment():
    sites = [f"site {i % 3}" for i in range(len(CAUSES))]
    result = explained(three_regions.cohort(CAUSES, site=sites))
    assert cb.summarize(result).subtypes.subtype.max() == 0
    assert cb.summarize(result, adjust=[]).subtypes.subtype.max() == 3


def test_many_scans_of_few_people_are_no_subtypes():
    people = np.r_[np.arange(36) % 6, np.arange(6, 30)]
    assert cb.summarize(explained(three_regions.cohort(CAUSES, people))).subtypes.subtype.max() == 0


def test_a_study_keeps_and_exports_them(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people = [f"sub-{i:03}" for i in range(len(CAUSES))]
    for person, values in zip(people, three_regions.maps(CAUSES), strict=True):
        (tmp_path / "maps").mkdir(exist_ok=True)
        pd.DataFrame([values], columns=NAMES).to_csv(f"maps/{person}.tsv", sep="\t", index=False)
    labels = np.where(CAUSES >= 0, "case", "control")
    pd.DataFrame({"participant_id": people, "group": labels}).to_csv("people.csv", index=False)
    run = "run maps --participants people.csv --label group --out out --method three --folds 2"
    model = "--classifier tests.stats.three_regions:model --classes control,case"
    options = "--alternatives 3 --controls none --permutations 19"
    code, said = command(*f"{run} {model} {options}".split())
    assert code == 0, said
    shutil.rmtree("maps")

    result = cb.load_result("out")
    summary = cb.summarize(result)
    assert result.request.alternatives == 3 and set(summary.factors.n_folds) == {2}
    assert result[-1].alternatives[0].factors.regions[0][0] in NAMES
    assert adjusted_rand_score(CAUSES, summary.subtypes.sort_values("scan").subtype) == 1
    page = Path("out/report.html").read_text()
    assert "activation in &lt;b&gt;insula" in page and "<b>insula" not in page
    data = unpacked(page)
    views = [data["direction-1"], *(scan for p in data["people-0"] for scan in p["scans"])]
    assert not any("<b>insula" in view["html"] for view in views)

    assert command("export", "out", "--out", "all", "--parts", "tables,counterfactuals")[0] == 0
    table = pd.read_csv("all/tables/scan_factors.tsv", sep="\t")
    assert set(table.regions) == {"'=cmd()", *NAMES[1:3]} and set(table.alternative) == {0, 1, 2}
    assert (
        len(list(Path("all").rglob("*_alt-2_desc-tocase_*.tsv"))) == (table.alternative == 2).sum()
    )

    assert command("export", "out", "--out", "shared", "--group-only", "--parts", "tables")[0] == 0
    texts = {path.stem: path.read_text() for path in Path("shared").rglob("*.tsv")}
    assert {"factors", "subtype_profiles"} <= set(texts)
    assert not any("sub-0" in text for text in texts.values())


def test_a_drawn_images_factors_name_the_regions_of_its_map():
    pixels_of_regions = sparse.csr_array(np.eye(len(NAMES))[[5, 2, 3, 0, 1, 4]])
    cohort = three_regions.cohort(CAUSES)
    projection = Projection.from_areas(pixels_of_regions, (2, 3), tuple(NAMES), cohort.anatomy)
    change = replace(explained()[0].factor_changes[0], regions=(1, 3))
    assert set(back_projection._on_map(change, projection).regions) == {2, 0}


def test_lags_from_the_scans_to_the_page():
    cohort, truth = cb.simulate("lag", people=120, regions=12, planted=4)
    train, test = cohort.split(0.25)
    result = cb.explainer().fit(train, truth.classifier()).explain(test)
    summary = cb.summarize(result, permutations=99)
    first = summary.factors.iloc[0]
    assert (first.feature, set(first.regions)) == ("lags", {str(r + 1) for r in truth.regions})
    page = cb.report(result, controls="none", summary=summary).html
    assert f"<td>{first.description.capitalize()}</td>" in page
    assert "the lead in time of regions 5 and 12 over regions 1 and 4 would have to rise" in page
