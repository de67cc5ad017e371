"""Counterfactual methods: one file each, and one row in this table."""

from counterbold.methods.anchored import Anchored
from counterbold.methods.attack import Attack
from counterbold.methods.base import Method
from counterbold.methods.cag import Cag
from counterbold.methods.dreamr import Dreamr

METHODS: dict[str, type[Method]] = {
    "anchored": Anchored,
    "dreamr": Dreamr,
    "cag": Cag,
    "attack": Attack,
}
