"""Users' text stays text: in spreadsheets, Markdown and LaTeX."""

import math
import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

FORMULA = r"^[=+\-@\t\r]"
NUMBER = r"^[+-][\d., ]*([eE][+-]?\d+)?%?$"


def _inert(cells: pa.Array) -> pa.Array:
    """A leading apostrophe for each cell that a spreadsheet would run as a formula."""
    suspect = pc.and_not(pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, NUMBER))
    return (
        pc.if_else(suspect, pc.replace_substring_regex(cells, "^", "'", max_replacements=1), cells)
        if pc.any(suspect).as_py()
        else cells
    )


def _field(cells: pa.Array) -> pa.Array:
    text = pc.fill_null(cells.cast(pa.large_string()), "")
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return text
    text = _inert(text)
    special = pc.match_substring_regex(text, '[",;\t\r\n]')
    if not pc.any(special).as_py():
        return text
    return pc.if_else(
        special,
        pc.replace_substring_regex(pc.replace_substring(text, '"', '""'), "(?s)^(.*)$", r'"\1"', max_replacements=1),
        text,
    )


def csv_lines(table: pd.DataFrame) -> pa.Array:
    """Each row as a line of CSV. Arrow does it some ten times faster than pandas, and lines can still be sorted."""
    fields = [_field(pa.array(column, from_pandas=True)) for _, column in table.items()]
    return pc.binary_join_element_wise(*fields, pa.scalar(",", pa.large_string()))


def csv_header(table: pd.DataFrame) -> str:
    return ",".join(_field(pa.array([str(name) for name in table.columns])).to_pylist())


def to_csv(table: pd.DataFrame) -> str:
    return "\n".join([csv_header(table), *csv_lines(table).to_pylist(), ""])


def markdown(text: object) -> str:
    r"""Text that Markdown shows as it is.

    >>> print(markdown("a|<b>"))
    a\|\<b\>
    """
    return re.sub(r"([\\`*_\[\]<>|$&])", r"\\\1", " ".join(str(text).split()))


def number(value: float | None) -> str:
    """Three decimals, or two digits of a small number.

    >>> number(0.98765), number(-0.00123), number(None)
    ('0.988', '-0.0012', '')
    """
    if value is None or math.isnan(value):
        return ""
    return (
        f"{value + 0:.3f}"
        if abs(value) >= 0.01 or abs(value) < 5e-6
        else f"{value:.{4 if abs(value) >= 0.001 else 5}f}"
    )


def span(mean: float | None, low: float | None, high: float | None) -> str:
    return f"{number(mean)} ({number(low)} to {number(high)})" if number(low) else number(mean)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=str).map(lambda cell: number(cell) if isinstance(cell, float) else str(cell))


def to_latex(table: pd.DataFrame) -> str:
    """A tabular for the booktabs package."""
    return as_text(table).style.hide().format(escape="latex").format_index(escape="latex", axis=1).to_latex(hrules=True)
