"""The series itself, frame by frame."""

from collections.abc import Sequence

from counterbold.data.scan import Scan

UNTIMED_SHARE = 0.1


def have_frame_times(scans: Sequence[Scan]) -> bool:
    """Whether nearly all have each frame at its time: none were taken out at unknown places."""
    return sum(scan.unplaced_frames > 0 for scan in scans) <= UNTIMED_SHARE * len(scans)
