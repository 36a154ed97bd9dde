"""A notebook's table in each form that is kept: tidy for CSV, and as text for HTML, Markdown and LaTeX."""

import itertools
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nirvana_core.text import html_text, markdown, number, to_csv, with_interval

WRAP_AT = 30  # characters; a column with a longer cell breaks its lines
LINES_ON_A_PAGE = 40

COMMANDS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    # At the start of a row, these two would be read as arguments of the line break before them.
    "[": "{[}",
    "*": "{*}",
}
ACCENTS = "\u0300\u0301\u0302\u0303\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
SYMBOLS = "\u00df\u00e6\u00c6\u00f8\u00d8\u0142\u0141\u0131\u00b0\u00b1\u00d7\u00b5\u2013\u2014\u2019\u201c\u201d\u20ac"


@dataclass(frozen=True)
class Grid:
    """A table of text. Each column has a heading, and a group whose name spans its neighbours, or "" for none."""

    groups: list[str]
    headings: list[str]
    rows: list[list[str]]

    def spans(self) -> list[tuple[str, int]]:
        """Each run of columns in one group, as its name and its number of columns."""
        return [(group, len(list(columns))) for group, columns in itertools.groupby(self.groups)]


def with_row_labels(table: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """The table with its row labels as its first columns, unless they only number the rows."""
    index = table.index
    only_numbers_rows = isinstance(table, pd.DataFrame) and index.name is None and pd.api.types.is_integer_dtype(index)
    if isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name is None else table.name)
    if table.columns.name and pd.api.types.is_numeric_dtype(table.columns):  # or nothing says what 0.1 and 0.3 are
        table = table.add_prefix(f"{table.columns.name} ")
    if only_numbers_rows:
        return table.reset_index(drop=True)
    return table.reset_index(names=[name or " " for name in index.names], allow_duplicates=True)


def _group_and_heading(column: Any) -> tuple[str, str]:
    levels = [str(level) for level in (column if isinstance(column, tuple) else [column]) if str(level).strip()]
    return ", ".join(levels[:-1]), "".join(levels[-1:])


def _spread(table: pd.DataFrame, across: list[str]) -> pd.DataFrame:
    """One column of means for each value of `across`, beside what the paper prints."""
    labels = [name for name in table if name not in (*across, "mean", "published")]
    if "published" in table and len(across) == 2:  # the paper has one value for each inner heading
        printed = table.drop_duplicates([*labels, across[1]]).assign(mean=table.published.map(number))
        table = pd.concat([printed.assign(**{across[0]: "the paper prints"}), table]).drop(columns="published")
    rows: dict[tuple[Any, ...], dict[Any, Any]] = {}
    for record in table.to_dict("records"):
        row = rows.setdefault(tuple(str(record[name]) for name in labels), {name: record[name] for name in labels})
        if "published" in record and pd.isna(row.get("the paper prints")):
            row["the paper prints"] = record["published"]
        row[tuple(record[name] for name in across)] = record["mean"]
    wide = pd.DataFrame(list(rows.values()))
    groups = [_group_and_heading(column)[0] for column in wide]
    return wide.iloc[:, np.argsort([groups.index(group) for group in groups], kind="stable")]


def _as_text(column: pd.Series) -> list[str]:
    known = column.dropna()
    if pd.api.types.is_float_dtype(column) and (known % 1 == 0).all() and (known.abs() > 1).any():
        column = column.map("{:.0f}".format, na_action="ignore")  # counts, which gaps have made floats
    cells = column.astype(object).where(column.notna(), "")
    return [number(float(cell)) if isinstance(cell, float | np.floating) else str(cell) for cell in cells]


def grid_of(table: pd.DataFrame, across: str | Sequence[str] | None = None) -> Grid:
    """The table as text. The columns mean, low and high become one, which `across` spreads over several."""
    if {"mean", "low", "high"} <= set(table.columns):
        means = list(map(with_interval, table["mean"], table["low"], table["high"], strict=True))
        table = table.assign(mean=means).drop(columns=["low", "high"])
        if not across:
            table = table.rename(columns={"mean": "mean (95% interval)"})
    if across and len(table):
        table = _spread(table, [across] if isinstance(across, str) else list(across))
    names = [_group_and_heading(column) for column in table.columns]
    columns = [_as_text(column) for _, column in table.items()]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Grid([group for group, _ in names], [heading for _, heading in names], rows)


def stacked(grids: dict[str, Grid], first_heading: str) -> Grid:
    """Several tables as one, with each one's key in a new first column. Columns are matched by their headings."""
    names = [name for grid in grids.values() for name in zip(grid.groups, grid.headings, strict=True)]
    groups = [group for group, _ in names]
    names = sorted(dict.fromkeys(names), key=lambda name: groups.index(name[0]))
    rows = []
    for key, grid in grids.items():
        for row in grid.rows:
            cells = dict(zip(zip(grid.groups, grid.headings, strict=True), row, strict=True))
            rows.append([key, *(cells.get(name, "") for name in names)])
    return Grid(["", *(group for group, _ in names)], [first_heading, *(heading for _, heading in names)], rows)


def tidy_csv(table: pd.DataFrame, case: str) -> str:
    """The table as CSV with one line of headings, and the case in every row."""
    columns = [pd.Series(case, table.index, name="case")]
    for name, column in table.items():
        values = column.round(9) if pd.api.types.is_numeric_dtype(column) else column.astype("str")
        columns.append(values.rename(": ".join(filter(None, _group_and_heading(name)))))
    return to_csv(pd.concat(columns, axis="columns"))


def to_html(grid: Grid) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    head = [row("th", grid.headings)]
    if any(grid.groups):
        spans = (f'<th colspan="{width}">{html_text(group)}</th>' for group, width in grid.spans())
        head.insert(0, f"<tr>{''.join(spans)}</tr>")
    body = [row("td", cells) for cells in grid.rows]
    return "\n".join(
        ['<table class="docutils">', "<thead>", *head, "</thead>", "<tbody>", *body, "</tbody>", "</table>"]
    )


def pipe_table(headings: list[str], rows: list[list[str]]) -> str:
    """A Markdown table of cells that are Markdown already."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *rows])


def to_markdown(grid: Grid) -> str:
    """Markdown has no headings that span columns, so a table with groups is HTML, which GitHub shows as well."""
    if any(grid.groups):
        return f'<div class="table-wrapper">\n{to_html(grid)}\n</div>'
    return pipe_table(list(map(markdown, grid.headings)), [list(map(markdown, row)) for row in grid.rows])


def _pdflatex_can_set(character: str) -> bool:
    if character.isascii():
        return character.isprintable()
    parts = unicodedata.normalize("NFD", character)
    accented = ord(character) < 0x180 and len(parts) == 2 and parts[0].isascii() and parts[1] in ACCENTS
    return accented or character in SYMBOLS


def escape(text: str) -> str:
    r"""LuaLaTeX and XeLaTeX get text in any script as it is. pdfLaTeX would stop at it, so it gets the code points.

    >>> print(escape("5% of x_1"))
    5\% of x\_1
    """
    words = []
    for word in re.sub(r"[\x00-\x1f\x7f]", " ", text).split():
        written = "".join(COMMANDS.get(character, character) for character in word)
        if not all(map(_pdflatex_can_set, word)):
            spelled = [COMMANDS.get(each, each) if _pdflatex_can_set(each) else f"(U+{ord(each):04X})" for each in word]
            written = rf"\ifdefined\Umathchar {written}\else {''.join(spelled)}\fi{{}}"
        words.append(written)
    return " ".join(words)


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _head(grid: Grid) -> list[str]:
    if not any(grid.groups):
        return [_row(list(map(escape, grid.headings)))]
    groups, rules, last = [], [], 0
    for group, width in grid.spans():
        groups.append(rf"\multicolumn{{{width}}}{{c}}{{{escape(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{last + 1}-{last + width}}}")
        last += width
    return [_row(groups), " ".join(rules), _row(list(map(escape, grid.headings)))]


def _pages(rows: list[list[str]]) -> list[list[list[str]]]:
    """The rows in parts that are each short enough for one page."""
    pages: list[list[list[str]]] = [[]]
    used = 0
    for row in rows:
        lines = max(1, *(math.ceil(len(cell) / WRAP_AT) for cell in row))
        if used + lines > LINES_ON_A_PAGE and pages[-1]:
            pages.append([])
            used = 0
        pages[-1].append(row)
        used += lines
    return pages


def to_latex(grid: Grid, note: str) -> str:
    """A fragment for `\\input`, with `note` as a comment. A table that is wider than the line is scaled down to it."""
    longest = [max(map(len, column)) for column in zip(grid.headings, *grid.rows, strict=True)]
    columns = "".join("p{15em}" if length > WRAP_AT else "l" for length in longest)
    lines = [f"% {' '.join(note.split())}", r"% Needs \usepackage{booktabs,graphicx}."]
    for rows in _pages(grid.rows):
        lines += [
            r"\par\noindent{\small\setlength{\tabcolsep}{4pt}\providecommand{\resizebox}[3]{#3}%",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            *_head(grid),
            r"\midrule",
            *(_row(list(map(escape, row))) for row in rows),
            r"\bottomrule",
            r"\end{tabular}}}\par",
        ]
    return "\n".join(lines) + "\n"
