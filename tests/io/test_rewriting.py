"""Exporting again loses nothing of the user's, and leaves nothing of a person's to be shared."""

import pytest

import counterbold as cb
from counterbold.io.writing.outputs import Outputs
from counterbold.io.writing.rewriting import CHECKSUMS, replace_export, update_files

FIRST = {"methods.txt": "1", "tables/scans.tsv": "2", "sub-07/func/sub-07_x.tsv": "3"}


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.fixture
def paper(tmp_path):
    replace_export(tmp_path / "paper", FIRST.items())
    return tmp_path / "paper"


def test_unchanged_files_are_replaced_without_copies(paper):
    replace_export(paper, [("methods.txt", "new")])
    assert [path.name for path in paper.glob("[!.]*")] == ["methods.txt"]
    assert contents(paper) == {"methods.txt": "new"}


def test_a_changed_file_stays_until_its_name_is_needed_and_is_then_kept(paper):
    (paper / "methods.txt").write_text("mine")
    (paper / "tables/added.tsv").write_text("added")
    for _ in range(2):
        replace_export(paper, [("figure.pdf", "4")])
        assert (paper / "methods.txt").read_text() == "mine"
    replace_export(paper, [("methods.txt", "1")])
    (paper / "methods.txt").write_text("mine again")
    replace_export(paper, [("methods.txt", "1")])
    assert contents(paper) == {
        "methods.txt": "1",
        "tables/added.tsv": "added",
        "kept/1/methods.txt": "mine",
        "kept/2/methods.txt": "mine again",
    }


def test_an_export_without_checksums_is_kept_where_it_differs(paper):
    (paper / CHECKSUMS).unlink()
    replace_export(paper, [("methods.txt", "1"), ("tables/scans.tsv", "new")])
    assert contents(paper / "kept/1") == {"tables/scans.tsv": "2", "sub-07/func/sub-07_x.tsv": "3"}
    assert Outputs().is_result(paper / "kept/1/tables/scans.tsv")


def test_an_export_for_sharing_keeps_copies_outside_its_folder(paper, tmp_path):
    (paper / "methods.txt").write_text("about sub-07")
    replace_export(paper, FIRST.items())
    (paper / "tables/scans.tsv").write_text("sub-07, sorted")
    (paper / "sub-07/my notes.txt").write_text("moved a lot")
    replace_export(paper, [("methods.txt", "group")], for_sharing=True)
    assert {path.name for path in paper.rglob("[!.]*")} == {"methods.txt"}
    assert not any("sub-07" in path.read_text() for path in paper.iterdir())
    moved_texts = set(contents(tmp_path / "paper-kept").values())
    assert moved_texts == {"about sub-07", "sub-07, sorted", "moved a lot"}


def test_a_refused_or_broken_export_changes_nothing(paper):
    def breaking():
        yield "methods.txt", "new"
        raise MemoryError

    (paper / "figure.pdf").write_text("mine")
    with pytest.raises(cb.InputError, match=r"figure\.pdf is not from an export"):
        replace_export(paper, [("methods.txt", "new"), ("figure.pdf", "4")])
    with pytest.raises(MemoryError):
        replace_export(paper, breaking())
    assert contents(paper) == FIRST | {"figure.pdf": "mine"}


def test_updating_some_files_keeps_changes_and_leaves_the_others(tmp_path):
    update_files(tmp_path, [("a", "1"), ("b", "1")])
    update_files(tmp_path, [("c", "1")])
    (tmp_path / "a").write_text("mine")
    (tmp_path / "d").write_text("added")
    update_files(tmp_path, [("a", "2"), ("b", "2"), ("d", "2")])
    new = {"a": "2", "b": "2", "c": "1", "d": "2"}
    assert contents(tmp_path) == new | {"kept/1/a": "mine", "kept/1/d": "added"}
