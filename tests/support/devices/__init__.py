"""Running a test on a second device: the GPU, or else a stand-in for one.

Once the stand-in is registered, torch takes it for the machine's accelerator. So it lives in a
process of its own, to which each test is sent with its arguments.
"""

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, wraps

import pytest
import torch

from counterbold.runtime import hardware
from tests.support.devices import stand_in

HAS_GPU = torch.cuda.is_available() or torch.backends.mps.is_available()


def on_second_device(test):
    """Run a test where the device "auto" is not the CPU."""
    return test if HAS_GPU else on_stand_in(test)


def on_stand_in(test):
    """Run a test where the device "auto" is the stand-in. Its arguments must pickle.

    It also fails if a refusal was caught, or if it ran an operator that does not repeat on CUDA.
    """

    @wraps(test)
    def send(**arguments):
        if not stand_in.IS_POSSIBLE:
            pytest.skip("this torch is too old for the stand-in device")
        where = test.__module__, test.__name__
        _process().submit(_run, *where, arguments, dict(os.environ)).result()

    return send


def allow_unrepeatable(*operators):
    """Excuse the calls that this test has made to these operators."""
    for operator in operators:
        stand_in.unrepeatable.pop(operator, None)


@cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _install_stand_in)


def _install_stand_in():
    stand_in.register()
    hardware.KINDS = (stand_in.NAME, "cpu")
    hardware.usable_devices = lambda kind: int(kind in hardware.KINDS)


def _run(module, name, arguments, environment):
    test = getattr(importlib.import_module(module), name)
    os.environ.update(environment)
    torch.manual_seed(0)
    stand_in.refusals.clear()
    stand_in.unrepeatable.clear()
    getattr(test, "__wrapped__", test)(**arguments)
    assert not stand_in.unrepeatable, f"These do not repeat on CUDA: {stand_in.unrepeatable}"
    assert not stand_in.refusals, f"Errors were caught and hidden: {set(stand_in.refusals)}"
