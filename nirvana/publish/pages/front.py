"""The front page: the answer to each claim or, for a study of a user's data, what they need to decide."""

from pathlib import Path

from nirvana.cases import BUILT_IN
from nirvana.publish import answers
from nirvana.publish.answers import Answer
from nirvana.publish.pages import blocks, forest
from nirvana.publish.pages.blocks import Page, link, section
from nirvana.publish.pages.papers import HEADINGS, PAPERS, citation, heading_of, paper_of
from nirvana.publish.results import CaseResult, Record, verdicts_on
from nirvana_core.text import markdown

QUESTION = "Does Monte Carlo dropout tell when a network is wrong?"
VALIDATOR_REPORT = "validator/report.md"
VALIDATOR_PAGE = "validator/report.html"


def _paper_prints(answer: Answer, results: list[CaseResult]) -> str:
    """The paper's number for this statistic. If the answer's own case has none, that of the paper's own data."""
    if answer.record["paper_prints"] or answer.is_one_of_several_cases:
        return answer.record["paper_prints"]
    return "; ".join(
        f"{record['paper_prints']} on {result.name}"
        for result, record in verdicts_on(answer.record["claim"], results)
        if record["paper_prints"] and record["variant"] == answer.record["variant"]
    )


def _amount_of_data(record: Record) -> str:
    """The first part of a verdict's evidence. The claim's page has the rest."""
    return markdown(record["evidence"].partition(";")[0])


def _answers_table(shown: list[Answer], results: list[CaseResult]) -> str:
    rows = []
    for answer in shown:
        record = answer.record
        data = _amount_of_data(record)
        if answer.result.kind != "panel":
            data = ": ".join(filter(None, [blocks.case_link(answer.result, ""), data]))
        words = blocks.answer(record, "<br>")
        printed = markdown(_paper_prints(answer, results))
        if not printed and paper_of(record["claim"]) and answer.result.kind != "own data":
            printed = "no such number" if answer.result.kind in ("panel", "paper's data") else "none for this data"
        if record.get("departures"):
            printed = "none for this method"
        rows.append([blocks.question(answer, ""), words, printed, data])
    return blocks.table(["Claim", "Answer", "The paper prints", "Rests on"], rows)


def _what_stands_behind(shown: list[Answer]) -> str:
    kinds = {(answer.result.kind, answer.result.run["lidar"]) for answer in shown}
    if kinds == {("panel", False)}:
        panel = link("the panel", "panel/README.md")
        return f"These answers come from {panel}, in which each of many real data sets counts once."
    if kinds == {("stand-in", True)}:
        return (
            "A small set of real objects stands in for the paper's Lyft data. If you have that, "
            "`make reproduce CASES=lidar-lyft` tests the claims on it."
        )
    return ""


def _claims(results: list[CaseResult], folder: Path, level: str) -> list[str]:
    """A table for each paper under a heading of this level, and one figure of all."""
    general = answers.general_answers(results)
    found = []
    for name in HEADINGS:
        if shown := [answer for answer in general if heading_of(answer.record["claim"]) == name]:
            found += [f"{level} {name}", _what_stands_behind(shown), _answers_table(shown, results)]
    if any(answer.record["unit"] for answer in general):
        found.append("A point is a percentage point: from 90% to 92% is 2 points.")
    rows = [(f"{answer.name}: {answer.record['question']}", answer.record) for answer in general]
    if rows := [(label, record) for label, record in rows if forest.can_be_drawn(record)]:
        stamp = answers.SMOKE_WARNING if answers.is_only_smoke(results) else ""
        forest.save_forest(rows, folder / "figures/claims", stamp)
        caption = f"All claims, each on its own scale. {forest.caption(rows)}"
        found += [f"{level} All claims in one figure", blocks.figure(caption, "figures/claims")]
    return found


def _cases(results: list[CaseResult]) -> list[str]:
    rows = [
        [
            blocks.case_link(result, ""),
            markdown(result.run["title"]),
            f"{result.settings['rows']:,}" if "rows" in result.settings else "",
            result.settings["profile"]["name"],
            blocks.origin(result),
        ]
        for result in results
    ]
    found = [blocks.table(["Case", "Data", "Rows", "Profile", "Result"], rows)]
    present = {result.name for result in results}
    absent = [case for name, case in BUILT_IN.items() if name not in present]
    if absent and present & set(BUILT_IN):
        lines = [
            f"**{case.name}**: {markdown(case.title)}. {case.source} The command is `make reproduce CASES={case.name}`."
            for case in absent
        ]
        found += ["Not run here:", blocks.bullets(lines)]
    return section("The cases", found)


def _whose_results(results: list[CaseResult]) -> str:
    if all(result.is_committed for result in results):
        return "These are the committed results. `make reproduce` runs them again and says whether yours match."
    notes = [answers.comparison(results)]
    if not answers.is_only_smoke(results) and (smoke := [result.name for result in results if result.is_smoke]):
        notes.append(f"The smoke runs of {', '.join(smoke)} count in no answer on this page.")
    return markdown(" ".join(notes))


def _further_pages() -> str:
    lines = [f"{link('The scorecard', 'claims/README.md')}: every claim on every case."]
    for key, paper in PAPERS.items():
        lines.append(f"{link(paper['name'], f'papers/{key}.md')}: its figures and tables, regenerated.")
    manual = [link("the method", "../docs/method.md"), link("your own data", "../docs/own-data.md")]
    return blocks.bullets([*lines, f"The manual: {manual[0]}, and a validator for {manual[1]}."])


def _the_papers() -> str:
    return (
        f"The claims come from two papers: the validator paper, {citation(PAPERS['validator'])}, and the LIDAR paper, "
        f"{citation(PAPERS['lidar'])}. Each claim is tested on data that no model or setting had seen."
    )


def claims_front_page(results: list[CaseResult], folder: Path) -> Page:
    general = answers.general_answers(results)
    of_the_papers = [answer for answer in general if paper_of(answer.record["claim"])]
    word, sentences = (answers.SMOKE_WARNING, "") if answers.is_only_smoke(results) else answers.opening(general)
    content = [
        f"**{word}** {markdown(sentences)}".strip() if word else sentences,
        "Monte Carlo dropout lets a network answer many times with some of its units switched off, and takes the "
        f"disagreement for its uncertainty. {_the_papers()} {answers.tally(of_the_papers)}".strip(),
        _whose_results(results),
        *_claims(results, folder, "##"),
        *_cases(results),
        *section("Read on", [_further_pages()]),
    ]
    return Page("README.md", QUESTION, content)


def study_front_page(about: CaseResult, results: list[CaseResult], folder: Path) -> Page:
    """The validator comes first. Each update changes what it promises, so that is left to its own page."""
    report = (about.folder.parent / VALIDATOR_REPORT).read_text("utf-8")
    opening, _, rest = report.partition("\n")[2].partition("\n## The state now\n\n- ")
    about_the_model = opening.strip() + "\n\n" + rest.partition("\n")[0]
    content = [
        f"**{answers.SMOKE_WARNING}**" if about.is_smoke else "",
        f"""**<a href="{VALIDATOR_PAGE}">Open the validator's page</a>** for the errors that it catches, what that """
        "costs, and what to do next. Each `nirvana update` keeps that page current. This one shows the model as it was "
        "when the study ran.",
        about_the_model,
        "## The papers' claims on your data",
        f"{_the_papers()} For that, the notebooks train the papers' network on each split of your data.",
        *_claims(results, folder, "###"),
        *_cases(results),
        *section("Read on", [_further_pages()]),
    ]
    return Page("README.md", f"Which predictions on {about.name} not to trust", content)
