"""The command line. Heavy imports wait until a command runs, so that help is instant."""

import json
import math
import re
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
from counterbold.study.settings import Checks, Machine, Settings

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
METHODS = (
    "anchored, dreamr, cag, dime, diffscm, dvce, dive, latentshift, chexplain, dartagnan, swap or "
    "attack."
)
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
    classifier: Annotated[
        str,
        Option(help="auto, connectivity, pattern, bolt, cnn, vgg16; FILE or module:factory."),
    ] = Settings.classifier,
    weights: Annotated[
        str | None, Option(help="For module:factory, or ImageNet's for vgg16.")
    ] = None,
    classes: Annotated[str | None, Option(help="Your model's outputs in order: a,b,c.")] = None,
    model_layout: Annotated[str | None, Option(help="regions,frames if it takes those.")] = None,
    model_window: Annotated[int | None, Option(min=1, help="Its frames, if fixed.")] = None,
    trust: Trust = False,
    method: Annotated[str, Option(help=METHODS)] = Settings.method,
    target: Annotated[str | None, Option(help="A class, `all` or a regressor's value.")] = None,
    tolerance: Annotated[float | None, Option(help="Around a regressor's target.")] = None,
    freeze_regions: Annotated[str | None, Option(help="Regions to keep, by name: a,b,c.")] = None,
    freeze_frames: Annotated[str | None, Option(help="Frames to keep, from 0: 0-9,20.")] = None,
    only_network: Annotated[str | None, Option(help="Change these networks only: a,b.")] = None,
    fewest_regions: Annotated[
        bool, Option("--fewest-regions", help="Change as few regions as flip the decision.")
    ] = False,
    draw: Annotated[
        str | None, Option(help="Draw maps on the surface, in slices, or none.")
    ] = None,
    size: Annotated[tuple[int, int] | None, Option(help="A flat image's height and width.")] = None,
    surface: Surfaces = None,
    test: Annotated[float, Option(help="Share of the people to hold out.")] = Settings.test,
    folds: Annotated[int | None, Option(help="Explain everyone, out of so many folds.")] = None,
    split: Annotated[str | None, Option(help="Column of train and test, or of folds.")] = None,
    preset: Preset = None,
    minutes: Annotated[float | None, Option(help="Budget for all training.")] = None,
    max_steps: MaxSteps = None,
    seed: Seed = 0,
    strength: Annotated[float | None, Option(help="0: the boundary; 1: a typical member.")] = None,
    prior: Annotated[Path | None, Option(help="An earlier study's models/, to reuse.")] = None,
    options: Options = None,
    controls: Controls = Checks.controls,
    null: Null = None,
    permutations: Permutations = None,
    contrast: Contrast = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    from counterbold.study import stages

    checks = Checks(controls, null, permutations, _weights(contrast))
    model = _given(
        weights=weights if weights in (None, "none") else _place(Path(str(weights))),
        classes=_list(classes),
        layout=model_layout,
        window=model_window,
    )
    settings = Settings(
        source=source,
        classifier=_model_source(classifier),
        method=method,
        test=test,
        folds=folds,
        split=split,
        drawing=_given(onto=draw, size=size, surfaces=_places(surface)),
        model=model,
        training=_given(preset=preset, minutes=minutes, max_steps=max_steps, seed=seed),
        options=_given(strength=strength, prior=_place(prior)) | dict(map(_option, options or [])),
        asked=_given(
            target=target if tolerance is None else _value(target, tolerance),
            tolerance=tolerance,
            freeze_regions=_list(freeze_regions),
            freeze_frames=freeze_frames and _ranges(freeze_frames),
            only_network=_list(only_network),
            fewest_regions=fewest_regions,
        ),
    )
    if context.info_name == "fit":
        if checks != Checks():
            raise InputError("Give the controls and the null to `counterbold explain`.")
        stages.fit(settings, out, Machine(device, precision), trust)
    else:
        _conclude(stages.run(settings, out, Machine(device, precision), checks, trust), out)


@app.command("check", help="Add controls or another null to a study, and report again.")
@app.command("explain", help="Explain the held-out people of a fitted study, and test the edits.")
def explain(
    study: Study,
    context: typer.Context,
    controls: Controls = Checks.controls,
    null: Null = None,
    permutations: Permutations = None,
    contrast: Contrast = None,
    trust: Trust = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    from counterbold.study import checking, stages

    checks = Checks(controls, null, permutations, _weights(contrast))
    trial = stages.explain(study, Machine(device, precision), checks, trust)
    if context.info_name == "check":
        _conclude(checking.report(study, trial=trial), study)


@app.command()
def analyse(
    study: Study,
    only: Annotated[str | None, Option(help="Such as percentile_test,injection_test.")] = None,
    replicates: Annotated[int, Option(min=1, help="Train so many in all, and compare.")] = 1,
    trust: Trust = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Run the CAG paper's analyses on a fitted study of any method, and report them."""
    from counterbold.study import stages

    machine = Machine(device, precision)
    _conclude(stages.analyse(study, machine, trust, _list(only), replicates), study)


@app.command()
def report(study: Study, surface: Surfaces = None) -> None:
    """Write the report, the tables and the maps of an explained study."""
    from counterbold.study import checking

    _conclude(checking.report(study, _places(surface)), study)


@app.command()
def export(
    study: Study,
    out: Annotated[Path, Option(help="A new folder, or an earlier export to replace.")],
    parts: Annotated[
        str, Option(help="Of report, tables, maps, svg, pdf and counterfactuals.")
    ] = "report,tables,maps,svg,counterfactuals",
    group_only: Annotated[
        bool, Option("--group-only", help="Leave out all that is one person's.")
    ] = False,
    surface: Surfaces = None,
) -> None:
    """Write a study's findings for a paper, a viewer or another program."""
    from counterbold.report.exports import part_names, write_folder
    from counterbold.study.checking import content_of

    names, content = part_names(parts), content_of(study, _places(surface))
    written = write_folder(content.for_sharing() if group_only else content, out, names)
    typer.echo(f"Wrote {len(written)} files to {out}")


@app.command()
@reads_data
def compare(
    source: dict[str, Any],
    out: Out,
    methods: Annotated[
        list[str] | None,
        Option("--method", help="all, ablations, or such as 'dreamr:fractions=1|2'; repeatable."),
    ] = None,
    classifier: Annotated[str | None, Option(help="A built-in one; else bolt or cnn.")] = None,
    folds: Annotated[int, Option(min=1, max=5, help="How many of the five to run.")] = 5,
    each_atlas: Annotated[list[str] | None, Option(help="Repeat for this atlas.")] = None,
    attributions: Annotated[str | None, Option(help="all, or such as gradient,rise.")] = None,
    planted: Annotated[str | None, Option(help="Regions with a known effect: a,b,c.")] = None,
    fid: Annotated[bool, Option("--fid", help="Also compute Inception's FID.")] = False,
    fid_weights: Annotated[Path | None, Option(help="A folder with Inception's.")] = None,
    minutes: Annotated[float | None, Option(help="Budget of each method in each fold.")] = None,
    preset: Preset = None,
    max_steps: MaxSteps = None,
    seed: Seed = 0,
    options: Options = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Run several methods under the DreaMR paper's protocol. Continues if given again."""
    from counterbold.report.comparison import printed
    from counterbold.study import comparing
    from counterbold.study.reading import read_cohort

    if not {"label", "events"} & source.keys():
        raise InputError("Give --label: a column of --participants, or a BIDS entity such as task.")
    sources = {
        name: source | {"atlas": [name, *source.get("atlas", ())]} for name in each_atlas or ()
    }
    cohorts = {
        Path(k).name: read_cohort(Settings(own, classifier or "cnn")) for k, own in sources.items()
    }
    training = _given(preset=preset, minutes=minutes, max_steps=max_steps, seed=seed)
    comparison = comparing.compare(
        cohorts or read_cohort(Settings(source, classifier or "cnn")),
        out,
        methods or "all",
        classifier=classifier,
        folds=folds,
        attributions=_list(attributions) or (),
        planted=_list(planted) or (),
        fid=fid_weights or fid,
        **training | {"device": device, "precision": precision} | dict(map(_option, options or [])),
    )
    shown = printed(comparison).filter(regex="^(Atlas|Method|Flipped|Proximity|Transfer|ms)")
    typer.echo(f"{shown.to_string(index=False)}\nReport: {out / 'report.html'}")


@app.command()
def demo(out: Out, device: Device = "auto") -> None:
    """Run a simulated study with a planted answer. Needs no download."""
    from counterbold.study.demo import demo

    _conclude(demo(out, Machine(device)), out)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _place(path: Path | None) -> str | None:
    return None if path is None else str(path.absolute())


def _places(paths: list[Path] | None) -> list[str] | None:
    return [str(path.absolute()) for path in paths] if paths else None


def _weights(text: str | None) -> dict[str, float] | None:
    pairs = [_pair("--contrast", item) for item in _list(text) or []]
    try:
        return {name: float(weight) for name, weight in pairs} or None
    except ValueError:
        raise InputError(f"--contrast takes conditions and numbers, not {text!r}.") from None


def _model_source(text: str) -> str:
    """A file, or a module in this folder, by a path that holds from any other."""
    module, colon, factory = text.rpartition(":")
    if Path(text).is_file() or ("{fold}" in text and not colon):
        return str(Path(text).absolute())
    file = Path(module if module.endswith(".py") else f"{module}.py")
    return f"{file.absolute()}:{factory}" if colon and file.is_file() else text


def _list(text: str | None) -> list[str] | None:
    return [item.strip() for item in text.split(",")] if text else None


def _ranges(text: str) -> list[int]:
    """0-2,7 is 0, 1, 2 and 7."""
    spans = [re.fullmatch(r"(\d{1,7})(?:-(\d{1,7}))?", item) for item in _list(text) or []]
    bounds = [(int(span[1]), int(span[2] or span[1])) for span in spans if span]
    if len(bounds) < len(spans) or any(first > last for first, last in bounds):
        raise InputError(f"--freeze-frames takes numbers and ranges such as 0-9,20, not {text!r}.")
    return [frame for first, last in bounds for frame in range(first, last + 1)]


def _value(target: str | None, tolerance: float) -> float:
    with suppress(ValueError):
        if tolerance > 0 and math.isfinite(value := float(target or "")):
            return value
    raise InputError("A regressor needs a number as --target, and a --tolerance above 0.")


def _pair(option: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{option} takes NAME=VALUE, not {text!r}.")
    return name, value


def _option(text: str) -> tuple[str, Any]:
    from counterbold.controls.protocol import value_of

    name, value = _pair("--set", text)
    return name.replace("-", "_"), value_of(value)


def _conclude(metrics: dict[str, Any], out: Path) -> None:
    for name, value in metrics.items():
        if isinstance(value, float):
            typer.echo(f"{name:<28}{value:.3f}")
    for name, recall in metrics.get("judge_recall", {}).items():
        typer.echo(f"{f'judge recall, {name}':<27} {recall:.3f}")
    typer.echo(f"{'significant regions':<28}{len(metrics['significant_regions'])}")
    for outcome in ("passed", "inconclusive", "failed"):
        if names := [name for name, own in metrics["controls"].items() if own == outcome]:
            typer.echo(f"{f'controls, {outcome}':<28}{', '.join(names)}")
    typer.echo(f"Report: {out / 'report.html'}")


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        typer.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(1)
