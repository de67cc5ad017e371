"""Measures are shared by scans with one source, within a budget, and no longer than they live."""

from dataclasses import replace

import numpy as np
import pytest

import counterbold as cb
from counterbold.data import limits
from counterbold.features.connectivity import _series_correlations, correlations
from counterbold.features.remembered import Remembered


@pytest.fixture
def scans():
    return list(cb.simulate(people=4, regions=5, frames=20)[0])


def test_scans_share_correlations_only_if_they_have_one_source_and_one_censoring(scans):
    scan = scans[0]
    assert correlations(scan) is correlations(replace(scan, name="another"))
    censored = replace(scan, censored=np.arange(20) < 8)
    expected = np.corrcoef(scan.array[8:].T)[np.triu_indices(5, 1)]
    np.testing.assert_allclose(correlations(censored), expected, atol=1e-5)


def test_a_new_array_never_gets_the_value_of_one_whose_address_it_took(scans):
    rng = np.random.default_rng(0)
    for _ in range(50):
        scan = replace(scans[0], source=rng.normal(size=(20, 5)).astype(np.float32))
        expected = np.corrcoef(scan.array.T)[np.triu_indices(5, 1)]
        np.testing.assert_allclose(correlations(scan), expected, atol=1e-5)
        del scan


def test_no_more_than_the_budget_is_kept_and_it_is_freed_with_the_scans(scans, monkeypatch):
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 100)  # each value has 40
    remembered = Remembered(_series_correlations.measure)
    first, second, _, third = [remembered(scans[i]) for i in (0, 1, 0, 2)]
    assert remembered(scans[0]) is first and remembered(scans[2]) is third
    assert remembered(scans[1]) is not second  # it was unused for longest
    assert remembered.n_bytes == 80
    del scans[:2]
    assert remembered.n_bytes == 40


def test_a_scan_on_disk_is_read_once(scans):
    readings = []

    def read():
        readings.append(1)
        return scans[0].array

    on_disk = replace(scans[0], source=read)
    assert correlations(on_disk).equal(correlations(on_disk))
    assert len(readings) == 1
