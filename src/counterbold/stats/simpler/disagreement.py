"""The places where the edit and the simpler maps disagree by more than noise.

Each map is judged against its own largest value. A place is *strong* if it reaches half of that,
and its interval excludes 0. It is *weak* if it is under a fifth, and its interval excludes a half.
The intervals have Bonferroni's correction for the kinds, and for the places that are looked at.
"""

import numpy as np

from counterbold.stats.significance import ALPHA
from counterbold.stats.simpler.maps import Estimate

STRONG, WEAK = 0.5, 0.2  # shares of a map's largest value
N_KINDS = 4


def disagreements(
    edit: Estimate, difference: Estimate, weights: np.ndarray, deviations: np.ndarray
) -> dict[str, np.ndarray]:
    """Mark the features of each kind of disagreement. None is of two kinds.

    deviations: (features,), the SDs. The edit and the weights are judged in these, as the
    difference is, so that no feature stands out by its units.
    """
    deviations = np.where(deviations > 0, deviations, np.nan)
    edit = edit._replace(value=edit.value / deviations, error=edit.error / deviations)
    is_edited, differs = _is_strong(edit), _is_strong(difference)
    is_weighted = _shares(weights * deviations) >= STRONG
    is_opposite = edit.value * difference.value < 0
    is_opposite &= _excludes_zero(difference, among=is_edited)
    is_unedited = _is_weak(edit, among=differs | is_weighted)
    return {
        "opposite": is_opposite,
        "only_edit": _is_weak(difference, among=is_edited) & ~is_opposite,
        "only_difference": is_unedited & differs,
        "only_weights": is_unedited & ~differs,
    }


def _largest(values: np.ndarray) -> float:
    return float(np.fmax.reduce(np.abs(values), initial=0)) or np.nan


def _shares(values: np.ndarray) -> np.ndarray:
    return np.abs(values) / _largest(values)


def _margin(estimate: Estimate, among: np.ndarray) -> np.ndarray:
    return estimate.margin(ALPHA / (N_KINDS * max(1, int(among.sum()))))


def _excludes_zero(estimate: Estimate, among: np.ndarray) -> np.ndarray:
    return among & (np.abs(estimate.value) > _margin(estimate, among))


def _is_strong(estimate: Estimate) -> np.ndarray:
    is_known = np.isfinite(estimate.value)
    return (_shares(estimate.value) >= STRONG) & _excludes_zero(estimate, among=is_known)


def _is_weak(estimate: Estimate, among: np.ndarray) -> np.ndarray:
    upper_limit = np.abs(estimate.value) + _margin(estimate, among)
    is_surely_not_strong = upper_limit < STRONG * _largest(estimate.value)
    return among & (_shares(estimate.value) < WEAK) & is_surely_not_strong
