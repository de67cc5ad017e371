"""The default method beside its rivals, on the known causes and on causes planted in ABIDE.

    python -m benchmarks.causes.rivals FOLDER [--only STUDY...] [--rivals NAME...] [--seeds N...]

For each study, a rival's variant and how far its edits go are chosen on seed 0, against the truth
itself. The default method is run as it comes. FOLDER keeps the rivals' figures and priors, so a
second run computes only the default method's row.

DreaMR's prior is its Gaussian start. `--rivals DreaMR` trains its networks too, which takes minutes
a study, and changed no figure for one_of_three, one_of_three_max or burst.

Three rivals need `pip install --no-deps counterfactuals-for-time-series==0.1.7`, and are left out
without it. `--screen` ranks that library's methods on seed 0, which is how they were chosen.
"""

import importlib.util
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import counterbold as cb
from benchmarks.support import rivals
from benchmarks.support.causes import (
    CAUSES,
    PLANTED_IN_ABIDE,
    anchored_figures,
    figures,
    make_study,
    parser_for,
    show,
)
from benchmarks.support.rivals import SPACES, Setting, library
from benchmarks.support.timing import Verdicts, sized, timed
from counterbold.runtime.progress import quietly

VALIDATION_SEED = 0
SCANS, VALIDATION_SCANS, SCREENED_SCANS = sized((40, 16, 6), (4, 4, 2))
# How far an edit goes, as a share of the way from the scan's margin to the target's median.
REACHES = sized((0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3), (1,))
DELTA_TS = sized((512, 256, 128), (128,))  # the largest first, so that the others share its prior

RIVALS = {
    "group difference": (rivals.group_difference, SPACES),
    "Haufe": (rivals.haufe, SPACES),
    "gradient": (rivals.gradient, (*SPACES, "followed")),
    "integrated gradients": (rivals.integrated_gradients, SPACES),
    "DreaMR": (rivals.dreamr, DELTA_TS),
    "DreaMR, Gaussian": (partial(rivals.dreamr, is_trained=False), DELTA_TS),
}
LIBRARY = {
    "AB-CF": library("cf_ab_cf.ab_cf:ab_cf_generate"),
    "CEM": library("cf_cem.cem:cem_cf"),
    "CoMTE": library("cf_comte.comte:comte_cf", {"num_distractors": 6}),
    "CoMTE gradient": library("cf_comte.comte:comte_cf_gradient"),
    "CONFETTI": library("cf_confetti.confetti:confetti_nsga_cf"),
    "FFT-CF": library("cf_fft_cf.fft_cf:fft_gradient_cf"),
    "Glacier": library("cf_glacier.glacier:glacier_cf"),
    "M-CELS": library(
        "cf_cels.cels:m_cels_generate",
        {"learning_rate": 0.1},
        {"learning_rate": 0.1, "lambda_sparsity": 2.0},
    ),
    "Native Guide": library("cf_native_guide.native_guide:native_guide_uni_cf"),
    "SPARCE": library(
        "cf_sparce.sparce:sparce_gradient_cf",
        {"lambda_cls": 100.0, "max_iter": 100},
        {"lambda_sparse": 0.1, "lambda_jerk": 0.0, "max_iter": 100},
    ),
    "TeRCE": library("cf_terce.terce:terce_generate"),
    "TopGrad": library("cf_topgrad.topgrad_cf:topgrad_cf"),
    "TSCF": library("cf_tscf.tscf:tscf_cf"),
    "TSEvo": library("cf_tsevo.tsevo:tsevo_cf"),
    "Wachter": library("cf_wachter.wachter:wachter_gradient_cf"),
}
# The first two recover most, and CoMTE has most inside the cause when a model adds up three.
STRONGEST_OF_LIBRARY = ("M-CELS", "SPARCE", "CoMTE")
USUAL_RIVALS = [name for name in (*RIVALS, *STRONGEST_OF_LIBRARY) if name != "DreaMR"]


def stop_on(path, margins, goal):
    """Interpolate to where the margin first reaches the goal; failing that, where it is highest."""
    (beyond,) = torch.nonzero(margins >= goal, as_tuple=True)
    if not len(beyond) or beyond[0] == 0:
        return path[margins.nan_to_num(-torch.inf).argmax()]
    last, step = beyond[0] - 1, beyond[0]
    return path[last].lerp(path[step], (goal - margins[last]) / (margins[step] - margins[last]))


def explanation(setting, scan, target, edited):
    """Describe a rival's edit as the default method's are described."""
    classes = setting.classifier.classes
    is_flipped = setting.margin(edited[None], target)[0] > 0
    return cb.Explanation(
        scan=scan.name,
        participant=scan.participant,
        label=scan.label,
        predicted=classes[1 - target],
        target=classes[target],
        status="flipped" if is_flipped else "not_flipped",
        strength=None,
        probability_before=None,
        probability_after=None,
        original=scan.array,
        counterfactual=edited.numpy(),
        missing=scan.missing,
        censored=scan.censored,
        kind=scan.kind,
    )


def figures_by_reach(setting, rival, variant, reaches):
    """Run one variant of a rival, and score its edits at each reach."""
    path_of = rival(setting, variant)
    results = {reach: [] for reach in reaches}
    test = setting.study.test
    for scan, predicted in zip(test, setting.classifier.predict(test), strict=True):
        target = 1 - setting.classifier.index(predicted)
        path = path_of(scan, target).detach()
        with torch.no_grad():
            margins = setting.margin(path, target)
            for reach, result in results.items():
                goal = margins[0] + reach * (setting.typical_margin(target) - margins[0])
                result.append(explanation(setting, scan, target, stop_on(path, margins, goal)))
    return {reach: figures(result, setting.study.truth) for reach, result in results.items()}


def merit(row):
    """What is tuned for: the truth recovered or, where there is none, the other two scores."""
    if np.isfinite(row["recovered"]):
        return row["recovered"]
    return row["inside"] - abs(row["closed"] - 1)


def setting_of(name, seed, scans, folder):
    study = make_study(name, seed).with_fewer_scans(scans)
    return Setting(study, study.classifier(), folder)


def tune(setting, rival, variants):
    """Choose the best variant and reach, and give them with their figures."""
    rows = [
        {"variant": variant, "reach": reach} | row
        for variant in variants
        for reach, row in figures_by_reach(setting, rival, variant, REACHES).items()
    ]
    return max(rows, key=merit)


def stored(path, compute):
    """Read JSON from a file, computing and writing it first if there is none."""
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def rival_figures(name, study, seed, scans, folder):
    """Give a rival's figures on one study, at the settings that did best on the validation seed."""
    rival, variants = (RIVALS | LIBRARY)[name]

    def validate():
        return tune(setting_of(study, VALIDATION_SEED, VALIDATION_SCANS, folder), rival, variants)

    def measure():
        best = stored(folder / f"{name}-{study}-tuned.json", validate)
        setting, reach = setting_of(study, seed, scans, folder), best["reach"]
        row = figures_by_reach(setting, rival, best["variant"], [reach])[reach]
        return row | {"setting": f"{best['variant']}; reach {reach}"}

    return stored(folder / f"{name}-{study}-{seed}-{scans}.json", measure)


def screen(studies, names, folder):
    """Rank the library's methods at their defaults, on a few scans of the validation seed."""
    for study in studies:
        setting = setting_of(study, VALIDATION_SEED, SCREENED_SCANS, folder)
        for name in names:
            best, seconds = timed(lambda name=name, s=setting: tune(s, LIBRARY[name][0], [{}]))
            scores = f"inside {best['inside']:.2f}, recovered {best['recovered']:.2f}"
            print(f"{study:<20}{name:<16}{scores}, {seconds:.0f} s", flush=True)


def study_rows(name, rival_names, options):
    """Yield the figures of the default method and of each rival, for each seed."""
    scans = options.scans or SCANS
    for seed in options.seeds:
        study = make_study(name, seed).with_fewer_scans(scans)
        yield {"study": name, "method": "anchored"} | anchored_figures(study, study.classifier())
        for rival in rival_names:
            row = rival_figures(rival, name, seed, scans, options.folder)
            yield {"study": name, "method": rival} | row


def main():
    parser = parser_for(__doc__, (*CAUSES, PLANTED_IN_ABIDE))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rivals", nargs="+", choices=RIVALS | LIBRARY)
    parser.add_argument("--screen", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    verdicts = Verdicts()
    names = options.rivals or (LIBRARY if options.screen else USUAL_RIVALS)
    if not importlib.util.find_spec("cfts"):
        print("Left out: the methods of counterfactuals-for-time-series, which is not installed.")
        names = [name for name in names if name not in LIBRARY]
    with quietly():
        if options.screen:
            screen(options.only, names, options.folder)
            return
        table = pd.DataFrame(
            row for name in options.only for row in study_rows(name, names, options)
        )
    by_method = table.groupby(["study", "method"], sort=False)
    means = by_method[["flipped", "inside", "closed", "recovered", "proximity"]].mean()
    show(means.join(by_method.setting.first()))
    for study, recovered in means.recovered.unstack().dropna().iterrows():
        best = recovered.drop("anchored").idxmax()
        ratio = (1 - recovered["anchored"]) / (1 - recovered[best])
        verdicts.check(f"{study}: unrecovered ÷ the best rival's", ratio, at_most=0.5, note=best)
    verdicts.exit()


if __name__ == "__main__":
    main()
