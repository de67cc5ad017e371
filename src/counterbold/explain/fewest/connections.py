"""The fewest connections that flip a decision. Each scan is searched alone, with its own seed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from counterbold.classifiers.model import Function
from counterbold.data.explanation import Explanation
from counterbold.errors import ModelFailure
from counterbold.explain.attempts import Editor, EditTask
from counterbold.explain.fewest.rewiring import Rewiring, rewirings
from counterbold.explain.fewest.scans import edge_values
from counterbold.explain.fewest.search import Search
from counterbold.features.connectivity import correlations
from counterbold.methods.anchored.landing import flip_edges
from counterbold.methods.space import EditSpace
from counterbold.runtime.progress import say
from counterbold.runtime.seeds import generator

LEAST_MARGIN = 1e-4  # as a share of the scan's way, so that no rounding takes the decision back
LANDING_EDGES = 256  # the steepest, among which a regressor's last flips are chosen
BISECTIONS = 30  # at most
PRECISION = 0.01  # of the share of an edit at which the boundary lies
USUAL = (
    "No few connections were found that take the model to the target. This is the method's usual "
    "edit, shortened to the boundary."
)
WHOLE_REGIONS = (
    "No few connections can change enough alone in this scan, as when it has fewer independent "
    "frames than regions. All connections of the fewest regions were changed instead."
)


def with_fewest_connections(editor: Editor, tasks: Sequence[EditTask]) -> list[Explanation]:
    """Edit one batch in as few connections as flip each decision, and only to the boundary."""
    explanations = []
    for task in tasks:
        explanation = editor.unchanged(task)
        if explanation.status == "failed" and explanation.predicted is not None:
            try:
                explanation = _Question(editor, task).answer()
            except ModelFailure as error:
                say(f"The model fails on an edit of {task.scan.name}. It said: {error.said}")
        explanations.append(explanation)
    return explanations


@dataclass(frozen=True)
class _Question:
    """Which few connections take one scan to its target?"""

    editor: Editor
    task: EditTask

    def answer(self) -> Explanation:
        """Judge one candidate after another, until one is at the target."""
        for array, caveat in self._candidates():
            (explanation,) = self.editor.judged([self.task], array, 0.0)
            if explanation.status == "flipped":
                return explanation.altered(caveat=caveat)
        return self._methods_edit

    def _candidates(self) -> Iterator[tuple[Tensor, str | None]]:
        """Yield arrays from the fewest changed connections to the most, with their caveats."""
        space = self._space
        for rewiring in rewirings(space) if space.free.any() else ():
            for search in sorted(self._solutions(rewiring), key=lambda s: len(s.chosen)):
                array = self._landed(search) if search.is_binary else self._shortest(search.array)
                yield array, None if rewiring.is_exact else WHOLE_REGIONS
        if self._methods_edit.status == "flipped":
            end = space.units.standardize_scan(self._methods_edit.after).to(space.start)
            yield self._shortest(lambda share: space.arrays(space.start.lerp(end, share))), USUAL

    def _solutions(self, rewiring: Rewiring) -> list[Search]:
        """Search by the model's slopes and, unless those proved good, by the method's own edit."""
        searches = []
        if self._has_gradient:
            slopes_at = partial(rewiring.slopes, self._score)
            searches.append(self._search(rewiring, slopes_at(self._space.x), slopes_at))
        elif self._queried_slopes is not None:
            searches += self._searches_without_gradient(rewiring, self._queried_slopes)
        if not any(search.was_well_guided for search in searches):
            searches += self._searches_without_gradient(rewiring, self._methods_change)
        return [search for search in searches if search.chosen]

    def _searches_without_gradient(self, rewiring: Rewiring, slopes: Tensor) -> list[Search]:
        """If the model gives scores, search again with slopes that are measured at this scan."""
        first = self._search(rewiring, slopes)
        if not (first.has_seen_scores and rewiring.is_exact):
            return [first]
        before = float(self._progress(self._space.x))
        return [first, self._search(rewiring, first.measured_slopes(before))]

    def _search(
        self, rewiring: Rewiring, slopes: Tensor, slopes_at: Function | None = None
    ) -> Search:
        noise = generator(self.editor.seed, self.task.scan.digest)
        return Search(rewiring, slopes, self._progress, slopes_at, noise).run()

    def _shortest(self, array_at: Callable[[float], Tensor]) -> Tensor:
        """Bisect for the share of an edit that is just enough."""
        too_little, enough = 0.0, 1.0
        array = array_at(enough)
        for _ in range(BISECTIONS):
            middle = (too_little + enough) / 2
            attempt = array_at(middle)
            if self._progress(attempt) > 0:
                enough, array = middle, attempt
            else:
                too_little = middle
            if enough - too_little < PRECISION * enough and self._is_at_target(array):
                break
        return array

    def _landed(self, search: Search) -> Tensor:
        """Flip a graph's edges. If the last takes a regressor too far, smaller ones replace it."""
        array = search.array(1.0)
        if self._is_at_target(array):
            return array
        space = self._space
        kept = torch.tensor(search.chosen[:-1], dtype=torch.long)
        array = search.rewiring.array(kept, search.moves.sizes[kept])
        z = space.points(array)[0]
        steepness = search.slopes.abs().to(z).where(space.free[0, 0], -1)
        steepest = steepness.topk(min(LANDING_EDGES, int(space.free.sum()))).indices
        landed = flip_edges(space, z, self._target[0], steepest, search.generator)
        return space.restore(landed[None])

    def _score(self, logits: Tensor) -> Tensor:
        """Measure how far logits are past the boundary, or past the near edge of the tolerance."""
        model = self._space.model
        target = self._target.expand(len(logits), *self._target.shape[1:])
        if model.classes:
            return model.margin(logits, target)
        value, tolerance = target.T
        return (logits[:, 0] - value) * (value - self._logits[0, 0]).sign() + tolerance

    def _progress(self, arrays: Tensor) -> Tensor:
        least = -LEAST_MARGIN * self._score(self._logits)
        return (self._score(self._space.model.logits(arrays)) - least).nan_to_num(-torch.inf)

    def _is_at_target(self, array: Tensor) -> bool:
        """Whether an array that went far enough did not go too far, as a regressor's may."""
        model = self._space.model
        return bool(model.classes or model.margin(model.logits(array), self._target) > 0)

    @cached_property
    def _space(self) -> EditSpace:
        return self.editor.space([self.task])

    @cached_property
    def _target(self) -> Tensor:
        return self.editor.target([self.task])

    @cached_property
    def _logits(self) -> Tensor:
        return self.task.logits[None].to(self._space.x)

    @cached_property
    def _has_gradient(self) -> bool:
        """A method queries a model whose gradient is missing, or misleads."""
        was_queried = self._queried_slopes is not None
        return not was_queried and self.editor.model.gives_gradients([self.task.scan])

    @cached_property
    def _queried_slopes(self) -> Tensor | None:
        by_class = self.editor.method.connection_slopes()
        if by_class is None:
            return None
        goal, logits = self.task.goal, self.task.logits
        if isinstance(goal, tuple):
            slopes = by_class[0] if goal[0] > logits[0] else -by_class[0]
        else:
            slopes = by_class[goal] - by_class[logits.argmax()]
        if self._space.kind.has_time:
            return slopes.cpu().double()
        return edge_values(self._space, slopes.cpu() / self._space.units.std.cpu())

    @cached_property
    def _methods_edit(self) -> Explanation:
        """The method's own edit, at strengths that the user's choice does not change."""
        method = self.editor.method
        strengths = method.strength_grid or [method.default_strength * more for more in (1, 4)]
        return self.editor.try_strengths([self.task], strengths)[0]

    @cached_property
    def _methods_change(self) -> Tensor:
        """How that edit changes each connection, which stands in for slopes."""
        edit = self._methods_edit
        return (correlations(edit.after) - correlations(edit.before)).double()
