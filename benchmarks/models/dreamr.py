"""What DreaMR's networks learn in long training, and what its fractions and distillation buy.

    python -m benchmarks.models.dreamr FOLDER [--only learning|ablations]

FOLDER keeps the checkpoints, so a second run trains nothing. The first takes about an hour.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import torch

import counterbold as cb
from benchmarks.support.cases import HELD_OUT, Case
from benchmarks.support.timing import DATA, require_data, sized
from counterbold.data.windows import cut_windows
from counterbold.evaluation.metrics import cohort_figures
from counterbold.explain.strength import tune_strength
from counterbold.priors.gaussian import GaussianPrior
from counterbold.priors.schedule import diffuse, sample
from counterbold.priors.training import PriorRecipe, PriorTraining, untrained_prior
from counterbold.runtime.checkpoints import Checkpoints
from counterbold.runtime.progress import quietly
from counterbold.runtime.trainer import Trainer, Training

START = 512  # ΔT
TIMES = (320, 384, 448, 512)  # within the second fraction, where most of the error lies
STEPS = sized(7500, 2)  # the paper's 100 epochs, on 600 scans
PHASE_STEPS = sized(200, 2)
RUNS = {"hcp": ("hcp/rest", None), "multitask": ("multitask", 1.5), "pain": ("pain", 2)}
SMALL_STUDY_STEPS = sized(3000, 2)  # 200 or more passes over their frames
TEST_WINDOWS = sized(96, 4)
TEST_SCANS = sized(100, 4)
TUNING_SCANS = sized(40, 2)
MULTIPLES = sized((1, 4, 16, 64, 256), (1,))


@dataclass
class Study:
    """Training, validation and test people, and a folder for their priors' checkpoints."""

    train: cb.Cohort
    test: cb.Cohort
    folder: Path

    def __post_init__(self):
        self.train, self.validation = self.train.set_aside_validation(0)

    def training(self, steps, **options):
        """Set up DreaMR's compact prior with these options, to be trained for so many steps."""
        method, _ = cb.explainer("dreamr", **options).start(self.train)
        method.preset = "compact"
        trainer = Trainer(Training(), Checkpoints(self.folder).of(steps, options))
        prior = untrained_prior(self.train, method.design_for(self.train), trainer.hardware)
        recipe = PriorRecipe(steps, 2e-3, PHASE_STEPS, 5e-4, anneal=True, patience=None)
        return PriorTraining(prior, recipe, self.train, self.validation, trainer)

    def test_windows(self, prior):
        """Cut the test scans into the prior's windows, in its units, and draw noise for them."""
        frames = len(prior.gaussian.variances)
        series = (prior.units.standardize_scan(scan) for scan in self.test if scan.frames >= frames)
        windows = torch.cat([cut_windows(x[None], frames) for x in series])
        generator = torch.Generator().manual_seed(0)
        clean = windows[torch.randperm(len(windows), generator=generator)[:TEST_WINDOWS]]
        return clean, torch.randn(clean.shape, generator=generator)


def denoising_error(denoise, clean, noise, times=TIMES):
    """Average the squared error in x₀ over the times."""
    errors = [(denoise(diffuse(clean, noise, t), t) - clean).square().mean() for t in times]
    return float(torch.stack(errors).mean())


def learning_row(study, steps, gaussian_start):
    """Train the second fraction's teacher. Its errors are given as shares of the Gaussian's."""
    training = study.training(steps, gaussian_start=gaussian_start)
    prior = training.prior
    denoise = prior.denoiser(training.teacher(1, START), 1)
    (history,) = prior.history
    clean, noise = study.test_windows(prior)
    gaussian_error = denoising_error(prior.gaussian.denoise, clean, noise)
    row = {"gaussian_start": gaussian_start, "steps": steps, "kept_step": history["best_step"]}
    row["test"] = denoising_error(denoise, clean, noise) / gaussian_error
    if gaussian_start:
        simpler = denoise.start  # without the transformer
    else:
        spatial_variances = prior.gaussian.variances.mean(0, keepdim=True)
        simpler = GaussianPrior(prior.gaussian.modes, spatial_variances).denoise  # of single frames
    row["simpler"] = denoising_error(simpler, clean, noise) / gaussian_error
    curve = [error / history["gaussian_error"] for error in history["errors"]]
    return row | {"validation_curve": " ".join(f"{share:.3f}" for share in curve)}


def learning_rows(abide, folder):
    """Yield a row for each study, with the Gaussian start and without."""
    studies = {"abide": (abide, STEPS)}
    for name, (path, tr) in RUNS.items():
        runs = cb.load(DATA / path, tr=tr)
        studies[name] = Study(*runs.split(HELD_OUT / 2), folder / name), SMALL_STUDY_STEPS
    for name, (study, steps) in studies.items():
        for gaussian_start in (False, True):
            yield {"study": name} | learning_row(study, steps, gaussian_start)


def ablated_priors(study):
    """Yield the published form, the same without fractions or distillation, and our default."""
    published = study.training(STEPS, gaussian_start=False)
    published.extend_to(START)
    yield "published form", published.prior
    yield "no distillation", replace(published.prior, students=published.prior.teachers)
    single = study.training(2 * STEPS, gaussian_start=False, fractions=1)  # the same total
    single.extend_to(START)
    yield "one fraction", single.prior
    default = study.training(STEPS, gaussian_start=True)
    default.extend_to(START)
    yield "Gaussian start", default.prior


def prior_figures(study, prior):
    """Measure the teachers' denoising, and how far four steps end from 128 of the teachers'."""

    def teachers(x, t):
        return prior.denoiser(prior.teachers[prior.design.fraction(t)], 1)(x, t)

    clean, noise = study.test_windows(prior)
    times = range(64, START + 1, 64)
    noisy = diffuse(clean, noise, START)[:16]
    fine = sample(teachers, noisy, START, 4)
    coarse = sample(prior.denoise, noisy, START, prior.design.step)
    gaussian_error = denoising_error(prior.gaussian.denoise, clean, noise, times)
    return {
        "error": denoising_error(teachers, clean, noise, times) / gaussian_error,
        "distance_to_fine": 100 * float((coarse - fine).square().mean()),
        "sample_variance": float(coarse.var() / clean[:16].var()),
    }


def guidance_rows(study, classifier, prior):
    """Yield the edits' figures at the tuned strength and its multiples, without retries."""
    explainer = cb.explainer("dreamr", max_steps=0, retries=0).fit(study.train, classifier)
    (fit,) = explainer.fits
    fit.method.prior = prior
    fit.method.units = prior.units
    editor = explainer.editor(fit.method, study.validation)
    tuned, _ = tune_strength(editor, study.validation, TUNING_SCANS)
    for multiple in MULTIPLES:
        fit.info.strength = multiple * tuned
        result = explainer.explain(study.test[:TEST_SCANS])
        figures = cohort_figures(cb.evaluate(result, judge=study.test[TEST_SCANS:]))
        names = ("flip_rate", "proximity", "fc_proximity", "transfer", "transfer_n")
        yield {"strength": fit.info.strength} | {name: figures.get(name) for name in names}


def show(rows):
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format), flush=True)


def main():
    require_data()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=("learning", "ablations"))
    options = parser.parse_args()
    with quietly():
        case = Case("age_group", 0, options.folder)
        shuffled = case.test.subset(sorted(case.test, key=lambda scan: scan.digest))
        abide = Study(case.train, shuffled, options.folder / "abide")
        if options.only != "ablations":
            show(learning_rows(abide, options.folder))
        if options.only != "learning":
            for name, prior in ablated_priors(abide):
                show([{"prior": name} | prior_figures(abide, prior)])
                show(guidance_rows(abide, case.classifier, prior))


if __name__ == "__main__":
    main()
