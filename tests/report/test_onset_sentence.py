from dataclasses import replace

import numpy as np
import pytest

from counterbold.data.task import Event
from counterbold.report.text.onsets import main_event, onset_sentence
from tests.stats.test_onsets import REGIONS, block, jittered_run
from tests.stats.test_summary import summary_of

DIRECTION = "a", "b"


def sentence(scans):
    return onset_sentence(summary_of(scans, REGIONS), DIRECTION)


@pytest.mark.parametrize("people", [1, 4])
@pytest.mark.parametrize(
    ("course", "expected"),
    [
        ([0, 0, 4, 0], "rise in activity is largest 7 s after the onset of a."),
        ([1, 1.1, 1, 1], "rise in activity is about equally large from 5 to 8 s after the"),
        ([0, -3, -4, -1], "fall in activity is largest 7 s after the onset of a, and at least"),
        ([0, -3, -4, -1], "half as large from 6 to 7 s after the onset."),
    ],
)
def test_it_names_the_peak_or_says_that_there_is_none(course, expected, people):
    assert expected in sentence([block(i, np.array(course) * (1 + i / 50)) for i in range(people)])


def test_the_largest_of_many_noisy_values_is_not_a_peak():
    for seed in range(10):
        courses = np.random.default_rng(seed).standard_normal((8, 100))
        assert "people differ too much" in sentence([block(i, x) for i, x in enumerate(courses)])


def test_an_edit_whose_sign_differs_between_people_is_timed_by_its_size():
    scans = [block(i, (-1) ** i * np.array([0, 0, 4 + i / 50, 0])) for i in range(8)]
    assert sentence(scans) == "The edit is largest 7 s after the onset of a."
    assert sentence(scans[:1]).startswith("In one person, the rise")


def test_the_main_event_is_the_one_that_the_edit_follows():
    runs = [jittered_run(i) for i in range(8)]
    beeps = tuple(Event("beep", onset, 0.0) for onset in range(3, 200, 13))
    summary = summary_of([replace(e, events=beeps + e.events) for e in runs], REGIONS)
    assert main_event(summary, DIRECTION) == "cue"
    blocks = [block(i, np.full(4, 1 + 9 * (i == 0)), label="ab"[i > 0]) for i in range(4)]
    assert main_event(summary_of(blocks, REGIONS), DIRECTION) == "b"


def test_no_time_is_named_for_a_model_that_ignores_it_or_without_events():
    summary = summary_of([block(i, [0, 0, 4, 0]) for i in range(4)], REGIONS)
    summary.null = replace(summary.null, ignores_time=True)
    assert "ignores the order of the frames" in onset_sentence(summary, DIRECTION)
    assert sentence([replace(block(i, [0, 0, 4, 0]), cut_from=None) for i in range(4)]) is None
