import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import linalg, stats

import counterbold as cb
from counterbold.evaluation.frechet import Fid, fmri_distances, frechet_distance, inception
from counterbold.runtime.memory import TensorMemory
from counterbold.runtime.trainer import Trainer
from counterbold.study.compare import scoring
from counterbold.study.compare.entries import parse_entries
from counterbold.study.compare.page import to_latex, to_markdown
from counterbold.study.compare.paired_tests import holm, mean_scores, paired_tests
from counterbold.study.compare.protocol import protocol_folds

QUICK = {"classifier": "connectivity", "folds": 2, "max_steps": 3, "device": "cpu"}
METHODS = "anchored diffscm:steps=10,tau=6 dvce:steps=10,tau=5,scans=3"


@pytest.fixture(scope="module")
def study():
    return cb.simulate(people=60, regions=12, frames=48, planted=4, size=1.2)


def test_folds_part_the_families_into_training_validation_test_and_judge(study):
    siblings = study[0].subset(
        replace(scan, info={"family": f"fam{i // 2}"}) for i, scan in enumerate(study[0])
    )
    held_out = []
    for fitted, _, [(test, independent)] in protocol_folds(siblings, 5, 0):
        sides = *fitted.set_aside_validation(seed=7), test, independent
        families = [{scan.info["family"] for scan in side} for side in sides]
        assert list(map(len, families)) == [15, 3, 3, 9] and len(set().union(*families)) == 30
        held_out += sides[1].people + test.people
    assert sorted(held_out) == siblings.people


@pytest.mark.parametrize(("rotate", "n_turns"), [(False, 1), (True, 4)])
def test_the_judge_shares_nobody_with_the_models(study, tmp_path, monkeypatch, rotate, n_turns):
    judges = []
    fit_judges = scoring.fit_judges

    def record_cohort(explanations, independent):
        judges.append(({e.participant for e in explanations}, set(independent.people)))
        return fit_judges(explanations, independent)

    monkeypatch.setattr(scoring, "fit_judges", record_cohort)
    scans = cb.compare(study[0], tmp_path, "swap", **QUICK | {"folds": 1}, rotate=rotate).scans
    classifier = cb.load_classifier(next(tmp_path.glob(".work/*/classifier")))
    swap = cb.load_explainer(next(tmp_path.glob(".work/*/swap_*")), None)
    trained_on = {*classifier.people, *swap.fits[0].info.people}
    assert len(judges) == n_turns and scans.participant.nunique() == 6 * n_turns
    assert set(scans.fold) == {1} and not trained_on & set(scans.participant)
    for explained, judged_by in judges:
        assert len(judged_by) == 18 and not judged_by & (trained_on | explained)
    assert swap.describe()["holds_real_scans"]
    assert not (tmp_path / ".work").stat().st_mode & 0o077


def test_a_prior_that_saw_the_test_people_is_refused(fitted, planted, tmp_path):
    fitted.save(tmp_path / "prior")
    with pytest.raises(cb.InputError, match="prior was trained on"):
        cb.compare(planted[0], tmp_path / "out", f"dreamr:prior={tmp_path}/prior", **QUICK)


def test_specs_sweep_and_share_options():
    rows = parse_entries(
        "dreamr:fractions=1|2,scans=4 cag swap", "series", {"gaussian_start": False}
    )
    assert [(row.name, row.options, row.scans) for row in rows] == [
        ("dreamr:fractions=1", {"gaussian_start": False, "fractions": 1}, 4),
        ("dreamr:fractions=2", {"gaussian_start": False, "fractions": 2}, 4),
        ("cag", {"tune": 100}, None),
        ("swap", {}, None),
    ]
    ablations = parse_entries("ablations", "series", {"gaussian_start": True})
    assert len(ablations) == 13 and not any(row.options["gaussian_start"] for row in ablations)
    assert [row.name for row in parse_entries("all", "map", {})] == [
        "anchored",
        "cag",
        "swap",
        "attack",
    ]
    with pytest.raises(cb.InputError, match="Unknown option 'tau'"):
        parse_entries("cag", "series", {"tau": 3})


def test_multiples_of_a_strength_share_one_fit(study, tmp_path):
    rows = "anchored anchored:strength=0.25x|2x"
    table = cb.compare(study[0], tmp_path, rows, **QUICK | {"folds": 1}).table
    assert list(table.strength) == [1, 0.25, 2]
    assert table.proximity[1] < table.proximity[0] < table.proximity[2]
    assert len(list(tmp_path.glob(".work/*/anchored_*"))) == 1


@pytest.mark.parametrize("text", ["x", "-2x", "0x", "infx", "strong"])
def test_a_strength_is_a_number_or_a_positive_multiple(text):
    with pytest.raises(cb.InputError, match="a multiple such as 4x"):
        parse_entries(f"anchored:strength={text}", "series", {})


def test_the_frechet_distance_is_the_textbooks():
    a = torch.randn(50, 6, dtype=torch.float64)
    b = torch.randn(70, 6, dtype=torch.float64) @ torch.randn(6, 6).double() + 1
    first, second = np.cov(a.T), np.cov(b.T)
    expected = float((a.mean(0) - b.mean(0)).square().sum()) + np.trace(
        first + second - 2 * linalg.sqrtm(first @ second).real
    )
    assert frechet_distance(a, b) == pytest.approx(expected)
    assert frechet_distance(a, a) == pytest.approx(0, abs=1e-9)


def test_distances_between_sets_are_zero_without_edits_and_large_for_noise(fitted, planted):
    result = fitted.explain(planted[1])
    same = [replace(e, counterfactual=e.original) for e in result]
    noise = [replace(e, counterfactual=torch.randn(64, 20).numpy()) for e in result]
    fid = Fid(
        lambda images: torch.cat(
            [images.diff(dim=k).abs().mean((1, 2))[:, None] for k in (1, 2)], 1
        )
    )
    for measure in (fmri_distances, fid):
        none, ours, worst = (np.array(list(measure(x).values())) for x in (same, result, noise))
        assert len(none) == 2 and (none < 1e-3 * worst).all() and (ours < worst).all()


def test_inception_has_real_weights_from_the_hub_or_a_folder():
    pytest.importorskip("timm", reason='the extra "fid" is not installed')
    from pathlib import Path

    from huggingface_hub import hf_hub_download

    folder = Path(hf_hub_download("timm/inception_v3.tv_in1k", "model.safetensors")).parent
    images = torch.rand(2, 299, 299) * 2 - 1
    features = inception()(images)
    assert features.shape == (2, 2048) and 0.01 < features.mean() < 2
    torch.testing.assert_close(inception(folder)(images), features)


def test_without_the_extra_fid_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(cb.InputError, match='extra "fid"'):
        inception()


def test_tests_pair_people_and_folds_give_the_spread():
    gaps = np.array([1, 2, 3, -0.5, 4, 5.0])
    people = {
        "atlas": "a",
        "scan": range(12),
        "unit": np.repeat(range(6), 2),
        "fold": np.repeat([1, 2], 6),
        "target": "t",
    }
    rest = dict.fromkeys(("sparsity", "fc_proximity", "fc_sparsity", "transfer"), np.nan) | {
        "status": "flipped"
    }
    scans = pd.concat(
        pd.DataFrame(people | rest | {"method": k, "proximity": proximity})
        for k, proximity in (("x", 0), ("y", gaps.repeat(2)))
    )
    (row,) = paired_tests(scans, "x").itertuples()
    assert (row.n_people, row.difference, row.p) == (6, gaps.mean(), stats.wilcoxon(gaps).pvalue)
    table = mean_scores(scans).set_index("method")
    assert table.proximity_sd["y"] == pytest.approx(np.std([2, 8.5 / 3], ddof=1))
    interval = stats.ttest_1samp(gaps, 0).confidence_interval()  # of six people, not twelve scans
    assert table.loc["y", ["proximity_low", "proximity_high"]].tolist() == pytest.approx(interval)
    assert holm(pd.Series([0.04, 0.01, 0.03])).sort_index().tolist() == pytest.approx(
        [0.06, 0.03, 0.06]
    )


def test_names_stay_text_in_markdown_and_latex():
    cells = pd.DataFrame({"Method": ["[a|b]_\\input{x}%"], "P": ["1 ± 2"]})
    assert to_markdown(cells).splitlines()[2] == r"| \[a\|b\]_\\input{x}% | 1 ± 2 |"
    assert r"{}[a\textbar{}b]\_\textbackslash{}input\{x\}\% & 1 $\pm$ 2 \\" in to_latex(cells)


def test_tensor_memory_counts_what_is_alive_at_once():
    existing = torch.zeros(1000)
    with TensorMemory() as memory:
        for _ in range(3):
            (existing.view(10, 100).add_(1) + 1).exp()
    assert memory.peak == 8000


def test_the_probe_by_subset_finds_the_evidence_only_where_it_lies(planted):
    train, _, truth, classifier = planted
    result = cb.explainer().fit(train, classifier).explain(train)
    inside = cb.probe(result, regions=truth.regions)
    outside = cb.probe(result, regions=np.setdiff1d(range(20), truth.regions))
    assert inside["accuracy"] > 0.9 and inside["f1"] > 0.9 and outside["accuracy"] < 0.6


def test_the_probe_never_tests_one_folds_people_with_anothers_counterfactuals(planted):
    train, test, _, classifier = planted
    result = cb.explainer("attack").fit(train, classifier).explain(train)
    noise = np.random.default_rng(0).standard_normal((60, 64, 20), np.float32)
    mixed = [  # each counterfactual copies a person of the other fold, with their label
        replace(
            e,
            original=noise[i],
            counterfactual=noise[i - 30],
            target=result[i - 30].label,
            fold=i // 30,
        )
        for i, e in enumerate(result)
    ]
    assert cb.probe(replace(e, fold=0) for e in mixed)["auc"] > 0.9
    assert cb.probe(mixed)["auc"] < 0.75
    assert cb.probe(result, real=True, tested=[test])["accuracy"] > 0.9


def test_rows_share_a_prior_only_with_the_same_training(study, tmp_path):
    quick = "diffscm:steps=4,tau=2,strength=1,scans=2"
    cb.compare(
        study[0],
        tmp_path,
        f"{quick},seed=1|2 {quick.replace('diffscm', 'dvce')},seed=1",
        **QUICK | {"folds": 1},
        attributions="all",
    )
    assert len(list(tmp_path.glob(".work/*/prior_*.json"))) == 2


def test_a_comparison_continues_and_shares_its_scans_and_its_prior(study, tmp_path, monkeypatch):
    cohort, truth = study
    options = QUICK | {
        "planted": [cohort.regions[i] for i in truth.regions],
        "attributions": ["gradient"],
    }
    unbroken = cb.compare(cohort, tmp_path / "a", METHODS, **options)
    table = unbroken.table.set_index("method")
    assert list(table.scans) == [12, 12, 6] and table.region_auc["anchored"] > 0.95
    assert (table[["ms_per_scan", "megabytes", "frechet", "fc_frechet"]] > 0).all(axis=None)
    assert {p.name for p in (tmp_path / "a").glob("[!.]*")} == {
        *("table.tsv", "table.md", "table.tex", "tests.tsv", "scans.tsv", "attributions.tsv"),
        *("transfer.svg", "maps.svg", "report.html"),
    }
    proximity, transfer = table.loc["anchored", ["proximity", "transfer"]]
    point = f"anchored: proximity {proximity:.3g}, transfer {transfer:.2f}"
    assert point in (tmp_path / "a/report.html").read_text()
    stages, saves = [], []
    run = Trainer.run
    save = cb.Explanation.save

    def interrupted(*arguments):
        saves.append(arguments)
        if len(saves) in (3, 9, 20):
            raise KeyboardInterrupt
        save(*arguments)

    monkeypatch.setattr(
        Trainer, "run", lambda *arguments: stages.append(arguments) or run(*arguments)
    )
    monkeypatch.setattr(cb.Explanation, "save", interrupted)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            cb.compare(cohort, tmp_path / "b", METHODS, **options)
    broken = cb.compare(cohort, tmp_path / "b", METHODS, **options)
    assert (len(stages), len(saves)) == (2, 30 + 3)
    pd.testing.assert_frame_equal(
        *(comparison.scans.drop(columns="ms_per_scan") for comparison in (unbroken, broken)),
        atol=1e-2,
    )


def test_damaged_records_of_runs_are_made_again_but_a_damaged_model_is_refused(study, tmp_path):
    def compare():
        options = QUICK | {"folds": 1, "attributions": ["gradient"]}
        return cb.compare(study[0], tmp_path, "attack", **options).scans.drop(columns="ms_per_scan")

    def damage(pattern):
        (path,) = tmp_path.glob(f".work/fold-*/{pattern}")
        path.write_text("{")

    before = compare()
    damage("attack_*/explained-all-*.json")
    damage("gradient.json")
    pd.testing.assert_frame_equal(compare(), before)
    damage("attack_*/explained-all-*.json")
    damage("attack_*/explainer.json")
    with pytest.raises(cb.InputError, match=r"explainer\.json is damaged"):
        compare()


def test_the_command_repeats_over_atlases_and_refuses_before_training(command, study, tmp_path):
    for scan in study[0]:
        pd.DataFrame(scan.array, columns=[f"r{i}" for i in range(12)]).to_csv(
            tmp_path / f"{scan.name}_task-{scan.label}_atlas-A_timeseries.tsv",
            sep="\t",
            index=False,
        )
        pd.DataFrame(scan.array[:, :8], columns=[f"s{i}" for i in range(8)]).to_csv(
            tmp_path / f"{scan.name}_task-{scan.label}_atlas-B_timeseries.tsv",
            sep="\t",
            index=False,
        )
    out = tmp_path.with_name("compared")
    arguments = ["compare", tmp_path, "--label", "task", "--each-atlas", "A", "--each-atlas", "B"]
    arguments += ["--classifier", "connectivity", "--folds", 1, "--out", out]
    assert (
        "Unknown dime option 'tau_'" in command(*arguments, "--method", "dime:tau_=3")[1]
        and not out.exists()
    )
    assert command(*arguments, "--method", "attack", "--method", "swap")[0] == 0
    scans = pd.read_csv(out / "scans.tsv", sep="\t")
    assert scans.groupby(["atlas", "method"]).participant.agg(tuple).nunique() == 1
    assert set(scans.atlas) == {"A", "B"} and "| Atlas | Method |" in (out / "table.md").read_text()


def test_methods_are_scored_on_a_known_cause_under_its_exact_model(tmp_path):
    options = {"people": 120, "regions": 15, "frames": 64}
    inside = {}
    for effect in ("one_of_three", "one_of_three_max"):  # the same scans, under two models
        cohort, truth = cb.simulate(effect, **options)
        comparison = cb.compare(cohort, tmp_path, "attack swap", truth=truth, folds=1)
        inside[effect] = comparison.table.set_index("method").inside["attack"]
    assert inside["one_of_three"] < 0.6 < 0.8 < inside["one_of_three_max"]
    assert {"inside", "closed", "recovered"} <= set(comparison.tests.metric)
    assert "| Inside | Closed | Recovered |" in (tmp_path / "table.md").read_text()
    assert "The cause is known (one_of_three_max)" in (tmp_path / "report.html").read_text()
    with pytest.raises(cb.InputError, match="another simulation"):
        cb.compare(cb.simulate(effect, **options, seed=1)[0], tmp_path, "attack", truth=truth)


def test_the_command_plants_a_cause_in_noise_or_in_unlabelled_files(command, study, tmp_path):
    (tmp_path / "scans").mkdir()
    for scan in study[0]:
        np.savetxt(tmp_path / f"scans/{scan.name}.txt", scan.array)
    arguments = ["compare", "--method", "attack", "--folds", 1, "--out", tmp_path / "out"]
    for data, n_scans in (([tmp_path / "scans"], 6), (["--kind", "map"], 50)):
        assert command(*arguments, *data, "--cause", "graded")[0] == 0
        scans = pd.read_csv(tmp_path / "out/scans.tsv", sep="\t")
        assert len(scans) == n_scans and scans.inside.min() > 0.99
    assert "or a --cause to simulate" in command(*arguments)[1]
    assert "Unknown cause 'lags'" in command(*arguments, "--cause", "lags")[1]
    assert "no scans to read with --tr" in command(*arguments, "--cause", "lag", "--tr", 2)[1]
