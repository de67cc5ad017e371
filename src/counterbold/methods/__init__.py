"""Counterfactual methods: one file each, and one row in this table."""

from counterbold.methods.anchored.method import Anchored
from counterbold.methods.attack import Attack
from counterbold.methods.base import Method
from counterbold.methods.diffusion.diffscm import Diffscm
from counterbold.methods.diffusion.dime import Dime
from counterbold.methods.diffusion.dreamr import Dreamr
from counterbold.methods.diffusion.dvce import Dvce
from counterbold.methods.generative.cag import Cag
from counterbold.methods.generative.chexplain import Chexplain
from counterbold.methods.generative.dartagnan import Dartagnan
from counterbold.methods.generative.dive import Dive
from counterbold.methods.generative.latentshift import Latentshift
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
