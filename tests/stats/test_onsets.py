from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.data.task import Event
from counterbold.stats.onsets import CHOOSING_PEOPLE
from counterbold.stats.onsets.grid import MOST_BINS, MOST_EVENTS
from tests.stats.test_summary import explanation, summary_of

REGIONS = "uvwxyz"


def edited(person, change, tr=1.0, **fields):
    original = np.random.default_rng(person).standard_normal(change.shape).astype(np.float32)
    original = (original - original.mean(0)) / original.std(0)
    scan = explanation(original, original + change.astype(np.float32), person=f"p{person}")
    return replace(scan, tr=tr, **fields)


def jittered_run(person, tr=1.0, delay=8.0, size=1.0, noise=0.05):
    """Region u rises, and v falls half as much, `delay` seconds after each cue."""
    rng = np.random.default_rng([1, person])
    onsets = 10 + 40 * np.arange(5) + rng.uniform(0, 10, 5)
    seconds = np.arange(0, 220, tr)
    bumps = size * np.exp(-((seconds[:, None] - onsets - delay) ** 2) / 8).sum(1)
    change = noise * rng.standard_normal((len(seconds), len(REGIONS)))
    change[:, :2] += bumps[:, None] * [1, -0.5]
    return edited(person, change, tr, events=tuple(Event("cue", t, 1.0) for t in onsets))


def block(person, course, lag=5.0, tr=1.0, label="a", **fields):
    change = np.outer(course, np.eye(len(REGIONS))[0])
    return edited(person, change, tr, cut_from=Event(label, -lag, tr * len(course)), **fields)


def curve(summary, measure):
    return summary.onsets.query("measure == @measure").set_index("seconds")


@pytest.mark.parametrize("delay", [3, 8, 13])
@pytest.mark.parametrize("trs", [[1.0], [0.72], [0.8, 2.0]])
def test_an_effect_after_jittered_onsets_peaks_at_its_delay(delay, trs):
    runs = [jittered_run(i, trs[i % len(trs)], delay) for i in range(8)]
    summary = summary_of(runs, REGIONS)
    for measure, height in {"raised": 1, "lowered": -0.5}.items():
        effect = curve(summary, measure).effect
        planted = height * np.exp(-((effect.index.to_numpy() - delay) ** 2) / 8)
        assert effect.to_numpy() == pytest.approx(planted, abs=0.08)
    assert abs(curve(summary, "magnitude").effect.idxmax() - delay) <= max(trs) / 2 + 0.2
    assert summary.onset_regions("a", "b", "cue") == {"raised": ["u"], "lowered": ["v"]}
    by_region = summary.onset_map("a", "b", "cue")
    assert by_region.loc["u"].to_dict() == pytest.approx(curve(summary, "raised").effect.to_dict())
    assert (summary.onsets.n_people == 8).all() and summary.onsets.p_corrected.isna().all()


def test_noise_does_not_choose_the_regions_in_which_it_is_measured():
    means = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        changes = rng.standard_normal((6, 4, len(REGIONS)))
        scans = [edited(i, x, cut_from=Event("a", -5, 4)) for i, x in enumerate(changes)]
        means.append(curve(summary_of(scans, REGIONS), "raised").effect.mean())
    assert abs(np.nanmean(means)) < 0.08  # regions that are chosen by everyone give 0.2


def test_each_person_counts_once_however_many_blocks_or_people_there_are():
    people = CHOOSING_PEOPLE + 5
    scans = [block(i, np.full(4, 1.0)) for i in range(1, people)]
    scans += [block(0, np.full(4, 1.0 + people))] * 3
    raised = curve(summary_of(scans, REGIONS), "raised")
    assert list(raised.n_people) == [people] * 4 and list(raised.effect) == pytest.approx([2] * 4)


def test_censored_frames_and_missing_regions_are_left_out():
    scans = [block(i, [1, 2, 3, 4]) for i in range(3)]
    scans[0] = block(0, [1, 50, 3, 4], censored=np.arange(4) == 1)
    scans[1] = block(1, [0, 0, 0, 0], missing=np.arange(len(REGIONS)) == 0)
    raised = curve(summary_of(scans, REGIONS), "raised")
    assert raised.effect.to_dict() == pytest.approx({5: 1, 6: 2, 7: 3, 8: 4})
    assert list(raised.n_people) == [2, 1, 2, 2]


def test_a_block_that_was_shifted_less_is_placed_by_its_own_onset():
    scans = [block(i, np.arange(lag, lag + 6), lag) for i, lag in enumerate([5, 5, 2])]
    raised = curve(summary_of(scans, REGIONS), "raised")
    assert list(raised.index) == list(range(2, 11))
    assert list(raised.effect) == pytest.approx(list(raised.index))


def test_a_shared_summary_has_no_time_or_event_of_fewer_people():
    scans = [block(i, np.ones(4 + 2 * (i == 0))) for i in range(3)]
    summary = summary_of([*scans, block(0, np.ones(4), label="rare")], REGIONS)
    assert list(summary.onset_marks.covered_to) == [10, 8]
    shared = summary.of_at_least(3)
    assert set(shared.onsets.n_people) == {3}
    assert shared.onset_marks[["event", "covered_to"]].values.tolist() == [["a", 8]]
    assert list(shared.onset_map("a", "b", "a")) == [5, 6, 7, 8]
    with pytest.raises(cb.InputError, match="rare"):
        shared.onset_map("a", "b", "rare")


@pytest.mark.parametrize("unknown", [{"tr": None}, {"unplaced_frames": 2}, {"events": ()}])
def test_without_the_times_of_events_and_frames_there_are_no_rows(unknown):
    runs = [replace(jittered_run(i), **unknown) for i in range(3)]
    summary = summary_of(runs, REGIONS)
    assert runs[0].event_spans == [] and summary.onsets.empty and summary.onset_marks.empty
    with pytest.raises(cb.InputError, match="No scan with events"):
        summary.onset_map("a", "b", "cue")


def test_many_kinds_of_event_and_long_ones_give_a_bounded_table():
    events = [Event(f"word {i}", 3.0 * i, 1.0) for i in range(200)]
    events += [Event("film", 0.0, 900.0), Event("film", 1000.0, 900.0)]
    runs = [edited(i, np.ones((2000, len(REGIONS))), events=tuple(events)) for i in range(2)]
    summary = summary_of(runs, REGIONS)
    assert len(summary.onset_marks) == MOST_EVENTS
    film = curve(summary, "magnitude").query("event == 'film'")
    assert len(film) <= MOST_BINS + 1 and film.index.max() > 900


def test_a_regressors_blocks_are_pooled():
    numbers = {"predicted": 1.0, "predicted_after": 3.0, "target": 3.0}
    scans = [block(i, np.ones(4), label=f"4{i}.3", **numbers) for i in range(3)]
    raised = curve(summary_of(scans, REGIONS), "raised")
    assert set(raised.event) == {"the event"} and set(raised.n_people) == {3}
    assert list(raised.effect_per_unit) == pytest.approx([0.5] * 4)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """Runs with a TR of 1 s. In "hot" blocks, two regions rise 9 s after the onset."""
    folder = tmp_path_factory.mktemp("task")
    onsets = 20 * np.arange(6)
    events = pd.DataFrame({"onset": onsets, "duration": 8, "trial_type": ["hot", "cold"] * 3})
    for person in range(20):
        run = np.random.default_rng(person).standard_normal((130, 8))
        run[onsets[::2] + 9, :2] += 4
        np.savetxt(folder / f"sub-{person:02}.txt", run)
    return folder, events


def blocks_of(task, shift=0.0):
    folder, events = task
    shifted = events.assign(onset=events.onset + shift)
    return cb.load(folder, events=shifted, tr=1, layout="frames,regions")


@pytest.fixture(scope="module")
def explainer(task):
    train, _ = blocks_of(task).split()
    return cb.explainer().fit(train, cb.train_classifier(train, "pattern"))


def test_blocks_start_at_their_lag_and_carry_the_test_of_frames(task, explainer, tmp_path):
    result = explainer.explain(blocks_of(task).split()[1])
    assert result[0].event_spans == [("hot", -5, 3)] and result[0].events == ()
    summary = cb.summarize(result)
    marks = summary.onset_marks.set_index("event").loc["hot"]
    assert list(marks) == [0, 8, 5, 12, 1, True]
    is_row = "source == 'cold' and measure == 'magnitude'"
    rows = summary.onsets.query(f"{is_row} and event == 'cold'")
    assert list(rows.seconds) == list(range(5, 13))
    assert list(rows.seconds[rows.significant]) == [9]
    assert list(rows.p_corrected) == list(summary.time.query(is_row).p_corrected)
    cb.export(result, tmp_path / "out", "tables", controls="none", summary=summary)
    assert len(pd.read_csv(tmp_path / "out/tables/onsets.tsv", sep="\t")) == len(summary.onsets)


def test_blocks_that_differ_in_timing_are_not_tested(task, explainer):
    result = explainer.explain(blocks_of(task).split()[1])
    moved = [
        e.altered(cut_from=e.cut_from._replace(onset=-5.0 - i % 3)) for i, e in enumerate(result)
    ]
    table = cb.summarize(replace(result, explanations=moved)).onsets
    assert table.p_corrected.isna().all() and set(table.null) == {"none"}


def test_an_onset_between_frames_is_kept_and_stored(task, explainer, tmp_path):
    on_frame, between = blocks_of(task)[2:4], blocks_of(task, shift=-0.25)[2:4]
    assert on_frame[0].digest == between[0].digest
    explainer.explain(on_frame, folder=tmp_path)
    result = explainer.explain(between, folder=tmp_path)
    stored = cb.Explanation.load(result.files[0])
    assert stored.cut_from == stored.before.cut_from == Event("hot", -5.25, 8)
