"""Each claim's general answer: which verdicts make the headline, and what they come to in words."""

from collections import Counter
from typing import NamedTuple

from nirvana.publish.results import CaseResult, Record, claim_keys, verdicts_on
from nirvana.study.claims import in_two_lines, name_of

SMOKE_WARNING = "This is a smoke run, which only tries the machinery. Read nothing into its answers."

# The opening of the front page has a sentence on each of these claims, chosen by its answer.
OPENING = {
    "RQ1": {
        "yes": "The predictions that it is least sure of are more often wrong.",
        "no": "The predictions that it is least sure of are no more often wrong.",
        "open": "It is open whether the predictions that it is least sure of are more often wrong.",
    },
    "C1": {
        "yes": "It finds errors better than one pass without dropout does.",
        "no": "But one pass without dropout finds errors about as well.",
        "open": "It is open whether it finds errors better than one pass without dropout.",
    },
    "RQ2a": {
        "yes": "A validator built on that uncertainty finds errors as well as its paper reports.",
        "no": "A validator built on that uncertainty does not find errors as well as its paper reports.",
        "open": "It is open whether a validator built on that uncertainty is as good as its paper reports.",
    },
    "RQ4a": {
        "yes": "Retraining on uncertain inputs helps.",
        "no": "Retraining on uncertain inputs gains no accuracy worth having.",
        "open": "It is open whether retraining on uncertain inputs helps.",
    },
}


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


def opening(answers: list[Answer]) -> tuple[str, str]:
    """The answer to the front page's question: a word or two, and the sentences that explain it."""
    if departures := dict.fromkeys(each for answer in answers for each in answer.record.get("departures", [])):
        return "These answers are not about the papers' methods.", f"What differs: {', '.join(departures)}."
    found = {}
    for key in OPENING:
        given = {answer.record["answer"] for answer in answers if answer.record["claim"] == key} - {""}
        if given:
            found[key] = given.pop() if len(given) == 1 else "open"
    sentences = " ".join(OPENING[key][answer] for key, answer in found.items())
    if "RQ1" not in found:
        return "", sentences
    if found["RQ1"] == "yes":
        return ("Yes." if found.get("RQ2a", "yes") == found.get("C1", "yes") == "yes" else "Partly."), sentences
    return ("No." if found["RQ1"] == "no" else "This data does not settle it."), sentences


def tally(answers: list[Answer]) -> str:
    counts = Counter(answer.record["answer"] for answer in answers)
    parts = [f"{counts[word]} {word}" for word in ("yes", "no", "open") if counts[word]]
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
