"""That a fine-tuned prior denoises a small ABIDE site better than one trained there from nothing.

python -m benchmarks.studies.fine_tuning FOLDER [SITE ...]

One prior is trained on the other sites, and kept in FOLDER. Half of each small site's people train
and validate, and the rest are held out. Distillation is left out, since it follows the denoisers
that are measured here and does not change them.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import counterbold as cb
from benchmarks.support.cases import abide
from benchmarks.support.timing import BRIEF, Verdicts, require_data, sized
from counterbold.data.windows import cut_windows, merge_windows
from counterbold.evaluation import intervals
from counterbold.priors.schedule import diffuse
from counterbold.runtime.seeds import generator

SMALL_SITES = sized(("CMU", "OHSU", "SBL", "OLIN"), ("B",))
DEVELOPMENT_SITES = ("TRINITY", "STANFORD")  # on which the defaults of fine-tuning were chosen
TIMES = (128, 256, 384, 512)


def at_sites(cohort, sites):
    """Select the scans of these sites."""
    return cohort.where(scan.info["site"] in sites for scan in cohort)


def fit(train, **options):
    """Fit DreaMR's denoisers. They never see the classifier, so any will do."""
    classifier = cb.Classifier(lambda x: x[:, 0, :2], train.classes)
    return cb.explainer("dreamr", phases=0, strength=1.0, **BRIEF, **options).fit(train, classifier)


def pretrain(cohort, folder):
    """Save a prior of all the other sites, unless it is there."""
    if folder.exists():
        return
    sites = {scan.info["site"] for scan in cohort} - {*SMALL_SITES, *DEVELOPMENT_SITES}
    fit(at_sites(cohort, sites)).save(folder, with_test=False)


def denoising_error(denoise, prior, scan):
    """Return the mean squared error of the measured entries over TIMES, under fixed noise."""
    clean = prior.units.standardize_scan(scan)[None]
    noise = torch.randn(clean.shape, generator=generator(scan.name))
    errors = []
    for t in TIMES:
        windows = cut_windows(diffuse(clean, noise, t), prior.design.window)
        estimate = merge_windows(denoise(windows.to(prior.hardware.device), t), scan.frames).cpu()
        error = (estimate - clean)[0] * prior.units.std
        errors.append(float(error[torch.tensor(scan.valid)].square().mean()))
    return np.mean(errors)


def compare_at(site, cohort, saved):
    """Return each held-out person's error under each prior, and under its Gaussian alone."""
    train, test = at_sites(cohort, [site]).split(0.5)
    print(f"{site}: {len(train.people)} people to fit to, and {len(test.people)} held out")
    ways = {
        "from nothing": {},
        "saved": {"prior": saved},
        "fine-tuned": {"prior": saved, "fine_tune": True},
    }
    errors = {}
    for name, options in ways.items():
        started = time.process_time()
        (fitted,) = fit(train, **options).fits
        seconds = time.process_time() - started
        if not set(fitted.info.people).isdisjoint(test.people):
            sys.exit(f"The prior in {saved} was trained on people of {site}.")
        prior = fitted.method.prior
        errors[name] = [denoising_error(prior.denoise, prior, scan) for scan in test]
        gaussian = [denoising_error(prior.gaussian.denoise, prior, scan) for scan in test]
        weight = "" if prior.own_weight is None else f"; the site's weight is {prior.own_weight}"
        print(
            f"  {name:<14}{np.mean(errors[name]):.4f}; its Gaussian alone {np.mean(gaussian):.4f}; "
            f"{seconds:.0f} CPU seconds{weight}",
            flush=True,
        )
    return pd.DataFrame(errors, index=test.participants)


def judge(name, errors, verdicts):
    """Check that the 95% interval of the people's gains from fine-tuning lies above zero."""
    for rival in ("from nothing", "saved"):
        gain = intervals.mean(100 * (1 - errors["fine-tuned"] / errors[rival]), errors.index)
        title = f"{name}: least % gained over {rival}"
        verdicts.check(title, gain.low, at_least=0, note=gain.text(".1f"))


def main():
    require_data()
    folder, *sites = sys.argv[1:]
    cohort = abide("diagnosis")
    saved = Path(folder) / "prior"
    pretrain(cohort, saved)
    verdicts = Verdicts()
    tables = []
    for site in sites or SMALL_SITES:
        tables.append(compare_at(site, cohort, saved))
        judge(site, tables[-1], verdicts)
    judge("All sites", pd.concat(tables), verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
