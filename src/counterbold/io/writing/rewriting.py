"""Writing results over earlier ones, without losing what the user has changed since.

A folder remembers the checksum of each file that was written there. Only a file that still has its
checksum is ever deleted; any other that is in the way moves to a numbered folder in `kept/`.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from counterbold.errors import InputError, format_names
from counterbold.io.writing.outputs import LISTING, read_json_object
from counterbold.runtime.progress import say
from counterbold.store import PARTIAL, fingerprint, write_atomically

Files = Iterable[tuple[str, str | bytes]]  # paths within the folder, and their content
Checksums = dict[str, str]  # by those paths
CHECKSUMS = ".checksums"
KEPT = "kept"
STAGING = ".counterbold-staging-"


def update_files(folder: Path, files: Files) -> None:
    """Write these files into a folder, and leave all others alone."""
    with _stage(folder, files) as (staging, new):
        recorded = read_json_object(folder / CHECKSUMS)
        _move_aside(folder, _changed_by_user(folder, new, recorded, new), folder / KEPT)
        _move_in(staging, folder, new, recorded | new)


def replace_export(folder: Path, files: Files, for_sharing: bool = False) -> list[Path]:
    """Write these files in place of an earlier export's. If that fails, the earlier one stays.

    With `for_sharing`, nothing of an earlier export stays in the folder, since it may be about one
    person. What the user changed then moves to a folder beside it. Returns the paths written.
    """
    earlier = _read_earlier_export(folder)
    with _stage(folder, files) as (staging, new):
        _require_no_foreign_files(folder, new, earlier)
        recorded = read_json_object(folder / CHECKSUMS)
        changed = _changed_by_user(folder, earlier, recorded, new)
        if for_sharing:
            staying = []
            moving = sorted({*changed, *(_individuals_files(folder) - set(earlier))})
            kept_folder = _kept_folder_beside(folder)
        else:
            # A file without a checksum may only be out of date, so it does not stay.
            staying = [name for name in changed if name in recorded and name not in new]
            moving = sorted(set(changed) - set(staying))
            kept_folder = folder / KEPT
        _move_aside(folder, moving, kept_folder)
        for name in set(earlier) - set(staying):
            (folder / name).unlink(missing_ok=True)
        _remove_empty_folders(folder, [*earlier, *moving])
        _write_listing(folder, [*new, *staying])
        _move_in(staging, folder, new, new | {name: recorded[name] for name in staying})
    return [folder / name for name in new]


@contextmanager
def _stage(folder: Path, files: Files) -> Iterator[tuple[Path, Checksums]]:
    """Write all files to a temporary folder inside `folder`. Yield it, and their checksums."""
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(f"{STAGING}*"):  # from a process that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    with TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
        checksums = {}
        for name, content in files:
            data = content.encode() if isinstance(content, str) else content
            write_atomically(Path(staging, name), data)
            checksums[name] = fingerprint(data)
        yield Path(staging), checksums


def _move_in(staging: Path, folder: Path, names: Iterable[str], checksums: Checksums) -> None:
    """Move staged files into place, in an order in which a kill leaves none that looks changed."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    write_atomically(folder / CHECKSUMS, json.dumps(checksums, indent=1, sort_keys=True))
    for name in names:
        _move(staging / name, folder / name)


def _read_earlier_export(folder: Path) -> list[str]:
    """List the files of the export in a folder. Refuse a folder that holds something else."""
    if not (folder / LISTING).exists():
        if other := next(folder.glob("[!.]*"), None):
            raise InputError(f"{folder} holds {other.name} and is no export; give another folder.")
        return []
    paths = map(PurePosixPath, (folder / LISTING).read_text("utf-8").split())
    return [str(path) for path in paths if not (path.is_absolute() or ".." in path.parts)]


def _require_no_foreign_files(folder: Path, names: Iterable[str], earlier: Iterable[str]) -> None:
    exported = {name.lower() for name in earlier}  # some file systems ignore case
    for name in names:
        if name.lower() not in exported and (folder / name).exists():
            raise InputError(
                f"{folder / name} is not from an export; move it, or give another folder."
            )


def _changed_by_user(folder: Path, names: Iterable[str], *versions: Mapping[str, str]) -> list[str]:
    """List the files that exist, and have the checksum of none of the versions that we wrote."""

    def is_ours(name: str) -> bool:
        checksums = [version[name] for version in versions if name in version]
        path = folder / name
        return bool(checksums) and path.is_file() and fingerprint(path.read_bytes()) in checksums

    return [name for name in names if (folder / name).exists() and not is_ours(name)]


def _individuals_files(folder: Path) -> set[str]:
    """Find what lies in people's folders, was kept from earlier exports, or was half written."""
    patterns = "sub-*/**/*", f"{KEPT}/**/*", f"**/{PARTIAL}"
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix() for path in paths if not path.is_dir()}


def _kept_folder_beside(folder: Path) -> Path:
    resolved = folder.resolve()
    return resolved.with_name(f"{resolved.name}-{KEPT}")


def _move_aside(folder: Path, names: list[str], kept_folder: Path) -> None:
    """Move files to the first numbered folder in `kept_folder` that is unused, and say so."""
    if not names:
        return
    numbered = (kept_folder / str(number) for number in count(1))
    target = next(path for path in numbered if not path.exists())
    _write_listing(target, names)  # so that `load` takes none of them for a scan
    for name in names:
        _move(folder / name, target / name)
    say(f"Moved {format_names(names, 3)} from {folder} to {target}, to keep any changes of yours.")


def _write_listing(folder: Path, names: Iterable[str]) -> None:
    write_atomically(folder / LISTING, "".join(f"{name}\n" for name in names))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def _remove_empty_folders(folder: Path, names: Iterable[str]) -> None:
    """Remove the emptied folders that held these files, since their names may be people's."""
    parents = {parent for name in names for parent in PurePosixPath(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):  # it holds something else
            (folder / parent).rmdir()
