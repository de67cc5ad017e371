"""Detects variants of one run: the same acquisition, processed or saved in several ways.

Two scans are variants if their addresses differ only in words about processing, or if they are one
person's and their values move together. Reading them all would count the run several times.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import entity_key, stem
from counterbold.io.names.identifiers import REPEAT, tokens
from counterbold.io.names.same_run import are_one_run
from counterbold.io.recording import Recording

VARIANT_KEY = "variant"  # the key of `select` for plain words about processing, such as "nogsr"
PROCESSING_ENTITIES = (
    *("atlas", "feature", "space", "res", "den", "stat", "hash", "reg", "echo", "tpl"),
    *("template", "rec", "part", "proc", "setting", "scale", "meas", "parc", "parcellation"),
)
ACQUISITION_ENTITIES = {
    *("sub", "ses", "task", "acq", "ce", "dir", "run", "split", "chunk", "hemi", "site", "group"),
    *("visit", "wave", "day", "week", "month", "year", "time", "timepoint", "tp", "phase", "scan"),
    *("block", "trial", "cond", "condition", "state", "stim", "movie", "drug", "rep", "repeat"),
    *("dose", "treatment", "trt", "eyes", "hand", "side", "load"),
}
_DENOISING = (
    r"gsr?|global(signal)?|filt(er(ed|ing)?)?|denois(ed?|ing)|clean(ed)?|raw|scrub(bed|bing)?"
    r"|censor(ed|ing)?|(ica)?(aroma|fix)|aggr|[at]?compcorr?|simple|hp\d+"
    r"|(6|9|12|24|27|32|36)(p|hmp|params?)"
    r"|(band|high|low)pass(ed)?|detrend(ed)?|despiked?|z?scored|regress(ed|ion)|tedana|optcom"
    r"|(smooth(ed|ing)?|fwhm|echo|fd)([-_]?(0|[1-9]\d?)(\.\d+)?(?!\d))?"
)
_SPACES_AND_ATLASES = (
    r"mni((152|305|[a-z])[a-z0-9]*)?|fslr|fsaverage\d?|native|msm(all|sulc)|\d(\.\d)?mm|(32|91|164)k"
    r"|rois_[a-z][a-z0-9]*|aal(2|3|90|116)?"
    r"|(schaefer|difumo|shen|power|gordon|glasser|basc|mist|cc)([-_]?[1-9]\d{1,3})?|harvardoxford"
)
_PIPELINES_AND_FORMATS = (
    r"(fmriprep|xcp[-_]?d?|c-?pac|halfpipe|giga([-_]?connectome)?|pipeline|strategy|variant"
    r"|preproc(essed)?)([-_]?([a-z]|v?[1-9]\d?(\.\d+)*)(?![a-z0-9]))?"
    r"|ccs|dparsf|niak|funimg[a-z]*|condition\d{3}"
    r"|[ct]sv|mat(lab)?|npy|numpy|te?xt|xlsx|h5|nifti|cifti|gifti"
)
PROCESSING_WORD = re.compile(
    r"(?<![^\W_])(((no|non|un|with|without|wo)[-_]?)?"
    rf"({_DENOISING}|{_SPACES_AND_ATLASES}|{_PIPELINES_AND_FORMATS})){{1,3}}(?![^\W_])",
    re.IGNORECASE,
)
# BIDS allows letters and digits in a value, but pipelines also write desc-denoiseScrubbing.5.
ENTITY = re.compile(r"(?<![^_/])([a-zA-Z]+)-([a-zA-Z0-9+]+(?:\.\d[a-zA-Z0-9+]*)*)")
BIDS_ENTITY = re.compile(r"(?<![^_/])([a-zA-Z]+)-([^_/]+)")
BIDS_SERIES = re.compile(r"sub-[^/]*_(bold|timeseries)", re.IGNORECASE)
TIME_POINT = re.compile(
    r"(?<![^\W_])((t|tp|v|time|timepoint|week|month|year|scan)[-_ ]?\d\d?|s\d(?=_)"
    r"|(19|20)\d\d-?\d\d-?\d\d)(?![^\W_])",
    re.IGNORECASE,
)
OCCASION_FOLDER = re.compile(
    r"(?<![^/])([myw]\d+|placebo|drug|sham|active|verum|morning|evening|awake|a?sleep"
    r"|eyes[-_ ]?(open|closed))(?=/)",
    re.IGNORECASE,
)
NO_PERSON = re.compile(rf"{TIME_POINT.pattern}|(site|group|batch)[-_ ]?\d+", re.IGNORECASE)
IF_SEPARATE = "If they are separate acquisitions, put run-, ses- or task- in their names."
MOST_COMPARED = 12  # people, and scans of each, whose values are compared


class SplitAddress(NamedTuple):
    """An address, divided into what identifies the run and what describes its processing."""

    run: tuple[str, ...]  # equal for all variants of one run
    processing: dict[str, str]  # by the key that `select` takes


class Difference(NamedTuple):
    """A key of `select` in which the variants of a run differ, and its values."""

    key: str
    values: list[str]


def entities_in(name: str) -> dict[str, str]:
    """Return the entities of a name without its ending, even where a value has punctuation."""
    return {entity_key(entity[1]): entity[2] for entity in _entity_pattern(name).finditer(name)}


def _entity_pattern(name: str) -> re.Pattern[str]:
    return BIDS_ENTITY if BIDS_SERIES.fullmatch(name) else ENTITY


def split_address(address: str, is_series: bool, described: Collection[str] = ()) -> SplitAddress:
    """Separate the words about an address's run from those about its processing.

    `described` lists the entities that are the label or a column of the participants table. They
    describe the scan, and so are not about processing.
    """
    folders, _, name = address.rpartition("/")
    is_derivative = bool(BIDS_SERIES.fullmatch(name)) and "_task-" in name
    processing: dict[str, str] = {}
    acquisition: list[str] = []

    def is_about_processing(key: str, in_name: bool) -> bool:
        if key in ACQUISITION_ENTITIES:
            return False
        if key == "cohort":  # in a name it is a template's; a folder's is a group of people
            return in_name
        if key in described:
            return False
        if key == "desc":  # on maps it may name a condition
            return is_series
        return key in PROCESSING_ENTITIES or (in_name and is_derivative)

    def extract(entity: re.Match[str], in_name: bool) -> str:
        """Record the entity if its meaning is clear, and return what stays in the address."""
        key = entity_key(entity[1])
        if is_about_processing(key, in_name):
            processing[key] = entity[2]
        elif in_name and key in ACQUISITION_ENTITIES:
            acquisition.extend(tokens(f"{key} {entity[2]}"))
        else:
            return entity[0]
        return " "

    folders = ENTITY.sub(lambda entity: extract(entity, in_name=False), folders)
    name = _entity_pattern(name).sub(lambda entity: extract(entity, in_name=True), name)
    rest = f"{folders}/{name}"
    acquisition += [repeat[0].lower() for repeat in REPEAT.finditer(rest)]
    rest = REPEAT.sub(" ", rest)
    words = [word[0] for word in PROCESSING_WORD.finditer(rest)]
    if words:
        processing[VARIANT_KEY] = "_".join(dict.fromkeys(words))
    rest = PROCESSING_WORD.sub(" ", rest)
    names_a_person = "sub-" in address or re.search(r"\d", NO_PERSON.sub("", rest))
    if not names_a_person:  # then CC200 may be a person, and no atlas
        acquisition += re.findall(r"\d+", " ".join(words))
    return SplitAddress((*tokens(rest), *acquisition), processing)


def differing_key(addresses: Iterable[SplitAddress]) -> Difference | None:
    """Return the first key in which the variants of some run differ, if there is one."""
    variants_by_run = defaultdict(list)
    for address in addresses:
        variants_by_run[address.run].append(address.processing)
    for variants in variants_by_run.values():
        for key in dict.fromkeys(key for variant in variants for key in variant):
            values = {variant.get(key, "none") for variant in variants}
            if len({value.casefold() for value in values}) > 1:
                return Difference(key, sorted(values))
    return None


def ask_to_select(source: str, key: str, values: Sequence[str]) -> str:
    """Write the message that asks the user to choose one of a key's values."""
    example = next(value for value in values if value != "none")
    return (
        f"{source} has scans with several values of {key}: {format_names(values, 12)}. "
        f"Choose one, as in --select {key}={example} (select=)."
    )


def choices_in(address: str) -> list[str]:
    """Return the folders and the parts of the name, by any of which a variant can be selected."""
    *folders, name = address.split("/")
    return [*folders, *name.split("_")]


@dataclass(frozen=True)
class Variants:
    """Checks that a cohort's files hold only one variant of each run."""

    root: Path
    source: str  # the data, for messages
    described: Collection[str] = ()  # as in `split_address`

    def address(self, file: Path) -> str:
        """Return the file's folders below the root, and its name without the ending."""
        return "/".join([*file.absolute().parts[len(self.root.parts) : -1], stem(file)])

    def split(self, file: Path, is_series: bool = False) -> SplitAddress:
        """Apply `split_address` to a file."""
        is_series = is_series or bool(BIDS_SERIES.fullmatch(stem(file)))
        return split_address(self.address(file), is_series, self.described)

    def require_one_by_name(self, files: Iterable[Path], are_series: bool = False) -> None:
        """Refuse files whose addresses differ only in words about processing.

        `are_series` says that all files are time series, even those whose names do not show it.
        """
        if difference := differing_key(self.split(file, are_series) for file in files):
            raise InputError(f"{ask_to_select(self.source, *difference)} {IF_SEPARATE}")

    def require_one_of_each_name(self, files: Iterable[Path]) -> None:
        """Refuse the same BIDS name in two folders, since such a name identifies its run."""
        first_with_name: dict[tuple, Path] = {}
        for file in files:
            name = stem(file)
            if not BIDS_SERIES.fullmatch(name) or entities_in(name).keys() == {"sub"}:
                continue
            first = first_with_name.setdefault((name, _occasion(self.address(file))), file)
            if first.parent != file.parent:
                raise InputError(
                    f"{first} and {file} have one name. If they are variants of one run, choose "
                    f"one, as in {self._option(first, file)}. If they are not one person's, give a "
                    f"participants table with a column 'site' or 'file'. {IF_SEPARATE}"
                )

    def require_one_by_person(
        self, series: Sequence[Recording], owners: Sequence[object]
    ) -> list[str]:
        """Refuse scans of one person whose values show that they are variants of one run.

        Each series is (frames, regions), and its entry in `owners` is its person and label. The
        result is a note if some scans had to be taken for separate runs without their names
        saying so.
        """
        by_occasion: dict[object, list[Recording]] = defaultdict(list)
        for recording, owner in zip(series, owners, strict=True):
            if not recording.item and not recording.cell:
                occasion = _occasion(self._scan_address(recording))
                by_occasion[owner, occasion, *recording.scan_facts.values()].append(recording)
        groups = [group for group in by_occasion.values() if len(group) > 1]
        if not groups:
            return []
        for group in groups:
            self.require_one_of_each_name(recording.path for recording in group)
        for group in groups[:MOST_COMPARED]:
            for first, second in combinations(group[:MOST_COMPARED], 2):
                if are_one_run(np.asarray(first.values, float), np.asarray(second.values, float)):
                    raise InputError(
                        f"{first.where} and {second.where} rise and fall together, so they are "
                        f"variants of one run. Choose one, as in "
                        f"{self._option(first.path, second.path)}. {IF_SEPARATE}"
                    )
        one, other = map(self._scan_address, groups[0][:2])
        return [
            f"Scans of one person that no run, session or task tells apart, such as {one} and "
            f"{other}, are taken as separate acquisitions."
        ]

    def _scan_address(self, recording: Recording) -> str:
        return "/".join(filter(None, [self.address(recording.path), recording.key]))

    def _option(self, first: Path, second: Path) -> str:
        """The option with which the user can choose between two variants."""
        if first == second:
            return "--variable NAME"
        first_choices = choices_in(self.address(first))
        second_choices = choices_in(self.address(second))
        for choice in first_choices + second_choices:
            if choice not in first_choices or choice not in second_choices:
                return f"--select {VARIANT_KEY}={choice} (select=)"
        return "a pattern that matches only one"


def _occasion(address: str) -> tuple[str, ...]:
    """All that the address says about when a scan was acquired, or under which condition."""
    patterns = REPEAT, TIME_POINT, OCCASION_FOLDER
    words = [match[0] for pattern in patterns for match in pattern.finditer(address)]
    values = [value for key, value in entities_in(address).items() if key in ACQUISITION_ENTITIES]
    return *words, *values
