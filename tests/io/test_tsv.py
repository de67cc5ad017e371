"""Tables are written as pandas would write them, and their text stays text."""

import io

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from counterbold.io.writing.export import as_tsv


def test_each_type_of_column_is_written_as_pandas_writes_it():
    table = pd.DataFrame(
        {
            "float": [1 / 3, np.nan, -np.inf, 1e-9],
            "single": np.float32([0.1, 2, 1234567, np.nan]),
            "count": [1, -20, 3, 1],
            "nullable": pd.array([1, None, 3, 4], "Int64"),
            "flag": [True, False, True, True],
            "text": ["a\tb", 'say "x"', None, "two\nlines"],
            "category": pd.Categorical(["b", "a", None, "b"]),
            "mixed": ["x", 1, True, 1.0],
            "empty": [None] * 4,
        }
    )
    options = {"sep": "\t", "index": False, "na_rep": "n/a", "lineterminator": "\n"}
    for rows in table, table[:0]:
        assert as_tsv(rows) == rows.to_csv(float_format="%.6g", **options)


def test_formulas_stay_text():
    table = pd.DataFrame({"=name": ["=1+1", "@x", "-3.5"], "value": [-1.0, 2, 3]})
    assert as_tsv(table) == "'=name\tvalue\n'=1+1\t-1\n'@x\t2\n-3.5\t3\n"


@given(st.lists(st.text('ab \t\r\n",é', min_size=1).map("x".__add__), min_size=1))
def test_any_text_is_read_back(cells):
    text = as_tsv(pd.DataFrame({"text": cells, "number": 1}))
    assert pd.read_csv(io.StringIO(text, newline=""), sep="\t").text.tolist() == cells
