"""The `paper` presets trained on real data within a budget, as needs a GPU.

    python -m benchmarks.models.paper dreamr|cag [MINUTES]

DreaMR explains the paper's BolT on the blocks of the multitask data, and CAG the compact CNN on the
HCP's seven tasks. MINUTES (3) is the method's budget; the classifier trains to its end.
"""

import sys
import time

import counterbold as cb
from benchmarks.cag import hcp
from benchmarks.support.cases import HELD_OUT, multitask
from benchmarks.support.timing import BRIEF, PAPER, Verdicts, require_data
from counterbold.evaluation.metrics import accuracy_figures, cohort_figures
from counterbold.runtime.progress import quietly

FIGURES = ("balanced_accuracy", "flip_rate", "proximity", "sparsity", "fc_proximity", "transfer")


def timed(name, work):
    started = time.perf_counter()
    outcome = work()
    print(f"{name}: {time.perf_counter() - started:.1f} s", flush=True)
    return outcome


def figures_of(result):
    table = cb.evaluate(result)
    figures = cohort_figures(table) | accuracy_figures(table)
    print(len(result), "explanations:", {name: figures.get(name) for name in FIGURES})
    return figures


def dreamr(minutes):
    train, test = multitask().split(HELD_OUT)
    classifier = timed("BolT", lambda: cb.train_classifier(train, "bolt", preset=PAPER, **BRIEF))
    print(classifier.settings["steps"], "steps")
    explainer = cb.explainer("dreamr", preset=PAPER, minutes=minutes, **BRIEF)
    described = timed("Fitting", lambda: explainer.fit(train, classifier)).describe()
    print(explainer.hardware.name, described["precision"], "strength", described["strength"])
    for stage in described["training"]:
        shown = ("fraction", "phase", "step", "first_error", "best_error", "gaussian_error")
        print({name: stage[name] for name in shown if name in stage})
    return figures_of(timed("Explaining", lambda: explainer.explain(test)))


def cag(minutes):
    train, test = hcp()
    classifier = timed("CNN", lambda: cb.train_classifier(train, "cnn", **BRIEF))
    explainer = cb.explainer("cag", preset=PAPER, minutes=minutes, retries=0, **BRIEF)
    described = timed("Fitting", lambda: explainer.fit(train, classifier)).describe()
    planned = described["updates"] * (described["critic_steps"] + 1)
    print(explainer.hardware.name, described["steps"], "of", planned, "steps")
    return figures_of(timed("Explaining", lambda: explainer.explain(test, "all")))


def main():
    require_data()
    verdicts, study = Verdicts(), {"dreamr": dreamr, "cag": cag}[sys.argv[1]]
    with quietly():
        figures = study(float(sys.argv[2]) if sys.argv[2:] else 3.0)
    verdicts.check("Flip rate", figures["flip_rate"], at_least=0.99)
    verdicts.exit()


if __name__ == "__main__":
    main()
