"""Reading a study's cohort, and flattening its maps into images where they are needed."""

from typing import Any

from counterbold.data.cohort import Cohort
from counterbold.errors import InputError
from counterbold.io.load import load
from counterbold.study.settings import Settings

IMAGE_CLASSIFIERS = ("cnn", "vgg16")


def require_labels(source: dict[str, Any]) -> None:
    """Refuse arguments of `load` that would give the scans no labels."""
    if not {"label", "events"} & source.keys():
        raise InputError("Give --label: a column of --participants, or a BIDS entity such as task.")


def read_cohort(settings: Settings) -> Cohort:
    """Load the scans, as images if the user asks for that or a built-in model works on images.

    A user's own model gets images only on request, since it may take the maps as they are.
    """
    from counterbold.io.flatmaps.drawing import can_be_drawn, flatten

    cohort = load(**settings.source)
    arguments = settings.flatten_args
    if arguments.get("onto") == "none":
        return cohort
    if set(arguments) == {"surfaces"} and not _asks_for_images(settings, cohort):
        return cohort  # the meshes are only for the report's figures
    if arguments or (_prefers_images(settings) and can_be_drawn(cohort)):
        return flatten(cohort, **arguments)
    return cohort


def _asks_for_images(settings: Settings, cohort: Cohort) -> bool:
    """Whether meshes alone mean that maps are to be drawn on them, as flat ones do."""
    from counterbold.io.flatmaps.surfaces import read_meshes

    kind = cohort.scan_kind
    if kind.has_time or kind.has_connections:
        return False
    meshes = read_meshes(settings.flatten_args["surfaces"])
    return _prefers_images(settings) or any(mesh.is_flat for mesh in meshes)


def _prefers_images(settings: Settings) -> bool:
    if settings.classifier in IMAGE_CLASSIFIERS:
        return True
    return settings.method == "cag" and settings.classifier in ("auto", "pattern")
