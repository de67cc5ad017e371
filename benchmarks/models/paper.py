"""The `paper` presets trained on real data within a budget, as needs a GPU.

    python -m benchmarks.models.paper dreamr|cag [MINUTES]

DreaMR explains the paper's BolT on the blocks of the multitask data, and CAG the compact CNN on the
HCP's seven tasks. MINUTES (3) is the method's budget; the classifier trains to its end.
Each prints its learning curves, at equal steps of training.
"""

import sys

import counterbold as cb
from benchmarks.cag import hcp
from benchmarks.support.cases import HELD_OUT, multitask
from benchmarks.support.timing import BRIEF, PAPER, Verdicts, require_data, timed
from counterbold.evaluation.metrics import accuracy_figures, cohort_figures
from counterbold.runtime.progress import quietly

FIGURES = ("balanced_accuracy", "flip_rate", "proximity", "sparsity", "fc_proximity", "transfer")


def print_time(name, work):
    """Call `work`, print its seconds, and return its result."""
    outcome, seconds = timed(work)
    print(f"{name}: {seconds:.1f} s", flush=True)
    return outcome


def print_curve(name, values):
    """Print a learning curve on one line."""
    print(f"  {name}:", *(f"{value:.3g}" for value in values))


def figures_of(result):
    """Print a result's main figures, and return them all."""
    table = cb.evaluate(result)
    figures = cohort_figures(table) | accuracy_figures(table)
    print(len(result), "explanations:", {name: figures.get(name) for name in FIGURES})
    return figures


def dreamr(minutes):
    """Train and run DreaMR on the multitask data, and return its figures."""
    train, test = multitask().split(HELD_OUT)
    classifier = print_time(
        "BolT", lambda: cb.train_classifier(train, "bolt", preset=PAPER, **BRIEF)
    )
    print(classifier.settings["steps"], "steps")
    explainer = cb.explainer("dreamr", preset=PAPER, minutes=minutes, **BRIEF)
    description = print_time("Fitting", lambda: explainer.fit(train, classifier)).describe()
    print(explainer.hardware.name, description["precision"], "strength", description["strength"])
    print("Flipped in validation:", {t["strength"]: t["flip_rate"] for t in description["trials"]})
    for stage in description["training"]:
        shown = (
            "fraction",
            "phase",
            "step",
            "steps",
            "first_error",
            "best_error",
            "gaussian_error",
        )
        print({name: stage[name] for name in shown if name in stage})
        print_curve("validation error", stage["errors"])
    return figures_of(print_time("Explaining", lambda: explainer.explain(test)))


def cag(minutes):
    """Train and run CAG on the HCP's maps, and return its figures."""
    train, test = hcp()
    classifier = print_time("CNN", lambda: cb.train_classifier(train, "cnn", **BRIEF))
    explainer = cb.explainer("cag", preset=PAPER, minutes=minutes, retries=0, **BRIEF)
    description = print_time("Fitting", lambda: explainer.fit(train, classifier)).describe()
    planned = description["updates"] * (description["critic_steps"] + 1)
    print(explainer.hardware.name, description["steps"], "of", planned, "steps")
    for term, curve in description["curves"].items():
        print_curve(term, curve)
    return figures_of(print_time("Explaining", lambda: explainer.explain(test, "all")))


def main():
    require_data()
    verdicts = Verdicts()
    study = {"dreamr": dreamr, "cag": cag}[sys.argv[1]]
    with quietly():
        figures = study(float(sys.argv[2]) if sys.argv[2:] else 3.0)
    verdicts.check("Flip rate", figures["flip_rate"], at_least=0.99)
    verdicts.exit()


if __name__ == "__main__":
    main()
