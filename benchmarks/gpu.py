"""DreaMR's `paper` preset on a GPU: agreement with the CPU, and the time for a 400 × 1,200 scan.

    python -m benchmarks.gpu [--device cuda] [--frames 1200] [--batch 16]

The weights are random, which changes no time. A time covers all of `explain`, from the array in
main memory to its scored counterfactual there. "Plain" is the same in float32, with
window-by-window attention and without graphs.
"""

import argparse
import tempfile
from unittest import mock

import numpy as np
import torch

import counterbold as cb
from benchmarks.speed import build
from benchmarks.support.timing import Verdicts, seconds
from counterbold.networks.attention import FusedWindowAttention
from counterbold.runtime import cuda_graphs as graphs
from counterbold.runtime.progress import quietly
from tests.support.literal.attention import literal_attention


def load_on(folder, device, precision):
    """Load the saved classifier and explainer for this device and precision."""
    classifier = cb.load_classifier(folder, device, precision)
    return cb.load_explainer(folder, classifier, device, precision)


def relative_error(explainer, scans, expected):
    """Return the edit's error over its length, after enough passes for graphs to be in use."""
    for _ in range(1 if explainer.hardware.device.type == "cpu" else graphs.USES_BEFORE):
        (explanation,) = explainer.explain(scans)
    return np.linalg.norm(explanation.difference - expected) / np.linalg.norm(expected)


def measure(folder, cohort, device, verdicts):
    """Check the device's results against the CPU's, and time them."""
    one = cohort[:1]
    fast, exact = load_on(folder, device, "auto"), load_on(folder, device, "float32")
    expected = load_on(folder, "cpu", "float32").explain(one)[0].difference
    verdicts.check("Error against the CPU, float32", relative_error(exact, one, expected), 1e-3)
    precision = fast.describe()["precision"]
    verdicts.check(f"The same, {precision}", relative_error(fast, one, expected), 0.05)

    alone = 1e3 * seconds(lambda: fast.explain(one))
    verdicts.check("One scan alone, ms", alone, 100)
    each = 1e3 * seconds(lambda: fast.explain(cohort), 3) / len(cohort)
    verdicts.check(f"A scan in a batch of {len(cohort)}, ms", each, 20)
    with mock.patch.object(graphs, "MOST_FRAMES", 0):
        eager, plain = load_on(folder, device, "auto"), load_on(folder, device, "float32")
        print(f"One scan without graphs: {1e3 * seconds(lambda: eager.explain(one), 3):.0f} ms")
        with mock.patch.object(FusedWindowAttention, "forward", literal_attention):
            slow = 1e3 * seconds(lambda: plain.explain(one), 2)
    verdicts.check("Plain ÷ ours, alone", slow / alone, at_least=5, note=f"plain: {slow:.0f} ms")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--frames", type=int, default=1200)
    parser.add_argument("--batch", type=int, default=16)
    arguments = parser.parse_args()
    verdicts = Verdicts()
    if arguments.device == "cuda":
        if not torch.cuda.is_available():
            parser.exit(0, "Skipped: there is no GPU; --device cpu tries the script itself.\n")
        print(torch.cuda.get_device_name())
    cohort, explainer = build(arguments.frames, 600, {"device": "cpu"}, max(4, arguments.batch))
    for student in explainer.fits[0].method.prior.students:  # untrained, it would return zero
        torch.nn.init.normal_(student.head.weight, std=0.01)
    with tempfile.TemporaryDirectory() as folder, quietly():
        explainer.save(folder)
        explainer.classifier.save(folder)
        measure(folder, cohort[: arguments.batch], arguments.device, verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
