"""A GPU's agreement with the CPU, and its times: for DreaMR, the default method and training.

    python -m benchmarks.gpu [--device cuda] [--frames 1200] [--batch 16]

It needs no data and no network. Scans have 400 regions. A time covers all of `explain`, from the
array in main memory to its scored counterfactual there.

DreaMR has the `paper` preset with random weights, which changes no time. "Plain" is the same in
float32, with window-by-window attention and without graphs. `anchored` explains the exact model of
a simulation of each kind, and a BolT that is trained here.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import counterbold as cb
from benchmarks.speed import build
from benchmarks.support.timing import Verdicts, seconds, sized, timed
from counterbold.data.kinds import KINDS
from counterbold.networks.attention import FusedWindowAttention
from counterbold.runtime import cuda_graphs as graphs
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import quietly
from tests.support.literal.attention import literal_attention


def load_on(folder, device, precision):
    """Load the saved classifier and explainer for this device and precision."""
    classifier = cb.load_classifier(folder, device, precision)
    return cb.load_explainer(folder, classifier, device, precision)


def relative_error(result, expected):
    """Return the error of the edits over their length."""
    edits, reference = (np.array([e.difference for e in each]) for each in (result, expected))
    return np.linalg.norm(edits - reference) / np.linalg.norm(reference)


def explain_with_graphs(explainer, scans):
    """Explain the scans after enough passes for graphs to be in use."""
    for _ in range(graphs.USES_BEFORE if explainer.hardware.device.type == "cuda" else 1):
        result = explainer.explain(scans)
    return result


def check_dreamr(folder, device, frames, batch, verdicts):
    """Check DreaMR's edits against the CPU's, and time them."""
    print("\nDreaMR")
    cohort, explainer = build(frames, 600, {"device": "cpu"}, max(4, batch))
    for student in explainer.fits[0].method.prior.students:  # untrained, it would return zero
        torch.nn.init.normal_(student.head.weight, std=0.01)
    explainer.save(folder)
    explainer.classifier.save(folder)
    one = cohort[:1]
    fast, exact = load_on(folder, device, "auto"), load_on(folder, device, "float32")
    expected = load_on(folder, "cpu", "float32").explain(one)
    for explainer, limit in ((exact, 1e-3), (fast, 0.05)):
        error = relative_error(explain_with_graphs(explainer, one), expected)
        verdicts.check(f"Error against the CPU, {explainer.describe()['precision']}", error, limit)

    alone = 1e3 * seconds(lambda: fast.explain(one))
    verdicts.check("One scan alone, ms", alone, 100)
    each = 1e3 * seconds(lambda: fast.explain(cohort[:batch]), 3) / batch
    verdicts.check(f"A scan in a batch of {batch}, ms", each, 20)
    with mock.patch.object(graphs, "MOST_FRAMES", 0):
        eager, plain = load_on(folder, device, "auto"), load_on(folder, device, "float32")
        print(f"One scan without graphs: {1e3 * seconds(lambda: eager.explain(one), 3):.0f} ms")
        with mock.patch.object(FusedWindowAttention, "forward", literal_attention):
            slow = 1e3 * seconds(lambda: plain.explain(one), 2)
    verdicts.check("Plain ÷ ours, alone", slow / alone, at_least=5, note=f"plain: {slow:.0f} ms")


def check_anchored(name, explainer, on_cpu, test, verdicts):
    """Check the default method's edits against the CPU's, and time both once they are warm."""
    for each in (explainer, on_cpu):
        each.explain(test[:1])
    result, device_seconds = timed(partial(explainer.explain, test))
    expected, cpu_seconds = timed(partial(on_cpu.explain, test))
    n_differing = sum(a.status != b.status for a, b in zip(result, expected, strict=True))
    milliseconds = 1e3 / len(test)
    note = f"{device_seconds * milliseconds:.0f} ms a scan; CPU: {cpu_seconds * milliseconds:.0f}"
    error = relative_error(result, expected)
    verdicts.check(f"Error against the CPU, {name}", error, 0.02, note=note)
    verdicts.check("Statuses that differ", n_differing, 0)


def check_exact_model(folder, device, kind, frames, batch, verdicts):
    """Explain a model of three causes, of which each case has one."""
    size = {"people": sized(100, 40), "regions": sized(400, 12), "frames": frames}
    cohort, truth = cb.simulate("one_of_three", kind=kind, **size)
    train, test = cohort.split(0.2)
    model = truth.classifier()
    explainer, took = timed(partial(cb.explainer(device=device).fit, train, model))
    print(f"\nanchored, {kind}: fitted in {took:.1f} s")
    explainer.save(folder, with_test=False)
    check_anchored(kind, explainer, cb.load_explainer(folder, model, "cpu"), test[:batch], verdicts)


def check_trained_network(folder, device, verdicts):
    """Train a compact BolT on the device, and explain it there."""
    cohort, _ = cb.simulate(people=sized(200, 20), regions=sized(100, 8), frames=sized(128, 32))
    train, test = cohort.split(0.2)
    options = {"preset": "compact", "device": device, "precision": "float32"}
    steps = sized(300, 2)
    model, took = timed(partial(cb.train_classifier, train, "bolt", max_steps=steps, **options))
    print(f"\nBolT, {len(train.regions)} regions: up to {steps} steps of training in {took:.1f} s")
    explainer, took = timed(partial(cb.explainer(**options).fit, train, model))
    print(f"anchored: fitted in {took:.1f} s")
    model.save(folder)
    explainer.save(folder, with_test=False)
    on_cpu = load_on(folder, "cpu", "float32")
    check_anchored("BolT", explainer, on_cpu, test[: sized(4, 1)], verdicts)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="auto")
    parser.add_argument("--frames", type=int, default=1200)
    parser.add_argument("--batch", type=int, default=16)
    arguments = parser.parse_args()
    device, frames, batch = arguments.device, arguments.frames, arguments.batch
    hardware = Hardware.choose(device)
    if device == "auto" and hardware.device.type == "cpu":
        parser.exit(0, "Skipped: there is no GPU; --device cpu tries the script itself.\n")
    started = time.perf_counter()
    verdicts = Verdicts()
    print(f"On {hardware.device}: {hardware.name}")
    with tempfile.TemporaryDirectory() as scratch, quietly():
        folder = Path(scratch)
        check_dreamr(folder / "dreamr", device, frames, batch, verdicts)
        for kind in KINDS:
            check_exact_model(folder / kind, device, kind, frames, batch, verdicts)
        check_trained_network(folder / "bolt", device, verdicts)
    print()
    verdicts.check("All of this, minutes", (time.perf_counter() - started) / 60, 10)
    verdicts.exit()


if __name__ == "__main__":
    main()
