"""Measure which edges of a binary graph a model responds to, by querying it.

An edge cannot be nudged, so the model is asked about crosses of two real graphs that it scores
differently. Each edge comes from one of the two at random, and its slope is its covariance with the
model's answer.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.features.connectivity import from_edges
from counterbold.methods.space import EditSpace, Score
from counterbold.runtime.progress import progress

CHECKS = 9  # at most, of whether the slopes have settled
PAIRS = 16  # of graphs, before each check
STEPS = 4  # for each pair, towards the share of the two graphs at which the decision changes
CROSSES = 8  # in each step
MUTATION = 0.01  # the chance that an edge differs from both graphs
SETTLED = 0.05  # the slopes' posterior variance, as a share of their square
EM_STEPS = 20
PRIOR_EDGES = 5  # of the average region, which are added to each region's own


def slopes_of_edges(
    graphs: Sequence[EditSpace], score: Score, generator: torch.Generator
) -> Tensor:
    """Estimate a score's slope in each edge, up to a factor. Each space holds one graph."""
    kind = graphs[0].kind
    assert isinstance(kind, Matrix)
    scores = torch.cat([score(graph.model.logits(graph.x)) for graph in graphs]).nan_to_num(0, 0, 0)
    lower, higher = _halves(scores)
    boundary = float(scores[lower].max() + scores[higher].min()) / 2

    def draw(rows: Tensor) -> EditSpace:
        return graphs[int(rows[torch.randint(len(rows), (), generator=generator)])]

    moment, spread = torch.zeros(2, kind.n_edges)
    noise = 0.0
    with progress("Querying the model", CHECKS) as advance:
        for _ in range(CHECKS):
            for _ in range(PAIRS):
                edges, responses = _cross(draw(lower), draw(higher), score, boundary, generator)
                moment += responses @ edges
                spread += edges.square().sum(0)
                noise += float(responses.square() @ edges.square().sum(1))
            advance(1)
            slopes, variances = _posterior(moment, spread, noise, kind.regions)
            if variances.sum() < SETTLED * slopes.square().sum():
                break
    return slopes


def _halves(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Divide the positions where the scores change sign or, if they never do, at their median."""
    order = scores.argsort(stable=True)
    n_low = int((scores <= 0).sum())
    if n_low in (0, len(scores)):
        n_low = len(scores) // 2
    return order[:n_low], order[n_low:]


def _cross(
    low: EditSpace, high: EditSpace, score: Score, boundary: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Ask about crosses of two graphs. Return their edges and scores, less each step's means."""
    kind = low.kind
    low_edges, high_edges = kind.encode(torch.cat([low.x, high.x]))
    share = 0.5  # of the higher graph
    all_edges, all_scores = [], []
    for step in range(STEPS):
        chances = low_edges.lerp(high_edges, share).clamp(MUTATION, 1 - MUTATION)
        edges = torch.bernoulli(chances.expand(CROSSES, 1, -1), generator=generator)
        edges = edges.where(low.free, low_edges)
        scores = score(low.model.logits(kind.decode(edges, low.x))).nan_to_num(0, 0, 0)
        all_edges.append((edges - edges.mean(0))[:, 0])
        all_scores.append(scores - scores.mean())
        excess = float((scores > boundary).float().mean()) - 0.5
        share = min(max(share - excess / (1.5 + step), 0), 1)
    return torch.cat(all_edges), torch.cat(all_scores)


def _posterior(moment: Tensor, spread: Tensor, noise: float, regions: int) -> tuple[Tensor, Tensor]:
    """Give each slope's posterior mean and variance, under a prior that is learnt from all.

    An edge either has no slope or a normal one. It is likelier to have one if the other edges of
    its two regions do, as in a model of subnetworks.
    moment, spread: the sums of x y and of x² over the queries, for each edge x and response y.
    noise: the sum of x² y² over all queries and edges.
    """
    first, second = edge_regions(regions)
    is_measured = spread > 0
    spread = spread.clamp(min=1e-12)
    estimates = moment / spread
    error_variances = (noise / spread.sum() / spread).clamp(min=1e-30)
    squared_z = estimates.square() / error_variances
    chances = torch.full_like(estimates, 0.1)
    prior_variance = 3 * (estimates.square() @ spread) / spread.sum() + 1e-30
    for _ in range(EM_STEPS):
        kept = prior_variance / (prior_variance + error_variances)
        evidence = (kept * squared_z - (prior_variance / error_variances).log1p()) / 2
        has_slope = (chances.logit(1e-4) + evidence).sigmoid()
        means = kept * estimates
        squares = means.square() + kept * error_variances
        prior_variance = (has_slope * squares).sum() / has_slope.sum() + 1e-30
        overall = has_slope.mean()
        counts = from_edges(has_slope, regions).sum(0)
        by_region = (counts + PRIOR_EDGES * overall) / (regions - 1 + PRIOR_EDGES)
        chances = (by_region[first] * by_region[second] / overall).clamp(max=0.9)
    slopes = has_slope * means
    return slopes, (has_slope * squares - slopes.square()).where(is_measured, 0)
