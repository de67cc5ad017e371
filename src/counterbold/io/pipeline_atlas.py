"""The atlas that a pipeline's folder keeps under a name."""

from collections.abc import Sequence
from pathlib import Path

from counterbold.data.atlas import Atlas


def resolve_atlas(
    atlases: list[Atlas | Path], select: dict[str, str], root: Path
) -> tuple[Sequence[Atlas | Path], dict[str, str]]:
    """A bare name chooses among a pipeline's atlases, whose table XCP-D keeps with the data."""
    name = str(atlases[0]) if len(atlases) == 1 else ""
    if not name.isalnum() or Path(name).exists():
        return atlases, select
    folders = (root / "sourcedata/atlases", root / "atlases")
    tables = [table for folder in folders for table in folder.rglob(f"*atlas-{name}_dseg.tsv")]
    return tables[:1], select | {"atlas": name}
