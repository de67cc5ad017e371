"""The options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from counterbold.cli import parse
from counterbold.errors import InputError, require_choice, split_names
from counterbold.study.settings import Checks, Computing, Machine

Command = Callable[..., None]
Data = Annotated[Path, Argument(help="A folder, a file or a quoted pattern of scans.")]
OptionalData = Annotated[Path | None, Argument(help="The scans; with --cause, they are optional.")]
Participants = Annotated[Path | None, Option(help="Table with a row per person or scan.")]
Label = Annotated[
    str | None, Option(help="A column of classes or numbers, or a BIDS entity such as task.")
]
LabelType = Annotated[
    str | None, Option(help="categorical or continuous; else told from the label's values.")
]
Atlas = Annotated[
    list[str] | None, Option(help="Atlas file (repeat to join), or a pipeline's name for one.")
]
Networks = Annotated[Path | None, Option(help="Atlas to take networks from, by overlap.")]
Columns = Annotated[Path | None, Option(help="Atlas in the order of columns without names.")]
Mask = Annotated[Path | None, Option(help="The voxels to read from volumes.")]
Events = Annotated[Path | None, Option(help="Events table or BIDS folder: blocks, or the task.")]
Lag = Annotated[float | None, Option(help="Seconds to shift the blocks by; 5 by default.")]
Standardize = Annotated[
    str | None,
    Option(metavar="run|block", help="Z-score each run (the default for series) or block."),
]
Unscaled = Annotated[bool, Option("--no-standardize", help="Keep the series in their own units.")]
Tr = Annotated[float | None, Option(help="Repetition time in seconds, for all scans.")]
Kind = Annotated[str | None, Option(help="series, map or matrix, where the files do not show it.")]
Measure = Annotated[
    str | None,
    Option(
        help="Of matrices: correlation, fisher_z, partial, covariance, tangent, binary or weights."
    ),
]
Layout = Annotated[str | None, Option(help="The axes, such as regions,frames.")]
Variable = Annotated[str | None, Option(help="The array to read from MATLAB, HDF5 or .npz.")]
Select = Annotated[
    list[str] | None,
    Option(metavar="NAME=A,B", help="Use only these values of a column or entity; repeatable."),
]
Roles = Annotated[
    list[str] | None,
    Option(metavar="ROLE=COLUMN", help="Such as id=code, site=campus or family=none."),
]
Confounds = Annotated[
    str | None, Option(help="For fMRIPrep: scrubbing (default), simple, compcor or none.")
]
Cache = Annotated[bool, Option(help="Keep what was read, for next time.")]
Out = Annotated[Path, Option(help="Folder for the models, counterfactuals and report.")]
Study = Annotated[Path, Argument(help="The --out folder of `fit`.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Trust = Annotated[
    bool, Option("--trust", help="Load a model file that can run code, if you know its source.")
]
Precision = Annotated[str, Option(help="auto, float32, bfloat16 or int8.")]
Surfaces = Annotated[list[Path] | None, Option(help="A cortical mesh; once per hemisphere.")]
ReferenceAtlas = Annotated[
    list[str] | None,
    Option(help="Atlas to take anatomical names from (repeat for its table), or default."),
]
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
Adjust = Annotated[
    str | None,
    Option(help="What the classes must differ beyond: default, none, or such as age,sex."),
]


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
    measure: Measure = None,
    layout: Layout = None,
    variable: Variable = None,
    select: Select = None,
    roles: Roles = None,
    confounds: Confounds = None,
    standardize: Standardize = None,
    no_standardize: Unscaled = False,
    cache: Cache = True,
) -> dict[str, Any]:
    """Turn the options for reading data into the arguments of `load`, with absolute paths."""
    arguments = parse.drop_none(**locals())
    if standardize:
        require_choice("--standardize", standardize, ("run", "block"))
    if arguments.pop("no_standardize"):
        if standardize:
            raise InputError("Give --standardize or --no-standardize, not both.")
        arguments["standardize"] = False
    if atlas:
        arguments["atlas"] = [
            parse.absolute_path(Path(name)) if Path(name).exists() else name for name in atlas
        ]
    if select:
        arguments["select"] = _selection(select)
    if roles:
        arguments["roles"] = _columns_by_role(roles)
    return {
        name: parse.absolute_path(value) if isinstance(value, Path) else value
        for name, value in arguments.items()
    }


def reading_if_given(**options: Any) -> dict[str, Any]:
    """Do as `reading` does, for a command that can do without data."""
    return reading(**options)


_data, *_others = signature(reading).parameters.values()
reading_if_given.__signature__ = Signature(  # type: ignore[attr-defined]
    [_data.replace(annotation=OptionalData, default=None), *_others]
)


def _selection(texts: list[str]) -> dict[str, str | list[str]]:
    values: dict[str, list[str]] = {}
    for text in texts:
        name, value = parse.name_and_value("--select", text)
        values.setdefault(name, []).extend(split_names(value) or [""])
    return {name: each if len(each) > 1 else each[0] for name, each in values.items()}


def _columns_by_role(texts: list[str]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for item in (item for text in texts for item in split_names(text)):
        role, column = parse.name_and_value("--roles", item)
        columns.setdefault(role, [])
        if column.lower() != "none":
            columns[role].append(column)
    return columns


def checking(
    controls: Controls = Checks.controls,
    null: Null = None,
    permutations: Permutations = None,
    contrast: Contrast = None,
    adjust: Adjust = None,
) -> Checks:
    """Collect the options that choose the controls and the statistical tests."""
    if adjust is not None and not adjust.strip():  # as from an unset shell variable
        raise InputError("--adjust takes default, none, or names such as age,sex.")
    return Checks(
        controls, null, permutations, parse.contrast_weights(contrast), split_names(adjust) or None
    )


def computing(
    device: Device = "auto",
    precision: Precision = "auto",
    jobs: Annotated[int, Option(help="Spread the work over so many jobs.")] = 1,
    slurm: Annotated[bool, Option("--slurm", help="Submit the jobs to SLURM.")] = False,
    sbatch: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="For each job, such as time=4:00:00; repeatable."),
    ] = None,
    devices: Annotated[int, Option(help="Train each network on so many devices a node.")] = 1,
    nodes: Annotated[int, Option(help="And on so many nodes, with --slurm.")] = 1,
) -> Computing:
    """Collect the options that say where the work runs."""
    gpu = slurm and device == "cuda"  # the jobs' device: this machine need have none
    job_options: dict[str, Any] = {
        "count": jobs,
        "slurm": slurm,
        "sbatch": dict(parse.name_and_value("--sbatch", text) for text in sbatch or ()),
        "devices": devices,
        "nodes": nodes,
        "gpu": gpu,
    }
    return Computing(Machine("auto" if gpu else device, precision), job_options)


def with_options(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Let several commands share groups of options.

    With `@with_options(source=reading)`, typer sees the parameters of `reading` in place of the
    command's parameter `source`. The command then gets `source=reading(...)`.
    """
    group_parameters = {name: signature(group).parameters for name, group in groups.items()}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def expanded_command(**values: Any) -> None:
            group_values = {}
            for name, group in groups.items():
                arguments = {option: values.pop(option) for option in group_parameters[name]}
                group_values[name] = group(**arguments)
            command(**group_values, **values)

        parameters: list[Parameter] = []
        for name, parameter in signature(command).parameters.items():
            parameters += group_parameters[name].values() if name in groups else [parameter]
        parameters = [p.replace(kind=Parameter.KEYWORD_ONLY) for p in parameters]
        expanded_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        expanded_command.__annotations__ = {p.name: p.annotation for p in parameters}
        return expanded_command

    return decorate
