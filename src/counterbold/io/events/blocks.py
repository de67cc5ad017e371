"""Decides which frames of a run belong to each of its events."""

import math
from dataclasses import dataclass, replace

from counterbold.data.kinds.base import FEWEST_FRAMES
from counterbold.data.task import Event
from counterbold.errors import InputError, counted

DEFAULT_LAG = 5.0  # seconds until the double-gamma response to a block is half-way up
MAX_OVERHANG = 0.25  # the share of a block's frames that may be moved to before its response
MAX_RUN_LENGTHS = 20  # a later onset is in milliseconds, and not in seconds


@dataclass(frozen=True)
class Block:
    """The frames [start, stop) of a run, which become one scan."""

    label: str
    start: int
    stop: int
    marks: tuple[Event, ...] = ()  # the events within a run that is kept whole
    event: Event | None = None  # that cut it out, with its onset counted from `start`
    fault: str | None = None  # why it cannot be a scan
    widened: bool = False  # its event lasts fewer frames
    cut_short: bool = False  # by either end of the run
    held_back: bool = False  # shifted by less than the lag, to end with the run


@dataclass(frozen=True)
class Timeline:
    """The times of a run's frames. Onsets count from the first of them."""

    n_frames: int
    tr: float

    @property
    def seconds(self) -> float:
        """The run's duration."""
        return self.n_frames * self.tr

    def frame_at(self, seconds: float) -> int:
        """Return the first frame that is acquired at this time or later."""
        return math.ceil(seconds / self.tr - 1e-6)

    def require_within(self, events: list[Event]) -> None:
        """Refuse events on another clock. A run may stop early, but not before most of them."""
        late = [event.onset for event in events if event.onset >= self.seconds]
        if len(late) > len(events) / 2 or max(late, default=0) > MAX_RUN_LENGTHS * self.seconds:
            raise InputError(
                f"{len(late)} of its {len(events)} onsets lie past its end at {self.seconds:g} s, "
                f"up to {max(late):g}; check the TR of {self.tr:g} s, and that onsets are seconds "
                "from this run's start"
            )

    def blocks(
        self, events: list[Event], lag: float, widen: bool, keep_length: bool
    ) -> list[Block]:
        """Give each event the frames acquired in [onset, onset + duration), shifted by the lag.

        Args:
            events: The run's events.
            lag: Seconds by which the signal follows them.
            widen: Whether a briefer event gets the `FEWEST_FRAMES` around the middle of that span.
            keep_length: Whether a long block that the lag pushes past the end is shifted less.
        """
        min_duration = FEWEST_FRAMES * self.tr
        long_events = [event for event in events if event.duration >= min_duration]
        blocks = []
        for event in events:
            start = self.frame_at(event.onset + lag)
            stop = self.frame_at(event.onset + event.duration + lag)
            length = stop - start
            if event.duration < 0:
                block = Block(event.label, 0, 0, fault="its duration is negative")
            elif keep_length and self._lag_pushes_slightly_past_end(event, start, stop):
                block = Block(event.label, self.n_frames - length, self.n_frames, held_back=True)
            elif widen and length < FEWEST_FRAMES:
                block = self._widen(event, lag, long_events)
            else:
                block = self._clip(event, start, stop, lag)
            onset = event.onset - block.start * self.tr
            blocks.append(replace(block, event=event._replace(onset=onset)))
        return blocks

    def _lag_pushes_slightly_past_end(self, event: Event, start: int, stop: int) -> bool:
        if event.onset < 0 or self.frame_at(event.onset + event.duration) > self.n_frames:
            return False
        length = stop - start
        overhang = stop - self.n_frames
        return length <= self.n_frames and 0 < overhang <= MAX_OVERHANG * length

    def _widen(self, event: Event, lag: float, long_events: list[Event]) -> Block:
        for other in long_events:
            if other.onset <= event.onset < other.onset + other.duration:
                fault = f"it is a brief event within a block of {other.label}"
                return Block(event.label, 0, 0, fault=fault)
        min_duration = FEWEST_FRAMES * self.tr
        start = self.frame_at(event.onset + (event.duration - min_duration) / 2 + lag)
        return replace(self._clip(event, start, start + FEWEST_FRAMES, lag), widened=True)

    def _clip(self, event: Event, start: int, stop: int, lag: float) -> Block:
        """The part of [start, stop) that lies within the run."""
        clipped_start = min(max(0, start), self.n_frames)
        clipped_stop = min(max(0, stop), self.n_frames)
        length = clipped_stop - clipped_start
        cut_short = length < stop - start
        if length >= min(FEWEST_FRAMES, self.n_frames):
            fault = None
        elif event.onset >= self.seconds:
            fault = f"its onset lies past the run's end at {self.seconds:g} s"
        elif cut_short:
            fault = f"with a lag of {lag:g} s, only {length} of its frames lie within the run"
        else:
            fault = (
                f"it has {counted(length, 'frame')}, and {FEWEST_FRAMES} are needed; brief events "
                "get as many unless the lag is 0 or scaling is by block"
            )
        return Block(event.label, clipped_start, clipped_stop, fault=fault, cut_short=cut_short)
