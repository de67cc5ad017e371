"""The tree stays small enough to read, and each folder says what it is for."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"
MOST_FILES = 18


def files_in(folder):
    return [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]


FOLDERS = [
    folder
    for folder in sorted([SOURCE / "counterbold", *SOURCE.glob("counterbold/**/*")])
    if folder.is_dir() and folder.name != "__pycache__"
]
OTHER_FOLDERS = [
    folder
    for name in ("benchmarks", "docs", "tests")
    for folder in sorted([ROOT / name, *ROOT.glob(f"{name}/**/*")])
    if folder.is_dir() and not {"__pycache__", "stored"} & set(folder.relative_to(ROOT).parts)
]
PACKAGES = [folder for folder in FOLDERS if any(folder.glob("*.py"))]


@pytest.mark.parametrize(
    "folder", FOLDERS + OTHER_FOLDERS, ids=lambda folder: str(folder.relative_to(ROOT))
)
def test_a_folder_has_few_files(folder):
    assert len(files_in(folder)) <= MOST_FILES


@pytest.mark.parametrize("package", PACKAGES, ids=lambda folder: str(folder.relative_to(SOURCE)))
def test_a_packages_first_line_says_its_job(package):
    module = ast.parse((package / "__init__.py").read_text(encoding="utf-8"))
    docstring = ast.get_docstring(module, clean=False) or ""
    assert docstring.partition("\n")[0].endswith(".")
