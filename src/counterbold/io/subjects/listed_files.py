"""Matches the paths in a table's `file` column to the cohort's files."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from counterbold.io.names.bids import stem

Parts = tuple[str, ...]  # a path's folders, and its name without the ending


class ListedFiles:
    """Says which rows of a table list which file.

    Paths are compared from their ends: the data may have moved since the table was written, but
    the folders inside them have not changed.
    """

    def __init__(self, cells: Sequence[str], files: Collection[Path], root: Path) -> None:
        self._root = root
        self._files_by_tail: dict[Parts, list[Path]] = defaultdict(list)
        if cells:
            for file in files:
                for tail in _tails(_parts(file.absolute())):
                    self._files_by_tail[tail].append(file)
        paths = {i: _parts(Path(cell.replace("\\", "/"))) for i, cell in enumerate(cells) if cell}
        # A column that names none of the files is about something else, such as anatomical images.
        self.applies = any(parts[-1:] in self._files_by_tail for parts in paths.values())
        self._rows_with_file = frozenset(paths if self.applies else ())
        self._rows_by_file: dict[Path, set[int]] = defaultdict(set)
        self.ambiguous: set[Path] = set()  # files with a row that fits another file as well
        for i, parts in paths.items():
            matches = self._matching_files(parts)
            if len(matches) > 1:
                self.ambiguous.update(matches)
            for file in matches:
                self._rows_by_file[file].add(i)

    def rows(self, file: Path) -> frozenset[int]:
        """Return the indices of the rows that list this file."""
        return frozenset(self._rows_by_file.get(file, ()))

    def rows_of_other_files(self, file: Path) -> frozenset[int]:
        """Return the indices of the rows that list a file, but not this one."""
        return self._rows_with_file - self.rows(file)

    def _matching_files(self, parts: Parts) -> list[Path]:
        tail = next((tail for tail in _tails(parts) if tail in self._files_by_tail), ())
        files = self._files_by_tail.get(tail, [])
        depth = {file: len(file.absolute().parts) - len(self._root.parts) for file in files}
        # As far as the cell gives folders, those below the root and the file's own must agree.
        matches = [file for file in files if len(tail) >= min(len(parts), max(2, depth[file]))]
        return [file for file in matches if depth[file] == len(tail)] or matches


def _parts(path: Path) -> Parts:
    return (*(part for part in path.parent.parts if part != ".."), stem(path))


def _tails(parts: Parts) -> list[Parts]:
    """The longest comes first."""
    return [parts[start:] for start in range(len(parts))]
