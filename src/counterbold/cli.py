"""The command line. Heavy imports wait until a command runs, so that help is instant."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from counterbold.errors import InputError
from counterbold.study.settings import Machine, Settings

app = typer.Typer(
    help="Explain an fMRI classifier: what would have to differ for it to decide otherwise?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(help="A folder, a file or a quoted pattern of scans.")]
Participants = Annotated[Path | None, Option(help="Table with a row per person or scan.")]
Label = Annotated[str | None, Option(help="A column of classes, or a BIDS entity such as task.")]
Atlas = Annotated[
    list[str] | None, Option(help="Atlas file (repeat to join), or a pipeline's name for one.")
]
Networks = Annotated[Path | None, Option(help="Atlas to take networks from, by overlap.")]
Columns = Annotated[Path | None, Option(help="Atlas in the order of columns without names.")]
Mask = Annotated[Path | None, Option(help="The voxels to read from volumes.")]
Events = Annotated[Path | None, Option(help="Events table or BIDS folder: cut runs into blocks.")]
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
Precision = Annotated[str, Option(help="auto, float32, bfloat16 or int8.")]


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
    given = _given(**locals())
    if atlas:
        given["atlas"] = [_place(Path(name)) if Path(name).exists() else name for name in atlas]
    if select:
        given["select"] = dict(_pair("--select", text) for text in select)
    return {name: _place(v) if isinstance(v, Path) else v for name, v in given.items()}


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


@app.command()
@reads_data
def inspect(
    source: dict[str, Any],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List what was read, and what was left out and why."""
    from counterbold.analysis.inventory import as_text, inventory
    from counterbold.io.load import load

    found = inventory(load(**source))
    typer.echo(json.dumps(found, indent=1) if as_json else as_text(found))


@app.command("fit", help="Train the classifier and the explainer: the first stage of `run`.")
@app.command("run", help="Train, explain the held-out people and report. Continues if given again.")
@reads_data
def run(
    source: dict[str, Any],
    context: typer.Context,
    out: Out,
    classifier: Annotated[str, Option(help="The classifier to train.")] = Settings.classifier,
    method: Annotated[str, Option(help="The counterfactual method.")] = Settings.method,
    target: Annotated[str | None, Option(help="A class or `all`; else the runner-up.")] = None,
    test: Annotated[float, Option(help="Share of the people to hold out.")] = Settings.test,
    preset: Annotated[str | None, Option(help="paper or compact; else chosen for you.")] = None,
    minutes: Annotated[float | None, Option(help="Budget for all training.")] = None,
    max_steps: Annotated[int | None, Option(help="Most optimiser steps per stage.")] = None,
    seed: Annotated[int, Option(help="Seed of the split, the training and the noise.")] = 0,
    strength: Annotated[float | None, Option(help="Else chosen on validation scans.")] = None,
    prior: Annotated[Path | None, Option(help="An earlier study's models/, to reuse.")] = None,
    options: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A method's option, such as delta_t=256."),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    from counterbold.study import stages

    if "label" not in source and "events" not in source:
        raise InputError("Give --label: a column of --participants, or a BIDS entity such as task.")
    settings = Settings(
        source=source,
        classifier=classifier,
        method=method,
        test=test,
        target=target,
        training=_given(preset=preset, minutes=minutes, max_steps=max_steps, seed=seed),
        options=_given(strength=strength, prior=_place(prior)) | dict(map(_option, options or [])),
    )
    if context.info_name == "fit":
        stages.fit(settings, out, Machine(device, precision))
    else:
        _conclude(stages.run(settings, out, Machine(device, precision)), out)


@app.command()
def explain(study: Study, device: Device = "auto", precision: Precision = "auto") -> None:
    """Explain the held-out people of a fitted study."""
    from counterbold.study import stages

    stages.explain(study, Machine(device, precision))


@app.command()
def report(study: Study) -> None:
    """Write the report and the tables of an explained study."""
    from counterbold.study import stages

    _conclude(stages.report(study), study)


@app.command()
def demo(out: Out, device: Device = "auto") -> None:
    """Run a simulated study with a planted answer. Needs no download."""
    from counterbold.study.demo import demo

    _conclude(demo(out, Machine(device)), out)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _place(path: Path | None) -> str | None:
    return None if path is None else str(path.absolute())


def _pair(option: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{option} takes NAME=VALUE, not {text!r}.")
    return name, value


def _option(text: str) -> tuple[str, Any]:
    name, value = _pair("--set", text)
    with suppress(ValueError):
        value = json.loads(value.lower())
    return name.replace("-", "_"), value


def _conclude(metrics: dict[str, Any], out: Path) -> None:
    for name, value in metrics.items():
        if isinstance(value, float):
            typer.echo(f"{name:<28}{value:.3f}")
    typer.echo(f"Report: {out / 'report.html'}")


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        typer.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(1)
