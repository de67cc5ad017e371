"""What pyproject.toml promises about the packages that are needed."""

import re
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import counterbold as cb
from counterbold.classifiers.files.loading import load_model
from counterbold.errors import EXTRAS

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def test_each_extra_names_its_package():
    extras = dict(PROJECT["optional-dependencies"])
    del extras["dev"]
    assert {name: re.split("[>=]", needs[0])[0] for name, needs in extras.items()} == EXTRAS


def load_skops_file(planted, folder):

    with zipfile.ZipFile(folder / "model.skops", "w") as archive:
        archive.writestr("schema.json", "{}")
    load_model(str(folder / "model.skops"))


def train_vgg16(planted, folder):
    cb.train_classifier(cb.simulate("blob", people=10)[0], "vgg16", max_steps=1)


USES = {
    "attribution": lambda planted, _: cb.attribute("gradient", planted[3], planted[1]),
    "devices": lambda *_: cb.jobs(1, devices=2).__enter__(),
    "graph": lambda *_: cb.as_graph([[[1, 0.5], [0.5, 1]]]),
    "skops": load_skops_file,
    "vgg16": train_vgg16,
}


@pytest.mark.parametrize("extra", USES)
def test_a_missing_extra_says_how_to_get_it(extra, planted, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, EXTRAS[extra].replace("-", "_"), None)
    with pytest.raises(cb.InputError, match=f'extra "{extra}"; run pip install {EXTRAS[extra]}'):
        USES[extra](planted, tmp_path)
