"""A pandas data frame in the place of a table's file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    _ConcretePath = Path
else:
    _ConcretePath = type(Path())  # Path itself can be subclassed only from Python 3.12

DATA_FRAME_ENDING = ".dataframe"


class DataFramePath(_ConcretePath):
    """A path that carries a data frame, so that all code about tables can take either.

    Nothing is written there. Its folder does not exist, so no sidecar is found beside it, and in
    an f-string it names the argument that the frame was given as.
    """

    frame: Any = None  # stays None in paths that are derived from this one

    @classmethod
    def of(cls, frame: Any, argument: str) -> "DataFramePath":
        """Wrap a data frame or series. An index that has a name counts as a column."""
        if frame.ndim == 1:
            frame = frame.to_frame()
        if any(frame.index.names):
            frame = frame.reset_index(allow_duplicates=True, col_level=-1)
        path = cls(os.sep, "in-memory", argument + DATA_FRAME_ENDING)
        path.frame = frame
        return path

    def __format__(self, spec: str) -> str:
        return format(f"{self.stem} (a data frame)", spec)

    def exists(self, **options: Any) -> bool:
        return self.frame is not None

    @property
    def header(self) -> list[str]:
        """The columns' names. Of several levels, the lowest counts."""
        return cells_as_text(self.frame.columns.get_level_values(-1))

    def cells(self) -> list[list[str]]:
        """Return the header and every row that is not empty, as text."""
        columns = [cells_as_text(column) for _, column in self.frame.items()]
        return [self.header, *(list(row) for row in zip(*columns, strict=True) if any(row))]


def cells_as_text(cells: Any) -> list[str]:
    """Return a pandas series or index as text on one line each, with n/a for missing values."""
    return [
        "n/a" if is_missing else " ".join(text.replace("\xa0", " ").splitlines()).strip()
        for text, is_missing in zip(cells.astype(str), cells.isna(), strict=True)
    ]
