"""What a model is given: a form of the scan, in windows and a layout, and perhaps covariates."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from counterbold.classifiers.inputs.forms import Arrays, Form
from counterbold.data.scan import Scan
from counterbold.data.windows import cut_windows
from counterbold.errors import InputError, require_choice

# One file for each form, and one row here.
INPUTS: dict[str, type[Form]] = {
    "arrays": Arrays,
}
LAYOUTS = ("frames,regions", "regions,frames")


@dataclass(frozen=True)
class Inputs:
    """The way from a batch of scans to the model's arguments."""

    form: Form
    layout: str = LAYOUTS[0]
    window: int | None = None  # the frames that it takes, if they are fixed

    def __post_init__(self) -> None:
        require_choice("layout", self.layout, LAYOUTS)

    def context(self, scans: Sequence[Scan]) -> Tensor | None:
        """Collect what the model takes beside each scan: (scans, k). It is never edited."""
        return None

    def __call__(self, x: Tensor) -> Tensor:
        """Cut each scan into its windows, and give those the model's form and layout."""
        if x.ndim == 3 and self.window:
            if x.shape[1] < self.window:
                raise InputError(
                    f"A scan has {x.shape[1]} frames; the model's window is {self.window}."
                )
            x = cut_windows(x, self.window)
        x = self.form(x)
        return x.mT if self.layout == "regions,frames" and x.ndim == 3 else x
