"""What every form in the table INPUTS must do, on every kind of scan."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from nibabel.cifti2 import BrainModelAxis

import counterbold as cb
from counterbold.classifiers.inputs import INPUTS, LAYOUTS, Inputs
from counterbold.data.kinds import KINDS
from tests.support import matrices
from tests.support.kinds import FRAMES, cohort_of

SCANS, REGIONS = 4, 6


def batch(cohort):
    return torch.from_numpy(np.stack([scan.array for scan in cohort]))


def accepted(name, **gaps):
    """The prepared form and a batch, for each kind that it takes. There must be one."""
    grid = BrainModelAxis.from_mask(np.arange(8).reshape(2, 2, 2) < REGIONS, affine=np.eye(4))
    cohorts = [cohort_of(kind, SCANS, REGIONS, **gaps) for kind in KINDS]
    cohorts.append(replace(cohort_of("map", SCANS, REGIONS, **gaps), space=grid))
    for measure in ("binary", "weights"):
        cohorts.append(matrices.cohort_of(matrices.matrices(measure)[:SCANS], measure=measure))
    cases = []
    for cohort in cohorts:
        form = INPUTS[name]()
        try:
            form.prepare(cohort)
        except cb.InputError:
            continue
        cases.append((form, batch(cohort)))
    assert cases, f"{name} takes no kind of scan in tests/support/kinds.py"
    return cases


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", INPUTS)
def test_a_form_converts_a_kind_or_refuses_it_by_name_beforehand(name, kind):
    form, cohort = INPUTS[name](), cohort_of(kind, SCANS, REGIONS)
    try:
        form.prepare(cohort)
    except cb.InputError as error:
        assert kind in str(error) or cohort.scan_kind.noun in str(error)
        return
    x = batch(cohort)
    assert len(form(x)) == SCANS
    assert torch.equal(x, batch(cohort)), "it must not work in place"


@pytest.mark.parametrize("name", INPUTS)
def test_a_forms_gradient_is_its_slope(name):
    for form, x in accepted(name):
        x = x.double().requires_grad_()
        assert form(x).requires_grad
        assert torch.autograd.gradcheck(form, x, fast_mode=True)


@pytest.mark.parametrize("name", INPUTS)
def test_a_scans_form_does_not_depend_on_its_batch(name):
    for form, x in accepted(name):
        torch.testing.assert_close(torch.cat([form(scan) for scan in x.split(1)]), form(x))
        torch.testing.assert_close(form(x.flip(0)).flip(0), form(x))


@pytest.mark.parametrize("name", INPUTS)
def test_gaps_leave_a_form_and_its_gradient_finite(name):
    for form, x in accepted(name, missing=[1], censored=[3]):
        converted = form(x.requires_grad_())
        (gradient,) = torch.autograd.grad(converted.square().sum(), x)
        assert converted.isfinite().all() and gradient.isfinite().all()


def test_series_are_cut_into_windows_and_laid_out_as_the_model_takes_them():
    x, window = batch(cohort_of("series", SCANS, REGIONS)), FRAMES // 2
    windows = Inputs(None, "regions,frames", window)(x)
    starts = (0, window // 2, window)
    expected = [scan[start : start + window].T for scan in x for start in starts]
    assert torch.equal(windows, torch.stack(expected))
    with pytest.raises(cb.InputError, match="window"):
        Inputs(None, LAYOUTS[0], FRAMES + 1)(x)
