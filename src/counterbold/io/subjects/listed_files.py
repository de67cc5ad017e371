"""The files that a table's `file` column means."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from counterbold.io.names.bids import stem

Steps = tuple[str, ...]


class ListedFiles:
    """The data may have moved since the table was written, but not the folders inside them."""

    def __init__(self, cells: Sequence[str], files: Collection[Path], root: Path) -> None:
        self._root, self._by_tail = root, defaultdict(list)
        for file in files if cells else ():
            steps = _steps(file.absolute())
            for start in range(len(steps)):
                self._by_tail[steps[start:]].append(file)
        written = {i: _steps(Path(cell.replace("\\", "/"))) for i, cell in enumerate(cells) if cell}
        # Otherwise the column is about something else, such as anatomical images.
        self.applies = any(steps[-1:] in self._by_tail for steps in written.values())
        self._filled = frozenset(written if self.applies else ())
        self._rows: dict[Path, set[int]] = defaultdict(set)
        self.doubtful: set[Path] = set()  # files with a row that fits another file as well
        for i, steps in written.items():
            meant = self._meant(steps)
            self.doubtful.update(meant if meant[1:] else ())
            for file in meant:
                self._rows[file].add(i)

    def rows(self, file: Path) -> frozenset[int]:
        return frozenset(self._rows.get(file, ()))

    def of_other_files(self, file: Path) -> frozenset[int]:
        return self._filled - self.rows(file)

    def _meant(self, steps: Steps) -> list[Path]:
        tail = next((steps[i:] for i in range(len(steps)) if steps[i:] in self._by_tail), ())
        files = self._by_tail.get(tail, [])
        depth = {file: len(file.absolute().parts) - len(self._root.parts) for file in files}
        fitting = [file for file in files if len(tail) >= min(len(steps), max(2, depth[file]))]
        return [file for file in fitting if depth[file] == len(tail)] or fitting


def _steps(path: Path) -> Steps:
    return (*(part for part in path.parent.parts if part != ".."), stem(path))
