"""The front page: the answer to each claim or, for a study of a user's data, what they need to decide."""

from pathlib import Path

from nirvana.cases import BUILT_IN
from nirvana.publish import answers
from nirvana.publish.answers import Answer
from nirvana.publish.pages import blocks, forest
from nirvana.publish.pages.blocks import Page, link, section
from nirvana.publish.pages.papers import HEADINGS, PAPERS, citation, heading_of, paper_of
from nirvana.publish.results import CaseResult, verdicts_on
from nirvana_core.text import markdown

QUESTION = "Does Monte Carlo dropout tell when a network is wrong?"
HOW_TO_READ = (
    "We test the claims of two papers on data that no model or setting had seen. Yes "
    "always means that the claim stands, and questions of our own are marked. A point is a percentage point."
)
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


def _answers_table(shown: list[Answer], results: list[CaseResult]) -> str:
    rows = []
    for answer in shown:
        record = answer.record
        data = markdown(blocks.amount_of_data(record))
        if answer.is_one_of_several_cases:
            data = ": ".join(filter(None, [blocks.case_link(answer.result, ""), data]))
        words = "<br>".join(filter(None, [blocks.answer(record, "<br>"), blocks.general_limits(answer, results)]))
        printed = markdown(_paper_prints(answer, results))
        if not printed and paper_of(record["claim"]) and answer.result.kind != "own data":
            printed = "no such number" if answer.result.kind in ("panel", "paper's data") else "none for this data"
        if record.get("departures"):
            printed = "none for this method"
        rows.append([blocks.question(answer, ""), words, printed, data])
    if len({row[-1] for row in rows}) == 1:  # It stands above the table already.
        rows = [[*row[:-1], ""] for row in rows]
    return blocks.table(["Claim", "Answer", "The paper prints", "Rests on"], rows)


def _what_stands_behind(shown: list[Answer]) -> str:
    """The cases that give these answers, how much data they have, and what limits them."""
    sentences = []
    for result, record in {answer.result: answer.record for answer in reversed(shown)}.items():
        name = link("the panel", "panel/README.md") if result.kind == "panel" else blocks.case_link(result, "")
        amount = markdown(blocks.amount_of_data(record))
        sentences += [f"This rests on {name}: {amount}." if amount else "", blocks.limits(result, None)]
    return " ".join(filter(None, sentences))


def _short_answer(shown: list[Answer], results: list[CaseResult]) -> str:
    if answers.is_only_smoke(results) or any(answer.record.get("departures") for answer in shown):
        return ""
    claims = dict.fromkeys(answer.record["claim"] for answer in shown)
    text = answers.summary(shown, [claim for claim in claims if claim not in answers.FINDING])
    return " ".join(filter(None, [f"**{markdown(text)}**" if text else "", answers.tally(shown)]))


def _figure(shown: list[Answer], name: str, results: list[CaseResult], folder: Path) -> str:
    rows = [
        (f"{each.name}: {each.record['question']}", each.record) for each in shown if forest.can_be_drawn(each.record)
    ]
    if not rows:
        return ""
    stem = f"figures/answers_{name}"
    forest.save_forest(rows, folder / stem, answers.SMOKE_WARNING if answers.is_only_smoke(results) else "")
    return blocks.figure(f"Each claim has its own scale. {forest.caption(rows)}", stem)


def _claims(results: list[CaseResult], folder: Path, level: str) -> list[str]:
    """For each paper, under a heading of this level: its short answer, its figure, and a table of its claims."""
    general, found = answers.general_answers(results), []
    for heading, name in HEADINGS.items():
        if shown := [answer for answer in general if heading_of(answer.record["claim"]) == heading]:
            found += [f"{level} {heading}", citation(PAPERS[name]) if name in PAPERS else ""]
            found += [_short_answer(shown, results), _what_stands_behind(shown), _figure(shown, name, results, folder)]
            found.append(_answers_table(shown, results))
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


def claims_front_page(results: list[CaseResult], folder: Path) -> Page:
    general = answers.general_answers(results)
    word, sentences = (answers.SMOKE_WARNING, "") if answers.is_only_smoke(results) else answers.opening(general)
    content = [
        f"**{word}** {markdown(sentences)}".strip() if word else sentences,
        "Monte Carlo dropout lets a network answer many times with some of its units switched off, and takes the "
        f"disagreement for its uncertainty. {HOW_TO_READ}",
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
        f"{HOW_TO_READ} The notebooks train the papers' network on each split of your data.",
        *_claims(results, folder, "###"),
        *_cases(results),
        *section("Read on", [_further_pages()]),
    ]
    return Page("README.md", f"Which predictions on {about.name} not to trust", content)
