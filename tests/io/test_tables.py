"""A table of numbers reads the same however it was saved, or its fault is named."""

import gzip

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.io.arrays.delimited import read_numbers
from counterbold.io.tables.text import all_lines
from tests.support.files import noise, table, zscore

X = np.random.default_rng(0).normal(0, 3, (12, 5)).round(4)
NAMES = ["V1 left", "V1 right", "MT", "FEF", "PCC"]
TABLE = pd.DataFrame(X, columns=NAMES)
CSV, BARE = TABLE.to_csv(index=False), TABLE.to_csv(index=False, header=False)
NUMBERED = list("01234")
METADATA_LIKE_NAMES = ["T", "Sub", "Vol", "X", "Class"]
TIMES = ["Time (sec)", "time_s", "Seconds", "onset", "Time [ms]", "frame_number"]

FORMS = {
    "clean": (CSV, NAMES),
    "no header": (BARE, None),
    "spaces": (BARE.replace(",", "   "), None),
    "comma and space": (CSV.replace(",", ", "), NAMES),
    "semicolons and decimal commas": (TABLE.to_csv(index=False, sep=";", decimal=","), NAMES),
    "spaces and decimal commas": (BARE.replace(",", " ").replace(".", ","), None),
    "quoted decimal commas": (TABLE.to_csv(index=False, decimal=","), NAMES),
    "all quoted": (TABLE.to_csv(index=False, quoting=1), NAMES),
    "byte-order mark and CRLF": ("\ufeff" + CSV.replace("\n", "\r\n"), NAMES),
    "UTF-16": (CSV.encode("utf-16"), NAMES),
    "title": ("Exported 2024,,,,\n\n" + CSV, NAMES),
    "title without header": ("Subject 12\n" + BARE, None),
    "units": (CSV.replace("\n", "\na.u.,a.u.,a.u.,a.u.,a.u.\n", 1), NAMES),
    "a column of notes": (TABLE.assign(notes="checked").to_csv(index=False), NAMES),
    "comments": ("# made by a tool\n" + BARE + "# end\n", None),
    "totals": (TABLE.to_csv() + "Total,1,2,3,4,5\nMean,5,4,3,2,1\n", NAMES),
    "blank rows": (CSV.replace("\n", "\n,,,,\n\n"), NAMES),
    "trailing separators": (CSV.replace("\n", ",\n"), NAMES),
    "trailing separators without header": (BARE.replace("\n", ",\n"), None),
    "index": (TABLE.to_csv(), NAMES),
    "index without header": (TABLE.to_csv(header=False), None),
    "R's row names": (TABLE.to_csv(index_label=False), NAMES),
    "time column": (TABLE.set_index(TABLE.index * 0.72).to_csv(index_label="onset"), NAMES),
    "header of numbers": (pd.DataFrame(X).to_csv(index=False), NUMBERED),
    "header of numbers and index": (pd.DataFrame(X).to_csv(), NUMBERED),
    "header of labels": ("10,4,2001,7,8\n" + BARE, ["10", "4", "2001", "7", "8"]),
    "named corner": (pd.DataFrame(X).to_csv(index_label="time"), NUMBERED),
    "named corner above times": (
        pd.DataFrame(X, TABLE.index * 0.72).to_csv(index_label="Time (s)"),
        NUMBERED,
    ),
    "comment one word short": ("# made by a tool\n" + BARE.replace(",", " "), None),
    "label numbers under names": (CSV.replace("\n", "\n7,12,31,32,40\n", 1), NAMES),
    "two indices": (TABLE.reset_index(names="Unnamed: 0").to_csv(), NAMES),
    "index and time": (TABLE.assign(onset=TABLE.index * 2.0).to_csv(), NAMES),
    "last column counts": (TABLE.assign(n=TABLE.index + 1).to_csv(index=False), NAMES),
    "rounded times": (
        TABLE.assign(**dict.fromkeys(TIMES, np.round(np.arange(12) * 0.72))).to_csv(index=False),
        NAMES,
    ),
    "regions named like metadata": (
        TABLE.set_axis(METADATA_LIKE_NAMES, axis=1).to_csv(index=False),
        METADATA_LIKE_NAMES,
    ),
    "facts": (TABLE.assign(subject=7, run=1, age=31.5).to_csv(index=False), NAMES),
    "AFNI header": ("#0\t#1\t#2\t#3\t#4\n" + BARE.replace(",", "\t"), NUMBERED),
}


def read_matrix(path):
    return read_numbers(path, all_lines(path))


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    content, names = FORMS[form]
    matrix = read_matrix(write(tmp_path / "a.csv", content))
    np.testing.assert_array_equal(matrix.values, X)
    assert matrix.columns == names
    assert matrix.rows in (None, [str(i) for i in range(12)])


@pytest.mark.parametrize("gap", ["n/a", "NA", "NaN", "", "#DIV/0!"])
@pytest.mark.parametrize("column", [0, 2, 4])
def test_a_region_without_values_keeps_its_place(tmp_path, gap, column):
    with_gap = TABLE.copy()
    with_gap.iloc[:, column] = np.nan
    matrix = read_matrix(
        write(tmp_path / "a.tsv", with_gap.to_csv(index=False, sep="\t", na_rep=gap))
    )
    np.testing.assert_array_equal(matrix.values, with_gap)


def test_a_first_frame_of_whole_numbers_is_no_header(tmp_path):
    counts = np.sort(
        np.random.default_rng(0).integers(0, 20, (30, 4)) + np.array([0, 100, 200, 300])
    )
    np.savetxt(tmp_path / "a.txt", counts, fmt="%d")
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.txt").values, counts)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("0,1\na,b\nc,d\n", "no column of numbers"),
        (CSV + "1.5,2.5\n", "line 14 has 2 values, and the others have 5"),
        (CSV + "1,2,oops,4,5\n", "line 14 has 'oops' for a number"),
        ("a;b\n1,234;5,678\n9,100;12\n", "decimals or thousands"),
        ("a,b,c,d\n" + BARE, "line 1 names 4 columns, and the rows have 5"),
        ("#1\t#2\t#3\t#4\n" + BARE.replace(",", "\t"), "line 1 names 4 columns"),
        ("a,b,c,d,e,f,g\n" + BARE, "line 1 names 7 columns, and the rows have 5"),
    ],
)
def test_a_faulty_table_names_the_cause(tmp_path, content, message):
    with pytest.raises(cb.InputError, match=message):
        read_matrix(write(tmp_path / "a.csv", content))


def save_scans(folder, shapes, suffix=".npy"):
    for i, shape in enumerate(shapes):
        x = np.random.default_rng(i).standard_normal(shape)
        (np.save if suffix == ".npy" else np.savetxt)(folder / f"sub-{i}{suffix}", x)


@pytest.mark.parametrize(
    ("shapes", "suffix", "layout"),
    [
        ([(30, 6), (31, 6)], ".npy", None),
        ([(6, 30)], ".npy", "regions,frames"),
        ([(30, 6)], ".1D", None),
        ([(6, 30)], ".netts.gz", None),
    ],
)
def test_the_layout_follows_the_evidence(tmp_path, shapes, suffix, layout):
    save_scans(tmp_path, shapes, suffix)
    assert cb.load(tmp_path, layout=layout)[0].array.shape == (30, 6)


def test_without_evidence_the_layout_is_asked_for(tmp_path):
    save_scans(tmp_path, [(300, 6)] * 3)
    with pytest.raises(cb.InputError, match="--layout"):
        cb.load(tmp_path)


def test_one_file_with_fewer_regions_is_not_taken_for_a_shorter_scan(tmp_path):
    save_scans(tmp_path, [(30, 6), (30, 6), (30, 5)])
    with pytest.raises(cb.InputError, match=r"sub-2.npy has 5 columns"):
        cb.load(tmp_path)


def test_named_rows_are_regions_and_names_decide_the_order(tmp_path):
    write(tmp_path / "a.csv", TABLE.T.to_csv())
    write(tmp_path / "b.csv", (2 * TABLE).T[::-1].to_csv())
    cohort = cb.load(tmp_path, standardize=False)
    assert list(cohort.regions) == NAMES
    np.testing.assert_allclose(cohort[1].array, 2 * X, rtol=1e-6)


def test_unusable_files_are_left_out_in_plain_view(tmp_path, capsys):
    save_scans(tmp_path, [(30 + i, 6) for i in range(5)], ".txt")
    write(tmp_path / "sub-5.txt.gz", gzip.compress(BARE.encode())[:40])
    people = "ID\tGroup\n00\tA\n01\ta\n02\tb\n03\tn/a\n05\tb\n06\tA\n"
    cohort = cb.load(tmp_path, write(tmp_path / "participants.tsv", people), "group")
    assert (cohort.participants, cohort.labels) == (["00", "01", "02"], ["A", "A", "b"])
    reasons = {e.file.rsplit("-", 1)[1]: e.reason for e in cohort.excluded}
    assert "has no group" in reasons["3.txt"]
    assert "matches no participant" in reasons["4.txt"]
    assert "ended before" in reasons["5.txt.gz"]
    assert capsys.readouterr().err.count("Left out") == 3


def test_a_dropped_label_does_not_shift_the_columns_after_it(tmp_path):
    numbered = pd.DataFrame(X, columns=range(1, 6))
    for name, frame in {"a": numbered, "b": -numbered, "c": numbered.drop(columns=2)}.items():
        write(tmp_path / f"{name}.csv", frame.to_csv(index=False))
    first, _, last = cb.load(tmp_path)
    np.testing.assert_array_equal(last.array, first.array * [1, 0, 1, 1, 1])


def test_widths_that_vary_do_not_show_that_columns_are_frames(tmp_path):
    save_scans(tmp_path, [(30, 10), (30, 9), (30, 8)])
    with pytest.raises(cb.InputError, match="their regions differ, or rows are regions"):
        cb.load(tmp_path)
    for i in range(3):
        np.save(tmp_path / f"sub-{i}.npy", zscore(noise(30 + i, 6).cumsum(0)).T)
    assert [scan.array.shape for scan in cb.load(tmp_path)] == [(30, 6), (31, 6), (32, 6)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.csv", {}),
        ("a.csv", {"index_label": "ROI"}),
        ("a.csv", {"index_label": "index"}),
        ("a.netts", {"header": False, "sep": "\t"}),
    ],
)
def test_numbers_beside_rows_of_regions_are_their_labels(tmp_path, name, options):
    labels = [2001, 41, 7, 2102, 8]
    atlas = table(tmp_path / "atlas.tsv", {"index": labels, "name": NAMES})
    pd.DataFrame(X.T, labels).to_csv(tmp_path / name, **options)
    cohort = cb.load(tmp_path / name, atlas=atlas, standardize=False)
    np.testing.assert_allclose(cohort[0].array, TABLE[list(cohort.regions)], rtol=1e-6)


@pytest.mark.parametrize("step", [0.72, 2])
@pytest.mark.parametrize("index", [True, False])
def test_a_header_of_times_puts_frames_in_columns(tmp_path, step, index):
    pd.DataFrame(X.T, NAMES, np.arange(12) * step).to_csv(tmp_path / "a.csv", index=index)
    np.testing.assert_allclose(cb.load(tmp_path, standardize=False)[0].array, X, rtol=1e-6)


def test_a_vector_saved_by_pandas_has_no_extra_region(tmp_path):
    TABLE.iloc[0].to_csv(tmp_path / "a.csv")
    cohort = cb.load(tmp_path)
    assert list(cohort.regions) == NAMES
    np.testing.assert_allclose(cohort[0].array, X[0], rtol=1e-6)


def test_an_empty_last_region_keeps_its_place_without_a_header(tmp_path):
    with_gap = TABLE.assign(PCC=np.nan).to_csv(index=False, header=False)
    atlas = table(tmp_path / "atlas.tsv", {"index": range(1, 6), "name": NAMES})
    lone = write(tmp_path / "data/a.csv", with_gap)
    write(tmp_path / "data/b.csv", BARE)
    for cohort in (cb.load(lone, atlas=atlas), cb.load(lone.parent, layout="frames,regions")):
        assert cohort[0].missing.tolist() == [False] * 4 + [True]
