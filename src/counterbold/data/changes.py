"""A counterfactual as what differs from its original, from which it is rebuilt bit for bit.

A change is a few named arrays, in one of three forms:

- Sparse: `changed`, with a bit for each value, and the `replacements` of the changed values.
- Dense: the three lower bytes of every value (`low_halves`, `third_bytes`), which are as good as
  random. The top byte holds the sign and the magnitude, which an edit mostly keeps, so `changed`
  and `replacements` are of that byte alone.
- Whole: the `counterfactual` itself, as in format 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from counterbold import store

CHANGE_ARRAYS = ("changed", "replacements", "low_halves", "third_bytes", "counterfactual")
MOST_SPARSE = 0.8  # the share of changed values above which the dense form is the smaller


def encode_change(original: np.ndarray, counterfactual: np.ndarray) -> dict[str, np.ndarray]:
    """Return the arrays from which `apply_change` rebuilds the counterfactual."""
    if original.dtype != np.float32 or counterfactual.dtype != np.float32:
        return {"counterfactual": counterfactual}
    old_bits, new_bits = _bits(original), _bits(counterfactual)
    is_changed = old_bits != new_bits
    if np.count_nonzero(is_changed) <= MOST_SPARSE * is_changed.size:
        return _changed_part(counterfactual.ravel(), is_changed)
    top_bytes = _top_bytes(new_bits)
    return {
        **_changed_part(top_bytes, top_bytes != _top_bytes(old_bits)),
        "low_halves": new_bits.astype(np.int16),  # older safetensors lack torch's uint16
        "third_bytes": (new_bits >> 16).astype(np.uint8),
    }


def apply_change(original: np.ndarray, change: Mapping[str, np.ndarray]) -> np.ndarray:
    """Rebuild a counterfactual, as a new array."""
    if "counterfactual" in change:
        return change["counterfactual"]
    positions = np.flatnonzero(np.unpackbits(change["changed"]).view(bool))
    if "low_halves" not in change:
        counterfactual = original.copy()
        counterfactual.ravel()[positions] = change["replacements"]
        return counterfactual
    bits = _bits(original) >> 24
    bits[positions] = change["replacements"]
    bits <<= 8
    bits |= change["third_bytes"]
    bits <<= 16
    bits |= change["low_halves"].view(np.uint16)
    return bits.view(np.float32).reshape(original.shape)


@dataclass
class StoredCounterfactual:
    """A function that rebuilds a counterfactual from disk each time it is called."""

    original: store.StoredArray
    file: Path
    prefix: str = ""  # of its change's arrays in the file

    def __call__(self) -> np.ndarray:
        change = store.read_arrays(self.file, CHANGE_ARRAYS, self.prefix)
        return apply_change(self.original(), change)


def _changed_part(values: np.ndarray, is_changed: np.ndarray) -> dict[str, np.ndarray]:
    positions = np.flatnonzero(is_changed)  # several times faster than indexing with the mask
    return {"changed": np.packbits(is_changed), "replacements": values[positions]}


def _bits(array: np.ndarray) -> np.ndarray:
    """(values,) integers. Unlike floats, they tell 0 from -0, and a NaN equals itself."""
    return array.ravel().view(np.uint32)


def _top_bytes(bits: np.ndarray) -> np.ndarray:
    return (bits >> 24).astype(np.uint8)
