"""A page for each paper, with its figures and tables in its order and under its names."""

import re
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from nirvana.publish.pages import blocks
from nirvana.publish.pages.blocks import Page
from nirvana.publish.results import CaseResult, claim_keys
from nirvana.publish.tables import stacked, to_latex
from nirvana.study.claims import CLAIMS
from nirvana_core.text import markdown, to_csv

PAPERS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
OURS, ADDED = "Our own questions: is it the dropout?", "Added notebooks"
HEADINGS = {paper["name"]: key for key, paper in PAPERS.items()} | {OURS: "ours", ADDED: "added"}  # and short names


def citation(paper: dict[str, Any]) -> str:
    title = blocks.link(paper["title"], paper["url"])
    return f"{title} ({paper['credit']})" if paper["credit"] else title


def paper_of(claim: str) -> str | None:
    """The key of the paper that makes a claim, or None for a notebook's own."""
    return next((key for key, paper in PAPERS.items() if claim in CLAIMS and claim.startswith(paper["claims"])), None)


def heading_of(claim: str) -> str:
    """The one of HEADINGS under which a claim stands."""
    if paper := paper_of(claim):
        return PAPERS[paper]["name"]
    return OURS if claim in CLAIMS else ADDED


def _heading(printed: dict[str, Any]) -> str:
    return f"{printed['name']}: {printed['title']}"


def with_links_to_items(text: str, paper: str) -> str:
    """For a claim's page: the text, in which "Table 6" or "Figs 12" leads to that item on the paper's page."""
    headings = {printed["name"]: _heading(printed) for printed in PAPERS[paper]["items"]}

    def linked(found: re.Match[str]) -> str:
        anchor = re.sub(r"[^\w -]", "", headings[f"{found[1]} {found[2]}"].lower()).replace(" ", "-")
        return blocks.link(found[0], f"../papers/{paper}.md#{anchor}")

    return re.sub(r"(Fig|Table)s? (\d+)", linked, markdown(text))


def _where_from(printed: dict[str, Any], results: list[CaseResult]) -> str:
    """Links to the claims that an item bears on, and to the notebook that makes it on the first case."""
    items = [
        (result, item) for result in results for item in result.items if item["name"].startswith(printed["prefix"])
    ]
    if not items:
        return ""
    named = {*printed.get("claims", []), *(key for _, item in items for key in item["claims"])}
    claims = [blocks.link(key, f"../{blocks.claim_path(key)}") for key in claim_keys(results) if key in named]
    result, item = items[0]
    notebook = blocks.link(item["notebook"], f"../{result.name}/{item['notebook']}.md")
    return f"From the notebook {notebook}." + (f" It bears on {', '.join(claims)}." if claims else "")


def _stacked_table(name: str, cases: list[tuple[CaseResult, dict[str, Any]]], folder: Path) -> str:
    """One table from all the cases' tables of this name. Its files are written into `folder`."""
    grid = stacked({result.name: result.grid(item["stem"]) for result, item in cases}, "Data set")
    marked = [result.heading for result, _ in cases if result.heading != result.name]
    smoke = [result.name for result, _ in cases if result.is_smoke]
    captions = [item["caption"] for _, item in cases]
    caption = max(captions, key=captions.count)
    common = re.split(r"(?<=\.) ", caption)
    for result, item in cases:
        if its_own := [sentence for sentence in re.split(r"(?<=\.) ", item["caption"]) if sentence not in common]:
            caption += f" For {result.name}: {' '.join(its_own)}"
    if marked:
        caption += f" Among the data sets: {'; '.join(marked)}."
    if smoke:
        caption += f" From a smoke run, and so no result: {', '.join(smoke)}."
    tidy = [pd.read_csv(result.folder / f"{item['stem']}.csv", dtype=str, na_filter=False) for result, item in cases]
    (folder / "papers/tables").mkdir(parents=True, exist_ok=True)
    (folder / f"papers/tables/{name}.csv").write_text(to_csv(pd.concat(tidy)), "utf-8")
    (folder / f"papers/tables/{name}.tex").write_text(to_latex(grid, caption), "utf-8")
    return f"{blocks.caption(caption, f'tables/{name}', ['csv', 'tex'])}\n\n{blocks.grid(grid)}"


def _regenerated(printed: dict[str, Any], results: list[CaseResult], folder: Path) -> list[str]:
    """What the cases made of one item of a paper. The first case is in view, and the others are folded."""
    tables, by_case, private = defaultdict(list), defaultdict(list), []
    for result in results:
        for item in result.items:
            if not item["name"].startswith(printed["prefix"]):
                continue
            if item["private"]:
                private.append(result.name)
            elif item["kind"] == "tables" and printed.get("stacked"):
                tables[item["name"]].append((result, item))
            else:
                by_case[result].append(blocks.item(result, item, "../"))
    found = [_stacked_table(name, cases, folder) for name, cases in tables.items()]
    for result, items in by_case.items():
        heading = f"{result.heading}, from a smoke run" if result.is_smoke else result.heading
        found += [blocks.folded(heading, items)] if found else [f"**{markdown(heading)}**", *items]
    if private:
        cases = markdown(", ".join(dict.fromkeys(private)))
        found.append(
            f"For {cases}, this shows raw data and is not published. A run of your own writes it to the case's "
            "`private` folder."
        )
    return found or ["No case in this report makes it."]


def paper_page(key: str, results: list[CaseResult], folder: Path) -> Page:
    paper = PAPERS[key]
    content = [
        f"The figures and tables of {citation(paper)}, regenerated, in its order and under its names. "
        "Only a case on the paper's own data can reproduce its numbers. Any other says so beside its name.",
        f"{blocks.PROTOCOLS} Some tables also show the steps between the two: *without the leaks*, and then with a "
        f"*smaller training part*. {blocks.link('The method', '../../docs/method.md')} defines each.",
    ]
    for printed in paper["items"]:
        if "absent" in printed:
            shown = [printed["absent"]]
        else:
            shown = [_where_from(printed, results), *_regenerated(printed, results, folder)]
        content += blocks.section(_heading(printed), [printed.get("note", ""), *shown])
    return Page(f"papers/{key}.md", f"{paper['name']}: figures and tables", content, menu=paper["name"])
