"""Keeping a costly measure of each scan, for the many checks that ask for the same one."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress

from torch import Tensor

from counterbold.data import limits
from counterbold.data.scan import Scan


class Remembered:
    """A measure of a scan's array and censoring, whose values are kept while the scan lives.

    Scans with the same source share a value, as an explanation's original does with the scan that
    it was made from. Past `limits.RESIDENT_BYTES`, the values unused for longest are dropped.
    """

    def __init__(self, measure: Callable[[Scan], Tensor]) -> None:
        self.measure = measure
        self.n_bytes = 0
        self._values: OrderedDict[Hashable, Tensor] = OrderedDict()

    def __call__(self, scan: Scan) -> Tensor:
        """Look the value up, or measure it. It must not be changed in place."""
        # A source on disk may know its digest. Otherwise the scan keeps its source's id in use.
        source = getattr(scan.source, "digest", None) or id(scan.source)
        key = source, scan.censored.tobytes()
        with suppress(KeyError):
            self._values.move_to_end(key)
            return self._values[key]
        value = self._values[key] = self.measure(scan)
        self.n_bytes += value.nbytes
        weakref.finalize(scan, self._forget, key)
        while self.n_bytes > limits.RESIDENT_BYTES:
            self.n_bytes -= self._values.popitem(last=False)[1].nbytes
        return value

    def _forget(self, key: Hashable) -> None:
        value = self._values.pop(key, None)
        if value is not None:
            self.n_bytes -= value.nbytes
