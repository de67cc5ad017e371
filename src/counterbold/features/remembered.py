"""Keeping a costly measure of each scan, for the many checks that ask for the same one."""

import weakref
from collections.abc import Callable, Hashable

from torch import Tensor

from counterbold.data import limits
from counterbold.data.scan import Scan


class Remembered:
    """A measure of a scan's array and censoring, whose values are kept while the scan lives.

    Scans with the same source share a value, as an explanation's original does with the scan that
    it was made from. At most `limits.RESIDENT_BYTES` are kept; the rest is measured each time.
    """

    def __init__(self, measure: Callable[[Scan], Tensor]) -> None:
        self.measure = measure
        self.n_bytes = 0
        self._values: dict[Hashable, Tensor] = {}

    def __call__(self, scan: Scan) -> Tensor:
        """Look the value up, or measure it. It must not be changed in place."""
        key = id(scan.source), scan.censored.tobytes()  # the scan keeps its source's id in use
        value = self._values.get(key)
        if value is not None:
            return value
        value = self.measure(scan)
        if self.n_bytes + value.nbytes <= limits.RESIDENT_BYTES:
            self._values[key] = value
            self.n_bytes += value.nbytes
            weakref.finalize(scan, self._forget, key, value.nbytes)
        return value

    def _forget(self, key: Hashable, n_bytes: int) -> None:
        self._values.pop(key, None)
        self.n_bytes -= n_bytes
