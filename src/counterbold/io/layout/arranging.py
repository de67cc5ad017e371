"""From recordings in any layout to one order of axes and of regions."""

from dataclasses import dataclass

from counterbold.data import limits
from counterbold.data.brain.atlas import Atlas
from counterbold.errors import naming_file
from counterbold.io.layout.blanks import with_empty_frames
from counterbold.io.layout.regions import Alignment, align, named_in_order, trusting_numbers
from counterbold.io.layout.time_axis import orient
from counterbold.io.recording import Recording


@dataclass(frozen=True)
class Arranging:
    kind: str
    axes: list[str]  # as the user named them
    atlas: Atlas | None
    order: Atlas | None  # names the columns of files that do not

    @property
    def size(self) -> int | None:
        return len(self.atlas) if self.atlas else None

    def arrange(self, recordings: list[Recording]) -> tuple[list[Recording], Alignment]:
        recordings = self._upright(recordings, self.size)
        if self.kind == "series":
            with naming_file(recordings[0].where):
                limits.require_within(recordings[0].shape[1], limits.REGIONS, "regions")
            recordings = with_empty_frames(recordings)
        recordings = trusting_numbers(recordings)
        if self.order:
            recordings = [named_in_order(r, self.order) for r in recordings]
        return recordings, align(recordings, self.atlas, self.kind == "series")

    def upright_halves(self, recordings: list[Recording]) -> list[Recording]:
        return self._upright(recordings, self.size and self.size // 2)

    def _upright(self, recordings: list[Recording], regions: int | None) -> list[Recording]:
        layout = ",".join(axis for axis in self.axes if axis != "scans") or None
        return orient(recordings, layout, regions) if self.kind == "series" else recordings
