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
from counterbold.io.writing.outputs import LISTING
from counterbold.runtime.progress import say
from counterbold.store import PARTIAL, fingerprint, write_atomically

Files = Iterable[tuple[str, str | bytes]]  # paths within the folder, and their content
Checksums = dict[str, str]  # by those paths
CHECKSUMS, KEPT, STAGING = ".checksums", "kept", ".counterbold-staging-"


def update_files(folder: Path, files: Files) -> None:
    """Write these files, and leave all others alone."""
    with _staged(folder, files) as (staging, new):
        recorded = _recorded(folder)
        _make_way(folder, _changed(folder, new, recorded, new), folder / KEPT)
        _move_in(staging, folder, new, recorded | new)


def replace_export(folder: Path, files: Files, for_sharing: bool = False) -> list[Path]:
    """Write these files in place of an earlier export's. If that fails, the earlier one stays.

    for_sharing: nothing of an earlier export stays in the folder, since it may be one person's.
    """
    earlier = _earlier_export(folder)
    with _staged(folder, files) as (staging, new):
        _require_free(folder, new, earlier)
        recorded = _recorded(folder)
        changed = _changed(folder, earlier, recorded, new)
        if for_sharing:
            staying, keep_in = [], _beside(folder)
            moving = sorted({*changed, *(_individuals_files(folder) - set(earlier))})
        else:  # one without a checksum may just be stale
            staying = [name for name in changed if name in recorded and name not in new]
            moving, keep_in = sorted(set(changed) - set(staying)), folder / KEPT
        _make_way(folder, moving, keep_in)
        for name in set(earlier) - set(staying):
            (folder / name).unlink(missing_ok=True)
        _remove_empty_folders(folder, [*earlier, *moving])
        _write_listing(folder, [*new, *staying])
        _move_in(staging, folder, new, new | {name: recorded[name] for name in staying})
    return [folder / name for name in new]


@contextmanager
def _staged(folder: Path, files: Files) -> Iterator[tuple[Path, Checksums]]:
    """All files, in a private folder from which they can be moved into place."""
    folder.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in folder.glob(f"{STAGING}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    with TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
        checksums = {}
        for name, content in files:
            data = content.encode() if isinstance(content, str) else content
            write_atomically(Path(staging, name), data)
            checksums[name] = fingerprint(data)
        yield Path(staging), checksums


def _move_in(staging: Path, folder: Path, names: Iterable[str], checksums: Checksums) -> None:
    """In this order, a kill leaves no file of ours that looks changed."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    write_atomically(folder / CHECKSUMS, json.dumps(checksums, indent=1, sort_keys=True))
    for name in names:
        _move(staging / name, folder / name)


def _earlier_export(folder: Path) -> list[str]:
    if not (folder / LISTING).exists():
        if other := next(folder.glob("[!.]*"), None):
            raise InputError(f"{folder} holds {other.name} and is no export; give another folder.")
        return []
    paths = map(PurePosixPath, (folder / LISTING).read_text().split())
    return [str(path) for path in paths if not (path.is_absolute() or ".." in path.parts)]


def _require_free(folder: Path, names: Iterable[str], earlier: Iterable[str]) -> None:
    ours = {name.lower() for name in earlier}  # some file systems ignore case
    for name in names:
        if name.lower() not in ours and (folder / name).exists():
            raise InputError(
                f"{folder / name} is not from an export; move it, or give another folder."
            )


def _recorded(folder: Path) -> Checksums:
    """Without a readable record, every file counts as changed."""
    with suppress(OSError, ValueError, TypeError):
        return {} | json.loads((folder / CHECKSUMS).read_bytes())
    return {}


def _changed(folder: Path, names: Iterable[str], *versions: Mapping[str, str]) -> list[str]:
    """Those of the files that exist, and have the checksum of none of our versions."""

    def is_ours(name: str) -> bool:
        checksums = [version[name] for version in versions if name in version]
        path = folder / name
        return bool(checksums) and path.is_file() and fingerprint(path.read_bytes()) in checksums

    return [name for name in names if (folder / name).exists() and not is_ours(name)]


def _individuals_files(folder: Path) -> set[str]:
    """All that lies in people's folders, was kept from earlier exports, or was half written."""
    patterns = "sub-*/**/*", f"{KEPT}/**/*", f"**/{PARTIAL}"
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix() for path in paths if not path.is_dir()}


def _beside(folder: Path) -> Path:
    whole = folder.resolve()
    return whole.with_name(f"{whole.name}-{KEPT}")


def _make_way(folder: Path, names: list[str], keep_in: Path) -> None:
    if not names:
        return
    place = next(keep_in / str(n) for n in count(1) if not (keep_in / str(n)).exists())
    _write_listing(place, names)  # so that `load` takes none of them for a scan
    for name in names:
        _move(folder / name, place / name)
    say(f"Moved {format_names(names, 3)} from {folder} to {place}, to keep any changes of yours.")


def _write_listing(folder: Path, names: Iterable[str]) -> None:
    write_atomically(folder / LISTING, "".join(f"{name}\n" for name in names))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def _remove_empty_folders(folder: Path, names: Iterable[str]) -> None:
    """Those that held these files. Their names may be people's."""
    parents = {parent for name in names for parent in PurePosixPath(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):  # it holds something else
            (folder / parent).rmdir()
