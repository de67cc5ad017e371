"""The command line. Heavy imports wait until a command runs, so that help is instant."""

import json
import sys
from contextlib import suppress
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

Out = Annotated[Path, Option(help="Folder for the models, counterfactuals and report.")]
Study = Annotated[Path, Argument(help="The --out folder of `fit`.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Option(help="auto, float32, bfloat16 or int8.")]


@app.command("fit", help="Train the classifier and the explainer: the first stage of `run`.")
@app.command("run", help="Train, explain the held-out people and report. Continues if given again.")
def run(
    context: typer.Context,
    data: Annotated[Path, Argument(help="Folder of region time series, one file a scan.")],
    participants: Annotated[Path, Option(help="Table with a row per person.")],
    label: Annotated[str, Option(help="Its column of classes.")],
    out: Out,
    layout: Annotated[str | None, Option(help="frames,regions or regions,frames.")] = None,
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

    source = {"data": _place(data), "participants": _place(participants)}
    settings = Settings(
        source=_given(**source, label=label, layout=layout),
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


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, not {text!r}.")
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
