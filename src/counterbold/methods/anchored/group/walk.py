"""Steps along directions that real scans vary in and that the classifier uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from counterbold.data.units import Units
from counterbold.data.windows import crop_or_pad
from counterbold.methods.anchored.group.sums import Point, WeightedSum
from counterbold.methods.anchored.group.witness import Axis
from counterbold.methods.space import EditSpace, Score
from counterbold.methods.steps import dot, newton_step
from counterbold.priors.directions import Directions

WITNESS_STEPS = 4
SMALL_STEP = 0.004  # of the whole rise; such a step keeps the direction of the one before
LONGEST_WITNESS_EDIT, LONGEST_MODEL_STEP = 1.0, 0.06  # RMS over the free entries
# As shares of the data's FWHM. With these, an edit of voxels comes out about as smooth as the data.
STEP_FWHM, GATE_FWHM = 0.5, 0.7
SLACK = 0.01  # gives up holding evidence that is a hundred times as hard to move as the score


def map_deviations(z: Tensor, units: Units) -> Tensor:
    """Measure each map's standard deviation over its elements, in standard units: (batch, 1, 1)."""
    return (z + units.mean / units.std).std(2, keepdim=True)


class Aim:
    """A sum of features that a walk takes to a goal, as it stands at the walk's latest point."""

    def __init__(
        self,
        walk: "Walk",
        point: Point,
        total: WeightedSum,
        rise: Tensor | float = 0.0,
        steering: WeightedSum | None = None,
    ) -> None:
        """steering: the sum whose gradient gives the direction, if it is another."""
        self.walk, self.total, self.steering = walk, total, steering
        self.measure(point)
        self.goal = self.value + rise
        self.direction = self._direction(point)

    @property
    def shortfall(self) -> Tensor:
        """(batch, 1, 1): how far it lies below its goal."""
        return (self.goal - self.value).view(-1, 1, 1)

    def measure(self, point: Point) -> None:
        """Find its value (batch,) and its gradient at a new point."""
        self.value, self.gradient = self._linearised(self.total, point)

    def turn(self, point: Point, turns: Tensor) -> None:
        """Find a new direction for the scans of a mask (batch, 1, 1)."""
        if turns.all():
            self.direction = self._direction(point)
        elif turns.any():
            self.direction = self._direction(point).where(turns, self.direction)

    def _direction(self, point: Point) -> Tensor:
        wanted = self._linearised(self.steering, point)[1] if self.steering else self.gradient
        return self.walk.direction(point.z, wanted, self.walk.axis.uses_prior)

    def _linearised(self, total: WeightedSum, point: Point) -> tuple[Tensor, Tensor]:
        value, gradient = total.at(point)
        return value, self.walk.space.tangent(gradient, point.z)


def _step(score: Aim, held: Sequence[Aim], shortfall: Tensor, longest: Tensor) -> Tensor:
    """Raise the score by `shortfall`, and bring the held sums back, to first order."""
    if not held:
        return newton_step(score.gradient, score.direction, shortfall, longest)
    direction, correction = score.direction, torch.zeros_like(score.direction)
    for aim in held:
        slack = SLACK * dot(score.gradient, direction).abs()
        back = aim.direction / (dot(aim.gradient, aim.direction) + slack).clamp(min=1e-30)
        direction = direction.addcmul(back, -dot(aim.gradient, direction))
        correction.addcmul_(back, aim.shortfall - dot(aim.gradient, correction))
    shortfall = shortfall - dot(score.gradient, correction)
    return correction + newton_step(score.gradient, direction, shortfall, longest)


@dataclass(frozen=True)
class Walk:
    """Steps for a batch of scans, through the witness's gate and along plausible directions."""

    space: EditSpace
    axis: Axis
    directions: Directions
    strength: float

    def with_witness(self, z: Tensor, rise: Tensor) -> Tensor:
        """Raise the score on the axis by `rise` (batch,), in steps that follow its curvature.

        Each feature makes as much of its usual move as the person needs.
        """
        axis = self.axis
        # Only the features of series, and the constraints of matrices, have any curvature.
        is_curved = z.shape[1] > 1 or self.space.kind.has_bounds
        n_steps = WITNESS_STEPS if is_curved else 1
        longest = self._longest_edit * max(1, self.strength) / n_steps
        point = Point(axis.features, z)
        score = Aim(self, point, axis.sum, rise, axis.needed_sum(z))
        held = [Aim(self, point, total) for total in axis.held_sums]
        # A held time course is linear, so the way back to it hardly changes.
        turning = [score, *(aim for aim in held if aim.total.coupling is not None)]
        for steps_left in range(n_steps, 0, -1):
            if steps_left < n_steps:
                point = Point(axis.features, z)
                for aim in score, *held:
                    aim.measure(point)
                is_far = score.shortfall.abs() > SMALL_STEP * rise.abs().view(-1, 1, 1)
                for aim in turning:
                    aim.turn(point, is_far)
            shortfall = score.shortfall / max(1, steps_left / 2)
            z = self.space.constrain(z + _step(score, held, shortfall, longest))
        return z

    def with_model(self, z: Tensor, score: Score, rise: Tensor) -> Tensor:
        """Take one step that raises a score of the model itself by up to `rise` (batch,)."""
        longest = LONGEST_MODEL_STEP * self.space.size * max(1, self.strength)
        gradient = self.space.gradient(score, z)
        direction = self.direction(z, gradient, uses_prior=True)
        return self.space.constrain(z + newton_step(gradient, direction, rise, longest))

    def direction(self, z: Tensor, gradient: Tensor, uses_prior: bool) -> Tensor:
        """Compute D K G Σ G K D ∇, which is symmetric and so raises the score however rough ∇ is.

        D damps elements that vary little, K smooths, G is the gate and Σ the prior's covariance.
        """
        wanted = self.directions.smooth(self.directions.damp(gradient), STEP_FWHM)
        plausible = self.space.preconditioner(self._gate * wanted)
        if uses_prior:
            plausible = self.directions.along(plausible, z)
        if z.shape[1] == 1:  # no element of a map moves against what the classifier wants of it
            plausible = plausible.where(plausible * wanted > 0, 0)
        direction = self.directions.damp(self.directions.smooth(self._gate * plausible, STEP_FWHM))
        return self.space.tangent(direction, z)

    @property
    def _longest_edit(self) -> Tensor:
        """(batch, 1, 1): a scan that needs far more than the usual edit gains little from it."""
        start, axis = self.space.start, self.axis
        rms = 4 / 3 * axis.stride.view(-1, 1, 1).to(start)
        if axis.relative_limit is not None:
            rms = float(axis.relative_limit) * map_deviations(start, self.space.units)
        return torch.minimum(LONGEST_WITNESS_EDIT * self.space.size, rms * start[0].numel() ** 0.5)

    @cached_property
    def _gate(self) -> Tensor:
        """The witness's gate at the length of these scans, and 0 where they may not change."""
        gate = self.directions.smooth(self.axis.gate, GATE_FWHM)
        free = self.space.free
        return crop_or_pad(gate, free.shape[1], gate.mean(1, keepdim=True)).to(free.device) * free
