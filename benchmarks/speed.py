"""DreaMR at the paper's size (400 regions), against the released code and a plain version.

    python -m benchmarks.speed [--device cuda] [--precision float32]

A unit is one float32 product of two 2048 × 2048 matrices on the CPU, timed beside each row.
"Released" is the published code's time in units, as measured on another two-core machine.
"Plain" is timed here: our networks with window-by-window attention, in float32.
"""

import argparse
import math
import multiprocessing
import resource
import sys
from functools import partial
from unittest import mock

import numpy as np
import torch

import counterbold as cb
from benchmarks.support.timing import PAPER, TINY, Verdicts, seconds, sized
from counterbold.methods.scene import log_probability
from counterbold.networks.attention import FusedWindowAttention
from counterbold.runtime.trainer import Stage, Trainer
from tests.support.literal import literal_attention

RELEASED_CALLS, RELEASED_GRADIENTS = 13, 4


def build(frames, window, machine, scans=8):
    arrays = np.random.default_rng(0).standard_normal((scans, frames, sized(400, 8)))
    cohort = cb.Cohort.from_arrays(arrays, labels=[i % 2 for i in range(scans)])
    options = {"preset": PAPER, "max_steps": 0, **machine}
    classifier = cb.train_classifier(cohort, "bolt", **options)
    return cohort, cb.explainer("dreamr", window=window, retries=0, **options).fit(
        cohort, classifier
    )


def batch_of(cohort, explainer, size):
    x = torch.tensor(np.stack([scan.array for scan in cohort[:size]])).to(explainer.hardware.device)
    return x, torch.zeros(size, dtype=torch.long, device=x.device)


def edit(cohort, explainer, size):
    x, target = batch_of(cohort, explainer, size)
    free, generators = torch.ones_like(x, dtype=torch.bool), [torch.Generator()] * size
    return torch.no_grad()(lambda: explainer.fits[0].method.edit(x, target, 32.0, free, generators))


def unit():
    square = torch.randn(sized((2048, 2048), (64, 64)))
    return seconds(lambda: square @ square)


def training_step(explainer, x):
    prior = explainer.fits[0].method.prior
    network = prior.teachers[0].requires_grad_()
    denoise, t = prior.denoiser(network, 1), torch.arange(1, 9)
    stage = Stage("", network, 800, lambda: (denoise(x, t) - x).abs().mean(), 1, lambda _: 2e-4)
    trainer = Trainer(explainer.training)
    optimizer = stage.optimizer(network.parameters())
    return lambda: trainer.step(stage, optimizer, 0, 1)


def plain_times(cohort, explainer):
    """Seconds per denoiser call and per gradient, for one scan."""
    prior, (x, target) = explainer.fits[0].method.prior, batch_of(cohort, explainer, 1)
    denoise = prior.denoiser(prior.students[0], 128)
    classifier = cb.Classifier(explainer.classifier.model, explainer.classifier.classes)
    with mock.patch.object(FusedWindowAttention, "forward", literal_attention):
        return seconds(lambda: denoise(x, 256), 2), seconds(
            lambda: classifier.gradient_of(partial(log_probability, target=target), x), 2
        )


def explain_alone(frames, window, machine):
    """In a fresh process: units for one whole `explain`, and the peak memory in GB."""
    cohort, explainer = build(frames, window, machine, scans=4)
    units = seconds(lambda: explainer.explain(cohort[:1]), 2) / unit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return units, peak / (1e9 if sys.platform == "darwin" else 1e6)


def in_new_process(work, *arguments):
    if TINY:
        return work(*arguments)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto")
    machine, verdicts = vars(parser.parse_args()), Verdicts()

    # First, because a child process starts with its parent's peak memory.
    cases = [(600, 600), (1200, 600), (3000, 600), (6000, 600), (6000, 6000)]
    whole = {case: in_new_process(explain_alone, *case, machine) for case in cases}
    for (frames, window), (units, peak) in whole.items():
        note = f"whole explain: {units:.1f} units"
        limit = 2 if window == 600 else math.inf  # the paper's windows hold 600 frames
        verdicts.check(f"Memory, {frames} frames, window {window} (GB)", peak, limit, note=note)
    base = whole[600, 600][0]
    verdicts.check(
        "Time per frame, 6000 ÷ 600 frames, one window", whole[6000, 6000][0] / 10 / base, 1.25
    )
    verdicts.check("Time per window, 19 ÷ 1 windows", whole[6000, 600][0] / 19 / base, 1.25)

    long, short = build(600, 600, machine), build(128, 128, machine)
    precision = long[1].describe()["precision"]
    allowance = 1 if precision == "bfloat16" else 2
    print(f"\nDenoiser in {precision}; targets × {allowance}; one unit is {1e3 * unit():.0f} ms")
    (x, target), prior = batch_of(*long, 1), long[1].fits[0].method.prior
    plain = {600: plain_times(*long), 128: plain_times(*short)}
    summed = {n: RELEASED_CALLS * d + RELEASED_GRADIENTS * g for n, (d, g) in plain.items()}

    def row(name, work, scans, released, goal, plain_seconds=None):
        before, took = unit(), seconds(work) / scans
        units = took / ((before + unit()) / 2)
        note = f"{1e3 * took:.0f} ms; released ÷ ours {released / units:.1f}"
        note += f"; plain ÷ ours {plain_seconds / took:.1f}" if plain_seconds else ""
        verdicts.check(f"{name} (units)", units, allowance * goal, note=note)

    row("Denoiser, 600 frames", lambda: prior.denoise(x, 256), 1, 3.1, 0.6, plain[600][0])
    gradient = partial(long[1].classifier.gradient_of, partial(log_probability, target=target), x)
    row("Gradient, 600 frames", gradient, 1, 13.3, 2.2, plain[600][1])
    row("Counterfactual, 128 frames, batch of 8", edit(*short, 8), 8, 18, 1.8, summed[128])
    row("Counterfactual, 600 frames", edit(*long, 1), 1, 94, 9.4, summed[600])
    row("Training step, 8 × 128 frames", training_step(short[1], batch_of(*short, 8)[0]), 1, 16, 4)
    verdicts.exit()


if __name__ == "__main__":
    main()
