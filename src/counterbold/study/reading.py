"""A study's cohort: read, and drawn as images where that is asked for or the models want them."""

from typing import Any

from counterbold.data.cohort import Cohort
from counterbold.errors import InputError
from counterbold.io.load import load
from counterbold.study.settings import Settings

IMAGE_CLASSIFIERS = ("cnn", "vgg16")


def require_labels(source: dict[str, Any]) -> None:
    if not {"label", "events"} & source.keys():
        raise InputError("Give --label: a column of --participants, or a BIDS entity such as task.")


def read_cohort(settings: Settings) -> Cohort:
    """A user's own model gets images only when asked, since it may take the maps as they are."""
    from counterbold.io.flatmaps.drawing import can_be_drawn, flatten

    cohort = load(**settings.source)
    wanted = settings.classifier in IMAGE_CLASSIFIERS or (
        settings.method == "cag" and settings.classifier in ("auto", "pattern")
    )
    only_shown = cohort.kind == "series" and set(settings.drawing) == {"surfaces"}
    if (
        not only_shown
        and settings.drawing.get("onto") != "none"
        and (settings.drawing or (wanted and can_be_drawn(cohort)))
    ):
        return flatten(cohort, **settings.drawing)
    return cohort
