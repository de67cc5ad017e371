"""The largest inputs that are accepted, all well above real studies."""

from counterbold.errors import InputError

REGIONS = 5_000  # of a series; connectivity and the Gaussian prior grow with its square
FRAMES = 1_000_000
MAP_ELEMENTS = 4_000_000
TEXT_BYTES = 512 << 20  # of one table, unpacked
ARRAY_BYTES = 8 << 30  # of one NumPy archive, MATLAB, HDF5 or GIFTI file, which is read whole
IMAGE_BYTES = 128 << 30  # of one NIfTI or CIFTI image, which is read in parts
# A larger cohort or result stays on disk, and is read as it is used. It also bounds the
# correlations that are remembered.
RESIDENT_BYTES = 1 << 30


def require_within(count: int, limit: int, what: str) -> None:
    """Refuse a count past its limit. The caller adds the file's name to the message."""
    if count > limit:
        raise InputError(f"it has {count:,} {what}, and the limit is {limit:,}")
