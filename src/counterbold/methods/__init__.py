"""Counterfactual methods: one file each, and one row in this table."""

from counterbold.methods.base import Method
from counterbold.methods.dreamr import Dreamr

METHODS: dict[str, type[Method]] = {"dreamr": Dreamr}
