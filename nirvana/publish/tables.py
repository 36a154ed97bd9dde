"""A notebook's table in the two forms that are kept: tidy for CSV, and as a grid of text for people to read."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nirvana_core.text import html_text, markdown, number, to_csv, with_interval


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
        means = list(map(with_interval, table["mean"], table["low"], table["high"]))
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
