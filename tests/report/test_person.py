"""A person's page says what is true of that person, and holds nobody else."""

import re
from dataclasses import replace

import numpy as np
import pytest

import counterbold as cb
from counterbold.errors import natural_order
from counterbold.features.connectivity import correlations
from counterbold.report.page.scan import Room
from tests.support.pages import all_text, unpacked, visible_text
from tests.support.pages.studies import STUDIES, page_of, series


def scan_view(result, e):
    page = cb.report(result, person=e.participant).html
    return unpacked(page)["people-0"][0]["scans"][0], visible_text(page)


def column(table, heading):
    return next(c["values"] for c in table["columns"] if c["heading"].startswith(heading))


@pytest.mark.parametrize("name", STUDIES)
def test_everyone_has_a_page_in_the_order_of_their_names(name):
    result = STUDIES[name]()
    blocks = unpacked(page_of(name))
    people = blocks["study-data"]["people"]
    assert people == sorted({e.participant for e in result}, key=natural_order)
    pages = [page for key, block in blocks.items() if key.startswith("people-") for page in block]
    assert [len(page["scans"]) for page in pages] == [
        sum(e.participant == person for e in result) for person in people
    ]
    assert all(
        p in visible_text(page["overview"]["html"]) for p, page in zip(people, pages, strict=True)
    )


@pytest.mark.parametrize("name", STUDIES)
def test_no_page_shows_a_raw_value_or_a_wrong_plural(name):
    text = all_text(page_of(name))
    assert not re.findall(r"\b(?:nan|inf|None(?! [a-z])|True(?! label)|False)\b", text)
    assert not re.findall(r"(?<![.,\w-])1 (?:scans|people|regions)", text)
    assert all(len(alt) > 40 for alt in re.findall(r'<img [^<>]*alt="([^"]*)"', page_of(name)))


@pytest.mark.parametrize("name", STUDIES)
def test_a_persons_file_names_nobody_else_and_holds_no_figure_of_the_cohorts(name):
    result = STUDIES[name]()
    person = max((e.participant for e in result), key=len)
    text = all_text(cb.report(result, person=person).html)
    assert person in text
    assert not [e.participant for e in result if e.participant in text.replace(person, "")]
    assert not re.findall(r"accuracy|[Ss]ignifican|\bp [=≤<]", text)


def test_the_numbers_are_this_scans_own_and_the_others_leave_it_out():
    result = series()
    e = result[3]
    view, text = scan_view(result, e)

    def change_of(explanation):
        before, after = (
            correlations(scan).atanh() for scan in (explanation.before, explanation.after)
        )
        return (after - before).numpy()

    change = change_of(e)
    others = [other for other in result if other.direction == e.direction and other is not e]
    others_mean = np.mean([change_of(other) for other in others], 0)
    top = np.argsort(-np.abs(change))[:10]
    table = view["tables"]["changes"]
    np.testing.assert_allclose(column(table, "Change")[:10], change[top], rtol=1e-3)
    np.testing.assert_allclose(column(table, "Others'")[:10], others_mean[top], rtol=1e-3)
    r = np.corrcoef(change, others_mean)[0, 1]
    assert f"the {len(others)} other people who went the same way (r = {r:.2f})" in text

    def distance(explanation):
        return explanation.scores[e.predicted] - explanation.scores[e.target]

    n_farther = sum(distance(other) > distance(e) for other in others)
    assert re.search(f"Of {len(others)} other scans that .*”, {n_farther} lay farther", text)
    factor = e.factors.iloc[0]
    drawn = view["charts"]["factor_ranges"]["values"][0]
    assert drawn == pytest.approx((factor.value - factor.typical) / factor.spread, rel=0.01)
    assert re.search(f"thalami.* would have to {factor.change[:-1]}", text)


def test_two_others_are_too_few_to_be_shown():
    result = series()
    three = [e for e in result if e.direction == result[0].direction][:3]
    view, text = scan_view(replace(result, explanations=three), three[0])
    assert "Too few other people" in text
    assert not view["charts"]["boundary"]["counts"] and "beside_others" not in view["charts"]


def test_a_misclassified_scan_that_did_not_flip_is_called_so():
    result = series()
    e = result[0].altered(label=result[0].target, status="not_flipped", reason="It is frozen.")
    _, text = scan_view(replace(result, explanations=[e, *result[1:]]), e)
    for words in "but its true label is", "No edit was found", "It is frozen.":
        assert words in text


def test_alternatives_are_listed():
    cohort, truth = cb.simulate("one_of_three", people=200, regions=20)
    train, test = cohort.split(0.1)
    result = cb.explainer(device="cpu").fit(train, truth.classifier()).explain(test, alternatives=2)
    e = next(e for e in result if len(e.alternatives) == 2)
    _, text = scan_view(result, e)
    for other in e.alternatives:
        assert other.factors.description[0][1:] in text.partition("Alternatives")[2]


def test_a_wrong_name_is_refused_with_the_cause():
    result = series()
    person = result[0].participant
    with pytest.raises(cb.InputError, match=f"Nobody called .* Try {person}"):
        cb.report(result, person=person + "x")
    with pytest.raises(cb.InputError, match="among the training people"):
        cb.report(result, person=result.explainer.fits[0].info.people[0])
    with pytest.raises(cb.InputError, match="cannot be group-only"):
        cb.report(result, person=person, group_only=True)


def test_the_command_line_writes_a_persons_page_from_a_stored_study(command, tmp_path):
    cohort, _ = cb.simulate(people=30, regions=6, frames=32, size=1.5)
    for scan in cohort:
        np.save(tmp_path / f"{scan.participant}.npy", scan.array)
    rows = [f"{scan.participant}\t{scan.label}" for scan in cohort]
    (tmp_path / "people.tsv").write_text("\n".join(["participant_id\tgroup", *rows]))
    options = "--participants", tmp_path / "people.tsv", "--label", "group", "--controls", "none"
    assert not command("run", tmp_path / "*.npy", *options, "--out", tmp_path / "study")[0]
    person = cb.load_result(tmp_path / "study")[0].participant
    assert not command("report", tmp_path / "study", "--person", person)[0]
    (page,) = (tmp_path / "study/people").iterdir()
    assert f"<h1>{person}</h1>" in page.read_text(encoding="utf-8")


def test_a_larger_cohort_gives_each_scan_less_room():
    one, thousand = Room.for_each_of(1), Room.for_each_of(1000)
    assert one.matrix_values >= 3 * 400 * 399 / 2 > thousand.matrix_values
    assert thousand.map_values >= 400
