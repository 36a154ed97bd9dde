"""Each claim's general answer: which verdicts make the headline, and what they come to in words."""

import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nirvana.publish.results import CaseResult, Record, claim_keys, verdicts_on
from nirvana.study.claims import in_two_lines, name_of

SMOKE_WARNING = "This is a smoke run, which only tries the machinery. Read nothing into its answers."

# What a summary says of a claim, by its answer. {} is the size of the effect, in points.
SUMMARIES = tomllib.loads(Path(__file__).with_name("summaries.toml").read_text("utf-8"))
FINDING = ("RQ1", "C1", "C4")  # whether uncertainty points at errors, whether dropout adds to that, what does better


class Answer(NamedTuple):
    result: CaseResult
    record: Record
    is_one_of_several_cases: bool = False

    @property
    def name(self) -> str:
        """Such as "RQ1 (by entropy)", with the case if it has to be told from others."""
        return name_of(self.record) + (f" on {self.result.name}" if self.is_one_of_several_cases else "")


def is_only_smoke(results: list[CaseResult]) -> bool:
    return all(result.is_smoke for result in results)


def general_answers(results: list[CaseResult]) -> list[Answer]:
    """The panel's verdict on each claim. For a claim that the panel does not judge, those of the cases that do.

    Simulated data never counts. Nor does a smoke run beside real results: its case's committed verdicts stand in.
    """
    counted = [result for result in results if result.kind != "simulated"]
    if not is_only_smoke(results):
        counted = [each for result in counted if (each := result.committed if result.is_smoke else result)]
    answers = []
    for key in claim_keys(counted):
        verdicts = verdicts_on(key, counted)
        of_the_panel = [(result, record) for result, record in verdicts if result.kind == "panel"]
        tested = [(result, record) for result, record in verdicts if record["answer"]]
        chosen = of_the_panel or tested or verdicts
        several = len({result.name for result, _ in chosen}) > 1
        answers += [Answer(result, record, several) for result, record in chosen]
    return answers


def exceptions(general: Answer, results: list[CaseResult]) -> list[str]:
    """A sentence for each of the paper's own data sets on which the answer is the opposite of the general one."""
    sentences = []
    for result in results:
        own = result.verdict_on(general.record["claim"], general.record["variant"])
        is_opposite = own is not None and {own["answer"], general.record["answer"]} == {"yes", "no"}
        if own and is_opposite and result.kind == "paper's data" and not result.is_smoke:
            sentences.append(f"On {result.name}, which is the paper's own data, the answer is {own['answer']}.")
    return sentences


def _agreed(answers: list[Answer], claim: str) -> str | None:
    """The answer on which a claim's variants agree, or "open". It is "" if none was testable, and None if none ran."""
    given = {answer.record["answer"] for answer in answers if answer.record["claim"] == claim}
    if not given:
        return None
    return given.pop() if len(given) == 1 else "open"


def summary(answers: list[Answer], claims: Iterable[str]) -> str:
    """A sentence on each of these claims that has a wording. A size is that of the claim's first variant."""
    sentences = []
    for claim in claims:
        if claim in SUMMARIES and (agreed := _agreed(answers, claim)) is not None:
            size = next(answer.record["held_out"] for answer in answers if answer.record["claim"] == claim) or 0
            sentences.append(SUMMARIES[claim].get(agreed or "untested", "").format(round(100 * size, 1) + 0))
    return " ".join(filter(None, sentences))


def opening(answers: list[Answer]) -> tuple[str, str]:
    """The answer to the front page's question: a word or two, and the sentences that explain it."""
    if departures := dict.fromkeys(each for answer in answers for each in answer.record.get("departures", [])):
        return "These answers are not about the papers' methods.", f"What differs: {', '.join(departures)}."
    word = {"yes": "Yes.", "no": "No.", "open": "This data does not settle it."}.get(_agreed(answers, "RQ1") or "", "")
    if word == "Yes." and _agreed(answers, "C1") == "no":
        word = "Yes, but no better than without dropout."
    return word, summary(answers, FINDING)


def tally(answers: list[Answer]) -> str:
    counts = Counter(answer.record["answer"] for answer in answers)
    parts = [f"{counts[word]} {word or 'not testable'}" for word in ("yes", "no", "open", "") if counts[word]]
    return f"The answers: {', '.join(parts)}." if parts else ""


def comparison(results: list[CaseResult]) -> str:
    """Whether the verdicts of the reader's own runs match the committed ones. A smoke run is too small to compare."""
    reruns = [(result, result.committed) for result in results if result.committed and not result.is_committed]
    cases, compared, changes, notes = [], 0, [], []
    for own, committed in reruns:
        before = {(record["claim"], record["variant"]): record["verdict"] for record in committed.claims}
        pairs = [
            (record, before[key]) for record in own.claims if (key := (record["claim"], record["variant"])) in before
        ]
        if own.is_smoke or not pairs:
            continue
        cases.append(own.name)
        compared += len(pairs)
        for record, earlier in pairs:
            if record["verdict"] != earlier:
                changes.append(f'{Answer(own, record, True).name} went from "{earlier}" to "{record["verdict"]}".')
        here, there = (len(each.settings.get("members", [])) for each in (own, committed))
        if here < there:
            notes.append(f"Your panel had {here} data sets, and the committed one has {there}.")
    matching = f"{compared - len(changes)} of {compared} verdicts match the committed ones."
    return " ".join([f"In your own run of {', '.join(cases)}, {matching}", *changes, *notes]) if cases else ""


def as_text(results: list[CaseResult]) -> str:
    """The answers for the terminal."""
    lines = [in_two_lines(answer.record, answer.name) for answer in general_answers(results)]
    if any(result.kind == "simulated" and result.claims for result in results) and not lines:
        lines.append("Simulated data gives no general answer. Its own verdicts are in the scorecard.")
    notes = [SMOKE_WARNING if is_only_smoke(results) else "", comparison(results)]
    return "\n".join([*lines, *filter(None, notes)])
