"""Finding sets of features that vary together and clearly divide the training scans."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

GROWTH_STEPS = 5
SEEDS_BY_CLASS, SEEDS_BY_VARIANCE = 8, 3  # for each family
LEAST_Z = 4.0  # of a seed's difference between the classes, and of a member's correlation
WEAK_Z = 3.0  # of the correlation of a feature that lies within the members' regions
LEAST_CORRELATION = 0.6  # of a member with its factor, as a share of the best members'
FIRST_CORRELATION = 0.8  # the same, while the factor is only its seed
LEAST_LOADING = 0.4  # as a share of the best members'
BEST_MEMBERS = 4
STABILITY_DRAWS = 10
RIVALS = 200  # features beside the members, which may join when the set is grown again
SAME_FACTOR = 0.8  # the cosine between two sets of loadings
FAR = 2.5  # standard deviations from another class's median
LEAST_FAR_SHARE = 0.15  # of a class's scans
LEAST_BIMODALITY = 0.74  # two halves of a normal distribution explain 0.64 of its variance


def sparse_loadings(x: Tensor, classes: Tensor, is_signed: bool) -> Iterator[Tensor]:
    """Yield the loadings (features,) of each set that grows from a seed.

    x: (scans, features). classes: (scans,). is_signed: whether members may fall as others rise.
    """
    x = x - x.mean(0)
    lengths = torch.linalg.vector_norm(x, dim=0).clamp(min=1e-12)
    is_taken = torch.zeros(x.shape[1], dtype=torch.bool)
    by_class = torch.maximum(_class_z(x, classes), _class_z(x.abs(), classes))
    rankings = (by_class.where(by_class > LEAST_Z, 0), SEEDS_BY_CLASS), (lengths, SEEDS_BY_VARIANCE)
    for salience, count in rankings:
        for _ in range(count):
            best, seed = salience.where(~is_taken, 0).max(0)
            if best <= 1e-12:
                break
            loadings = _grown(x, lengths, int(seed), is_signed)
            is_new = (loadings.abs() @ is_taken.float()) < 0.5
            is_taken |= loadings != 0
            is_taken[seed] = True
            if is_new:
                yield loadings


def _class_z(x: Tensor, classes: Tensor) -> Tensor:
    """Take each feature's largest z score of one class against the others."""
    members = F.one_hot(classes).float()
    contrasts = F.normalize(members - members.mean(0), dim=0)
    return (contrasts.T @ x).abs().amax(0) / x.std(0).clamp(min=1e-12)


def _grown(x: Tensor, lengths: Tensor, seed: int, is_signed: bool) -> Tensor:
    """Take turns to average the members, and to choose the features that follow that average."""
    loadings = F.one_hot(torch.tensor(seed), x.shape[1]).float()
    for step in range(GROWTH_STEPS):
        slopes = _slopes_on_the_others(x, loadings)
        if not is_signed:
            slopes = slopes.clamp(min=0)
        correlations = slopes.abs() / lengths
        best = correlations.topk(min(BEST_MEMBERS, len(correlations)))
        typical_slope = slopes[best.indices].abs().mean()
        least = (FIRST_CORRELATION if step == 0 else LEAST_CORRELATION) * best.values.mean()
        joins = correlations >= least.clamp(min=LEAST_Z / len(x) ** 0.5)
        joins &= slopes.abs() >= LEAST_LOADING * typical_slope
        if not joins.any():
            break
        slopes = slopes.where(joins, 0)
        if step == 0:
            slopes[seed] = typical_slope
        loadings = F.normalize(slopes, 1, dim=0)
    return loadings


def _slopes_on_the_others(x: Tensor, loadings: Tensor) -> Tensor:
    """Project each feature on the factor's values, made without that feature and of length 1."""
    members = loadings.nonzero()[:, 0]
    inside = x[:, members]
    values = inside @ loadings[members]
    slopes = F.normalize(values, dim=0) @ x
    others = values[:, None] - inside * loadings[members]
    slopes[members] = (F.normalize(others, dim=0, eps=1e-4) * inside).sum(0)
    return slopes


def widened(x: Tensor, loadings: Tensor, is_near: Tensor, is_signed: bool) -> Tensor:
    """Let in the features of a mask that follow the factor weakly, so that none is overlooked."""
    x = x[:, is_near] - x[:, is_near].mean(0)
    slopes = _slopes_on_the_others(x, loadings[is_near])
    sizes = slopes.abs() if is_signed else slopes
    follows = sizes / x.norm(dim=0).clamp(min=1e-12) > WEAK_Z / len(x) ** 0.5
    if not follows.any():
        return loadings
    return torch.zeros_like(loadings).masked_scatter(is_near, slopes.where(follows, 0))


def stability(x: Tensor, loadings: Tensor, is_signed: bool, resamples: Tensor) -> float:
    """Grow a set again in resampled cohorts, and count how often most of it is the same.

    resamples: (draws, scans), how often each scan is drawn.
    """
    x = x - x.mean(0)
    rivals = (
        (x @ loadings @ x).abs().topk(min(RIVALS + 3 * int(loadings.count_nonzero()), x.shape[1]))
    )
    x, loadings = x[:, rivals.indices], loadings[rivals.indices]
    overlaps = []
    for counts in resamples[:STABILITY_DRAWS]:
        drawn = x.repeat_interleave(counts, 0)
        drawn -= drawn.mean(0)
        lengths = torch.linalg.vector_norm(drawn, dim=0).clamp(min=1e-12)
        again = _grown(drawn, lengths, int(loadings.abs().argmax()), is_signed)
        overlaps.append(F.cosine_similarity(again, loadings, 0).abs())
    return float((torch.stack(overlaps) > SAME_FACTOR).float().mean())


def is_clear(values: Tensor, classes: Tensor) -> bool:
    """Whether a factor's values (scans,) fall into two groups, or set part of a class apart."""
    return bimodality(values) > LEAST_BIMODALITY + 1 / len(values) ** 0.75 or (
        far_share(values, classes) > LEAST_FAR_SHARE + 4 / len(values)
    )


def bimodality(values: Tensor) -> float:
    """Find the share of the variance that the best cut into two groups explains."""
    ordered = (values - values.mean()).sort().values
    below = torch.arange(1, len(values))
    between = ordered.cumsum(0)[:-1].square() * len(values) / (below * (len(values) - below))
    return float(between.max() / ordered.square().sum().clamp(min=1e-30))


def far_share(values: Tensor, classes: Tensor) -> float:
    """Find the largest share of one class that lies far from another, beyond that one's own."""
    groups: Sequence[Tensor] = [values[classes == k] for k in classes.unique()]
    shares = [0.0]
    members = F.one_hot(classes)[:, classes.unique()].float()
    for k, group in enumerate(groups):
        centre = group.median()
        is_far = (values - centre).abs() > FAR * 1.48 * (group - centre).abs().median()
        by_class = is_far.float() @ members / members.sum(0)
        shares.append(float(by_class.max() - by_class[k]))
    return max(shares)
