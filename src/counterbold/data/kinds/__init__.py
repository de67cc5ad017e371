"""The kinds of scan: one file each, and one row in this table."""

from collections.abc import Mapping
from typing import Any

from counterbold.data.kinds.base import Kind
from counterbold.data.kinds.maps import Map
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.series import Series

KINDS: dict[str, type[Kind]] = {
    "series": Series,
    "map": Map,
    "matrix": Matrix,
}


def kind_from_settings(settings: Mapping[str, Any]) -> Kind:
    """Rebuild a kind from the fields that `dataclasses.asdict` stored."""
    options = {name: value for name, value in settings.items() if name != "name"}
    return KINDS[settings["name"]](**options)
