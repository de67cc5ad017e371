"""The last resort: compare a scan with one that the model is known to put in the target class.

Swapping regions with it shows where this scan's evidence lies, whatever kind of evidence that is.
Without a gradient, the scan also moves towards it there.

A prototype mixes many training scans of one class, so that it has their connectivity, spectrum and
pattern and is nobody's scan. Only a model that accepts no such mixture gets real scans instead.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.methods.space import EditSpace, Score
from counterbold.runtime import seeds

PER_CLASS = 3
MIXED_SCANS = (16, 4)  # the sizes of mixture to try
DRAWS = 12  # of each size
SWAPS = 256  # of random halves of the regions, to rank them
MOST_SEARCHED = 64  # elements, among which each scan's own evidence is looked for
SWAPS_AN_ELEMENT = 6
LEAST_CREDIT = 0.3  # of an element that is the scan's own, as a share of the leading ones'
AGREEMENT = 0.7  # the cosine of each prototype's credits with their mean
FIRM = 0.7  # of the class's median margin
BISECTIONS = 6  # twice as many for a regressor
UNDOING_QUERIES = 1000  # at most, for one binary graph
SPECTRAL_BANDS = 16
BATCH = 8

PointScore = Callable[[Tensor], Tensor]  # of points (n, frames, regions) around one scan


def _repeat_to(z: Tensor, frames: int) -> Tensor:
    """Crop or repeat (..., frames, regions) in time."""
    return z[..., torch.arange(frames, device=z.device) % z.shape[-2], :]


def mixture(members: Sequence[Tensor], frames: int) -> Tensor:
    """Blend encoded scans into one: their mean, plus as much variation as one series has."""
    z = torch.stack([_repeat_to(member, frames) for member in members])
    mean = z.mean(0)
    if frames == 1:
        return mean
    signs = torch.tensor([1.0, -1.0]).repeat(len(z))[: len(z)].view(-1, 1, 1)
    return mean + (signs * (z - mean)).sum(0) / len(z) ** 0.5


def with_time_courses_of(z: Tensor, prototype: Tensor) -> Tensor:
    """Find the series nearest to z with the prototype's covariance. Both: (frames, regions)."""
    mean = prototype.mean(0)
    root = torch.linalg.qr(prototype - mean, mode="r").R
    left, _, right = torch.linalg.svd((z - z.mean(0)) @ root.T, full_matrices=False)
    return z.mean(0) + left @ right @ root


def _with_phases_of(z: Tensor, prototype: Tensor) -> Tensor:
    """Filter z so that each region has the prototype's smoothed spectrum."""
    ours, theirs = (torch.fft.rfft(x - x.mean(0), dim=0).T for x in (z, prototype))
    reach = 1 + ours.shape[1] // SPECTRAL_BANDS // 2
    power = [F.avg_pool1d(x.abs().square(), 2 * reach + 1, 1, reach) for x in (ours, theirs)]
    gain = (power[1] / power[0].clamp(min=1e-12)).sqrt()
    return z.mean(0) + torch.fft.irfft((ours * gain).T, len(z), dim=0)


def _with_ranks_of(z: Tensor, prototype: Tensor) -> Tensor:
    """Give each region of z the prototype's values, in the order of size that its own have."""
    return prototype.sort(0).values.take_along_dim(z.argsort(0).argsort(0), 0)


def _score_points(score: Score, scan: EditSpace, z: Tensor) -> Tensor:
    """Score points around one scan, with −∞ where the model gives no answer."""
    logits = [scan.logits(scan.constrain(part)) for part in z.split(BATCH)]
    return score(torch.cat(logits)).nan_to_num(-torch.inf)


@dataclass(frozen=True)
class Prototypes:
    """A few scans of each class that the model accepts, in standard units.

    A regressor has two classes: its lowest and its highest predictions.
    """

    scans: Tensor  # (n, frames, regions)
    classes: Tensor  # (n,)
    relevance: Tensor  # (regions,): how much the model responds to each
    is_real: Tensor  # (n,): a person's scan, and not a mixture
    searched: Tensor | None = None  # the few elements that the model reads, if it reads few

    @classmethod
    def fit(
        cls,
        space_of: Callable[[int], EditSpace],
        logits: Tensor,
        model: Model,
        relevance: Tensor | None,
        generator: torch.Generator,
        firm: bool = False,
    ) -> "Prototypes":
        """Make prototypes of each class from the training scans.

        space_of: gives the training scan of a row of `logits`. relevance: measured if None.
        firm: whether a mixture must be a typical member of its class, and not just a member.
        """
        scores = _class_scores(model, logits)
        groups, are_real = zip(
            *(_class_prototypes(space_of, logits, score, firm, generator) for score in scores),
            strict=True,
        )
        frames = max(len(z) for group in groups for z in group)
        scans = torch.stack([_repeat_to(z, frames) for group in groups for z in group])
        classes = torch.tensor([k for k, group in enumerate(groups) for _ in group])
        if relevance is None:
            swaps = SWAPS // len(scores)
            by_class = []
            for group, score in zip(groups, scores, strict=True):
                furthest = space_of(int(score(logits).argmin()))
                by_class.append(_region_relevance(furthest, group[0], score, swaps, generator))
            relevance = torch.stack(by_class).mean(0)
        return cls(scans, classes, relevance, torch.tensor(are_real)[classes])

    @property
    def holds_real_scans(self) -> bool:
        """Whether it must be treated as the people's data."""
        return bool(self.is_real.any())

    def without_real_scans(self) -> "Prototypes":
        """Keep the mixtures only, even if that leaves a class without a prototype."""
        kept = ~self.is_real
        return replace(
            self, scans=self.scans[kept], classes=self.classes[kept], is_real=self.is_real[kept]
        )

    def searching(self, is_read: Tensor) -> "Prototypes":
        """Look for each scan's own evidence among the elements of a mask, if they are few."""
        if is_read.sum() > MOST_SEARCHED:
            return self
        return replace(self, searched=is_read.nonzero()[:, 0])

    def own_elements(self, scan: EditSpace, target: Tensor) -> Tensor:
        """Mark the elements in which one scan must become like a prototype to flip."""
        z = scan.start[0]
        score_of = partial(_score_points, _margin_of(scan.model, target), scan)
        ends = _repeat_to(self.scans[self.classes == int(target)], len(z)).to(z)
        if self.searched is None or not len(ends):
            return torch.ones_like(scan.free[0, 0])
        credits = torch.stack([self._credits(z, end, score_of) for end in ends])
        # Prototypes that are in the class for one reason are averaged, and others are not.
        agree = F.cosine_similarity(credits, credits.mean(0), 1).min() > AGREEMENT
        best = credits.mean(0) if agree else credits[credits.amax(1).argmax()]
        return _leading(best) if best.max() > 0 else torch.ones_like(scan.free[0, 0])

    def _credits(self, z: Tensor, end: Tensor, score_of: PointScore) -> Tensor:
        """Regress the score on taking random halves of the elements from `end`: (elements,)."""
        assert self.searched is not None
        draws = seeds.generator(0, "swaps")
        count = max(8 * BATCH, SWAPS_AN_ELEMENT * len(self.searched)) // 2
        half = torch.rand(count, len(self.searched), generator=draws) < 0.5
        is_taken = torch.zeros(count, 1, z.shape[1], dtype=torch.bool)
        is_taken[:, 0, self.searched] = half
        parts = is_taken.to(z.device).split(BATCH)
        gains = [score_of(end.where(part, z)) - score_of(z.where(part, end)) for part in parts]
        signs = 2 * half.double() - 1
        slopes = torch.linalg.pinv(signs) @ torch.cat(gains).nan_to_num(0, 0, 0).cpu().double()
        return torch.zeros(z.shape[1]).index_copy(0, self.searched, slopes.float()).to(z)

    def approach(
        self, scan: EditSpace, target: Tensor, margin: float, onwards: float = 0.0
    ) -> Tensor | None:
        """Move one scan just far enough towards a prototype to reach `margin`; None if none does.

        It chooses a prototype, then the regions, then how far.
        onwards: the share of the remaining way to go where the model only decides.
        """
        model = scan.model
        z = scan.start[0]
        k, score, goal = _aim(scan, model, target, margin)
        score_of = partial(_score_points, score, scan)
        ends = self._ends(z, k)
        if not len(ends):
            return None
        reached = score_of(ends)
        if model.classes:
            goal = max(0, min(goal, 0.9 * float(reached.max())))
        if not (reached > goal).any():
            return None
        before = float(score_of(z[None]))
        end = _cheapest(z, ends, reached, before, goal)
        own = (
            None
            if self.searched is None
            else end.where(_leading(self._credits(z, end, score_of)), z)
        )
        if own is not None and (at_own := float(score_of(own[None]))) > goal / 3:
            end, goal = own, min(goal, 0.98 * at_own)
        else:
            ends = self._partial_ends(z, end)
            end = _cheapest(z, ends, score_of(ends), before, goal)
        steps = BISECTIONS if model.classes else 2 * BISECTIONS
        moved = _bisect(z, end, score_of, goal, steps)
        if scan.kind.is_binary:
            return self._without_needless_flips(z, scan.constrain(moved[None])[0], score_of, goal)
        if onwards and score_of(moved[None]) == score_of(end[None]):
            moved = moved.lerp(end, min(1, onwards))
        return scan.constrain(moved[None])[0]

    def _without_needless_flips(
        self, z: Tensor, moved: Tensor, score_of: PointScore, goal: float
    ) -> Tensor:
        """Undo ever smaller groups of a graph's flips, wherever the score stays past the goal.

        An edge cannot move part of the way, so hundreds that the model ignores have flipped too.
        """
        least_relevant_first = self._ranks.argsort(descending=True).to(z.device)
        queries_left = UNDOING_QUERIES
        group_size = z.numel()
        while group_size > 1:
            flipped = least_relevant_first[(moved != z)[0, least_relevant_first]]
            group_size = max(1, min(group_size, len(flipped)) // 2)
            for group in flipped.split(group_size)[:queries_left]:
                undone = moved.index_copy(1, group, z[:, group])
                if score_of(undone[None]) > goal:
                    moved = undone
                queries_left -= 1
        return moved

    def used_regions(self, scans: Sequence[EditSpace]) -> Tensor:
        """Mark the fewest top-ranked regions outside which no change alters the model's answer."""
        answers = [scan.model.logits(scan.x) for scan in scans]

        def suffice(count: int) -> bool:
            for scan, answer in zip(scans, answers, strict=True):
                z = scan.start
                swapped = z.where(self._ranks < count, _repeat_to(self.scans, z.shape[1]))
                logits = scan.logits(scan.constrain(swapped))
                if not logits.allclose(answer, rtol=1e-4, atol=1e-5):
                    return False
            return True

        fewest = bisect_left(range(len(self._ranks)), True, lo=1, key=suffice)
        return self._ranks < fewest

    @property
    def _ranks(self) -> Tensor:
        return self.relevance.argsort(descending=True, stable=True).argsort()

    def _ends(self, z: Tensor, k: int) -> Tensor:
        """List where z could go: class k's prototypes and, for series, z made to resemble each."""
        prototypes = _repeat_to(self.scans[self.classes == k], len(z))
        if len(z) == 1 or not len(prototypes):
            return prototypes.to(z)
        likenesses = [
            align(z.cpu(), prototype)
            for align in (with_time_courses_of, _with_phases_of, _with_ranks_of)
            for prototype in prototypes
        ]
        return torch.stack([*likenesses, *prototypes]).to(z)

    def _partial_ends(self, z: Tensor, end: Tensor) -> Tensor:
        """Take `end` in all regions, the most relevant half, quarter and so on; z elsewhere."""
        ranks = self._ranks.to(z.device)
        counts = [len(ranks) >> halvings for halvings in range(len(ranks).bit_length())]
        return torch.stack([end.where(ranks < count, z) for count in counts])

    def tensors(self) -> dict[str, Tensor]:
        """Name them for storage."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], relevance: Tensor) -> "Prototypes | None":
        """Load them from the method's tensors. Format 1 has each class's mean map instead."""
        if stored := store.unnest("prototypes", tensors):
            return cls(**stored)
        means = tensors.get("mean_maps", torch.zeros(0))
        if not len(means):
            return None
        classes = means.isfinite().flatten(1).all(1).nonzero()[:, 0]
        return cls(means[classes], classes, relevance, torch.zeros(len(classes), dtype=torch.bool))


def _leading(credits: Tensor) -> Tensor:
    """Mark the elements whose credit is near that of the leading ones."""
    positive = credits.clamp(min=0)
    return credits > LEAST_CREDIT * positive.square().sum() / positive.sum().clamp(min=1e-30)


def _class_scores(model: Model, logits: Tensor) -> list[Score]:
    """For each class, a score that is positive inside it."""
    if model.classes:
        return [_margin_of(model, torch.tensor(k)) for k in range(len(model.classes))]
    low, high = logits[:, 0].quantile(torch.tensor([0.1, 0.9])).tolist()
    return [lambda y: low - y[:, 0], lambda y: y[:, 0] - high]


def _margin_of(model: Model, target: Tensor) -> Score:
    return lambda logits: model.margin(logits, target.to(logits.device).expand(len(logits)))


def _aim(scan: EditSpace, model: Model, target: Tensor, margin: float) -> tuple[int, Score, float]:
    """The class of prototypes, a score that rises on the way there, and the score to reach."""
    if model.classes:
        return int(target), _margin_of(model, target), margin
    value, tolerance = target.tolist()
    goal = min(margin, tolerance / 2) - tolerance
    if float(model.logits(scan.x)) < value:
        return 1, lambda y: y[:, 0] - value, goal
    return 0, lambda y: value - y[:, 0], goal


def _class_prototypes(
    space_of: Callable[[int], EditSpace],
    logits: Tensor,
    score: Score,
    firm: bool,
    generator: torch.Generator,
) -> tuple[list[Tensor], bool]:
    """The class's prototypes, and whether they are real scans."""
    scores = score(logits)
    ranked = scores.argsort(descending=True, stable=True)
    members = ranked[: max(max(MIXED_SCANS), int((scores > 0).sum()) // 2)]  # the firmer half
    least = FIRM * float(scores[scores > 0].median().nan_to_num()) if firm else 0

    def accepted_mixtures(size: int) -> Iterator[Tensor]:
        for _ in range(DRAWS):
            rows = members[torch.randperm(len(members), generator=generator)[:size]]
            spaces = [space_of(row) for row in rows.tolist()]
            longest = max(spaces, key=lambda space: space.start.shape[1])
            z = mixture([space.start[0] for space in spaces], longest.start.shape[1])
            if _score_points(score, longest, z[None]) > least:
                yield z

    for size in MIXED_SCANS:
        if mixtures := list(islice(accepted_mixtures(size), PER_CLASS)):
            return mixtures, False
    return [space_of(row).start[0] for row in ranked[:PER_CLASS].tolist()], True


def _region_relevance(
    scan: EditSpace,
    prototype: Tensor,
    score: Score,
    swaps: int,
    generator: torch.Generator,
) -> Tensor:
    """Correlate the score with taking each region from the prototype, giving (regions,)."""
    z = scan.start[0]
    taken = torch.rand(max(swaps, 2 * BATCH), 1, z.shape[1], generator=generator) < 0.5
    end = _repeat_to(prototype, len(z))
    scores = [_score_points(score, scan, end.where(part, z)) for part in taken.split(BATCH)]
    response = torch.cat(scores).nan_to_num(0, 0, 0)
    response = (response - response.mean()) / response.std().clamp(min=1e-30)
    return (response @ taken[:, 0].float()).abs() / len(taken)


def _cheapest(z: Tensor, ends: Tensor, reached: Tensor, before: float, goal: float) -> Tensor:
    """Choose the end with the shortest way to the goal, were the score linear along the way."""
    share = ((goal - before) / (reached - before)).nan_to_num(1).clamp(1e-3, 1)
    length = share * (ends - z).flatten(1).norm(dim=1)
    return ends[length.where(reached > goal, torch.inf).argmin()]


def _bisect(z: Tensor, end: Tensor, score_of: PointScore, goal: float, steps: int) -> Tensor:
    """Find the first point on the line from z to `end` whose score passes the goal."""
    short, enough = 0.0, 1.0
    for _ in range(steps):
        middle = (short + enough) / 2
        if score_of(z.lerp(end, middle)[None]) > goal:
            enough = middle
        else:
            short = middle
    return z.lerp(end, enough)
