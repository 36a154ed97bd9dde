"""A page for each case, and one for each of its notebooks."""

import posixpath
import re
from typing import Any
from urllib.parse import quote, unquote

from nirvana.publish import answers
from nirvana.publish.answers import Answer
from nirvana.publish.pages import blocks
from nirvana.publish.pages.blocks import Page, link, section, with_links_moved
from nirvana.publish.results import CaseResult, claim_keys
from nirvana_core.text import markdown


def _described(value: Any) -> str:
    """A setting in words, leaving out its parts that are not set."""
    if isinstance(value, dict):
        parts = [(name.replace("_", " "), part) for name, part in value.items() if part not in (None, [])]
        return ", ".join(
            f"{name} ({_described(part)})" if isinstance(part, dict) else f"{name} {part}" for name, part in parts
        )
    return f"{value:,}" if isinstance(value, int) else str(value)


def _that_apply(sizes: dict[str, Any], result: CaseResult) -> dict[str, Any]:
    if result.run["lidar"]:
        unused = ["rates", "rq4_rounds", "round_epochs", *([] if result.kind == "simulated" else ["scenes"])]
    else:
        unused = ["scenes", *(["repeats", "fewest_deals", "most_deals"] if result.kind == "panel" else [])]
    return {name: value for name, value in sizes.items() if name not in unused}


def _settings_table(settings: dict[str, Any], result: CaseResult) -> str:
    names = {"rows": "rows", "rate": "dropout rate", "network": "network", "profile": "sizes"}
    settings = settings | {"profile": _that_apply(settings["profile"], result)}
    rows = [
        [words, markdown(_described(settings[name]))] for name, words in names.items() if settings.get(name) is not None
    ]
    return blocks.table(["Setting", "Value"], rows)


def _prose(source: str, result: CaseResult, results: list[CaseResult]) -> str:
    """A Markdown cell, with its links to other notebooks and to the manual leading to their pages."""

    def moved(path: str) -> str | None:
        if path.endswith(".ipynb"):
            notebook = unquote(posixpath.basename(path)).removesuffix(".ipynb")
            cases = [each.name for each in (result, *results) if notebook in each.run["notebooks"]]
            return quote(f"../{cases[0]}/{notebook}.md") if cases else None
        return f"../{path}" if path.startswith("../") else None

    return with_links_moved(source, moved)


def _shown(output: dict[str, str], result: CaseResult) -> str:
    if "sentence" in output:
        return markdown(output["sentence"])
    if "item" in output:
        item = next(item for item in result.items if (item["stem"], item["kind"]) == (output["item"], output["kind"]))
        return blocks.item(result, item, "../")
    record = result.verdict_on(output["claim"], output["variant"]) or {}
    return f"> {blocks.question(Answer(result, record), '../')} {blocks.answer(record)}"


def notebook_page(result: CaseResult, notebook: str, results: list[CaseResult]) -> Page:
    settings = result.settings | result.run["exceptions"].get(notebook, {})
    parameters = "\n".join(f"{name} = {value!r}" for name, value in result.run["parameters"].get(notebook, {}).items())
    title = ""
    content = [
        f"The notebook {markdown(notebook)}.ipynb on {blocks.case_link(result, '../')}. "
        + blocks.provenance(result, settings)
    ]
    for cell in result.cells(notebook):
        source = cell["source"].strip()
        if cell["type"] == "parameters":
            content += ["It ran with these parameters.", blocks.code(parameters)]
            content.append(
                blocks.folded("The network and sizes that they stand for", [_settings_table(settings, result)])
            )
        elif cell["type"] == "markdown":
            if source.startswith("# ") and not title:
                title, _, source = source.removeprefix("# ").partition("\n")
            content.append(_prose(re.sub(r"^# ", "## ", source.strip()), result, results))
        elif source:
            content.append(blocks.folded("Code", [blocks.code(source)]))
        content += [_shown(output, result) for output in cell["shown"]]
    title = title.replace("`", "") or notebook
    return Page(f"{result.name}/{notebook}.md", f"{title} ({result.name})", content, menu=title)


def _verdicts(result: CaseResult) -> str:
    rows = []
    order = claim_keys([result])
    for record in sorted(result.claims, key=lambda record: order.index(record["claim"])):
        words = filter(None, [blocks.answer(record, "<br>"), blocks.limits(result, record["claim"])])
        rows.append([blocks.question(Answer(result, record), "../"), "<br>".join(words)])
    return blocks.table(["Claim", "Answer on this case"], rows)


def _members(result: CaseResult) -> list[str]:
    """Which data sets a panel ran on, and which it lacked."""
    columns = ["name", "group", "rows", "classes"]
    rows = [[markdown(_described(member[key])) for key in columns] for member in result.settings.get("members", [])]
    absent = [f"**{markdown(name)}**: {markdown(how)}" for name, how in result.settings.get("absent", {}).items()]
    found = [blocks.table(["Data set", "Group", "Rows", "Classes"], rows)]
    return [*found, "These had no data here.", blocks.bullets(absent)] if absent else found


def case_page(result: CaseResult, results: list[CaseResult]) -> Page:
    notebooks = [notebook_page(result, name, results) for name in result.run["notebooks"]]
    findings = [markdown(each["text"]) for each in result.run["findings"] if each["finding"]]
    exports = [f"{item['stem']}.{item['formats'][0]}" for item in result.items if item["kind"] == "exports"]
    exceptions = [
        f"{markdown(notebook)} ran with other settings: {markdown(_described(settings) or 'the defaults')}."
        for notebook, settings in result.run["exceptions"].items()
    ]
    title = f"{markdown(result.run['title'])}. " if result.run["title"] else ""
    record = f"{link('run.json', 'run.json')} has each notebook's parameters, the checksums and the library versions."
    content = [
        title + blocks.provenance(result, result.settings),
        markdown(answers.comparison([result])),
        *section("Notebooks", [blocks.bullets([link(page.menu, f"../{page.path}") for page in notebooks])]),
        *section("Answers", [blocks.limits(result, None), _verdicts(result)]),
        *section("Findings", [blocks.bullets(findings)]),
        *section("Members", _members(result)),
        *section("What ran", [_settings_table(result.settings, result), blocks.bullets(exceptions), record]),
    ]
    if exports:
        intro = "A run of your own saves these in the case's folder. They are not published."
        content += section("Files to take away", [intro, blocks.bullets(list(map(markdown, exports)))])
    return Page(f"{result.name}/README.md", result.heading, content, menu=result.name, children=notebooks)
