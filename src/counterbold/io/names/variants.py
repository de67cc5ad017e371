"""Variants of one run: the same acquisition, processed or saved in several ways.

Two scans are variants if their addresses differ only in words about processing, or if they are one
person's and rise and fall together. Reading them all would count the run several times.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import ALIASES, stem
from counterbold.io.names.identifiers import REPEAT, tokens
from counterbold.io.names.likeness import are_one_run
from counterbold.io.recording import Recording

WORDS = "variant"  # the key under which plain words about processing are selected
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


class Address(NamedTuple):
    run: tuple[str, ...]  # the words that are not about processing
    processing: dict[str, str]  # by the key that selects it


def entities_in(name: str) -> dict[str, str]:
    """Of a name without its ending, with their whole values."""
    return {_key(entity): entity[2] for entity in _entity_pattern(name).finditer(name)}


def _entity_pattern(name: str) -> re.Pattern[str]:
    return BIDS_ENTITY if BIDS_SERIES.fullmatch(name) else ENTITY


def _key(entity: re.Match[str]) -> str:
    return ALIASES.get(entity[1].lower(), entity[1].lower())


def split_address(address: str, is_series: bool, described: Collection[str] = ()) -> Address:
    """address: folders and a name without its ending.

    described: entities that the label or the participants table gives a meaning of their own.
    """
    folders, _, name = address.rpartition("/")
    is_derivative = bool(BIDS_SERIES.fullmatch(name)) and "_task-" in name
    processing: dict[str, str] = {}
    acquisition: list[str] = []

    def take(entity: re.Match[str], in_name: bool) -> str:
        key = _key(entity)
        if key in ACQUISITION_ENTITIES:
            acquisition.extend(tokens(f"{key} {entity[2]}") if in_name else ())
            return " " if in_name else entity[0]
        if key == "cohort":  # of a template; a folder's cohort is a group of people
            is_processing = in_name
        elif key in described:
            is_processing = False
        elif key == "desc":  # on maps it may name a condition
            is_processing = is_series
        else:
            is_processing = key in PROCESSING_ENTITIES or (in_name and is_derivative)
        if not is_processing:
            return entity[0]
        processing[key] = entity[2]
        return " "

    folders = ENTITY.sub(lambda entity: take(entity, in_name=False), folders)
    name = _entity_pattern(name).sub(lambda entity: take(entity, in_name=True), name)
    rest = f"{folders}/{name}"
    acquisition += [repeat[0].lower() for repeat in REPEAT.finditer(rest)]
    rest = REPEAT.sub(" ", rest)
    words = [word[0] for word in PROCESSING_WORD.finditer(rest)]
    if words:
        processing[WORDS] = "_".join(dict.fromkeys(words))
    rest = PROCESSING_WORD.sub(" ", rest)
    names_a_person = "sub-" in address or re.search(r"\d", NO_PERSON.sub("", rest))
    if not names_a_person:  # then CC200 may be a person, and no atlas
        acquisition += re.findall(r"\d+", " ".join(words))
    return Address((*tokens(rest), *acquisition), processing)


def differing_key(addresses: Iterable[Address]) -> tuple[str, list[str]] | None:
    """The first key in which the variants of some run differ, and its values."""
    runs = defaultdict(list)
    for address in addresses:
        runs[address.run].append(address.processing)
    for variants in runs.values():
        for key in dict.fromkeys(key for variant in variants for key in variant):
            values = {variant.get(key, "none") for variant in variants}
            if len({value.casefold() for value in values}) > 1:
                return key, sorted(values)
    return None


def ask_to_select(source: str, key: str, values: Sequence[str]) -> str:
    example = next(value for value in values if value != "none")
    return (
        f"{source} has scans with several values of {key}: {format_names(values, 12)}. "
        f"Choose one, as in --select {key}={example} (select=)."
    )


@dataclass(frozen=True)
class Variants:
    """Judges the files of one cohort."""

    root: Path
    source: str  # the data, for messages
    described: Collection[str] = ()  # as in `split_address`

    def address(self, file: Path, is_series: bool = False) -> Address:
        is_series = is_series or bool(BIDS_SERIES.fullmatch(stem(file)))
        return split_address(self.place(file), is_series, self.described)

    def place(self, file: Path) -> str:
        """Its folders within the data, and its name without the ending."""
        return "/".join([*file.absolute().parts[len(self.root.parts) : -1], stem(file)])

    def require_one_by_name(self, files: Iterable[Path], are_series: bool = False) -> None:
        """are_series: whether that is known, even of files whose names do not say so."""
        if difference := differing_key(self.address(file, are_series) for file in files):
            raise InputError(f"{ask_to_select(self.source, *difference)} {IF_SEPARATE}")

    def require_one_of_each_name(self, files: Iterable[Path]) -> None:
        """A BIDS name states its run in full, so the same one in two folders is one run."""
        first_of_name: dict[tuple, Path] = {}
        for file in files:
            name = stem(file)
            if not BIDS_SERIES.fullmatch(name) or entities_in(name).keys() == {"sub"}:
                continue
            first = first_of_name.setdefault((name, _occasion(self.place(file))), file)
            if first.parent != file.parent:
                raise InputError(
                    f"{first} and {file} have one name. If they are variants of one run, choose "
                    f"one, as in {self._option(first, file)}. If they are not one person's, give a "
                    f"participants table with a column 'site' or 'file'. {IF_SEPARATE}"
                )

    def require_one_by_person(
        self, series: Sequence[Recording], whose: Sequence[object]
    ) -> list[str]:
        """Refuse variants that the words about processing do not show; note what stays a guess.

        series: with frames in rows. whose: for each, its person and label.
        """
        alike: dict[object, list[Recording]] = defaultdict(list)
        for recording, owner in zip(series, whose, strict=True):
            if not recording.item and not recording.cell:
                occasion = _occasion(self._inner_place(recording))
                alike[owner, occasion, *recording.own_facts.values()].append(recording)
        groups = [group for group in alike.values() if len(group) > 1]
        for group in groups:
            self.require_one_of_each_name(recording.path for recording in group)
        for group in groups[:MOST_COMPARED]:
            for first, second in combinations(islice(group, MOST_COMPARED), 2):
                if are_one_run(np.asarray(first.values, float), np.asarray(second.values, float)):
                    raise InputError(
                        f"{first.where} and {second.where} rise and fall together, so they are "
                        f"variants of one run. Choose one, as in "
                        f"{self._option(first.path, second.path)}. {IF_SEPARATE}"
                    )
        if not groups:
            return []
        one, other = (self._inner_place(recording) for recording in groups[0][:2])
        return [
            f"Scans of one person that no run, session or task tells apart, such as {one} and "
            f"{other}, are taken as separate acquisitions."
        ]

    def _inner_place(self, recording: Recording) -> str:
        return "/".join(filter(None, [self.place(recording.path), recording.key]))

    def _option(self, first: Path, second: Path) -> str:
        ours, theirs = choices_in(self.place(first)), choices_in(self.place(second))
        unshared = [choice for choice in (*ours, *theirs) if (choice in ours) != (choice in theirs)]
        if not unshared:
            return "--variable NAME" if first == second else "a pattern that matches only one"
        return f"--select {WORDS}={unshared[0]} (select=)"


def _occasion(place: str) -> tuple[str, ...]:
    """All that says when a scan was acquired, or under which condition."""
    patterns = REPEAT, TIME_POINT, OCCASION_FOLDER
    stated = [mark[0] for pattern in patterns for mark in pattern.finditer(place)]
    entities = entities_in(place)
    return *stated, *(value for key, value in entities.items() if key in ACQUISITION_ENTITIES)


def choices_in(place: str) -> list[str]:
    """The folders and the parts of the name, by any of which a variant can be selected."""
    *folders, name = place.split("/")
    return [*folders, *name.split("_")]
