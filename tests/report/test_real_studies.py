"""What the first screen says of real studies, and that it is what their tables say."""

from dataclasses import replace

import numpy as np

import counterbold as cb
from counterbold.report.preparation import prepare_content
from counterbold.report.text.finding import findings, headline
from counterbold.report.text.person import doubts
from counterbold.report.text.setting import setting
from tests.support.frauds import explained
from tests.support.pages.studies import series


def test_pain_names_the_insula_for_heat_and_visual_and_left_motor_cortex_for_rating(real_data):
    atlas = [real_data / f"atlases/MIST122.{ending}" for ending in ("nii.gz", "tsv")]
    cohort = cb.load(real_data / "pain", events=real_data / "pain", tr=2, atlas=atlas)
    content = prepare_content(explained(cohort), None, "none", None)
    for_rating, for_heat = headline(content)
    assert for_rating.startswith("For the classifier to answer “rating”")
    assert "visual cortex" in for_rating and "left motor" in for_rating and "rise" in for_rating
    assert "insula" in for_heat and "higher in “heat”" in for_heat
    assert content.activation_unit == "SD of the run"
    places = content.summary.places.set_index("region")
    assert abs(places.x["AINS_ad"]) > 30  # in one insula, and not between the two


def test_abide_names_as_significant_only_what_is(real_data):
    abide = real_data / "abide"
    files = abide / "timeseries", abide / "participants.tsv"
    cohort = cb.load(*files, "diagnosis", atlas=abide / "CC200.nii.gz")
    content = prepare_content(explained(cohort), None, "none", None)
    assert "both thalami" in " ".join(headline(content))
    for finding in findings(content):
        ends = {end for pair in finding.connections if pair.is_significant for end in pair[:2]}
        backed = ends.union(np.flatnonzero(finding.significant))
        for change in filter(lambda change: change.is_significant, finding.changes):
            assert backed.issuperset([*change.regions, *change.partners])


def test_the_first_screen_says_what_the_edits_had_to_leave_alone():
    result = series()
    frozen = result.explainer.explain(result.cohort, freeze_regions=["1", "2"])
    facts = dict(setting(prepare_content(frozen, None, "none", None)))
    assert "leave 2 of the 12 regions unchanged" in facts["Edits"]


def test_a_shared_page_says_which_targets_it_withholds():
    result = series()
    pair = [e for e in result if e.target == "case"][:2]
    few = replace(result, explanations=[e for e in result if e.target != "case"] + pair)
    facts = dict(setting(prepare_content(few, None, "none", None).for_sharing()))
    assert f"leave out 2 of {len(few)} flipped scans" in facts["Withheld"]
    assert facts["Withheld"].endswith("No map remains for “case”.")


def test_a_judge_at_chance_vouches_for_no_edit():
    content = prepare_content(series(), None, "none", None)
    at_chance = replace(content, scans=content.scans.assign(judged="case", transfer=1.0))
    row = at_chance.scans.iloc[0].to_dict()
    assert "none can check this edit" in " ".join(doubts(at_chance, content.result[0], row, []))
