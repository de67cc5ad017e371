"""One scan's counterfactual for one target, as plain data."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import torch

from counterbold import store
from counterbold.data import limits
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.changes import (
    CHANGE_ARRAYS,
    StoredCounterfactual,
    apply_change,
    encode_change,
)
from counterbold.data.factors import FactorChange, factor_table
from counterbold.data.kinds import KINDS, Kind, kind_from_settings
from counterbold.data.scan import Scan
from counterbold.data.task import Event
from counterbold.errors import InputError, require_choice

if TYPE_CHECKING:
    from counterbold.data.brain.images import Image

Status = Literal["flipped", "not_flipped", "already_target", "failed"]
LARGE = ("original", "counterfactual")
OF_THE_RESULT = ("anatomy", "region_names")
OF_THE_SCAN = {"original", "missing", "censored", "source_original"}  # whatever the target


@dataclass(frozen=True)
class Size:
    """How large an edit is, in standard deviations of the original."""

    proximity: float  # 100 × the mean square
    sparsity: float  # the percentage of entries above 1
    by_region: np.ndarray  # RMS; NaN where not measured
    by_frame: np.ndarray
    mean_by_frame: np.ndarray  # the signed mean over regions, in the scan's own units

    @property
    def rms(self) -> float:
        """The root mean square of the whole change."""
        return self.proximity**0.5 / 10


class Array:
    """A field that holds an array, or reads one from disk whenever it is asked for."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> np.ndarray:
        if instance is None:
            raise AttributeError(self.name)  # tells `dataclass` that there is no default
        value = vars(instance)[self.name]
        return value() if callable(value) else value

    def __set__(self, instance: object, value: np.ndarray | Callable[[], np.ndarray]) -> None:
        vars(instance)[self.name] = value


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation:
    """A scan, its counterfactual, and what the model says of each."""

    scan: str
    participant: str
    label: str | None
    predicted: str | float | None  # None if the model gave no finite answer
    target: str | float  # numbers are a regressor's
    status: Status
    strength: float | None  # of the attempt that was kept
    probability_before: float | None  # of the target class
    probability_after: float | None
    original: Array = Array()  # (frames, regions), or a map
    counterfactual: Array = Array()
    missing: np.ndarray  # (regions,), or like the map
    censored: np.ndarray  # (frames,); empty for a map
    reason: str | None = None  # why it did not flip, as a sentence
    caveat: str | None = None  # why to read it with care, likewise
    factor_changes: tuple[FactorChange, ...] = ()  # of every factor of the fit, changed or not
    alternatives: list["Explanation"] = field(default_factory=list)  # other ways to the target
    run: str | None = None
    predicted_after: str | float | None = None
    fold: int = 0  # which of several models it explains
    # For an image drawn from a map: that map (NaN where missing), its change, and whether it flips.
    source_original: np.ndarray | None = None
    source_difference: np.ndarray | None = None
    survives: bool | None = None
    scores: dict[str, float] = field(default_factory=dict)  # the original's logits
    seconds: float | None = None  # its share of its batch's time
    tr: float | None = None
    events: tuple[Event, ...] = ()
    cut_from: Event | None = None  # a block's event; its onset is negative after a lag
    unplaced_frames: int = 0  # taken out of the scan at unknown times
    kind: Kind
    covariates: dict[str, str] = field(default_factory=dict)  # what the model took beside the scan
    anatomy: Anatomy | None = None  # its result's, which stores it once for all
    region_names: Sequence[str] = ()  # likewise; for a drawn image, those of its map

    def __repr__(self) -> str:
        return f"Explanation({self.scan}, from {self.predicted} to {self.target}, {self.status})"

    def altered(self, **changes: Any) -> "Explanation":
        """Do as `dataclasses.replace` does, without reading the arrays that are on disk."""
        return Explanation(**{f.name: vars(self)[f.name] for f in fields(self)} | changes)

    @property
    def difference(self) -> np.ndarray:
        """The counterfactual minus the original."""
        return self.kind.difference(self.counterfactual, self.original)

    @property
    def factors(self) -> pd.DataFrame:
        """What changed in this scan, in words and numbers.

        Returns:
            A row for each factor that the edit moved, the largest `share` in the model's change of
            mind first. It has a `description`, the `feature` and the `regions`, this scan's
            `value`, the target class's `typical` value and `spread`, and the value `after`.
            docs/anchored/factors.md has all the columns. Only `anchored` gives any rows.

        Examples:
            >>> result[0].factors[["description", "value", "typical", "share"]]  # doctest: +SKIP
        """
        return factor_table(self.factor_changes, self.region_names, self.anatomy)

    @property
    def event_spans(self) -> list[tuple[str, float, float]]:
        """When the task's events happened, on this scan's clock.

        Returns:
            Each event's (label, start, end), in seconds from the scan's first frame. A block has
            the event that it was cut from, which starts below 0 by the lag. The list is empty if
            the scan has no events, or the times of its frames are unknown.

        Examples:
            >>> result[0].event_spans  # doctest: +SKIP
            [('heat', -5.8, 6.7)]
        """
        if not self.kind.has_time or not self.tr or self.unplaced_frames:
            return []
        events = self.events or ([self.cut_from] if self.cut_from else [])
        return [(label, onset, onset + duration) for label, onset, duration in events]

    @property
    def is_edited(self) -> bool:
        return self.status in ("flipped", "not_flipped")

    @property
    def direction(self) -> tuple[str, str]:
        """From which class to which; for a regressor, from which side of its target."""
        if isinstance(self.target, str):
            return str(self.predicted), self.target
        below = isinstance(self.predicted, float) and self.predicted < self.target
        return ("lower", "higher") if below else ("higher", "lower")

    def in_source(self) -> "Explanation":
        """Give the explanation on the map that its image was drawn from, if it was."""
        if self.source_original is None:
            return self
        original, missing = np.nan_to_num(self.source_original), np.isnan(self.source_original)
        edited = original + self.source_difference
        return replace(
            self,
            original=original,
            counterfactual=edited,
            missing=missing,
            source_original=None,
            source_difference=None,
            alternatives=[other.in_source() for other in self.alternatives],
        )

    @cached_property
    def before(self) -> Scan:
        """The original, as a scan."""
        arrays = vars(self)["original"], self.missing, self.censored
        timing: dict[str, Any] = {"run": self.run, "tr": self.tr, "events": self.events}
        return Scan(
            self.scan,
            self.participant,
            self.label,
            *arrays,
            **timing,
            cut_from=self.cut_from,
            info=self.covariates,
            kind=self.kind,
            removed_frames=self.unplaced_frames,
        )

    @cached_property
    def after(self) -> Scan:
        """The counterfactual, labelled with its target."""
        return replace(self.before, source=vars(self)["counterfactual"], label=str(self.target))

    @property
    def size(self) -> Size:
        """Of the change, in standard deviations of the original's region, or of the whole map."""
        return self._size if self._keeps_size else self._measure()

    @property
    def _keeps_size(self) -> bool:
        """A map that is left on disk does not, since its `by_region` is as large as the map."""
        is_on_disk = callable(vars(self)["original"])
        is_map = self.kind.has_activation and not self.kind.has_time
        return not (is_on_disk and is_map)

    @cached_property
    def _size(self) -> Size:
        return self._measure()

    def _measure(self) -> Size:
        kind = self.kind
        is_there = kind.elements_of(~self.missing.ravel())
        original = kind.encode(self.original[None])[0]
        change = torch.from_numpy(kind.encode(self.counterfactual[None])[0] - original).float()
        mean_by_frame = change.numpy()[: len(self.censored)].sum(1) / is_there.sum()
        if kind.has_time:
            measured = torch.from_numpy(original[~self.censored]).float()
            std = (measured - measured.mean(0)).square_().mean(0).sqrt_()
            change /= std.where(torch.from_numpy(is_there), torch.inf)
        else:
            change /= float(original[0, is_there].std(dtype=float)) or 1.0
        squares = change.square_()
        frames = max(1, int((~self.censored).sum()))
        entries = frames * int(is_there.sum())
        by_element, by_frame = squares.sum(0).double().numpy(), squares.sum(1).double().numpy()
        counts = frames * kind.sum_by_region(is_there.astype(float))
        by_region = kind.sum_by_region(by_element) / np.where(counts > 0, counts, np.nan)
        return Size(
            proximity=100 * float(by_element.sum()) / entries,
            sparsity=100 * int((squares > 1).count_nonzero()) / entries,
            by_region=np.sqrt(by_region),
            by_frame=np.where(
                self.censored, np.nan, np.sqrt(by_frame[: len(self.censored)] / is_there.sum())
            ),
            mean_by_frame=np.where(self.censored, np.nan, mean_by_frame),
        )

    def region_change(self) -> np.ndarray:
        """Measure how much each region changed.

        Returns:
            (regions,): the RMS change in standard deviations, and NaN for a missing region.

        Examples:
            >>> train, test = cb.simulate(people=40, regions=10, frames=64)[0].split()
            >>> result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
            >>> result[0].region_change().shape
            (10,)
        """
        return self.size.by_region.copy()

    def to_image(
        self,
        which: Literal["counterfactual", "original", "difference"] = "counterfactual",
        *,
        fill: float | None = None,
        hemisphere: str | None = None,
    ) -> "Image":
        """Give a map as a nibabel image, in the space and the format of its source.

        Regions are painted on their atlas. A flat image gives the map that it was drawn from.

        Args:
            which: "counterfactual", "original", or "difference" for the first minus the second.
            fill: The value outside the mask and where the scan has none. The default is NaN or 0,
                as in the source; see docs/data/volumes.md.
            hemisphere: "L" or "R" gives that cortex alone as GIFTI, as surface viewers take it.

        Returns:
            A NIfTI image with the source's grid and codes, a CIFTI dense scalar image with its
            grayordinates, or a GIFTI image with a data array for each of its hemispheres.

        Raises:
            InputError: If the scan is no map, or nothing says where its elements lie.

        Examples:
            >>> result[0].to_image().to_filename("counterfactual.nii.gz")  # doctest: +SKIP
            >>> nilearn.plotting.plot_stat_map(result[0].to_image("difference"))  # doctest: +SKIP
        """
        from counterbold.data.brain.images import source_image  # it imports nibabel

        require_choice("image", which, (*LARGE, "difference"))
        if self.kind.has_time or not self.kind.has_activation:
            raise InputError(
                f"Only maps can be made into images, and {self.scan} is among {self.kind.noun}. "
                "Its .counterfactual is an array, and cb.export writes it as a table."
            )
        on_map = self.in_source()
        if not (self.anatomy and self.anatomy.parts and on_map.missing.ndim == 1):
            raise InputError(
                f"Nothing says where in the brain the values of {self.scan} lie. Load the maps "
                "from NIfTI, CIFTI or GIFTI files, or with an atlas= that has a label image, and "
                "take the explanation from the result of explain or load_result."
            )
        values = np.where(on_map.missing, np.nan, getattr(on_map, which))
        return source_image(self.anatomy, values, which, fill, hemisphere)

    def place_in(self, anatomy: Anatomy, region_names: Sequence[str]) -> None:
        """Record where the elements lie, keeping whatever was computed of this explanation."""
        for explanation in self, *self.alternatives:
            vars(explanation).update(anatomy=anatomy, region_names=region_names)

    def save(self, path: Path) -> None:
        """Write its record, and beside that its original, which all of a scan's records share."""
        shared = store.SharedArrays(store.safe_name(self.scan), OF_THE_SCAN)
        store.save(path, "explanation", self._to_record(), shared, sync=False)

    def _to_record(self, is_alternative: bool = False) -> store.Record:
        names = [f.name for f in fields(self) if f.name not in OF_THE_RESULT]
        values = {name: getattr(self, name) for name in names}
        arrays = {k: v for k, v in values.items() if isinstance(v, np.ndarray)}
        settings = {k: v for k, v in values.items() if k not in arrays}
        arrays.update(encode_change(arrays["original"], arrays.pop("counterfactual")))
        arrays["missing"] = np.packbits(self.missing)  # a map's has as many entries as the map
        settings["missing_shape"] = self.missing.shape
        if is_alternative:
            arrays = {k: v for k, v in arrays.items() if k not in OF_THE_SCAN}
        others = [other._to_record(is_alternative=True) for other in self.alternatives]
        settings["kind"] = asdict(self.kind)
        settings["factor_changes"] = [vars(change) for change in self.factor_changes]
        settings["alternatives"] = [other.settings for other in others]
        record = store.Record.of_arrays(settings, arrays)
        for i, other in enumerate(others):
            record.tensors.update(store.nest(_alternative(i), other.tensors))
        return record

    def share_original(self, scan: Scan) -> None:
        """Hold its scan's own array in place of a copy, such as another process sends back."""
        if not (callable(scan.source) or callable(vars(self)["original"])):
            for explanation in self, *self.alternatives:
                vars(explanation)["original"] = scan.source
                vars(explanation).pop("before", None)

    def in_memory(self) -> "Explanation":
        """The same holding its large arrays, so that they are read from disk only once."""
        if not callable(vars(self)["original"]):
            return self
        loaded = self.altered(original=self.original, counterfactual=self.counterfactual)
        if "_size" in vars(self):
            vars(loaded)["_size"] = self._size
        return loaded

    def left_in(self, path: Path, digest: str | None = None) -> "Explanation":
        """The same without its large arrays, which are read from its record as they are needed.

        digest: the original's, if it is known.
        """
        file = store.arrays_of(path, "explanation") or path
        original_file = store.arrays_of(path, "explanation", shared=True) or file  # as in format 1
        original = store.StoredArray(original_file, "original", digest=digest or self.before.digest)
        alternatives = [
            other.altered(
                original=original,
                counterfactual=StoredCounterfactual(original, file, f"{_alternative(i)}."),
            )
            for i, other in enumerate(self.alternatives)
        ]
        counterfactual = StoredCounterfactual(original, file)
        on_disk = self.altered(
            original=original, counterfactual=counterfactual, alternatives=alternatives
        )
        if on_disk._keeps_size:
            vars(on_disk)["_size"] = self.size  # measured later, it would take a pass over the disk
        return on_disk

    def keeping(self, folder: TemporaryDirectory[str]) -> "Explanation":
        """Keep a temporary folder alive for as long as the arrays may be read from it."""
        vars(self)["original"].folder = folder  # each counterfactual refers to the original
        return self

    @classmethod
    def from_record(cls, record: store.Record) -> "Explanation":
        """Rebuild an explanation from a record of any format."""
        values = record.settings | {k: x for k, x in record.arrays.items() if "." not in k}
        values["events"] = tuple(Event(*event) for event in values["events"])
        if record.version == 1:
            return cls(**values, kind=KINDS["series" if len(values["censored"]) else "map"]())
        change = {name: values.pop(name) for name in CHANGE_ARRAYS if name in values}
        values["counterfactual"] = apply_change(values["original"], change)
        values["missing"] = _unpacked(values["missing"], values.pop("missing_shape"))
        if values.get("cut_from"):
            values["cut_from"] = Event(*values["cut_from"])
        values["kind"] = kind_from_settings(values["kind"])
        values["factor_changes"] = tuple(
            FactorChange(**change | {"regions": tuple(change["regions"])})
            for change in values.get("factor_changes", ())
        )
        of_the_scan = {k: x for k, x in record.tensors.items() if k in OF_THE_SCAN}
        values["alternatives"] = [
            cls.from_record(
                store.Record(settings, of_the_scan | store.unnest(_alternative(i), record.tensors))
            )
            for i, settings in enumerate(values.get("alternatives", ()))
        ]
        return cls(**values)

    @classmethod
    def load(cls, path: Path) -> "Explanation":
        return cls.from_record(store.load(path, "explanation"))


def _alternative(position: int) -> str:
    """The prefix of an alternative's arrays in a record."""
    return f"alternative-{position}"


def _unpacked(bits: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The mask that `np.packbits` was given."""
    return np.unpackbits(bits, count=prod(shape)).view(bool).reshape(shape)


def stay_on_disk(values: int) -> bool:
    """Whether explanations of so many values in all are too large to hold in memory."""
    return len(LARGE) * 4 * values > limits.RESIDENT_BYTES


def load_explanations(paths: Sequence[Path]) -> list[Explanation]:
    """Load stored explanations. If they are large, their arrays stay on disk."""
    explanations = []
    total_values = 0  # estimated from the first
    for path in paths:
        explanation = Explanation.load(path)
        ways = 1 + len(explanation.alternatives)
        total_values = total_values or explanation.original.size * len(paths) * ways
        explanations.append(
            explanation.left_in(path) if stay_on_disk(total_values) else explanation
        )
    return explanations
