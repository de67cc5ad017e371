"""Choose the witness's weights: the differences between the classes, as far as they are used."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.builtin.linear import fit_kernel_ridge, solve_ridge
from counterbold.data.splits import subsample
from counterbold.features.axes import FeatureAxes
from counterbold.features.connectivity import edges, from_edges
from counterbold.methods.anchored.group.answers import Answers, Differences, correlation
from counterbold.methods.anchored.group.kernel import Kernel
from counterbold.methods.anchored.group.sensitivity import Sensitivity
from counterbold.methods.anchored.group.witness import shrink

PENALTY = 10.0  # large, so that the ridge follows the differences between the classes
QUALITY_SCANS, QUALITY_SCANS_PER_CLASS = 600, 12
SELECTIVE_RATIO = 4.0  # of a selective model's weights on the evidence to its other weights
DIFFUSE_FLOOR = 0.5  # the least gate of a feature, unless the model is selective
IGNORED_BELOW = 0.1  # a feature's weight or a family's response, as a share of a used one's
USED_FROM = 0.4  # the same share, from which a feature is not held at all
FEW_FEATURES = 32
# The least share of the classes' squared difference that is worth holding. A network's weights are
# uneven, so a little of the evidence that it uses always seems ignored.
LEAST_HELD, LEAST_HELD_IF_CLEAR_CUT = 0.1, 0.03


class Weights(NamedTuple):
    """The witness's weights, and what was learnt in choosing them."""

    weights: Tensor  # (classes, features)
    held: Tensor  # (kinds, classes, features): up to two kinds of evidence that the model ignores
    gates: Tensor  # like `weights`: how far each follows its class's difference in that feature
    quality: Tensor  # [j, k]: how well a ridge tells class j from k in people that it did not see
    main: slice  # the features of the family that the model responds to most
    is_selective: bool  # whether it plainly uses some features and ignores others


class _Evidence(NamedTuple):
    """For one family, the model's weights and the class differences, both (classes, features)."""

    weight: Tensor
    difference: Tensor


def saturate(weight: Tensor, importance: Tensor) -> Tensor:
    """Map each row to [0, 1], reaching 1 at two thirds of its importance-weighted mean."""
    total = importance.sum(-1, keepdim=True).clamp(min=1e-30)
    typical = (weight * importance).sum(-1, keepdim=True) / total
    return (1.5 * weight / typical.clamp(min=1e-30)).clamp(max=1)


def fit_weights(
    x: Tensor,
    axes: FeatureAxes,
    answers: Answers,
    differences: Differences,
    sensitivities: Sequence[Sensitivity],
    is_seen: Tensor,
    from_gradients: bool,
) -> Weights:
    """Fit a ridge regression to the model's answers, and gate it by what the model responds to.

    x: (scans, features), the pattern and then any connections.
    sensitivities: one for each class. is_seen: (features,), a coarse mask of where the model looks.
    """
    size = axes.frames * sensitivities[0].pattern.shape[1]
    places = slice(0, size), slice(size, None)
    centre = answers.shares @ x
    families = _split_evidence(sensitivities, differences, centre[:size].view(axes.frames, -1))
    responses = _responses(families)
    # Each family counts equally, whatever its units, until its share is applied.
    variances = differences.deviations.square() + differences.slopes.square().mean(0)
    per_unit, counts = torch.ones(2, x.shape[1])
    for place, response in zip(places, responses, strict=True):
        per_unit[place] = variances[place].sum().clamp(min=1e-30).rsqrt()
        counts[place] = (2 * response).clamp(max=1).square()
    # A model that memorised these scans has their noise in its weights, so the ridge is fitted
    # and tested with no more than a coarse knowledge of where it looks.
    scale = (per_unit * counts).where(is_seen, 0)
    kernel = Kernel(x, centre, scale)
    fitted = kernel.weights(_ridge(kernel.products, answers))
    quality = _quality(kernel.products, answers)

    strongest = int(responses.argmax())
    main, evidence = places[strongest], families[strongest]
    weights, gates = _gate(fitted, families, axes.frames, is_selective=True)
    is_linear = _follows_closer(x[:, main] @ evidence.weight.T, x @ weights.T, answers.scores)
    if not _is_selective(evidence, differences.deviations[main] > 0, is_linear or from_gradients):
        weights, gates = _gate(fitted, families, axes.frames, is_selective=False)
        return Weights(
            weights, fitted.new_zeros(0, *fitted.shape), gates, quality, main, is_selective=False
        )

    usage = saturate(evidence.weight.abs(), evidence.weight.square())
    ignored = torch.zeros(2, *fitted.shape)
    is_clear_cut = _are_clear_cut(evidence.weight)
    if is_linear and is_clear_cut:
        weights, gates = torch.zeros(2, *fitted.shape)
        weights[:, main] = used = evidence.weight.where(usage >= IGNORED_BELOW, 0)
        along_used = evidence.difference @ torch.linalg.pinv(used, rtol=1e-3) @ used
        ignored[0, :, main] = evidence.difference - along_used
    else:
        ignored[0, :, main] = evidence.difference * (1 - usage.amax(0) / USED_FROM).clamp(min=0)
    if responses[0] < IGNORED_BELOW:  # coupling regions would strengthen their time course
        ignored[1, :, :size] = families[0].difference
    in_all = (evidence.difference * per_unit[main]).square().sum()
    least_held = LEAST_HELD_IF_CLEAR_CUT if is_clear_cut else LEAST_HELD
    held = ignored[(ignored * per_unit).square().sum((1, 2)) > least_held * in_all]
    return Weights(weights, held, gates, quality, main, is_selective=True)


def _ridge(kernel: Tensor, answers: Answers) -> Tensor:
    """Regress all classes' answers in one solve. Returns the dual weights (classes, scans)."""
    y = answers.y - answers.shares @ answers.y
    penalty = PENALTY * (float(kernel.diagonal().mean()) or 1)
    return solve_ridge(kernel, penalty / answers.weights, y.double()).T.float()


def _quality(kernel: Tensor, answers: Answers) -> Tensor:
    """Cross-validate a ridge on some of the scans, since its cost grows with their cube."""
    count = max(QUALITY_SCANS, QUALITY_SCANS_PER_CLASS * answers.y.shape[1])
    rows = subsample(range(len(kernel)), count)
    sample = answers.of_rows(rows)
    centring = torch.eye(len(rows), dtype=torch.float64) - sample.shares
    centred = centring @ kernel[rows][:, rows] @ centring.T
    ridge = fit_kernel_ridge(centred, sample.y, sample.weights, sample.groups)
    return sample.pair_correlations(ridge.held_out)


def _split_evidence(
    sensitivities: Sequence[Sensitivity], differences: Differences, mean: Tensor
) -> tuple[_Evidence, _Evidence]:
    """Divide the evidence between the pattern and the connections.

    Regions that follow one time course also correlate. Such connectivity is put down to the
    pattern that causes it. mean: (frames, regions), the pattern midway between the classes.
    """
    frames, regions = mean.shape
    size = mean.numel()
    on_pattern = torch.stack([sensitivity.pattern[:frames] for sensitivity in sensitivities])
    on_connections = torch.stack([sensitivity.connections for sensitivity in sensitivities])
    in_pattern, in_connections = differences.shrunk.tensor_split([size], 1)
    if in_connections.numel():
        longest = len(sensitivities[0].pattern)
        coupled = [mean @ from_edges(weights, regions) for weights in on_connections]
        on_pattern = on_pattern + torch.stack(coupled) / longest
        shift = differences.slopes[:, :size].view(-1, frames, regions)
        caused = edges(mean.T @ shift + shift.mT @ mean) / longest
        in_connections = shrink(
            differences.slopes[:, size:] - caused, differences.variances[:, size:]
        )
    return _Evidence(on_pattern.flatten(1), in_pattern), _Evidence(on_connections, in_connections)


def _responses(families: Sequence[_Evidence]) -> Tensor:
    """Give the model's response to each family's differences, as a share of the strongest."""
    responses = torch.stack([(family.weight * family.difference).sum() for family in families])
    if responses.max() <= 0:
        return torch.tensor([float(family.weight.numel() > 0) for family in families])
    return (responses / responses.max()).clamp(min=0)


def _gate(
    fitted: Tensor, families: tuple[_Evidence, _Evidence], frames: int, is_selective: bool
) -> tuple[Tensor, Tensor]:
    """Scale a ridge's weights (classes, features) by the model's use; return them and the gates.

    A diffuse model's single weights are mostly noise, so none of them shuts a feature out.
    """

    def feature_gate(weight: Tensor, difference: Tensor, direction: Tensor) -> Tensor:
        gate = _agreement(weight, difference, direction)
        return gate.square() if is_selective else gate.lerp(torch.ones(1), DIFFUSE_FLOOR)

    pattern, connections = families
    if frames == 1:
        gates = feature_gate(*pattern, fitted)
        return gates * fitted, gates
    # The model's time course in a region is one feature. Other evidence may lie in the very same
    # frames and regions, and must not come along.
    size = pattern.weight.shape[1]
    weight, difference, on_pattern = (
        values.unflatten(1, (frames, -1)) for values in (*pattern, fitted[:, :size])
    )
    courses = F.normalize(weight, dim=1, eps=1e-30)
    along = (courses * on_pattern).sum(1)
    region_gates = _agreement(weight.norm(dim=1), (courses * difference).sum(1), along).square()
    on_pattern = courses * (region_gates * along)[:, None]
    is_same_side = connections.difference * fitted[:, size:] > 0
    connection_gates = feature_gate(*connections, fitted[:, size:].where(is_same_side, 0))
    weights = torch.cat([on_pattern.flatten(1), connection_gates * fitted[:, size:]], 1)
    return weights, torch.cat([region_gates.repeat(1, frames), connection_gates], 1)


def _agreement(weight: Tensor, difference: Tensor, direction: Tensor) -> Tensor:
    """Rate from 0 to 1 how far the model weighs each feature in the given direction."""
    along = (weight * direction.sign()).clamp(min=0)
    return saturate(along, along * difference.abs())


def _is_selective(evidence: _Evidence, varies: Tensor, is_precise: bool) -> bool:
    """Whether the model's weights plainly divide the features into used and ignored ones.

    varies: (features,), marks those that are not constant.
    is_precise: whether a weight near 0 means that a feature is ignored, and not merely unmeasured.
    """
    if not varies.any():
        return False
    size, effect = evidence.weight[:, varies].abs(), evidence.difference[:, varies].square()
    on_evidence = (size * effect).sum(1) / effect.sum(1).clamp(min=1e-30)
    is_plain = effect <= effect.median(1, keepdim=True).values
    elsewhere = size.where(is_plain, torch.nan).nanmean(1)
    stands_out = on_evidence > SELECTIVE_RATIO * elsewhere
    if is_precise:
        # Of weights that are spread like a bell curve, a tenth lie below 0.126 of their RMS.
        tenth = size.kthvalue(1 + size.shape[1] // 10, 1).values
        smallest = tenth / (0.126 * size.square().mean(1).sqrt())
        stands_out |= (smallest < 1 / SELECTIVE_RATIO) | (smallest > SELECTIVE_RATIO)
    return bool(stands_out.float().mean() >= 0.5)


def _are_clear_cut(weights: Tensor) -> bool:
    """Whether a model reads few features or, unlike one that fitted noise, has no faint weights."""
    sizes = weights.abs() / weights.abs().amax(1, keepdim=True).clamp(min=1e-30)
    n_read, n_strong = (sizes > 0.05).sum(1), (sizes > 0.25).sum(1)
    are_few = n_read <= min(FEW_FEATURES, weights.shape[1] // 2)
    return bool((are_few | (n_strong >= 0.9 * n_read)).all())


def _follows_closer(by_model_weights: Tensor, by_ridge: Tensor, scores: Tensor) -> bool:
    """Whether the model's weights rank the scans as it does: perfectly, or far better than a ridge.

    Bare decisions are tied, so each ranking is judged against the best possible one.
    """
    ordered, scores = scores.T.sort().values.contiguous(), scores.T.contiguous()
    first, last = (torch.searchsorted(ordered, scores, side=side) for side in ("left", "right"))
    mean_ranks = (first + last).T / 2

    def agreement(estimates: Tensor) -> float:
        ranks = estimates.argsort(dim=0, stable=True).argsort(0).float()
        return float(correlation(ranks, mean_ranks).mean())

    best = agreement(scores.T)
    misfit, ridge_misfit = best - agreement(by_model_weights), best - agreement(by_ridge)
    return misfit < min(0.05, ridge_misfit / 2 + 0.002)
