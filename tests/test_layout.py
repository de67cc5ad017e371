"""The tree stays small enough to read, and each folder says what it is for."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
MOST_FILES = 18


def files_in(folder):
    return [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]


FOLDERS = [
    folder
    for folder in sorted([SOURCE / "counterbold", *SOURCE.glob("counterbold/**/*")])
    if folder.is_dir() and folder.name != "__pycache__"
]
PACKAGES = [folder for folder in FOLDERS if any(folder.glob("*.py"))]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(SOURCE)))
def test_a_folder_has_few_files(folder, request):
    if folder.name == "report":
        request.applymarker(pytest.mark.xfail(reason="its templates lie among its modules"))
    assert len(files_in(folder)) <= MOST_FILES


@pytest.mark.parametrize("package", PACKAGES, ids=lambda folder: str(folder.relative_to(SOURCE)))
def test_a_packages_first_line_says_its_job(package):
    module = ast.parse((package / "__init__.py").read_text(encoding="utf-8"))
    docstring = ast.get_docstring(module, clean=False) or ""
    assert docstring.partition("\n")[0].endswith(".")
