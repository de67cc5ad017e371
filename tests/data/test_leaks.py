"""No person, and no family, on both sides of a split."""

import numpy as np
import pytest

import counterbold as cb
from counterbold.classifiers.folds import Folds
from counterbold.data.splits import fold_numbers, held_out_groups
from counterbold.differences.units import PermutationUnits

REGIONS = 20
never_warns = pytest.mark.filterwarnings("error:Some scans are so alike")


def scans_of(owners, kind, seed=0, shared=None):
    """Each owner has a pattern of their own. shared: for each scan, a group with a stronger one."""
    rng = np.random.default_rng(seed)
    patterns = 0.25 * rng.standard_normal((len(owners), REGIONS, REGIONS))[owners]
    if shared is not None:
        patterns += 0.5 * rng.standard_normal((len(owners), REGIONS, REGIONS))[shared]
    if kind == "map":
        return (patterns + 0.25 * rng.standard_normal(patterns.shape)).reshape(len(owners), -1)
    return rng.standard_normal((len(owners), 80, REGIONS)) @ (np.eye(REGIONS) + patterns)


@pytest.mark.parametrize("kind", ["series", "map"])
@pytest.mark.parametrize("label_of", [lambda i: i % 2, lambda i: 20 + 1.5 * i])
def test_repeated_scans_are_one_person_in_splits_and_tests(kind, label_of):
    owners = np.random.default_rng(0).permutation(np.arange(90) // 3)
    with pytest.warns(UserWarning, match="participants"):
        cohort = cb.Cohort.from_arrays(scans_of(owners, kind), map(label_of, owners), kind=kind)
    assert len(set(zip(owners, cohort.participants, strict=True))) == 30
    assert len(cohort.people) >= 29 and "seem to be one person's" in cohort.notes[-1]
    train, test = ({owners[int(scan.name) - 1] for scan in side} for side in cohort.split())
    assert not train & test
    assert len(PermutationUnits.of(cohort).scans) <= 30


def test_one_pair_among_strangers_is_found():
    maps = scans_of(np.arange(60), "map")
    maps[41] = maps[7] + 0.1 * np.random.default_rng(1).standard_normal(maps[7].shape)
    with pytest.warns(UserWarning, match="8, 42"):
        assert len(cb.Cohort.from_arrays(maps, kind="map").people) == 59


@never_warns
@pytest.mark.parametrize("kind", ["series", "map"])
@pytest.mark.parametrize("seed", range(3))
def test_a_class_a_site_or_a_family_is_not_a_person(kind, seed):
    everyone = np.arange(120)

    def people(owners, shared, labels=everyone // 7 % 2, **info):
        scans = scans_of(owners, kind, seed, shared)
        return len(cb.Cohort.from_arrays(scans, labels, kind=kind, info=info).people)

    assert people(everyone, everyone % 20, labels=everyone % 20) == 120
    assert people(everyone, everyone % 20, site=[f"s{i % 20}" for i in everyone]) == 120
    assert people(everyone, everyone % 4) == 120  # sites that no column names
    assert people(everyone // 2, None, family=everyone // 2 + 1) == 120


@never_warns
def test_given_participants_are_believed():
    scans = scans_of(np.arange(40) // 2, "series")
    assert len(cb.Cohort.from_arrays(scans, participants=range(40)).people) == 40


@pytest.fixture(scope="module")
def siblings():
    """Forty people in pairs, at four sites. The first pair is at two."""
    people = np.arange(40)
    info = {"clan": people // 2 + 1, "site": ["B", *np.repeat([*"ABCD"], 10)[1:]]}
    scans = scans_of(people, "series")
    return cb.Cohort.from_arrays(scans, people % 2, people, info=info, roles={"family": "clan"})


def clans(cohort):
    return {scan.info["clan"] for scan in cohort}


@pytest.mark.parametrize("seed", range(4))
def test_every_split_keeps_relatives_together(siblings, seed):
    by_site = siblings.split(0.3, seed, by="site")
    for first, second in (siblings.split(0.3, seed), by_site, siblings.set_aside_validation(seed)):
        assert not clans(first) & clans(second)
    assert not set(by_site[0].sites) & set(by_site[1].sites)


def test_roles_can_be_set_aside_and_must_name_a_column():
    scans, info = scans_of(np.arange(6), "series"), {"family": [1, 1, 2, 2, 3, 3]}
    for roles, families in ((None, 3), ({"family": None}, 6)):
        cohort = cb.Cohort.from_arrays(scans, info=info, roles=roles)
        assert len(set(cohort[:].families)) == families
    with pytest.raises(cb.InputError, match="campus"):
        cb.Cohort.from_arrays(scans, info=info, roles={"site": "campus"})


def folds_of(cohort, *held_out):
    model = cb.train_classifier(cohort)
    return Folds([(model, names) for names in held_out])


def test_a_users_folds_must_not_part_relatives(siblings):
    whole = folds_of(siblings, range(20), range(20, 40))
    assert [len(scans) for _, scans in whole.training(siblings)] == [20, 20]
    for held_out in ([range(21), range(21, 40)], [range(21)]):
        with pytest.raises(cb.InputError, match=r"part the families of 20 \(by clan\)"):
            cb.explainer().fit(siblings, folds_of(siblings, *held_out))


def test_folds_by_position_must_not_part_repeated_scans():
    owners = np.arange(40) // 2
    with pytest.warns(UserWarning, match="participants"):
        cohort = cb.Cohort.from_arrays(scans_of(owners, "map"), owners % 2, kind="map")
    with pytest.raises(cb.InputError, match="part the scans of"):
        cb.explainer().fit(cohort, folds_of(cohort, range(1, 41, 2), range(2, 41, 2)))


@pytest.mark.parametrize("regions", [20, 45, 200])
def test_sparse_maps_that_share_an_element_are_different_people(regions):
    for seed in range(10):
        values = np.random.default_rng(seed).standard_normal((20, regions))
        maps = np.where(values >= np.sort(values)[:, -3:-2], values, 0)
        assert len(cb.Cohort.from_arrays(maps, kind="map").people) == 20


@pytest.mark.parametrize(
    ("name", "table", "people"),
    [(None, False, 20), ("scan_{}", False, 20), ("m{}", True, 20), ("sub-{}", True, 40)],
)
def test_files_that_name_nobody_are_compared_too(tmp_path, recwarn, name, table, people):
    scans = scans_of(np.arange(40) // 2, "series")
    if name is None:
        np.save(tmp_path / "all.npy", scans)
    files = [f"{name.format(i + 10)}.npy" for i in range(40)] if name else []
    for file, scan in zip(files, scans, strict=False):
        np.save(tmp_path / file, scan)
    (tmp_path / "list.csv").write_text("file,group\n" + "".join(f"{f},a\n" for f in files))
    cohort = cb.load(
        sorted(tmp_path.glob("*.npy")),
        tmp_path / "list.csv" if table else None,
        layout="frames,regions" if name else "scans,frames,regions",
    )
    assert len(cohort.people) == people
    assert any("participants" in str(w.message) for w in recwarn) == (people < 40)


def test_a_split_covers_the_range_of_a_continuous_label_with_ties():
    ages = np.random.default_rng(0).gamma(4, 5, 400).round(1)
    people = [f"p{i}" for i in range(400)]
    for seed in range(5):
        held = held_out_groups(people, [str(age) for age in ages], 0.25, seed)
        is_held = np.isin(people, list(held))
        assert abs(ages[is_held].mean() - ages[~is_held].mean()) < 0.1 * ages.std()
        assert 0.8 < ages[is_held].std() / ages[~is_held].std() < 1.25
    folds = np.array(fold_numbers(people, 5, [str(age) for age in ages]))
    assert np.ptp([ages[folds == fold].mean() for fold in range(5)]) < 0.15 * ages.std()
