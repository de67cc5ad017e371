"""What a model is given: a form of the scan, in windows and a layout, and perhaps covariates."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from counterbold import store
from counterbold.classifiers.inputs.connectivity import Connectivity
from counterbold.classifiers.inputs.covariates import Covariates, GivenCovariates
from counterbold.classifiers.inputs.forms import Arrays, Form
from counterbold.classifiers.inputs.volume import Volume
from counterbold.data.cohort import Cohort
from counterbold.data.kinds import KINDS, Kind
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.data.scan import Scan
from counterbold.data.windows import cut_windows
from counterbold.errors import InputError, counted, require_choice

# One file for each form, and one row here.
INPUTS: dict[str, Callable[[], Form]] = {
    "arrays": Arrays,
    "volume": Volume,
    **{measure: partial(Connectivity, measure) for measure in MEASURES},
}
LAYOUTS = ("frames,regions", "regions,frames")


class Inputs:
    """The way from a batch of scans to the model's arguments.

    name: a key of INPUTS. window: the frames that the model takes, if they are fixed.
    """

    def __init__(
        self,
        name: str | None = None,
        layout: str = LAYOUTS[0],
        window: int | None = None,
        covariates: GivenCovariates = None,
    ) -> None:
        self.name = "arrays" if name is None else name
        require_choice("input", self.name, list(INPUTS))
        require_choice("layout", layout, LAYOUTS)
        self.form = INPUTS[self.name]()
        self.layout = layout
        self.window = window
        self.covariates = Covariates(covariates)
        self.kind: Kind = KINDS["series"]()  # of the scans that it was last prepared for
        self.has_learnt = False  # from any scans
        self.is_settled = False  # by an explainer's training scans, after which nothing changes

    def prepare(self, cohort: Cohort) -> None:
        """Get ready for a cohort, or refuse it. What has not been learnt yet is learnt from it."""
        self._take_kind(cohort.scan_kind)
        self.form.prepare(cohort)
        self.context(cohort)
        self.has_learnt = True

    def learn(self, train: Cohort, everyone: Cohort) -> None:
        """Learn the form from the training scans, and the covariates' levels from everyone's."""
        if not self.is_settled:
            self.covariates.learn(everyone, add_levels=True)
            self.form.learn(train)
        self.has_learnt = True

    def to_record(self) -> store.Record:
        """Collect what it has learnt, which is nothing for plain arrays without covariates."""
        if self._is_plain:
            return store.Record({})
        settings = {"input": self.name, "levels": dict(self.covariates.levels)}
        return store.Record(settings, self.form.state())

    def restore(self, kind: Kind, record: store.Record) -> None:
        """Get ready for scans of this kind, with as much of a record as applies to this model."""
        self._take_kind(kind)
        is_same_form = record.settings.get("input") == self.name
        self.form.restore(kind, record.tensors if is_same_form else {})
        self.covariates.restore(record.settings.get("levels", {}))
        self.is_settled |= is_same_form

    def _take_kind(self, kind: Kind) -> None:
        if self.window and not kind.has_activation:
            raise InputError(f"window= counts frames, and {kind.noun} have none; leave it out.")
        self.kind = kind

    @property
    def _is_plain(self) -> bool:
        return isinstance(self.form, Arrays) and not self.covariates

    @property
    def awaits_scans(self) -> bool:
        """Whether it may have something to learn, and has had nothing to learn it from."""
        return not (self._is_plain or self.has_learnt or self.is_settled)

    @property
    def gives_arrays(self) -> bool:
        """Whether the model gets each region's values, and no matrix or volume."""
        return isinstance(self.form, Arrays) and self.kind.has_activation

    def context(self, scans: Sequence[Scan]) -> Tensor | None:
        """Collect what the model takes beside each scan: (scans, k). It is never edited."""
        return self.covariates.of_scans(scans) if self.covariates and scans else None

    def __call__(self, x: Tensor) -> Tensor:
        """Cut each scan into its windows, and give those the model's form and layout."""
        if x.ndim == 3 and self.window:
            if x.shape[1] < self.window:
                raise InputError(
                    f"A scan has {counted(x.shape[1], 'frame')}; the model's window is "
                    f"{self.window}."
                )
            x = cut_windows(x, self.window)
        if self.gives_arrays and self.layout == "regions,frames" and x.ndim == 3:
            return x.mT
        return self.form(x)
