"""A data frame is read as its file would be, stays in memory, and is named in errors."""

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from tests.support.files import NAMES, noise, table

SERIES = pd.DataFrame(noise(12, 5), columns=NAMES)
PEOPLE = pd.DataFrame({"participant_id": ["01", "02"], "group": ["a", "b"]})
UNITS = pd.DataFrame([["a.u."] * 5], columns=NAMES)
FRAMES = {
    "plain": SERIES,
    "named index": SERIES.rename_axis("time"),
    "censored frame": SERIES.drop(3).reindex(range(12)),
    "nullable": SERIES.drop(3).reindex(range(12)).convert_dtypes(),
    "numbers as text": SERIES.astype(str),
    "row of units": pd.concat([UNITS, SERIES]),
    "row of totals": SERIES.set_axis([*map(str, range(11)), "Total"]).rename_axis("frame"),
    "named rows": SERIES.T.rename_axis("region"),
    "long table": SERIES.assign(subject=["s1"] * 6 + ["s2"] * 6),
    "maps": SERIES.assign(subject=[f"s{i}" for i in range(12)]),
    "one map": SERIES.iloc[0].reset_index(drop=True).rename("beta"),
}


@pytest.fixture(autouse=True)
def no_temporary_tables(monkeypatch):
    monkeypatch.delattr("counterbold.io.parsing.sources.temporary_folder")


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_gives_the_cohort_that_its_file_gives(tmp_path, cache, form):
    frame = FRAMES[form]
    from_memory = cb.load(frame, standardize=False)
    assert not list(cache.glob("*.npy"))
    frame.to_csv(tmp_path / "data.tsv", sep="\t", na_rep="n/a", index=any(frame.index.names))
    from_file = cb.load(tmp_path / "data.tsv", standardize=False)
    assert (from_memory.kind, from_memory.regions) == (from_file.kind, from_file.regions)
    for scan, expected in zip(from_memory, from_file, strict=True):
        assert (scan.name, scan.participant) == (expected.name, expected.participant)
        np.testing.assert_allclose(scan.with_gaps, expected.with_gaps, rtol=1e-6)


def test_several_frames_are_several_scans():
    other = pd.DataFrame(noise(12, 5, seed=1), columns=NAMES)
    cohort = cb.load([SERIES, other], standardize=False, jobs=2)
    np.testing.assert_allclose([scan.array for scan in cohort], [SERIES, other], rtol=1e-6)
    assert cohort.people == ["data1", "data2"]
    with pytest.raises(cb.InputError, match="matches no participant"):  # a position is no person
        cb.load([SERIES, other], PEOPLE, "group")


def test_an_atlas_table_and_events():
    atlas = pd.DataFrame({"index": range(1, 6), "name": NAMES[::-1], "network": [*"aabbb"]})
    events = pd.DataFrame({"onset": [0, 6], "duration": 6, "trial_type": ["rest", "task"]})
    cohort = cb.load(SERIES, atlas=atlas, events=events, tr=1, lag=0)
    assert (list(cohort.regions), cohort.labels) == (NAMES[::-1], ["rest", "task"])


@pytest.mark.parametrize(
    ("argument", "frame", "message"),
    [
        ("data", SERIES.assign(MT=[*range(11), "oops"]), "its column 'MT' has 'oops'"),
        ("data", pd.DataFrame(), "no rows of numbers"),
        ("participants", PEOPLE.iloc[:0], "has no rows"),
        ("events", pd.DataFrame({"onset": [0], "trial_type": ["a"]}), "has no column 'duration'"),
        ("atlas", pd.DataFrame({"index": [1, 1], "name": ["V1", "MT"]}), "label 1 twice"),
    ],
)
def test_an_error_names_the_argument(tmp_path, argument, frame, message):
    arguments = {"data": table(tmp_path / "sub-01.csv", SERIES), argument: frame}
    with pytest.raises(cb.InputError, match=rf"{argument} \(a data frame\).*{message}"):
        cb.load(**arguments, tr=1)
