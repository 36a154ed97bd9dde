"""The pieces that several kinds of page share. Each function gives Markdown, with users' text escaped."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from nirvana.publish.answers import Answer, exceptions
from nirvana.publish.results import CaseResult, Record
from nirvana.publish.tables import Grid, pipe_table, to_markdown
from nirvana_core.text import code_block, html_text, markdown

MOST_ROWS_SHOWN = 120
PROTOCOLS = (
    "*As published* is our own rerun of the authors' procedure, with its leaks. The numbers that the paper prints are "
    "marked as the paper's. *Held out*, nothing has seen the test rows, and only that decides a verdict."
)
FORMAT_NAMES = {"png": "PNG", "pdf": "PDF", "csv": "CSV", "tex": "LaTeX"}
# Code comes first, so that whatever looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(
    r"^(?P<fence>`{3,}).*?^(?P=fence)$"  # a block of code
    r"|\\.|`[^`\n]*`"  # an escaped character, or code in a line
    r"|(?P<label>!?\[(?P<text>(?:\\.|[^\\\[\]])*)\])\((?P<target>[^()\s]+)\)",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Page:
    path: str  # from the top of the report
    title: str
    blocks: list[str]
    menu: str = ""  # a shorter title for the site's menu
    children: list[Page] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n\n".join([f"# {markdown(self.title)}", *filter(None, self.blocks)]) + "\n"


def link(text: str, target: str) -> str:
    return f"[{markdown(text)}]({quote(target, safe='/#:?=+')})"


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def section(heading: str, blocks: list[str]) -> list[str]:
    """A heading over its blocks, or nothing if they are all empty."""
    return [f"## {markdown(heading)}", *blocks] if any(blocks) else []


def folded(summary: str, blocks: list[str]) -> str:
    return "\n\n".join([f"<details>\n<summary>{html_text(summary)}</summary>", *blocks, "</details>"])


def code(source: str) -> str:
    return code_block(source, "python")


def table(headings: list[str], rows: list[list[str]]) -> str:
    """A table of Markdown cells, without the columns that are empty in every row."""
    filled = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    if not filled:
        return ""
    return pipe_table([headings[column] for column in filled], [[row[column] for column in filled] for row in rows])


def claim_path(key: str) -> str:
    """The page of a claim. A character that may not be in a file's name is written as its code."""
    return f"claims/{re.sub(r'[^A-Za-z0-9_]', lambda found: f'-{ord(found[0]):x}', key)}.md"


def case_link(result: CaseResult, top: str) -> str:
    """`top` leads from the page to the top of the report, here and below."""
    return link(result.heading, f"{top}{result.name}/README.md")


def question(asked: Answer, top: str) -> str:
    """A claim's name, as a link to its page, and its question."""
    return f"{link(asked.name, top + claim_path(asked.record['claim']))}: {markdown(asked.record['question'])}"


def answer(record: Record, between: str = " ") -> str:
    """The answer in bold, and then the size of the effect."""
    return between.join(filter(None, [f"**{markdown(record['headline'])}**", markdown(record["effect"])]))


def _aside(sentences: list[str]) -> str:
    return f"*{markdown(' '.join(sentences))}*" if sentences else ""


def limits(result: CaseResult, claim: str | None) -> str:
    """To stand beside the answer to a claim, or with None beside all of the case's answers."""
    return _aside(result.limits(claim))


def general_limits(general: Answer, results: list[CaseResult]) -> str:
    """To stand beside a general answer."""
    return _aside([*general.result.limits(general.record["claim"]), *exceptions(general, results)])


def amount_of_data(record: Record) -> str:
    """The first part of a verdict's evidence. The claim's page has the rest."""
    return record["evidence"].partition(";")[0]


def origin(result: CaseResult) -> str:
    """Whose result it is."""
    if result.is_committed:
        return "the committed result"
    return f"your own {'rerun' if result.committed else 'run'} of {result.run['finished'][:10]}"


def provenance(result: CaseResult, settings: dict[str, Any]) -> str:
    sentences = [f"This is **{origin(result)}**: profile {settings['profile']['name']}, seed {settings['seed']}."]
    if settings["profile"]["name"] == "smoke":
        sentences.append("**The smoke profile only tries the machinery. Read nothing into its numbers.**")
    if result.kind == "simulated":
        sentences.append("**The data is simulated**, so it counts in no general answer.")
    return " ".join(sentences)


def grid(shown: Grid) -> str:
    first_rows = to_markdown(Grid(shown.groups, shown.headings, shown.rows[:MOST_ROWS_SHOWN]))
    if len(shown.rows) <= MOST_ROWS_SHOWN:
        return first_rows
    return f"{first_rows}\n\nThese are the first {MOST_ROWS_SHOWN} of {len(shown.rows):,} rows. The files hold all."


def caption(text: str, stem: str, formats: list[str]) -> str:
    downloads = ", ".join(link(FORMAT_NAMES[suffix], f"{stem}.{suffix}") for suffix in formats)
    return f"{markdown(text)} Download: {downloads}."


def figure(text: str, stem: str) -> str:
    return f"!{link(text, f'{stem}.png')}\n\n{caption(text, stem, ['pdf', 'png'])}"


def item(result: CaseResult, shown: dict[str, Any], top: str) -> str:
    """A figure, a table or a 3D view, with its caption and downloads."""
    stem = f"{top}{result.name}/{shown['stem']}"
    if shown["private"]:
        file = markdown(f"{result.name}/{shown['stem']}.{shown['formats'][0]}")
        return f"*This item shows raw data, so it is not published. A run of your own writes it to {file}.*"
    if shown["kind"] == "figures":
        return figure(shown["caption"], stem)
    if shown["kind"] == "tables":
        return f"{caption(shown['caption'], stem, shown['formats'])}\n\n{grid(result.grid(shown['stem']))}"
    return f"{markdown(shown['caption'])}\n\n{link('A view to turn, on the site and in JupyterLab', f'{stem}.json')}"


def with_links_moved(text: str, moved: Callable[[str], str | None]) -> str:
    """Give each relative link the path that `moved` returns for it. If that is None, the link becomes plain text."""

    def rewrite(found: re.Match[str]) -> str:
        if not found["target"] or re.match(r"#|[a-z]+:", found["target"]):
            return found[0]
        path, sign, anchor = found["target"].partition("#")
        new_path = moved(path)
        return found["text"] if new_path is None else f"{found['label']}({new_path}{sign}{anchor})"

    return CODE_OR_LINK.sub(rewrite, text)
