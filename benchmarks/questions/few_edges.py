"""Two published models of few edges, explained as black boxes.

    python -m benchmarks.questions.few_edges [SEED ...]

The first is a linear rule on 101 binary graphs (Lanciano et al. 2020), which gives only its
decisions. Every graph that it is given counts as a call: in probing, fitting, searching and
confirming. The second is the RPN signature (Spisak et al. 2020), a regressor that reads 21 of 7,503
partial correlations, as a NumPy function.
"""

import sys

import numpy as np
import pandas as pd

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, require_data, sized
from tests.support.models import Counted, fewest_flips

RPN_INTERCEPT = 0.15535510490209553


def check_graphs(verdicts, seed):
    people, rule = (np.load(DATA / "graphs" / name) for name in ("autism.npz", "rule.npz"))
    graphs, bias = people["graphs"], rule["bias"]
    upper = np.triu_indices(graphs.shape[1], 1)
    weights = rule["weight"][upper]
    model = Counted(lambda x: (bias + x[:, *upper] @ weights > 0).astype(int))
    cohort = cb.Cohort.from_arrays(
        graphs, people["diagnosis"], people["participant"], kind="matrix"
    )
    explainer = cb.explainer(seed=seed).fit(cohort, cb.Classifier(model, ["td", "asd"]))
    calls_in_fit = model.calls
    result = explainer.explain(cohort, fewest_connections=True)

    flipped = np.mean([explanation.status == "flipped" for explanation in result])
    edges = np.mean([np.count_nonzero(explanation.difference[upper]) for explanation in result])
    optimum = np.mean([fewest_flips(graph[upper].astype(float), weights, bias) for graph in graphs])
    verdicts.check(f"Graphs, seed {seed}: share flipped", flipped, at_least=1)
    verdicts.check("  Edges a graph", edges, at_most=8.6, note=f"the optimum is {optimum:.2f}")
    note = f"{calls_in_fit / len(graphs):.0f} of them in the fit"
    verdicts.check("  Calls a graph", model.calls / len(graphs), at_most=170, note=note)


def is_valid(partial_correlations):
    """Whether a vector of the lower triangle comes from a positive definite precision matrix."""
    regions = round((1 + (1 + 8 * len(partial_correlations)) ** 0.5) / 2)
    precision = np.eye(regions)
    precision[np.tril_indices(regions, -1)] = -partial_correlations
    return np.linalg.eigvalsh(precision, UPLO="L")[0] > 0


def check_rpn(verdicts, seed):
    vectors = np.load(DATA / "rpn/edges.npy")
    table = pd.read_csv(DATA / "rpn/model.tsv", sep="\t")
    weights = np.zeros(vectors.shape[1])
    weights[table.edge] = table.weight
    model = Counted(lambda x: RPN_INTERCEPT + x @ weights)
    half_sd = (vectors @ weights).std() / 2
    cohort = cb.Cohort.from_arrays(vectors, None, range(len(vectors)), kind="matrix")
    explainer = cb.explainer(seed=seed).fit(cohort, cb.Regressor(model))
    print(f"RPN, seed {seed}: {model.calls} calls in the fit")
    for change in (half_sd, -half_sd):
        # Where the shortest move on the model's edges is valid, validity allows 100%.
        allowed = np.mean([is_valid(x + change * weights / (weights @ weights)) for x in vectors])
        result = explainer.explain(cohort, change=change)
        flipped = np.mean([explanation.status == "flipped" for explanation in result])
        valid = np.mean([is_valid(explanation.counterfactual) for explanation in result])
        sizes = np.abs([explanation.difference for explanation in result])
        verdicts.check(f"  Change {change:+.2f}: share landed", flipped, at_least=0.99)
        verdicts.check("    Share valid", valid, at_least=1)
        for name, amounts in (("squared", sizes**2), ("absolute", sizes)):
            share = np.mean(amounts[:, table.edge].sum(1) / amounts.sum(1).clip(1e-30))
            note = f"validity allows 1 in {allowed:.0%} of the people"
            verdicts.check(f"    Share of the {name} change on its edges", share, None, 0.9, note)


def main():
    require_data()
    verdicts = Verdicts()
    for seed in [int(word) for word in sys.argv[1:]] or sized([100, 101, 102], [0]):
        check_graphs(verdicts, seed)
        check_rpn(verdicts, seed)
    verdicts.exit()


if __name__ == "__main__":
    main()
