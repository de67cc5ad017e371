"""The command line. Heavy imports wait until a command runs, so that help is instant."""

import atexit
import gc
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from counterbold.cli import parse
from counterbold.cli.help import GroupedCommand
from counterbold.cli.options import (
    Device,
    LabelType,
    MaxSteps,
    Method,
    Options,
    Out,
    Precision,
    Preset,
    ReferenceAtlas,
    Seed,
    Study,
    Surfaces,
    Trust,
    checking,
    computing,
    reading,
    reading_if_given,
    with_options,
)
from counterbold.cli.summary import print_summary
from counterbold.errors import InputError, counted, is_out_of_memory, require_choice, split_names
from counterbold.study.settings import CONTINUOUS, LABEL_TYPES, Checks, Computing, Machine, Settings

app = typer.Typer(
    help="Explain an fMRI classifier: what would have to differ for it to decide otherwise?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
@with_options(source=reading)
def inspect(
    source: dict[str, Any],
    label_type: LabelType = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List what was read, and what was left out and why."""
    from counterbold.evaluation.inventory import as_text, inventory
    from counterbold.io.guesses import before_inventory
    from counterbold.io.load import load

    is_continuous = None
    if label_type:
        require_choice("--label-type", label_type, LABEL_TYPES)
        is_continuous = label_type == CONTINUOUS
    with before_inventory():
        contents = inventory(load(**source), is_continuous)
    typer.echo(json.dumps(contents, indent=1) if as_json else as_text(contents))


@app.command(
    "fit",
    cls=GroupedCommand,
    help="Train the classifier and the explainer: the first stage of `run`.",
)
@app.command(
    "run",
    cls=GroupedCommand,
    help="Train, explain the held-out people and report. Continues if given again.",
)
@with_options(source=reading, checks=checking, computer=computing)
def run(
    source: dict[str, Any],
    context: typer.Context,
    out: Out,
    label_type: LabelType = None,
    classifier: Annotated[
        str,
        Option(
            help="auto, bolt, cnn, vgg16, or a linear model's features such as connectivity, "
            "activation or pattern; FILE or module:factory."
        ),
    ] = Settings.classifier,
    weights: Annotated[
        str | None, Option(help="For module:factory, or ImageNet's for vgg16.")
    ] = None,
    classes: Annotated[str | None, Option(help="Your model's outputs in order: a,b,c.")] = None,
    model_layout: Annotated[str | None, Option(help="regions,frames if it takes those.")] = None,
    model_window: Annotated[int | None, Option(min=1, help="Its frames, if fixed.")] = None,
    model_output: Annotated[
        str | None, Option(help="logits, probabilities or labels; else detected.")
    ] = None,
    model_input: Annotated[
        str | None,
        Option("--input", help="What your model takes: a measure such as correlation, or volume."),
    ] = None,
    covariates: Annotated[
        str | None, Option(help="Columns that your model takes too, in order: age,sex=F:M.")
    ] = None,
    trust: Trust = False,
    method: Method = Settings.method,
    target: Annotated[str | None, Option(help="A class, `all` or a regressor's value.")] = None,
    change: Annotated[
        float | None, Option(help="Move a regressor's prediction by this much, such as -5.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="Around a regressor's target; else a tenth of the change.")
    ] = None,
    freeze_regions: Annotated[str | None, Option(help="Regions to keep, by name: a,b,c.")] = None,
    freeze_frames: Annotated[str | None, Option(help="Frames to keep, from 0: 0-9,20.")] = None,
    only_network: Annotated[str | None, Option(help="Change these networks only: a,b.")] = None,
    fewest_regions: Annotated[
        bool, Option("--fewest-regions", help="Change as few regions as flip the decision.")
    ] = False,
    fewest_connections: Annotated[
        bool, Option("--fewest-connections", help="Change as few connections as flip it.")
    ] = False,
    hold: Annotated[
        str | None, Option(help="Columns whose marks in the scan must stay: site,mean_fd.")
    ] = None,
    alternatives: Annotated[
        int, Option(min=0, help="Look for up to so many other ways to the target.")
    ] = 0,
    draw: Annotated[
        str | None, Option(help="Draw maps on the surface, in slices, or none.")
    ] = None,
    size: Annotated[tuple[int, int] | None, Option(help="A flat image's height and width.")] = None,
    surface: Surfaces = None,
    reference_atlas: ReferenceAtlas = None,
    test: Annotated[float, Option(help="Share of the people to hold out.")] = Settings.test,
    folds: Annotated[int | None, Option(help="Explain everyone, out of so many folds.")] = None,
    split: Annotated[str | None, Option(help="Column of train and test, or of folds.")] = None,
    preset: Preset = None,
    minutes: Annotated[float | None, Option(help="Budget for all training.")] = None,
    max_steps: MaxSteps = None,
    seed: Seed = 0,
    strength: Annotated[float | None, Option(help="0: the boundary; 1: a typical member.")] = None,
    prior: Annotated[Path | None, Option(help="An earlier study's models/, to reuse.")] = None,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Go on training that prior on these scans.")
    ] = False,
    options: Options = None,
    *,
    checks: Checks,
    computer: Computing,
) -> None:
    """Turn the options into a study's settings, then fit it (`fit`) or run all of it (`run`)."""
    if weights is not None and weights != "none":
        weights = parse.absolute_path(Path(weights))
    model = parse.drop_none(
        weights=weights,
        classes=split_names(classes) or None,
        layout=model_layout,
        window=model_window,
        output=model_output,
        input=model_input,
        covariates=parse.column_names("--covariates", covariates),
    )
    settings = Settings(
        source=source,
        label_type=label_type,
        classifier=parse.model_source(classifier),
        method=method,
        test=test,
        folds=folds,
        split=split,
        flatten_args=parse.drop_none(onto=draw, size=size, surfaces=parse.absolute_paths(surface)),
        model=model,
        training=parse.drop_none(preset=preset, minutes=minutes, max_steps=max_steps, seed=seed),
        options=parse.drop_none(
            strength=strength, prior=parse.absolute_path(prior), fine_tune=fine_tune or None
        )
        | dict(map(parse.method_option, options or [])),
        explain_args=parse.drop_none(
            target=target,
            change=change,
            tolerance=tolerance,
            freeze_regions=split_names(freeze_regions) or None,
            freeze_frames=freeze_frames and parse.frame_ranges(freeze_frames),
            only_network=split_names(only_network) or None,
            fewest_regions=fewest_regions,
            fewest_connections=fewest_connections or None,
            hold=parse.column_names("--hold", hold),
            alternatives=alternatives or None,
        ),
    )
    if context.info_name == "fit" and checks != Checks():
        raise InputError("Give the controls and the null to `counterbold explain`.")
    with computer.at(out) as machine:
        with _importing():
            from counterbold.study import stages

        if context.info_name == "fit":
            stages.fit(settings, out, machine, trust, reference_atlas=reference_atlas)
        else:
            metrics = stages.run(settings, out, machine, checks, trust, reference_atlas)
            print_summary(metrics, out)


@app.command("check", help="Add controls or another null to a study, and report again.")
@app.command("explain", help="Explain the held-out people of a fitted study, and test the edits.")
@with_options(checks=checking, computer=computing)
def explain(
    study: Study, context: typer.Context, checks: Checks, computer: Computing, trust: Trust = False
) -> None:
    """Explain and test a fitted study (`explain`), and then also report it (`check`)."""
    with computer.at(study) as machine:
        with _importing():
            from counterbold.study import stages

        control_context = stages.explain(study, machine, checks, trust)
        if context.info_name == "check":
            print_summary(stages.report(study, context=control_context), study)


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
    print_summary(
        stages.analyse(study, machine, trust, split_names(only) or None, replicates), study
    )


@app.command()
def report(
    study: Study,
    person: Annotated[str | None, Option(help="Write only this person's page.")] = None,
    surface: Surfaces = None,
    reference_atlas: ReferenceAtlas = None,
) -> None:
    """Write the report, the tables and the maps of an explained study."""
    with _importing():
        from counterbold.study import checking

    surfaces = parse.absolute_paths(surface)
    if person is None:
        print_summary(checking.report(study, surfaces, reference_atlas=reference_atlas), study)
    else:
        typer.echo(f"Page: {checking.report_person(study, person, surfaces, reference_atlas)}")


@app.command()
def export(
    study: Study,
    out: Annotated[Path, Option(help="A new folder, or an earlier export to replace.")],
    parts: Annotated[
        str, Option(help="Of report, tables, maps, svg, pdf, png and counterfactuals.")
    ] = "report,tables,maps,svg,counterfactuals",
    group_only: Annotated[
        bool, Option("--group-only", help="Leave out all that is one person's.")
    ] = False,
    surface: Surfaces = None,
    reference_atlas: ReferenceAtlas = None,
) -> None:
    """Write a study's findings for a paper, a viewer or another program."""
    with _importing():
        from counterbold.report.exports import part_names
        from counterbold.report.files import write_folder
        from counterbold.study.checking import content_of

    names = part_names(parts)
    content = content_of(study, parse.absolute_paths(surface), reference_atlas=reference_atlas)
    if group_only:
        content = content.for_sharing()
    written = write_folder(content, out, names)
    typer.echo(f"Wrote {counted(len(written), 'file')} to {out}")


@app.command()
@with_options(source=reading_if_given, computer=computing)
def compare(
    source: dict[str, Any],
    out: Out,
    methods: Annotated[
        list[str] | None,
        Option("--method", help="all, ablations, or such as 'dreamr:fractions=1|2'; repeatable."),
    ] = None,
    classifier: Annotated[
        str | None, Option(help="A built-in one; else by the kind of scan.")
    ] = None,
    folds: Annotated[int, Option(min=1, max=5, help="How many of the five to run.")] = 5,
    rotate: Annotated[
        bool, Option("--rotate", help="Test on the judge's people too, in turns.")
    ] = False,
    each_atlas: Annotated[list[str] | None, Option(help="Repeat for this atlas.")] = None,
    attributions: Annotated[str | None, Option(help="all, or such as gradient,rise.")] = None,
    planted: Annotated[str | None, Option(help="Regions with a known effect: a,b,c.")] = None,
    cause: Annotated[
        str | None, Option(help="Plant a known cause, such as one_of_three, and score on it.")
    ] = None,
    fid: Annotated[bool, Option("--fid", help="Also compute Inception's FID.")] = False,
    fid_weights: Annotated[Path | None, Option(help="A folder with Inception's.")] = None,
    minutes: Annotated[float | None, Option(help="Budget of each method in each fold.")] = None,
    preset: Preset = None,
    max_steps: MaxSteps = None,
    seed: Seed = 0,
    options: Options = None,
    *,
    computer: Computing,
) -> None:
    """Run several methods under the DreaMR paper's protocol. Continues if given again."""
    from counterbold.study.compare import running as comparing
    from counterbold.study.compare.page import format_table
    from counterbold.study.compare.reading import scans_to_compare

    scans, truth = scans_to_compare(source, classifier, each_atlas or (), cause, seed)
    training = parse.drop_none(preset=preset, minutes=minutes, max_steps=max_steps, seed=seed)
    with computer.at(out) as machine:
        comparison = comparing.compare(
            scans,
            out,
            methods or "all",
            classifier=classifier,
            folds=folds,
            rotate=rotate,
            attributions=attributions or (),
            planted=split_names(planted),
            truth=truth,
            fid=fid_weights or fid,
            **training | vars(machine) | dict(map(parse.method_option, options or [])),
        )
    headings = "Atlas|Method|Flipped|Inside|Closed|Recovered|Proximity|Transfer|ms"
    shown = format_table(comparison).filter(regex=f"^({headings})")
    typer.echo(f"{shown.to_string(index=False)}\nReport: {out / 'report.html'}")


@app.command()
def demo(out: Out, device: Device = "auto") -> None:
    """Run a simulated study whose cases have different causes. Needs no download."""
    from counterbold.study.demo import demo

    print_summary(demo(out, Machine(device)), out)


@contextmanager
def _importing() -> Iterator[None]:
    """Keep the garbage collector from searching what imports make: nearly all of it stays."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # which leaves it all in the oldest generation
        gc.enable()


def main() -> None:
    """Run the command line. An error that the user can fix ends it with one line and code 1."""
    gc.set_threshold(700, 10, 1000)  # full collections are slow once torch is loaded, as at exit
    atexit.register(gc.freeze)
    # An orderly end also cancels the jobs and removes temporary files.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except Exception as error:
        if not (is_out_of_memory(error) or isinstance(error, InputError | OSError)):
            raise
        cause = str(error)
        if is_out_of_memory(error):
            cause = f"Out of memory; what was stored is kept. {cause}"
        typer.echo(f"Error: {' '.join(cause.splitlines())}", err=True)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
