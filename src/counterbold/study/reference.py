"""The reference atlas that a study remembers. A copy is stored, so its files may be moved."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from counterbold import store
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Atlas, Region
from counterbold.io.atlases.reference import with_reference
from counterbold.study.layout import REFERENCE

DEFAULT = "default"  # in place of a file, this chooses AAL3 again


def with_chosen_reference(anatomy: Anatomy, files: Sequence[str]) -> Anatomy:
    """Apply the value of --reference-atlas."""
    if list(files) == [DEFAULT]:
        return replace(anatomy, reference=None)
    return with_reference(anatomy, files)


def save_reference(out: Path, atlas: Atlas | None) -> None:
    """Remember the user's reference atlas, or with None that there is none."""
    record = Anatomy.of(atlas, None).to_record()
    record.settings["names"] = atlas.names if atlas else []
    store.save(out / REFERENCE, "reference", record)


def with_stored_reference(anatomy: Anatomy, out: Path) -> Anatomy:
    """Add the reference atlas that the study in `out` remembers, if it does."""
    record = store.find(out / REFERENCE, "reference")
    if not record or not record.settings["names"]:
        return anatomy
    stored = Anatomy.from_record(record)
    regions = tuple(map(Region, stored.labels.tolist(), record.settings["names"]))
    atlas = Atlas(regions, stored.parts, stored.source, space=stored.space, mesh=stored.mesh)
    return replace(anatomy, reference=atlas)
