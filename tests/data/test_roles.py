"""Roles that the user gives overrule those that the columns suggest."""

import json

import pytest
from typer.testing import CliRunner

import counterbold as cb
from counterbold.cli import app
from counterbold.data.columns.roles import Roles
from tests.support.files import noise, table


@pytest.fixture
def files(tmp_path):
    (tmp_path / "data").mkdir()
    rows = ["participant_id,group,Campus,site,family,kin"]
    for i in range(16):
        name = f"sub-{i:02}_acq-{'xy'[i // 8]}_timeseries.tsv"
        table(tmp_path / "data" / name, noise(12, 3) + i, [*"abc"])
        kin = 0 if i < 12 else 1 + i % 2
        rows.append(
            f"sub-{i:02},{'ab'[i % 2]},{'NS'[i // 8]},{'PQ'[i // 2 % 2]},{1 + i // 2},{kin}"
        )
    (tmp_path / "people.csv").write_text("\n".join(rows))
    return tmp_path / "data", tmp_path / "people.csv", "group"


def test_a_given_column_replaces_the_recognised_one(files):
    assert cb.inventory(cb.load(*files))["roles"]["site"] == ["site"]
    cohort = cb.load(*files, roles={"site": "CAMPUS", "family": None})
    assert cohort.sites == [*"n" * 8, *"s" * 8] and cohort[:3].sites == [*"nnn"]
    assert len(set(cohort.families)) == 16
    assert "Columns by role. site: Campus." in cohort.notes
    assert not any("not read as" in note for note in cohort.notes)


def test_an_entity_can_be_the_site_and_a_given_family_has_its_codes(files):
    cohort = cb.load(*files, roles={"site": "acq", "family": "kin"})
    assert set(cohort.sites) == {"x", "y"}
    assert len(set(cohort.families)) == 12 + 2  # 0 is no family


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"place": "campus"}, "role"),
        ({"site": "town"}, "town"),
        ({"site": "kin", "family": "kin"}, "both site and family"),
    ],
)
def test_a_wrong_role_or_column_is_refused(files, roles, message):
    with pytest.raises(cb.InputError, match=message):
        cb.load(*files, roles=roles)
    with pytest.raises(cb.InputError, match=message):
        Roles.of([{"kin": "1"}], ["p"], given=roles)


def test_the_command_line_gives_roles_and_the_inventory_shows_them(files):
    data, people, _ = map(str, files)
    words = ["inspect", data, "--participants", people, "--roles", "site=campus,family=none"]
    roles = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["roles"]
    assert (roles["site"], roles["family"]) == (["campus"], [])
    assert "Site column       campus" in CliRunner().invoke(app, words).stdout
