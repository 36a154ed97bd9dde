"""The scorecard, and a page for each claim."""

from pathlib import Path

from nirvana.publish import answers
from nirvana.publish.answers import Answer
from nirvana.publish.pages import blocks, forest
from nirvana.publish.pages.blocks import PROTOCOLS, Page, link, section
from nirvana.publish.pages.papers import HEADINGS, heading_of, paper_of, with_links_to_items
from nirvana.publish.results import CaseResult, Record, claim_keys, table_of_verdicts, verdicts_on
from nirvana.publish.tables import Grid, to_latex
from nirvana_core.text import markdown, number, to_csv, with_interval

RULE = (
    "Each claim has a statistic and a line. It **does not hold** (No) if the statistic's 95% interval on held-out "
    "data lies on the wrong side of the line. A gain is **too small to matter** (also No) if the interval stays short"
    " of the claim's margin. The claim **holds** (Yes) if the interval lies on its side and the estimate reaches any "
    "margin. Otherwise the result is **inconclusive** (Open)."
)


def _held_out(record: Record) -> str:
    return with_interval(record["held_out"], record["low"], record["high"])


def _verdict(record: Record) -> str:
    return f"{record['verdict']} ({record['reason']})" if record["reason"] else record["verdict"]


def _general_answer(answer: Answer, results: list[CaseResult]) -> str:
    record = answer.record
    sentences = [] if answer.name == record["claim"] else [f"{markdown(answer.name)}:"]
    sentences += filter(None, [blocks.answer(record), blocks.general_limits(answer, results)])
    if record["paper_prints"]:
        sentences.append(f"The paper prints {markdown(record['paper_prints'])}.")
    if record["evidence"]:
        sentences.append(
            f"The evidence, from {blocks.case_link(answer.result, '../')}: {markdown(record['evidence'])}."
        )
    return " ".join(sentences)


def _forest_plot(key: str, results: list[CaseResult], folder: Path) -> list[str]:
    """The panel's figures of its members. For a claim without any, a figure of the cases."""
    panels = [result for result in results if result.kind == "panel"]
    found = [blocks.item(panel, item, "../") for panel in panels for item in panel.items if key in item["claims"]]
    rows = [
        (f"{result.heading} {record['variant']}", record)
        for result, record in verdicts_on(key, results)
        if forest.can_be_drawn(record)
    ]
    if found or not rows:
        return found
    stem = Path(blocks.claim_path(key)).stem
    forest.save_forest(rows, folder / "figures" / f"claim_{stem}")
    return [blocks.figure(f"{key} on each case. {forest.caption(rows)}", f"../figures/claim_{stem}")]


def _each_case(key: str, results: list[CaseResult]) -> list[str]:
    rows = []
    for result, record in verdicts_on(key, results):
        rows.append(
            [
                link(result.heading, f"../{result.name}/{record['notebook']}.md"),
                markdown(record["variant"]),
                f"**{markdown(_verdict(record))}**",
                _held_out(record),
                number(record["as_published"]),
                number(record["published"]),
            ]
        )
    headings = ["Case", "Variant", "Verdict", "Held out (95% interval)", "As published", "The paper prints"]
    in_points = any(record["unit"] for _, record in verdicts_on(key, results))
    found = [blocks.table(headings, rows), f"In this table 0.01 is 1 point. {PROTOCOLS}" if in_points else PROTOCOLS]
    for result in results:
        said = [each["text"] for each in result.run["findings"] if key in each["claims"] and not each["finding"]]
        items = [item for item in result.items if key in item["claims"] and result.kind != "panel"]
        if said or items:
            shown = [*map(markdown, said), *(blocks.item(result, item, "../") for item in items)]
            found.append(blocks.folded(f"The evidence from {result.heading}", shown))
    return found


def _from_their_number_to_ours(record: Record) -> str:
    variant = f" ({record['variant']})" if record["variant"] else ""
    sentences = [f"The paper prints {number(record['published'])}{variant}."]
    if record["as_published"] is not None:
        sentences.append(f"Its procedure gives us {number(record['as_published'])}.")
    return " ".join([*sentences, f"Held out it is {number(record['held_out'])}."])


def _differences(key: str, results: list[CaseResult]) -> list[str]:
    """The paper's number beside ours, and the notebooks' findings on why. Only the paper's own data is unfolded."""
    found: list[str] = []
    for result in results:
        records = [each for _, each in verdicts_on(key, [result]) if None not in (each["published"], each["held_out"])]
        findings = [each["text"] for each in result.run["findings"] if key in each["claims"] and each["finding"]]
        lines = blocks.bullets([markdown(line) for line in [*map(_from_their_number_to_ours, records), *findings]])
        if lines and found and result.kind != "paper's data":
            found.append(blocks.folded(f"The same on {result.heading}", [lines]))
        elif lines:
            found += [f"**On {markdown(result.heading)}**", lines]
    if found or not paper_of(key):
        return found
    return ["No case in this report has a published number for this statistic, so there is none to compare with."]


def claim_page(key: str, results: list[CaseResult], folder: Path) -> Page:
    record = verdicts_on(key, results)[0][1]
    general = [answer for answer in answers.general_answers(results) if answer.record["claim"] == key]
    paper = paper_of(key)
    paper_says = with_links_to_items(record["paper_says"], paper) if paper else markdown(record["paper_says"])
    margin = f" A gain must reach {record['margin']:g} to matter." if record["margin"] else ""
    test = f"The statistic: {record['statistic']}. The claim holds if it lies {record['line']}.{margin}"
    content = [
        f"**{answers.SMOKE_WARNING}**" if answers.is_only_smoke(results) else "",
        *(_general_answer(answer, results) for answer in general),
        *dict.fromkeys(blocks.limits(answer.result, None) for answer in general),
        *section("What the paper says", [paper_says]),
        *section("What we did", [markdown(record["we_did"]), markdown(test)]),
        *section("Across data sets", _forest_plot(key, results, folder)),
        *section("On each case", _each_case(key, results)),
        *section("Why it differs from the published number", _differences(key, results)),
    ]
    return Page(blocks.claim_path(key), f"{key}: {record['question']}", content)


def _matrix(keys: list[str], results: list[CaseResult]) -> str:
    """A row for each claim and variant, and a column for each case that judged any of them."""
    rows = []
    for key in keys:
        variants = {record["variant"]: Answer(result, record) for result, record in verdicts_on(key, results)}
        for variant, answer in variants.items():
            row = [blocks.question(answer, "../")]
            for result in results:
                record = result.verdict_on(key, variant)
                row.append(_matrix_cell(result, record) if record else "")
            rows.append(row)
    cases = [f"{link(result.name, f'../{result.name}/README.md')}{_remark(result)}" for result in results]
    return blocks.table(["Claim", *cases], rows)


def _remark(result: CaseResult) -> str:
    remarks = [] if result.kind == "panel" else [result.kind]
    if result.is_smoke:
        remarks.append("smoke run")
    return f" ({', '.join(remarks)})" if remarks else ""


def _matrix_cell(result: CaseResult, record: Record) -> str:
    words = {"holds": "Yes", "does not hold": "No", "too small to matter": "No (too small)", "inconclusive": "Open"}
    text = words.get(record["verdict"], "not tested") + (" (changed method)" if record.get("departures") else "")
    cell = link(text, f"../{result.name}/{record['notebook']}.md")
    return f"**{cell}**" if record["answer"] in ("yes", "no") else cell


def _write_downloads(results: list[CaseResult], folder: Path) -> None:
    (folder / "scorecard.csv").write_text(to_csv(table_of_verdicts(results)), "utf-8")
    headings = ["Claim", "Case", "Paper", "As published", "Held out (95% interval)", "Verdict"]
    rows = []
    for key in claim_keys(results):
        for result, record in verdicts_on(key, results):
            case = f"{result.name} (simulated)" if result.kind == "simulated" else result.name
            numbers = [number(record["published"]), number(record["as_published"]), _held_out(record)]
            verdict = _verdict(record) if result.is_smoke or record.get("departures") else record["verdict"]
            rows.append([Answer(result, record).name, case, *numbers, verdict])
    latex = to_latex(Grid([""] * len(headings), headings, rows), "Every verdict of the report.")
    (folder / "scorecard.tex").write_text(latex, "utf-8")


def scorecard_page(results: list[CaseResult], folder: Path) -> Page:
    """The scorecard, with the claims' pages as its children. Its CSV and LaTeX are written into `folder`."""
    _write_downloads(results, folder)
    keys = claim_keys(results)
    content = [
        blocks.caption("Every claim on every case. Each answer links to its notebook.", "../scorecard", ["csv", "tex"]),
        markdown(answers.comparison(results)),
    ]
    for heading in HEADINGS:
        content += section(heading, [_matrix([key for key in keys if heading_of(key) == heading], results)])
    content += section("How a verdict is reached", [RULE, f"{link('The method', '../../docs/method.md')} has more."])
    return Page("claims/README.md", "Scorecard", content, children=[claim_page(key, results, folder) for key in keys])
