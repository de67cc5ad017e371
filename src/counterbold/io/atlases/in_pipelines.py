"""The atlas that a pipeline's folder keeps under a name."""

from collections.abc import Sequence
from pathlib import Path

from counterbold.data.brain.atlas import Atlas
from counterbold.io.names.bids import entities

ATLAS_FOLDERS = ("sourcedata/atlases", "atlases")


def resolve_atlas(
    atlases: list[Atlas | Path], select: dict[str, str], root: Path
) -> tuple[Sequence[Atlas | Path], dict[str, str]]:
    """A bare name chooses among a pipeline's atlases, whose table XCP-D keeps with the data."""
    name = str(atlases[0]) if len(atlases) == 1 else ""
    if not name.isalnum() or Path(name).exists():
        return atlases, select
    dataset = _above_subject(root)
    tables = [
        table
        for folder in ATLAS_FOLDERS
        for table in sorted((dataset / folder).rglob("*_dseg.tsv"))
        if entities(table.name).get("atlas") == name
    ]
    return tables[:1], select | {"atlas": name}


def _above_subject(folder: Path) -> Path:
    """The pipeline's own folder, also from sub-01/ses-1/func in it."""
    nearest = [folder, *folder.parents][:3]
    return next((path.parent for path in nearest if path.name.startswith("sub-")), folder)
