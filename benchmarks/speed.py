"""DreaMR at the paper's size (400 regions), against the released code and a plain version.

    python -m benchmarks.speed [--device cuda] [--precision float32]

To time an x86 CPU as if it had only AVX2, give `--precision int8`, and set ONEDNN_MAX_CPU_ISA=AVX2,
MKL_ENABLE_INSTRUCTIONS=AVX2 and ATEN_CPU_CAPABILITY=avx2.

A unit is one float32 product of two 2048 × 2048 matrices on the CPU, timed beside each row.
"Released" is the published code's time in units, as measured on another two-core machine.
"Plain" is timed here: our networks with window-by-window attention, in float32.
"""

import argparse
import math
import multiprocessing
import resource
from functools import partial
from unittest import mock

import numpy as np
import torch

import counterbold as cb
from benchmarks.support.timing import PAPER, TINY, Verdicts, gigabytes, seconds, sized, timed
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import log_probability
from counterbold.networks.attention import FusedWindowAttention
from counterbold.runtime.trainer import Stage, Trainer
from tests.support.literal.attention import literal_attention

# For one counterfactual, in the published code.
RELEASED_CALLS = 13
RELEASED_GRADIENTS = 4
RELEASED_UNITS = 94  # at 600 frames, without scoring
PRODUCTS = ("mm", "mm_", "linear_pointwise")  # how the names of those operators end


def build(frames, window, machine, scans=8):
    """Return a cohort of noise and an untrained DreaMR for it, at the paper's size."""
    arrays = np.random.default_rng(0).standard_normal((scans, frames, sized(400, 8)))
    cohort = cb.Cohort.from_arrays(arrays, labels=[i % 2 for i in range(scans)])
    options = {"preset": PAPER, "max_steps": 0, **machine}
    classifier = cb.train_classifier(cohort, "bolt", **options)
    return cohort, cb.explainer("dreamr", window=window, retries=0, **options).fit(
        cohort, classifier
    )


def batch_of(cohort, explainer, size):
    """Return the first scans (size, frames, regions) on the device, and a target for each."""
    x = torch.tensor(np.stack([scan.array for scan in cohort[:size]])).to(explainer.hardware.device)
    return x, torch.zeros(size, dtype=torch.long, device=x.device)


def edit(cohort, explainer, size):
    """Return a function that edits a batch once, without retries or scoring."""
    x, target = batch_of(cohort, explainer, size)
    method, generators = explainer.fits[0].method, [torch.Generator()] * size
    space = EditSpace.of(cohort[:size], method.classifier, method.units, True, device=x.device)
    return torch.no_grad()(lambda: method.edit(space, target, 32.0, generators))


def unit():
    """Return the seconds of one unit: a product of two 2048 × 2048 matrices."""
    square = torch.randn(sized((2048, 2048), (64, 64)))
    return seconds(lambda: square @ square)


def share_of_products(work):
    """Return the share of the time of `work` that the CPU spends in matrix products."""
    with torch.profiler.profile() as profile:
        _, took = timed(work)
    events = [event for event in profile.key_averages() if event.key.endswith(PRODUCTS)]
    return sum(event.self_cpu_time_total for event in events) / 1e6 / took


def training_step(explainer, x):
    """Return a function that takes one training step of the denoiser on x."""
    prior = explainer.fits[0].method.prior
    network = prior.teachers[0].requires_grad_()
    denoise = prior.denoiser(network, 1)
    t = torch.arange(1, 9)
    stage = Stage("", network, 800, lambda: (denoise(x, t) - x).abs().mean(), 1, lambda _: 2e-4)
    trainer = Trainer(explainer.training)
    optimizer = stage.optimizer(network.parameters())
    return lambda: trainer.step(stage, optimizer, 0, 1)


def plain_times(cohort, explainer):
    """Return the plain version's seconds for a denoiser call and for a gradient of one scan."""
    prior = explainer.fits[0].method.prior
    x, target = batch_of(cohort, explainer, 1)
    denoise = prior.denoiser(prior.students[0], 128)
    classifier = cb.Classifier(explainer.classifier.model, explainer.classifier.classes)
    with mock.patch.object(FusedWindowAttention, "forward", literal_attention):
        return seconds(lambda: denoise(x, 256), 2), seconds(
            lambda: classifier.gradient_of(partial(log_probability, target=target), x), 2
        )


def explain_alone(frames, window, machine):
    """Return the units of one whole `explain`, and this process's peak memory in GB."""
    cohort, explainer = build(frames, window, machine, scans=4)
    units = seconds(lambda: explainer.explain(cohort[:1]), 2) / unit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return units, gigabytes(peak)


def in_new_process(work, *arguments):
    """Call `work` in a fresh process, whose peak memory is its own."""
    if TINY:
        return work(*arguments)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto")
    machine = vars(parser.parse_args())
    verdicts = Verdicts()
    check_scaling(verdicts, machine)  # first, since a child starts with its parent's peak memory
    check_speed(verdicts, machine)
    verdicts.exit()


def check_scaling(verdicts, machine):
    """Check how time and memory grow with a scan's frames and its windows."""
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


def check_speed(verdicts, machine):
    """Time the parts of DreaMR, in units."""
    long, short = build(600, 600, machine), build(128, 128, machine)
    precision = long[1].describe()["precision"]
    allowance = 1 if precision == "bfloat16" else 2
    print(f"\nDenoiser in {precision}; one unit is {1e3 * unit():.0f} ms")
    x, target = batch_of(*long, 1)
    prior = long[1].fits[0].method.prior
    plain = {600: plain_times(*long), 128: plain_times(*short)}
    summed = {n: RELEASED_CALLS * d + RELEASED_GRADIENTS * g for n, (d, g) in plain.items()}

    def row(name, work, scans, released, goal, plain_seconds=None):
        unit_before = unit()
        took = seconds(work) / scans
        units = took / ((unit_before + unit()) / 2)
        note = f"{1e3 * took:.0f} ms; released ÷ ours {released / units:.1f}"
        if plain_seconds:
            note += f"; plain ÷ ours {plain_seconds / took:.1f}"
        verdicts.check(f"{name} (units)", units, goal, note=note)

    denoise = partial(prior.denoise, x, 256)
    row("Denoiser, 600 frames", denoise, 1, 3.1, allowance * 0.6, plain[600][0])
    gradient = partial(long[1].classifier.gradient_of, partial(log_probability, target=target), x)
    row("Gradient, 600 frames", gradient, 1, 13.3, allowance * 2.2, plain[600][1])
    batch = edit(*short, 8)
    row("Counterfactual, 128 frames, batch of 8", batch, 8, 18, allowance * 1.8, summed[128])
    goal = RELEASED_UNITS / (15 if precision == "bfloat16" else 10)
    row("Counterfactual, 600 frames", edit(*long, 1), 1, RELEASED_UNITS, goal, summed[600])
    explain = partial(long[1].explain, long[0][:1])
    row("The same with scoring", explain, 1, RELEASED_UNITS, goal)
    print(f"Share of matrix products in that: {share_of_products(explain):.0%}")
    step = training_step(short[1], batch_of(*short, 8)[0])
    row("Training step, 8 × 128 frames", step, 1, 16, allowance * 4)


if __name__ == "__main__":
    main()
