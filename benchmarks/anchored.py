"""Anchored counterfactuals beside the attack and DreaMR, on the same classifiers and scans.

python -m benchmarks.anchored FOLDER

FOLDER keeps the classifiers and DreaMR's counterfactuals, which take over an hour, and gets
`figures.tsv` and `transfer.svg`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean
from sklearn.metrics import roc_auc_score

import counterbold as cb
from benchmarks.support.cases import DELTA_TS, PLANTED, REAL, cases
from benchmarks.support.timing import Verdicts, require_data, sized
from counterbold.controls.realism import temporal_statistics
from counterbold.evaluation.metrics import accuracy_figures, cohort_figures

STRENGTHS = sized((0.25, 0.5, 1, 1.5, 2, 3, 4), (1,))
# Each method's default, as a method and its strength or ΔT.
ANCHORED = ("anchored", 1)
DREAMR = ("dreamr", 512)


def within_real_range(result, case):
    """Return the share of counterfactuals with all temporal figures in the real scans' range."""
    real = np.array(
        [temporal_statistics(s.array[:, ~s.missing]) for s in (*case.train, *case.test)]
    )
    edited = np.array([temporal_statistics(e.counterfactual[:, ~e.missing]) for e in result])
    return ((real.min(0) - 1e-3 <= edited) & (edited <= real.max(0) + 1e-3)).all(1).mean()


def count_gradients(classifier, work):
    """Return the result of `work`, and how many scans' gradients it took."""
    batch_sizes = []

    def count(module, inputs, logits):
        if logits.requires_grad:
            batch_sizes.append(len(logits))

    hook = classifier.model.register_forward_hook(count)
    try:
        return work(), sum(batch_sizes)
    finally:
        hook.remove()


def figures(result, case):
    """Return one result's metrics as a flat row."""
    table = cb.evaluate(result)
    row = cohort_figures(table) | accuracy_figures(table) | {"probe": cb.probe(result)["auc"]}
    for target, rows in table.groupby("target"):
        row |= {f"transfer to {target}": rows.transfer.mean()}
        row |= {f"recall of {target}": row["judge_recall"][target]}
    if case.truth:
        planted = np.isin(range(len(case.test.regions)), case.truth.regions)
        row["region_auc"] = np.mean([roc_auc_score(planted, e.region_change()) for e in result])
    del row["statuses"], row["judge_recall"], row["balanced_accuracy_interval"]
    return row


def measure(case):
    """Yield a row of metrics for each method and setting."""
    results = {("dreamr", delta_t): case.dreamr(delta_t) for delta_t in DELTA_TS}
    results["attack", 1] = (
        cb.explainer("attack").fit(case.train, case.classifier).explain(case.test)
    )
    anchored = cb.explainer("anchored", seed=case.seed).fit(case.train, case.classifier)
    gradients = {}
    for strength in STRENGTHS:
        anchored.fits[0].info.strength = strength  # its fit does not depend on the strength
        results["anchored", strength], gradients[strength] = count_gradients(
            case.classifier, lambda: anchored.explain(case.test)
        )
    for (method, setting), result in results.items():
        row = {"data": case.name, "seed": case.seed, "method": method, "setting": setting}
        if (method, setting) in (ANCHORED, DREAMR, ("attack", 1)):
            row["neural_transfer"] = cb.evaluate(result, case.neural_judge).transfer.mean()
            row["in_range"] = within_real_range(result, case)
        if (method, setting) == ANCHORED:
            row["gradients"] = gradients[1] / len(result)
            row["real_probe"] = cb.probe(result, real=True)["auc"]
        yield row | figures(result, case)


def plot(means, path):
    """Draw transfer against proximity, with a panel for each data set."""
    figure = Figure(figsize=(12, 2.9), layout="constrained")
    for axes, data in zip(figure.subplots(1, 5, sharey=True), PLANTED + REAL, strict=True):
        for method, colour in (("anchored", "#c4502d"), ("dreamr", "#33608c"), ("attack", "0.4")):
            rows = means.loc[data, method]
            axes.semilogx(rows.proximity, rows.transfer, "o-", color=colour, label=method, ms=4)
        axes.semilogx(
            *means.loc[(data, *ANCHORED), ["proximity", "transfer"]], "ko", mfc="none", ms=9
        )
        axes.set(title=data, xlabel="Proximity", ylim=(-0.03, 1.03))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Transfer")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def check_targets(means):
    """Compare anchored's mean figures with DreaMR's and with their targets."""
    verdicts = Verdicts()
    ours, theirs = (
        means.xs(default, level=["method", "setting"]) for default in (ANCHORED, DREAMR)
    )
    ratio = ours / theirs
    verdicts.check("Lowest flip rate", ours.flip_rate.min(), at_least=1)
    for name in ("proximity", "sparsity"):
        verdicts.check(f"{name} ÷ DreaMR's, geometric mean", gmean(ratio[name]), 0.1)
        verdicts.check(f"{name} ÷ DreaMR's, worst", ratio[name].max(), 0.2)
    verdicts.check("fc_proximity ÷ DreaMR's, geometric mean", gmean(ratio.fc_proximity), 0.5)
    for data in PLANTED + REAL:
        anchored, dreamr = ours.loc[data], theirs.loc[data]
        curve = means.loc[data, "anchored"]
        verdicts.check(f"{data}: fc_proximity ÷ DreaMR's", ratio.fc_proximity[data], 0.5)
        for name in anchored.dropna().filter(like="transfer to").index:
            recall = anchored[name.replace("transfer to", "recall of")]
            goal = 0.95 if data in PLANTED else max(dreamr[name], recall)
            note = f"DreaMR {dreamr[name]:.2f}, recall {recall:.2f}"
            verdicts.check(f"{data}: {name}", anchored[name], at_least=goal, note=note)
        leads = [
            curve[curve.proximity <= point.proximity].transfer.max() - point.transfer
            for point in means.loc[data, "dreamr"].itertuples()
        ]
        verdicts.check(f"{data}: least lead in transfer, no further away", min(leads), at_least=0)
        best = curve[curve.proximity <= dreamr.proximity / 2].probe.max()
        note = f"real scans {anchored.real_probe:.2f}"
        verdicts.check(f"{data}: probe AUC", best, at_least=dreamr.probe, note=note)
        if data in PLANTED:
            verdicts.check(f"{data}: region AUC", anchored.region_auc, at_least=0.98)
    verdicts.check(
        "Lowest share with real spectra and autocorrelation", ours.in_range.min(), at_least=0.95
    )
    verdicts.check(
        "Most gradients a scan, on average", ours.gradients.max(), 2, note="bounds the median by 4"
    )
    verdicts.exit()


def main():
    require_data()
    work = Path(sys.argv[1])
    table = pd.DataFrame(row for case in cases(work) for row in measure(case))
    table.to_csv(work / "figures.tsv", sep="\t", index=False)
    means = table.groupby(["data", "method", "setting"]).mean()
    shown = ["flip_rate", "proximity", "sparsity", "fc_proximity", "transfer", "neural_transfer"]
    print(means[[*shown, "probe", "region_auc", "in_range"]].round(3).to_string())
    plot(means, work / "transfer.svg")
    check_targets(means)


if __name__ == "__main__":
    main()
