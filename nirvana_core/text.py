"""Numbers and users' text in CSV and Markdown. Text stays text: it never becomes a formula or markup."""

import html
import math
import re
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

FORMULA = r"^[=+\-@\t\r]"
SIGNED_NUMBER = r"^[+-][\d., ]*([eE][+-]?\d+)?%?$"


def _without_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    formulas = pc.and_not(pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, SIGNED_NUMBER))
    if not pc.any(formulas).as_py():
        return cells
    return pc.if_else(formulas, pc.replace_substring_regex(cells, "^", "'", max_replacements=1), cells)


def _csv_fields(cells: pa.Array) -> pa.Array:
    text = pc.fill_null(cells.cast(pa.large_string()), "")
    if not (
        pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type) or pa.types.is_dictionary(cells.type)
    ):
        return text
    with suppress(pa.ArrowInvalid):  # Most columns hold plain numbers, which are far quicker to tell than to search.
        if pc.all(pc.is_finite(text.cast(pa.float64()))).as_py():
            return text
    text = _without_formulas(text)
    needs_quotes = pc.match_substring_regex(text, '[",;\t\r\n]')
    if not pc.any(needs_quotes).as_py():
        return text
    quoted = pc.replace_substring_regex(
        pc.replace_substring(text, '"', '""'), "(?s)^(.*)$", r'"\1"', max_replacements=1
    )
    return pc.if_else(needs_quotes, quoted, text)


def csv_lines(table: pd.DataFrame) -> pa.Array:
    """Each row as a line of CSV. Arrow writes them some ten times faster than pandas, and they can still be sorted."""
    fields = [_csv_fields(pa.array(column, from_pandas=True)) for _, column in table.items()]
    return pc.binary_join_element_wise(*fields, pa.scalar(",", pa.large_string()))


def csv_header(table: pd.DataFrame) -> str:
    return ",".join(_csv_fields(pa.array([str(name) for name in table.columns])).to_pylist())


def to_csv(table: pd.DataFrame) -> str:
    return "\n".join([csv_header(table), *csv_lines(table).to_pylist(), ""])


def markdown(text: object) -> str:
    r"""Text on one line, escaped so that both GitHub and MyST show it as it is.

    >>> print(markdown("a|<b>"), markdown("1. first"), markdown("-0.5"))
    a\|\<b\> 1\. first -0.5
    """
    escaped = re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(str(text).split()))
    # These mean something only at the start of a line: lists, rules, and MyST's comments and labels.
    escaped = re.sub(r"^([%=]|[-+](?![\d.])|\((?=.*\)=$))", r"\\\1", escaped)
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)


def code_block(text: str, language: str = "") -> str:
    """A block of Markdown that shows the text as it is, whatever backticks it holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def html_text(text: str) -> str:
    """Text on one line, for HTML inside a Markdown page. Nothing in it looks like a Markdown link or code."""
    return html.escape(" ".join(text.split())).replace("[", "&#91;").replace("`", "&#96;")


def number(value: float | None) -> str:
    """Three decimals, or two digits of a small number.

    >>> number(0.98765), number(-0.00123), number(3e-7), number(-1e-17), number(None)
    ('0.988', '-0.0012', '3e-07', '0.000', '')
    """
    if value is None or math.isnan(value):
        return ""
    if abs(value) < 1e-12:  # what rounding leaves of a zero
        return "0.000"
    return f"{value:.3f}" if abs(value) >= 0.01 else f"{value:.2g}"


def with_interval(mean: float | None, low: float | None, high: float | None) -> str:
    return f"{number(mean)} ({number(low)} to {number(high)})" if number(low) else number(mean)
