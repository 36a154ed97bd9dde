"""A table as LaTeX that compiles whatever its text is, and fits the page that it is put on."""

import math
import re
import unicodedata

from nirvana.publish.tables import Grid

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
