"""The options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from counterbold.cli import parse

Data = Annotated[Path, Argument(help="A folder, a file or a quoted pattern of scans.")]
Participants = Annotated[Path | None, Option(help="Table with a row per person or scan.")]
Label = Annotated[str | None, Option(help="A column of classes, or a BIDS entity such as task.")]
Atlas = Annotated[
    list[str] | None, Option(help="Atlas file (repeat to join), or a pipeline's name for one.")
]
Networks = Annotated[Path | None, Option(help="Atlas to take networks from, by overlap.")]
Columns = Annotated[Path | None, Option(help="Atlas in the order of columns without names.")]
Mask = Annotated[Path | None, Option(help="The voxels to read from volumes.")]
Events = Annotated[Path | None, Option(help="Events table or BIDS folder: blocks, or the task.")]
Lag = Annotated[float | None, Option(help="Seconds to shift the blocks by.")]
Tr = Annotated[float | None, Option(help="Repetition time in seconds, for all scans.")]
Kind = Annotated[str | None, Option(help="series or map, where the files do not show it.")]
Layout = Annotated[str | None, Option(help="The axes, such as regions,frames.")]
Variable = Annotated[str | None, Option(help="The array to read from MATLAB, HDF5 or .npz.")]
Select = Annotated[
    list[str] | None, Option(metavar="ENTITY=VALUE", help="Read only these files; repeatable.")
]
Confounds = Annotated[
    str | None, Option(help="For fMRIPrep: scrubbing (default), simple, compcor or none.")
]
Cache = Annotated[bool, Option(help="Keep what was read, for next time.")]
Out = Annotated[Path, Option(help="Folder for the models, counterfactuals and report.")]
Study = Annotated[Path, Argument(help="The --out folder of `fit`.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Trust = Annotated[bool, Option("--trust", help="Load a model file that can run code.")]
Precision = Annotated[str, Option(help="auto, float32, bfloat16 or int8.")]
Surfaces = Annotated[list[Path] | None, Option(help="A cortical mesh; once per hemisphere.")]
Controls = Annotated[str, Option(help="cheap, all, none, or names such as cheap,randomised.")]
Null = Annotated[str | None, Option(help="surrogate (default), or refit everything each time.")]
Permutations = Annotated[int | None, Option(min=19, help="Of the labels; 199 by default.")]
Preset = Annotated[str | None, Option(help="paper or compact; else chosen for you.")]
MaxSteps = Annotated[int | None, Option(help="Most optimiser steps per stage.")]
Seed = Annotated[int, Option(help="Seed of the split, the training and the noise.")]
Options = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A method's option, such as delta_t=256."),
]
Method = Annotated[
    str,
    Option(
        help="anchored, dreamr, cag, dime, diffscm, dvce, dive, latentshift, "
        "chexplain, dartagnan, swap or attack."
    ),
]
Contrast = Annotated[str | None, Option(help="Of the events, such as faces=1,houses=-1.")]


def reading(
    data: Data,
    participants: Participants = None,
    label: Label = None,
    atlas: Atlas = None,
    networks: Networks = None,
    columns: Columns = None,
    mask: Mask = None,
    events: Events = None,
    lag: Lag = None,
    tr: Tr = None,
    kind: Kind = None,
    layout: Layout = None,
    variable: Variable = None,
    select: Select = None,
    confounds: Confounds = None,
    cache: Cache = True,
) -> dict[str, Any]:
    """The arguments of `load`, with paths that hold from any folder."""
    given = parse.given(**locals())
    if atlas:
        given["atlas"] = [
            parse.place(Path(name)) if Path(name).exists() else name for name in atlas
        ]
    if select:
        given["select"] = dict(parse.pair("--select", text) for text in select)
    return {name: parse.place(v) if isinstance(v, Path) else v for name, v in given.items()}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `reading`, in place of its first parameter."""
    shared = signature(reading).parameters
    own = list(signature(command).parameters.values())[1:]

    @wraps(command)
    def with_source(**values: Any) -> None:
        command(reading(**{name: values.pop(name) for name in shared}), **values)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared.values(), *own)]
    with_source.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_source.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_source
