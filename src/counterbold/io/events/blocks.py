"""Which frames of a run belong to each of its events."""

import math
from dataclasses import dataclass, replace

from counterbold.data.kinds.base import FEWEST_FRAMES
from counterbold.data.task import Event
from counterbold.errors import InputError

DELAY = 5.0  # seconds until the double-gamma response to a block is half-way up
OVERHANG = 0.25  # of a block's frames, which may come before its response
MILLISECONDS = 20  # onsets of so many run lengths are not in seconds


@dataclass(frozen=True)
class Block:
    label: str
    start: int  # frames
    stop: int
    marks: tuple[Event, ...] = ()
    fault: str | None = None  # why it cannot be a scan
    widened: bool = False  # its event lasts fewer frames
    cut_short: bool = False  # by either end of the run
    held_back: bool = False  # shifted by less than the lag, to end with the run


@dataclass(frozen=True)
class Timeline:
    """A run's frames. Onsets count from the first of them."""

    frames: int
    tr: float

    @property
    def seconds(self) -> float:
        return self.frames * self.tr

    def frame_at(self, seconds: float) -> int:
        """The first one acquired then or later."""
        return math.ceil(seconds / self.tr - 1e-6)

    def require_within(self, events: list[Event]) -> None:
        """A run may stop early, but one that misses most of its events is on another clock."""
        late = [event.onset for event in events if event.onset >= self.seconds]
        if 2 * len(late) > len(events) or max(late, default=0) > MILLISECONDS * self.seconds:
            raise InputError(
                f"{len(late)} of its {len(events)} onsets lie past its end at {self.seconds:g} s, "
                f"up to {max(late):g}; check the TR of {self.tr:g} s, and that onsets are seconds "
                "from this run's start"
            )

    def blocks(
        self, events: list[Event], lag: float, widen: bool, keep_length: bool
    ) -> list[Block]:
        """The frames acquired in [onset, onset + duration), shifted by the lag.

        widen: a shorter event gets the `FEWEST_FRAMES` around the middle of that span.
        keep_length: a long block that the lag pushes past the run's end is shifted less.
        """
        shortest = FEWEST_FRAMES * self.tr
        long = [event for event in events if event.duration >= shortest]
        blocks = []
        for event in events:
            start = self.frame_at(event.onset + lag)
            stop = self.frame_at(event.onset + event.duration + lag)
            if event.duration < 0:
                block = Block(event.label, 0, 0, fault="its duration is negative")
            elif keep_length and self._is_just_pushed_out(event, start, stop):
                block = Block(
                    event.label, self.frames - (stop - start), self.frames, held_back=True
                )
            elif stop - start >= FEWEST_FRAMES or not widen:
                block = self._clipped(event, start, stop, lag)
            elif around := next((other for other in long if _is_during(event, other)), None):
                fault = f"it is a brief event within a block of {around.label}"
                block = Block(event.label, 0, 0, fault=fault)
            else:
                start = self.frame_at(event.onset + (event.duration - shortest) / 2 + lag)
                block = self._clipped(event, start, start + FEWEST_FRAMES, lag)
                block = replace(block, widened=True)
            blocks.append(block)
        return blocks

    def _is_just_pushed_out(self, event: Event, start: int, stop: int) -> bool:
        was_inside = event.onset >= 0 and self.frame_at(event.onset + event.duration) <= self.frames
        overhang = stop - self.frames
        return (
            was_inside and 0 < overhang <= OVERHANG * (stop - start) and stop - start <= self.frames
        )

    def _clipped(self, event: Event, start: int, stop: int, lag: float) -> Block:
        first, last = (min(max(0, frame), self.frames) for frame in (start, stop))
        cut_short = last - first < stop - start
        if last - first >= min(FEWEST_FRAMES, self.frames):
            fault = None
        elif event.onset >= self.seconds:
            fault = f"its onset lies past the run's end at {self.seconds:g} s"
        elif cut_short:
            fault = f"with a lag of {lag:g} s, only {last - first} of its frames lie within the run"
        else:
            fault = (
                f"it has {last - first} frames, and {FEWEST_FRAMES} are needed; brief events get "
                "as many unless the lag is 0 or scaling is by block"
            )
        return Block(event.label, first, last, fault=fault, cut_short=cut_short)


def _is_during(event: Event, block: Event) -> bool:
    return block.onset <= event.onset < block.onset + block.duration
