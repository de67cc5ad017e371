"""Counterfactual methods: one file each, and one row in this table."""

from counterbold.methods.anchored import Anchored
from counterbold.methods.attack import Attack
from counterbold.methods.base import Method
from counterbold.methods.cag import Cag
from counterbold.methods.chexplain import Chexplain
from counterbold.methods.dartagnan import Dartagnan
from counterbold.methods.diffscm import Diffscm
from counterbold.methods.dime import Dime
from counterbold.methods.dive import Dive
from counterbold.methods.dreamr import Dreamr
from counterbold.methods.dvce import Dvce
from counterbold.methods.latentshift import Latentshift
from counterbold.methods.swap import Swap

METHODS: dict[str, type[Method]] = {
    "anchored": Anchored,
    "dreamr": Dreamr,
    "dime": Dime,
    "diffscm": Diffscm,
    "dvce": Dvce,
    "dive": Dive,
    "latentshift": Latentshift,
    "chexplain": Chexplain,
    "dartagnan": Dartagnan,
    "cag": Cag,
    "swap": Swap,
    "attack": Attack,
}
