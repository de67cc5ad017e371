"""What `print` and a notebook show of a large object."""

from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 20


class WithOverview:
    """Shows an object's one-line `repr`, and a small table below it."""

    def _overview(self) -> "pd.DataFrame":
        raise NotImplementedError

    def __str__(self) -> str:
        table = self._overview()
        if table.empty:
            return repr(self)
        return f"{self!r}\n{table.to_string(index=False, max_rows=MOST_ROWS)}"

    def _repr_html_(self) -> str:
        table = self._overview()
        rows = "" if table.empty else table.to_html(index=False, max_rows=MOST_ROWS)
        # A notebook would typeset users' text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(repr(self))}</p>{rows}</div>'
