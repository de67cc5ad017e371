"""Counterfactual methods: one file each, and one row in this table."""

from collections import UserDict
from pkgutil import resolve_name
from typing import Any

from counterbold.methods.base import Method


class MethodTable(UserDict[str, Any]):
    """The methods by name. A row that is a "module:class" here is imported when it is asked for."""

    def __getitem__(self, name: str) -> type[Method]:
        row = self.data[name]
        return resolve_name(f"{__name__}.{row}") if isinstance(row, str) else row


METHODS = MethodTable(
    anchored="anchored.method:Anchored",
    dreamr="diffusion.dreamr:Dreamr",
    dime="diffusion.dime:Dime",
    diffscm="diffusion.diffscm:Diffscm",
    dvce="diffusion.dvce:Dvce",
    dive="generative.dive:Dive",
    latentshift="generative.latentshift:Latentshift",
    chexplain="generative.chexplain:Chexplain",
    dartagnan="generative.dartagnan:Dartagnan",
    cag="generative.cag:Cag",
    swap="swap:Swap",
    attack="attack:Attack",
)
