"""Which frames an event gets: the delay, the scaling, and frames that a pipeline dropped."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.cli.options import reading
from counterbold.data import limits
from counterbold.study import folder
from counterbold.study.settings import Settings
from tests.support import files
from tests.support.files import NAMES, noise, sidecar, table, zscore

RUN = 100 + 3 * noise(40, 5)  # as acquired, every 2 s


def events(*rows):
    return pd.DataFrame(rows or [(20, 16, "a")], columns=["onset", "duration", "trial_type"])


def spans(cohort):
    return [(scan.first_frame, scan.frames) for scan in cohort]


@pytest.fixture
def run(tmp_path):
    return table(tmp_path / "sub-1_task-x_series.tsv", RUN, NAMES)


@pytest.mark.parametrize("resident", [limits.RESIDENT_BYTES, 0])
@pytest.mark.parametrize(
    ("scaling", "expected"),
    [
        (True, zscore(RUN)[13:21]),
        ("run", zscore(RUN)[13:21]),
        ("block", zscore(RUN[13:21])),
        (False, RUN[13:21]),
    ],
)
def test_blocks_are_delayed_and_scaled(run, monkeypatch, resident, scaling, expected):
    monkeypatch.setattr(limits, "RESIDENT_BYTES", resident)
    cohort = cb.load(run, events=events(), tr=2, standardize=scaling)
    np.testing.assert_allclose(cohort[0].array, expected, atol=1e-4)
    assert cohort.standardized == (scaling == "block")
    assert any("shifted by 5 s" in note for note in cohort.notes)


def test_whole_runs_are_z_scored_and_other_scalings_refused(run):
    assert cb.load(run, standardize="run").standardized
    with pytest.raises(cb.InputError, match="Unknown standardize 'person'"):
        cb.load(run, standardize="person")


def test_gaps_do_not_enter_the_scale_of_a_run(tmp_path):
    x = RUN.copy()
    x[2], x[3, 1], x[:, 4] = 0, -9999, 7
    x[2, 4] = 0
    cohort = cb.load(table(tmp_path / "a.tsv", x, NAMES), events=events(), tr=2, lag=0)
    assert cohort[0].missing.tolist() == [False] * 4 + [True]
    expected = zscore(np.delete(RUN[:, 1], [2, 3]))[8:16]
    np.testing.assert_allclose(cohort[0].array[:, 1], expected, atol=1e-5)
    assert all(word in " ".join(cohort.notes) for word in ("-9999", "zero in every region"))


def test_brief_events_get_the_frames_around_their_response(run):
    design = events((10, 0, "a"), (30, 2, "b"), (50, 16, "c"), (55, 0, "press"))
    cohort = cb.load(run, events=design, tr=2)
    assert spans(cohort) == [(6, 4), (16, 4), (28, 8)]
    assert "within a block of c" in cohort.excluded[0].reason
    for exact in ({"lag": 0}, {"standardize": "block"}):
        assert cb.load(run, events=design, tr=2, **exact).labels == ["c"]


def test_blocks_at_the_end_of_a_run(run):
    design = events((0, 16, "a"), (20, 16, "a"), (64, 16, "b"), (72, 8, "c"), (90, 8, "d"))
    cohort = cb.load(run, events=design, tr=2)
    assert spans(cohort) == [(3, 8), (13, 8), (35, 5)]
    pushed, late = (exclusion.reason for exclusion in cohort.excluded)
    assert "lag of 5 s" in pushed and "onset lies past" in late
    assert any("cut short" in note for note in cohort.notes)


def test_a_long_last_block_keeps_its_length_unless_a_lag_is_given(run):
    design = events((0, 40, "a"), (40, 40, "b"))
    assert spans(cb.load(run, events=design, tr=2)) == [(3, 20), (20, 20)]
    assert spans(cb.load(run, events=design, tr=2, lag=5)) == [(3, 20), (23, 17)]


@pytest.mark.parametrize("onsets", [(500, 520), (0, 20000)])
def test_onsets_on_another_clock_are_refused(run, onsets):
    with pytest.raises(cb.InputError, match="onsets lie past its end"):
        cb.load(run, events=events(*((onset, 16, "a") for onset in onsets)), tr=2)


def test_an_event_without_an_onset_is_passed_over(run):
    cohort = cb.load(run, events=events((20, 16, "a"), (None, 1, "b")), tr=2, lag=0)
    assert spans(cohort) == [(10, 8)]
    assert any("without an onset" in note for note in cohort.notes)


HALFPIPE = "sub-1/ses-1/func/task-x/sub-1_ses-1_task-x_feature-f_atlas-A_timeseries.tsv"
GIGA = "sub-1/func/sub-1_task-x_seg-A_desc-denoiseSimple_timeseries.tsv"
XCP_D = "sub-1/func/sub-1_task-x_space-MNI_atlas-A_stat-mean_timeseries.tsv"
C_PAC = "sub-1_task-x_atlas-A_desc-Mean_timeseries.1D"
DPABI = "Results/ROISignals_FunImgARW/ROISignals_1.txt"
PLAIN = "sub-1_task-x_series.tsv"
XCP_D_LOG = "sub-1/log/20250101/xcp_d.toml"
TRUNCATION = {"functional_preproc": {"truncation": {"start_tr": 3}}}


def write_run(root, name, dropped, beside):
    """beside: other files' contents by name; "" is the sidecar."""
    path = files.at(root / name)
    np.savetxt(path, RUN[dropped:], delimiter="\t")
    for other, content in beside.items():
        if not other:
            sidecar(path.with_suffix(".json"), **content)
        elif other.endswith(".json"):
            sidecar(root / other, **content)
        elif other.endswith(".mat"):
            files.matlab_v5(root / other, Cfg=content)
        else:
            files.at(root / other).write_text(content)
    return path


def first_acquired_frame(path, events_path):
    options = {"tr": 2, "lag": 0, "standardize": False, "layout": "frames,regions"}
    (scan,) = cb.load(path, events=events_path, **options)
    return int(np.abs(RUN - scan.array[0]).sum(1).argmin())


@pytest.mark.parametrize(
    ("name", "dropped", "beside"),
    [
        (HALFPIPE, 3, {"": {"DummyScans": 3, "ScanStart": 6.0}}),
        (HALFPIPE, 3, {"": {"DummyScans": 3}}),
        (GIGA, 3, {"": {"NumberOfVolumesDiscardedByNonsteadyStatesDetector": 3}}),
        (XCP_D, 3, {"sub-1/func/sub-1_task-x_desc-linc_qc.tsv": "a\tnum_dummy_volumes\n1\t3\n"}),
        (XCP_D, 3, {XCP_D_LOG: "[workflow]\ndummy_scans = 3\n"}),
        (C_PAC, 3, {"": {"CpacConfig": TRUNCATION}}),
        (DPABI, 3, {"DPARSFA_AutoSave_2025.mat": {"RemoveFirstTimePoints": 3}}),
        ("errts.1D", 3, {"out.ss_review.s1.txt": "TRs removed (per run)  : 3\n"}),
        (PLAIN, 3, {"series.json": {"DummyScans": 3}}),
        (PLAIN, 0, {"": {"NumberOfVolumesDiscardedByUser": 3}}),  # before the clock starts
    ],
)
def test_events_honour_dropped_frames(tmp_path, name, dropped, beside):
    assert first_acquired_frame(write_run(tmp_path, name, dropped, beside), events()) == 10


def test_slice_timing_moves_blocks_and_marks(tmp_path):
    path = write_run(tmp_path, PLAIN, 0, {"": {"StartTime": 1.0}})
    design = events((20.5, 16, "a"))
    assert first_acquired_frame(path, design) == 10
    people = pd.DataFrame({"participant_id": ["sub-1"], "group": ["x"]})
    (scan,) = cb.load(path, people, "group", events=design, tr=2, layout="frames,regions")
    assert scan.events == (("a", 19.5, 16),)


@pytest.mark.parametrize(
    ("name", "beside", "cause"),
    [
        (XCP_D, {XCP_D_LOG: '[workflow]\ndummy_scans = "auto"\n'}, "XCP-D chose"),
        (GIGA, {"": {"NumberOfVolumesDiscardedByMotionScrubbing": 3}}, "unknown times"),
        (PLAIN, {"": {"VolumeTiming": [0, 2, 9, 11]}}, "VolumeTiming"),
        (PLAIN, {"": {"DummyScans": "some"}}, "must be a number"),
    ],
)
def test_frames_of_unknown_time_are_refused(tmp_path, name, beside, cause):
    with pytest.raises(cb.InputError, match=cause):
        first_acquired_frame(write_run(tmp_path, name, 3, beside), events())


def test_the_raw_image_shows_that_frames_are_gone(tmp_path):
    raw = table(tmp_path / "raw/task-x_events.tsv", events()).parent
    files.nifti(raw / "sub-1/func/sub-1_task-x_bold.nii.gz", noise(2, 2, 2, 40))
    assert first_acquired_frame(write_run(tmp_path / "xcp", XCP_D, 3, {}), raw) == 10
    with pytest.raises(cb.InputError, match="37 of the 40 frames"):
        first_acquired_frame(write_run(tmp_path / "own", PLAIN, 3, {}), raw)


@pytest.mark.parametrize("place", ["task-x", "sub-1/ses-1/func/sub-1_ses-1_task-x"])
def test_events_are_found_however_deep_the_data_lie(tmp_path, place):
    table(tmp_path / f"raw/{place}_events.tsv", events())
    path = write_run(tmp_path / "derivatives/halfpipe", HALFPIPE, 0, {})
    for data in (tmp_path / "derivatives", path.parent):
        assert first_acquired_frame(data, tmp_path / "raw") == 10


def test_the_command_line_chooses_the_scaling(run):
    assert "standardize" not in reading(run)
    assert reading(run, no_standardize=True)["standardize"] is False
    assert reading(run, standardize="block")["standardize"] == "block"
    with pytest.raises(cb.InputError, match="not both"):
        reading(run, standardize="run", no_standardize=True)


@pytest.mark.parametrize(("options", "first"), [({}, 10), ({"lag": 4.0}, 12)])
def test_a_format_1_study_keeps_its_blocks(run, tmp_path, options, first):
    design, out = table(tmp_path / "e.tsv", events((20, 16, "a"), (50, 2, "b"))), tmp_path / "out"
    settings = Settings({"data": str(run), "events": str(design), "tr": 2} | options)
    folder.claim(out, settings, {"digest": "of the blocks"})
    assert folder.read(out)[0].source == settings.source
    record = json.loads((out / folder.SETTINGS).read_text())
    (out / folder.SETTINGS).write_text(json.dumps(record | {"format_version": 1}))

    migrated = folder.read(out)[0]
    (scan,) = cb.load(**migrated.source)
    np.testing.assert_allclose(scan.array, zscore(RUN[first : first + 8]), atol=1e-5)
    with pytest.raises(cb.InputError, match=r"--lag \d --standardize block"):
        folder.claim(out, settings, {"digest": "of other blocks"})
    folder.claim(out, replace(settings, source=migrated.source), {"digest": "of the blocks"})
    assert folder.read(out)[0].source == migrated.source
