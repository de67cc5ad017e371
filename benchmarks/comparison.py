"""Every method at a range of strengths, on three real studies and on causes planted in real scans.

    python -m benchmarks.comparison FOLDER [--only STUDY...] [--folds N] [--fid]

FOLDER gets a comparison for each study, and one figure of them all. Given again, it continues or
adds folds.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import counterbold as cb
from benchmarks.support.cases import abide, multitask, pain
from benchmarks.support.timing import require_data, sized
from counterbold.report.style import figure_bytes
from counterbold.study.compare.entries import without_strength
from counterbold.study.compare.figures import transfer_figure
from counterbold.study.compare.page import HEADINGS, to_markdown, with_interval
from counterbold.study.compare.paired_tests import paired_tests

# Each row's multiples of the strength that validation chose, and the share of the test scans that
# it explains. The slow methods get fewer scans, and the diffusion methods a closer variant too.
ROWS = {
    "anchored": ("0.25x|0.5x|2x", 1),
    "dreamr": ("0.25x|4x|8x|16x|64x", 1),
    "dreamr:start=inversion": ("4x|8x|16x|64x", 1),
    "diffscm": ("4x|16x|64x", 0.5),
    "dvce": ("4x|16x", 0.4),
    "dvce:tau=25": ("4x|16x|64x", 0.5),
    "dime": ("8x|128x", 0.2),
    "dime:tau=15": ("4x|16x|64x", 0.5),
    "dive": ("16x|64x|256x", 1),
    "latentshift": ("16x|32x|64x", 1),
    "chexplain": ("2x|4x|8x", 1),
    "dartagnan": ("2x|4x|8x", 1),
    "cag": ("0.5x|2x|4x|8x|16x", 1),
    "swap": ("2x|4x|8x", 1),
    "attack": ("16x|64x|256x|1024x", 1),
}
ROWS = sized(ROWS, {"anchored": ("2x", 1), "dreamr": ("4x", 1), "cag": ("2x", 0.5)})
UNTUNED = ("anchored", "latentshift", "swap", "attack")  # they search for each edit's size
TUNING_SCANS = 12
TEST_SCANS = {"multitask": 64, "pain": 160, "abide": 100, "causes": 100}  # of a fold
FOLDS = {"multitask": 3, "pain": 2, "abide": 1, "causes": 1}  # more where a fold has few people
CAUSE_FRAMES, CAUSE_STRIDE = sized((128, 4), (32, 1))


def planted_in_abide():
    """Give each case one of three causes, in a quarter of the regions of ABIDE's real scans."""
    regions = slice(None, None, CAUSE_STRIDE)
    scans = [
        scan
        for scan in abide("diagnosis")
        if scan.frames >= CAUSE_FRAMES and not scan.missing[regions].any()
    ]
    arrays = [scan.array[:CAUSE_FRAMES, regions] for scan in scans]
    base = cb.Cohort.from_arrays(arrays, participants=[scan.participant for scan in scans])
    return cb.simulate("one_of_three", base=base)


def load_study(name):
    """Return a study's cohort, and the truth of any cause that was planted in it."""
    if name == "causes":
        return planted_in_abide()
    if name == "abide":
        return abide("diagnosis"), None
    return {"multitask": multitask, "pain": pain}[name](), None


def method_spec(row, study, share):
    """Write a row as `compare` takes it, for this share of the study's test scans."""
    method, _, variant = row.partition(":")
    options = [variant] if variant else []
    options.append(f"scans={round(share * sized(TEST_SCANS[study], 8))}")
    if method not in UNTUNED:
        options.append(f"tune={TUNING_SCANS}")
    return f"{method}:{','.join(options)}"


def compare_study(study, options):
    """Return two comparisons: of every row at every strength, and of all on the same few scans.

    A Fréchet distance depends on the number of scans, so it is read from the second.
    """
    cohort, truth = load_study(study)
    compare = partial(
        cb.compare,
        cohort,
        options.folder / study,
        folds=options.folds or FOLDS[study],
        rotate=True,
        truth=truth,
        **sized({}, {"max_steps": 0, "retries": 0}),
    )
    curves = []
    for row, (multiples, share) in ROWS.items():
        spec = method_spec(row, study, share)
        curves += [spec, f"{spec},strength={multiples}"]
    least_share = min(share for _, share in ROWS.values())
    few_scans = compare([method_spec(row, study, least_share) for row in ROWS], fid=options.fid)
    return compare(curves), few_scans


def table_rows(table, few_scans):
    """Yield each method's figures at its own strength, and the best of any strength."""
    has_cause = "recovered" in table
    aim = "recovered" if has_cause else "transfer"
    metrics = ("inside", "closed", "recovered") if has_cause else ("transfer",)
    distances = few_scans.set_index("method").filter(["frechet", "fid"])
    for name, curve in table.groupby(table.method.map(without_strength), sort=False):
        own = curve[curve.method == name].iloc[0]
        best = curve.loc[curve[aim].fillna(-np.inf).idxmax()]
        row = {"Method": name, "Scans": own.scans, "Flipped": f"{own.flip_rate:.2f}"}
        row |= {HEADINGS[metric]: with_interval(own, metric) for metric in ("proximity", *metrics)}
        row[f"Best {aim} (its proximity)"] = f"{best[aim]:.2f} ({best.proximity:,.1f})"
        if not has_cause:
            row["FC proximity"] = f"{own.fc_proximity:.2f}"
            row |= {HEADINGS[metric]: f"{x:.1f}" for metric, x in distances.loc[name].items()}
            row["Probe AUC"] = f"{own.get('probe_auc', np.nan):.2f}"
        yield row | {"ms": f"{own.ms_per_scan:,.0f}"}


def where_anchored_loses(comparison):
    """List the rows that are significantly better than `anchored` at its default strength."""
    tests = paired_tests(comparison.scans, "anchored").query("p_holm < 0.05")
    rivals = tests[~tests.method.str.startswith("anchored")]
    closer = rivals.query("metric in ('proximity', 'fc_proximity') and difference < 0")
    higher = rivals.query("metric in ('transfer', 'inside', 'recovered') and difference > 0")
    return pd.concat([closer, higher]).groupby("metric").method.agg(" ".join).to_dict()


def main():
    require_data()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=TEST_SCANS, default=list(TEST_SCANS))
    parser.add_argument("--folds", type=int)
    parser.add_argument("--fid", action="store_true")
    options = parser.parse_args()
    tables = []
    for study in options.only:
        comparison, few_scans = compare_study(study, options)
        accuracies = {name: x for name, x in comparison.facts.items() if "accuracy" in name}
        print(study, comparison.scans.participant.nunique(), "people", accuracies)
        print(to_markdown(pd.DataFrame(table_rows(comparison.table, few_scans.table))))
        print("Better than anchored:", where_anchored_loses(comparison), flush=True)
        tables.append(comparison.table.assign(atlas=study))
    figure = transfer_figure(pd.concat(tables))
    (options.folder / "comparison.svg").write_bytes(figure_bytes(figure, "svg"))


if __name__ == "__main__":
    main()
