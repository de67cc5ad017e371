"""Published networks of connectivity, unmodified: on planted data, and BNT on ABIDE's diagnosis.

    python -m benchmarks.models.networks FOLDER [SEED or "abide"]...

The trained networks are kept in FOLDER. By default it runs seeds 0, 1 and 2, and then ABIDE.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import counterbold as cb
from benchmarks.support.cases import HELD_OUT, abide
from benchmarks.support.timing import BRIEF, Verdicts, require_data, sized, timed
from counterbold.evaluation.metrics import cohort_figures
from counterbold.runtime.progress import quietly
from tests.support.published import RECIPES, Recipe, as_matrices, planted

SHAPE = sized(
    {"people": 400, "regions": 40, "frames": 128, "planted": 6},
    {"people": 24, "regions": 8, "frames": 32, "planted": 5, "size": 3.0},
)
EPOCHS, ABIDE_EPOCHS = 20, sized(12, 1)  # an untrained random network is slow to explain
METHOD_OPTIONS = {"anchored": {}, "dreamr": BRIEF | sized({}, {"strength": 1e3, "retries": 0})}


@dataclass
class Trained:
    """A trained network, which can be asked directly or explained."""

    recipe: Recipe
    network: torch.nn.Module
    classes: list[str]

    @classmethod
    def on(cls, train, recipe, file, epochs, seed):
        """Load the network from a file, training it first if there is none."""
        if not file.exists():
            torch.save(recipe.train(train, epochs, seed).state_dict(), file)
        network = recipe.build(len(train.regions)).eval()
        network.load_state_dict(torch.load(file, weights_only=True))
        return cls(recipe, network, train.classes)

    def agreement(self, arrays, scans, labels):
        """The share of the arrays to which the network itself gives these labels."""
        logits = self.recipe.answers(self.network, arrays, [scan.info for scan in scans])
        return np.mean(np.array(self.classes)[logits.argmax(1)] == np.array(labels))

    def accuracy(self, test):
        return self.agreement([scan.array for scan in test], test, test.labels)

    def flip_rate(self, result, test, as_input=np.asarray):
        arrays = [as_input(explanation.counterfactual) for explanation in result]
        return self.agreement(arrays, test, [explanation.target for explanation in result])

    def explain(self, train, test, method="anchored", **options):
        """Return the result, and the seconds that fitting and explaining took."""
        classifier = cb.Classifier(self.network, self.classes, **self.recipe.options, **options)
        explainer = cb.explainer(method, **METHOD_OPTIONS[method])
        return timed(lambda: explainer.fit(train, classifier).explain(test))


def distances(result):
    """Describe a result's proximity and transfer."""
    figures = cohort_figures(cb.evaluate(result))
    return ", ".join(f"{name} {figures[name] or 0:.2f}" for name in ("proximity", "transfer"))


def check_result(verdicts, name, result, flip_rate, seconds, regions):
    """Check the significant regions against the planted ones, and the default method's flips."""
    note = f"{distances(result)}, {seconds:.0f} s"
    if result.explainer.name == "anchored":
        verdicts.check(f"{name}: flipped", flip_rate, at_least=0.95, note=note)
    else:
        print(f"{name}: flipped {flip_rate:.3f}, {note}")
    if any(explanation.status == "flipped" for explanation in result):
        significant = set(cb.summarize(result).regions.query("significant").region)
    else:
        significant = set()
    verdicts.check(f"{name}: planted", len(significant & regions), at_least=len(regions))
    verdicts.check(f"{name}: false regions", len(significant - regions), at_most=0)


def check_planted(verdicts, folder, seed):
    """Explain each network on its own kind of scan, and BNT on the series too."""
    cohort, truth = planted(seed, **SHAPE)
    regions = {cohort.regions[i] for i in truth.regions}
    series = cohort.split(HELD_OUT)
    matrices = as_matrices(cohort).split(HELD_OUT)
    models = {}
    for name, recipe in RECIPES.items():
        train, test = series if recipe.takes_series else matrices
        model = models[name] = Trained.on(train, recipe, folder / f"{name}-{seed}.pt", EPOCHS, seed)
        title = f"Seed {seed}, {name}"
        verdicts.check(f"{title}: accuracy", model.accuracy(test), at_least=0.85)
        result, seconds = model.explain(train, test)
        check_result(verdicts, title, result, model.flip_rate(result, test), seconds, regions)
    for method in METHOD_OPTIONS:
        result, seconds = models["BNT"].explain(*series, method, input="correlation")
        flip_rate = models["BNT"].flip_rate(result, series[1], correlation_of)
        title = f"Seed {seed}, BNT on series, {method}"
        check_result(verdicts, title, result, flip_rate, seconds, regions)


def correlation_of(series):
    return np.corrcoef(series.T).astype(np.float32)


def check_abide(verdicts, folder):
    """Explain BNT on the correlation matrices of ABIDE's 200 regions."""
    require_data()
    train, test = as_matrices(abide("diagnosis")).split(HELD_OUT)
    model = Trained.on(train, RECIPES["BNT"], folder / "abide.pt", ABIDE_EPOCHS, 0)
    result, seconds = model.explain(train, test)
    note = f"accuracy {model.accuracy(test):.2f}, {distances(result)}, {seconds:.0f} s"
    verdicts.check("ABIDE, BNT: flipped", model.flip_rate(result, test), at_least=0.95, note=note)
    summary = cb.summarize(result)
    n_regions = summary.regions.query("significant").region.nunique()
    print(f"Significant: {n_regions} regions, {summary.connections.significant.sum()} connections")


def main():
    verdicts = Verdicts()
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with quietly():
        for study in sys.argv[2:] or ["0", "1", "2", "abide"]:
            if study == "abide":
                check_abide(verdicts, folder)
            else:
                check_planted(verdicts, folder, int(study))
    verdicts.exit()


if __name__ == "__main__":
    main()
