"""Finding an atlas by its name, in the folder of a pipeline such as XCP-D."""

from collections.abc import Sequence
from pathlib import Path

from counterbold.data.brain.atlas import Atlas
from counterbold.io.discovery.selection import Selection
from counterbold.io.names.bids import entities

ATLAS_FOLDERS = ("sourcedata/atlases", "atlases")


def resolve_atlas(
    atlases: list[Atlas | Path], select: Selection, root: Path
) -> tuple[Sequence[Atlas | Path], Selection]:
    """Read a bare name, such as "Glasser", as the choice of one of a pipeline's atlases.

    Returns:
        The atlas's table if the pipeline keeps one in `root`, and the BIDS entities to select,
        now with the atlas. For anything but a bare name, both arguments come back unchanged.
    """
    if len(atlases) != 1:
        return atlases, select
    name = str(atlases[0])
    if not name.isalnum() or Path(name).exists():
        return atlases, select
    dataset = _dataset_root(root)
    tables = [
        table
        for folder in ATLAS_FOLDERS
        for table in sorted((dataset / folder).rglob("*_dseg.tsv"))
        if entities(table.name).get("atlas") == name
    ]
    return tables[:1], {**select, "atlas": name}


def _dataset_root(folder: Path) -> Path:
    """Find the pipeline's top folder, also from sub-01/ses-1/func inside it."""
    nearest = [folder, *folder.parents][:3]
    return next((path.parent for path in nearest if path.name.startswith("sub-")), folder)
