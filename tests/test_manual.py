"""Every example of the manual runs, on small files and with two steps of each training."""

import re
import runpy
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import counterbold as cb
from counterbold.runtime import jobs
from counterbold.runtime.trainer import Trainer
from tests.support import stand_ins, workspace
from tests.support.whole_brain.models import write_with_network

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NOT_THE_PRODUCT = ("make ", "pip ", "python -m benchmarks.")


def examples(page):
    for language, text in BLOCK.findall(page.read_text()):
        lines = text.replace("\\\n", " ").splitlines() if language == "sh" else [text]
        yield from ((language, line) for line in lines if not line.startswith(NOT_THE_PRODUCT))


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("workspace")
    workspace.series(root)
    workspace.maps(root)
    write_with_network(root)
    return root


@pytest.fixture
def given(users_files, tmp_path, monkeypatch):
    """In a folder of those files; returns the names that the reference takes for granted."""
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "work"))
    monkeypatch.syspath_prepend(Path.cwd())
    run, which = Trainer.run, shutil.which
    monkeypatch.setattr(Trainer, "run", lambda self, stage: run(self, replace(stage, steps=2)))
    # The options for jobs are checked here, and the jobs themselves in test_jobs.py.
    monkeypatch.setattr(shutil, "which", lambda name: name if name == "sbatch" else which(name))
    monkeypatch.setattr(jobs, "current_jobs", jobs.Jobs)
    cohort = cb.load("timeseries/", "participants.tsv", "age_group")
    train, test = cohort.split(0.4)
    classifier = cb.train_classifier(train)
    result = cb.explainer().fit(train, classifier).explain(test)
    known = {"cb": cb, "cohort": cohort, "train": train, "test": test, "result": result}
    return known | {"classifier": classifier, "model": classifier.model}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda p: str(p.relative_to(ROOT))
)
def test_the_examples_run(page, given, command, monkeypatch):
    names = {} if page.parent.name == "guide" else given
    for language, text in examples(page):
        if language == "sh":
            program, *arguments = shlex.split(text, comments=True)
            code, said = command(*arguments)
            assert (program, code) == ("counterbold", 0), f"{text}\n{said}"
        elif text.startswith("# network.py"):
            Path("network.py").write_text(text)
            torch.save(runpy.run_path("network.py")["Network"]().state_dict(), "weights.pt")
            monkeypatch.delitem(sys.modules, "network", raising=False)
        else:
            exec(compile(text, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_pages_and_headings(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_pages_have_every_public_name():
    text = "".join(page.read_text() for page in ROOT.glob("docs/api/*.md"))
    documented = set(re.findall(r"^::: [\w.]+\.(\w+)$", text, re.MULTILINE))
    assert documented >= set(cb.__all__)


ABIDE_LIKE = "timeseries/ with_diagnosis.tsv CC200.nii.gz CC200.tsv"
GALLERY = {  # each script's arguments, and a file that it must write
    "tangent_pipeline": (ABIDE_LIKE, "tangent_pipeline/figures/finding.png"),
    "matrix_network": (ABIDE_LIKE, "matrix_network/figures/finding.png"),
    "task": ("pain/ 2", "task/figures/main.png"),
    "whole_brain_decoder": ("contrasts/", "one_edit.nii.gz"),
    "brain_age": (ABIDE_LIKE, "brain_age/tables/regions.tsv"),
    "one_person": (ABIDE_LIKE, "one_person.html"),
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/gallery/*.py")), ids=lambda p: p.stem)
def test_the_gallery_runs(script, users_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "work"))
    stand_ins.pain(Path.cwd())
    people = pd.read_csv("participants.tsv", sep="\t")
    people["diagnosis"] = people.pop("age_group").map({"adult": "autism", "minor": "control"})
    people.to_csv("with_diagnosis.tsv", sep="\t", index=False)
    arguments, output = GALLERY[script.stem]
    monkeypatch.setattr(sys, "argv", [script.name, *arguments.split()])
    runpy.run_path(str(script))
    assert Path(output).stat().st_size > 100
