"""Averaging a model that stays random in evaluation mode, over draws that can be repeated.

Each scan is given to the model by itself, as a batch of copies, and the n-th call for any scan has
the same seed. The average is therefore a fixed function of the scan, whatever batch it came in.
"""

import itertools
import math
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

COPIES = 8  # of a scan in one call, at most
MOST_VALUES = 1 << 22  # in a call of more than two copies
TRIAL_CALLS = 6  # to measure the noise
FRESH_SEED = 1 << 16  # of the first call that no method has seen
FRESH_CALLS = (4, 8, 16, 32, 64, 128)  # after each of these, the evidence is weighed
SURE_ERRORS = 3.0  # standard errors by which a margin must differ from zero


class Precision(NamedTuple):
    """How exact an average should be, and what that may cost."""

    error: float  # its standard error, as a share of the standard deviation between scans
    most_draws: int


FOR_CLASSES = Precision(0.15, 64)
FOR_NUMBERS = Precision(0.03, 256)  # a prediction has to land within a tolerance

Call = Callable[[int, int], Tensor]  # from a number of copies and a seed to one scan's mean logits


@dataclass(frozen=True)
class Draws:
    """How many of a model's answers are averaged, and how noisy those are."""

    copies: int
    calls: int
    noise: float  # the standard deviation of one call's margin, or of its prediction

    @classmethod
    def measure(cls, scans: Sequence[Call], values: int, precision: Precision) -> "Draws":
        """Choose the fewest draws that reach a precision on some scans, each of so many values."""
        copies = max(2, min(COPIES, MOST_VALUES // values))
        seeds = itertools.count()
        trials = [[call(copies, next(seeds)) for _ in range(TRIAL_CALLS)] for call in scans]
        logits = torch.stack([torch.stack(row) for row in trials]).double()
        margins = logits if logits.shape[2] == 1 else logits - logits.roll(1, 2)
        variance = float(margins.var(1).nanmean().nan_to_num())
        between = float(margins.mean(1).var(0).nanmean().nan_to_num()) - variance / TRIAL_CALLS
        needed = copies * variance / max(precision.error**2 * between, 1e-30)
        count = 2 ** math.ceil(math.log2(min(max(needed, 2), precision.most_draws)))
        per_call = min(copies, count)
        return cls(per_call, count // per_call, math.sqrt(variance * copies / per_call))

    @property
    def count(self) -> int:
        """The answers in one average."""
        return self.copies * self.calls

    @property
    def error(self) -> float:
        """The standard error of the average's margin."""
        return self.noise / math.sqrt(self.calls)

    @property
    def note(self) -> str:
        """Tell the user what is explained."""
        return (
            "The model stays random in evaluation mode, so its average answer is explained. Edits "
            f"are fitted to the mean of {self.count} seeded draws, and each outcome is checked "
            "with fresh ones."
        )

    def average(self, call: Call) -> Tensor:
        """Average one scan's logits over the draws that the methods work with."""
        return torch.stack([call(self.copies, seed) for seed in range(self.calls)]).mean(0)

    def confirm(self, call: Call, margin: Callable[[Tensor], Tensor]) -> tuple[Tensor, bool]:
        """Average fresh draws until the sign of a margin is clear, and say whether it became so.

        margin: from (batch, classes) to (batch,).
        """
        answers: list[Tensor] = []
        for total in FRESH_CALLS:
            if total < self.calls:
                continue
            answers += [call(self.copies, FRESH_SEED + i) for i in range(len(answers), total)]
            logits = torch.stack(answers)
            distance = float(margin(logits.mean(0, keepdim=True)).abs())
            noise = max(self.noise, float(margin(logits).std()))
            if math.isnan(distance) or distance > SURE_ERRORS * noise / math.sqrt(total):
                return logits.mean(0), True
        return logits.mean(0), False


class _Source(NamedTuple):
    """One generator of random numbers."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]


def _source_of(generator: Any) -> _Source:
    if isinstance(generator, torch.Generator):
        return _Source(generator.get_state, generator.set_state, generator.manual_seed)
    if isinstance(generator, np.random.Generator):
        bits: Any = generator.bit_generator
        return _Source(
            lambda: bits.state,
            lambda state: setattr(bits, "state", state),
            lambda seed: setattr(bits, "state", type(bits)(seed).state),
        )
    if hasattr(generator, "getstate"):
        return _Source(generator.getstate, generator.setstate, generator.seed)
    return _Source(generator.get_state, generator.set_state, generator.seed)


@contextmanager
def repeatable(generators: Sequence[Any], seed: int) -> Iterator[Callable[[], bool]]:
    """Seed a model's generators and the global ones, and put them back when the block ends.

    It yields a test of whether any random number has been drawn since.
    """
    everywhere = [torch.default_generator, np.random, random]
    sources = [*map(_source_of, [*everywhere, *generators, *torch.cuda.default_generators])]
    if torch.backends.mps.is_available():
        mps = torch.mps
        sources.append(_Source(mps.get_rng_state, mps.set_rng_state, mps.manual_seed))

    def reseed() -> None:
        for position, source in enumerate(sources):
            source.seed(1000 * seed + position)

    def snapshot() -> bytes:
        states = [source.get_state() for source in sources]
        return pickle.dumps([s.tolist() if isinstance(s, Tensor) else s for s in states])

    def has_drawn() -> bool:
        after = snapshot()
        reseed()
        return snapshot() != after

    before = [source.get_state() for source in sources]
    try:
        reseed()
        yield has_drawn
    finally:
        for source, state in zip(sources, before, strict=True):
            source.set_state(state)
