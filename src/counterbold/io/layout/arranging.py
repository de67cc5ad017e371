"""Bringing single scans into one order of axes and one order of regions."""

from dataclasses import dataclass

from counterbold.data import limits
from counterbold.data.brain.atlas import Atlas
from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.errors import naming_file
from counterbold.io.layout.blanks import restore_empty_frames
from counterbold.io.layout.matrix_regions import arrange_matrices
from counterbold.io.layout.regions import Alignment, align, mark_numbers_as_labels, name_columns
from counterbold.io.layout.time_axis import orient
from counterbold.io.recording import Recording


@dataclass(frozen=True)
class Arranger:
    """Orients and aligns recordings by the user's options."""

    kind: Kind
    axes: list[str]  # as the user named them
    atlas: Atlas | None
    column_order: Atlas | None  # names the columns of files that do not
    measure: str | None  # of matrices, if the user named it

    @property
    def n_regions(self) -> int | None:
        """How many regions the atlas has, if there is one."""
        return len(self.atlas) if self.atlas else None

    def arrange(self, recordings: list[Recording]) -> tuple[list[Recording], Alignment]:
        """Return the recordings with any frames in rows, and the region of each column."""
        if isinstance(self.kind, Matrix):
            return arrange_matrices(recordings, self.atlas, self.column_order, self.measure)
        recordings = self._orient(recordings, self.n_regions)
        if self.kind.has_time:
            with naming_file(recordings[0].where):
                limits.require_within(recordings[0].shape[1], limits.REGIONS, "regions")
            recordings = restore_empty_frames(recordings)
        recordings = mark_numbers_as_labels(recordings)
        if self.column_order:
            recordings = [name_columns(r, self.column_order) for r in recordings]
        return recordings, align(recordings, self.atlas, self.kind.has_time)

    def orient_hemisphere(self, recordings: list[Recording]) -> list[Recording]:
        """Put any frames in rows, for recordings that hold half of the regions."""
        return self._orient(recordings, self.n_regions // 2 if self.n_regions else None)

    def _orient(self, recordings: list[Recording], n_regions: int | None) -> list[Recording]:
        if not self.kind.has_time:
            return recordings
        layout = ",".join(axis for axis in self.axes if axis != "scans")
        return orient(recordings, layout or None, n_regions)
